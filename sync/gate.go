package sync

import (
	"fmt"
	"slices"

	"github.com/rma/rma/internal/engine"
)

// A Gate opens epochs at a target for origins that cannot map its control words.
//
// Such an origin sends its request to enter, and goes on sending without a reply.
// If it cannot come in yet, because the lock is taken or Post has not named it,
// the gate sets aside its messages for this window and replays them later. An
// epoch of small operations thus takes one round trip at most, and the origin's
// other windows are not held up. The methods need the engine locked.
type Gate struct {
	Engine  *engine.Engine
	Control Control
	Host    Host

	waiting  []*visitor // in order of arrival
	byPeer   map[*engine.Peer]*visitor
	posted   map[int]bool // world ranks that may start
	watching bool
	watcher  func() bool
	spare    []*visitor
	replayed engine.Message
}

// A Host is the window behind a gate.
type Host interface {
	// Replay serves a message that was set aside.
	Replay(from *engine.Peer, m *engine.Message) error
	// WakeClaimants nudges the other ranks that may be waiting for the lock.
	WakeClaimants()
	// Contended is told of each claim that finds the lock taken.
	Contended()
}

// MaxAhead is the most that an origin may send before it knows that it is in,
// counting MessageCost for each message and the length of payloads and replies.
// Flushes come on top, at most one for each message.
const (
	MaxAhead    = 32 << 10
	MessageCost = 32
)

type visitor struct {
	peer    *engine.Peer
	claim   Claim
	backlog []byte // a frame
	bytes   int
	blocked bool
}

// Blocks reports whether messages from p must go to SetAside.
func (g *Gate) Blocks(p *engine.Peer) bool { return len(g.waiting) > 0 && g.byPeer[p] != nil }

// SetAside keeps a message from a peer that the gate blocks.
func (g *Gate) SetAside(p *engine.Peer, m *engine.Message) error {
	v := g.byPeer[p]
	if v.bytes += MessageCost + int(m.Len); v.bytes > 4*MaxAhead {
		return fmt.Errorf("it sent %d bytes ahead of %v", v.bytes, v.claim.Access)
	}
	v.backlog = m.AppendTo(v.backlog)
	return nil
}

// Enter takes p's request for an epoch.
func (g *Gate) Enter(p *engine.Peer, a Access) error {
	if a < Started || a > All {
		return fmt.Errorf("it asks for access %d", a)
	}
	claim := Claim{Access: a, Rank: p.Rank}
	if g.admits(&claim) {
		return nil
	}
	if a != Started {
		g.Host.Contended()
	}
	v := g.byPeer[p] // not nil in a replay
	if v == nil {
		if g.byPeer == nil {
			g.byPeer = map[*engine.Peer]*visitor{}
		}
		if n := len(g.spare); n > 0 {
			v, g.spare = g.spare[n-1], g.spare[:n-1]
		} else {
			v = new(visitor)
		}
		v.peer = p
		g.waiting, g.byPeer[p] = append(g.waiting, v), v
	}
	v.claim, v.blocked = claim, true
	// Post admits by itself, but a lock can be released by any rank of the node.
	if a != Started && !g.watching {
		if g.watching = true; g.watcher == nil {
			g.watcher = g.watch
		}
		g.Engine.Watch(g.watcher)
	}
	return nil
}

func (g *Gate) admits(c *Claim) bool {
	if c.Access == Started {
		posted := g.posted[c.Rank]
		if posted {
			g.posted[c.Rank] = false
		}
		return posted
	}
	attempt := g.Control.Lock.Try(c)
	if attempt.Wake {
		g.Host.WakeClaimants()
	}
	return attempt.Granted
}

// Leave ends p's epoch.
func (g *Gate) Leave(p *engine.Peer, a Access) error {
	switch {
	case a == Started:
		Raise(g.Control.Completes)
	case a < Shared || a > All || !g.Control.Lock.heldAs(a, p.Rank):
		return fmt.Errorf("it ends %v, which it does not hold", a)
	case g.Control.Lock.Release(a):
		g.Host.WakeClaimants()
	}
	return nil
}

// Post lets a rank of the world start one epoch. Admit follows.
func (g *Gate) Post(origin int) {
	if g.posted == nil {
		g.posted = map[int]bool{}
	}
	g.posted[origin] = true
}

func (g *Gate) watch() (done bool) {
	g.Admit()
	g.watching = slices.ContainsFunc(g.waiting, func(v *visitor) bool { return v.claim.Access != Started })
	return !g.watching
}

// Admit lets in whoever can come in now.
func (g *Gate) Admit() {
	for progress := len(g.waiting) > 0; progress && g.Engine.Err() == nil; {
		progress = false
		g.waiting = slices.DeleteFunc(g.waiting, func(v *visitor) bool {
			if g.admits(&v.claim) {
				progress = true
				g.replay(v)
			}
			return !v.blocked
		})
	}
	if g.Engine.Err() != nil {
		g.Close()
	}
}

// replay serves v's backlog, up to the next request that must wait.
func (g *Gate) replay(v *visitor) {
	m, rest := &g.replayed, v.backlog
	for v.blocked = false; !v.blocked && len(rest) > 0; {
		var err error
		if rest, err = m.Decode(rest); err == nil {
			v.bytes -= MessageCost + int(m.Len)
			err = g.Host.Replay(v.peer, m)
		}
		if err != nil {
			g.Engine.Reject(v.peer, err)
			rest = nil
		}
	}
	if v.backlog = v.backlog[:copy(v.backlog, rest)]; !v.blocked {
		delete(g.byPeer, v.peer)
		g.spare = append(g.spare, v)
	}
}

// Close forgets whoever waits.
func (g *Gate) Close() { g.waiting, g.byPeer = nil, nil }
