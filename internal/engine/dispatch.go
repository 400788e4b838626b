package engine

import (
	"errors"
	"fmt"

	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/limits"
)

// A Handler takes the messages for one port, with the engine locked. It never
// waits. An error means that the sender broke the protocol, and fails the job.
type Handler interface {
	Serve(from *Peer, m *Message) error
	// ServeShort is the short path of Serve. It takes the first messages of a frame for as
	// long as they are its own and simple, and returns the rest.
	ServeShort(from *Peer, frame []byte) []byte
	// Place returns the m.Len bytes into which m's payload is to be received, or
	// nil to drop it. Placed follows.
	Place(from *Peer, m *Message) ([]byte, error)
	Placed(from *Peer, m *Message)
}

// MaxPorts bounds the ports of an engine, and of each peer.
const MaxPorts = 1 << 16

type portTable struct {
	handlers []Handler
	free     []uint16
}

func (t *portTable) open(h Handler) (uint16, error) {
	if n := len(t.free); n > 0 {
		port := t.free[n-1]
		t.free, t.handlers[port] = t.free[:n-1], h
		return port, nil
	}
	if len(t.handlers) == MaxPorts {
		return 0, fmt.Errorf("%w: a rank can have %d windows at once", fault.ErrNoMemory, MaxPorts)
	}
	t.handlers = append(t.handlers, h)
	return uint16(len(t.handlers) - 1), nil
}

func (t *portTable) close(port uint16) { t.handlers[port], t.free = nil, append(t.free, port) }

// OpenPort returns the port at which every peer reaches h. Locked.
func (e *Engine) OpenPort(h Handler) (uint16, error) { return e.ports.open(h) }

// ClosePort undoes OpenPort. Locked.
func (e *Engine) ClosePort(port uint16) { e.ports.close(port) }

// OpenPort returns the port at which p's replies reach h. Locked.
func (p *Peer) OpenPort(h Handler) (uint16, error) { return p.ports.open(h) }

// ClosePort undoes OpenPort. Locked.
func (p *Peer) ClosePort(port uint16) { p.ports.close(port) }

// handler returns nil for a port that is not open.
func (e *Engine) handler(p *Peer, h *Header) Handler {
	table := &e.ports
	switch {
	case h.Kind == KindReply:
		table = &p.ports
	case h.Kind < KindReply:
		return ownKinds{}
	}
	if int(h.Port) < len(table.handlers) {
		return table.handlers[h.Port]
	}
	return nil
}

var errNoPort = errors.New("it names no open window")

func (e *Engine) dispatch(p *Peer, m *Message) error {
	if e.failure.Load() != nil && m.Kind != kindFailure && m.Kind != kindBye {
		return nil // callers have taken their buffers back
	}
	h := e.handler(p, m.Header)
	if h == nil {
		return errNoPort
	}
	if m.Flags&flagBulk != 0 {
		return errors.New("its payload is missing")
	}
	if p.overdrawn() {
		return errors.New("it asks for replies beyond its credit")
	}
	return h.Serve(p, m)
}

// Reject fails the job because p broke the protocol. Locked.
func (e *Engine) Reject(p *Peer, err error) {
	e.fail(&fault.PeerError{Rank: p.Rank, Cause: fmt.Sprintf("rank %d refused its message: %v", e.Rank, err)})
}

// ownKinds handles the kinds that belong to the engine.
type ownKinds struct{}

func (ownKinds) Serve(p *Peer, m *Message) error {
	e := p.engine
	switch m.Kind {
	case kindPadding:
	case kindRound:
		return e.takeRound(m)
	case kindLetter, kindChunk:
		space, err := e.mailbox.place(p, m)
		if err == nil {
			copy(space, m.Payload)
			e.mailbox.placed(p, m)
		}
		return err
	case kindOffer:
		return e.mailbox.takeOffer(p, m)
	case kindAccept:
		return e.mailbox.takeAccept(m)
	case kindBye:
		p.left = true
		if e.closing {
			p.sayBye()
		}
	case kindFailure:
		p.left = true
		e.fail(&fault.PeerError{Rank: int(m.Offset), Cause: string(m.Payload)})
		p.announceFailure(int(m.Offset), string(m.Payload))
	default:
		return fmt.Errorf("unknown kind %d", m.Kind)
	}
	return nil
}

// ServeShort takes a round of a barrier in which all is well.
func (ownKinds) ServeShort(p *Peer, frame []byte) []byte {
	if h := HeaderOf(frame); h.Kind == kindRound && h.Flags == 0 && h.Len == 0 && h.Reply < 2*maxRounds {
		p.engine.noteRound(h, verdict{})
		return frame[HeaderSize:]
	}
	return frame
}

func (ownKinds) Place(p *Peer, m *Message) ([]byte, error) {
	if m.Kind != kindLetter && m.Kind != kindChunk {
		return nil, fmt.Errorf("kind %d has no bulk", m.Kind)
	}
	return p.engine.mailbox.place(p, m)
}

func (ownKinds) Placed(p *Peer, m *Message) { p.engine.mailbox.placed(p, m) }

// sink is the engine as its transports see it.
type sink struct{ *Engine }

func (s sink) Receive(from int, frame []byte) {
	p, m := s.Peer(from), &s.message
	p.heard = true
	for len(frame) > 0 {
		if len(frame) >= HeaderSize && !s.Failed() && !p.overdrawn() {
			if h := s.handler(p, HeaderOf(frame)); h != nil {
				if rest := h.ServeShort(p, frame); len(rest) < len(frame) {
					frame = rest
					continue
				}
			}
		}
		var err error
		if frame, err = m.Decode(frame); err == nil {
			err = s.dispatch(p, m)
		}
		if err != nil {
			s.Reject(p, err)
			return
		}
	}
	s.PushLocked()
}

func (s sink) Place(from int, frame []byte, n int) []byte {
	p := s.Peer(from)
	space, err := s.place(p, frame, n)
	if err != nil {
		s.Reject(p, err)
		return nil
	}
	s.PushLocked()
	return space
}

// place dispatches a frame whose last message has n bytes of payload to come.
func (s sink) place(p *Peer, frame []byte, n int) (space []byte, err error) {
	m := &s.message
	for {
		if frame, err = m.Decode(frame); err != nil {
			return nil, err
		}
		if len(frame) == 0 {
			break
		}
		if err := s.dispatch(p, m); err != nil {
			return nil, err
		}
	}
	h := s.handler(p, m.Header)
	switch {
	case s.Err() != nil:
		return nil, nil
	case h == nil:
		return nil, errNoPort
	case m.Flags&flagBulk == 0 || int(m.Len) != n:
		return nil, errors.New("its bulk is not as announced")
	}
	p.landing.header, p.landing.handler = *m.Header, h
	p.landing.message = Message{Header: &p.landing.header, Part: m.Part}
	return h.Place(p, &p.landing.message)
}

func (s sink) Placed(from int) {
	p := s.Peer(from)
	if h := p.landing.handler; h != nil && s.Err() == nil {
		p.landing.handler = nil
		h.Placed(p, &p.landing.message)
		s.PushLocked()
	}
}

// SignalValue is what [transport.Signaler] must send to cause a KindSignal.
func SignalValue(port, notify uint16) uint32 { return uint32(port)<<16 | uint32(notify) }

func (s sink) Signal(from int, value uint32) {
	p := s.Peer(from)
	p.landing.header = Header{Kind: KindSignal, Port: uint16(value >> 16), Notify: uint16(value)}
	s.message = Message{Header: &p.landing.header}
	if err := s.dispatch(p, &s.message); err != nil {
		s.Reject(p, err)
	}
}

func (s sink) Lost(rank int, cause error) {
	p := s.Peer(rank)
	// A peer that never knew of this link has no reason to take leave on it.
	if !p.left && s.suspect == nil && (p.heard || !s.leaving) {
		s.suspect = &fault.PeerError{Rank: rank, Cause: limits.Explain(cause).Error()}
		if limits.Met(cause) {
			s.suspect.Rank, s.suspect.Cause = s.Rank, fmt.Sprintf("linking to rank %d: %s", rank, s.suspect.Cause)
		}
	}
	p.lost, s.bereaved = true, true
}

func (s sink) Wake() { s.sleeper.wake() }

// poll runs every transport once, and reports whether anything happened. Locked.
func (e *Engine) poll() (active bool) {
	e.polling = true
	for _, t := range e.open {
		if t.Poll() {
			active = true
		}
	}
	if len(e.spilled) > 0 && e.drainSpills() {
		active = true
	}
	e.polling = false
	if e.bereaved {
		if e.suspect != nil {
			e.accuse()
		}
		e.bereaved = false
		return true
	}
	return active
}

// accuse fails the job for a lost peer. That peer may only have left because of
// another's failure, so notices that have already arrived are read first.
func (e *Engine) accuse() {
	const maxRounds = 1024
	e.polling = true
	for _, t := range e.open {
		for round := 0; round < maxRounds && e.Err() == nil && t.Poll(); round++ {
			continue
		}
	}
	e.polling = false
	if !e.Peer(e.suspect.Rank).left {
		e.fail(e.suspect)
	}
	e.suspect = nil
}

// Examine fails the job if a rank of this node has died. It is for a handler that
// spins on something the rank holds, and so keeps the engine from noticing. Locked.
func (e *Engine) Examine(rank int) {
	if rank >= 0 && rank < len(e.peers) {
		if link := e.Peer(rank).Shared; link != nil && !link.Alive() {
			e.fail(&fault.PeerError{Rank: rank, Cause: "it has exited"})
		}
	}
}
