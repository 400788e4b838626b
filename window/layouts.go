package window

import (
	"errors"
	"fmt"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/stats"
)

// A layout crosses the wire once. The origin decides what each peer caches, by
// content, and tells it what to forget; the peer only enforces the bounds.
const (
	layoutSlots = 1024
	// layoutBytes bounds the encodings cached for a peer. A longer one stands alone.
	layoutBytes = 32 << 20
)

type sentLayout struct {
	id     datatype.ID
	slot   uint16
	bytes  int
	users  int  // operations that are being sent with it
	recent bool // used since eviction last passed it
}

type sentLayouts struct {
	byID     map[datatype.ID]*sentLayout
	slots    []*sentLayout
	free     []uint16
	hand     int // of the eviction clock
	bytes    int
	defining bool // the parts of one encoding must not mix with another's
	encoding []byte
	// latest spares a repeated type its lookup.
	latest     *sentLayout
	latestType *datatype.Type
}

// define returns the peer's copy of t, which stays until doneWith. Locked.
func (ch *channel) define(t *datatype.Type) (*sentLayout, error) {
	e, cache := ch.window.engine, &ch.remote.sent
	l := cache.latest
	if t != cache.latestType {
		l = cache.byID[t.ID()]
	}
	if l == nil && cache.defining {
		if err := ch.awaitLayouts(func() bool { return !cache.defining }); err != nil {
			return nil, err
		}
		l = cache.byID[t.ID()]
	}
	if l != nil {
		l.users, l.recent = l.users+1, true
		cache.latest, cache.latestType = l, t
		stats.Bump(&e.Stats.LayoutHits)
		return l, nil
	}
	e.Stats.LayoutMisses.Add(1)
	cache.defining = true
	l, err := ch.sendLayout(t)
	cache.defining = false
	e.Stir()
	return l, err
}

func (ch *channel) doneWith(l *sentLayout) {
	if l.users--; ch.remote.sent.defining {
		ch.window.engine.Stir()
	}
}

func (ch *channel) awaitLayouts(done func() bool) error {
	e := ch.window.engine
	return e.Until(engine.Wait{Account: &e.Stats.Waits[stats.Credit]}, done, func() string {
		return fmt.Sprintf("sending a layout to rank %d", ch.peer.Rank)
	})
}

func (ch *channel) sendLayout(t *datatype.Type) (*sentLayout, error) {
	p, cache := ch.peer, &ch.remote.sent
	encoding, err := t.AppendBinary(cache.encoding[:0])
	if err != nil {
		return nil, err
	}
	if len(encoding) <= p.MaxPayload() {
		cache.encoding = encoding
	}
	if err := ch.awaitLayouts(func() bool { return ch.makeRoom(len(encoding)) }); err != nil {
		return nil, err
	}
	l := &sentLayout{id: t.ID(), slot: uint16(len(cache.slots)), bytes: len(encoding), users: 1}
	if n := len(cache.free); n > 0 {
		l.slot, cache.free = cache.free[n-1], cache.free[:n-1]
	} else {
		cache.slots = append(cache.slots, nil)
	}
	h := engine.Header{Kind: kindDefine, Port: ch.target.port, Layout: l.slot}
	for at := 0; at < len(encoding); {
		n := min(len(encoding)-at, p.MaxPayload())
		if err := p.Room(n, engine.NoReply); err != nil {
			return nil, err
		}
		at += copy(p.AppendPart(&h, engine.Part{At: uint64(at), Total: uint64(len(encoding))}, n), encoding[at:])
	}
	if cache.byID == nil {
		cache.byID = map[datatype.ID]*sentLayout{}
	}
	cache.byID[l.id], cache.slots[l.slot] = l, l
	cache.bytes += l.bytes
	return l, nil
}

// makeRoom evicts what it can, and reports whether n more bytes now fit.
func (ch *channel) makeRoom(n int) bool {
	cache := &ch.remote.sent
	fits := func() bool {
		return len(cache.byID) == 0 || len(cache.byID) < layoutSlots && cache.bytes+n <= layoutBytes
	}
	for steps := 2 * len(cache.slots); steps > 0 && !fits(); steps-- {
		cache.hand = (cache.hand + 1) % len(cache.slots)
		switch l := cache.slots[cache.hand]; {
		case l == nil || l.users > 0:
		case l.recent:
			l.recent = false
		default:
			h, _ := ch.peer.Append(kindForget, ch.target.port, 0)
			h.Layout = l.slot
			delete(cache.byID, l.id)
			cache.latest, cache.latestType = nil, nil
			cache.slots[l.slot], cache.free, cache.bytes = nil, append(cache.free, l.slot), cache.bytes-l.bytes
		}
	}
	return fits()
}

type receivedLayout struct {
	typ   *datatype.Type
	bytes int
}

type receivedLayouts struct {
	slots    []receivedLayout
	bytes    int
	arriving []byte
}

func (c *receivedLayouts) get(slot uint16) *datatype.Type {
	if int(slot) >= len(c.slots) {
		return nil
	}
	return c.slots[slot].typ
}

// update takes a kindDefine or kindForget.
func (c *receivedLayouts) update(m *engine.Message) error {
	if known := c.get(m.Layout) != nil; known != (m.Kind == kindForget) || m.Layout >= layoutSlots {
		return fmt.Errorf("layout slot %d is not as it assumes", m.Layout)
	}
	if m.Kind == kindForget {
		c.bytes -= c.slots[m.Layout].bytes
		c.slots[m.Layout] = receivedLayout{}
		return nil
	}
	if m.Total > datatype.MaxEncoded || c.bytes > 0 && uint64(c.bytes)+m.Total > layoutBytes {
		return fmt.Errorf("a layout of %d bytes is beyond the cache's limit", m.Total)
	}
	if m.At != uint64(len(c.arriving)) || len(m.Payload) != int(m.Len) {
		return errors.New("a part of a layout is out of place")
	}
	if c.arriving = append(c.arriving, m.Payload...); !m.Last() {
		return nil
	}
	t, err := datatype.Decode(c.arriving)
	if err != nil {
		return err
	}
	for int(m.Layout) >= len(c.slots) {
		c.slots = append(c.slots, receivedLayout{})
	}
	c.slots[m.Layout] = receivedLayout{t, len(c.arriving)}
	c.bytes, c.arriving = c.bytes+len(c.arriving), nil
	return nil
}
