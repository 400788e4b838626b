package pack

import (
	"slices"
	"unsafe"

	"github.com/rma/rma/datatype/layout"
)

const (
	// stageBytes is the size of the stack buffer between unlike layouts.
	stageBytes = 4096
	// longRun is the size from which a part is worth a call of its own.
	longRun = 256
)

// A side is a position in the stream of a transfer's source or destination.
type side struct {
	first unsafe.Pointer // the stream's first byte
	node  *layout.Node   // nil if the stream is contiguous
	at    int
}

func (s side) skip(n int) side { return side{s.first, s.node, s.at + n} }

// enter returns s as a position within the part that holds it, and the bytes
// left in that part. A contiguous side is its own endless part.
func (s side) enter() (_ side, left int) {
	if s.node == nil {
		return s, layout.MaxBytes
	}
	part := s.node.Part(s.node.Find(s.at))
	return side{unsafe.Add(s.first, part.Offset), part.Child, s.at - part.Start}, part.Start + part.Size - s.at
}

// rows is a series of equal parts on one side: part i starts at
// first + i*stride + offsets[i]. Offsets is nil, or stride is 0.
type rows struct {
	first   unsafe.Pointer
	stride  int
	offsets *int
	child   *layout.Node
}

// rows returns the parts of size unit from s on, and how far into the first
// of them s is.
func (s side) rows(unit int) (r rows, into int) {
	n := s.node
	if n == nil {
		return rows{first: unsafe.Add(s.first, s.at), stride: unit}, 0
	}
	i := 0
	if s.at != 0 {
		i, into = s.at/unit, s.at%unit
	}
	if n.Table != nil {
		return rows{s.first, 0, &n.Table.Offsets[i], n.Child}, into
	}
	return rows{unsafe.Add(s.first, i*n.Stride), n.Stride, nil, n.Child}, into
}

// from returns r without its first i parts.
func (r rows) from(i int) rows {
	if r.offsets != nil {
		return rows{r.first, 0, index(r.offsets, i), r.child}
	}
	return rows{unsafe.Add(r.first, i*r.stride), r.stride, nil, r.child}
}

// part returns the start of part i.
func (r rows) part(i int) side {
	offset := i * r.stride
	if r.offsets != nil {
		offset = *index(r.offsets, i)
	}
	return side{first: unsafe.Add(r.first, offset), node: r.child}
}

func index(offsets *int, i int) *int {
	return (*int)(unsafe.Add(unsafe.Pointer(offsets), i*int(unsafe.Sizeof(i))))
}

// move applies o to the next n > 0 bytes of the two streams. It descends both
// trees together, and hands whole series of blocks to the kernels.
func (o *operator) move(dst, src side, n int) {
	d, s := dst.node, src.node
	var unit int
	switch {
	case d == nil && s == nil:
		o.block(unsafe.Add(dst.first, dst.at), unsafe.Add(src.first, src.at), n)
		return
	case d == nil:
		unit = s.Unit
	case s == nil || s.Unit == d.Unit:
		unit = d.Unit
	default:
		o.moveUnlike(dst, src, n)
		return
	}
	if unit == 0 {
		o.moveLists(dst, src, n)
		return
	}
	to, dstInto := dst.rows(unit)
	from, srcInto := src.rows(unit)
	switch {
	case d != nil && s != nil && dstInto != srcInto:
		o.moveUnlike(dst, src, n)
		return
	case dstInto|srcInto != 0 || n < unit:
		if done := o.movePart(dst, src, n); done < n {
			o.move(dst.skip(done), src.skip(done), n-done)
		}
		return
	}
	count := n / unit
	if to.child == nil && from.child == nil {
		o.blocks(to.first, from.first, unit, count, to.stride, from.stride, to.offsets, from.offsets)
	} else {
		o.moveNested(to, from, unit, count)
	}
	if done := count * unit; done < n {
		o.movePart(dst.skip(done), src.skip(done), n-done)
	}
}

// movePart moves up to n bytes, stopping where either side's part ends.
func (o *operator) movePart(dst, src side, n int) (done int) {
	dst, dstLeft := dst.enter()
	src, srcLeft := src.enter()
	done = min(n, dstLeft, srcLeft)
	o.move(dst, src, done)
	return done
}

// moveLists is move where each side is a List or contiguous.
func (o *operator) moveLists(dst, src side, n int) {
	lead := dst
	if dst.node == nil {
		lead = src
	}
	list := lead.node
	if list.Table.Children != nil {
		o.moveUnlike(dst, src, n)
		return
	}
	i, j := list.Find(lead.at), list.Find(lead.at+n)
	starts := list.Table.Starts
	if s := src.node; s != nil && s.Table != list.Table &&
		(src.at != lead.at || s.Table.Children != nil || s.Count < j || !slices.Equal(s.Table.Starts[i:j+1], starts[i:j+1])) {
		o.moveUnlike(dst, src, n)
		return
	} else if s != nil && src.at != lead.at {
		o.moveUnlike(dst, src, n)
		return
	}
	done := 0
	if starts[i] != lead.at {
		done = o.movePart(dst, src, n)
		i++
	}
	for ; i < j; i++ {
		size := starts[i+1] - starts[i]
		o.block(dst.listBlock(i, done), src.listBlock(i, done), size)
		done += size
	}
	for done < n {
		done += o.movePart(dst.skip(done), src.skip(done), n-done)
	}
}

// listBlock returns the address of block i of a List, or of the byte done
// bytes on in a contiguous stream.
func (s side) listBlock(i, done int) unsafe.Pointer {
	if s.node == nil {
		return unsafe.Add(s.first, s.at+done)
	}
	return unsafe.Add(s.first, s.node.Table.Offsets[i])
}

// moveUnlike is move for trees that do not line up. It takes the parts of the
// coarser one in turn, or if those are short, goes through a small buffer.
func (o *operator) moveUnlike(dst, src side, n int) {
	switch dstPart, srcPart := dst.meanPart(), src.meanPart(); {
	case dstPart != 0 && srcPart != 0 && max(dstPart, srcPart) < longRun:
		o.moveStaged(dst, src, n)
	case dstPart >= srcPart:
		for i, done := dst.node.Find(dst.at), 0; done < n; i++ {
			part, size := dst.within(i, done, n)
			o.move(part, src.skip(done), size)
			done += size
		}
	default:
		for i, done := src.node.Find(src.at), 0; done < n; i++ {
			part, size := src.within(i, done, n)
			o.move(dst.skip(done), part, size)
			done += size
		}
	}
}

func (s side) meanPart() int {
	if s.node == nil {
		return 0
	}
	return s.node.Size / s.node.Count
}

// within returns the position, done bytes after s, in part i, and how many of
// the n-done bytes still to move lie in that part.
func (s side) within(i, done, n int) (_ side, size int) {
	part := s.node.Part(i)
	at := s.at + done - part.Start
	return side{unsafe.Add(s.first, part.Offset), part.Child, at}, min(part.Size-at, n-done)
}

//go:noinline
func (o *operator) moveStaged(dst, src side, n int) {
	var buffer [stageBytes]byte
	stage := side{first: unsafe.Pointer(&buffer)}
	for done := 0; done < n; done += stageBytes {
		size := min(stageBytes, n-done)
		copier.move(stage, src.skip(done), size)
		o.move(dst.skip(done), stage, size)
	}
}

// reduce is move for elements that a gap may split, as padding does a Loc.
func (o *operator) reduce(dst, src side, n int) {
	mask := o.size - 1
	if o.size&mask == 0 && (dst.grain()|src.grain()|dst.at|n)&mask == 0 {
		o.move(dst, src, n)
		return
	}
	if dst.at%o.size != 0 || n%o.size != 0 {
		panic("pack: offset or length splits an element")
	}
	o.reducePacked(dst, src, n)
}

func (s side) grain() int {
	if s.node == nil {
		return 0
	}
	return int(s.node.Grain)
}

//go:noinline
func (o *operator) reducePacked(dst, src side, n int) {
	var dstBuffer, srcBuffer [stageBytes / 4]byte
	d, s := side{first: unsafe.Pointer(&dstBuffer)}, side{first: unsafe.Pointer(&srcBuffer)}
	step := len(dstBuffer) / o.size * o.size
	for done := 0; done < n; done += step {
		size := min(step, n-done)
		copier.move(d, dst.skip(done), size)
		copier.move(s, src.skip(done), size)
		o.block(d.first, s.first, size)
		copier.move(dst.skip(done), d, size)
	}
}

func (o *operator) moveNested(dst, src rows, unit, count int) {
	for i := range count {
		o.move(dst.from(i).part(0), src.part(i), unit)
	}
}
