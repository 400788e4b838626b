package window

import (
	"unsafe"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/stats"
)

// These methods try the path of inline.go, and then drop the type parameter. They pass a
// slice as its first element and its length, which keeps the arguments in registers.

// Put starts copying src to element disp of target's window. It needs an epoch
// that covers target. Leave src unchanged until the put is locally complete.
// See MPI-3.1 §11.3.1.
func (w *Win[T]) Put(src []T, target, disp int, attrs ...Attr) error {
	return inlinedCall(func() error {
		from, unit := unsafe.Pointer(unsafe.SliceData(src)), int(unsafe.Sizeof(src[0]))
		return w.putDirect(from, len(src)*unit, unit, target, disp, attrs, func() error {
			return w.put(from, len(src), target, disp, attrs)
		})
	})
}

// Get starts copying from element disp of target's window into dst. It needs an
// epoch that covers target. Leave dst alone until the get is locally complete.
// See MPI-3.1 §11.3.2.
func (w *Win[T]) Get(dst []T, target, disp int, attrs ...Attr) error {
	return inlinedCall(func() error {
		to, unit := unsafe.Pointer(unsafe.SliceData(dst)), int(unsafe.Sizeof(dst[0]))
		return w.getDirect(to, len(dst)*unit, unit, target, disp, 0, attrs, func() error {
			return w.get(to, len(dst), target, disp, attrs)
		})
	})
}

// PutNotify is Put with [Notify](slot). The target waits with [Win.WaitNotify].
func (w *Win[T]) PutNotify(src []T, target, disp, slot int, attrs ...Attr) error {
	return w.putNotify(unsafe.Pointer(unsafe.SliceData(src)), len(src), target, disp, slot, attrs)
}

// Accumulate is Put that combines src with the target's elements by op. It is atomic
// for each element against all other accumulates, and ordered with those from this
// rank to that target. See MPI-3.1 §11.3.4.
func (w *Win[T]) Accumulate(src []T, target, disp int, op datatype.Op, attrs ...Attr) error {
	return inlinedCall(func() error {
		from, suits := unsafe.Pointer(unsafe.SliceData(src)), unsafe.Sizeof(src[0]) == 8 && len(src) == 1 && op == datatype.Sum && len(attrs) == 0
		return w.updateWord(stats.Accumulate, suits, nil, from, nil, target, disp, func() error {
			if len(src) > 0 && len(attrs) == 0 && w.reduce(from, nil, len(src)*int(unsafe.Sizeof(src[0])), target, disp, op) {
				return nil
			}
			return w.accumulate(from, len(src), target, disp, op, attrs)
		})
	})
}

// GetAccumulate is Accumulate that also fetches the target's earlier elements into
// result, which must not overlap src. Under NoOp it is an atomic read, and src is
// ignored. See MPI-3.1 §11.3.4.
func (w *Win[T]) GetAccumulate(src, result []T, target, disp int, op datatype.Op, attrs ...Attr) error {
	return inlinedCall(func() error {
		from, to := unsafe.Pointer(unsafe.SliceData(src)), unsafe.Pointer(unsafe.SliceData(result))
		suits := unsafe.Sizeof(src[0]) == 8 && len(src) == 1 && len(result) == 1 && op == datatype.Sum && len(attrs) == 0
		return w.updateWord(stats.GetAccumulate, suits, nil, from, to, target, disp, func() error {
			if len(src) > 0 && len(src) == len(result) && len(attrs) == 0 && w.reduce(from, to, len(src)*int(unsafe.Sizeof(src[0])), target, disp, op) {
				return nil
			}
			return w.getAccumulate(from, to, len(src), len(result), target, disp, op, attrs)
		})
	})
}

// PutValue is [Win.Put] of one element.
func (w *Win[T]) PutValue(v T, target, disp int, attrs ...Attr) error {
	return inlinedCall(func() error {
		from, unit := unsafe.Pointer(&v), int(unsafe.Sizeof(v))
		return w.putDirect(from, unit, unit, target, disp, attrs, func() error {
			return w.putValue(from, target, disp, attrs)
		})
	})
}

// GetValue is [Win.Get] of one element, and returns once it has arrived. It is not
// atomic: to read what others accumulate into, use FetchAndOp with NoOp.
func (w *Win[T]) GetValue(target, disp int, attrs ...Attr) (v T, err error) {
	err = inlinedCall(func() error {
		to, unit := unsafe.Pointer(&v), int(unsafe.Sizeof(v))
		return w.getDirect(to, unit, unit, target, disp, mustAssist|mustFail, attrs, func() error {
			return w.getValue(to, target, disp, attrs)
		})
	})
	return v, err
}

// FetchAndOp is [Win.GetAccumulate] of one element, and returns once the old value
// has arrived. See MPI-3.1 §11.3.4.
func (w *Win[T]) FetchAndOp(v T, target, disp int, op datatype.Op, attrs ...Attr) (old T, err error) {
	err = inlinedCall(func() error {
		from, to, suits := unsafe.Pointer(&v), unsafe.Pointer(&old), unsafe.Sizeof(v) == 8 && op == datatype.Sum && len(attrs) == 0
		return w.updateWord(stats.GetAccumulate, suits, nil, from, to, target, disp, func() error {
			return w.fetchAndOp(from, to, target, disp, op, attrs)
		})
	})
	return old, err
}

// CompareAndSwap stores swap at the target if the bits there equal those of compare,
// and returns what was there once that has arrived. T must be a scalar of up to 8
// bytes. It is atomic and ordered like [Win.Accumulate]. See MPI-3.1 §11.3.4.
func (w *Win[T]) CompareAndSwap(compare, swap T, target, disp int, attrs ...Attr) (old T, err error) {
	err = inlinedCall(func() error {
		want, from, to := unsafe.Pointer(&compare), unsafe.Pointer(&swap), unsafe.Pointer(&old)
		return w.updateWord(stats.CompareAndSwap, unsafe.Sizeof(old) == 8 && len(attrs) == 0, want, from, to, target, disp, func() error {
			return w.compareAndSwap(want, from, to, target, disp, attrs)
		})
	})
	return old, err
}
