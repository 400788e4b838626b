package datatype

import "fmt"

// A Kind names a basic element: the unit on which an [Op] works.
type Kind uint8

// The kinds. Their values are part of the wire encoding.
const (
	// Mixed is the kind of a type whose elements are not all of one kind.
	Mixed Kind = iota
	KindBool
	KindInt8
	KindInt16
	KindInt32
	KindInt64
	KindUint8
	KindUint16
	KindUint32
	KindUint64
	KindFloat32
	KindFloat64
	KindComplex64
	KindComplex128
	KindLocInt8
	KindLocInt16
	KindLocInt32
	KindLocInt64
	KindLocUint8
	KindLocUint16
	KindLocUint32
	KindLocUint64
	KindLocFloat32
	KindLocFloat64

	// NumKinds is one more than the greatest Kind.
	NumKinds = iota
)

// A Loc is the element of [MaxLoc] and [MinLoc], for any integer or
// floating-point V. A packed stream holds it without its padding.
type Loc[V any] struct {
	Value V
	Index int32
}

var kindSizes = [256]uint8{1, 1, 1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 8, 16, 5, 6, 8, 12, 5, 6, 8, 12, 8, 12}

var kindNames = [...]string{
	"mixed", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
	"float32", "float64", "complex64", "complex128",
}

// Size returns the bytes that one element takes in a packed stream: 1 for
// [Mixed], and 0 if k is no kind.
func (k Kind) Size() int { return int(kindSizes[k]) }

// Value returns the kind of the Value field if k is the kind of a [Loc], and
// otherwise k.
func (k Kind) Value() Kind {
	if KindLocInt8 <= k && k <= KindLocFloat64 {
		return k - KindLocInt8 + KindInt8
	}
	return k
}

// String returns the name of the element's Go type.
func (k Kind) String() string {
	switch {
	case int(k) < len(kindNames):
		return kindNames[k]
	case k < NumKinds:
		return "Loc[" + k.Value().String() + "]"
	}
	return fmt.Sprintf("Kind(%d)", uint8(k))
}
