package window

import (
	"encoding/binary"
	"errors"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/transport"
)

// Cross-memory attach is a copy by the caller's core. A target on this node that is
// waiting has a core to spare, so it copies half of each long transfer, in the
// opposite direction.

const (
	minShared = 32 << 10
	// maxDelegated bounds the work of one message.
	maxDelegated = 1 << 20
)

// hasHelp reports whether the target can take a share of a put or get.
func (ch *channel) hasHelp(o *operation) bool {
	link := ch.peer.Shared
	return link != nil && o.layout == nil && o.local().Type == nil && !o.byValue && !ch.window.engine.Crowded() && link.CanReachBack() && !link.Busy()
}

// delegate has the target copy n bytes of o from at. The slice is lent until it answers.
func (ch *channel) delegate(o *operation, at, n int) error {
	p, mem := ch.peer, o.local().Mem[at:][:n]
	if err := p.Room(delegationSize, 0); err != nil {
		return err
	}
	h, payload := ch.append(kindDelegate, delegationSize)
	h.Op, h.Offset = uint8(o.kind), uint64(o.offset)
	for i, v := range [...]uint64{memory.Address(mem), uint64(at), uint64(n), uint64(o.size)} {
		binary.NativeEndian.PutUint64(payload[8*i:], v)
	}
	ch.expect(0, 0, 0).into.Mem = mem // which keeps it alive
	ch.fetched, ch.lent = ch.sent, ch.sent
	p.Push()
	return nil
}

// A delegation is the origin's address, and the start, length and total of its part.
const delegationSize = 32

func (ch *channel) injectShared(o *operation, address uint64, key uint32) error {
	mem := o.local().Mem
	buffer := ch.window.service.takeSegments()
	defer ch.window.service.returnSegments(buffer)
	buffer.used = 1
	for at := 0; at < o.size; {
		n := min(o.size-at, 2*maxDelegated)
		mine := min(memory.RoundUp((n+1)/2, 4096), n)
		if mine < n {
			if err := ch.delegate(o, at+mine, n-mine); err != nil {
				return err
			}
		}
		buffer.segments[0] = transport.Segment{Local: mem[at:][:mine], Remote: address + uint64(at)}
		if err := ch.post(o.writes(), key, buffer.segments[:1]); err != nil {
			return err
		}
		if at += n; at < o.size {
			ch.window.engine.Breathe(n)
		}
	}
	return ch.notifyAfter(o)
}

// help serves a kindDelegate.
func (s *server) help(p *engine.Peer, m *engine.Message) error {
	if len(m.Payload) != delegationSize || p.Shared == nil || p.OneSided() == nil {
		return errors.New("it delegates a copy that cannot be made")
	}
	field := func(i int) uint64 { return binary.NativeEndian.Uint64(m.Payload[8*i:]) }
	address, at, n, total := field(0), field(1), field(2), field(3)
	if n == 0 || n > maxDelegated || at > total || n > total-at {
		return errors.New("it delegates a copy outside its transfer")
	}
	span, err := s.span(m.Offset, total)
	if errors.Is(err, errNotAttached) {
		s.refuse(p, m)
		return nil
	} else if err != nil {
		return err
	}
	segment, move := &s.service.delegated, p.OneSided().Write
	if stats.Op(m.Op) == stats.Put {
		move = p.OneSided().Read
	}
	segment[0] = transport.Segment{Local: span[at:][:n], Remote: address}
	// A copy that fails has lost the link, and the job with it.
	if move(0, segment[:]) == 1 {
		p.Append(engine.KindReply, m.Reply, 0)
	}
	segment[0].Local = nil
	return nil
}
