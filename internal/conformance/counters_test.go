package conformance

import (
	"slices"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/window"
)

var counterCases = []testCase{
	{name: "ReadyAtCreation", run: readyAtCreation, ranks: from2, flavors: everyFlavor, only: unchecked},
	{name: "ViaPicksThePath", run: viaPicksThePath, ranks: upTo2, flavors: everyFlavor},
	{name: "LayoutCrossesOnce", run: layoutCrossesOnce, ranks: pair, flavors: []flavor{dynamic}},
	{name: "LayoutEviction", run: layoutEviction, ranks: pair, flavors: []flavor{dynamic}},
	{name: "LockAllAsksOnlyUsedTargets", run: lockAllAsksOnlyUsedTargets, ranks: from3, only: func(s setup) bool { return !s.oneNode() }},
}

// traffic counts this rank's operations of one kind on unnamed windows.
func traffic(w *world, path stats.Path, op stats.Op) (n uint64) {
	for t := range stats.Transports {
		if used := w.engine().Stats.Window("").Used(t, path); used != nil {
			for _, total := range used[op].Totals() {
				n += total.Count
			}
		}
	}
	return n
}

// preparation sums what should be over once a window exists, and the staging that
// would stand in for it.
type preparation struct{ connections, registrations, bouncedBytes uint64 }

func prepared(w *world) (p preparation) {
	for t := range stats.Transports {
		c := &w.engine().Stats.Transports[t]
		p = preparation{p.connections + c.Connections.Load(), p.registrations + c.Registrations.Load(), p.bouncedBytes + c.BouncedBytes.Load()}
	}
	return p
}

func readyAtCreation(w *world) {
	const large = 1<<20/8 + 1
	unready := prepared(w)
	x := open[int64](w, 2*large)
	ready := prepared(w)
	equal(ready.connections >= uint64(w.ranks-1), true)
	equal(ready.registrations > unready.registrations, w.hasVerbs())
	for origin := range w.ranks {
		if w.me == origin {
			must(x.LockAll())
			for target := range w.ranks {
				for _, n := range []int{1, 1000, choose(w, (target+1)%w.ranks, large, 2)} {
					must(x.Put(x.mem[large:][:n], target, x.at(target, 0), window.Via(window.Inject)))
					must(x.Flush(target))
					must(x.Get(x.mem[large:][:n], target, x.at(target, 0)))
					must(x.Flush(target))
				}
				got(x.FetchAndOp(1, target, x.at(target, 0), datatype.Sum))
			}
			must(x.UnlockAll())
		}
		w.barrier()
	}
	equal(prepared(w), ready)
	x.free()
}

// pathTo returns the path that the design gives a forced put or get.
func pathTo(w *world, target int, forced window.Path) stats.Path {
	route := w.Transport(target)
	switch {
	case route == "self", route == "shm" && w.flavor != dynamic && (w.flavor != heap || !w.processes):
		return stats.Direct
	case forced == window.RemotePack:
		return stats.RemotePack
	case route == "verbs":
		return stats.Inject
	case route == "tcp", slices.Contains(w.env, noCrossMemory):
		return stats.RemotePack
	}
	// Whether one process may attach to another's memory is up to the system.
	e := w.engine()
	e.Lock()
	defer e.Unlock()
	if e.Peer(target).OneSided() == nil {
		return stats.RemotePack
	}
	return stats.Inject
}

func viaPicksThePath(w *world) {
	const n = 2000
	x := open[int64](w, 2*n)
	x.lockAll(func() {
		for _, t := range []*datatype.Type{datatype.Int64, datatype.Contiguous(n, datatype.Int64), datatype.Vector(n/20, 1, 2, datatype.Int64)} {
			for _, forced := range paths[1:] {
				w.step("%v by %v", t, forced)
				path, src := pathTo(w, w.right, forced), numbers(t.Size()/8, int(forced))
				puts, gets, result := traffic(w, path, stats.Put), traffic(w, path, stats.Get), make([]int64, len(src))
				must(x.Put(src, w.right, x.at(w.right, 0), window.TargetType(t), window.Via(forced)))
				must(x.Flush(w.right))
				must(x.Get(result, w.right, x.at(w.right, 0), window.TargetType(t), window.Via(forced)))
				must(x.Flush(w.right))
				same(result, src)
				equal(traffic(w, path, stats.Put), puts+1)
				equal(traffic(w, path, stats.Get), gets+1)
			}
		}
	})
	x.free()
}

// The cache goes by content: it serves equal types, every operation and every window.
func layoutCrossesOnce(w *world) {
	const n = 30011 // its encoding takes several frames
	r := w.random(0)
	disps := series(n, func(i int) int { return 4*i + r.IntN(3) })
	counters := w.engine().Stats
	misses, hits := counters.LayoutMisses.Load(), counters.LayoutHits.Load()
	for range 2 {
		x := open[int64](w, 4*n)
		result := make([]int64, n)
		layout := func() window.Attr { return window.TargetType(datatype.IndexedBlock(1, disps, datatype.Int64)) }
		x.lockAll(func() {
			must(x.Put(numbers(n, 0), w.right, x.at(w.right, 0), layout(), window.Via(window.RemotePack)))
			must(x.Flush(w.right))
			must(x.GetAccumulate(nil, result, w.right, x.at(w.right, 0), datatype.NoOp, layout()))
		})
		same(result, numbers(n, 0))
		same(series(n, func(i int) int64 { return x.mem[disps[i]] }), result)
		x.free()
	}
	equal(counters.LayoutMisses.Load()-misses, 1)
	equal(counters.LayoutHits.Load()-hits, 3)
}

// More layouts than the cache holds are in flight at once, from several goroutines.
func layoutEviction(w *world) {
	const layouts, routines, passes = 1300, 4, 2
	x := open[int64](w, layouts+2)
	misses := w.engine().Stats.LayoutMisses.Load()
	x.lockAll(func() {
		for range passes {
			w.together(routines, func(first int) {
				for i := first; i < layouts; i += routines {
					pair := window.TargetType(datatype.Vector(2, 1, i+2, datatype.Int64))
					must(x.Accumulate([]int64{1, int64(i)}, w.right, x.at(w.right, 0), datatype.Sum, pair))
				}
			})
		}
	})
	same(x.mem, append([]int64{passes * layouts, 0}, series(layouts, func(i int) int64 { return int64(passes * i) })...))
	if sent := w.engine().Stats.LayoutMisses.Load() - misses; sent <= layouts {
		fail("%d layouts were sent, so none was evicted", sent)
	}
	x.free()
}

// A rank on another node holds its own lock throughout, so a request would wait there.
func lockAllAsksOnlyUsedTargets(w *world) {
	x := open[int64](w, 1)
	unused, contended := w.ranks-1, &w.engine().Stats.Window("").LocksContended
	before := contended.Load()
	if w.me == unused {
		hold(x, window.Exclusive, unused)
	}
	w.barrier()
	if w.me == 0 {
		must(x.LockAll())
		must(x.PutValue(1, 1, 0))
		must(x.FlushAll())
		must(x.UnlockAll())
	}
	w.barrier()
	equal(contended.Load(), before)
	equal(x.mem[0], choose[int64](w, 1, 1, 0))
	if w.me == unused {
		must(x.Unlock(unused))
	}
	x.free()
}
