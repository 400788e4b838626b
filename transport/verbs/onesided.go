package verbs

import (
	"unsafe"

	"github.com/rma/rma/internal/nic"
	"github.com/rma/rma/transport"
)

// A transfer is what remains of a segment.
type transfer struct {
	transport.Segment
	op     nic.Op // Write or Read
	signal bool   // its last request carries value
	key    uint32
	value  uint32
}

func (t *transfer) pending() bool { return len(t.Local) > 0 }

func (l *link) Write(key uint32, segments []transport.Segment) int {
	return l.startAll(nic.Write, key, segments)
}

func (l *link) Read(key uint32, segments []transport.Segment) int {
	return l.startAll(nic.Read, key, segments)
}

func (l *link) startAll(op nic.Op, key uint32, segments []transport.Segment) int {
	for i, s := range segments {
		if !l.start(&transfer{Segment: s, op: op, key: key}) {
			return i
		}
	}
	return len(segments)
}

func (l *link) WriteSignal(key uint32, segment transport.Segment, value uint32) bool {
	if l.credits == 0 || !l.start(&transfer{Segment: segment, op: nic.Write, key: key, signal: true, value: value}) {
		return false
	}
	l.credits--
	return true
}

// start takes on a whole segment, or none of it.
func (l *link) start(t *transfer) bool {
	if !l.accepting() || !l.hasSlot() {
		return false
	}
	if !t.pending() {
		if t.signal {
			l.add(nic.Request{Op: nic.Write, Key: t.key, Remote: t.Remote}, nic.Piece{})
			l.finish(t)
		}
		return true
	}
	r := l.e.regions.find(t.Local)
	if r == nil && len(t.Local) >= l.e.class.pinFrom {
		r = l.e.registerOnce(t.Local, t.op)
	}
	if r == nil {
		if !l.stage(t) {
			l.rest = *t
			l.advance()
		}
		return true
	}
	l.addTransfer(t.op, t.key, t.Remote, pieceOf(t.Local, r.LocalKey))
	l.borrows = true
	if n := len(l.chores); n > l.heldChore && l.chores[n-1].region == r {
		l.chores[n-1].request = l.last
	} else {
		r.users++
		l.addChore(chore{region: r})
	}
	l.finish(t)
	return true
}

// finish follows the last request of a transfer.
func (l *link) finish(t *transfer) {
	if t.signal {
		r := &l.chain[len(l.chain)-1]
		r.Op, r.Immediate = nic.WriteSignal, t.value
		l.Push()
	}
}

// stage moves t through pool buffers while they and slots last, and reports
// whether all of it is under way.
func (l *link) stage(t *transfer) bool {
	for filled := 0; t.pending(); filled++ {
		if filled == l.e.class.pipeline {
			l.Push()
			filled = 0
		}
		if !l.hasSlot() || !l.openStage(1) {
			return false
		}
		n := min(len(t.Local), len(l.stageRoom), l.e.maxRequest)
		part := l.stageRoom[:n]
		l.stageRoom = l.stageRoom[n:]
		l.addTransfer(t.op, t.key, t.Remote, l.stageBuffer.piece(part))
		l.tailLen += n
		if t.op == nic.Read {
			l.addChore(chore{into: t.Local[:n], from: part})
			l.borrows = true
		} else {
			copy(part, t.Local)
		}
		t.Local, t.Remote = t.Local[n:], t.Remote+uint64(n)
	}
	l.finish(t)
	return true
}

// openStage makes sure of n bytes of stageRoom. If it cannot, a completion is coming.
func (l *link) openStage(n int) bool {
	if len(l.stageRoom) >= n {
		return true
	}
	l.closeStage()
	b := l.takeBuffer()
	if b == nil {
		l.Push() // frees the buffers of an inline chain at once
		if b = l.takeBuffer(); b == nil {
			return false
		}
	}
	l.stageBuffer, l.stageRoom = b, b.mem
	return true
}

// closeStage leaves the buffer being filled to the requests that use it.
func (l *link) closeStage() {
	if l.stageBuffer != nil {
		l.addChore(chore{buffer: l.stageBuffer})
		l.stageBuffer, l.stageRoom = nil, nil
	}
}

func (l *link) Flush(visible bool) (ticket uint64, ok bool) {
	if !l.accepting() {
		return 0, false
	}
	if visible && l.unconfirmed {
		if !l.hasSlot() {
			return 0, false
		}
		l.addReadBack()
	}
	if l.Push(); l.state != ready {
		return 0, false
	}
	l.ticket = max(l.ticket, l.borrowing)
	if visible {
		l.ticket = max(l.ticket, l.confirming)
	}
	return l.ticket, true
}

func (l *link) Done() uint64 { return l.done }

// An atomicLink is a link on a device whose atomics work.
type atomicLink struct{ *link }

func (l atomicLink) FetchAdd(key uint32, remote, add uint64, old *uint64) bool {
	return l.addAtomic(nic.Request{Op: nic.FetchAdd, Key: key, Remote: remote, Operand: add}, old)
}

func (l atomicLink) CompareSwap(key uint32, remote, compare, swap uint64, old *uint64) bool {
	return l.addAtomic(nic.Request{Op: nic.CompareSwap, Key: key, Remote: remote, Operand: compare, Swap: swap}, old)
}

func (l *link) addAtomic(r nic.Request, old *uint64) bool {
	// The result needs an aligned word. A stage ends aligned.
	l.stageRoom = l.stageRoom[len(l.stageRoom)%8:]
	if !l.accepting() || !l.hasSlot() || !l.openStage(8) {
		return false
	}
	result := l.stageRoom[:8]
	l.stageRoom = l.stageRoom[8:]
	l.add(r, l.stageBuffer.piece(result))
	if old != nil {
		l.addChore(chore{into: (*[8]byte)(unsafe.Pointer(old))[:], from: result})
		l.borrows = true
	}
	return true
}
