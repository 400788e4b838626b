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
		moveLong(dst, src)
	}
}

// Apply combines the packed elements of src into those of dst: dst = dst op src.
// The slices may have any alignment, and are either the same or distinct.
//
// Apply panics unless op is defined on k and, except under NoOp, the slices
// hold the same whole number of elements.
func Apply(dst, src []byte, op datatype.Op, k datatype.Kind) {
	if op < datatype.NumOps && k < datatype.NumKinds {
		if o, n := &operators[op][k], len(dst); o.holds(n) && len(src) == n {
			switch {
			case n == o.size:
				o.single(start(dst), start(src))
			case n < vectorBytes:
				o.many(start(dst), start(src), n, 1, 0, 0, nil, nil)
			case n < alignBytes:
				o.vector(start(dst), start(src), n, 1, 0, 0, nil, nil)
			default:
				o.reduceLong(nil, start(dst), start(src), n)
			}
			return
		}
	}
	applyRest(dst, src, op, k)
}

// holds reports whether o is a reduction, and n bytes are some of its elements.
func (o *operator) holds(n int) bool {
	mask := o.size - 1
	if o.size&mask != 0 {
		return n > 0 && n%o.size == 0
	}
	return n > 0 && n&mask == 0
}

// applyRest is Apply where there is nothing to reduce.
func applyRest(dst, src []byte, op datatype.Op, k datatype.Kind) {
	switch o := operatorFor(op, k); {
	case op == datatype.NoOp:
	case len(dst) != len(src) || len(dst) != 0 && o != &copier:
		panic(errElements)
	default:
		Move(dst, src)
	}
}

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
	case n == 8 && o.size == 8:
		saved := [8]byte(dst)
		o.single(start(dst), start(src))
		*(*[8]byte)(old) = saved
	case o.fetch == nil:
		o.fetchInSteps(old, dst, src)
	case n < alignBytes:
		o.fetch(start(old), start(dst), start(src), n)
	default:
		o.reduceLong(start(old), start(dst), start(src), n)
	}
}

// fetchInSteps is FetchApply in two passes, over pieces that stay in the cache.
func (o *operator) fetchInSteps(old, dst, src []byte) {
	// Each step is a multiple of every element size.
	const inPlace, apart = 480, 16 * 480
	var buffer [inPlace]byte
	aliased := unsafe.SliceData(old) == unsafe.SliceData(src)
	for done, n := 0, 0; done < len(dst); done += n {
		saved := buffer[:]
		if !aliased {
			saved = old[done:min(done+apart, len(old))]
		}
		n = min(len(saved), len(dst)-done)
		Move(saved[:n], dst[done:done+n])
		o.block(start(dst[done:]), start(src[done:]), n)
		if aliased {
			copy(old[done:], saved[:n])
		}
	}
}
