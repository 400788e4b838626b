package sync

import (
	"fmt"
	"sync/atomic"

	"github.com/rma/rma/internal/memory"
)

// A Lock is a window's lock at one target. It is a single word, which the CPUs of
// the target's node update: ranks that map it, and the target's gate for others.
//
// Shared and Exclusive claims are granted in the order of their tickets. An All
// claim takes no ticket, and is granted whenever no writer holds the lock: in the
// queue it could wait behind a writer that waits for the very rank it blocks.
type Lock struct{ Word atomic.Uint64 }

// MaxRanks is the most ranks that can queue for a lock.
const MaxRanks = 1<<ticketBits - 1

// From the lowest bit: the number of readers, or the writer's rank; the writer
// flag; whether an All claim waits; the ticket being served; the next ticket.
type lockWord uint64

const (
	ticketBits            = 20
	holders      lockWord = 1<<21 - 1
	writer       lockWord = 1 << 21
	allWaits     lockWord = 1 << 22
	servingShift          = 23
	nextShift             = servingShift + ticketBits
)

func (w lockWord) ticket(shift int) uint32 { return uint32(w>>shift) & MaxRanks }

func (w lockWord) advance(shift int) lockWord {
	return w&^(MaxRanks<<shift) | lockWord((w.ticket(shift)+1)&MaxRanks)<<shift
}

// backlog is 0 unless some claim has a ticket that is not served.
func (w lockWord) backlog() lockWord { return (w ^ w>>ticketBits) & (MaxRanks << servingShift) }

func (w lockWord) queued() bool { return w.backlog() != 0 }

// A Claim is one rank's request for a lock.
type Claim struct {
	Access Access // Shared, Exclusive or All
	Rank   int    // in the world
	ticket uint32
	queued bool
}

// step returns the word after one attempt.
func (c *Claim) step(w lockWord) (next lockWord, granted bool) {
	free := w&writer == 0 && (c.Access != Exclusive || w&holders == 0)
	switch {
	case c.Access == All && !free:
		return w | allWaits, false
	case c.Access == All:
	case c.queued && (!free || w.ticket(servingShift) != c.ticket):
		return w, false
	case c.queued:
		w = w.advance(servingShift)
	case !free || w.queued():
		c.ticket, c.queued = w.ticket(nextShift), true
		return w.advance(nextShift), false
	}
	return w.grant(c.Access, c.Rank), true
}

func (w lockWord) grant(a Access, rank int) lockWord {
	if a == Exclusive {
		return w | writer | lockWord(rank)&holders
	}
	return w + 1
}

// TryFree is the short form of Try. It grants a claim if nobody holds or wants the
// lock, and otherwise changes nothing. [memory.Edge] follows it.
func (l *Lock) TryFree(a Access, rank int) bool {
	w := lockWord(l.Word.Load())
	return w&(holders|writer)|w.backlog() == 0 && l.Word.CompareAndSwap(uint64(w), uint64(w.grant(a, rank)))
}

// An Attempt is the outcome of [Lock.Try].
type Attempt struct {
	Granted bool
	// Wake says that the grant may have let others in.
	Wake bool
	// Seen is the word's value; another try is in vain until it changes.
	Seen uint64
}

// Try grants the claim, or else keeps its place. A claim that has a place must be
// tried until it is granted.
func (l *Lock) Try(c *Claim) Attempt {
	for {
		tried, w := *c, lockWord(l.Word.Load())
		next, granted := tried.step(w)
		if next == w || l.Word.CompareAndSwap(uint64(w), uint64(next)) {
			*c = tried
			memory.Edge()
			return Attempt{granted, granted && c.queued && c.Access == Shared && next.queued(), uint64(next)}
		}
	}
}

// Release ends a granted claim, and reports whether others must be woken.
func (l *Lock) Release(a Access) (wake bool) {
	if memory.Edge(); a == Exclusive {
		w := lockWord(l.Word.And(^uint64(holders | writer | allWaits)))
		return w.backlog()|w&allWaits != 0
	}
	return l.ReleaseShared()
}

// ReleaseShared is Release of a Shared or All claim. [memory.Edge] precedes it.
func (l *Lock) ReleaseShared() (wake bool) {
	w := lockWord(l.Word.Add(^uint64(0)))
	return w.queued() && w&holders == 0
}

// heldAs reports whether the word agrees that rank holds the lock in this way.
func (l *Lock) heldAs(a Access, rank int) bool {
	w := lockWord(l.Word.Load())
	if a == Exclusive {
		return w&writer != 0 && w&holders == lockWord(rank)&holders
	}
	return w&writer == 0 && w&holders != 0
}

// DescribeLock says who holds a lock whose word has this value.
func DescribeLock(word uint64) string {
	switch w := lockWord(word); {
	case w&writer != 0:
		return fmt.Sprintf("held by rank %d", w&holders)
	case w&holders != 0:
		return fmt.Sprintf("held in shared mode by %d ranks", w&holders)
	}
	return "which an earlier request has yet to take"
}
