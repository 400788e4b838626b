package conformance

import (
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

var windowCases = []testCase{
	{name: "EmptyWindow", run: emptyWindow, flavors: everyFlavor},
	{name: "UnequalSizes", run: unequalSizes, flavors: everyFlavor},
	{name: "InfoAndOptions", run: infoAndOptions, ranks: upTo2, flavors: everyFlavor},
	{name: "View", run: view, ranks: upTo2, flavors: everyFlavor},
	{name: "SharedQuery", run: sharedQuery},
	{name: "Alloc", run: allocAndRelease, ranks: upTo3},
	{name: "Overlapping", run: overlapping, ranks: upTo3, flavors: []flavor{allocated, heap, lent}},
	{name: "Collector", run: collector, ranks: upTo2, flavors: []flavor{heap, dynamic}},
	{name: "SplitWindows", run: splitWindows, ranks: from2, flavors: everyFlavor},
	{name: "StaleSliceFaults", run: staleSliceFaults, ranks: upTo2, flavors: []flavor{allocated, shared}, only: func(s setup) bool {
		return s.processes // under Spawn a stale slice keeps its memory alive
	}},
}

func emptyWindow(w *world) {
	x := open[int64](w, 0)
	equal(len(x.Local()), 0)
	for _, e := range epochs[:w.scaled(len(epochs))] {
		w.step("%s", e.name)
		e.around(w, x.Win, func() {
			must(x.Put(nil, w.right, x.at(w.right, 0), window.Notify(0)))
			must(x.Get(nil, w.right, x.at(w.right, 0)))
			must(x.Accumulate(nil, w.right, x.at(w.right, 0), datatype.Sum))
			must(x.GetAccumulate(nil, nil, w.right, x.at(w.right, 0), datatype.Sum))
		})
		must(x.WaitNotify(w.Context(), 0, 1))
	}
	x.lockAll(func() { refused(errorOf(x.GetValue(w.right, x.at(w.right, 0))), window.ErrRange) })
	x.free()
}

func unequalSizes(w *world) {
	length := func(rank int) int { return (rank + 2) % 3 * 701 }
	x := open[int64](w, length(w.me))
	same(x.mem, make([]int64, length(w.me)))
	x.set(numbers(len(x.mem), w.me))
	all := series(w.ranks, func(rank int) []int64 { return make([]int64, length(rank)) })
	x.lockAll(func() {
		for rank, part := range all {
			if w.flavor != dynamic {
				equal(got(x.Len(rank)), len(part))
			}
			must(x.Get(part, rank, x.at(rank, 0)))
			refused(errorOf(x.GetValue(rank, x.at(rank, len(part)))), window.ErrRange)
		}
	})
	for rank, part := range all {
		same(part, numbers(len(part), rank))
	}
	x.free()
}

func infoAndOptions(w *world) {
	want := window.Info{Size: 12, DispUnit: 4, Notifications: 64, Flavor: map[flavor]window.Flavor{
		allocated: window.FlavorAllocate, shared: window.FlavorShared, heap: window.FlavorCreate, lent: window.FlavorCreate, dynamic: window.FlavorDynamic,
	}[w.flavor]}
	if w.flavor == dynamic {
		want.Size = 0
	}
	x := open[int32](w, 3)
	equal(x.Info(), want)
	equal(x.Comm(), w.Comm)
	x.free()

	x = open[int32](w, 3, window.Name("halo"), window.Notifications(100+w.me), window.NoLocks(), window.SameSize(),
		window.UnorderedAccumulates(), window.AccumulateOps(window.SameOp))
	want.Name, want.Notifications, want.AccumulateOps = "halo", 100+w.me, window.SameOp
	want.NoLocks, want.SameSize, want.UnorderedAccumulates = true, true, true
	equal(x.Info(), want)
	refused(x.Lock(window.Shared, w.right), window.ErrEpoch, "NoLocks", "halo")
	refused(x.LockAll(), window.ErrEpoch, "NoLocks")
	must(x.Fence())
	refused(x.PutNotify(nil, w.right, x.at(w.right, 0), 100+w.right), window.ErrRange)
	must(x.Accumulate([]int32{2}, w.right, x.at(w.right, 0), datatype.Sum))
	must(x.Accumulate([]int32{3}, w.right, x.at(w.right, 0), datatype.Sum, window.Notify(99+w.right)))
	must(x.WaitNotify(w.Context(), 99+w.me, 1))
	equal(x.mem[0], 5)
	must(x.Fence())
	x.free()

	if w.ranks > 1 {
		refused(errorOf(window.Allocate[int32](w.Comm, w.me, window.SameSize())), comm.ErrMismatch)
	}
}

func view(w *world) {
	x := open[uint64](w, 4)
	bytes, pairs := got(window.View[byte](x.Win)), got(window.View[[2]uint64](x.Win))
	equal(bytes.Info().DispUnit, 1)
	refused(errorOf(window.View[string](x.Win)), window.ErrType)
	if w.flavor != dynamic {
		equal(len(bytes.Local()), 32)
		equal(len(pairs.Local()), 2)
	}
	must(bytes.LockAll())
	refused(x.LockAll(), window.ErrEpoch)
	must(x.PutValue(7, w.right, x.at(w.right, 0)))
	must(bytes.Put(slices.Repeat([]byte{0x11}, 8), w.right, 8*x.at(w.right, 1)))
	must(pairs.Accumulate([][2]uint64{{8, 9}}, w.right, x.at(w.right, 2)/2, datatype.Sum))
	must(pairs.UnlockAll())
	w.barrier()
	same(x.mem, []uint64{7, 0x1111111111111111, 8, 9})
	x.free()
	refused(bytes.LockAll(), window.ErrFreed)
}

func sharedQuery(w *world) {
	if !w.oneNode() {
		refused(errorOf(window.AllocateShared[int64](w.Comm, 1)), window.ErrRank, "SplitShared")
	}
	w = w.on(got(w.SplitShared()))
	length := func(rank int) int { return (rank + 2) % 3 * 5 } // rank 1 has none
	part := func(rank int) []int64 { return numbers(length(rank), rank) }
	for _, opts := range [][]window.Option{nil, {window.Noncontiguous()}} {
		x := got(window.AllocateShared[int64](w.Comm, length(w.me), opts...))
		must(x.LockAll())
		copy(got(x.SharedQuery(w.right)), part(w.right))
		must(x.Sync())
		w.barrier()
		must(x.Sync())
		same(x.Local(), part(w.me))
		for rank := range w.ranks {
			same(got(x.SharedQuery(rank)), part(rank))
		}
		if whole := got(x.SharedQuery(window.NoRank)); opts == nil {
			same(whole, slices.Concat(series(w.ranks, part)...))
		} else {
			same(whole, part(0))
		}
		equal(got(x.GetValue(0, 9)), part(0)[9])
		equal(x.Info().Noncontiguous, opts != nil)
		refused(errorOf(x.SharedQuery(-1)), window.ErrRank)
		must(x.UnlockAll())
		must(x.Free())
		refused(errorOf(x.SharedQuery(0)), window.ErrFreed)
	}
	x := open[int64](w, 1)
	refused(errorOf(x.SharedQuery(0)), window.ErrOp)
	x.free()
	must(w.Close())
}

func allocAndRelease(w *world) {
	const n, skip = 3000, 1001
	mem := got(window.Alloc[int64](w.Comm, n))
	same(mem, make([]int64, n))
	x, d := got(window.Create(w.Comm, mem[skip:n-1])), got(window.CreateDynamic[int64](w.Comm))
	disps := got(comm.Allgather(w.Comm, []int{got(d.Attach(mem[:skip]))}))
	locked(window.Exclusive, 0)(w, x, func() { must(x.Put(numbers(n-1-skip, w.me), w.right, 0)) })
	locked(window.Exclusive, 0)(w, d, func() { must(d.Put(numbers(skip, w.me), w.right, disps[w.right])) })
	same(mem, slices.Concat(numbers(skip, w.left), numbers(n-1-skip, w.left), []int64{0}))

	refused(window.Release(w.Comm, mem), window.ErrEpoch)
	must(x.Free())
	refused(window.Release(w.Comm, mem), window.ErrEpoch)
	must(d.Free())
	equal(mem[0], numbers(1, w.left)[0])
	refused(window.Release(w.Comm, mem[1:]), window.ErrRange)
	refused(window.Release(w.Comm, make([]int64, 1)), window.ErrRange)
	must(window.Release(w.Comm, mem))
	refused(window.Release(w.Comm, mem), window.ErrRange)

	must(window.Release(w.Comm, got(window.Alloc[int64](w.Comm, 0))))
	refused(errorOf(window.Alloc[int64](w.Comm, -1)), window.ErrRange)
	refused(errorOf(window.Alloc[*int](w.Comm, 1)), window.ErrType)
}

// Windows over the same memory have their own epochs and lifetimes, and their
// accumulates exclude each other.
func overlapping(w *world) {
	const n, shift = 512, 3
	x := open[int64](w, n+shift)
	y := got(window.Create(w.Comm, x.mem[shift:]))
	ones, rounds := slices.Repeat([]int64{1}, n), w.scaled(200)
	must(y.LockAll())
	x.lockAll(func() {
		w.together(2, func(i int) {
			for range rounds {
				must([]*window.Win[int64]{x.Win, y}[i].Accumulate(ones, 0, shift*(1-i), datatype.Sum))
			}
		})
	})
	must(y.UnlockAll())
	w.barrier()
	if w.me == 0 {
		same(x.mem[shift:], slices.Repeat([]int64{int64(2 * rounds * w.ranks)}, n))
	}
	must(y.Free())
	x.lockAll(func() { must(x.Put(numbers(n, w.me), w.right, shift)) })
	same(x.mem[shift:], numbers(n, w.left))
	x.free()
}

// The window alone keeps its memory alive, and an operation its slices.
func collector(w *world) {
	const n = 20000
	x := open[int64](w, n)
	x.mem = nil
	// If the collector freed anything in use, this would take its place.
	churn := func() [][]int64 {
		runtime.GC()
		return series(8, func(int) []int64 { return make([]int64, n) })
	}
	x.lockAll(func() {
		garbage := churn()
		must(x.Get(make([]int64, n/2), w.right, x.at(w.right, n/2), window.Via(window.Inject)))
		must(x.Put(numbers(n/2, w.me), w.right, x.at(w.right, 0), window.Via(window.Inject)))
		garbage = append(garbage, churn()...)
		must(x.Flush(w.right))
		w.barrier()
		back := make([]int64, n/2)
		must(awaited(x.Rget(back, w.right, x.at(w.right, 0))))
		same(back, numbers(n/2, w.me))
		for _, g := range garbage {
			same(g, make([]int64, n))
		}
	})
	x.free()
}

func splitWindows(w *world) {
	color := w.me % 2
	half := w.on(got(w.Split(color, -w.me)))
	windows := series(3, func(int) *win[int64] { return open[int64](half, 4+color) })
	must(half.Close()) // its windows outlive it
	for i, x := range windows {
		key := 100*color + 10*i
		fenced(0, 0)(half, x.Win, func() { must(x.Put(numbers(len(x.mem), key+half.me), half.right, x.at(half.right, 0))) })
		same(x.mem, numbers(len(x.mem), key+half.left))
		must(x.Free())
		if w.flavor == lent {
			must(window.Release(w.Comm, x.mem))
		}
	}
}

func staleSliceFaults(w *world) {
	x := open[int64](w, 1024)
	stale := x.mem
	x.free()
	equal(x.Local() == nil, true)
	next := open[int64](w, 1024)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	if try(func() { peek(&stale[0]) }) == nil {
		fail("a slice of a freed window can still be read")
	}
	next.free()
}
