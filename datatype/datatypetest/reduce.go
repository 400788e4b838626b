package datatypetest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/rma/rma/datatype"
)

// Values returns a packed stream of n random elements of kind k (bytes, if k is
// Mixed). Zeros and ties are common. Floats are small whole numbers, so their
// sums and products are exact.
func Values(r *rand.Rand, k datatype.Kind, n int) []byte {
	stream := make([]byte, n*k.Size())
	for at := 0; at < len(stream); at += k.Size() {
		value := stream[at:][:k.Value().Size()]
		switch size := floatSize(k.Value()); {
		case size > 0:
			for ; len(value) > 0; value = value[size:] {
				putFloat(value[:size], float64(r.IntN(19)-9))
			}
		case k == datatype.KindBool:
			value[0] = byte(r.IntN(2))
		case k == datatype.Mixed || r.IntN(4) > 0:
			putUint(value, r.Uint64()<<(r.IntN(2)*r.IntN(8*len(value))))
		}
		putUint(stream[at+k.Value().Size():at+k.Size()], r.Uint64())
	}
	return stream
}

// Reduce is the reference for dst = dst op src, on packed streams of kind k.
func Reduce(dst, src []byte, op datatype.Op, k datatype.Kind) {
	if op == datatype.NoOp {
		return
	}
	for at := 0; at < len(dst); at += k.Size() {
		a, b := dst[at:][:k.Size()], src[at:][:k.Size()]
		switch {
		case op == datatype.Replace:
			copy(a, b)
		case op == datatype.MaxLoc || op == datatype.MinLoc:
			n := k.Value().Size()
			order := compare(b[:n], a[:n], op == datatype.MaxLoc, k.Value())
			if order > 0 || order == 0 && getInt(b[n:]) < getInt(a[n:]) {
				copy(a, b)
			}
		case k == datatype.KindComplex64 || k == datatype.KindComplex128:
			reduceComplex(a, b, op)
		case floatSize(k) > 0:
			reduceFloat(a, b, op)
		case op == datatype.Max || op == datatype.Min:
			if compare(b, a, op == datatype.Max, k) > 0 {
				copy(a, b)
			}
		default:
			putUint(a, reduceUint(getUint(a), getUint(b), op))
		}
	}
}

// compare returns 1 if a beats b, -1 if b beats a, and 0 on a tie. NaN always wins.
func compare(a, b []byte, greatest bool, k datatype.Kind) int {
	less, greater := getUint(a) < getUint(b), getUint(a) > getUint(b)
	switch {
	case floatSize(k) > 0:
		x, y := getFloat(a), getFloat(b)
		if math.IsNaN(x) || math.IsNaN(y) {
			return bit(math.IsNaN(x)) - bit(math.IsNaN(y))
		}
		less, greater = x < y, x > y
	case k <= datatype.KindInt64:
		less, greater = getInt(a) < getInt(b), getInt(a) > getInt(b)
	}
	if greatest {
		return bit(greater) - bit(less)
	}
	return bit(less) - bit(greater)
}

func reduceUint(x, y uint64, op datatype.Op) uint64 {
	switch op {
	case datatype.Sum:
		return x + y
	case datatype.Prod:
		return x * y
	case datatype.LAnd:
		return uint64(bit(x != 0 && y != 0))
	case datatype.LOr:
		return uint64(bit(x != 0 || y != 0))
	case datatype.LXor:
		return uint64(bit((x != 0) != (y != 0)))
	case datatype.BAnd:
		return x & y
	case datatype.BOr:
		return x | y
	}
	return x ^ y
}

func reduceFloat(a, b []byte, op datatype.Op) {
	switch x, y := getFloat(a), getFloat(b); op {
	case datatype.Sum:
		putFloat(a, x+y)
	case datatype.Prod:
		putFloat(a, x*y)
	case datatype.Max:
		putFloat(a, max(x, y))
	default:
		putFloat(a, min(x, y))
	}
}

func reduceComplex(a, b []byte, op datatype.Op) {
	half := len(a) / 2
	x, y := complex(getFloat(a[:half]), getFloat(a[half:])), complex(getFloat(b[:half]), getFloat(b[half:]))
	if op == datatype.Sum {
		x += y
	} else {
		x *= y
	}
	putFloat(a[:half], real(x))
	putFloat(a[half:], imag(x))
}

// floatSize returns the size of the floats in an element of kind k, or 0.
func floatSize(k datatype.Kind) int {
	switch k {
	case datatype.KindFloat32, datatype.KindComplex64:
		return 4
	case datatype.KindFloat64, datatype.KindComplex128:
		return 8
	}
	return 0
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

// These take a number's width from its slice. All supported machines are
// little-endian.

func getUint(b []byte) uint64 {
	var word [8]byte
	copy(word[:], b)
	return binary.LittleEndian.Uint64(word[:])
}

func getInt(b []byte) int64 { return int64(getUint(b) << (64 - 8*len(b))) }

func putUint(b []byte, x uint64) { copy(b, binary.LittleEndian.AppendUint64(nil, x)) }

func getFloat(b []byte) float64 {
	if len(b) == 4 {
		return float64(math.Float32frombits(uint32(getUint(b))))
	}
	return math.Float64frombits(getUint(b))
}

func putFloat(b []byte, x float64) {
	if len(b) == 4 {
		putUint(b, uint64(math.Float32bits(float32(x))))
	} else {
		putUint(b, math.Float64bits(x))
	}
}
