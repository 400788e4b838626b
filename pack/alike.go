package pack

import (
	"unsafe"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/datatype/layout"
	"github.com/rma/rma/internal/memory"
)

// A short block, vector or box takes less time to move than to walk, so where both sides
// have the same one it goes straight to a kernel.

// CopyAlike copies the elements of t in src to the same places in dst, if t is simple and
// short and lies within both, and reports whether it has. It is for callers that would notice
// the few nanoseconds of making two Buffers. The slices are distinct, unless t is dense.
func CopyAlike(dst, src []byte, t *datatype.Type) bool {
	root, first := t.Layout()
	if first+root.Lo < 0 || first+root.Hi > min(len(dst), len(src)) || root.Size == 0 {
		return false
	}
	d, s := unsafe.Add(start(dst), first), unsafe.Add(start(src), first)
	switch {
	case root.Shape == layout.Block:
		Move(memory.At(d, root.Size), memory.At(s, root.Size))
	case root.Shape == layout.Strided && root.Child == nil && uint(root.Unit) < uint(len(copyKernels)) && root.Size <= sliceBytes:
		copyKernels[root.Unit](d, s, root.Unit, root.Count, root.Stride, root.Stride, nil, nil)
	default:
		return copier.moveAlike(d, s, root)
	}
	return true
}

// moveAlike applies o to two layouts like root, whose first bytes are at dst and src.
func (o *operator) moveAlike(dst, src unsafe.Pointer, root *layout.Node) (moved bool) {
	switch inner := root.Child; {
	case (o.size|int(root.Grain))&(o.size-1) != 0:
		return false
	case root.Shape == layout.Block:
		o.block(dst, src, root.Size)
	case root.Shape != layout.Strided, root.Size > sliceBytes:
		return false
	case inner == nil && root.Unit < min(longRow, alignBytes):
		o.kernelFor(root.Unit)(dst, src, root.Unit, root.Count, root.Stride, root.Stride, nil, nil)
	case inner == nil, inner.Shape != layout.Strided, inner.Child != nil, inner.Unit >= o.longBlock(), crosswise(root.Stride, inner.Stride):
		return false
	case o == &copier && inner.Unit == 8 && inner.Count < farCount:
		copyWordGrid(dst, src, root.Count, root.Stride, inner.Count, inner.Stride)
	case inner.Count <= maxFields && inner.Unit < longPart:
		return false // they are records
	default:
		each := rows{stride: inner.Stride}
		kernel := o.kernelForRows(each, each, inner.Unit, root.Count*inner.Count)
		for i := range root.Count {
			kernel(unsafe.Add(dst, i*root.Stride), unsafe.Add(src, i*root.Stride), inner.Unit, inner.Count, inner.Stride, inner.Stride, nil, nil)
		}
	}
	return true
}

// copyWordGrid copies a face across the rows of a grid, whose own rows are too short for a
// call each.
func copyWordGrid(dst, src unsafe.Pointer, height, rowStride, width, colStride int) {
	move := func(at int) { *(*uint64)(unsafe.Add(dst, at)) = *(*uint64)(unsafe.Add(src, at)) }
	for row := range height {
		at, left := row*rowStride, width
		for ; left >= 4; left, at = left-4, at+4*colStride {
			move(at)
			move(at + colStride)
			move(at + 2*colStride)
			move(at + 3*colStride)
		}
		for ; left > 0; left, at = left-1, at+colStride {
			move(at)
		}
	}
}
