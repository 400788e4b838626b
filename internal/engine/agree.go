package engine

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
)

// Every collective opens with the same dissemination barrier, of log2(size)
// rounds, whose messages say which call each rank is in and whether its arguments
// are good. So ranks in different calls still meet, and all of them learn of it.

// A Call names a collective.
type Call uint8

// The collectives.
const (
	Barrier Call = iota
	Bcast
	Allreduce
	Allgather
	Alltoall
	Split
	Close
	Allocate
	AllocateShared
	Create
	CreateDynamic
	Fence
	Free
	confirm
	calls
)

func (c Call) String() string {
	if c >= calls {
		return "an unknown call"
	}
	return [calls]string{
		"Barrier", "Bcast", "Allreduce", "Allgather", "Alltoall", "Split", "Close",
		"Allocate", "AllocateShared", "Create", "CreateDynamic", "Fence", "Free", "the end of a collective",
	}[c]
}

// A verdict is what a rank has learnt so far. The zero verdict is not sent.
type verdict struct {
	// Culprit is one more than the lowest rank whose arguments are bad.
	Culprit uint32
	// Clash is one more than the Call of a rank that differs from the sender.
	Clash uint32
}

const maxRounds = 31

// An inbox has two places for each round, as a rank can be one barrier ahead.
type inbox struct {
	id     uint64
	places [2 * maxRounds]struct {
		arrived atomic.Uint64
		call    Call
		args    uint64
		verdict verdict
	}
}

// inbox makes a group's inbox on first use, which may precede the group.
func (e *Engine) inbox(id uint64) *inbox {
	if e.lastBox == nil || e.lastBox.id != id {
		if e.inboxes[id] == nil {
			e.inboxes[id] = &inbox{id: id}
		}
		e.lastBox = e.inboxes[id]
	}
	return e.lastBox
}

func (e *Engine) takeRound(m *Message) error {
	if m.Reply >= 2*maxRounds || len(m.Payload) != 0 && len(m.Payload) != memory.SizeOf[verdict]() {
		return errors.New("a barrier message is malformed")
	}
	var v verdict
	if len(m.Payload) > 0 {
		v = *memory.As[verdict](m.Payload)
	}
	e.noteRound(m.Header, v)
	return nil
}

func (e *Engine) noteRound(h *Header, v verdict) {
	box := e.lastBox
	if box == nil || box.id != h.Offset {
		box = e.inbox(h.Offset)
	}
	place := &box.places[h.Reply]
	place.call, place.args, place.verdict = Call(h.Op), h.tag(), v
	stats.Bump(&place.arrived)
}

// disseminate runs the barrier. Locked.
func (g *Group) disseminate(call Call, args uint64, failed bool, account *stats.Wait, subject string) (v verdict, err error) {
	e := g.engine
	if err := e.Err(); err != nil {
		return v, err
	}
	if failed {
		v.Culprit = uint32(g.rank) + 1
	}
	args &= 1<<48 - 1
	parity, arrivals := int(g.rounds%2), g.rounds/2+1
	g.rounds++
	if g.partners == nil {
		g.findPartners()
	}
	for round, partner := range g.partners {
		g.sendRound(partner.to, 2*round+parity, call, args, v)
		place := &g.inbox.places[2*round+parity]
		if !e.Glance(account, &place.arrived, arrivals) {
			err := e.AtLeast(Wait{Account: account}, &place.arrived, arrivals, func() string {
				return fmt.Sprintf("%v%s, for rank %d or a rank that it waits for", call, subject, partner.from.Rank)
			})
			if err != nil {
				return v, err
			}
		}
		if theirs := place.verdict.Culprit; theirs != 0 && (v.Culprit == 0 || theirs < v.Culprit) {
			v.Culprit = theirs
		}
		if place.call != call || place.args != args && v.Clash == 0 {
			v.Clash = uint32(place.call) + 1
		} else if v.Clash == 0 {
			v.Clash = place.verdict.Clash
		}
	}
	return v, nil
}

// A partner is whom a rank sends to and hears from in one round.
type partner struct{ to, from *Peer }

// findPartners links to the senders too, which is what reveals their death.
func (g *Group) findPartners() {
	for distance := 1; distance < g.size; distance *= 2 {
		g.partners = append(g.partners, partner{g.Peer(g.around(distance)), g.Peer(g.around(g.size - distance))})
	}
}

// around returns the rank that is 0 <= distance <= size places after this one.
func (g *Group) around(distance int) int {
	if g.rank+distance >= g.size {
		return g.rank + distance - g.size
	}
	return g.rank + distance
}

func (g *Group) sendRound(p *Peer, place int, call Call, args uint64, v verdict) {
	n := 0
	if v != (verdict{}) {
		n = memory.SizeOf[verdict]()
	}
	h, payload := p.Append(kindRound, 0, n)
	h.Op, h.Reply, h.Offset = uint8(call), uint16(place), g.id
	h.setTag(args)
	if n > 0 {
		*memory.As[verdict](payload) = v
	}
	p.Push()
}

// Do runs one collective. It returns the same kind of error on every rank if they
// are not all in the same call with the same args, or if any has a local error.
// Otherwise it runs body, if there is one.
func (g *Group) Do(call Call, args uint64, local error, body func() error) error {
	g.Begin()
	defer g.End()
	if err := g.Agree(call, args, local); err != nil || body == nil {
		return err
	}
	return body()
}

// Begin takes the group's turn, for a collective that does not use Do.
func (g *Group) Begin() { g.turn.Lock() }

// End gives up the turn.
func (g *Group) End() { g.turn.Unlock() }

// Agree is the opening of Do.
func (g *Group) Agree(call Call, args uint64, local error) error {
	g.engine.Lock()
	defer g.engine.Unlock()
	return g.AgreeLocked(call, args, local, &g.engine.Stats.Waits[stats.Collective], "")
}

// Confirm makes one rank's failure within a collective that of all.
func (g *Group) Confirm(local error) error { return g.Agree(confirm, 0, local) }

// AgreeLocked is Agree with the engine locked, and with the wait's account and
// subject given.
func (g *Group) AgreeLocked(call Call, args uint64, local error, account *stats.Wait, subject string) error {
	v, err := g.disseminate(call, args, local != nil, account, subject)
	if err != nil || v == (verdict{}) {
		return err
	}
	g.engine.Unlock()
	defer g.engine.Lock()
	return g.explain(call, v, local)
}

// explain gives every rank the error behind a verdict.
func (g *Group) explain(call Call, v verdict, local error) error {
	var cause error
	switch other := Call(v.Clash - 1); {
	case v.Culprit != 0:
		cause = g.shareError(int(v.Culprit-1), local)
	case other != call:
		cause = fmt.Errorf("%w: this rank is in %v, and another in %v", fault.ErrMismatch, call, other)
	default:
		cause = fmt.Errorf("%w: they are not all in %v with the same arguments", fault.ErrMismatch, call)
	}
	// A rank that leaves the job over this error must not keep it from the others.
	// Whether this barrier completes makes no difference here.
	g.engine.Lock()
	defer g.engine.Unlock()
	_, _ = g.disseminate(confirm, 0, false, &g.engine.Stats.Waits[stats.Collective], "")
	return cause
}

func (g *Group) shareError(culprit int, local error) error {
	var message struct {
		length  uint32
		encoded [fault.MaxEncoded]byte
	}
	if g.rank == culprit {
		message.length = uint32(copy(message.encoded[:], fault.Encode(local)))
	}
	err := g.Bcast(memory.BytesOf(&message), culprit)
	if local != nil || err != nil {
		return errors.Join(local, err)
	}
	return fmt.Errorf("on rank %d: %w", culprit, fault.Decode(message.encoded[:min(message.length, fault.MaxEncoded)]))
}
