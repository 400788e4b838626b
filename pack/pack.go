// Package pack moves and reduces memory by datatype: between a layout and its
// packed stream, or straight from one layout to another.
//
// [Pack], [Unpack], [Copy] and [Reduce] work on slices of any pointer-free
// type, check their arguments, and move nothing if they return an error. A nil
// datatype means the whole slice. [Buffer], [Move] and [Apply] are the
// byte-level layer below them.
//
// The packed stream holds a type's elements in order, in the machine's byte
// order and without padding. Gaps in a layout are never written. If a
// destination names a byte twice ([datatype.Type.Overlaps]), that byte's final
// value is unspecified.
package pack

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/rma/rma/datatype"
)

// ErrRange reports a layout that leaves its slice, or an offset that leaves
// the packed stream.
var ErrRange = errors.New("out of range")

// View returns mem seen through t, whose displacements count from mem[0]. A nil
// t means all of mem. It fails if t is invalid, T holds pointers, or t reaches
// outside mem.
func View[T any](mem []T, t *datatype.Type) (Buffer, error) {
	elem := datatype.Of[T]()
	if err := elem.Err(); err != nil {
		return Buffer{}, err
	}
	if t == nil {
		t = datatype.Contiguous(len(mem), elem)
	}
	if err := t.Err(); err != nil {
		return Buffer{}, err
	}
	_, elemSize := elem.Extent()
	size := len(mem) * elemSize
	if lb, extent := t.TrueExtent(); lb < 0 || lb+extent > size {
		return Buffer{}, fmt.Errorf("pack: %w: %v covers bytes [%d, %d) of a slice of %d", ErrRange, t, lb, lb+extent, size)
	}
	return Buffer{Mem: unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(mem))), size), Type: t}, nil
}

// viewFrom is View that also returns the bytes of the stream from offset on.
func viewFrom[T any](mem []T, t *datatype.Type, offset int) (b Buffer, left int, err error) {
	if b, err = View(mem, t); err != nil {
		return b, 0, err
	}
	size := b.Type.Size()
	if offset < 0 || offset > size {
		return b, 0, fmt.Errorf("pack: %w: offset %d in a stream of %d bytes", ErrRange, offset, size)
	}
	return b, size - offset, nil
}

// Pack copies the stream of t in src, from byte offset on, into dst. It stops
// when either ends, and returns the number of bytes copied (MPI_Pack).
func Pack[T any](dst []byte, src []T, t *datatype.Type, offset int) (int, error) {
	b, left, err := viewFrom(src, t, offset)
	if err != nil {
		return 0, err
	}
	n := min(len(dst), left)
	b.Pack(dst[:n], offset)
	return n, nil
}

// Unpack copies src into the stream of t in dst, from byte offset on. It stops
// when either ends, and returns the number of bytes copied (MPI_Unpack).
func Unpack[T any](dst []T, t *datatype.Type, src []byte, offset int) (int, error) {
	b, left, err := viewFrom(dst, t, offset)
	if err != nil {
		return 0, err
	}
	n := min(len(src), left)
	b.Unpack(src[:n], offset)
	return n, nil
}

// Copy copies the elements of srcType in src to those of dstType in dst. The
// signatures must be equal. If the two layouts share a range of memory, src is
// read first, into a temporary buffer. To copy in pieces, use [View] and
// [Buffer.CopyFrom].
func Copy[D, S any](dst []D, dstType *datatype.Type, src []S, srcType *datatype.Type) error {
	return Reduce(dst, dstType, src, srcType, datatype.Replace)
}

// Reduce is [Copy] that combines the elements: dst = dst op src
// (MPI_Reduce_local). To reduce in pieces, use [View] and [Buffer.ReduceFrom].
func Reduce[D, S any](dst []D, dstType *datatype.Type, src []S, srcType *datatype.Type, op datatype.Op) error {
	to, err := View(dst, dstType)
	if err != nil {
		return err
	}
	from, err := View(src, srcType)
	if err != nil {
		return err
	}
	if to.Type.Signature() != from.Type.Signature() {
		return fmt.Errorf("pack: %w: destination %v and source %v hold different elements", datatype.ErrType, to.Type, from.Type)
	}
	if err := op.Check(to.Type.Kind()); err != nil {
		return fmt.Errorf("pack: %w", err)
	}
	size := to.Type.Size()
	if to.touches(from) {
		stream := make([]byte, size)
		from.Pack(stream, 0)
		from = Buffer{Mem: stream}
	}
	to.ReduceFrom(from, 0, size, op, to.Type.Kind())
	return nil
}

// touches reports whether the true bounds of two typed buffers intersect.
func (b Buffer) touches(other Buffer) bool {
	lb, extent := b.Type.TrueExtent()
	otherLB, otherExtent := other.Type.TrueExtent()
	apart := int(uintptr(start(other.Mem))-uintptr(start(b.Mem))) + other.Base + otherLB - b.Base - lb
	return -otherExtent < apart && apart < extent
}
