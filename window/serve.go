package window

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/pack"
	rmasync "github.com/rma/rma/sync"
)

// A server is a window as the target of messages. It checks each again, and takes
// a copy of what a get reads at once, so that nothing later can change the reply.
type server core

// Serve takes one message.
func (s *server) Serve(p *engine.Peer, m *engine.Message) error {
	switch {
	case !s.ready:
		return errors.New("its window is not made yet")
	case m.Kind == kindDefine || m.Kind == kindForget:
		// Layouts belong to the peer, not the window, so no gate may delay them.
		return s.service.remote(p).received.update(m)
	case m.Kind == kindReturn:
		return s.regions.takeBack(p, m.Offset)
	case m.Kind == kindInquire:
		h, _ := p.Append(engine.KindReply, m.Reply, 0)
		h.Op, h.Offset = replyLockWord, s.self.control.Lock.Word.Load()
		return nil
	case s.gate.Blocks(p):
		return s.gate.SetAside(p, m)
	}
	return s.Replay(p, m)
}

// Replay takes a message that has passed the gate.
func (s *server) Replay(p *engine.Peer, m *engine.Message) error {
	switch m.Kind {
	case kindPut, kindGet, kindAccumulate, kindGetAccumulate, kindCompareAndSwap:
		return s.operate(p, m)
	case kindFlush:
		p.Append(engine.KindReply, m.Reply, 0)
		return nil
	case engine.KindSignal:
		return s.signal(int(m.Notify))
	case kindEnter:
		return s.gate.Enter(p, rmasync.Access(m.Op))
	case kindLeave:
		return s.gate.Leave(p, rmasync.Access(m.Op))
	case kindDelegate:
		return s.help(p, m)
	case kindLease:
		s.grantLease(p, m)
		return nil
	}
	return fmt.Errorf("unknown kind %d", m.Kind)
}

// WakeClaimants nudges the node's other ranks.
func (s *server) WakeClaimants() {
	for _, n := range s.nearby {
		if n.link != nil {
			n.link.Nudge()
		}
	}
}

// Contended counts a claim that found the lock taken.
func (s *server) Contended() { s.stats.LocksContended.Add(1) }

func (s *server) signal(slot int) error {
	if slot >= len(s.notifications.Given) {
		return fmt.Errorf("it notifies slot %d of %d", slot, len(s.notifications.Given))
	}
	rmasync.Raise(&s.notifications.Given[slot])
	return nil
}

// errNotAttached is the one refusal that an origin cannot foresee.
var errNotAttached = errors.New("not attached")

// span returns the memory of the whole transfer, so that one that does not fit
// moves nothing.
func (s *server) span(offset, extent uint64) ([]byte, error) {
	if s.config.Flavor == FlavorDynamic {
		if _, span := s.regions.find(offset, extent); span != nil {
			return span, nil
		}
		return nil, errNotAttached
	}
	if size := uint64(len(s.local)); offset > size || extent > size-offset {
		return nil, fmt.Errorf("%d bytes at %d lie outside a window of %d", extent, offset, size)
	}
	return s.local[offset:][:extent], nil
}

func (s *server) refuse(p *engine.Peer, m *engine.Message) {
	h, _ := p.Append(engine.KindReply, m.Reply, 0)
	if h.Offset, h.Op = m.Offset, replyRefusal; m.Kind == kindPut || m.Kind == kindAccumulate {
		h.Op = replyLateRefusal
	}
}

func (s *server) operate(p *engine.Peer, m *engine.Message) error {
	extent := m.Total
	var layout *datatype.Type
	if m.Kind == kindCompareAndSwap {
		extent = uint64(datatype.Kind(m.Elem).Size())
	} else if m.Layout != 0 {
		if layout = s.service.remote(p).received.get(m.Layout - 1); layout == nil || uint64(layout.Size()) != m.Total {
			return errors.New("its layout is unknown or of another size")
		}
		_, trueExtent := layout.TrueExtent()
		extent = uint64(trueExtent)
	}
	reduces := m.Kind == kindAccumulate || m.Kind == kindGetAccumulate
	onlyReads := m.Kind == kindGet || reduces && datatype.Op(m.Op) == datatype.NoOp
	if m.Len == 0 || !onlyReads && len(m.Payload) != int(m.Len) {
		return errors.New("its payload is missing")
	}
	span, err := s.span(m.Offset, extent)
	switch {
	case err != nil:
		if errors.Is(err, errNotAttached) {
			s.refuse(p, m)
			return nil
		}
	case m.Kind == kindPut && layout == nil:
		move(span[m.At:][:m.Len], m.Payload)
	case m.Kind == kindPut:
		spanBuffer(span, layout).Unpack(m.Payload, int(m.At))
	case m.Kind == kindGet:
		err = s.get(p, m, spanBuffer(span, layout))
	default:
		err = s.accumulate(p, m, spanBuffer(span, layout))
	}
	if err != nil || m.Notify == 0 || !m.Last() {
		return err
	}
	return s.signal(int(m.Notify - 1))
}

func (s *server) get(p *engine.Peer, m *engine.Message, from pack.Buffer) error {
	if int(m.Len) > p.MaxRequest() {
		return fmt.Errorf("it asks for %d bytes at once", m.Len)
	}
	for at, end := int(m.At), int(m.At)+int(m.Len); at < end; {
		if from.Type == nil && m.Flags&flagInline == 0 && p.IsBulk(end-at) {
			h := engine.Header{Kind: engine.KindReply, Port: m.Reply}
			at += p.Carry(&h, engine.Part{Total: uint64(end - at)}, from.Mem[at:end])
			continue
		}
		_, payload := p.Append(engine.KindReply, m.Reply, p.Piece(end-at, int(m.Total)))
		fill(p, payload, &from, at)
		at += len(payload)
	}
	return nil
}

func (s *server) accumulate(p *engine.Peer, m *engine.Message, target pack.Buffer) error {
	op, elem, at, n := datatype.Op(m.Op), datatype.Kind(m.Elem), int(m.At), int(m.Len)
	if m.Kind == kindCompareAndSwap {
		if n = elem.Size(); !swappable(elem) || len(m.Payload) != swapBytes || at != 0 {
			return errors.New("its compare-and-swap is malformed")
		}
	} else if err := op.Check(elem); err != nil {
		return err
	} else if at%elem.Size() != 0 || n%elem.Size() != 0 || n > p.MaxPayload() || target.Type != nil && target.Type.Kind() != elem {
		return errors.New("its elements do not fit its layout")
	}

	var old []byte
	if m.Kind != kindAccumulate {
		_, old = p.Append(engine.KindReply, m.Reply, n)
	}
	held := stripesOf(&target, memory.Address(target.Mem), at, n)
	if s.self.stripes.Lock(held, s.engine, true) != nil {
		return nil // the job has failed already
	}
	switch {
	case m.Kind == kindCompareAndSwap:
		compareAndSwap(old, target.Mem, binary.NativeEndian.Uint64(m.Payload), binary.NativeEndian.Uint64(m.Payload[8:]))
	case old != nil && target.Type == nil && op != datatype.NoOp:
		pack.FetchApply(old, target.Mem[at:][:n], m.Payload, op, elem)
	default:
		if old != nil {
			target.Pack(old, at)
		}
		if op != datatype.NoOp {
			target.ReduceChunk(m.Payload, at, op, elem)
		}
	}
	s.self.stripes.Unlock(held)
	p.Commit()
	return nil
}

// Place gives the destination of a long put.
func (s *server) Place(p *engine.Peer, m *engine.Message) ([]byte, error) {
	if !s.ready || m.Kind != kindPut || m.Layout != 0 || s.gate.Blocks(p) {
		return nil, errors.New("it may not carry bulk")
	}
	span, err := s.span(m.Offset, m.Total)
	if errors.Is(err, errNotAttached) {
		s.refuse(p, m)
		m.Len, m.Notify = 0, 0 // for Placed
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if r, _ := s.regions.find(m.Offset, m.Total); r != nil {
		r.pins++
	}
	return span[m.At:][:m.Len], nil
}

// Placed follows Place.
func (s *server) Placed(p *engine.Peer, m *engine.Message) {
	var err error
	if s.config.Flavor == FlavorDynamic && m.Len > 0 {
		err = s.regions.unpin(m.Offset)
	}
	if err == nil && m.Notify != 0 && m.Last() {
		err = s.signal(int(m.Notify - 1))
	}
	if err != nil {
		s.engine.Reject(p, err)
	}
}
