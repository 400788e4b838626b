package window

import (
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/transport"
)

// A stream tracks a channel's requests to one device.
type stream struct {
	device transport.OneSided
	// Requests, and writes among them, that no ticket covers or confirms yet.
	unticketed, unconfirmed bool
	// ticket is the latest. readTicket is the first that covers every read.
	ticket, readTicket uint64
	awaited            uint64 // the latest ticket that is known to be done
	reading            bool   // a read is unticketed
}

func (s *stream) idle() bool { return s.device == nil || !s.unticketed && s.device.Done() >= s.ticket }

// settled reports, without asking the device, that all requests are visible.
func (s *stream) settled() bool { return !s.unticketed && !s.unconfirmed && s.awaited == s.ticket }

// cover gets a ticket for all requests so far, if it needs one.
func (s *stream) cover(p *engine.Peer, visible bool) error {
	if visible = visible && s.unconfirmed; !visible && !s.unticketed {
		return nil
	}
	return p.Post(func() bool { return s.tryCover(visible) })
}

func (s *stream) tryCover(visible bool) bool {
	ticket, ok := s.device.Flush(visible)
	if ok {
		if s.reading {
			s.readTicket = ticket
		}
		s.ticket, s.unticketed, s.reading, s.unconfirmed = ticket, false, false, s.unconfirmed && !visible
	}
	return ok
}

// finish waits until the stream's requests are locally complete or visible.
func (ch *channel) finish(s *stream, visible bool) error {
	if s.device == nil {
		return nil
	}
	if err := s.cover(ch.peer, visible); err != nil {
		return err
	}
	err := ch.awaitTicket(s, s.ticket)
	ch.endBurst()
	return err
}

// finishReads waits for the one-sided requests that a later message could overtake.
func (ch *channel) finishReads() error {
	if s := &ch.data; s.device != nil && (s.reading || s.device.Done() < s.readTicket) {
		if err := ch.finish(s, false); err != nil {
			return err
		}
	}
	return ch.finish(&ch.atomics, true)
}

func (ch *channel) awaitTicket(s *stream, ticket uint64) error {
	if s.device.Done() < ticket {
		if err := ch.awaitLocal(ch.window.waiting(stats.Flush), completion{stream: s, ticket: ticket}); err != nil {
			return err
		}
	}
	s.awaited = max(s.awaited, ticket)
	return nil
}
