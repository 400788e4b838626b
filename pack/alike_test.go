package pack_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/pack"
)

// checkBox copies planes of rows of size bytes, as CopyAlike and as CopyFrom.
func checkBox(t *testing.T, r *rand.Rand, size, rows, stride, planes int) {
	planeStride := rows*stride + 8*r.IntN(20)
	box := datatype.Hvector(planes, 1, planeStride, datatype.Vector(rows, size, stride, datatype.Byte))
	what := fmt.Sprint(planes, " planes of ", rows, " rows of ", size, " every ", stride)
	src, _ := guarded(r, noise(r, planes*planeStride))
	before := noise(r, len(src))
	result := slices.Clone(before)
	for i := range planes * rows {
		at := i/rows*planeStride + i%rows*stride
		copy(result[at:][:size], src[at:])
	}

	dst, outer := guarded(r, before)
	want := expect(dst, outer, result)
	pack.Buffer{Mem: dst, Type: box}.CopyFrom(pack.Buffer{Mem: src, Type: box}, 0, box.Size())
	same(t, what, outer, want)

	copy(dst, before)
	if !pack.CopyAlike(dst, src, box) {
		want = expect(dst, outer, before)
	}
	same(t, what+", alike", outer, want)
}

// The sizes lie on both sides of each change of kernel, and the strides include whole pages.
func TestCopyOfRows(t *testing.T) {
	pack.EachInstructionSet(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(5, 6))
		for _, size := range []int{8, 32, 33, 40, 41, 48, 49, 64, 65, 256, 257, 319, 320, 321, 511, 512, 768, 2047, 2048, 8191, 8192} {
			for _, stride := range []int{size + 1, size + 300, (size/4096 + 1) * 4096} {
				checkBox(t, r, size, 2+r.IntN(4), stride, 1)
				checkBox(t, r, size, 13+r.IntN(8), stride, 1+r.IntN(3))
			}
			checkBox(t, r, size%100+1, 300, 128, 1)
		}
	})
}

func TestCopyAlikeTakesOnlyWhatFits(t *testing.T) {
	column := datatype.Vector(4, 1, 3, datatype.Int64)
	const extent = 80
	for _, c := range []struct {
		t        *datatype.Type
		dst, src int
		copies   bool
	}{
		{column, extent, extent, true},
		{column, extent - 1, extent, false},
		{column, extent, extent - 1, false},
		{datatype.Vector(2, 1, -3, datatype.Int64), extent, extent, false},
		{datatype.Vector(-1, 1, 3, datatype.Int64), extent, extent, false},
	} {
		dst, src := make([]byte, c.dst), slices.Repeat([]byte{1}, c.src)
		if got := pack.CopyAlike(dst, src, c.t); got != c.copies || slices.Contains(dst, 1) != c.copies {
			t.Errorf("%v from %d bytes to %d: got %v and %v", c.t, c.src, c.dst, got, dst)
		}
	}
}
