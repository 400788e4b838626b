package datatype

import "github.com/rma/rma/datatype/layout"

// An Order says which index of a multidimensional array varies fastest.
type Order uint8

const (
	// RowMajor is the order of Go and C: the last index varies fastest.
	RowMajor Order = iota
	// ColumnMajor is the order of Fortran: the first index varies fastest.
	ColumnMajor
)

// dimension returns the i-th fastest of n dimensions.
func (o Order) dimension(i, n int) int {
	if o == RowMajor {
		return n - 1 - i
	}
	return i
}

// Subarray returns the box of subsizes elements, with its corner at starts,
// in an array of t that has the given sizes. Its lower bound is 0 and its
// extent that of the whole array. A subsize may be 0
// (MPI_Type_create_subarray).
func Subarray(sizes, subsizes, starts []int, order Order, t *Type) *Type {
	const name = "Subarray"
	if bad := refusedArray(name, len(sizes), order, t); bad != nil {
		return bad
	}
	if len(subsizes) != len(sizes) || len(starts) != len(sizes) {
		return invalid(name, "%d sizes, %d subsizes and %d starts", len(sizes), len(subsizes), len(starts))
	}
	r := &Type{typemap: t.typemap}
	for i := range sizes {
		d := order.dimension(i, len(sizes))
		size, count, start := sizes[d], subsizes[d], starts[d]
		if count < 0 || start < 0 || count > size || start > size-count {
			return invalid(name, "dimension %d: %d elements from %d do not fit in %d", d, count, start, size)
		}
		if err := r.slice(size, start, count); err != nil {
			return invalid(name, "%v", err)
		}
	}
	return r.finish(name, nil)
}

func refusedArray(name string, dims int, order Order, t *Type) *Type {
	switch {
	case dims == 0:
		return invalid(name, "no dimensions")
	case order > ColumnMajor:
		return invalid(name, "order %d is neither RowMajor nor ColumnMajor", order)
	}
	return refused(name, t)
}

// slice turns m into elements [start, start+count) of an array of size copies
// of itself, with that array's bounds.
func (m *typemap) slice(size, start, count int) error {
	stride := m.ub - m.lb
	extent, ok := layout.Mul(size, stride)
	if !ok {
		return layout.ErrOverflow
	}
	if err := m.repeat(count, stride); err != nil {
		return err
	}
	if m.node.Size > 0 {
		m.first += start * stride
	}
	m.lb, m.ub, m.marked = 0, extent, true
	return m.check()
}

// A Distribution says how [Darray] deals one dimension out to processes.
type Distribution uint8

const (
	// DistributeNone leaves the dimension whole. Its grid size must be 1.
	DistributeNone Distribution = iota
	// DistributeBlock gives each process at most one block.
	DistributeBlock
	// DistributeCyclic deals blocks out in turn.
	DistributeCyclic
)

// DefaultBlock, as a block length of [Darray], means the shortest block that
// covers the dimension under [DistributeBlock], and 1 under [DistributeCyclic].
const DefaultBlock = 0

// Darray returns the elements that process rank, out of size, owns in an array
// of t with the given sizes. Each dimension d is dealt to grid[d] processes by
// distribs[d], in blocks of blockLens[d] elements. The grid is row-major
// whatever the array's order. The bounds are those of the whole array
// (MPI_Type_create_darray).
func Darray(size, rank int, sizes []int, distribs []Distribution, blockLens, grid []int, order Order, t *Type) *Type {
	const name = "Darray"
	n := len(sizes)
	if bad := refusedArray(name, n, order, t); bad != nil {
		return bad
	}
	if len(distribs) != n || len(blockLens) != n || len(grid) != n {
		return invalid(name, "%d sizes, %d distributions, %d block lengths and %d grid sizes", n, len(distribs), len(blockLens), len(grid))
	}
	if rank < 0 || rank >= size {
		return invalid(name, "rank %d is not one of %d processes", rank, size)
	}
	coords, left := make([]int, n), size
	for d := n - 1; d >= 0; d-- {
		if grid[d] < 1 || left%grid[d] != 0 || d == 0 && left != grid[d] {
			return invalid(name, "grid %v does not hold %d processes", grid, size)
		}
		coords[d], rank, left = rank%grid[d], rank/grid[d], left/grid[d]
	}
	r := &Type{typemap: t.typemap}
	for i := range n {
		d := order.dimension(i, n)
		if sizes[d] < 0 || !layout.InRange(sizes[d]) {
			return invalid(name, "dimension %d has size %d", d, sizes[d])
		}
		blockLen, covering := blockLens[d], max(sizes[d]-1, 0)/grid[d]+1
		switch dist := distribs[d]; {
		case dist > DistributeCyclic:
			return invalid(name, "dimension %d has unknown distribution %d", d, dist)
		case dist == DistributeNone && grid[d] != 1:
			return invalid(name, "dimension %d is not distributed, but has %d processes", d, grid[d])
		case dist == DistributeNone, dist == DistributeBlock && blockLen == DefaultBlock:
			blockLen = covering
		case blockLen < 0:
			return invalid(name, "dimension %d has negative block length %d", d, blockLen)
		case dist == DistributeBlock && blockLen < covering:
			return invalid(name, "dimension %d: %d blocks of %d do not cover %d elements", d, grid[d], blockLen, sizes[d])
		}
		if err := r.deal(sizes[d], max(blockLen, 1), coords[d], grid[d]); err != nil {
			return invalid(name, "%v", err)
		}
	}
	return r.finish(name, nil)
}

// deal turns m into the share of one of procs processes in an array of size
// copies of itself, dealt out cyclically, with that array's bounds.
func (m *typemap) deal(size, blockLen, coord, procs int) error {
	whole := size / blockLen // blocks of full length
	if coord > whole {
		return m.slice(size, 0, 0)
	}
	var share sequence
	if coord < whole {
		full, count := *m, (whole-coord-1)/procs+1
		if err := full.slice(size, coord*blockLen, blockLen); err != nil {
			return err
		}
		if err := full.repeat(count, procs*blockLen*(m.ub-m.lb)); err != nil {
			return err
		}
		if err := share.add(&full, 1, 0); err != nil {
			return err
		}
	}
	rest, restLen := *m, 0
	if whole%procs == coord {
		restLen = size % blockLen
	}
	err := rest.slice(size, size-restLen, restLen)
	if err == nil {
		err = share.add(&rest, 1, 0)
	}
	if err == nil {
		*m, err = share.finish()
	}
	m.lb, m.ub = rest.lb, rest.ub
	return err
}
