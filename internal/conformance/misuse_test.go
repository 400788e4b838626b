package conformance

import (
	"math"
	"slices"
	"strings"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

var misuseCases = []testCase{
	{name: "IllegalCalls", run: illegalCalls, ranks: []int{2, 3}, flavors: everyFlavor},
	{name: "BadArguments", run: badArguments, ranks: upTo2, flavors: everyFlavor},
	{name: "BadAsserts", run: badAsserts, ranks: upTo2},
	{name: "RefusalKeepsEpoch", run: refusalKeepsEpoch, ranks: upTo2},
	{name: "UseAfterFree", run: useAfterFree, ranks: upTo2, flavors: everyFlavor},
}

// A call is legal in the states that it lists.
type call struct {
	name, legalIn string
	run           func() error
}

// calls has every call whose legality depends on the epoch. Epochs on one target are
// on the rank to the right.
func calls(w *world, x *win[int64]) []call {
	const passive, noAccess = "shared exclusive all", "none fence"
	table := []call{
		{"Fence", "none fence used", func() error { return x.Fence() }},
		{"Fence(NoPrecede)", noAccess, func() error { return x.Fence(window.NoPrecede) }},
		{"Post", noAccess + " start shared exclusive", func() error { return x.Post(nil) }},
		{"Start", noAccess + " post", func() error { return x.Start(nil) }},
		{"Complete", "start both", x.Complete},
		{"Wait", "post both", x.Wait},
		{"Test", "post both", func() error { return errorOf(x.Test()) }},
		{"Lock", noAccess + " post own", func() error { return x.Lock(window.Shared, w.right) }},
		{"WithLock", noAccess + " post own", func() error { return x.WithLock(window.Exclusive, w.right, func() error { return nil }) }},
		{"Lock of itself", noAccess + " shared exclusive", func() error { return x.Lock(window.Exclusive, w.me) }},
		{"Unlock", "shared exclusive", func() error { return x.Unlock(w.right) }},
		{"Unlock of itself", "own", func() error { return x.Unlock(w.me) }},
		{"LockAll", noAccess, func() error { return x.LockAll() }},
		{"UnlockAll", "all", x.UnlockAll},
		{"Flush", passive, func() error { return x.Flush(w.right) }},
		{"Flush of itself", "all own", func() error { return x.Flush(w.me) }},
		{"FlushLocal", passive, func() error { return x.FlushLocal(w.right) }},
		{"FlushAll", passive + " own", x.FlushAll},
		{"FlushLocalAll", passive + " own", x.FlushLocalAll},
		{"Sync", passive + " own", x.Sync},
		{"Free", noAccess, x.Free},
		{"PutNotify", "fence used start both " + passive, func() error { return x.PutNotify([]int64{1}, w.right, x.at(w.right, 0), 0) }},
	}
	for _, f := range forms {
		right, itself := passive, "all own"
		if !f.request {
			right, itself = right+" fence used start both", itself+" fence used"
		}
		on := func(target int) func() error {
			return func() error { return f.call(access{x.Win, []int64{1}, []int64{0}, 0, target, x.at(target, 0), nil}) }
		}
		table = append(table, call{f.name, right, on(w.right)}, call{f.name + " on itself", itself, on(w.me)})
	}
	return table
}

func illegalCalls(w *world) {
	x := open[int64](w, 2)
	post, start := func() { must(x.Post([]int{w.left})) }, func() { must(x.Start([]int{w.right})) }
	finish := func() { must(x.Complete()); must(x.Wait()) }
	lock := func(kind window.LockKind, target int) func() { return func() { must(x.Lock(kind, target)) } }
	unlock := func(target int) func() { return func() { must(x.Unlock(target)) } }
	endFence := func() { must(x.Fence(window.NoSucceed)) }
	states := []struct {
		name, says   string
		enter, leave func()
	}{
		{"none", "no access epoch", func() {}, func() {}},
		{"fence", "Fence epoch", func() { must(x.Fence()) }, endFence},
		{"used", "Fence epoch with operations", func() { must(x.Fence()); must(x.PutValue(0, w.right, x.at(w.right, 1))) }, endFence},
		{"none", "no access epoch", func() {}, func() {}},
		{"start", "Start epoch", func() { must(x.Start(nil)) }, func() { must(x.Complete()) }},
		{"post", "Post epoch", post, func() { start(); finish() }},
		{"both", "Start epoch is open, and a Post epoch", func() { post(); start() }, finish},
		{"shared", "Lock(Shared)", lock(window.Shared, w.right), unlock(w.right)},
		{"exclusive", "Lock(Exclusive)", lock(window.Exclusive, w.right), unlock(w.right)},
		{"own", "Lock(Exclusive)", lock(window.Exclusive, w.me), unlock(w.me)},
		{"all", "LockAll epoch", func() { must(x.LockAll()) }, func() { must(x.UnlockAll()) }},
	}
	for _, s := range states {
		s.enter()
		for _, c := range calls(w, x) {
			if w.step("%s in state %s", c.name, s.name); !slices.Contains(strings.Fields(c.legalIn), s.name) {
				refused(c.run(), window.ErrEpoch, s.says)
			}
		}
		w.step("leaving state %s", s.name)
		s.leave()
		w.barrier()
		same(x.mem, []int64{0, 0})
		equal(got(x.TestNotify(0, 1)), false)
		w.barrier()
	}
	x.free()
}

func badArguments(w *world) {
	const n = 8
	x := open[int64](w, n)
	at, src, result := x.at(w.right, 0), numbers(n+1, 0), make([]int64, n+1)
	ints := func(count, stride int) *datatype.Type { return datatype.Vector(count, 1, stride, datatype.Int64) }
	origin, target := window.OriginType, window.TargetType
	// In a dynamic window only the target sees the range, and a flush reports it.
	outside := func(err error) {
		if err == nil && w.flavor == dynamic {
			err = x.Flush(w.right)
		}
		refused(err, window.ErrRange)
	}
	x.lockAll(func() {
		for _, f := range forms {
			w.step("%s", f.name)
			with := func(target, disp int, attrs ...window.Attr) error {
				return f.call(access{x.Win, src[:1], result[:1], 0, target, disp, attrs})
			}
			for _, rank := range []int{-1, w.ranks, math.MaxInt, math.MinInt} {
				refused(with(rank, at), window.ErrRank)
			}
			for _, disp := range []int{at - 1, at + n, -1, 1 << 61, math.MaxInt, math.MinInt} {
				outside(with(w.right, disp))
			}
			refused(with(w.right, at, window.Notify(-1)), window.ErrRange)
			refused(with(w.right, at, window.Notify(64)), window.ErrRange)
			refused(with(w.right, at, window.Via(9)), window.ErrOp)
			for _, t := range []*datatype.Type{nil, datatype.Float64, ints(2, 1), ints(-1, 1)} {
				refused(with(w.right, at, target(t)), window.ErrType)
			}
		}
		w.step("slices and types")
		outside(x.Put(src, w.right, at))
		outside(x.Get(result[:2], w.right, at+n-1))
		outside(x.Accumulate(src[:2], w.right, at, datatype.Sum, target(ints(2, n))))
		outside(x.Put(src[:2], w.right, at, target(ints(2, -1))))
		refused(x.Put(src[:2], w.right, at, origin(ints(2, 2))), window.ErrRange)
		refused(x.Get(result[1:], w.right, at, origin(ints(2, -1))), window.ErrRange)
		refused(x.Put(src[:1], w.right, at, window.ResultType(datatype.Int64)), window.ErrType)
		refused(x.GetAccumulate(src[:1], result[:2], w.right, at, datatype.Sum), window.ErrType)
		refused(x.GetAccumulate(src[:2], result[:2], w.right, at, datatype.Sum, window.ResultType(ints(2, 2))), window.ErrRange)
		mixed := datatype.Struct([]int{1, 1}, []int{0, 8}, []*datatype.Type{datatype.Int64, datatype.Float64})
		refused(x.Accumulate(src, w.right, at, datatype.Sum, origin(mixed), target(mixed)), window.ErrOp)
		refused(x.PutNotify(src[:1], w.right, at, 64), window.ErrRange)

		for _, rank := range []int{-1, w.ranks} {
			refused(x.Flush(rank), window.ErrRank)
			refused(x.FlushLocal(rank), window.ErrRank)
		}
	})
	w.step("synchronization")
	for _, rank := range []int{-1, w.ranks} {
		refused(x.Lock(window.Shared, rank), window.ErrRank)
		refused(x.Unlock(rank), window.ErrRank)
		refused(x.Post([]int{0, rank}), window.ErrRank)
		refused(x.Start([]int{0, rank}), window.ErrRank)
	}
	refused(x.Post([]int{0, 0}), window.ErrRank)
	refused(x.Lock(0, 0), window.ErrOp)
	refused(x.WaitNotify(w.Context(), 64, 1), window.ErrRange)
	refused(x.WaitNotify(w.Context(), 0, -1), window.ErrRange)
	refused(errorOf(x.TestNotify(-1, 1)), window.ErrRange)
	refused(errorOf(x.WaitAnyNotify(w.Context(), nil)), window.ErrRange)
	same(x.mem, make([]int64, n))
	x.free()
}

func badAsserts(w *world) {
	x := open[int64](w, 1)
	for _, c := range []struct {
		accepts window.Assert
		open    func(...window.Assert) error
		close   func() error
	}{
		{window.NoStore | window.NoPut | window.NoPrecede | window.NoSucceed, x.Fence, func() error { return x.Fence(window.NoSucceed) }},
		{window.NoCheck | window.NoStore | window.NoPut, func(a ...window.Assert) error { return x.Post(nil, a...) }, x.Wait},
		{window.NoCheck, func(a ...window.Assert) error { return x.Start(nil, a...) }, x.Complete},
		{window.NoCheck, func(a ...window.Assert) error { return x.Lock(window.Shared, 0, a...) }, func() error { return x.Unlock(0) }},
		{window.NoCheck, x.LockAll, x.UnlockAll},
	} {
		for a := window.Assert(1); a != 0; a <<= 1 {
			if w.step("%v, where %v are accepted", a, c.accepts); a&c.accepts == 0 {
				refused(c.open(0, a), window.ErrEpoch, a.String())
			} else {
				must(c.open(0, a))
				must(c.close())
			}
		}
	}
	x.free()
}

// After a refused call, a Fence epoch is still open and still without operations.
func refusalKeepsEpoch(w *world) {
	x := open[int64](w, 1)
	for _, c := range []struct {
		name string
		want error
		run  func() error
	}{
		{"Put", window.ErrRange, func() error { return x.PutValue(1, w.right, 1) }},
		{"Rput", window.ErrEpoch, func() error { return errorOf(x.Rput(nil, w.right, 0)) }},
		{"Start", window.ErrRank, func() error { return x.Start([]int{w.ranks}) }},
		{"Post", window.ErrRank, func() error { return x.Post([]int{w.ranks}) }},
		{"Lock", window.ErrRank, func() error { return x.Lock(window.Shared, w.ranks) }},
	} {
		w.step("after a refused %s", c.name)
		must(x.Fence())
		refused(c.run(), c.want)
		must(x.Fence(window.NoPrecede))
		refused(c.run(), c.want)
		must(x.PutValue(1, w.right, 0))
	}
	must(x.Fence())
	x.free()
}

func useAfterFree(w *world) {
	x := open[int64](w, 1)
	w.together(2, func(i int) {
		if i == 0 {
			refused(x.WaitNotify(w.Context(), 0, 1), window.ErrFreed)
		} else {
			x.free()
		}
	})
	for _, c := range calls(w, x) {
		w.step("%s", c.name)
		refused(c.run(), window.ErrFreed)
	}
	refused(x.Put(nil, window.NoRank, 0), window.ErrFreed)
	refused(errorOf(x.TestNotify(0, 1)), window.ErrFreed)
	refused(errorOf(window.View[byte](x.Win)), window.ErrFreed)
}
