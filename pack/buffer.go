package pack

import (
	"fmt"
	"unsafe"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/datatype/layout"
	"github.com/rma/rma/internal/memory"
)

// A Buffer is memory seen through a datatype. Offsets and lengths in its
// methods count bytes of the packed stream.
//
// The methods allocate nothing, never write a gap, and accept memory at any
// alignment. They panic if the type's true bounds leave Mem or the range
// leaves the stream; the package's functions return errors instead. Unless
// both are dense and the operation is a copy, the bytes read must be distinct
// from the bytes written.
type Buffer struct {
	Mem  []byte
	Base int            // Type's displacements count from Mem[Base]
	Type *datatype.Type // nil for the packed stream itself, starting at Mem[Base]
}

// holds reports whether Mem holds the layout root, whose first byte is Mem[first].
func (b *Buffer) holds(root *layout.Node, first int) bool {
	return uint(first) <= uint(len(b.Mem)) && first+root.Lo >= 0 && root.Hi <= len(b.Mem)-first
}

// side checks b, and returns its stream from offset on, of which the caller
// will use n bytes.
func (b *Buffer) side(offset, n int) side {
	var node *layout.Node
	first, size := b.Base, len(b.Mem)-b.Base
	ok := uint(first) <= uint(len(b.Mem))
	if b.Type != nil {
		root, disp := b.Type.Layout()
		first, size = first+disp, root.Size
		if ok = b.holds(root, first); root.Shape != layout.Block {
			node = (*layout.Node)(memory.Hide(unsafe.Pointer(root)))
		}
	}
	if !ok || offset|n < 0 || n > size-offset {
		panic(rangeError{ok, offset, n, size})
	}
	return side{unsafe.Add(start(b.Mem), first), node, offset}
}

// transfer applies o to bytes [offset, offset+n) of two buffers' streams.
func (o *operator) transfer(dst, src *Buffer, offset, n int) {
	if t := dst.Type; t == src.Type && t != nil && offset == 0 && n == t.Size() && n != 0 {
		root, disp := t.Layout()
		to, from := dst.Base+disp, src.Base+disp
		if dst.holds(root, to) && src.holds(root, from) && o.moveAlike(unsafe.Add(start(dst.Mem), to), unsafe.Add(start(src.Mem), from), root) {
			return
		}
	}
	if n != 0 {
		o.reduce(dst.side(offset, n), src.side(offset, n), n)
	}
}

type rangeError struct {
	fits            bool
	offset, n, size int
}

func (e rangeError) Error() string {
	if !e.fits {
		return fmt.Sprintf("pack: %v: the layout leaves the buffer's memory", ErrRange)
	}
	return fmt.Sprintf("pack: %v: %d bytes at offset %d of a stream of %d", ErrRange, e.n, e.offset, e.size)
}

func (e rangeError) Unwrap() error { return ErrRange }

var errElements = fmt.Errorf("pack: %w: lengths differ, or split an element", ErrRange)

// Pack fills chunk with b's stream from offset on.
func (b Buffer) Pack(chunk []byte, offset int) {
	if n := len(chunk); n != 0 {
		copier.move(side{first: start(chunk)}, b.side(offset, n), n)
	}
}

// Unpack stores chunk in b's stream from offset on.
func (b Buffer) Unpack(chunk []byte, offset int) {
	if n := len(chunk); n != 0 {
		copier.move(b.side(offset, n), side{first: start(chunk)}, n)
	}
}

// CopyFrom copies bytes [offset, offset+n) of src's stream to the same bytes
// of b's.
func (b Buffer) CopyFrom(src Buffer, offset, n int) { copier.transfer(&b, &src, offset, n) }

// ReduceChunk combines chunk into b's stream from offset on: b = b op chunk.
// The elements are of kind k, on which op must be defined, and offset and
// len(chunk) are multiples of k.Size().
func (b Buffer) ReduceChunk(chunk []byte, offset int, op datatype.Op, k datatype.Kind) {
	if n := len(chunk); n != 0 && op != datatype.NoOp {
		operatorFor(op, k).reduce(b.side(offset, n), side{first: start(chunk)}, n)
	}
}

// ReduceFrom combines bytes [offset, offset+n) of src's stream into the same
// bytes of b's, as [Buffer.ReduceChunk] does.
func (b Buffer) ReduceFrom(src Buffer, offset, n int, op datatype.Op, k datatype.Kind) {
	if op != datatype.NoOp {
		operatorFor(op, k).transfer(&b, &src, offset, n)
	}
}

// Transfer is dst.CopyFrom under Replace, and otherwise dst.ReduceFrom, for callers
// to whom copying two Buffers would be a noticeable part of a short transfer.
func Transfer(dst, src *Buffer, offset, n int, op datatype.Op, k datatype.Kind) {
	if op == datatype.Replace {
		copier.transfer(dst, src, offset, n)
	} else if op != datatype.NoOp {
		operatorFor(op, k).transfer(dst, src, offset, n)
	}
}

// A Run is Len contiguous bytes of memory, Offset bytes from a type's origin.
type Run = layout.Run

// Runs fills out with the runs of memory that hold t's stream from offset on,
// in order, and returns how many it wrote. Each is as long as it can be. To go
// on, add their lengths to offset.
func Runs(t *datatype.Type, offset int, out []Run) int {
	if offset < 0 {
		panic(rangeError{true, offset, 0, t.Size()})
	}
	root, first := t.Layout()
	return root.Runs(first, offset, out)
}
