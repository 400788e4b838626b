package pack

import (
	"unsafe"

	"github.com/rma/rma/datatype"
)

// A kernel applies an operator to count blocks of size bytes. Block i of each
// side is at offsets[i], or if offsets is nil, at i*stride.
type kernel func(dst, src unsafe.Pointer, size, count, dstStride, srcStride int, dstOffsets, srcOffsets *int)

// An operator is an Op on one Kind.
type operator struct {
	size   int // of an element; 0 if the operator is undefined
	scalar kernel
}

var (
	operators [datatype.NumOps][datatype.NumKinds]operator
	copier    = &operator{size: 1, scalar: copyBlocks}
)

func operatorFor(op datatype.Op, k datatype.Kind) *operator {
	if err := op.Check(k); err != nil {
		panic(err)
	}
	if op == datatype.Replace {
		return copier
	}
	return &operators[op][k]
}

// hide returns p, out of sight of escape analysis, which cannot see that no
// kernel keeps its arguments.
func hide(p unsafe.Pointer) unsafe.Pointer {
	x := uintptr(p)
	return *(*unsafe.Pointer)(unsafe.Pointer(&x))
}

func (o *operator) blocks(dst, src unsafe.Pointer, size, count, dstStride, srcStride int, dstOffsets, srcOffsets *int) {
	o.scalar(hide(dst), hide(src), size, count, dstStride, srcStride, (*int)(hide(unsafe.Pointer(dstOffsets))), (*int)(hide(unsafe.Pointer(srcOffsets))))
}

func (o *operator) block(dst, src unsafe.Pointer, size int) {
	o.blocks(dst, src, size, 1, 0, 0, nil, nil)
}

func at(p unsafe.Pointer, i, stride int, offsets *int) unsafe.Pointer {
	if offsets != nil {
		return unsafe.Add(p, *index(offsets, i))
	}
	return unsafe.Add(p, i*stride)
}

func copyBlocks(dst, src unsafe.Pointer, size, count, dstStride, srcStride int, dstOffsets, srcOffsets *int) {
	for i := range count {
		copy(unsafe.Slice((*byte)(at(dst, i, dstStride, dstOffsets)), size), unsafe.Slice((*byte)(at(src, i, srcStride, srcOffsets)), size))
	}
}

// Move copies src to dst, which has the same length and may overlap it.
func Move(dst, src []byte) { copy(dst, src) }

// Apply combines src into dst, element by element: dst = dst op src.
func Apply(dst, src []byte, op datatype.Op, k datatype.Kind) {
	Buffer{Mem: dst}.ReduceChunk(src, 0, op, k)
}

// FetchApply is [Apply] that also stores dst's previous contents in old.
func FetchApply(old, dst, src []byte, op datatype.Op, k datatype.Kind) {
	var saved [240]byte
	for len(dst) > 0 {
		n := copy(saved[:], dst)
		if op != datatype.NoOp {
			Apply(dst[:n], src[:n], op, k)
			src = src[n:]
		}
		copy(old, saved[:n])
		old, dst = old[n:], dst[n:]
	}
}

func define[T any](op datatype.Op, k datatype.Kind, f func(a, b T) T) {
	step := k.Size()
	operators[op][k] = operator{step, func(dst, src unsafe.Pointer, size, count, dstStride, srcStride int, dstOffsets, srcOffsets *int) {
		for i := range count {
			d, s := at(dst, i, dstStride, dstOffsets), at(src, i, srcStride, srcOffsets)
			for j := 0; j < size; j += step {
				p := (*T)(unsafe.Add(d, j))
				*p = f(*p, *(*T)(unsafe.Add(s, j)))
			}
		}
	}}
}

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

func truth[T integer](b bool) T {
	if b {
		return 1
	}
	return 0
}

func defineNumber[T integer | float32 | float64 | complex64 | complex128](k datatype.Kind) {
	define(datatype.Sum, k, func(a, b T) T { return a + b })
	define(datatype.Prod, k, func(a, b T) T { return a * b })
}

func defineReal[T integer | float32 | float64](k datatype.Kind) {
	defineNumber[T](k)
	define(datatype.Max, k, func(a, b T) T { return max(a, b) })
	define(datatype.Min, k, func(a, b T) T { return min(a, b) })
	pair := k - datatype.KindInt8 + datatype.KindLocInt8
	for _, op := range []datatype.Op{datatype.MaxLoc, datatype.MinLoc} {
		operators[op][pair] = operator{pair.Size(), func(dst, src unsafe.Pointer, size, count, dstStride, srcStride int, dstOffsets, srcOffsets *int) {
			for i := range count {
				for j := 0; j < size; j += pair.Size() {
					d, s := unsafe.Add(at(dst, i, dstStride, dstOffsets), j), unsafe.Add(at(src, i, srcStride, srcOffsets), j)
					a, b, ai, bi := (*T)(d), *(*T)(s), (*int32)(unsafe.Add(d, k.Size())), *(*int32)(unsafe.Add(s, k.Size()))
					if *a != b && *a > b == (op == datatype.MinLoc) || *a == b && bi < *ai {
						*a, *ai = b, bi
					}
				}
			}
		}}
	}
}

func defineInteger[T integer](k datatype.Kind) {
	defineReal[T](k)
	define(datatype.LAnd, k, func(a, b T) T { return truth[T](a != 0 && b != 0) })
	define(datatype.LOr, k, func(a, b T) T { return truth[T](a != 0 || b != 0) })
	define(datatype.LXor, k, func(a, b T) T { return truth[T]((a != 0) != (b != 0)) })
	define(datatype.BAnd, k, func(a, b T) T { return a & b })
	define(datatype.BOr, k, func(a, b T) T { return a | b })
	define(datatype.BXor, k, func(a, b T) T { return a ^ b })
}

func init() {
	defineInteger[int8](datatype.KindInt8)
	defineInteger[int16](datatype.KindInt16)
	defineInteger[int32](datatype.KindInt32)
	defineInteger[int64](datatype.KindInt64)
	defineInteger[uint8](datatype.KindUint8)
	defineInteger[uint16](datatype.KindUint16)
	defineInteger[uint32](datatype.KindUint32)
	defineInteger[uint64](datatype.KindUint64)
	defineReal[float32](datatype.KindFloat32)
	defineReal[float64](datatype.KindFloat64)
	defineNumber[complex64](datatype.KindComplex64)
	defineNumber[complex128](datatype.KindComplex128)
	for op := datatype.LAnd; op <= datatype.LXor; op++ {
		operators[op][datatype.KindBool] = operators[op][datatype.KindUint8]
	}
}
