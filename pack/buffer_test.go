package pack_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/datatype/datatypetest"
	"github.com/rma/rma/pack"
)

func TestMain(m *testing.M) { datatypetest.Main(m) }

const guard = 80

func noise(r *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

func newRand(t *rapid.T) *rand.Rand {
	return rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "data"), 0))
}

// place returns memory for s at a random alignment, with noise in the gaps and
// in guard bytes on either side.
func place(r *rand.Rand, s *datatypetest.Sample) pack.Buffer {
	lo, hi := s.Span()
	before := guard + r.IntN(64)
	return pack.Buffer{Mem: noise(r, before+hi-lo+guard), Base: before - lo, Type: s.Type}
}

// pieces calls f on random pieces of [0, size), cut at multiples of step, in
// random order.
func pieces(r *rand.Rand, size, step int, f func(offset, n int)) {
	cuts := []int{0, size}
	for range r.IntN(5) {
		cuts = append(cuts, r.IntN(size/step+1)*step)
	}
	slices.Sort(cuts)
	for _, i := range r.Perm(len(cuts) - 1) {
		f(cuts[i], cuts[i+1]-cuts[i])
	}
}

type fataler interface {
	Helper()
	Fatalf(string, ...any)
}

func same(t fataler, what string, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s: byte %d of %d = %#x, want %#x", what, i, len(want), got[i], want[i])
		}
	}
	t.Fatalf("%s: %d bytes, want %d", what, len(got), len(want))
}

func check(t *testing.T, property func(*rapid.T)) {
	pack.EachInstructionSet(t, func(t *testing.T) { rapid.Check(t, property) })
}

func TestPack(t *testing.T) {
	check(t, func(t *rapid.T) {
		s, r := datatypetest.Types(datatypetest.Options{}).Draw(t, "type"), newRand(t)
		b, size := place(r, s), s.Type.Size()
		got := noise(r, size+2*guard)
		want := slices.Concat(got[:guard], s.Pack(b.Mem, b.Base), got[guard+size:])
		pieces(r, size, 1, func(offset, n int) { b.Pack(got[guard+offset:][:n], offset) })
		same(t, "stream", got, want)
	})
}

// Each piece must change its own bytes and no others.
func TestUnpack(t *testing.T) {
	check(t, func(t *rapid.T) {
		s, r := datatypetest.Types(datatypetest.Options{Disjoint: true}).Draw(t, "type"), newRand(t)
		b, stream, offsets := place(r, s), noise(r, s.Type.Size()), s.Bytes()
		want := slices.Clone(b.Mem)
		pieces(r, len(stream), 1, func(offset, n int) {
			b.Unpack(stream[offset:][:n], offset)
			for i := offset; i < offset+n; i++ {
				want[b.Base+offsets[i]] = stream[i]
			}
			same(t, "memory", b.Mem, want)
		})
	})
}

// drawPair returns two types of one signature: the same type, or unlike ones
// in either order. The first is disjoint.
func drawPair(t *rapid.T, r *rand.Rand, k datatype.Kind) (dst, src *datatypetest.Sample) {
	role := rapid.IntRange(0, 3).Draw(t, "role")
	s := datatypetest.Types(datatypetest.Options{Kind: k, Disjoint: role < 2}).Draw(t, "type")
	switch role {
	case 0:
		return s, s
	case 1:
		return s, datatypetest.Matching(r, s)
	case 2:
		return datatypetest.Matching(r, s), s
	}
	return datatypetest.Matching(r, s), datatypetest.Matching(r, s)
}

func TestCopyFrom(t *testing.T) {
	check(t, func(t *rapid.T) {
		r := newRand(t)
		to, from := drawPair(t, r, datatype.Kind(r.IntN(2)*r.IntN(datatype.NumKinds)))
		dst, src := place(r, to), place(r, from)
		want := slices.Clone(dst.Mem)
		to.Unpack(want, dst.Base, from.Pack(src.Mem, src.Base))
		pieces(r, to.Type.Size(), 1, func(offset, n int) { dst.CopyFrom(src, offset, n) })
		same(t, fmt.Sprint(to, " from ", from), dst.Mem, want)
	})
}

func definedOps(k datatype.Kind) (ops []datatype.Op) {
	for op := range datatype.Op(datatype.NumOps) {
		if op.Check(k) == nil {
			ops = append(ops, op)
		}
	}
	return ops
}

func TestReduce(t *testing.T) {
	check(t, func(t *rapid.T) {
		r := newRand(t)
		k := datatype.Kind(1 + r.IntN(datatype.NumKinds-1))
		op := definedOps(k)[r.IntN(len(definedOps(k)))]
		to, from := drawPair(t, r, k)
		if from.Overlaps() && k.Value() >= datatype.KindFloat32 {
			from = datatypetest.Matching(r, to) // floats that share bytes may be NaNs
		}
		dst, src, n := place(r, to), place(r, from), len(to.Elements)
		result, operand := datatypetest.Values(r, k, n), datatypetest.Values(r, k, n)
		to.Unpack(dst.Mem, dst.Base, result)
		from.Unpack(src.Mem, src.Base, operand)
		operand = from.Pack(src.Mem, src.Base) // differs if the source overlaps itself
		want := slices.Clone(dst.Mem)
		datatypetest.Reduce(result, operand, op, k)
		to.Unpack(want, dst.Base, result)
		pieces(r, len(result), k.Size(), func(offset, n int) {
			switch r.IntN(3) {
			case 0:
				dst.ReduceChunk(operand[offset:][:n], offset, op, k)
			case 1:
				dst.ReduceFrom(pack.Buffer{Mem: operand}, offset, n, op, k)
			default:
				dst.ReduceFrom(src, offset, n, op, k)
			}
		})
		same(t, fmt.Sprint(op, " into ", to, " from ", from), dst.Mem, want)
	})
}

func TestRuns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, r := datatypetest.Types(datatypetest.Options{}).Draw(t, "type"), newRand(t)
		offsets := s.Bytes()
		at := r.IntN(len(offsets) + 1)
		var got, want []pack.Run
		for _, offset := range offsets[at:] {
			if last := len(want) - 1; last >= 0 && want[last].Offset+want[last].Len == offset {
				want[last].Len++
			} else {
				want = append(want, pack.Run{Offset: offset, Len: 1})
			}
		}
		out := make([]pack.Run, 1+r.IntN(9))
		for n := 1; n > 0; {
			n = pack.Runs(s.Type, at, out)
			for _, run := range out[:n] {
				got, at = append(got, run), at+run.Len
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("runs = %v, want %v", got, want)
		}
	})
}

func TestMisusePanics(t *testing.T) {
	column := datatype.Vector(4, 1, 2, datatype.Int64) // 32 bytes in [0, 56)
	mem, chunk := make([]byte, 56), make([]byte, 32)
	typed := pack.Buffer{Mem: mem, Type: column}
	for name, c := range map[string]struct {
		call func()
		want error
	}{
		"short memory":    {func() { pack.Buffer{Mem: mem[:55], Type: column}.Pack(chunk, 0) }, pack.ErrRange},
		"base too high":   {func() { pack.Buffer{Mem: mem, Base: 1, Type: column}.Unpack(chunk, 0) }, pack.ErrRange},
		"base negative":   {func() { pack.Buffer{Mem: mem, Base: -1}.Unpack(chunk, 0) }, pack.ErrRange},
		"base huge":       {func() { pack.Buffer{Mem: mem, Base: 1<<63 - 1, Type: column}.Unpack(chunk, 0) }, pack.ErrRange},
		"base past end":   {func() { pack.Buffer{Mem: mem, Base: 1<<63 - 1}.Unpack(chunk, 1<<62) }, pack.ErrRange},
		"past the stream": {func() { typed.Unpack(chunk, 1) }, pack.ErrRange},
		"negative offset": {func() { typed.Pack(chunk[:8], -8) }, pack.ErrRange},
		"negative length": {func() { typed.CopyFrom(typed, 0, -8) }, pack.ErrRange},
		"short source":    {func() { typed.CopyFrom(pack.Buffer{Mem: chunk[:31]}, 0, 32) }, pack.ErrRange},
		"split element":   {func() { typed.ReduceChunk(chunk[:8], 4, datatype.Sum, datatype.KindInt64) }, pack.ErrRange},
		"undefined op":    {func() { typed.ReduceChunk(chunk, 0, datatype.BOr, datatype.KindFloat64) }, datatype.ErrOp},
		"Apply lengths":   {func() { pack.Apply(mem, chunk, datatype.Sum, datatype.KindInt64) }, pack.ErrRange},
		"Apply split":     {func() { pack.Apply(mem[:9], chunk[:9], datatype.Sum, datatype.KindInt64) }, pack.ErrRange},
		"Apply op":        {func() { pack.Apply(chunk, chunk, 200, 200) }, datatype.ErrOp},
		"FetchApply old":  {func() { pack.FetchApply(mem, chunk, chunk, datatype.Sum, datatype.KindInt64) }, pack.ErrRange},
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if err, _ := recover().(error); !errors.Is(err, c.want) {
					t.Fatalf("panic = %v, want %v", err, c.want)
				}
			}()
			c.call()
		})
	}
}

// The memory is on the stack, so this also fails if a call makes it escape.
func TestNoAllocation(t *testing.T) {
	record := datatype.Of[datatype.Loc[float64]]()
	records, unlike := datatype.Contiguous(20, record), datatype.Vector(4, 5, 6, record)
	allocs := testing.AllocsPerRun(10, func() {
		var a, b, old [512]byte
		dst, src := pack.Buffer{Mem: a[:], Type: records}, pack.Buffer{Mem: b[:], Type: unlike}
		dst.Pack(old[:240], 0)
		dst.Unpack(old[:100], 7)
		dst.CopyFrom(src, 0, 240)
		dst.ReduceFrom(src, 0, 240, datatype.MaxLoc, datatype.KindLocFloat64)
		dst.ReduceChunk(old[:24], 12, datatype.MinLoc, datatype.KindLocFloat64)
		pack.Move(a[:], b[:])
		pack.Apply(a[:8], b[:8], datatype.Sum, datatype.KindInt64)
		pack.FetchApply(old[:], a[:], b[:], datatype.Prod, datatype.KindComplex64)
		var runs [4]pack.Run
		pack.Runs(unlike, 5, runs[:])
	})
	if allocs != 0 {
		t.Fatalf("%v allocations", allocs)
	}
}

// A leading element puts equal blocks out of step.
func TestCopyFromOutOfStep(t *testing.T) {
	pairs := datatype.Vector(100, 2, 3, datatype.Int16)
	shifted := datatype.Struct([]int{1, 1}, []int{0, 4}, []*datatype.Type{datatype.Int16, pairs})
	r := rand.New(rand.NewPCG(1, 2))
	src := pack.Buffer{Mem: noise(r, 604), Type: shifted}
	dst := pack.Buffer{Mem: make([]byte, 604), Type: pairs}
	dst.CopyFrom(src, 0, 400)
	got, want := make([]byte, 400), make([]byte, 400)
	dst.Pack(got, 0)
	src.Pack(want, 0)
	same(t, "stream", got, want)
}
