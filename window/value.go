package window

import (
	"sync"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
)

// The by-value forms allocate nothing. Those that fetch also report a failed job,
// so that a loop that polls a dead rank's memory ends.

// PutValue is [Win.Put] of one element.
func (w *Win[T]) PutValue(v T, target, disp int, attrs ...Attr) error {
	if n, span := w.span(target, disp, 1); n != nil && len(attrs) == 0 {
		move(span, memory.BytesOf(&v))
		count(&n.counters[stats.Put], len(span))
		return nil
	}
	o := operation{kind: stats.Put, target: target}
	return w.failed("PutValue", w.byValue(&o, &w.element, memory.BytesOf(&v), nil, disp, attrs))
}

// GetValue is [Win.Get] of one element, and returns once it has arrived. It is not
// atomic: to read what others accumulate into, use FetchAndOp with NoOp.
func (w *Win[T]) GetValue(target, disp int, attrs ...Attr) (v T, err error) {
	if n, span := w.span(target, disp, 1); n != nil && len(attrs) == 0 && w.engine.Err() == nil {
		move(memory.BytesOf(&v), span)
		count(&n.counters[stats.Get], len(span))
		return v, nil
	}
	o := operation{kind: stats.Get, target: target}
	err = w.byValue(&o, &w.element, nil, memory.BytesOf(&v), disp, attrs)
	return v, w.failed("GetValue", err)
}

// FetchAndOp is [Win.GetAccumulate] of one element, and returns once the old value
// has arrived. See MPI-3.1 §11.3.4.
func (w *Win[T]) FetchAndOp(v T, target, disp int, op datatype.Op, attrs ...Attr) (old T, err error) {
	if len(attrs) == 0 && w.applies(op) && w.engine.Err() == nil {
		n, span := w.span(target, disp, 1)
		if stripe := w.lockSpan(n, span); stripe != nil {
			move(memory.BytesOf(&old), span)
			pack.Apply(span, memory.BytesOf(&v), op, w.plain)
			stripe.Unlock()
			count(&n.counters[stats.GetAccumulate], len(span))
			return old, nil
		}
	}
	o := operation{kind: stats.GetAccumulate, op: op, target: target}
	err = w.byValue(&o, &w.element, memory.BytesOf(&v), memory.BytesOf(&old), disp, attrs)
	return old, w.failed("FetchAndOp", err)
}

// CompareAndSwap stores swap at the target if the bits there equal those of compare,
// and returns what was there once that has arrived. T must be a scalar of up to 8
// bytes. It is atomic and ordered like [Win.Accumulate]. See MPI-3.1 §11.3.4.
func (w *Win[T]) CompareAndSwap(compare, swap T, target, disp int, attrs ...Attr) (old T, err error) {
	expected, next := word(memory.BytesOf(&compare)), word(memory.BytesOf(&swap))
	if len(attrs) == 0 && w.scalar && w.engine.Err() == nil {
		n, span := w.span(target, disp, 1)
		if stripe := w.lockSpan(n, span); stripe != nil {
			compareAndSwap(memory.BytesOf(&old), span, expected, next)
			stripe.Unlock()
			count(&n.counters[stats.CompareAndSwap], len(span))
			return old, nil
		}
	}
	o := operation{kind: stats.CompareAndSwap, target: target, compare: expected, swap: next}
	err = w.byValue(&o, &w.element, nil, memory.BytesOf(&old), disp, attrs)
	return old, w.failed("CompareAndSwap", err)
}

// scratch holds values while the engine, which may not point into a stack, has them.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

// byValue runs o with copies of source and result, and waits for any result.
func (w *core) byValue(o *operation, e *element, source, result []byte, disp int, attrs []Attr) error {
	space := scratch.Get().(*[]byte)
	if len(*space) < len(source)+len(result) {
		*space = make([]byte, len(source)+len(result))
	}
	o.source.Mem, o.result.Mem = (*space)[:len(source)], (*space)[len(source):][:len(result)]
	o.byValue, o.awaited = true, result != nil
	fetched := o.result.Mem
	copy(o.source.Mem, source)
	clear(fetched)
	done, err := w.start(o, e, disp, attrs)
	if err == nil && o.awaited {
		if err = w.await(done, nil); err == nil && o.target != NoRank {
			err = w.engine.Err()
		}
	}
	if err != nil {
		return err // space is dropped, in case a transport still has it
	}
	copy(result, fetched)
	scratch.Put(space)
	return nil
}
