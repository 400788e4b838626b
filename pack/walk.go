package pack

import (
	"runtime"
	"slices"
	"unsafe"

	"github.com/rma/rma/datatype/layout"
)

const (
	// stageBytes is the size of the stack buffer between unlike layouts.
	stageBytes = 2048
	// longPart is the size from which a part is worth a call of its own.
	longPart = 128
)

// A side is a position in the stream of a transfer's source or destination.
type side struct {
	first unsafe.Pointer // the stream's first byte
	node  *layout.Node   // nil if the stream is contiguous
	at    int
}

func (s side) skip(n int) side { return side{s.first, s.node, s.at + n} }

// within returns s as a position in its part i, and the bytes left in that
// part. A contiguous stream is its own endless part.
func (s side) within(i int) (_ side, left int) {
	if s.node == nil {
		return s, layout.MaxBytes
	}
	part := s.node.Part(i)
	return side{unsafe.Add(s.first, part.Offset), part.Child, s.at - part.Start}, part.Start + part.Size - s.at
}

// enter is within for the part that holds s.
func (s side) enter() (_ side, left int) {
	if s.node == nil {
		return s.within(0)
	}
	return s.within(s.node.Find(s.at))
}

// child returns the node of each part of a side that is not a List.
func (s side) child() *layout.Node {
	if s.node == nil {
		return nil
	}
	return s.node.Child
}

// rows locate a series of equal parts as a [kernel] does. Stride is 0 unless
// offsets is nil.
type rows struct {
	first   unsafe.Pointer
	stride  int
	offsets *int
}

// rowsOf returns the parts of a Strided or Indexed node whose first byte is at
// first. If the node is nil, it cuts contiguous memory into parts of size unit.
func rowsOf(first unsafe.Pointer, node *layout.Node, unit int) rows {
	switch {
	case node == nil:
		return rows{first, unit, nil}
	case node.Table == nil:
		return rows{first, node.Stride, nil}
	}
	return rows{first, 0, unsafe.SliceData(node.Table.Offsets)}
}

// rows is rowsOf for the parts from s on. It fails if s is inside a part.
func (s side) rows(unit int) (_ rows, ok bool) {
	switch {
	case s.node == nil:
		return rows{unsafe.Add(s.first, s.at), unit, nil}, true
	case s.at == 0:
		return rowsOf(s.first, s.node, unit), true
	}
	return rowsOf(s.first, s.node, unit).from(s.at / unit), s.at%unit == 0
}

// from returns r without its first i parts.
func (r rows) from(i int) rows {
	if r.offsets != nil {
		return rows{r.first, 0, index(r.offsets, i)}
	}
	return rows{unsafe.Add(r.first, i*r.stride), r.stride, nil}
}

// shift returns r with each part displaced by n bytes.
func (r rows) shift(n int) rows { return rows{unsafe.Add(r.first, n), r.stride, r.offsets} }

// part returns the address of part i.
func (r rows) part(i int) unsafe.Pointer {
	if r.offsets != nil {
		return unsafe.Add(r.first, *index(r.offsets, i))
	}
	return unsafe.Add(r.first, i*r.stride)
}

func index(offsets *int, i int) *int {
	return (*int)(unsafe.Add(unsafe.Pointer(offsets), i*int(unsafe.Sizeof(i))))
}

// leader returns a node whose parts both sides can follow: either is
// contiguous, or their parts have one size, or both are Lists. Otherwise, and
// if both are contiguous, it returns nil.
func leader(dst, src *layout.Node) *layout.Node {
	switch {
	case dst == nil:
		return src
	case src == nil || src.Unit == dst.Unit:
		return dst
	}
	return nil
}

// flat reports whether n is contiguous, or a series of equal blocks.
func flat(n *layout.Node) bool { return n == nil || n.Child == nil && n.Unit != 0 }

// move applies o to the next n > 0 bytes of the two streams. It descends both
// trees together, and hands whole series of blocks to the kernels.
func (o *operator) move(dst, src side, n int) {
	// The whole of a series goes without a division.
	lead := leader(dst.node, src.node)
	if lead != nil && n == lead.Size && dst.at|src.at == 0 && lead.Unit != 0 {
		o.series(nest{rowsOf(dst.first, dst.node, lead.Unit), dst.child()}, nest{rowsOf(src.first, src.node, lead.Unit), src.child()}, lead.Unit, lead.Count)
		return
	}
	switch {
	case dst.node == nil && src.node == nil:
		o.block(unsafe.Add(dst.first, dst.at), unsafe.Add(src.first, src.at), n)
	case lead == nil:
		o.moveUnlike(dst, src, n)
	case lead.Shape == layout.List:
		o.moveLists(dst, src, n)
	default:
		o.moveSeries(dst, src, n, lead.Unit)
	}
}

// series applies o to count parts of size unit.
func (o *operator) series(dst, src nest, unit, count int) {
	if dst.child == nil && src.child == nil {
		o.blocks(dst.rows, src.rows, unit, count)
	} else {
		o.moveNested(dst, src, unit, count)
	}
}

// moveSeries is move where each side is contiguous or has parts of size unit.
func (o *operator) moveSeries(dst, src side, n, unit int) {
	to, dstWhole := dst.rows(unit)
	from, srcWhole := src.rows(unit)
	count := n / unit
	done := count * unit
	switch {
	case dst.node != nil && src.node != nil && dst.at != src.at && (dst.at-src.at)%unit != 0:
		o.moveUnlike(dst, src, n)
		return
	case !dstWhole || !srcWhole || count == 0:
		done = o.movePart(dst, src, n)
	default:
		o.series(nest{to, dst.child()}, nest{from, src.child()}, unit, count)
	}
	if done < n {
		o.move(dst.skip(done), src.skip(done), n-done)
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

// moveLists is move where each side is contiguous or a List.
func (o *operator) moveLists(dst, src side, n int) {
	lead, other := dst, src
	if dst.node == nil {
		lead, other = src, dst
	}
	list := lead.node
	starts := list.Table.Starts
	i, end := list.Find(lead.at), list.Find(lead.at+n)
	if other.node != nil && !other.sameParts(lead, i, end) {
		o.moveUnlike(dst, src, n)
		return
	}
	done := 0
	if starts[i] != lead.at {
		done = o.movePart(dst, src, n)
		i++
	}
	if dst.hasChildren() || src.hasChildren() {
		for ; i < end; i++ {
			to, _ := dst.skip(done).within(i)
			from, _ := src.skip(done).within(i)
			o.move(to, from, starts[i+1]-starts[i])
			done = starts[i+1] - lead.at
		}
	}
	for i < end {
		next := end
		if starts[end]-starts[i] > sliceBytes {
			next = max(list.Find(starts[i]+sliceBytes), i+1)
		}
		o.listBlocks(dst.skip(done), src.skip(done), starts, i, next)
		done, i = starts[next]-lead.at, next
	}
	for done < n {
		done += o.movePart(dst.skip(done), src.skip(done), n-done)
	}
}

// sameParts reports whether s is at lead's position, in a List whose parts
// [i, end) have the same sizes as lead's.
func (s side) sameParts(lead side, i, end int) bool {
	mine, theirs := s.node.Table, lead.node.Table
	return s.at == lead.at && (mine == theirs || end <= s.node.Count && slices.Equal(mine.Starts[i:end+1], theirs.Starts[i:end+1]))
}

// hasChildren reports whether s is a List with a part that is not a block.
func (s side) hasChildren() bool { return s.node != nil && s.node.Table.Children != nil }

// listBlocks applies o to blocks [i, end) of a list, at which both sides stand.
func (o *operator) listBlocks(dst, src side, starts []int, i, end int) {
	to, dstBias := dst.listOffsets(starts, i)
	from, srcBias := src.listOffsets(starts, i)
	longBlock := longPart
	if o == &copier {
		longBlock = alignBytes
	}
	if o.list != nil && starts[end]-starts[i] < (end-i)*longBlock {
		o.list(dst.first, src.first, &starts[i], end-i, &to[i], &from[i], dstBias, srcBias)
		return
	}
	for ; i < end; i++ {
		d, s, size := unsafe.Add(dst.first, to[i]+dstBias), unsafe.Add(src.first, from[i]+srcBias), starts[i+1]-starts[i]
		if o == &copier { // saves a call for each block
			Move(bytesAt(d, size), bytesAt(s, size))
		} else {
			o.block(d, s, size)
		}
	}
}

// listOffsets locates a list's blocks on a side that stands at block i: block j
// is offsets[j]+bias bytes from s.first.
func (s side) listOffsets(starts []int, i int) (offsets []int, bias int) {
	if s.node == nil {
		return starts, s.at - starts[i]
	}
	return s.node.Table.Offsets, 0
}

// moveUnlike is move for trees that do not line up. It takes the parts of the
// coarser one in turn, or if those are short, goes through a small buffer.
func (o *operator) moveUnlike(dst, src side, n int) {
	switch dstPart, srcPart := dst.node.Size/dst.node.Count, src.node.Size/src.node.Count; {
	case max(dstPart, srcPart) < longPart:
		o.moveStaged(dst, src, n)
	case dstPart >= srcPart:
		for i, done := dst.node.Find(dst.at), 0; done < n; i++ {
			part, left := dst.skip(done).within(i)
			o.move(part, src.skip(done), min(left, n-done))
			done += left
		}
	default:
		for i, done := src.node.Find(src.at), 0; done < n; i++ {
			part, left := src.skip(done).within(i)
			o.move(dst.skip(done), part, min(left, n-done))
			done += left
		}
	}
}

//go:noinline
func (o *operator) moveStaged(dst, src side, n int) {
	var buffer [stageBytes]byte
	stage := side{first: start(buffer[:])}
	for done := 0; done < n; done += stageBytes {
		size := min(stageBytes, n-done)
		copier.move(stage, src.skip(done), size)
		o.move(dst.skip(done), stage, size)
	}
	runtime.KeepAlive(&buffer)
}

// reduce is move for elements that a gap may split, as padding does a Loc.
func (o *operator) reduce(dst, src side, n int) {
	whole := (o.size|dst.grain()|src.grain()|dst.at|n)&(o.size-1) == 0
	if whole || dst.hasBlocksOf(o.size) && src.hasBlocksOf(o.size) && dst.at%o.size == 0 && n%o.size == 0 {
		o.move(dst, src, n)
	} else {
		o.reducePacked(dst, src, n)
	}
}

// hasBlocksOf reports whether s is contiguous, or a series of blocks of one element.
func (s side) hasBlocksOf(size int) bool {
	return s.node == nil || s.node.Child == nil && s.node.Unit == size
}

func (s side) grain() int {
	if s.node == nil {
		return 0
	}
	return int(s.node.Grain)
}

//go:noinline
func (o *operator) reducePacked(dst, src side, n int) {
	if dst.at%o.size != 0 || n%o.size != 0 {
		panic(errElements)
	}
	if dst.node == nil && src.node == nil {
		o.move(dst, src, n)
		return
	}
	var buffer [stageBytes]byte
	d, s := side{first: start(buffer[:])}, side{first: start(buffer[stageBytes/2:])}
	step := stageBytes / 2 / o.size * o.size
	for done := 0; done < n; done += step {
		size := min(step, n-done)
		copier.move(d, dst.skip(done), size)
		copier.move(s, src.skip(done), size)
		o.block(d.first, s.first, size)
		copier.move(dst.skip(done), d, size)
	}
	runtime.KeepAlive(&buffer)
}
