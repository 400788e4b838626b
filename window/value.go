package window

import (
	"context"
	"sync"
	"unsafe"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	rmasync "github.com/rma/rma/sync"
)

// The by-value forms allocate nothing. Those that fetch also report a failed job,
// so that a loop that polls a dead rank's memory ends.

func (v *view) putValue(value unsafe.Pointer, target, disp int, attrs []Attr) error {
	c, from := call{stats.Put, 0, target, disp}, memory.At(value, v.size)
	if len(attrs) == 0 && (v.applyContiguous(c, from, nil) || v.batch(c, value, nil, len(from))) {
		return nil
	}
	return v.byValue("PutValue", c, from, nil, attrs)
}

func (v *view) getValue(value unsafe.Pointer, target, disp int, attrs []Attr) error {
	c, to := call{stats.Get, 0, target, disp}, memory.At(value, v.size)
	if len(attrs) == 0 && !v.engine.Failed() && v.applyContiguous(c, nil, to) {
		v.look(v.direct[target])
		return nil
	}
	return v.byValue("GetValue", c, nil, to, attrs)
}

func (v *view) fetchAndOp(value, old unsafe.Pointer, target, disp int, op datatype.Op, attrs []Attr) error {
	if len(attrs) == 0 && !v.engine.Failed() && v.reduce(value, old, v.size, target, disp, op) {
		v.look(v.direct[target])
		return nil
	}
	return v.byValue("FetchAndOp", call{stats.GetAccumulate, op, target, disp}, memory.At(value, v.size), memory.At(old, v.size), attrs)
}

func (v *view) compareAndSwap(compare, swap, old unsafe.Pointer, target, disp int, attrs []Attr) error {
	words, to := [2]uint64{word(memory.At(compare, v.size)), word(memory.At(swap, v.size))}, memory.At(old, v.size)
	if len(attrs) == 0 && v.scalar && !v.engine.Failed() {
		if n := v.admit(target, disp, v.size); n != nil {
			v.look(n)
			held := rmasync.StripesOf(n.address+uint64(disp*v.size), v.size)
			if err := n.stripes.Lock(held, v.engine, false); err != nil {
				return v.wrap("CompareAndSwap", err)
			}
			n.markWritten()
			compareAndSwap(to, memory.Within(n.mem, disp*v.size, v.size), words[0], words[1])
			n.stripes.Unlock(held)
			n.counters[stats.CompareAndSwap].Add(v.size)
			return nil
		}
	}
	return v.byValue("CompareAndSwap", call{stats.CompareAndSwap, 0, target, disp}, memory.BytesOf(&words), to, attrs)
}

// scratch holds values while the engine, which may not point into a stack, has them.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

// byValue runs an operation with copies of source and result, and waits for any
// result. The source of a compare-and-swap is its two words.
func (v *view) byValue(name string, c call, source, result []byte, attrs []Attr) error {
	suits := c.kind == stats.Get || c.kind == stats.CompareAndSwap && v.scalar || c.kind == stats.GetAccumulate && v.reduces(c.op)
	if suits && len(attrs) == 0 && len(result) <= maxValue && v.reach(c.target) == nil {
		if done, err := v.fetchByMessage(c, source, result); done {
			return v.failed(name, err)
		}
	}
	space := scratch.Get().(*[]byte)
	if len(*space) < len(source)+len(result) {
		*space = make([]byte, len(source)+len(result))
	}
	fetched, copied := (*space)[:len(result)], (*space)[len(result):][:len(source)]
	clear(fetched)
	copy(copied, source)
	if err := v.startByValue(&v.element, c, copied, fetched, attrs); err != nil {
		return v.wrap(name, err) // space is dropped, in case a transport still has it
	}
	copy(result, fetched)
	scratch.Put(space)
	return nil
}

// fetchByMessage is the short path of byValue, and reports whether it has issued c.
func (v *view) fetchByMessage(c call, source, result []byte) (issued bool, err error) {
	v.engine.Lock()
	spare := &v.service.spareValues
	if len(*spare) == 0 {
		*spare = append(*spare, new([maxValue]byte))
	}
	space := (*spare)[len(*spare)-1]
	ch := v.join(c, unsafe.Pointer(unsafe.SliceData(source)), unsafe.Pointer(space), len(result))
	if ch != nil {
		*spare = (*spare)[:len(*spare)-1]
		if err = ch.awaitAnswer(ch.fetched, stats.Flush); err == nil {
			*spare, err = append(*spare, space), ch.takeRefusal()
		}
		if err == nil {
			move(result, space[:len(result)])
		}
	}
	v.engine.Unlock()
	return ch != nil, err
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

// look is part of a call that a program may repeat until a peer changes n's memory or
// lock. If that takes a message, the loop must not keep it from being served.
func (w *core) look(n *near) {
	if n.has(mustAssist) {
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
