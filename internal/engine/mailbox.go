package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
)

// Two-sided messages. A letter of up to MaxEager bytes is sent whole, and kept by
// the receiver if nobody expects it. A longer one is offered, and sent in chunks
// once a receive has accepted it.

// Limits of two-sided messages.
const (
	MaxEager = 64 << 10
	MaxTag   = 1<<31 - 1
)

type address struct {
	group uint64
	from  int // in the world
	tag   uint64
}

type letter struct {
	length int
	data   []byte
	filled atomic.Uint64
	offer  uint64 // the sender's number for it; 0 if it comes unasked
}

// A receipt is a receive in progress.
type receipt struct {
	address
	buf     []byte
	unit    int
	matched atomic.Uint64
	letter  *letter
	err     error
}

type offerKey struct {
	from  int
	offer uint64
}

type mailbox struct {
	// At most one of these has an entry for an address.
	unread   map[address][]*letter
	expected map[address][]*receipt

	accepted map[offerKey]*letter      // being received
	offered  map[uint64]*atomic.Uint64 // set once accepted
	offers   uint64
}

func newMailbox() mailbox {
	return mailbox{
		unread: map[address][]*letter{}, expected: map[address][]*receipt{},
		accepted: map[offerKey]*letter{}, offered: map[uint64]*atomic.Uint64{},
	}
}

func pop[T any](queues map[address][]T, at address) {
	if queue := queues[at]; len(queue) > 1 {
		clear(queue[:1])
		queues[at] = queue[1:]
	} else {
		delete(queues, at)
	}
}

func (b *mailbox) discard(group uint64) {
	maps.DeleteFunc(b.unread, func(at address, _ []*letter) bool { return at.group == group })
}

// arrive gives a letter to the first receive that can take it, or keeps it.
func (b *mailbox) arrive(p *Peer, at address, l *letter) {
	for len(b.expected[at]) > 0 {
		r := b.expected[at][0]
		pop(b.expected, at)
		if b.match(p, r, l) {
			return
		}
	}
	if l.offer == 0 {
		l.data = make([]byte, l.length)
	}
	b.unread[at] = append(b.unread[at], l)
}

// match settles r. If the letter does not suit, r fails and the letter is kept.
func (b *mailbox) match(p *Peer, r *receipt, l *letter) bool {
	r.matched.Store(1)
	switch {
	case l.length > len(r.buf):
		r.err = fmt.Errorf("%w: the message has %d bytes, and the buffer %d", fault.ErrRange, l.length, len(r.buf))
	case l.length%r.unit != 0:
		r.err = fmt.Errorf("%w: a message of %d bytes is not made of %d-byte elements", datatype.ErrType, l.length, r.unit)
	}
	if r.err != nil {
		return false
	}
	r.letter = l
	if l.data == nil {
		l.data, r.buf = r.buf[:l.length], nil
	}
	if l.offer != 0 {
		b.accepted[offerKey{p.Rank, l.offer}] = l
		h, _ := p.Append(kindAccept, 0, 0)
		h.Offset = l.offer
	}
	return true
}

func (b *mailbox) takeOffer(p *Peer, m *Message) error {
	if len(m.Payload) != memory.SizeOf[offer]() {
		return errors.New("an offer is malformed")
	}
	o := *memory.As[offer](m.Payload)
	if o.Number == 0 || o.Length < 0 {
		return errors.New("an offer is malformed")
	}
	b.arrive(p, address{m.Offset, p.Rank, m.tag()}, &letter{length: o.Length, offer: o.Number})
	return nil
}

type offer struct {
	Number uint64
	Length int
}

func (b *mailbox) takeAccept(m *Message) error {
	accepted := b.offered[m.Offset]
	if accepted == nil {
		return errors.New("it accepts what was not offered")
	}
	accepted.Store(1)
	return nil
}

// place returns where the payload of a letter or chunk belongs.
func (b *mailbox) place(p *Peer, m *Message) ([]byte, error) {
	switch {
	case m.Kind == kindChunk:
		p.letter = b.accepted[offerKey{p.Rank, m.Offset}]
	case m.At == 0 && m.Total <= MaxEager:
		p.letter = &letter{length: int(m.Total)}
		b.arrive(p, address{m.Offset, p.Rank, m.tag()}, p.letter)
	}
	if l := p.letter; l == nil || m.Total != uint64(l.length) || m.At != l.filled.Load() {
		return nil, errors.New("a part of a message is out of place")
	}
	return p.letter.data[m.At:][:m.Len], nil
}

func (b *mailbox) placed(p *Peer, m *Message) {
	p.letter.filled.Add(uint64(m.Len))
	if m.Last() {
		delete(b.accepted, offerKey{p.Rank, p.letter.offer})
		p.letter = nil
	}
}

// Send sends data to a rank of the group. It waits for the matching Recv only if
// data is longer than MaxEager.
func (g *Group) Send(data []byte, to, tag int) error {
	g.engine.Lock()
	defer g.engine.Unlock()
	if err := g.Err(); err != nil {
		return err
	}
	return g.post(data, to, uint64(tag), g.account(stats.Message))
}

func (g *Group) post(data []byte, to int, tag uint64, wait Wait) error {
	e, p := g.engine, g.Peer(to)
	if to == g.rank {
		l := &letter{length: len(data)}
		e.mailbox.arrive(p, address{g.id, p.Rank, tag}, l)
		l.filled.Store(uint64(copy(l.data, data)))
		e.Stir()
		return nil
	}
	h := Header{Kind: kindLetter, Offset: g.id}
	h.setTag(tag)
	if err := p.RoomToCarry(len(data)); err != nil {
		return err
	}
	if len(data) > MaxEager {
		if err := e.mailbox.offer(p, &h, len(data), wait); err != nil {
			return err
		}
	}
	for at := 0; ; {
		// The parts of a letter go without a pause, so that nothing comes between them.
		if h.Kind == kindChunk {
			if err := p.RoomToCarry(len(data) - at); err != nil {
				return err
			}
		}
		if at += p.Carry(&h, Part{uint64(at), uint64(len(data))}, data[at:]); at == len(data) {
			e.PushLocked()
			return nil
		}
	}
}

// offer waits for p to accept the letter that h heads, and makes h head its chunks.
func (b *mailbox) offer(p *Peer, h *Header, length int, wait Wait) error {
	b.offers++
	number, accepted := b.offers, new(atomic.Uint64)
	b.offered[number] = accepted
	defer delete(b.offered, number)

	h.Kind = kindOffer
	size := memory.SizeOf[offer]()
	*memory.As[offer](p.AppendPart(h, Part{Total: uint64(size)}, size)) = offer{number, length}
	tag := h.tag()
	*h = Header{Kind: kindChunk, Offset: number}
	return p.engine.AtLeast(wait, accepted, 1, func() string { return describe("Send to", p.Rank, tag) })
}

func describe(call string, rank int, tag uint64) string {
	if tag == collectiveTag {
		return fmt.Sprintf("a collective's %s rank %d", call, rank)
	}
	return fmt.Sprintf("%s rank %d with tag %d", call, rank, tag)
}

// Recv receives the next message from a rank with this tag, and returns its
// length. One that is too long, or no multiple of unit, is left for another Recv.
func (g *Group) Recv(buf []byte, unit, from, tag int) (int, error) {
	g.engine.Lock()
	defer g.engine.Unlock()
	if g.closed.Load() {
		return 0, g.Err()
	}
	return g.collect(g.expect(buf, unit, from, uint64(tag)), g.account(stats.Message))
}

func (g *Group) expect(buf []byte, unit, from int, tag uint64) *receipt {
	b, p := &g.engine.mailbox, g.Peer(from)
	r := &receipt{address: address{g.id, p.Rank, tag}, buf: buf, unit: unit}
	unread := b.unread[r.address]
	if len(unread) == 0 || unread[0].offer != 0 && g.engine.Err() != nil {
		b.expected[r.address] = append(b.expected[r.address], r)
	} else if b.match(p, r, unread[0]) {
		pop(b.unread, r.address)
	}
	return r
}

func (g *Group) collect(r *receipt, wait Wait) (int, error) {
	e := g.engine
	what := func() string { return describe("Recv from", r.from, r.tag) }
	if err := e.AtLeast(wait, &r.matched, 1, what); err != nil {
		b := &e.mailbox
		b.expected[r.address] = slices.DeleteFunc(b.expected[r.address], func(other *receipt) bool { return other == r })
		return 0, err
	}
	if r.err != nil {
		return 0, r.err
	}
	if err := e.AtLeast(wait, &r.letter.filled, uint64(r.letter.length), what); err != nil {
		return 0, err
	}
	copy(r.buf, r.letter.data)
	return r.letter.length, nil
}
