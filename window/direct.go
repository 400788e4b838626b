package window

import (
	"encoding/binary"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
	rmasync "github.com/rma/rma/sync"
)

// Operations on mapped memory are complete when they return. Each ends by counting
// itself with an atomic add, which on some processors is also the barrier that
// Flush needs.

// apply performs o on span, the target's extent, which its owner has at address.
func (w *core) apply(o *operation, n *near, span []byte, address uint64) error {
	target := o.within(span)
	switch {
	case o.size == 0:
	case o.kind == stats.Put:
		target.CopyFrom(o.source, 0, o.size)
	case o.kind == stats.Get:
		o.result.CopyFrom(target, 0, o.size)
	default:
		if err := w.applyAtomically(o, n.stripes, target, address); err != nil {
			return err
		}
	}
	n.counters[o.kind].Add(o.size)
	if o.notifies {
		w.notify(n, o.slot)
	}
	return nil
}

func (w *core) notify(n *near, slot int) {
	n.control.Notifications[slot].Add(1)
	w.nudge(n)
}

// maxHeld bounds the bytes that an accumulate handles in one hold of its stripes.
const maxHeld = 128 << 10

// piece trims n bytes of the stream, from at, to whole elements within it.
func (o *operation) piece(at, n int) int {
	if n >= o.size-at {
		return o.size - at
	}
	return o.model.ElementStart(at+n) - at
}

func (w *core) applyAtomically(o *operation, stripes *rmasync.Stripes, target pack.Buffer, address uint64) error {
	for at := 0; at < o.size; {
		n := o.piece(at, maxHeld)
		held := stripesOf(target, address, at, n)
		if err := stripes.Lock(held, w.engine, false); err != nil {
			return err
		}
		switch {
		case o.kind == stats.CompareAndSwap:
			compareAndSwap(o.result.Mem, target.Mem, o.compare, o.swap)
		case o.kind == stats.Accumulate:
			target.ReduceFrom(o.source, at, n, o.op, o.elem)
		case !o.writes():
			o.result.CopyFrom(target, at, n)
		case o.layout == nil && o.source.Type == nil && o.result.Type == nil:
			pack.FetchApply(o.result.Mem[at:][:n], target.Mem[at:][:n], o.source.Mem[at:][:n], o.op, o.elem)
		default:
			o.result.CopyFrom(target, at, n)
			target.ReduceFrom(o.source, at, n, o.op, o.elem)
		}
		stripes.Unlock(held)
		at += n
	}
	return nil
}

// stripesOf covers n > 0 bytes of b's stream from at, where b.Mem is at address.
func stripesOf(b pack.Buffer, address uint64, at, n int) rmasync.StripeSet {
	if b.Type != nil {
		return rmasync.StripesOf(address, len(b.Mem))
	}
	return rmasync.StripesOf(address+uint64(at), n)
}

// word widens a scalar of up to 8 bytes.
func word(scalar []byte) uint64 {
	if len(scalar) == 8 {
		return binary.NativeEndian.Uint64(scalar)
	}
	var wide [8]byte
	copy(wide[:], scalar)
	return binary.NativeEndian.Uint64(wide[:])
}

// setWord is the reverse of word.
func setWord(scalar []byte, v uint64) {
	if len(scalar) == 8 {
		binary.NativeEndian.PutUint64(scalar, v)
		return
	}
	var wide [8]byte
	binary.NativeEndian.PutUint64(wide[:], v)
	copy(scalar, wide[:])
}

// compareAndSwap needs the scalar's stripe held.
func compareAndSwap(old, scalar []byte, compare, swap uint64) {
	was := word(scalar)
	if was == compare {
		setWord(scalar, swap)
	}
	setWord(old, was)
}

// span returns count elements at disp of a direct target in an open epoch. It
// returns a nil target for anything else, which is left to the general path.
func (w *Win[T]) span(target, disp, count int) (*near, []byte) {
	size := memory.SizeOf[T]()
	if uint(target) < uint(len(w.direct)) {
		n := w.direct[target]
		if n != nil && w.epoch.Access(target).Open() && uint(disp)|uint(count*size) < 1<<30 && (disp+count)*size <= len(n.mem) {
			return n, n.mem[disp*size:][:count*size]
		}
	}
	return nil, nil
}

// lockSpan takes the one stripe of an accumulate's span. It returns nil if the
// general path must handle the operation.
func (w *core) lockSpan(n *near, span []byte) *rmasync.Stripe {
	if n == nil || len(span) == 0 || w.config.integerAtomics {
		return nil
	}
	return n.stripes.TryLock(n.address+memory.Address(span)-memory.Address(n.mem), len(span), w.engine.Rank)
}

// applies reports whether op can take the short path on elements of this type.
func (e *element) applies(op datatype.Op) bool { return e.operators>>op&1 != 0 }

func count(h *stats.Histogram, n int) {
	if h.AddSmall(n) {
		h.AddMany(0, 0)
	}
}

// move copies between slices of one length.
func move(dst, src []byte) {
	if len(src) == 8 {
		*(*[8]byte)(dst) = [8]byte(src)
	} else {
		pack.Move(dst, src)
	}
}
