package window

import (
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
)

// Each call tries the short path for contiguous data and mapped memory, then those of
// burst.go and typed.go, and leaves all else, errors included, to the general one.

// Put starts copying src to element disp of target's window. It needs an epoch
// that covers target. Leave src unchanged until the put is locally complete.
// See MPI-3.1 §11.3.1.
func (w *Win[T]) Put(src []T, target, disp int, attrs ...Attr) error {
	from, unit := memory.Bytes(src), memory.SizeOf[T]()
	n := w.reach(target)
	if len(attrs) != 0 || !w.allows(n, disp, unit, len(from)) && (n == nil || !w.opensFence(n, disp, unit, len(from))) {
		return w.put(&w.element, from, target, disp, attrs)
	}
	n.markWritten()
	if to := memory.Within(n.mem, disp*unit, len(from)); len(from) == 8 {
		*(*[8]byte)(to) = [8]byte(from)
	} else {
		pack.Deliver(to, from)
	}
	if h := &n.counters[stats.Put]; !h.TryAdd(len(from)) {
		h.Add(len(from))
	}
	return nil
}

// Get starts copying from element disp of target's window into dst. It needs an
// epoch that covers target. Leave dst alone until the get is locally complete.
// See MPI-3.1 §11.3.2.
func (w *Win[T]) Get(dst []T, target, disp int, attrs ...Attr) error {
	to, unit := memory.Bytes(dst), memory.SizeOf[T]()
	n := w.reach(target)
	if len(attrs) != 0 || !w.allows(n, disp, unit, len(to)) && (n == nil || !w.opensFence(n, disp, unit, len(to))) {
		return w.get(&w.element, to, target, disp, attrs)
	}
	if from := memory.Within(n.mem, disp*unit, len(to)); len(to) == 8 {
		*(*[8]byte)(to) = [8]byte(from)
	} else {
		pack.Move(to, from)
	}
	if h := &n.counters[stats.Get]; !h.TryAdd(len(to)) {
		h.Add(len(to))
	}
	return nil
}

func (w *core) put(e *element, from []byte, target, disp int, attrs []Attr) error {
	if c := (call{stats.Put, 0, target, disp}); len(attrs) == 0 && w.batch(c, e, from, nil) != nil || len(attrs) > 0 && w.applyTyped(c, e, from, attrs) {
		return nil
	}
	o := operation{kind: stats.Put, target: target}
	o.source.Mem = from
	err := w.start(&o, e, disp, attrs)
	return w.failed("Put", err)
}

func (w *core) get(e *element, to []byte, target, disp int, attrs []Attr) error {
	if c := (call{stats.Get, 0, target, disp}); len(attrs) == 0 && w.batch(c, e, nil, to) != nil || len(attrs) > 0 && w.applyTyped(c, e, to, attrs) {
		return nil
	}
	o := operation{kind: stats.Get, target: target}
	o.result.Mem = to
	err := w.start(&o, e, disp, attrs)
	return w.failed("Get", err)
}

// PutNotify is Put with [Notify](slot). The target waits with [Win.WaitNotify].
func (w *Win[T]) PutNotify(src []T, target, disp, slot int, attrs ...Attr) error {
	from, unit := memory.Bytes(src), memory.SizeOf[T]()
	if n := w.reach(target); len(attrs) == 0 && w.allows(n, disp, unit, len(from)) && uint(slot) < uint(len(n.control.Notifications)) {
		n.markWritten()
		pack.Deliver(memory.Within(n.mem, disp*unit, len(from)), from)
		w.notify(n, slot)
		n.counters[stats.Put].Add(len(from))
		return nil
	}
	o := operation{kind: stats.Put, target: target}
	o.source.Mem, o.slot, o.notifies = from, slot, true
	err := w.start(&o, &w.element, disp, attrs)
	return w.failed("PutNotify", err)
}

// Accumulate is Put that combines src with the target's elements by op. It is atomic
// for each element against all other accumulates, and ordered with those from this
// rank to that target. See MPI-3.1 §11.3.4.
func (w *Win[T]) Accumulate(src []T, target, disp int, op datatype.Op, attrs ...Attr) error {
	from, unit := memory.Bytes(src), memory.SizeOf[T]()
	if n := w.reach(target); len(attrs) == 0 && len(from) > 0 && w.applies(op) && w.allows(n, disp, unit, len(from)) {
		if stripe := n.tryLock(disp*unit, len(from)); stripe != nil {
			n.markWritten()
			pack.Apply(memory.Within(n.mem, disp*unit, len(from)), from, op, w.plain)
			stripe.Unlock()
			if h := &n.counters[stats.Accumulate]; !h.TryAdd(len(from)) {
				h.Add(len(from))
			}
			return nil
		}
	}
	return w.accumulate(&w.element, stats.Accumulate, from, nil, target, disp, op, attrs)
}

// GetAccumulate is Accumulate that also fetches the target's earlier elements into
// result, which must not overlap src. Under NoOp it is an atomic read, and src is
// ignored. See MPI-3.1 §11.3.4.
func (w *Win[T]) GetAccumulate(src, result []T, target, disp int, op datatype.Op, attrs ...Attr) error {
	from, to, unit := memory.Bytes(src), memory.Bytes(result), memory.SizeOf[T]()
	if n := w.reach(target); len(attrs) == 0 && len(to) > 0 && len(from) == len(to) && w.applies(op) && w.allows(n, disp, unit, len(to)) {
		if stripe := n.tryLock(disp*unit, len(to)); stripe != nil {
			n.markWritten()
			pack.FetchApply(to, memory.Within(n.mem, disp*unit, len(to)), from, op, w.plain)
			stripe.Unlock()
			if h := &n.counters[stats.GetAccumulate]; !h.TryAdd(len(to)) {
				h.Add(len(to))
			}
			return nil
		}
	}
	return w.accumulate(&w.element, stats.GetAccumulate, from, to, target, disp, op, attrs)
}

func (w *core) accumulate(e *element, kind stats.Op, from, to []byte, target, disp int, op datatype.Op, attrs []Attr) error {
	c := call{kind, op, target, disp}
	if len(attrs) == 0 && e.reduces(op, from, to) && w.batch(c, e, from, to) != nil ||
		len(attrs) > 0 && kind == stats.Accumulate && w.applyTyped(c, e, from, attrs) {
		return nil
	}
	o := operation{kind: kind, op: op, target: target}
	o.source.Mem, o.result.Mem = from, to
	err := w.start(&o, e, disp, attrs)
	if kind == stats.Accumulate {
		return w.failed("Accumulate", err)
	}
	return w.failed("GetAccumulate", err)
}
