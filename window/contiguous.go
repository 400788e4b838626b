package window

import (
	"unsafe"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
	rmasync "github.com/rma/rma/sync"
)

// The short path of contiguous data and mapped memory, for what inline.go does not take. It
// leaves all else, errors included, to those of burst.go and typed.go, and then to the
// general one.

// reach returns a direct target, or else nil.
func (w *core) reach(target int) *near {
	if uint(target) < uint(len(w.direct)) {
		return w.direct[target]
	}
	return nil
}

func (w *core) isOpen(n *near) bool    { return w.epoch.Probed(n.access).Open() }
func (w *core) isPassive(n *near) bool { return w.epoch.Probed(n.access).Passive() }

// applies reports whether op can take the short path on elements of this type.
func (e *element) applies(op datatype.Op) bool { return e.operators>>op&1 != 0 }

// markWritten precedes a store through n.mem.
func (n *near) markWritten() {
	if !n.has(mustOrder) {
		n.duties.Or(mustOrder)
		n.wordsToPut.Store(n.wordsToGet)
	}
}

// admit returns the target of a call without attributes, if that is direct, is in an epoch
// and has size bytes at element disp. Otherwise it returns nil.
func (v *view) admit(target, disp, size int) *near {
	switch n := v.reach(target); {
	case n == nil, uint(disp) > uint(v.maxDisp), disp*v.size+size > len(n.mem):
	case v.isOpen(n), v.epoch.Use():
		return n
	}
	return nil
}

// applyContiguous applies a call without attributes to a direct target, and reports whether
// it has.
func (v *view) applyContiguous(c call, source, result []byte) bool {
	switch c.kind {
	case stats.Put:
		n := v.admit(c.target, c.disp, len(source))
		if n != nil {
			n.store(c.disp*v.size, source)
		}
		return n != nil
	case stats.Get:
		n := v.admit(c.target, c.disp, len(result))
		if n != nil {
			n.load(c.disp*v.size, result)
		}
		return n != nil
	case stats.Accumulate:
		return len(source) > 0 && v.reduce(unsafe.Pointer(&source[0]), nil, len(source), c.target, c.disp, c.op)
	}
	return len(source) > 0 && len(source) == len(result) &&
		v.reduce(unsafe.Pointer(&source[0]), unsafe.Pointer(&result[0]), len(source), c.target, c.disp, c.op)
}

func (v *view) put(src unsafe.Pointer, count, target, disp int, attrs []Attr) error {
	c, from := call{stats.Put, 0, target, disp}, memory.At(src, count*v.size)
	var done bool
	switch {
	case len(attrs) > 0:
		done = len(attrs) == 2 && v.copyAlike(stats.Put, from, target, disp, (*[2]Attr)(attrs)) || v.applyTyped(c, from, attrs)
	case v.reach(target) == nil:
		done = v.batch(c, src, nil, len(from))
	default:
		done = v.applyContiguous(c, from, nil)
	}
	if done {
		return nil
	}
	return v.general("Put", c, from, nil, attrs)
}

func (n *near) store(at int, from []byte) {
	if n.markWritten(); len(from) == 8 {
		*memory.Word(n.mem, at) = *memory.Word(from, 0)
	} else {
		pack.Deliver(memory.Within(n.mem, at, len(from)), from)
	}
	n.counters[stats.Put].Add(len(from))
}

func (n *near) load(at int, to []byte) {
	pack.Deliver(to, memory.Within(n.mem, at, len(to)))
	n.counters[stats.Get].Add(len(to))
}

func (v *view) get(dst unsafe.Pointer, count, target, disp int, attrs []Attr) error {
	c, to := call{stats.Get, 0, target, disp}, memory.At(dst, count*v.size)
	var done bool
	switch {
	case len(attrs) > 0:
		done = len(attrs) == 2 && v.copyAlike(stats.Get, to, target, disp, (*[2]Attr)(attrs)) || v.applyTyped(c, to, attrs)
	case v.reach(target) == nil:
		done = v.batch(c, nil, dst, len(to))
	default:
		done = v.applyContiguous(c, nil, to)
	}
	if done {
		return nil
	}
	return v.general("Get", c, nil, to, attrs)
}

func (v *view) putNotify(src unsafe.Pointer, count, target, disp, slot int, attrs []Attr) error {
	from := memory.At(src, count*v.size)
	if len(attrs) == 0 && v.reach(target) != nil && uint(slot) < uint(v.targets[target].slots) {
		if n := v.admit(target, disp, len(from)); n != nil {
			n.store(disp*v.size, from)
			v.notify(n, slot)
			return nil
		}
	}
	o := operation{kind: stats.Put, target: target}
	o.source.Mem, o.slot, o.notifies = from, slot, true
	return v.failed("PutNotify", v.start(&o, &v.element, disp, attrs))
}

// reduce applies a short accumulate of size > 0 bytes to a direct target, and reports
// whether it has. It fetches unless old is nil.
func (v *view) reduce(src, old unsafe.Pointer, size, target, disp int, op datatype.Op) bool {
	if uint(target) >= uint(len(v.direct)) || v.direct[target] == nil {
		return false
	}
	n, at := v.direct[target], disp*v.size
	address := n.address + uint64(at)
	stripe := n.stripes.Of(address)
	switch {
	case !v.applies(op), !v.isOpen(n), uint(disp) > uint(v.maxDisp), at+size > len(n.mem), !n.has(mustOrder):
		return false
	case rmasync.InOneStripe(address, size) && stripe.TryLock(n.holder):
	case size > maxHeld, n.stripes.Lock(rmasync.StripesOf(address, size), v.engine, false) != nil:
		return false
	default:
		stripe = nil
	}
	sizes := &n.counters[stats.Accumulate]
	if old != nil {
		sizes = &n.counters[stats.GetAccumulate]
	}
	// A word may be here only for want of a shard in the caller's frame.
	if counts := sizes.Shard(); size != 8 && counts != nil && counts.Mine() {
		counts.Add(size)
	} else {
		sizes.Add(size)
	}
	if old == nil {
		pack.Apply(memory.Within(n.mem, at, size), memory.At(src, size), op, v.plain)
	} else {
		pack.FetchApply(memory.At(old, size), memory.Within(n.mem, at, size), memory.At(src, size), op, v.plain)
	}
	if stripe != nil {
		stripe.Unlock()
	} else {
		n.stripes.Unlock(rmasync.StripesOf(address, size))
	}
	return true
}

func (v *view) accumulate(src unsafe.Pointer, count, target, disp int, op datatype.Op, attrs []Attr) error {
	c, from := call{stats.Accumulate, op, target, disp}, memory.At(src, count*v.size)
	if len(attrs) == 0 && v.reach(target) == nil && v.reduces(op) && v.batch(c, src, nil, len(from)) || len(attrs) > 0 && v.applyTyped(c, from, attrs) {
		return nil
	}
	return v.general("Accumulate", c, from, nil, attrs)
}

func (v *view) getAccumulate(src, result unsafe.Pointer, count, fetched, target, disp int, op datatype.Op, attrs []Attr) error {
	c, from, to := call{stats.GetAccumulate, op, target, disp}, memory.At(src, count*v.size), memory.At(result, fetched*v.size)
	if len(attrs) == 0 && count == fetched && v.reach(target) == nil && v.reduces(op) && v.batch(c, src, result, len(to)) {
		return nil
	}
	return v.general("GetAccumulate", c, from, to, attrs)
}

// general takes a call down the general path.
func (v *view) general(name string, c call, source, result []byte, attrs []Attr) error {
	o := operation{kind: c.kind, op: c.op, target: c.target}
	o.source.Mem, o.result.Mem = source, result
	return v.failed(name, v.start(&o, &v.element, c.disp, attrs))
}
