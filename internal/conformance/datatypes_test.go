package conformance

import (
	"math/rand/v2"
	"slices"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/datatype/datatypetest"
	"github.com/rma/rma/window"
)

var datatypeCases = []testCase{
	{name: "ReportedLayouts", run: reportedLayouts, ranks: upTo2, flavors: mainFlavors},
	{name: "RandomTypes", run: randomTypes, ranks: upTo2, flavors: mainFlavors},
	{name: "LongLayouts", run: longLayouts, ranks: pair, flavors: mainFlavors},
	{name: "Huge", run: huge, ranks: pair, flavors: []flavor{allocated, heap}, huge: true, only: func(s setup) bool { return s.name == "processes-shm" }},
	{name: "Huge", run: huge, ranks: pair, huge: true, only: func(s setup) bool { return s.name == "processes-tcp" }},
}

// reportedLayouts has those that MPI libraries have got wrong.
func reportedLayouts(w *world) {
	x := open[int32](w, 100)
	at, src := x.at(w.right, 0), series(100, func(i int) int32 { return int32(i + 1) })
	expect := func(name string, want []int32, f func(via window.Attr)) {
		for _, path := range paths {
			w.step("%s by %v", name, path)
			x.set(make([]int32, 100))
			x.lockAll(func() { f(window.Via(path)) })
			same(x.mem, append(slices.Clone(want), make([]int32, 100-len(want))...))
		}
	}
	second := datatype.IndexedBlock(1, []int{1}, datatype.Int32)
	expect("one element above the origin", []int32{2, 0, 0, 1}, func(via window.Attr) {
		must(x.Accumulate(src, w.right, at, datatype.Sum, window.OriginType(second), via))
		must(x.Accumulate(src[:1], w.right, at+2, datatype.Sum, window.TargetType(second), via))
	})
	expect("empty types", nil, func(via window.Attr) {
		for _, t := range []*datatype.Type{
			datatype.Indexed([]int{0}, []int{5}, datatype.Int32), datatype.Indexed(nil, nil, datatype.Int32), datatype.Contiguous(0, datatype.Int32),
			datatype.Vector(0, 1, 2, datatype.Int32), datatype.IndexedBlock(1, nil, datatype.Int32), datatype.Struct(nil, nil, nil),
		} {
			lb, extent := t.Extent()
			equal([3]int{t.Size(), lb, extent}, [3]int{})
			must(x.Put(src, w.right, at, window.OriginType(t), window.TargetType(t), via))
			must(x.Get(nil, w.right, at, window.TargetType(t), via))
			must(x.Accumulate(src, w.right, at, datatype.Sum, window.OriginType(t), via))
		}
	})
	sliding := datatype.Contiguous(2, datatype.Resized(datatype.Contiguous(8, datatype.Int32), 0, 4))
	expect("a source that overlaps itself", slices.Concat(src[:8], src[1:9]), func(via window.Attr) {
		must(x.Put(src, w.right, at, window.OriginType(sliding), via))
	})
	gapped := datatype.Vector(2, 20, 21, datatype.Float64)
	expect("two blocks with a gap", slices.Concat(src[:40], []int32{0, 0}, src[42:82]), func(via window.Attr) {
		must(awaited(x.Rput(src, w.right, at, window.OriginType(gapped), window.TargetType(gapped), via)))
	})
	x.free()
}

// guard is the bytes on each side of a type that must not change.
const guard = 24

// A laid is a type over memory, between guards.
type laid struct {
	*datatypetest.Sample
	mem  []byte
	base int
}

// lay fills the type with stream, and all else with noise.
func lay(r *rand.Rand, s *datatypetest.Sample, stream []byte) laid {
	lo, hi := s.Span()
	base := guard + r.IntN(8) - lo
	l := laid{s, noise(base+hi+guard, r.Int()), base}
	s.Unpack(l.mem, base, stream)
	return l
}

func (l laid) slice() []byte { return l.mem[l.base:] }

// with returns the memory as it should be once the type holds stream.
func (l laid) with(stream []byte) []byte {
	mem := slices.Clone(l.mem)
	l.Unpack(mem, l.base, stream)
	return mem
}

// Every rank draws the same types, and so knows what its neighbour does to it.
func randomTypes(w *world) {
	const room = 1 << 17
	x := open[byte](w, room)
	r := w.random(0)
	for round := range w.scaled(90) {
		kind := datatype.Kind(r.IntN(datatype.NumKinds) * min(r.IntN(4), 1))
		s := datatypetest.New(r, 1+r.IntN(4), datatypetest.Options{Kind: kind, Disjoint: true})
		if lo, hi := s.Span(); hi-lo > room/2 {
			continue
		}
		values := func() []byte { return datatypetest.Values(r, kind, s.Type.Size()/kind.Size()) }
		old, given := values(), values()
		target, source, result := lay(r, s, old), lay(r, datatypetest.Matching(r, s), given), lay(r, datatypetest.Matching(r, s), values())
		op := datatype.Op(1 + r.IntN(datatype.NumOps-1))
		for op.Check(kind) != nil {
			op++
		}
		reduced := slices.Clone(old)
		datatypetest.Reduce(reduced, given, op, kind)

		at, layout := x.at(w.right, target.base), window.TargetType(s.Type)
		from := window.OriginType(source.Type)
		type trial struct {
			name           string
			atTarget, back []byte
			run            func(into []byte) error
		}
		unchanged, fetched := result.mem, result.with(old)
		trials := []trial{
			{"Accumulate", reduced, unchanged, func([]byte) error { return x.Accumulate(source.slice(), w.right, at, op, from, layout) }},
			{"GetAccumulate", reduced, fetched, func(into []byte) error {
				return x.GetAccumulate(source.slice(), into, w.right, at, op, from, layout, window.ResultType(result.Type))
			}},
		}
		for _, path := range paths {
			trials = append(trials, trial{"Put by " + path.String(), given, unchanged, func([]byte) error {
				return x.Put(source.slice(), w.right, at, from, layout, window.Via(path))
			}}, trial{"Get by " + path.String(), old, fetched, func(into []byte) error {
				return x.Get(into, w.right, at, window.OriginType(result.Type), layout, window.Via(path))
			}})
		}
		types := []any{op, s, source.Sample, result.Sample}
		for _, t := range trials {
			w.step("round %d, %s (operator, target, source and result: %v)", round, t.name, types)
			back := slices.Clone(result.mem)
			copy(x.mem, target.mem)
			must(x.Fence())
			must(t.run(back[result.base:]))
			must(x.Fence())
			same(x.mem[:len(target.mem)], target.with(t.atTarget))
			same(back, t.back)
		}
	}
	x.free()
}

// Layouts of many frames, whose blocks end at other places on each side.
func longLayouts(w *world) {
	shapes := [][2]int{{1, 3}, {7, 5}, {700, 1}, {9000, 4200}}
	const n = 63000 // a multiple of each
	x := open[int64](w, 2*n)
	spread := func(block int, values []int64) []int64 {
		mem := make([]int64, 2*n)
		for i, v := range values {
			mem[i+i/block] = v
		}
		return mem
	}
	for round, shape := range shapes[len(shapes)-max(w.scaled(len(shapes)), 2):] {
		blocks := func(side int) *datatype.Type {
			return datatype.Vector(n/shape[side], shape[side], shape[side]+1, datatype.Int64)
		}
		mine, theirs, at := window.OriginType(blocks(1)), window.TargetType(blocks(0)), x.at(w.right, 0)
		values := numbers(n, round)
		src, doubled := spread(shape[1], values), series(n, func(i int) int64 { return 2 * values[i] })
		for _, path := range paths[1:] {
			if path == window.Inject && min(shape[0], shape[1]) < 5 {
				continue // a request for each element is too slow
			}
			w.step("blocks of %v by %v", shape, path)
			old, back := make([]int64, 2*n), make([]int64, 2*n)
			x.set(old)
			x.lockAll(func() {
				must(x.Put(src, w.right, at, mine, theirs, window.Via(path)))
				must(x.Flush(w.right))
				must(x.GetAccumulate(src, old, w.right, at, datatype.Sum, mine, theirs, window.ResultType(blocks(1))))
				must(x.Flush(w.right))
				must(x.Get(back, w.right, at, mine, theirs, window.Via(path)))
			})
			same(old, src)
			same(back, spread(shape[1], doubled))
			same(x.mem, spread(shape[0], doubled))
		}
	}
	x.free()
}

// One contiguous put and one typed get, each of more than 2^32 bytes.
func huge(w *world) {
	const n, stride = 1<<29 + 1<<10, 1 << 8
	x := open[int64](w, choose(w, 1, n, 0))
	var buffer []int64
	verify := func(mem []int64, want func(i int) int64) {
		for i := 0; i < len(mem); i += stride {
			if mem[i] != want(i) {
				fail("element %d is %d, want %d", i, mem[i], want(i))
			}
		}
	}
	if w.me == 0 {
		buffer = got(window.Alloc[int64](w.Comm, n))
		for i := 0; i < n; i += stride {
			buffer[i] = int64(i + 1)
		}
	}
	x.lockAll(func() { must(x.Put(buffer, 1, 0)) })
	verify(x.mem, func(i int) int64 { return int64(i + 1) })
	x.lockAll(func() {
		if w.me == 0 {
			swapped := datatype.IndexedBlock(n/2, []int{n / 2, 0}, datatype.Int64)
			must(x.Get(buffer, 1, 0, window.TargetType(swapped)))
		}
	})
	verify(buffer, func(i int) int64 { return int64((i+n/2)%n + 1) })
	must(window.Release(w.Comm, buffer))
	x.free()
}
