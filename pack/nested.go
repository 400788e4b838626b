package pack

import (
	"unsafe"

	"github.com/rma/rma/datatype/layout"
)

const (
	// maxFields is the most runs that a part may have, to be moved field by field.
	maxFields = 16
	// recordTile is how many records one pass over a field covers. They are
	// still in the first-level cache for the next field.
	recordTile = 64
	// transposeTile is the same for the rows and columns of a transpose.
	transposeTile = 32
)

// A nest is a series of equal parts, and the layout of each.
type nest struct {
	rows
	child *layout.Node // nil for blocks
}

// moveNested applies o to count parts of size unit, which on some side are not
// blocks. It orders the two loops so that the kernels get long series.
func (o *operator) moveNested(dst, src nest, unit, count int) {
	if runs := max(dst.runs(), src.runs()); runs <= maxFields && count >= 2*runs && unit < runs*longPart {
		o.moveRecords(dst, src, unit, count)
		return
	}
	lead := leader(dst.child, src.child)
	if lead == nil || !flat(dst.child) || !flat(src.child) || lead.Unit >= o.longBlock() {
		o.moveEach(dst, src, unit, count)
		return
	}
	size := lead.Unit
	to, from := rowsOf(dst.first, dst.child, size), rowsOf(src.first, src.child, size)
	switch {
	case dst.offsets == nil && src.offsets == nil && to.offsets == nil && from.offsets == nil &&
		(crosswise(dst.stride, to.stride) || crosswise(src.stride, from.stride)):
		o.transpose(grid{dst.first, dst.stride, to.stride}, grid{src.first, src.stride, from.stride}, size, count, lead.Count)
	case unit > sliceBytes:
		o.moveEach(dst, src, unit, count)
	default:
		kernel := o.kernelForRows(to, from, size, count*lead.Count)
		for i, since := 0, 0; i < count; i++ {
			if since += unit; since > sliceBytes {
				checkpoint()
				since = unit
			}
			kernel(dst.part(i), src.part(i), size, lead.Count, to.stride, from.stride, to.offsets, from.offsets)
		}
	}
}

func (n nest) runs() int {
	if n.child == nil {
		return 1
	}
	return n.child.Segments
}

func (o *operator) moveEach(dst, src nest, unit, count int) {
	for i := range count {
		o.move(side{dst.part(i), dst.child, 0}, side{src.part(i), src.child, 0}, unit)
	}
}

// A field is a run that is contiguous in both records.
type field struct{ dst, src, size int }

// moveRecords is moveNested for many parts of a few short runs each.
func (o *operator) moveRecords(dst, src nest, unit, count int) {
	var buffer [2 * maxFields]field
	fields := commonFields(buffer[:0], dst.child, src.child, unit)
	if o == &copier && permuteRecords(dst.rows, src.rows, fields, count) {
		return
	}
	for i := 0; i < count; i += recordTile {
		to, from, n := dst.from(i), src.from(i), min(recordTile, count-i)
		for _, f := range fields {
			o.blocks(to.shift(f.dst), from.shift(f.src), f.size, n)
		}
	}
}

// commonFields cuts two records of size unit wherever either has a gap.
func commonFields(fields []field, dst, src *layout.Node, unit int) []field {
	var runs [2][maxFields]Run
	for i, n := range [...]*layout.Node{dst, src} {
		if runs[i][0].Len = unit; n != nil {
			n.Runs(0, 0, runs[i][:])
		}
	}
	for d, s := runs[0][:], runs[1][:]; unit > 0; {
		size := min(d[0].Len, s[0].Len)
		fields = append(fields, field{d[0].Offset, s[0].Offset, size})
		d, s, unit = consume(d, size), consume(s, size), unit-size
	}
	return fields
}

// consume drops n bytes from the first run.
func consume(runs []Run, n int) []Run {
	if runs[0] = (Run{Offset: runs[0].Offset + n, Len: runs[0].Len - n}); runs[0].Len == 0 {
		return runs[1:]
	}
	return runs
}

// crosswise reports whether two nested loops walk a matrix against the grain:
// the outer one stays in a cache line that the inner one leaves.
func crosswise(outer, inner int) bool {
	return max(outer, -outer) < cacheLine && max(inner, -inner) >= cacheLine
}

// A grid locates blocks by row and column.
type grid struct {
	first                unsafe.Pointer
	rowStride, colStride int
}

func (g grid) from(row, col int) grid {
	return grid{unsafe.Add(g.first, row*g.rowStride+col*g.colStride), g.rowStride, g.colStride}
}

func (g grid) transposed() grid { return grid{g.first, g.colStride, g.rowStride} }

// transpose applies o to a grid of blocks in tiles, so that each cache line is
// used up while it is at hand.
func (o *operator) transpose(dst, src grid, size, height, width int) {
	if crosswise(dst.rowStride, dst.colStride) { // write along the lines
		dst, src, height, width = dst.transposed(), src.transposed(), width, height
	}
	rowsDone, colsDone := 0, 0
	if o == &copier && dst.colStride == size && src.rowStride == size {
		rowsDone, colsDone = transposeVectors(dst, src, size, height, width)
	}
	if colsDone < width {
		o.tiles(dst.from(0, colsDone), src.from(0, colsDone), size, rowsDone, width-colsDone)
	}
	if rowsDone < height {
		o.tiles(dst.from(rowsDone, 0), src.from(rowsDone, 0), size, height-rowsDone, width)
	}
}

func (o *operator) tiles(dst, src grid, size, height, width int) {
	kernel := o.kernelFor(size)
	for top := 0; top < height; top += transposeTile {
		for col := 0; col < width; col += transposeTile {
			for row := top; row < min(top+transposeTile, height); row++ {
				kernel(dst.from(row, col).first, src.from(row, col).first, size, min(transposeTile, width-col), dst.colStride, src.colStride, nil, nil)
			}
			checkpoint()
		}
	}
}
