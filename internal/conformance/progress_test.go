package conformance

import (
	"runtime"
	"runtime/pprof"
	"slices"
	"testing"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/window"
)

var progressCases = []testCase{
	{name: "ComputingTarget", run: computingTarget, ranks: pair, flavors: mainFlavors, starved: true},
	{name: "BatchedPutLeaves", run: batchedPutLeaves, ranks: pair, flavors: mainFlavors, only: unchecked, starved: true},
	{name: "PollOwnWord", run: pollOwnWord, flavors: mainFlavors, starved: true},
	{name: "MutualSubarrays", run: mutualSubarrays, ranks: pair, flavors: mainFlavors},
	{name: "FloodOfGets", run: floodOfGets, ranks: []int{2, 3}, flavors: onlyHeap},
	{name: "GoroutinesFlush", run: goroutinesFlush, ranks: upTo3, flavors: mainFlavors},
	{name: "CrowdedSynchronization", run: crowdedSynchronization, ranks: []int{8}},
	{name: "ManyWaiters", run: manyWaiters, ranks: pair, only: unchecked},
	{name: "TenMillionPuts", run: tenMillionPuts, ranks: pair, flavors: onlyHeap, only: func(s setup) bool {
		return !s.check && s.nodes == 0
	}},
}

// compute spins, with no call to the module or the scheduler, until word is set.
func compute(w *world, word *int64) {
	for failed := w.Context().Done(); peek(word) == 0; {
		select {
		case <-failed:
			must(w.Barrier())
		default:
		}
	}
}

// The target computes until the origin has finished, so only the watchdog times this.
func computingTarget(w *world) {
	const n = 20000
	x := open[int64](w, n+1)
	target := w.ranks - 1
	w.barrier()
	switch w.me {
	case target:
		compute(w, &x.mem[n])
	case 0:
		for round, path := range paths[1:] {
			must(x.Lock(window.Exclusive, target))
			want, result := numbers(n, round), make([]int64, n)
			must(x.Put(want, target, x.at(target, 0), window.Via(path)))
			must(x.Flush(target))
			equal(got(x.FetchAndOp(0, target, x.at(target, 1), datatype.Sum)), want[1])
			must(x.Get(result, target, x.at(target, 0), window.Via(path)))
			must(x.Unlock(target))
			same(result, want)
		}
		must(x.WithLock(window.Shared, target, func() error { return x.PutValue(1, target, x.at(target, n)) }))
	}
	x.free()
}

// After its operations neither rank calls the module until the other's have arrived.
func batchedPutLeaves(w *world) {
	const burst, chained = 4, 1024
	x := open[int64](w, 2*burst+chained)
	other := w.ranks - 1 - w.me
	x.lockAll(func() {
		for i := range burst {
			must(x.PutValue(1, other, x.at(other, i)))
		}
		for i := range burst {
			compute(w, &x.mem[i])
		}
		must(x.Accumulate([]int64{1}, other, x.at(other, burst), datatype.Sum))
		compute(w, &x.mem[burst])
		must(x.Put(slices.Repeat([]int64{1}, chained), other, x.at(other, 2*burst), window.Via(window.Inject)))
		compute(w, &x.mem[2*burst])
	})
	x.free()
}

func pollOwnWord(w *world) {
	const each = 10
	x := open[int64](w, 1)
	x.lockAll(func() {
		for range each {
			must(x.Accumulate([]int64{1}, 0, x.at(0, 0), datatype.Sum))
			must(x.Flush(0))
		}
		for seen := int64(0); w.me == 0 && seen < int64(each*w.ranks); {
			now := got(x.FetchAndOp(0, 0, x.at(0, 0), datatype.NoOp))
			equal(now >= seen, true)
			seen = now
		}
	})
	x.free()
}

func mutualSubarrays(w *world) {
	const side, inner = 200, 150
	x := open[float64](w, side*side)
	patch := window.TargetType(datatype.Subarray([]int{side, side}, []int{inner, inner}, []int{3, 7}, datatype.RowMajor, datatype.Float64))
	multiple := func(k int) []float64 { return series(inner*inner, func(i int) float64 { return float64(k * i) }) }
	x.lockAll(func() {
		for round := range w.scaled(8) {
			result := make([]float64, inner*inner)
			must(x.Accumulate(multiple(1), w.right, x.at(w.right, 0), datatype.Sum, patch))
			must(x.FlushAll())
			must(x.Get(result, w.right, x.at(w.right, 0), patch))
			must(x.FlushAll())
			same(result, multiple(round+1))
		}
	})
	x.free()
}

// Every rank asks for far more than the links can hold before it waits for any.
func floodOfGets(w *world) {
	const n, small = 1 << 16, 8
	x := open[int64](w, n)
	x.set(numbers(n, w.me))
	large, tiny := make([]int64, n*w.scaled(24)), make([]int64, small*w.scaled(8000))
	if w.check {
		tiny = tiny[:len(tiny)/8] // it compares each with all before it
	}
	x.lockAll(func() {
		for i := 0; i < len(large); i += n {
			must(x.Get(large[i:][:n], w.right, x.at(w.right, 0), window.Via(paths[2-i/n%4/3])))
		}
		for i := 0; i < len(tiny); i += small {
			must(x.Get(tiny[i:][:small], w.left, x.at(w.left, i)))
		}
	})
	want := numbers(n, w.right)
	for part := range slices.Chunk(large, n) {
		same(part, want)
	}
	same(tiny, numbers(len(tiny), w.left))
	x.free()
}

// Each flush covers its own goroutine's puts. The check reads through another
// window, whose operations are not ordered with them.
func goroutinesFlush(w *world) {
	const routines, each = 8, 300
	x := open[int64](w, routines*each)
	mirror := got(window.Create(w.Comm, x.mem))
	must(mirror.LockAll())
	x.lockAll(func() {
		w.together(routines, func(i int) {
			for round := range w.scaled(24) {
				want := numbers([]int{1, each}[round%2], round*routines+i)
				must(x.Put(want, w.right, x.at(w.right, i*each), window.Via(paths[(round+i)%3])))
				if i%2 == 0 {
					must(x.Flush(w.right))
				} else {
					must(x.FlushAll())
				}
				result := make([]int64, len(want))
				must(awaited(mirror.Rget(result, w.right, i*each, window.Via(window.Inject))))
				same(result, want)
			}
		})
	})
	must(mirror.UnlockAll())
	must(mirror.Free())
	x.free()
}

// More ranks than cores take turns. If each wait lasted a scheduler's slice, this
// would outlast the watchdog.
func crowdedSynchronization(w *world) {
	x := open[int64](w, 1)
	rounds := w.scaled(1200)
	for round := range rounds {
		epochs[round%3*2].around(w, x.Win, func() { must(x.Accumulate([]int64{1}, w.right, 0, datatype.Sum)) })
		if round%3 == 1 {
			w.barrier() // a lock must not meet an exposure epoch
		}
	}
	w.barrier()
	equal(x.mem[0], int64(rounds))
	x.free()
}

func manyWaiters(w *world) {
	n := 20000
	if raceDetector || testing.Short() {
		n = 2000
	}
	x := open[int64](w, 1)
	target := w.ranks - 1
	threads, waits := pprof.Lookup("threadcreate"), &w.engine().Stats.Window("").Waits[stats.Notify].Count
	threadsBefore, waitsBefore := threads.Count(), waits.Load()
	x.lockAll(func() {
		switch w.me {
		case target:
			w.together(n+1, func(i int) {
				if i < n {
					must(x.WaitNotify(w.Context(), i%64, 1))
					return
				}
				w.until(func() bool { return waits.Load()-waitsBefore >= uint64(n) })
				w.tell(0)
			})
		case 0:
			w.hear(target)
			for i := range n {
				must(x.PutNotify(nil, target, 0, i%64))
			}
		}
	})
	if made := threads.Count() - threadsBefore; made > 100+4*runtime.NumCPU() {
		fail("%d waiters took %d threads", n, made)
	}
	x.free()
}

func tenMillionPuts(w *world) {
	const cells, bound = 1000, 32 << 20
	n := 10_000_000
	if raceDetector || testing.Short() {
		n = 100_000
	}
	x := open[int64](w, cells)
	// What has been allocated bounds what has been kept, whenever the collector ran.
	allocated := func() uint64 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.TotalAlloc
	}
	before := allocated()
	x.lockAll(func() {
		for i := 0; i < n && w.me == 0; i++ {
			must(x.PutValue(int64(i%cells), 1, i%cells))
		}
	})
	if grown := allocated() - before; grown > bound {
		fail("%d puts allocated %d bytes", n, grown)
	}
	if w.me == 1 {
		same(x.mem, series(cells, func(i int) int64 { return int64(i) }))
	}
	x.free()
}
