package pack

import (
	"unsafe"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/memory"
)

//go:generate go run -C gen .

const (
	// The scheduler cannot interrupt assembly, so a kernel gets at most
	// sliceBytes for one call. A checkpoint or another Go call follows.
	sliceBytes = 256 << 10
	// vectorBytes is the least block size for a vector kernel.
	vectorBytes = 32
	// alignBytes is the block size from which aligning the stores pays.
	alignBytes = 2048
	cacheLine  = 64
	// A copy of farCount blocks that are farStride apart on both sides waits for
	// the cache, and measures faster if it is unrolled less.
	farCount, farStride = 256, 256
)

// A kernel applies an operator to count > 0 blocks of size > 0 bytes. On each
// side block i is at offsets[i], or if offsets is nil, at i*stride.
type kernel func(dst, src unsafe.Pointer, size, count, dstStride, srcStride int, dstOffsets, srcOffsets *int)

// A listKernel applies an operator to count > 0 blocks whose sizes are the steps
// of starts. On each side block i is at offsets[i]+bias.
type listKernel func(dst, src unsafe.Pointer, starts *int, count int, dstOffsets, srcOffsets *int, dstBias, srcBias int)

// A fetchKernel reduces one block, and stores what dst held in old. It reads
// each part of src before it writes that part of old.
type fetchKernel func(old, dst, src unsafe.Pointer, size int)

// loops are the plain Go kernels of a reduction.
type loops struct {
	one, few, many kernel // for blocks of one element, of two or three, and of any number
	single         func(dst, src unsafe.Pointer)
	list           listKernel // may be nil
}

// An operator is an Op on one Kind.
type operator struct {
	size int // of an element
	loops
	vector kernel      // many, unless the machine has better
	fetch  fetchKernel // nil unless the machine has one
}

// A reduction names the vector kernels of one operator.
type reduction struct {
	op     datatype.Op
	kind   datatype.Kind
	vector kernel
	fetch  fetchKernel
}

var (
	// operators has nil where an Op is not defined.
	operators [datatype.NumOps][datatype.NumKinds]*operator
	// copier stands for Replace and NoOp. Its kernels are in copyKernels.
	copier = operator{size: 1}
	// copyKernels go by block size. The last serves all larger blocks.
	copyKernels [66]kernel
	// active is the instruction set in use.
	active instructionSet
)

func init() {
	sets := instructionSets()
	use(sets[len(sets)-1])
}

// Kernels names the instruction set that was chosen for this machine and
// build: "AVX-512", "AVX2", "NEON" or "Go".
func Kernels() string { return active.String() }

// use fills in the kernel tables.
func use(set instructionSet) {
	active = set
	installScalar()
	for _, r := range set.install() {
		o := operators[r.op][r.kind]
		o.vector, o.fetch = r.vector, r.fetch
	}
}

// operatorFor panics unless op is defined on k.
func operatorFor(op datatype.Op, k datatype.Kind) *operator {
	if op >= datatype.NumOps || k >= datatype.NumKinds || operators[op][k] == nil {
		panic(undefined{op, k})
	}
	return operators[op][k]
}

// undefined is the error of op.Check(k), made only if someone asks.
type undefined struct {
	op datatype.Op
	k  datatype.Kind
}

func (u undefined) Unwrap() error { return u.op.Check(u.k) }
func (u undefined) Error() string { return "pack: " + u.Unwrap().Error() }

func (o *operator) kernelFor(size int) kernel {
	switch {
	case o == &copier:
		return copyKernels[min(size, len(copyKernels)-1)]
	case size == o.size:
		return o.one
	case size >= vectorBytes:
		return o.vector
	case size <= 3*o.size:
		return o.few
	}
	return o.many
}

// kernelForRows is kernelFor a series that has count blocks in all.
func (o *operator) kernelForRows(dst, src rows, size, count int) kernel {
	if size >= longRow && o == &copier && dst.offsets == nil && src.offsets == nil {
		if k := rowKernel(size, count, dst.stride); k != nil {
			return k
		}
	}
	return o.kernelFor(size)
}

// longBlock is the size from which each block is worth a call of its own.
func (o *operator) longBlock() int {
	if o == &copier {
		return 8 << 10
	}
	return alignBytes
}

// blocks applies o to count > 0 blocks of size bytes.
func (o *operator) blocks(dst, src rows, size, count int) {
	switch {
	case size >= o.longBlock():
		for i := range count {
			o.block(dst.part(i), src.part(i), size)
		}
	case size*count > sliceBytes:
		for i, step := 0, sliceBytes/size; i < count; i += step {
			o.blocks(dst.from(i), src.from(i), size, min(step, count-i))
		}
	default:
		o.kernelForRows(dst, src, size, count)(dst.first, src.first, size, count, dst.stride, src.stride, dst.offsets, src.offsets)
	}
}

// block applies o to one block of size > 0 bytes.
func (o *operator) block(dst, src unsafe.Pointer, size int) {
	switch {
	case o == &copier:
		Move(bytesAt(dst, size), bytesAt(src, size))
	case size < alignBytes:
		o.kernelFor(size)(dst, src, size, 1, 0, 0, nil, nil)
	default:
		o.reduceLong(nil, dst, src, size)
	}
}

// reduceLong reduces one long block, fetching into old unless that is nil. It
// cuts the block where dst is aligned, and into slices.
func (o *operator) reduceLong(old, dst, src unsafe.Pointer, size int) {
	n := int(-uintptr(dst) % cacheLine)
	if n != 0 && n%o.size != 0 {
		n = 0
	}
	for done := 0; done < size; done, n = done+n, 0 {
		if n == 0 {
			if n = size - done; n > sliceBytes {
				n = sliceBytes / (cacheLine * o.size) * (cacheLine * o.size)
			}
		}
		if old == nil {
			o.vector(unsafe.Add(dst, done), unsafe.Add(src, done), n, 1, 0, 0, nil, nil)
		} else {
			o.fetch(unsafe.Add(old, done), unsafe.Add(dst, done), unsafe.Add(src, done), n)
		}
		checkpoint()
	}
}

// checkpoint lets the scheduler and the collector stop this goroutine. They do
// it in the stack check of a function that calls another.
//
//go:noinline
func checkpoint() { nothing() }

//go:noinline
func nothing() {}

// start returns the address of b, hidden.
func start(b []byte) unsafe.Pointer { return memory.Hide(unsafe.Pointer(unsafe.SliceData(b))) }

func bytesAt(p unsafe.Pointer, n int) []byte { return unsafe.Slice((*byte)(p), n) }
