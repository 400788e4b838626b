package datatype

import "github.com/rma/rma/datatype/layout"

// refused returns the invalid type that the constructor name must return if
// its element type t is unusable, and otherwise nil.
func refused(name string, t *Type) *Type {
	switch {
	case t == nil:
		return invalid(name, "nil element type")
	case t.err != nil:
		return t
	}
	return nil
}

// Contiguous returns count copies of t, one extent apart (MPI_Type_contiguous).
func Contiguous(count int, t *Type) *Type {
	return strided("Contiguous", count, 1, 1, inExtents, t)
}

// Vector returns count blocks of blockLen copies of t. The blocks start stride
// extents of t apart; stride may be negative or 0 (MPI_Type_vector).
func Vector(count, blockLen, stride int, t *Type) *Type {
	return strided("Vector", count, blockLen, stride, inExtents, t)
}

// Hvector is [Vector] with the stride in bytes (MPI_Type_create_hvector).
func Hvector(count, blockLen, byteStride int, t *Type) *Type {
	return strided("Hvector", count, blockLen, byteStride, inBytes, t)
}

// Indexed returns a block of blockLens[i] copies of t for each i, displaced by
// disps[i] extents of t (MPI_Type_indexed).
func Indexed(blockLens, disps []int, t *Type) *Type {
	return indexed("Indexed", blockLens, disps, inExtents, t)
}

// Hindexed is [Indexed] with displacements in bytes (MPI_Type_create_hindexed).
func Hindexed(blockLens, byteDisps []int, t *Type) *Type {
	return indexed("Hindexed", blockLens, byteDisps, inBytes, t)
}

// IndexedBlock is [Indexed] with blocks of one length
// (MPI_Type_create_indexed_block).
func IndexedBlock(blockLen int, disps []int, t *Type) *Type {
	return indexedBlock("IndexedBlock", blockLen, disps, inExtents, t)
}

// HindexedBlock is [IndexedBlock] with displacements in bytes
// (MPI_Type_create_hindexed_block).
func HindexedBlock(blockLen int, byteDisps []int, t *Type) *Type {
	return indexedBlock("HindexedBlock", blockLen, byteDisps, inBytes, t)
}

// Struct returns a block of blockLens[i] copies of types[i] for each i, at
// byteDisps[i] (MPI_Type_create_struct).
//
// The extent runs from the first field to the last, rounded up to their
// alignment. To step through records of which these are only some fields, give
// the result the record's size with [Resized], or use [Fields].
func Struct(blockLens, byteDisps []int, types []*Type) *Type {
	const name = "Struct"
	if len(blockLens) != len(types) || len(byteDisps) != len(types) {
		return invalid(name, "%d block lengths, %d displacements and %d types", len(blockLens), len(byteDisps), len(types))
	}
	for _, t := range types {
		if bad := refused(name, t); bad != nil {
			return bad
		}
	}
	return blocks(name, byteDisps, inBytes, func(i int) block { return block{blockLens[i], types[i]} })
}

// Resized returns t with the given lower bound and extent, in bytes. The
// elements stay where they are; the extent sets how far apart copies lie, and
// may be negative or 0 (MPI_Type_create_resized).
//
// As in MPI, these bounds override those of any field beside it in a [Struct]
// that has no resized bounds itself.
func Resized(t *Type, lb, extent int) *Type {
	const name = "Resized"
	if bad := refused(name, t); bad != nil {
		return bad
	}
	if !layout.InRange(lb) || !layout.InRange(extent) {
		return invalid(name, "%v", layout.ErrOverflow)
	}
	r := &Type{typemap: t.typemap}
	r.lb, r.ub, r.marked = lb, lb+extent, true
	return r.finish(name, nil)
}

// A unit is what a stride or displacement counts.
type unit bool

const (
	inBytes   unit = false
	inExtents unit = true
)

func (u unit) bytes(t *Type) int {
	if u == inBytes {
		return 1
	}
	return t.ub - t.lb
}

func strided(name string, count, blockLen, stride int, u unit, t *Type) *Type {
	if bad := refused(name, t); bad != nil {
		return bad
	}
	byteStride, ok := layout.Mul(stride, u.bytes(t))
	switch {
	case count < 0:
		return invalid(name, "negative count %d", count)
	case blockLen < 0:
		return invalid(name, "negative block length %d", blockLen)
	case !ok && count > 1:
		return invalid(name, "%v", layout.ErrOverflow)
	}
	r := &Type{typemap: t.typemap}
	err := r.tile(blockLen)
	if err == nil {
		err = r.repeat(count, byteStride)
	}
	return r.finish(name, err)
}

func indexed(name string, blockLens, disps []int, u unit, t *Type) *Type {
	if bad := refused(name, t); bad != nil {
		return bad
	}
	switch {
	case len(blockLens) != len(disps):
		return invalid(name, "%d block lengths and %d displacements", len(blockLens), len(disps))
	case len(disps) == 0:
		return Contiguous(0, t)
	}
	return blocks(name, disps, u, func(i int) block { return block{blockLens[i], t} })
}

func indexedBlock(name string, blockLen int, disps []int, u unit, t *Type) *Type {
	if bad := refused(name, t); bad != nil {
		return bad
	}
	switch {
	case blockLen < 0:
		return invalid(name, "negative block length %d", blockLen)
	case len(disps) == 0:
		return Contiguous(0, t)
	}
	return blocks(name, disps, u, func(int) block { return block{blockLen, t} })
}

// A block is count copies of elem.
type block struct {
	count int
	elem  *Type
}

// blocks returns the type that has block at(i) at disps[i].
func blocks(name string, disps []int, u unit, at func(i int) block) *Type {
	var s sequence
	s.parts.Grow(len(disps))
	built := map[block]*typemap{} // equal blocks share their nodes
	for i, end := 0, 1; i < len(disps); i, end = end, end+1 {
		b := at(i)
		if b.count < 0 {
			return invalid(name, "block %d has negative length %d", i, b.count)
		}
		for end < len(disps) && at(end) == b {
			end++
		}
		m := built[b]
		if m == nil {
			m = new(b.elem.typemap)
			if err := m.tile(b.count); err != nil {
				return invalid(name, "block %d: %v", i, err)
			}
			built[b] = m
		}
		if err := s.add(m, u.bytes(b.elem), disps[i:end]...); err != nil {
			return invalid(name, "%v", err)
		}
	}
	m, err := s.finish()
	return (&Type{typemap: m}).finish(name, err)
}
