package pack_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/datatype/datatypetest"
	"github.com/rma/rma/pack"
)

// guarded returns a copy of b between guard bytes, and the whole allocation.
func guarded(r *rand.Rand, b []byte) (inner, outer []byte) {
	before := guard + r.IntN(64)
	outer = slices.Concat(noise(r, before), b, noise(r, guard))
	return outer[before:][:len(b)], outer
}

// expect returns what outer should hold once inner, a part of it, holds want.
func expect(inner, outer, want []byte) []byte {
	before := cap(outer) - cap(inner)
	return slices.Concat(outer[:before], want, outer[before+len(want):])
}

func checkApply(t *testing.T, r *rand.Rand, op datatype.Op, k datatype.Kind, count int) {
	a, b := datatypetest.Values(r, k, count), datatypetest.Values(r, k, count)
	result := slices.Clone(a)
	datatypetest.Reduce(result, b, op, k)
	for _, call := range []string{"Apply", "FetchApply", "FetchApply in place"} {
		what := fmt.Sprint(call, " ", op, " of ", count, " ", k)
		dst, dstOuter := guarded(r, a)
		src, _ := guarded(r, b)
		old, oldOuter := guarded(r, b)
		wantDst, wantOld := expect(dst, dstOuter, result), expect(old, oldOuter, a)
		switch call {
		case "Apply":
			pack.Apply(dst, src, op, k)
			copy(old, a)
		case "FetchApply":
			pack.FetchApply(old, dst, src, op, k)
		default:
			pack.FetchApply(old, dst, old, op, k)
		}
		same(t, what, dstOuter, wantDst)
		same(t, what+": old", oldOuter, wantOld)
		same(t, what+": source", src, b)
	}
}

func TestApply(t *testing.T) {
	pack.EachInstructionSet(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(1, 2))
		for k := range datatype.Kind(datatype.NumKinds) {
			for _, op := range definedOps(k) {
				for _, size := range []int{0, 1, 8, 16, 31, 32, 63, 64, 127, 128, 255, 383, r.IntN(2048), 2048 + r.IntN(512)} {
					checkApply(t, r, op, k, size/k.Size())
				}
			}
		}
		// These cross the slices into which long kernels are cut.
		checkApply(t, r, datatype.Sum, datatype.KindFloat64, 70_001)
		checkApply(t, r, datatype.MinLoc, datatype.KindLocInt64, 25_001)
	})
}

func TestFetchApplyNoOpNeedsNoSource(t *testing.T) {
	old, dst := make([]byte, 4), []byte{1, 2, 3, 4}
	pack.FetchApply(old, dst, nil, datatype.NoOp, datatype.KindInt32)
	same(t, "old", old, []byte{1, 2, 3, 4})
}

// Every pair of special values, in every lane of every kernel.
func TestSpecialFloats(t *testing.T) {
	special := []float64{0, math.Copysign(0, -1), 1, -1, 1.5, math.Inf(1), math.Inf(-1), math.NaN(), -math.NaN(), 1e-45, 5e-324, math.MaxFloat32}
	var xs, ys []float64
	for _, x := range special {
		for _, y := range special {
			xs, ys = append(xs, x), append(ys, y)
		}
	}
	pack.EachInstructionSet(t, func(t *testing.T) {
		for _, k := range []datatype.Kind{datatype.KindFloat32, datatype.KindFloat64, datatype.KindLocFloat32, datatype.KindLocFloat64} {
			for _, op := range definedOps(k) {
				for _, step := range []int{1, 3, 15, 31, len(xs)} {
					got, src, want := floats(k, xs, 1), floats(k, ys, -1), floats(k, xs, 1)
					datatypetest.Reduce(want, src, op, k)
					for at := 0; at < len(got); at += step * k.Size() {
						end := min(at+step*k.Size(), len(got))
						pack.Apply(got[at:end], src[at:end], op, k)
					}
					same(t, fmt.Sprint(op, " of ", step, " ", k), quiet(k, got), quiet(k, want))
				}
			}
		}
	})
}

// floats packs values as kind k. Pairs get indices that count by step.
func floats(k datatype.Kind, values []float64, step int) (b []byte) {
	for i, v := range values {
		if k.Value() == datatype.KindFloat32 {
			b = binary.NativeEndian.AppendUint32(b, math.Float32bits(float32(v)))
		} else {
			b = binary.NativeEndian.AppendUint64(b, math.Float64bits(v))
		}
		if k != k.Value() {
			b = binary.NativeEndian.AppendUint32(b, uint32((i%3-1)*step))
		}
	}
	return b
}

// quiet gives all the NaNs in b one payload.
func quiet(k datatype.Kind, b []byte) []byte {
	nan := floats(k.Value(), []float64{math.NaN()}, 0)
	for element := range slices.Chunk(b, k.Size()) {
		if len(nan) == 4 && math.IsNaN(float64(math.Float32frombits(binary.NativeEndian.Uint32(element)))) ||
			len(nan) == 8 && math.IsNaN(math.Float64frombits(binary.NativeEndian.Uint64(element))) {
			copy(element, nan)
		}
	}
	return b
}

func TestMove(t *testing.T)    { testCopy(t, pack.Move) }
func TestDeliver(t *testing.T) { testCopy(t, pack.Deliver) }
func TestStream(t *testing.T)  { testCopy(t, pack.Stream) }

func testCopy(t *testing.T, move func(dst, src []byte)) {
	pack.EachInstructionSet(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(3, 4))
		sizes := []int{4095, 4096, 9001, 16384, 16385, 40_000, 256<<10 + 1, 600_001, 1 << 20}
		for size := 0; size < 1100; size += 1 + size/300 {
			sizes = append(sizes, size)
		}
		for _, size := range sizes {
			mem := noise(r, 2*size+8192+2*guard)
			// Overlapping, touching, and a little more than a page apart.
			for _, apart := range []int{0, 1, r.IntN(size + 1), max(size-1, 0), size, size&^4095 + 4096 + r.IntN(128), size + r.IntN(4096)} {
				at := guard + r.IntN(64)
				for _, c := range [][2]int{{at, at + apart}, {at + apart, at}} {
					want := slices.Clone(mem)
					copy(want[c[0]:][:size], want[c[1]:])
					move(mem[c[0]:][:size], mem[c[1]:][:size])
					same(t, fmt.Sprint(size, " bytes, to and from ", c), mem, want)
					copy(mem[at:], noise(r, min(size, 2048)))
				}
			}
		}
	})
}

// checkShape packs, unpacks, copies and adds integers through typ,
// against a reference made of its runs. It reaches the kernels and the limits
// that small random types seldom do.
func checkShape(t *testing.T, r *rand.Rand, typ *datatype.Type) {
	runs := make([]pack.Run, typ.Segments())
	pack.Runs(typ, 0, runs)
	lb, extent := typ.TrueExtent()
	size, k := typ.Size(), typ.Kind()
	src := pack.Buffer{Mem: noise(r, extent+2*guard), Base: guard - lb, Type: typ}
	original := noise(r, len(src.Mem))
	stream, copied, summed := []byte{}, slices.Clone(original), slices.Clone(original)
	for _, run := range runs {
		at := src.Base + run.Offset
		stream = append(stream, src.Mem[at:][:run.Len]...)
		copy(copied[at:][:run.Len], src.Mem[at:])
		datatypetest.Reduce(summed[at:][:run.Len], src.Mem[at:], datatype.Sum, k)
	}
	for _, c := range []struct {
		name string
		want []byte
		call func(dst pack.Buffer, offset, n int)
	}{
		{"Unpack", copied, func(dst pack.Buffer, offset, n int) { dst.Unpack(stream[offset:][:n], offset) }},
		{"CopyFrom", copied, func(dst pack.Buffer, offset, n int) { dst.CopyFrom(src, offset, n) }},
		{"ReduceFrom", summed, func(dst pack.Buffer, offset, n int) { dst.ReduceFrom(src, offset, n, datatype.Sum, k) }},
		{"ReduceChunk", summed, func(dst pack.Buffer, offset, n int) { dst.ReduceChunk(stream[offset:][:n], offset, datatype.Sum, k) }},
	} {
		dst := pack.Buffer{Mem: slices.Clone(original), Base: src.Base, Type: typ}
		pieces(r, size, k.Size(), func(offset, n int) { c.call(dst, offset, n) })
		same(t, fmt.Sprint(c.name, " ", typ), dst.Mem, c.want)
	}
	got, outer := guarded(r, noise(r, size))
	want := expect(got, outer, stream)
	src.Pack(got, 0)
	same(t, fmt.Sprint("Pack ", typ), outer, want)
}

func shapes(r *rand.Rand) (all []*datatype.Type) {
	for size := 1; size <= 2100; size += 1 + size/70*size/9 {
		disps := r.Perm(9)
		all = append(all, datatype.Vector(9, size, size+1+r.IntN(9), datatype.Byte),
			datatype.IndexedBlock(1, disps, datatype.Resized(datatype.Contiguous(size, datatype.Byte), 0, size+3)))
	}
	for _, elem := range []*datatype.Type{datatype.Int16, datatype.Int32, datatype.Int64, datatype.Of[[2]int64](), datatype.Of[[3]int32]()} {
		for _, dims := range [][2]int{{16, 16}, {17, 35}, {67, 33}, {300, 20}, {20, 300}} {
			column := datatype.Vector(dims[0], 1, dims[1]+r.IntN(3), elem)
			all = append(all, datatype.Hvector(dims[1], 1, elem.Size(), column), datatype.Hvector(dims[1], 1, -elem.Size(), column))
		}
	}
	for _, last := range []int{12, 28, 32, 60, 64, 200} { // records, with fields out of order
		record := datatype.Resized(datatype.Hindexed([]int{1, 2}, []int{last, 0}, datatype.Int32), 0, last+12)
		all = append(all, datatype.Contiguous(150, record), datatype.IndexedBlock(1, r.Perm(150), record))
	}
	var lens, disps []int
	for at := 0; at < 150_000; at += lens[len(lens)-1] + 1 + r.IntN(3) {
		lens, disps = append(lens, 1+r.IntN(1+r.IntN(60))), append(disps, at)
	}
	lens[len(lens)-1] = 70_000
	return append(all, // longer than one slice of a kernel
		datatype.Indexed(lens, disps, datatype.Int32),
		datatype.Vector(70_000, 1, 2, datatype.Int32),
		datatype.Vector(2, 70_000, 70_001, datatype.Int32),
		datatype.Hvector(2, 1, 600_000, datatype.Vector(70_000, 1, 2, datatype.Int32)),
		datatype.Hvector(9000, 1, 24, datatype.Hindexed([]int{1, 2}, []int{0, 8}, datatype.Int32)))
}

func TestShapes(t *testing.T) {
	pack.EachInstructionSet(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(5, 6))
		for _, typ := range shapes(r) {
			checkShape(t, r, typ)
		}
	})
}
