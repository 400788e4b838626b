package window

import (
	"cmp"
	"errors"
	"slices"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	rmasync "github.com/rma/rma/sync"
)

// An origin that leases a region of a dynamic window can treat it as any other
// window's memory: reach it one-sidedly, and close an epoch without waiting to hear
// of refusals. Detach revokes the leases and waits for their return. These functions
// need the engine locked.

// A lease describes a region to an origin.
type lease struct {
	start, size uint64 // in bytes of displacement
	address     uint64
	key         uint32
}

func (l *lease) covers(o *operation) bool {
	at := uint64(o.offset) - l.start
	return at < l.size && uint64(o.extent) <= l.size-at
}

// maxLeases bounds what a channel remembers. One that it forgets is still returned.
const maxLeases = 4096

func (ch *channel) searchLeases(offset uint64) (int, bool) {
	return slices.BinarySearchFunc(ch.leases, offset, func(l lease, offset uint64) int { return cmp.Compare(l.start, offset) })
}

// leaseOf returns what the channel knows to hold o, or nil.
func (ch *channel) leaseOf(o *operation) *lease {
	if len(ch.leases) > 0 && ch.leases[0].covers(o) {
		return &ch.leases[0]
	}
	at, exact := ch.searchLeases(uint64(o.offset))
	if !exact {
		at--
	}
	if at >= 0 && ch.leases[at].covers(o) {
		return &ch.leases[at]
	}
	return nil
}

// askLease has the lease for o arrive before the next answer, if there is one.
func (ch *channel) askLease(o *operation) {
	h, _ := ch.append(kindLease, 0)
	h.Offset = uint64(o.offset)
}

// awaitLease returns nil if o lies in no attached region.
func (ch *channel) awaitLease(o *operation) (*lease, error) {
	if l := ch.leaseOf(o); l != nil {
		return l, nil
	}
	ch.askLease(o)
	if err := ch.awaitAnswer(ch.ask(), stats.Flush); err != nil {
		return nil, err
	}
	return ch.leaseOf(o), nil
}

// vouchFor notes whether the target may refuse o, which goes by messages. It returns
// the range within which later operations of the epoch need no such note.
func (ch *channel) vouchFor(o *operation) (from, to uint64) {
	if l := ch.leaseOf(o); l != nil {
		return l.start, l.start + l.size
	}
	if ch.window.config.Flavor != FlavorDynamic {
		return 0, 0 // o is empty
	}
	// The end of a passive epoch waits for an answer anyway, so only its first region,
	// which is often the only one, is worth a lease.
	passive := o.access.Passive()
	if o.size > 0 && !ch.doubtful && (!passive || ch.sent == ch.entry) {
		ch.askLease(o)
	}
	ch.doubtful = ch.doubtful || !passive
	return 0, maxDisplacement
}

// noteUnleased brings ch.unleased up to date with the operations that have joined a frame.
func (ch *channel) noteUnleased() {
	if ch.to == maxDisplacement {
		ch.unleased = ch.sent
	}
}

// grantLease serves a kindLease.
func (s *server) grantLease(p *engine.Peer, m *engine.Message) {
	r, _ := s.regions.find(m.Offset, 1)
	if r == nil || r.detaching {
		return
	}
	if r.holders == nil {
		r.holders = map[*engine.Peer]uint16{}
	}
	r.holders[p] = m.Reply
	mem := r.exposure.Mem
	h, payload := p.Append(engine.KindReply, m.Reply, memory.SizeOf[lease]())
	h.Op, *memory.As[lease](payload) = replyLease, lease{r.start, uint64(len(mem)), memory.Address(mem), r.exposure.Key}
}

func (ch *channel) takeLease(m *engine.Message) error {
	if len(m.Payload) != memory.SizeOf[lease]() || ch.window.config.Flavor != FlavorDynamic {
		return errors.New("its lease is malformed")
	}
	if len(ch.leases) == maxLeases {
		ch.leases = ch.leases[:0]
	}
	l := *memory.As[lease](m.Payload)
	if at, known := ch.searchLeases(l.start); !known {
		ch.leases, ch.batching = slices.Insert(ch.leases, at, l), false
	}
	return nil
}

func (r *region) revokeLeases() {
	for p, port := range r.holders {
		h, _ := p.Append(engine.KindReply, port, 0)
		h.Op, h.Offset = replyRevoke, r.start
	}
}

// giveUpLease serves a replyRevoke. The return follows the one-sided writes, but must
// wait for reads, and for requests that a goroutine has yet to post.
func (ch *channel) giveUpLease(start uint64) {
	if at, known := ch.searchLeases(start); known && ch.window.config.Flavor == FlavorDynamic {
		ch.leases = slices.Delete(ch.leases, at, at+1)
	}
	// The rest of an operation in progress may now be refused.
	ch.doubtful, ch.batching = ch.doubtful || ch.window.epoch.Access(ch.rank) != rmasync.None, false
	if ch.revoked = append(ch.revoked, start); len(ch.revoked) == 1 && !ch.returnLeases() {
		ch.window.engine.Watch(ch.returnLeases)
	}
}

func (ch *channel) returnLeases() (done bool) {
	if ch.window.engine.Err() != nil {
		return true
	}
	s := &ch.data
	if ch.injecting > 0 || s.reading && !s.tryCover(false) || s.device != nil && s.device.Done() < s.readTicket {
		return false
	}
	for _, start := range ch.revoked {
		h, _ := ch.peer.Append(kindReturn, ch.target.port, 0)
		h.Offset = start
	}
	ch.revoked = ch.revoked[:0]
	return true
}

// takeBack serves a kindReturn.
func (t *regionTable) takeBack(p *engine.Peer, start uint64) error {
	r, _ := t.holding(start)
	if r == nil || !r.detaching {
		return errors.New("it returns a lease that was not revoked")
	}
	delete(r.holders, p)
	return nil
}
