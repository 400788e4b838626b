package window

import (
	"encoding/binary"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
	rmasync "github.com/rma/rma/sync"
)

// Operations on mapped memory are complete when they return, but for the barrier
// that makes their stores visible.

// apply performs o on span, the target's extent, which its owner has at address.
func (w *core) apply(o *operation, n *near, span []byte, address uint64) error {
	var target pack.Buffer
	if target.Mem = span; o.layout != nil {
		lb, _ := o.layout.TrueExtent()
		target.Base, target.Type = -lb, o.layout
	}
	if o.writes() {
		n.markWritten()
	}
	switch {
	case o.size == 0:
	case o.kind == stats.Put && o.layout == nil && o.source.Type == nil:
		pack.Deliver(span, o.source.Mem)
	case o.kind == stats.Put:
		pack.Transfer(&target, &o.source, 0, o.size, datatype.Replace, o.elem)
	case o.kind == stats.Get:
		pack.Transfer(&o.result, &target, 0, o.size, datatype.Replace, o.elem)
	default:
		if err := w.applyAtomically(o, n.stripes, &target, address); err != nil {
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
	rmasync.Raise(&n.control.Notifications[slot])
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

func (w *core) applyAtomically(o *operation, stripes *rmasync.Stripes, target *pack.Buffer, address uint64) error {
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
			pack.Transfer(target, &o.source, at, n, o.op, o.elem)
		case !o.writes():
			o.result.CopyFrom(*target, at, n)
		case o.layout == nil && o.source.Type == nil && o.result.Type == nil:
			pack.FetchApply(o.result.Mem[at:][:n], target.Mem[at:][:n], o.source.Mem[at:][:n], o.op, o.elem)
		default:
			o.result.CopyFrom(*target, at, n)
			pack.Transfer(target, &o.source, at, n, o.op, o.elem)
		}
		stripes.Unlock(held)
		at += n
	}
	return nil
}

// stripesOf covers n > 0 bytes of b's stream from at, where b.Mem is at address.
func stripesOf(b *pack.Buffer, address uint64, at, n int) rmasync.StripeSet {
	if b.Type != nil {
		return rmasync.StripesOf(address, len(b.Mem))
	}
	return rmasync.StripesOf(address+uint64(at), n)
}

// word widens a scalar of 1, 2, 4 or 8 bytes. Of anything else, which is refused later, it
// takes the first byte.
func word(scalar []byte) uint64 {
	switch len(scalar) {
	case 8:
		return binary.NativeEndian.Uint64(scalar)
	case 4:
		return uint64(binary.NativeEndian.Uint32(scalar))
	case 2:
		return uint64(binary.NativeEndian.Uint16(scalar))
	}
	return uint64(scalar[0])
}

// setWord is the reverse of word.
func setWord(scalar []byte, v uint64) {
	switch len(scalar) {
	case 8:
		binary.NativeEndian.PutUint64(scalar, v)
	case 4:
		binary.NativeEndian.PutUint32(scalar, uint32(v))
	case 2:
		binary.NativeEndian.PutUint16(scalar, uint16(v))
	default:
		scalar[0] = byte(v)
	}
}

// compareAndSwap needs the scalar's stripe held.
func compareAndSwap(old, scalar []byte, compare, swap uint64) {
	was := word(scalar)
	if was == compare {
		setWord(scalar, swap)
	}
	setWord(old, was)
}

// move copies between slices of one length.
func move(dst, src []byte) {
	if len(src) == 8 {
		*(*[8]byte)(dst) = [8]byte(src)
	} else {
		pack.Deliver(dst, src)
	}
}
