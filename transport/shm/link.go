package shm

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/transport"
)

type link struct {
	endpoint  *endpoint
	peer      int
	neighbour neighbour // nil if it could not be attached
	door      door
	in        reader
	out       writer
	oneSided  transport.OneSided
	refused   bool
	failure   error
}

func (l *link) connect() {
	e := l.endpoint
	n, err := e.attach(l.peer, e.addresses[l.peer])
	if err != nil {
		l.fail(fmt.Errorf("shm: %w", err))
		return
	}
	l.neighbour, l.door = n, n.door()
	l.in.ring, l.out.ring = n.rings()
	if l.oneSided = n.crossMemory(l); l.oneSided != nil {
		l.out.ring.oneSided.Store(1)
	}
	l.door.callers[e.cfg.Rank/64].Or(1 << (e.cfg.Rank % 64))
	l.door.knocks.Add(1)
	l.wakeIf(asleep)
	e.cfg.Counters.Connections.Add(1)
}

func (l *link) fail(cause error) {
	if l.failure == nil {
		l.failure, l.endpoint.troubled = cause, true
		l.endpoint.sink.Wake()
	}
}

func (l *link) wakeIf(state uint32) {
	if l.door.state.Load()&state != 0 {
		l.wake()
	}
}

func (l *link) wake() {
	if l.door.state.Swap(0) != 0 {
		l.neighbour.ring()
	}
}

// hasAnswer reports whether the cell of this rank's question has come back.
func (l *link) hasAnswer() bool { return l.out.asked != nil && l.out.asked.word.Load()&answer != 0 }

func (l *link) hasWork() bool { return l.in.ring != nil && (l.in.ready() != nil || l.hasAnswer()) }

// poll takes one frame, if there is one. Looking for another would miss the cache just when
// the caller has what it waits for.
func (l *link) poll() (active bool) {
	r, w := &l.in, &l.out
	if r.ring == nil {
		return false
	}
	// An answer is written before any later frame, so it is looked for after them.
	c := r.ready()
	switch answered := l.hasAnswer(); {
	case answered && w.asked.word.Load()&lengthMask == 0:
		memory.StoreRelease64(&w.served, w.askedAt.word())
		w.asked = nil
		return true
	case answered && uint32(w.asked.word.Load()>>32) == r.at.frames+1:
		c = w.asked
	case c == nil:
		return false
	default:
		r.cells++
	}
	r.at.frames++
	word, frame := uint32(c.word.Load()), c.inline[:]
	if n := word &^ answer; n <= inlineSize {
		frame = frame[:n]
	} else if frame = l.fetch(c, word); frame == nil {
		return true
	}
	memory.Edge()
	l.endpoint.sink.Receive(l.peer, frame)
	memory.Edge()
	if word&answer != 0 {
		w.asked = nil
	} else if w.lent != nil {
		memory.StoreRelease64(&c.word, answer)
		w.lent = nil
	}
	if r.release() {
		l.wakeIf(asleep)
	}
	return true
}

// fetch returns a frame that is not read in its cell, or fails the link and returns nil.
func (l *link) fetch(c *cell, word uint32) []byte {
	r := &l.in
	if n := word &^ question; n <= inlineSize {
		r.question, l.out.lent = *memory.As[inlineWords](c.inline[:]), c
		return memory.BytesOf(&r.question)[:n]
	}
	frame, err := r.read(word)
	if err != nil {
		r.ring = nil
		l.fail(err)
	}
	return frame
}

func (l *link) Ready() bool { return l.failure == nil }
func (l *link) Idle() bool  { return true }

func (l *link) Reserve(n int) []byte {
	if l.failure != nil {
		return nil
	}
	space := l.out.reserve(n)
	if space == nil {
		l.refused, l.endpoint.troubled = true, true
		// This rank may have armed before it knew that it wants room.
		if l.endpoint.door.state.Load() != 0 {
			l.endpoint.sink.Wake()
		}
	}
	return space
}

func (l *link) Send(n int) {
	memory.Edge()
	switch w := &l.out; {
	case n > inlineSize:
		w.send(n, n, nil)
	case w.cells%timeEvery == 0 && w.lent == nil:
		w.sendAndTime(n)
	default:
		w.sendShort(n)
	}
	l.wakeIf(asleep)
}

func (l *link) SendWith(n, at int, tail []byte) {
	memory.Edge()
	l.out.send(n, at, tail)
	l.wakeIf(asleep)
}

func (l *link) OneSided() transport.OneSided { return l.oneSided }

func (l *link) Map(h transport.Handle, n int, use transport.Use) ([]byte, func() error, error) {
	if l.neighbour == nil {
		return nil, nil, l.failure
	}
	return l.neighbour.Map(h, n, use)
}

func (l *link) Nudge() {
	if l.neighbour != nil {
		l.wakeIf(watching)
	}
}

func (l *link) Busy() bool { return l.neighbour != nil && l.door.state.Load() == asleep }

func (l *link) Alive() bool {
	if l.neighbour == nil {
		return false
	}
	lifeline := []unix.PollFd{{Fd: int32(l.neighbour.lifeline())}}
	_, _ = unix.Poll(lifeline, 0) // an interrupted look finds no death
	return !l.neighbour.gone(lifeline[0].Revents)
}

func (l *link) CanReachBack() bool { return l.in.ring != nil && l.in.ring.oneSided.Load() != 0 }

func (l *link) Distant() bool { return l.out.slowness > 0 }

func (l *link) Receipt() (*atomic.Uint64, uint64) {
	if l.out.ring == nil {
		return nil, 0
	}
	if w := &l.out; w.asked != nil && w.askedAt == w.at {
		// It may be any way behind, which must not pass for ahead.
		memory.StoreRelease64(&w.served, w.at.word()-1)
		return &w.served, w.at.word()
	}
	return &l.out.ring.taken, l.out.at.word()
}

func (l *link) Ask(reply int) { l.out.asks = reply <= inlineSize }
