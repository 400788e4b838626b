package datatype

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/rma/rma/datatype/layout"
)

// The limits on a type. Constructors and [Decode] enforce the same ones.
const (
	// MaxEncoded bounds the bytes of a type's encoding. A regular layout takes
	// a few dozen, and an index list from 1 to 18 for each block.
	MaxEncoded = 1 << 30
	// MaxDepth bounds the nesting of a type's normal form.
	MaxDepth = layout.MaxDepth
	// MaxBytes bounds the magnitude of a type's size and bounds.
	MaxBytes = layout.MaxBytes
)

// An encoding is a header of varints, in the order of AppendBinary, and then
// the layout's own encoding.
const (
	encodingVersion = 1
	maxHeader       = 8 * binary.MaxVarintLen64
)

// An ID is a hash of a type's encoding. Types with the same ID are
// interchangeable, in any process.
type ID [16]byte

// ID returns t's ID, which the first call computes. An invalid type has the
// zero ID.
func (t *Type) ID() ID { return t.lazy().id() }

func (t *Type) hash() ID {
	encoded, err := t.AppendBinary(nil)
	if err != nil {
		return ID{}
	}
	sum := sha256.Sum256(encoded)
	return ID(sum[:])
}

// AppendBinary appends the encoding of t to b, for [Decode]. It fails only if
// t is invalid.
func (t *Type) AppendBinary(b []byte) ([]byte, error) {
	if err := t.Err(); err != nil {
		return b, err
	}
	marked, hash := 0, 0
	if t.marked {
		marked = 1
	}
	if t.signature.mixed() {
		hash = int(t.signature.hash())
	}
	for _, v := range [...]int{encodingVersion, int(t.kind), hash, t.first, t.lb, t.ub, int(t.align), marked} {
		b = binary.AppendVarint(b, int64(v))
	}
	return t.node.Append(b), nil
}

// Decode returns the type that b encodes, and does not keep b. It computes the
// size and true bounds from the layout, so they hold for any input. Time and
// memory are linear in len(b). An error matches [ErrType].
func Decode(b []byte) (*Type, error) {
	t, err := decode(b)
	if err != nil {
		return nil, fmt.Errorf("%w: Decode: %w", ErrType, err)
	}
	return t, nil
}

func decode(b []byte) (_ *Type, err error) {
	if len(b) > MaxEncoded {
		return nil, errEncodedSize
	}
	r := layout.Reader{Rest: b}
	if version := r.Int(0, MaxBytes); r.Err == nil && version != encodingVersion {
		return nil, fmt.Errorf("encoding has version %d, not %d", version, encodingVersion)
	}
	t := new(Type)
	t.kind = Kind(r.Int(0, NumKinds-1))
	hash := uint64(r.Int(0, modulus-1))
	t.first, t.lb, t.ub = r.Int(-MaxBytes, MaxBytes), r.Int(-MaxBytes, MaxBytes), r.Int(-MaxBytes, MaxBytes)
	t.align, t.marked = uint8(r.Int(0, 8)), r.Int(0, 1) == 1
	if t.node, err = layout.Decode(r.Rest); err != nil {
		return nil, err
	}
	switch size := t.node.Size; {
	case size%t.kind.Size() != 0:
		return nil, fmt.Errorf("%d bytes are no whole number of %v", size, t.kind)
	case t.align&(t.align-1) != 0, size > 0 && t.align == 0, size == 0 && t.first != 0:
		return nil, layout.ErrEncoding
	case size > 0 && t.kind == Mixed:
		t.signature = Signature{size, mixedFlag | hash}
	case size > 0:
		t.signature, t.pattern = Signature{size, uint64(t.kind)}, pattern{unit: t.kind.Size()}
	}
	return t, t.check()
}
