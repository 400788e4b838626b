package conformance

import (
	"context"
	"slices"
	"testing"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

var operationCases = []testCase{
	{name: "FormsInEpochs", run: formsInEpochs, flavors: everyFlavor},
	{name: "Sizes", run: sizes, ranks: upTo2, flavors: everyFlavor},
	{name: "LocalCompletion", run: localCompletion, ranks: pair, flavors: mainFlavors},
	{name: "Requests", run: requests, flavors: mainFlavors},
	{name: "NoRank", run: noRank, ranks: upTo2, flavors: everyFlavor},
	{name: "NoAllocation", run: noAllocation, ranks: pair, flavors: mainFlavors, only: func(s setup) bool {
		return !raceDetector && !s.check && !s.simulated // each of them allocates
	}},
}

// An effect is what a form does to the target's element.
type effect uint8

const (
	keeps effect = iota
	replaces
	adds
)

func (e effect) on(old, v int64) int64 { return [...]int64{old, v, old + v}[e] }

// An access is the arguments of one operation on one element.
type access struct {
	x            *window.Win[int64]
	src, result  []int64
	compare      int64
	target, disp int
	attrs        []window.Attr
}

func (a access) keep(v int64, err error) error {
	if err == nil {
		a.result[0] = v
	}
	return err
}

func awaited(r *window.Request, err error) error {
	if err != nil {
		return err
	}
	return r.Wait(context.Background())
}

// A form is one of the calls that access a window.
type form struct {
	name             string
	effect           effect
	fetches, request bool
	call             func(access) error
}

var forms = []form{
	{"Put", replaces, false, false, func(a access) error { return a.x.Put(a.src, a.target, a.disp, a.attrs...) }},
	{"PutValue", replaces, false, false, func(a access) error { return a.x.PutValue(a.src[0], a.target, a.disp, a.attrs...) }},
	{"Get", keeps, true, false, func(a access) error { return a.x.Get(a.result, a.target, a.disp, a.attrs...) }},
	{"GetValue", keeps, true, false, func(a access) error { return a.keep(a.x.GetValue(a.target, a.disp, a.attrs...)) }},
	{"Accumulate", adds, false, false, func(a access) error {
		return a.x.Accumulate(a.src, a.target, a.disp, datatype.Sum, a.attrs...)
	}},
	{"GetAccumulate", adds, true, false, func(a access) error {
		return a.x.GetAccumulate(a.src, a.result, a.target, a.disp, datatype.Sum, a.attrs...)
	}},
	{"GetAccumulate of nil", keeps, true, false, func(a access) error {
		return a.x.GetAccumulate(nil, a.result, a.target, a.disp, datatype.NoOp, a.attrs...)
	}},
	{"FetchAndOp", adds, true, false, func(a access) error {
		return a.keep(a.x.FetchAndOp(a.src[0], a.target, a.disp, datatype.Sum, a.attrs...))
	}},
	{"CompareAndSwap", replaces, true, false, func(a access) error {
		return a.keep(a.x.CompareAndSwap(a.compare, a.src[0], a.target, a.disp, a.attrs...))
	}},
	{"CompareAndSwap that misses", keeps, true, false, func(a access) error {
		return a.keep(a.x.CompareAndSwap(^a.compare, a.src[0], a.target, a.disp, a.attrs...))
	}},
	{"Rput", replaces, false, true, func(a access) error { return awaited(a.x.Rput(a.src, a.target, a.disp, a.attrs...)) }},
	{"Rget", keeps, true, true, func(a access) error { return awaited(a.x.Rget(a.result, a.target, a.disp, a.attrs...)) }},
	{"Raccumulate", adds, false, true, func(a access) error {
		return awaited(a.x.Raccumulate(a.src, a.target, a.disp, datatype.Sum, a.attrs...))
	}},
	{"RgetAccumulate", adds, true, true, func(a access) error {
		return awaited(a.x.RgetAccumulate(a.src, a.result, a.target, a.disp, datatype.Sum, a.attrs...))
	}},
	{"RcompareAndSwap", replaces, true, true, func(a access) error {
		return awaited(a.x.RcompareAndSwap(a.compare, a.src[0], &a.result[0], a.target, a.disp, a.attrs...))
	}},
}

// An epoch is a way for every rank to access the one to its right. When around
// returns, the accesses from the left are visible.
type epoch struct {
	name    string
	passive bool
	around  func(w *world, x *window.Win[int64], body func())
}

func fenced(opening, closing window.Assert) func(*world, *window.Win[int64], func()) {
	return func(_ *world, x *window.Win[int64], body func()) {
		must(x.Fence(opening))
		body()
		must(x.Fence(closing))
	}
}

func started(assert window.Assert, polled bool) func(*world, *window.Win[int64], func()) {
	return func(w *world, x *window.Win[int64], body func()) {
		must(x.Post([]int{w.left}, assert))
		if assert&window.NoCheck != 0 {
			w.barrier()
		}
		must(x.Start([]int{w.right}, assert&window.NoCheck))
		body()
		must(x.Complete())
		if polled {
			w.until(func() bool { return got(x.Test()) })
		} else {
			must(x.Wait())
		}
	}
}

func locked(kind window.LockKind, assert window.Assert) func(*world, *window.Win[int64], func()) {
	return func(w *world, x *window.Win[int64], body func()) {
		must(x.Lock(kind, w.right, assert))
		body()
		must(x.Unlock(w.right))
		w.barrier()
	}
}

func lockedAll(assert window.Assert) func(*world, *window.Win[int64], func()) {
	return func(w *world, x *window.Win[int64], body func()) {
		must(x.LockAll(assert))
		body()
		must(x.UnlockAll())
		w.barrier()
	}
}

var epochs = []epoch{
	{"Fence", false, fenced(0, 0)},
	{"Fence with asserts", false, fenced(window.NoPrecede, window.NoStore|window.NoPut|window.NoSucceed)},
	{"Start and Wait", false, started(0, false)},
	{"Start with NoCheck, and Test", false, started(window.NoCheck, true)},
	{"Lock(Shared)", true, locked(window.Shared, 0)},
	{"Lock(Exclusive)", true, locked(window.Exclusive, 0)},
	{"Lock with NoCheck", true, locked(window.Exclusive, window.NoCheck)},
	{"LockAll", true, lockedAll(0)},
	{"LockAll with NoCheck", true, lockedAll(window.NoCheck)},
	{"WithLock", true, func(w *world, x *window.Win[int64], body func()) {
		must(x.WithLock(window.Exclusive, w.right, func() error { body(); return nil }))
		w.barrier()
	}},
	{"WithLockAll", true, func(w *world, x *window.Win[int64], body func()) {
		must(x.WithLockAll(func() error { body(); return nil }))
		w.barrier()
	}},
}

func formsInEpochs(w *world) {
	x := open[int64](w, 2*len(forms))
	for round, e := range epochs {
		// Slow worlds spread the epochs over the flavors.
		if !w.thorough() && (round+int(w.flavor))%3 != 0 {
			continue
		}
		w.step("%s", e.name)
		before := func(rank int) []int64 { return numbers(len(x.mem), 100*round+rank) }
		src := func(rank int) []int64 { return numbers(len(x.mem), 100*round+50+rank) }
		x.set(before(w.me))
		mine, theirs, old := src(w.me), src(w.left), before(w.right)
		results, wantResults, want := make([]int64, len(x.mem)), make([]int64, len(x.mem)), before(w.me)
		var slots []int
		e.around(w, x.Win, func() {
			for k := range x.mem {
				// Each epoch starts with another form, since the first may carry the lock.
				i := (k + 3*round) % len(x.mem)
				f, a := forms[i/2], access{x.Win, mine[i : i+1], results[i : i+1], old[i], w.right, x.at(w.right, i), nil}
				if f.request && !e.passive {
					continue
				}
				if i%2 == 1 {
					a.attrs, slots = []window.Attr{window.Notify(i)}, append(slots, i)
				}
				must(f.call(a))
				if want[i] = f.effect.on(want[i], theirs[i]); f.fetches {
					wantResults[i] = old[i]
				}
			}
		})
		same(results, wantResults)
		same(x.mem, want)
		for _, slot := range slots {
			must(x.WaitNotify(w.Context(), slot, 1))
			equal(got(x.TestNotify(slot, 1)), false)
		}
	}
	x.free()
}

// transferSizes lie on both sides of each length at which this rank's transports
// change their protocol.
func transferSizes(w *world) []int {
	// By-value, inline, batched and ahead-of-the-lock limits; a page; a shared copy; a stripe.
	edges := []int{8, 16, 192, 512, 1 << 10, 4 << 10, 8 << 10, 32 << 10, 128 << 10, 256 << 10}
	if e := w.engine(); w.ranks > 1 {
		e.Lock()
		p := e.Peer(w.right)
		edges = append(edges, p.Limits.Batch, p.Limits.MinBulk, p.MaxPayload(), p.Limits.MaxFrame)
		e.Unlock()
	}
	sizes := []int{0, 1, 3, 1001}
	for _, edge := range edges {
		sizes = append(sizes, max(edge-1, 0), edge, edge+1)
	}
	if slices.Contains(mainFlavors, w.flavor) {
		sizes = append(sizes, 1<<20+1)
		if w.thorough() && !w.check {
			sizes = append(sizes, 1<<20, 2<<20+1, 4<<20+5)
		}
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// Rank 0 moves each size to and from the last rank, at an odd offset between guards.
func sizes(w *world) {
	const guard = 67
	target, most := w.ranks-1, slices.Max(transferSizes(w))
	x := open[byte](w, choose(w, target, most+2*guard, 0))
	if w.me == 0 {
		must(x.Lock(window.Exclusive, target))
		data, back, zeros := noise(most+1000, 1), make([]byte, most+2*guard), make([]byte, guard)
		flush := func(err error) { must(err); must(x.Flush(target)) }
		at := x.at(target, guard)
		for i, n := range transferSizes(w) {
			for j, path := range paths {
				if !w.thorough() && j != i%3 {
					continue
				}
				w.step("%d bytes by %v", n, path)
				var via []window.Attr
				if path != window.Auto {
					via = append(via, window.Via(path))
				}
				src, whole := data[3*i+j:][:n], back[:n+2*guard]
				flush(x.Put(src, target, at, via...))
				flush(x.Get(whole, target, at-guard))
				same(whole[:guard], zeros)
				same(whole[guard:][:n], src)
				same(whole[guard+n:], zeros)

				clear(whole)
				flush(x.Get(whole[guard:][:n], target, at, via...))
				same(whole[guard:][:n], src)
				same(whole[guard+n:], zeros)
				if j == 0 || !w.thorough() {
					accumulateSize(x, target, at, src, whole[:n])
				}
			}
		}
		must(x.Unlock(target))
	}
	x.free()
}

// accumulateSize starts with src at the target, cancels it, and adds it back.
func accumulateSize(x *win[byte], target, at int, src, result []byte) {
	must(x.GetAccumulate(src, result, target, at, datatype.BXor))
	must(x.FlushLocal(target))
	same(result, src)
	must(x.Accumulate(src, target, at, datatype.Sum))
	clear(result)
	must(x.GetAccumulate(nil, result, target, at, datatype.NoOp))
	must(x.Flush(target))
	same(result, src)
}

// Once an operation is locally complete, overwriting its source alters nothing.
func localCompletion(w *world) {
	sizes := []int{1, 100, 3000, 40000}
	completions := []func(*win[int64], *window.Request) error{
		func(x *win[int64], _ *window.Request) error { return x.FlushLocal(w.right) },
		func(x *win[int64], _ *window.Request) error { return x.FlushLocalAll() },
		func(_ *win[int64], r *window.Request) error { return r.Wait(w.Context()) },
	}
	most := slices.Max(sizes)
	x := open[int64](w, 2*most)
	// Registered memory is read by the adapter, long after the call.
	buffer := got(window.Alloc[int64](w.Comm, most))
	for i, n := range sizes {
		for j, complete := range completions {
			w.step("%d elements, completion %d", n, j)
			src, key := buffer[:n], 10*(3*i+j)
			x.lockAll(func() {
				copy(src, numbers(n, key+w.me))
				must(complete(x, got(x.Rput(src, w.right, x.at(w.right, 0), window.Via(paths[(i+j)%3])))))
				must(complete(x, got(x.Raccumulate(src, w.right, x.at(w.right, most), datatype.Replace))))
				clear(src)
			})
			same(x.mem[:n], numbers(n, key+w.left))
			same(x.mem[most:][:n], numbers(n, key+w.left))
			w.barrier()
		}
	}
	must(window.Release(w.Comm, buffer))
	x.free()
}

func requests(w *world) {
	const n, each = 12, 300
	x := open[int64](w, n*each)
	x.set(numbers(n*each, w.me))
	var abandoned *window.Request
	buffer := make([]int64, n*each)
	x.lockAll(func() {
		issue := func() []*window.Request {
			clear(buffer)
			return series(n, func(i int) *window.Request {
				target := i % w.ranks
				return got(x.Rget(buffer[i*each:][:each], target, x.at(target, i*each), window.Via(paths[i/2%3])))
			})
		}
		arrived := func(i int) { same(buffer[i*each:][:each], numbers(n*each, i%w.ranks)[i*each:][:each]) }

		must(window.WaitAll(w.Context(), append(issue(), nil)...))
		for i := range n {
			arrived(i)
		}
		pending := issue()
		for range n {
			i := got(window.WaitAny(w.Context(), pending...))
			arrived(i)
			pending[i] = nil
		}
		equal(got(window.WaitAny(w.Context(), pending...)), -1)
		for i, r := range issue() {
			w.until(func() bool { return got(r.Test()) })
			arrived(i)
			must(r.Wait(w.Context()))
		}
		abandoned = got(x.Rget(buffer, w.right, x.at(w.right, 0)))
	})
	same(buffer, numbers(n*each, w.right))
	equal(got(abandoned.Test()), true)
	x.free()
}

func noRank(w *world) {
	const nobody = window.NoRank
	x := open[int64](w, 1)
	tryForms := func(passive bool) {
		for _, f := range forms {
			if passive || !f.request {
				a := access{x.Win, []int64{1}, []int64{0}, 0, nobody, 1 << 40, []window.Attr{window.Notify(0)}}
				must(f.call(a))
				equal(a.result[0], 0)
			}
		}
		must(x.PutNotify([]int64{1}, nobody, 0, 0))
	}
	for _, e := range epochs {
		e.around(w, x.Win, func() { tryForms(e.passive) })
	}
	must(x.Lock(window.Exclusive, nobody))
	tryForms(true)
	must(x.Flush(nobody))
	must(x.FlushLocal(nobody))
	must(x.Unlock(nobody))
	refused(x.WithLock(window.Shared, nobody, func() error { return context.Canceled }), context.Canceled)

	must(x.Post([]int{nobody, w.left, nobody}))
	must(x.Start([]int{w.right, nobody}))
	must(x.Complete())
	must(x.Wait())
	equal(got(x.Len(nobody)), 0)
	equal(x.mem[0], 0)
	equal(got(x.TestNotify(0, 1)), false)
	x.free()
}

func noAllocation(w *world) {
	const large = 10000
	x := open[int64](w, large)
	target, at := w.ranks-1-w.me, x.at(w.ranks-1-w.me, 0)
	src, result := make([]int64, large), make([]int64, large)
	column := datatype.Vector(64, 1, 3, datatype.Int64)
	type probe struct {
		name string
		call func() error
	}
	operations := []probe{
		{"a large Put", func() error { return x.Put(src, target, at) }},
		{"a large Get", func() error { return x.Get(result, target, at) }},
		{"a large Accumulate", func() error { return x.Accumulate(src, target, at, datatype.Sum) }},
		{"PutNotify", func() error { return x.PutNotify(src[:1], target, at, 0) }},
		{"a typed Put", func() error { return x.Put(src, target, at, window.OriginType(column), window.TargetType(column)) }},
		{"a typed Get", func() error { return x.Get(result[:64], target, at, window.TargetType(column)) }},
		{"an injected Put", func() error { return x.Put(src[:64], target, at, window.TargetType(column), window.Via(window.Inject)) }},
		{"a typed Accumulate", func() error { return x.Accumulate(src[:64], target, at, datatype.Max, window.TargetType(column)) }},
	}
	for _, f := range forms {
		if !f.request {
			operations = append(operations, probe{f.name, func() error { return f.call(access{x.Win, src[:1], result[:1], 0, target, at, nil}) }})
		}
	}
	// Allocations count for a whole process, so each covers a target's side too.
	runs := max(w.scaled(24), 8)
	measure := func(name string, f func()) {
		w.step("allocations of %s", name)
		// Pools fill when a path is first taken, and which is taken depends on timing.
		const attempts = 4
		allocations := 1
		for attempt := 0; attempt < attempts && allocations > 0; attempt++ {
			if allocations = 0; w.processes || w.me == 0 {
				allocations = int(testing.AllocsPerRun(runs, f))
			} else {
				for range runs + 1 {
					f()
				}
			}
			allocations = w.sum(allocations)
		}
		equal(allocations, 0)
	}
	x.lockAll(func() {
		for _, o := range operations {
			measure(o.name, func() { must(o.call()); must(x.Flush(target)) })
		}
		measure("WaitNotify", func() { must(x.PutNotify(src[:1], target, at, 1)); must(x.WaitNotify(w.Context(), 1, 1)) })
	})
	put, group := func() { must(x.Put(src[:1], target, at)) }, []int{target}
	measure("a Lock epoch", func() { must(x.Lock(window.Exclusive, target)); put(); must(x.Unlock(target)) })
	measure("a LockAll epoch", func() { must(x.LockAll()); put(); must(x.UnlockAll()) })
	measure("a Start epoch", func() { must(x.Post(group)); must(x.Start(group)); put(); must(x.Complete()); must(x.Wait()) })
	must(x.Fence())
	measure("a Fence epoch", func() { put(); must(x.Fence()) })
	x.free()
}
