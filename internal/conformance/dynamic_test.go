package conformance

import (
	"errors"
	"slices"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

var dynamicCases = []testCase{
	{name: "ThousandsOfRegions", run: thousandsOfRegions, ranks: upTo2},
	{name: "StaleDisplacement", run: staleDisplacement, ranks: upTo3},
	{name: "AttachMisuse", run: attachMisuse, ranks: upTo2},
	{name: "DetachDuringTraffic", run: detachDuringTraffic, ranks: []int{2, 3}},
}

func thousandsOfRegions(w *world) {
	const each = 3
	n := w.scaled(3000)
	x := got(window.CreateDynamic[int64](w.Comm))
	mem, disps := make([]int64, n*each), make([]int, n)
	region := func(i int) []int64 { return mem[i*each:][:each] }
	for _, i := range w.random(0).Perm(n) {
		disps[i] = got(x.Attach(region(i)))
	}
	theirs := got(comm.Allgather(w.Comm, disps))[w.right*n:]
	src := numbers(n*each, w.me)
	lockedAll(0)(w, x, func() {
		for i := range n {
			must(x.Put(src[i*each:][:each], w.right, theirs[i]))
		}
	})
	same(mem, numbers(n*each, w.left))
	for i := 0; i < n; i += 2 {
		must(x.Detach(region(i)))
	}
	w.barrier()
	lockedAll(0)(w, x, func() {
		for _, i := range w.random(1).Perm(n)[:n/30] {
			if v, err := x.GetValue(w.right, theirs[i]+each-1); i%2 == 0 {
				refused(err, window.ErrRange)
			} else {
				equal(got(v, err), src[i*each+each-1])
			}
		}
	})
	must(x.Free())
}

// An access outside the attached regions is ErrRange by the time that it completes,
// moves no data, and leaves the window usable.
func staleDisplacement(w *world) {
	const n = 20000
	x := got(window.CreateDynamic[int64](w.Comm))
	mem := make([]int64, 2*n)
	gone := got(x.Attach(mem[:n]))
	must(x.Detach(mem[:n]))
	disps := got(comm.Allgather(w.Comm, []int{gone, got(x.Attach(mem[:n])), got(x.Attach(mem[n:]))}))[3*w.right:]
	stale, live := disps[0], disps[1]
	src, result := numbers(n, 0), make([]int64, n)

	lockedAll(0)(w, x, func() {
		outside := func(err error) {
			refused(errors.Join(err, x.Flush(w.right)), window.ErrRange)
			must(x.Flush(w.right))
		}
		for _, f := range forms {
			w.step("%s", f.name)
			outside(f.call(access{x, src[:1], result[:1], 0, w.right, stale, []window.Attr{window.Notify(0)}}))
		}
		// The second overruns its region, whose neighbour in memory is attached too.
		for _, disp := range []int{stale, live + 1, live - 1, 0} {
			for _, path := range paths {
				w.step("displacement %d by %v", disp, path)
				outside(x.Put(src, w.right, disp, window.Via(path)))
				outside(x.Get(result, w.right, disp, window.Via(path)))
			}
			outside(x.GetAccumulate(src, result, w.right, disp, datatype.Sum))
		}
		equal(got(x.GetValue(w.right, live)), 0)
	})
	equal(got(x.TestNotify(0, 1)), false)

	w.step("at the end of an epoch")
	put := func() error { return x.Put(src[:1], w.right, stale) }
	must(x.Lock(window.Shared, w.right))
	refused(errors.Join(put(), x.Unlock(w.right)), window.ErrRange)
	w.barrier()
	must(x.Post([]int{w.left}))
	must(x.Start([]int{w.right}))
	refused(errors.Join(put(), x.Complete()), window.ErrRange)
	must(x.Wait())
	must(x.Fence())
	refused(errors.Join(put(), x.Fence()), window.ErrRange)
	same(mem, make([]int64, 2*n))
	must(x.Free())
}

func attachMisuse(w *world) {
	x, fixed := got(window.CreateDynamic[int64](w.Comm)), open[int64](w, 1)
	mem := make([]int64, 8)
	refused(errorOf(fixed.Attach(mem)), window.ErrOp)
	refused(fixed.Detach(mem), window.ErrOp)
	refused(x.Detach(mem), window.ErrRange)
	got(x.Attach(mem[2:6]))
	for _, overlap := range [][]int64{mem, mem[:3], mem[5:], mem[3:4], mem[2:6]} {
		refused(errorOf(x.Attach(overlap)), window.ErrRange)
	}
	refused(x.Detach(mem[3:6]), window.ErrRange)
	must(x.Detach(mem[2:6]))
	refused(x.Detach(mem[2:6]), window.ErrRange)
	must(x.Free())
	refused(errorOf(x.Attach(mem)), window.ErrFreed)
	fixed.free()
}

// Once Detach has returned, nothing touches the memory.
func detachDuringTraffic(w *world) {
	const n, private = 40000, -1
	x := got(window.CreateDynamic[int64](w.Comm))
	mem, src, result := make([]int64, n*w.ranks), numbers(n, w.me), make([]int64, n)
	must(x.LockAll())
	for round := range 2 + w.scaled(4) {
		disp := []int{got(x.Attach(mem))}
		must(comm.Bcast(w.Comm, disp, 0))
		if w.me == 0 {
			must(x.WaitNotify(w.Context(), round, w.ranks-1))
		}
		for i := 0; w.me != 0; i++ {
			at, via := disp[0]+n*w.me, window.Via(paths[(round+i/2)%3])
			err := x.Put(src, 0, at, via, window.Notify(round))
			if err = errors.Join(err, x.Flush(0)); err == nil {
				if err = errors.Join(x.Get(result, 0, at, via), x.Flush(0)); err == nil {
					same(result, src)
					continue
				}
			}
			refused(err, window.ErrRange)
			break
		}
		must(x.Detach(mem))
		want := slices.Repeat([]int64{private}, len(mem))
		copy(mem, want)
		w.barrier()
		same(mem, want)
	}
	must(x.UnlockAll())
	must(x.Free())
}
