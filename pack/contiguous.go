package pack

import (
	"unsafe"

	"github.com/rma/rma/datatype"
)

// Move copies src to dst, which has the same length and may overlap it. It is
// Go's copy, with faster kernels for long slices.
func Move(dst, src []byte) {
	if len(dst) < longMove {
		copy(dst, src)
	} else {
		moveLong(&dst[0], &src[:len(dst)][0], len(dst))
	}
}

// Deliver is Move for memory that another core uses, and so is unlikely to be in this
// one's first cache. It overwrites whole lines without fetching them first, where the processor can.
func Deliver(dst, src []byte) {
	if len(dst) < longMove {
		copy(dst, src)
	} else {
		deliverLong(&dst[0], &src[:len(dst)][0], len(dst))
	}
}

// Stream is Move past the caches, where the processor can: its stores go straight to memory.
// They are complete before any later store.
func Stream(dst, src []byte) {
	if len(dst) < longMove {
		copy(dst, src)
	} else {
		streamLong(&dst[0], &src[:len(dst)][0], len(dst))
	}
}

// Apply combines the packed elements of src into those of dst: dst = dst op src.
// The slices may have any alignment, and are either the same or distinct.
//
// Apply panics unless op is defined on k and, except under NoOp, the slices
// hold the same whole number of elements.
func Apply(dst, src []byte, op datatype.Op, k datatype.Kind) {
	o, n := operatorFor(op, k), len(dst)
	switch {
	case op == datatype.NoOp:
	case len(src) != n:
		panic(errElements)
	case o == &copier:
		Move(dst, src)
	case n == o.size:
		o.single(start(dst), start(src))
	case !o.holds(n):
		panic(errElements)
	case n >= alignBytes:
		o.reduceLong(nil, start(dst), start(src), n)
	case n > 0:
		o.kernelFor(n)(start(dst), start(src), n, 1, 0, 0, nil, nil)
	}
}

// holds reports whether n bytes are a whole number of elements.
func (o *operator) holds(n int) bool { return (n|o.size)&(o.size-1) == 0 || n%o.size == 0 }

// FetchApply is [Apply] that also stores the previous contents of dst in old,
// which has the same length. Old may be the same slice as src, and src may be
// nil under NoOp.
func FetchApply(old, dst, src []byte, op datatype.Op, k datatype.Kind) {
	o, n := operatorFor(op, k), len(dst)
	switch {
	case len(old) != n || len(src) != n && op != datatype.NoOp:
		panic(errElements)
	case op == datatype.NoOp || n == 0:
		Move(old, dst)
	case !o.holds(n):
		panic(errElements)
	case n == 8 && o == &copier:
		*(*[8]byte)(old), *(*[8]byte)(dst) = [8]byte(dst), [8]byte(src)
	case n == 8 && o.size == 8:
		saved := [8]byte(dst)
		o.single(start(dst), start(src))
		*(*[8]byte)(old) = saved
	case o == &copier && start(old) != start(src) && n <= fetchStep:
		Move(old, dst)
		Move(dst, src)
	case o.fetch == nil:
		o.fetchInSteps(old, dst, src)
	case n < alignBytes:
		o.fetch(start(old), start(dst), start(src), n)
	default:
		o.reduceLong(start(old), start(dst), start(src), n)
	}
}

// fetchStep, and a sixteenth of it, are multiples of every element size.
const fetchStep = 16 * 480

// fetchInSteps is FetchApply in two passes, over pieces that stay in the cache.
func (o *operator) fetchInSteps(old, dst, src []byte) {
	var buffer [fetchStep / 16]byte
	aliased := unsafe.SliceData(old) == unsafe.SliceData(src)
	for done, n := 0, 0; done < len(dst); done += n {
		saved := buffer[:]
		if !aliased {
			saved = old[done:min(done+fetchStep, len(old))]
		}
		n = min(len(saved), len(dst)-done)
		Move(saved[:n], dst[done:done+n])
		o.block(start(dst[done:]), start(src[done:]), n)
		if aliased {
			copy(old[done:], saved[:n])
		}
	}
}
