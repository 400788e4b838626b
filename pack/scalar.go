package pack

import (
	"unsafe"

	"github.com/rma/rma/datatype"
)

type (
	integer interface {
		int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
	}
	ordered interface{ integer | float32 | float64 }
	number  interface {
		ordered | complex64 | complex128
	}
)

// installScalar points every table entry at a plain Go kernel.
func installScalar() {
	defineInteger[int8](datatype.KindInt8, datatype.KindLocInt8)
	defineInteger[int16](datatype.KindInt16, datatype.KindLocInt16)
	defineInteger[int32](datatype.KindInt32, datatype.KindLocInt32)
	defineInteger[int64](datatype.KindInt64, datatype.KindLocInt64)
	defineInteger[uint8](datatype.KindUint8, datatype.KindLocUint8)
	defineInteger[uint16](datatype.KindUint16, datatype.KindLocUint16)
	defineInteger[uint32](datatype.KindUint32, datatype.KindLocUint32)
	defineInteger[uint64](datatype.KindUint64, datatype.KindLocUint64)
	defineOrdered[float32](datatype.KindFloat32, datatype.KindLocFloat32)
	defineOrdered[float64](datatype.KindFloat64, datatype.KindLocFloat64)
	defineNumber[complex64](datatype.KindComplex64)
	defineNumber[complex128](datatype.KindComplex128)
	defineLogical[uint8](datatype.KindBool)

	// Each entry serves the sizes above the previous one's.
	size := 1
	for _, c := range []struct {
		upTo   int
		kernel kernel
	}{
		{1, copyOne[uint8]}, {2, copyOne[uint16]}, {3, copyTwo[uint16, uint8]},
		{4, copyOne[uint32]}, {7, copyTwo[uint32, uint32]},
		{8, copyOne[uint64]}, {12, copyTwo[uint64, uint32]}, {15, copyTwo[uint64, uint64]},
		{16, copyOne[[16]byte]}, {24, copyTwo[[16]byte, uint64]}, {32, copyTwo[[16]byte, [16]byte]},
		{64, copyFour}, {len(copyKernels) - 1, copyMany},
	} {
		for ; size <= c.upTo; size++ {
			copyKernels[size] = c.kernel
		}
	}
	copier.list = nil
	for k := range datatype.NumKinds {
		operators[datatype.Replace][k], operators[datatype.NoOp][k] = &copier, &copier
	}
}

func define(op datatype.Op, k datatype.Kind, l loops) {
	operators[op][k] = &operator{size: k.Size(), loops: l, vector: l.many}
}

func defineNumber[T number](k datatype.Kind) {
	define(datatype.Sum, k, sumLoops[T]())
	define(datatype.Prod, k, prodLoops[T]())
}

func defineOrdered[T ordered](k, pair datatype.Kind) {
	defineNumber[T](k)
	define(datatype.Max, k, maxLoops[T]())
	define(datatype.Min, k, minLoops[T]())
	define(datatype.MaxLoc, pair, locLoops[T](true))
	define(datatype.MinLoc, pair, locLoops[T](false))
}

func defineLogical[T integer](k datatype.Kind) {
	define(datatype.LAnd, k, landLoops[T]())
	define(datatype.LOr, k, lorLoops[T]())
	define(datatype.LXor, k, lxorLoops[T]())
}

func defineInteger[T integer](k, pair datatype.Kind) {
	defineOrdered[T](k, pair)
	defineLogical[T](k)
	define(datatype.BAnd, k, bandLoops[T]())
	define(datatype.BOr, k, borLoops[T]())
	define(datatype.BXor, k, bxorLoops[T]())
}

func bit(b bool) uint8 {
	if b {
		return 1
	}
	return 0
}

// locLoops returns the kernels of MaxLoc or MinLoc, on packed pairs.
func locLoops[T ordered](greatest bool) loops {
	valueSize := int(unsafe.Sizeof(T(0)))
	many := func(dst, src unsafe.Pointer, size, count, dstStride, srcStride int, dstOffsets, srcOffsets *int) {
		to, from := rows{dst, dstStride, dstOffsets}, rows{src, srcStride, srcOffsets}
		for i := range count {
			d, s := to.part(i), from.part(i)
			for at := 0; at < size; at += valueSize + 4 {
				a, b := (*T)(unsafe.Add(d, at)), *(*T)(unsafe.Add(s, at))
				aIndex, bIndex := (*int32)(unsafe.Add(d, at+valueSize)), *(*int32)(unsafe.Add(s, at+valueSize))
				var take bool
				switch aNaN, bNaN := *a != *a, b != b; {
				case b > *a:
					take = greatest
				case b < *a:
					take = !greatest
				case aNaN != bNaN:
					take = bNaN
				default:
					take = bIndex < *aIndex
				}
				if take {
					*a, *aIndex = b, bIndex
				}
			}
		}
	}
	single := func(dst, src unsafe.Pointer) { many(dst, src, valueSize+4, 1, 0, 0, nil, nil) }
	return loops{many, many, many, single, nil}
}

// copyMany copies blocks of any size.
func copyMany(dst, src unsafe.Pointer, size, count, dstStride, srcStride int, dstOffsets, srcOffsets *int) {
	to, from := rows{dst, dstStride, dstOffsets}, rows{src, srcStride, srcOffsets}
	for i := range count {
		copy(bytesAt(to.part(i), size), bytesAt(from.part(i), size))
	}
}
