package verbs

import (
	"errors"

	"github.com/rma/rma/internal/nic"
)

// A sendQueue tracks a link's requests, which are numbered in order.
//
// A device frees a request's slot only when its own or a later completion is
// polled. So every quarter of the queue has a signaled request, and so does the
// end of any chain that is not wholly inline. A ticket is a request's number.
type sendQueue struct {
	pair nic.QueuePair

	chain   []nic.Request // held back
	pieces  []nic.Piece   // of chain
	staged  int           // bytes that chain has in stages, other than inline
	tailLen int           // bytes that chain's last request has in stages
	borrows bool          // chain needs callers' memory

	last, done  uint64 // the newest request, and the newest known to be complete
	signaled    uint64 // the newest signaled request
	borrowing   uint64 // the newest posted request that needs callers' memory
	confirming  uint64 // the newest read that makes earlier writes visible
	lastAtomic  uint64
	ticket      uint64 // the newest
	unconfirmed bool   // no read follows the newest write

	stageBuffer *buffer // being filled for chain
	stageRoom   []byte  // its unused end

	chores     []chore
	firstChore int // those before it are done
	heldChore  int // those from it on belong to chain
}

// A chore is something to do when a request has completed.
type chore struct {
	request    uint64
	into, from []byte  // to copy
	buffer     *buffer // to return
	region     *region // to let go of
}

// hasSlot reports whether a request can be added. If not, a completion is coming.
func (l *link) hasSlot() bool {
	if l.last-l.done < uint64(l.e.depth) {
		return true
	}
	l.Push()
	return false
}

// add appends a request to the chain. The caller has checked for a slot.
func (l *link) add(r nic.Request, data nic.Piece) {
	l.countStaged()
	l.last++
	r.ID = uint64(l.peer)<<32 | uint64(uint32(l.last))
	if data.Length > 0 {
		r.Length, r.Pieces = data.Length, 1
		l.pieces = append(l.pieces, data)
	}
	// Later requests may overtake an atomic unless they are fenced.
	if l.lastAtomic > l.done {
		r.Flags |= nic.Fenced
	}
	if l.last-l.signaled >= uint64(l.e.depth/4) {
		r.Flags |= nic.Signaled
		l.signaled = l.last
	}
	switch r.Op {
	case nic.Read:
		if l.unconfirmed {
			l.confirming, l.unconfirmed = l.last, false
		}
	case nic.FetchAdd, nic.CompareSwap:
		l.lastAtomic, l.unconfirmed = l.last, true
	case nic.Write:
		l.unconfirmed = true
	}
	l.chain = append(l.chain, r)
}

// addTransfer adds a write or read, as part of the previous request if it
// continues that one's remote range.
func (l *link) addTransfer(op nic.Op, key uint32, remote uint64, data nic.Piece) {
	if n := len(l.chain); n > 0 {
		r := &l.chain[n-1]
		if r.Remote+uint64(r.Length) == remote && r.Op == op && r.Key == key && int(r.Length)+int(data.Length) <= l.e.maxRequest {
			if p := &l.pieces[len(l.pieces)-1]; p.Address+uint64(p.Length) == data.Address && p.Key == data.Key {
				p.Length += data.Length
				r.Length += data.Length
				return
			}
			if int(r.Pieces) < l.e.class.pieces {
				l.pieces = append(l.pieces, data)
				r.Pieces++
				r.Length += data.Length
				return
			}
		}
	}
	l.add(nic.Request{Op: op, Key: key, Remote: remote}, data)
}

// addReadBack adds a read, whose completion shows that earlier writes have reached
// the peer's memory. Their own completions show only that they reached its device.
func (l *link) addReadBack() {
	page := &l.e.page
	l.add(l.readBack, page.piece(page.mem[discardAt:][:controlWord]))
}

func (l *link) fitsInline(r *nic.Request) bool {
	return !r.Op.Fetches() && int(r.Length) <= l.e.class.inline
}

// countStaged accounts for the chain's last request, which will grow no more.
func (l *link) countStaged() {
	if l.tailLen > 0 && !l.fitsInline(&l.chain[len(l.chain)-1]) {
		l.staged += l.tailLen
	}
	l.tailLen = 0
}

func (l *link) Push() {
	if len(l.chain) == 0 || l.state != ready {
		return
	}
	l.closeStage()
	if l.countStaged(); l.staged > 0 {
		l.e.cfg.Counters.BouncedBytes.Add(uint64(l.staged))
	}
	allInline := true
	for i := range l.chain {
		if r := &l.chain[i]; !l.fitsInline(r) {
			allInline = false
		} else if r.Length > 0 {
			r.Flags |= nic.Inline
		}
	}
	if !allInline {
		l.chain[len(l.chain)-1].Flags |= nic.Signaled
		l.signaled = l.last
		if l.borrows {
			l.borrowing = l.last
		}
	}
	if err := l.pair.Post(l.chain, l.pieces); err != nil {
		l.fail(err)
		return
	}
	if allInline {
		for i := l.heldChore; i < len(l.chores); i++ {
			l.perform(&l.chores[i])
		}
		l.chores = l.chores[:l.heldChore]
	}
	l.chain, l.pieces, l.heldChore = l.chain[:0], l.pieces[:0], len(l.chores)
	l.staged, l.borrows = 0, false
}

// addChore attaches c to the newest request.
func (l *link) addChore(c chore) {
	c.request = l.last
	l.chores = append(l.chores, c)
}

func (l *link) perform(c *chore) {
	switch {
	case c.buffer != nil:
		l.returnBuffer(c.buffer)
	case c.region != nil:
		l.e.must(c.region.letGo())
	default:
		copy(c.into, c.from)
	}
	*c = chore{}
}

// complete takes the completion of a request, and with it of all earlier ones.
func (l *link) complete(c *nic.Completion) {
	if l.pair == nil {
		return
	}
	if c.Status != nic.Success {
		l.fail(errors.New(c.Status.String()))
		return
	}
	l.done += uint64(uint32(c.ID) - uint32(l.done))
	for l.firstChore < l.heldChore && l.chores[l.firstChore].request <= l.done {
		l.perform(&l.chores[l.firstChore])
		l.firstChore++
	}
	if 2*l.firstChore >= len(l.chores) {
		n := copy(l.chores, l.chores[l.firstChore:])
		clear(l.chores[n:])
		l.chores, l.heldChore, l.firstChore = l.chores[:n], l.heldChore-l.firstChore, 0
	}
}
