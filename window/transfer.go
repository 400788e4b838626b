package window

import (
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
)

// Each call tries the short path, for contiguous data and mapped memory, and leaves
// all else, errors included, to the general one.

// Put starts copying src to element disp of target's window. It needs an epoch
// that covers target. Leave src unchanged until the put is locally complete.
// See MPI-3.1 §11.3.1.
func (w *Win[T]) Put(src []T, target, disp int, attrs ...Attr) error {
	if n, span := w.span(target, disp, len(src)); n != nil && len(attrs) == 0 {
		move(span, memory.Bytes(src))
		count(&n.counters[stats.Put], len(span))
		return nil
	}
	return w.transfer(&w.element, stats.Put, memory.Bytes(src), target, disp, attrs)
}

// Get starts copying from element disp of target's window into dst. It needs an
// epoch that covers target. Leave dst alone until the get is locally complete.
// See MPI-3.1 §11.3.2.
func (w *Win[T]) Get(dst []T, target, disp int, attrs ...Attr) error {
	if n, span := w.span(target, disp, len(dst)); n != nil && len(attrs) == 0 {
		move(memory.Bytes(dst), span)
		count(&n.counters[stats.Get], len(span))
		return nil
	}
	return w.transfer(&w.element, stats.Get, memory.Bytes(dst), target, disp, attrs)
}

func (w *core) transfer(e *element, kind stats.Op, mem []byte, target, disp int, attrs []Attr) error {
	o, call := operation{kind: kind, target: target}, "Put"
	if kind == stats.Put {
		o.source.Mem = mem
	} else {
		o.result.Mem, call = mem, "Get"
	}
	_, err := w.start(&o, e, disp, attrs)
	return w.failed(call, err)
}

// PutNotify is Put with [Notify](slot). The target waits with [Win.WaitNotify].
func (w *Win[T]) PutNotify(src []T, target, disp, slot int, attrs ...Attr) error {
	if n, span := w.span(target, disp, len(src)); n != nil && len(attrs) == 0 && uint(slot) < uint(len(n.control.Notifications)) {
		move(span, memory.Bytes(src))
		w.notify(n, slot)
		count(&n.counters[stats.Put], len(span))
		return nil
	}
	o := operation{kind: stats.Put, target: target}
	o.source.Mem, o.slot, o.notifies = memory.Bytes(src), slot, true
	_, err := w.start(&o, &w.element, disp, attrs)
	return w.failed("PutNotify", err)
}

// Accumulate is Put that combines src with the target's elements by op. It is atomic
// for each element against all other accumulates, and ordered with those from this
// rank to that target. See MPI-3.1 §11.3.4.
func (w *Win[T]) Accumulate(src []T, target, disp int, op datatype.Op, attrs ...Attr) error {
	if len(attrs) == 0 && w.applies(op) {
		n, span := w.span(target, disp, len(src))
		if stripe := w.lockSpan(n, span); stripe != nil {
			pack.Apply(span, memory.Bytes(src), op, w.plain)
			stripe.Unlock()
			count(&n.counters[stats.Accumulate], len(span))
			return nil
		}
	}
	o := operation{kind: stats.Accumulate, op: op, target: target}
	o.source.Mem = memory.Bytes(src)
	_, err := w.start(&o, &w.element, disp, attrs)
	return w.failed("Accumulate", err)
}

// GetAccumulate is Accumulate that also fetches the target's earlier elements into
// result, which must not overlap src. Under NoOp it is an atomic read, and src is
// ignored. See MPI-3.1 §11.3.4.
func (w *Win[T]) GetAccumulate(src, result []T, target, disp int, op datatype.Op, attrs ...Attr) error {
	if len(attrs) == 0 && w.applies(op) && len(src) == len(result) {
		n, span := w.span(target, disp, len(result))
		if stripe := w.lockSpan(n, span); stripe != nil {
			pack.FetchApply(memory.Bytes(result), span, memory.Bytes(src), op, w.plain)
			stripe.Unlock()
			count(&n.counters[stats.GetAccumulate], len(span))
			return nil
		}
	}
	o := operation{kind: stats.GetAccumulate, op: op, target: target}
	o.source.Mem, o.result.Mem = memory.Bytes(src), memory.Bytes(result)
	_, err := w.start(&o, &w.element, disp, attrs)
	return w.failed("GetAccumulate", err)
}
