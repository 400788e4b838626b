// Package datatype describes memory layouts, as MPI's derived datatypes do,
// and names the reduction operators.
//
// A [Type] is a sequence of basic elements, each at a byte displacement from
// the type's origin. Reading them in order gives the packed stream. Types are
// built by nesting constructors on the predefined types or on [Of]:
//
//	column := datatype.Vector(rows, 1, cols, datatype.Float64)
//
// Types are immutable and safe for concurrent use, and need no commit or free.
// A bad argument gives a type whose [Type.Err] is set, as does any constructor
// that is given such a type.
//
// See MPI-3.1 chapter 4.
package datatype

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rma/rma/datatype/layout"
)

// ErrType corresponds to MPI_ERR_TYPE.
var ErrType = errors.New("invalid datatype")

// The predefined types. As in Go, Byte is Uint8; Int and Uint match Int64 and
// Uint64.
var (
	Bool       = basic(KindBool, 1)
	Int8       = basic(KindInt8, 1)
	Int16      = basic(KindInt16, 2)
	Int32      = basic(KindInt32, 4)
	Int64      = basic(KindInt64, 8)
	Uint8      = basic(KindUint8, 1)
	Uint16     = basic(KindUint16, 2)
	Uint32     = basic(KindUint32, 4)
	Uint64     = basic(KindUint64, 8)
	Float32    = basic(KindFloat32, 4)
	Float64    = basic(KindFloat64, 8)
	Complex64  = basic(KindComplex64, 4)
	Complex128 = basic(KindComplex128, 8)
	Byte       = Uint8
	Int        = Int64
	Uint       = Uint64
)

// A Type is a layout of basic elements in memory.
type Type struct {
	typemap
	err     error
	derived atomic.Pointer[derived]
}

// A typemap is the value of a valid Type. Constructors work on a copy.
type typemap struct {
	node      layout.Node
	first     int // displacement of the stream's first byte
	signature Signature
	pattern   pattern
	bounds
	kind Kind
}

// derived holds what is computed on first use.
type derived struct {
	id       func() ID
	overlaps func() bool
}

func basic(k Kind, align uint8) *Type {
	size := k.Size()
	return &Type{typemap: typemap{
		node: layout.NewBlock(size), signature: Signature{size, uint64(k)}, pattern: pattern{unit: size},
		bounds: bounds{ub: size, align: align}, kind: k,
	}}
}

// invalid returns the type that reports a bad argument of the constructor name.
func invalid(name, format string, args ...any) *Type {
	return &Type{err: fmt.Errorf("%w: %s: %s", ErrType, name, fmt.Sprintf(format, args...))}
}

// Err returns nil if t is valid, and otherwise an error that matches [ErrType]
// and names the bad argument. An invalid type is empty.
func (t *Type) Err() error {
	if t == nil {
		return errNil
	}
	return t.err
}

var errNil = fmt.Errorf("%w: nil *Type", ErrType)

// Size returns the number of bytes in the packed stream (MPI_Type_size).
func (t *Type) Size() int { return t.node.Size }

// Extent returns the lower bound, and the distance in bytes between
// consecutive copies of t (MPI_Type_get_extent).
func (t *Type) Extent() (lb, extent int) { return t.lb, t.ub - t.lb }

// TrueExtent returns the range of bytes in which t's elements lie, whatever
// its padding or [Resized] bounds (MPI_Type_get_true_extent).
func (t *Type) TrueExtent() (lb, extent int) { return t.first + t.node.Lo, t.node.Hi - t.node.Lo }

// Kind returns the kind of t's elements, or [Mixed] if they differ. An empty
// type keeps the kind of the type that it was made from.
func (t *Type) Kind() Kind { return t.kind }

// Dense reports whether the packed stream is, in order, the Size bytes of
// memory that start at the true lower bound.
func (t *Type) Dense() bool { return t.node.Shape == layout.Block }

// Segments returns the number of contiguous runs of memory in the stream.
func (t *Type) Segments() int { return t.node.Segments }

// Layout returns t's normal form, which must not be modified, and the
// displacement of its first byte. It serves package pack.
func (t *Type) Layout() (root *layout.Node, first int) { return &t.node, t.first }

// Overlaps reports whether t names some byte twice. Such a type may be read
// from, but not written to. The first call may sort all of t's runs.
func (t *Type) Overlaps() bool { return t.lazy().overlaps() }

func (t *Type) lazy() *derived {
	if t.derived.Load() == nil {
		t.derived.CompareAndSwap(nil, &derived{sync.OnceValue(t.hash), sync.OnceValue(t.node.Overlaps)})
	}
	return t.derived.Load()
}

// String describes t's elements and normal form in one short line.
func (t *Type) String() string {
	if err := t.Err(); err != nil {
		return err.Error()
	}
	var s strings.Builder
	s.WriteString(t.kind.String())
	if t.kind != Mixed && t.Size() == t.kind.Size() && t.first == 0 && !t.marked {
		return s.String()
	}
	s.WriteString("{")
	describe(&s, &t.node)
	if t.first != 0 {
		fmt.Fprintf(&s, " at %d", t.first)
	}
	if t.lb != 0 {
		fmt.Fprintf(&s, ", lb %d", t.lb)
	}
	fmt.Fprintf(&s, ", extent %d}", t.ub-t.lb)
	return s.String()
}

func describe(s *strings.Builder, n *layout.Node) {
	switch n.Shape {
	case layout.Block:
		fmt.Fprintf(s, "%d B", n.Size)
	case layout.List:
		fmt.Fprintf(s, "%d B in %d runs", n.Size, n.Segments)
	default:
		if n.Shape == layout.Strided {
			fmt.Fprintf(s, "%d every %d B of ", n.Count, n.Stride)
		} else {
			fmt.Fprintf(s, "%d indexed of ", n.Count)
		}
		if n.Child != nil {
			describe(s, n.Child)
		} else {
			fmt.Fprintf(s, "%d B", n.Unit)
		}
	}
}
