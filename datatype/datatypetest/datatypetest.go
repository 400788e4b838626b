// Package datatypetest draws random datatypes for property tests, each with a
// naive element-by-element description to check results against.
package datatypetest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rma/rma/datatype"
)

// An Element is one basic element of a type.
type Element struct {
	Offset int // in bytes, from the type's origin
	Kind   datatype.Kind
}

// A Sample is a type and what it should mean. All but Type is worked out from
// the definitions of MPI-3.1 chapter 4, without package datatype's help.
type Sample struct {
	Type       *datatype.Type
	Elements   []Element // in stream order
	LB, Extent int
	Call       Call

	align  int // 0 if there are no elements
	marked bool
}

// A Call records how a type was made.
type Call struct {
	Name  string    // of a constructor, or of the Kind of a basic type
	Args  [][]int   // the integer arguments in order; a scalar is a list of one
	Types []*Sample // the type arguments
}

// String returns the nested calls that made the type.
func (s *Sample) String() string {
	if s.Call.Args == nil {
		return s.Call.Name
	}
	return fmt.Sprintf("%s(%s, %v)", s.Call.Name, strings.TrimSuffix(fmt.Sprint(s.Call.Args)[1:], "]"), s.Call.Types)
}

// GoString is String, for the logs of failed property tests.
func (s *Sample) GoString() string { return s.String() }

// Bytes returns the displacement of each byte of the packed stream.
func (s *Sample) Bytes() []int {
	var offsets []int
	for _, e := range s.Elements {
		valueSize := e.Kind.Value().Size()
		for i := range e.Kind.Size() {
			if i >= valueSize { // the Index of a Loc
				i += max(4-valueSize, 0)
			}
			offsets = append(offsets, e.Offset+i)
		}
	}
	return offsets
}

// Span returns a range [lo, hi) of displacements that holds the origin and all
// the elements: memory of hi-lo bytes, based at -lo, fits the type.
func (s *Sample) Span() (lo, hi int) {
	for _, offset := range s.Bytes() {
		lo, hi = min(lo, offset), max(hi, offset+1)
	}
	return lo, hi
}

// Overlaps reports whether the type names a byte twice.
func (s *Sample) Overlaps() bool {
	offsets := s.Bytes()
	slices.Sort(offsets)
	return len(slices.Compact(offsets)) < len(offsets)
}

// Pack returns the packed stream of the type whose origin is mem[base].
func (s *Sample) Pack(mem []byte, base int) []byte {
	stream := []byte{}
	for _, offset := range s.Bytes() {
		stream = append(stream, mem[base+offset])
	}
	return stream
}

// Unpack stores stream in the type whose origin is mem[base].
func (s *Sample) Unpack(mem []byte, base int, stream []byte) {
	for i, offset := range s.Bytes() {
		mem[base+offset] = stream[i]
	}
}

var basics = [datatype.NumKinds]*datatype.Type{
	nil, datatype.Bool, datatype.Int8, datatype.Int16, datatype.Int32, datatype.Int64,
	datatype.Uint8, datatype.Uint16, datatype.Uint32, datatype.Uint64,
	datatype.Float32, datatype.Float64, datatype.Complex64, datatype.Complex128,
	loc[int8](), loc[int16](), loc[int32](), loc[int64](), loc[uint8](), loc[uint16](), loc[uint32](), loc[uint64](),
	loc[float32](), loc[float64](),
}

func loc[V any]() *datatype.Type { return datatype.Of[datatype.Loc[V]]() }

// Basic returns the sample of one element of kind k, which is not Mixed.
func Basic(k datatype.Kind) *Sample {
	s := &Sample{Type: basics[k], Elements: []Element{{0, k}}, Extent: k.Size(), align: k.Size(), Call: Call{Name: k.String()}}
	switch {
	case k == datatype.KindComplex64 || k == datatype.KindComplex128:
		s.align /= 2
	case k.Value() != k:
		s.align = max(k.Value().Size(), 4)
		s.Extent = 2 * s.align
	}
	return s
}

// A placement is one copy of a sample, displaced by some bytes.
type placement struct {
	*Sample
	disp int
}

// block returns count copies of s, one extent apart from disp on.
func (s *Sample) block(count, disp int) []placement {
	copies := make([]placement, count)
	for i := range copies {
		copies[i] = placement{s, disp + i*s.Extent}
	}
	return copies
}

// compose returns the sample of t, which call made out of copies.
func compose(t *datatype.Type, call Call, copies []placement) *Sample {
	s := &Sample{Type: t, Call: call}
	s.marked = slices.ContainsFunc(copies, func(c placement) bool { return c.marked })
	var lbs, ubs []int
	for _, c := range copies {
		for _, e := range c.Elements {
			s.Elements = append(s.Elements, Element{c.disp + e.Offset, e.Kind})
		}
		s.align = max(s.align, c.align)
		if c.marked || !s.marked && len(c.Elements) > 0 {
			lbs, ubs = append(lbs, c.disp+c.LB), append(ubs, c.disp+c.LB+c.Extent)
		}
	}
	if lbs != nil {
		s.LB = slices.Min(lbs)
		s.Extent = slices.Max(ubs) - s.LB
		for !s.marked && s.Extent%s.align != 0 {
			s.Extent++
		}
	}
	return s
}

func (s *Sample) resize(lb, extent int) *Sample {
	s.LB, s.Extent, s.marked = lb, extent, true
	return s
}
