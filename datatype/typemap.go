package datatype

import (
	"fmt"
	"slices"

	"github.com/rma/rma/datatype/layout"
)

// bounds are a type's lower and upper bound (MPI-3.1 §4.1.6).
type bounds struct {
	lb, ub int
	align  uint8 // of the most demanding element; 0 if there is none
	marked bool  // set explicitly: they override unmarked bounds, and get no padding
}

func (b bounds) unset() bool { return b.align == 0 && !b.marked }

// include widens b to cover other, displaced by disp.
func (b *bounds) include(other bounds, disp int) {
	align := max(b.align, other.align)
	switch {
	case other.unset() || b.marked && !other.marked:
	case b.unset() || other.marked && !b.marked:
		b.lb, b.ub, b.marked = other.lb+disp, other.ub+disp, other.marked
	default:
		b.lb, b.ub = min(b.lb, other.lb+disp), max(b.ub, other.ub+disp)
	}
	b.align = align
}

// repeat turns m into count copies of itself, stride bytes apart.
func (m *typemap) repeat(count, stride int) error {
	if count == 1 {
		return nil
	}
	if count == 0 || m.unset() {
		*m = typemap{kind: m.kind}
		return nil
	}
	reach, ok := layout.Mul(count-1, stride)
	if !ok {
		return layout.ErrOverflow
	}
	if err := m.node.Repeat(count, stride); err != nil {
		return err
	}
	m.signature = m.signature.times(count)
	m.lb += min(reach, 0)
	m.ub += max(reach, 0)
	return m.check()
}

// tile turns m into count copies of itself, one extent apart.
func (m *typemap) tile(count int) error { return m.repeat(count, m.ub-m.lb) }

func (m *typemap) check() error {
	if layout.InRange(m.lb) && layout.InRange(m.ub) && layout.InRange(m.first+m.node.Lo) && layout.InRange(m.first+m.node.Hi) {
		return nil
	}
	return layout.ErrOverflow
}

var errEncodedSize = fmt.Errorf("layout takes more than %d bytes to encode", MaxEncoded)

// finish completes the new type t for the constructor name, whose work ended
// with err: it pads the extent and enforces the limits.
func (t *Type) finish(name string, err error) *Type {
	if !t.marked && t.align > 1 {
		t.ub += (t.lb - t.ub) & int(t.align-1)
	}
	if err == nil {
		err = t.check()
	}
	if err == nil && !t.node.EncodesWithin(MaxEncoded-maxHeader) {
		err = errEncodedSize
	}
	if err != nil {
		return invalid(name, "%v", err)
	}
	return t
}

// A sequence collects the blocks of an indexed or struct type.
type sequence struct {
	parts     layout.Builder
	bounds    bounds
	signature Signature
	pattern   pattern
	kind      Kind // of the last block, for a result that is empty
}

// add appends a copy of m for each of disps, which count units of scale bytes.
// It keeps m.
func (s *sequence) add(m *typemap, scale int, disps ...int) error {
	lo, loOK := layout.Mul(slices.Min(disps), scale)
	hi, hiOK := layout.Mul(slices.Max(disps), scale)
	size, sizeOK := layout.Mul(len(disps), m.node.Size)
	if !loOK || !hiOK || !sizeOK || !layout.InRange(lo+m.first) || !layout.InRange(hi+m.first) || !layout.InRange(s.signature.size+size) {
		return layout.ErrOverflow
	}
	for _, disp := range disps {
		s.parts.Add(disp*scale+m.first, &m.node)
	}
	s.bounds.include(m.bounds, lo)
	s.bounds.include(m.bounds, hi)
	s.pattern = s.pattern.then(s.signature.size, m.pattern, size)
	s.signature, s.kind = s.signature.then(m.signature.times(len(disps))), m.kind
	return nil
}

func (s *sequence) finish() (m typemap, err error) {
	m = typemap{signature: s.signature, pattern: s.pattern, bounds: s.bounds, kind: s.kind}
	switch {
	case m.signature.mixed():
		m.kind = Mixed
	case m.signature.size > 0:
		m.kind = Kind(m.signature.code)
	}
	m.node, m.first, err = s.parts.Finish()
	return m, err
}
