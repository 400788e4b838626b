package window

import (
	"context"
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
	from := memory.BytesOf(&v)
	if n := w.reach(target); len(attrs) == 0 && w.allows(n, disp, len(from), len(from)) {
		n.markWritten()
		copy(memory.Within(n.mem, disp*len(from), len(from)), from)
		if h := &n.counters[stats.Put]; !h.TryAdd(len(from)) {
			h.Add(len(from))
		}
		return nil
	}
	if len(attrs) == 0 && w.batch(call{stats.Put, 0, target, disp}, &w.element, from, nil) != nil {
		return nil
	}
	return w.byValue("PutValue", &w.element, call{stats.Put, 0, target, disp}, from, nil, attrs)
}

// GetValue is [Win.Get] of one element, and returns once it has arrived. It is not
// atomic: to read what others accumulate into, use FetchAndOp with NoOp.
func (w *Win[T]) GetValue(target, disp int, attrs ...Attr) (v T, err error) {
	to := memory.BytesOf(&v)
	if n := w.reach(target); len(attrs) == 0 && w.allows(n, disp, len(to), len(to)) && w.alive() {
		w.look(n)
		copy(to, memory.Within(n.mem, disp*len(to), len(to)))
		if h := &n.counters[stats.Get]; !h.TryAdd(len(to)) {
			h.Add(len(to))
		}
		return v, nil
	}
	err = w.byValue("GetValue", &w.element, call{stats.Get, 0, target, disp}, nil, to, attrs)
	return v, err
}

// FetchAndOp is [Win.GetAccumulate] of one element, and returns once the old value
// has arrived. See MPI-3.1 §11.3.4.
func (w *Win[T]) FetchAndOp(v T, target, disp int, op datatype.Op, attrs ...Attr) (old T, err error) {
	from, to := memory.BytesOf(&v), memory.BytesOf(&old)
	if n := w.reach(target); len(attrs) == 0 && w.applies(op) && w.allows(n, disp, len(to), len(to)) && w.alive() {
		w.look(n)
		if stripe := n.tryLock(disp*len(to), len(to)); stripe != nil {
			n.markWritten()
			element := memory.Within(n.mem, disp*len(to), len(to))
			copy(to, element)
			pack.Apply(element, from, op, w.plain)
			stripe.Unlock()
			if h := &n.counters[stats.GetAccumulate]; !h.TryAdd(len(to)) {
				h.Add(len(to))
			}
			return old, nil
		}
	}
	err = w.byValue("FetchAndOp", &w.element, call{stats.GetAccumulate, op, target, disp}, from, to, attrs)
	return old, err
}

// CompareAndSwap stores swap at the target if the bits there equal those of compare,
// and returns what was there once that has arrived. T must be a scalar of up to 8
// bytes. It is atomic and ordered like [Win.Accumulate]. See MPI-3.1 §11.3.4.
func (w *Win[T]) CompareAndSwap(compare, swap T, target, disp int, attrs ...Attr) (old T, err error) {
	to := memory.BytesOf(&old)
	if n := w.reach(target); len(attrs) == 0 && w.scalar && w.allows(n, disp, len(to), len(to)) && w.alive() {
		w.look(n)
		if stripe := n.tryLock(disp*len(to), len(to)); stripe != nil {
			n.markWritten()
			element := memory.Within(n.mem, disp*len(to), len(to))
			if copy(to, element); word(to) == word(memory.BytesOf(&compare)) {
				copy(element, memory.BytesOf(&swap))
			}
			stripe.Unlock()
			if h := &n.counters[stats.CompareAndSwap]; !h.TryAdd(len(to)) {
				h.Add(len(to))
			}
			return old, nil
		}
	}
	words := [2]uint64{word(memory.BytesOf(&compare)), word(memory.BytesOf(&swap))}
	err = w.byValue("CompareAndSwap", &w.element, call{stats.CompareAndSwap, 0, target, disp}, memory.BytesOf(&words), to, attrs)
	return old, err
}

// scratch holds values while the engine, which may not point into a stack, has them.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

// byValue runs an operation with copies of source and result, and waits for any
// result. The source of a compare-and-swap is its two words.
func (w *core) byValue(name string, e *element, c call, source, result []byte, attrs []Attr) (err error) {
	space := scratch.Get().(*[]byte)
	if len(*space) < len(source)+len(result) {
		*space = make([]byte, len(source)+len(result))
	}
	fetched, copied := (*space)[:len(result)], (*space)[len(result):][:len(source)]
	clear(fetched)
	var ch *channel
	if len(attrs) == 0 && result != nil && (c.kind == stats.Get || c.kind == stats.CompareAndSwap && e.scalar || e.reduces(c.op, source, result)) {
		ch = w.batch(c, e, source, fetched)
	}
	if ch != nil {
		err = ch.awaitFetched()
	} else {
		copy(copied, source)
		err = w.startByValue(e, c, copied, fetched, attrs)
	}
	if err != nil {
		return w.wrap(name, err) // space is dropped, in case a transport still has it
	}
	copy(result, fetched)
	scratch.Put(space)
	return nil
}

func (ch *channel) awaitFetched() error {
	ch.window.engine.Lock()
	err := ch.awaitAnswer(ch.fetched, stats.Flush)
	if err == nil {
		err = ch.takeRefusal()
	}
	ch.window.engine.Unlock()
	return err
}

func (w *core) startByValue(e *element, c call, source, result []byte, attrs []Attr) error {
	o := operation{kind: c.kind, op: c.op, target: c.target, byValue: true, awaited: len(result) > 0}
	if o.source.Mem, o.result.Mem = source, result; o.kind == stats.CompareAndSwap {
		o.compare, o.swap, o.source.Mem = word(source[:8]), word(source[8:]), nil
	}
	if err := w.start(&o, e, c.disp, attrs); err != nil || !o.awaited || c.target == NoRank {
		return err
	}
	return either(w.await(context.Background(), o.done), w.engine.Err())
}

func (w *core) alive() bool { return w.engine.Err() == nil }

// look precedes a call that a program may repeat until a peer changes n's memory or
// lock. If that takes a message, the loop must not keep it from being served.
func (w *core) look(n *near) {
	if n.watched {
		w.assistNowAndThen()
	}
}

//go:noinline
func (w *core) assistNowAndThen() {
	const every = 16
	calls := w.calls.Load() + 1
	if memory.StoreRelease(&w.calls, calls); calls%every == 0 {
		w.engine.Assist()
	}
}
