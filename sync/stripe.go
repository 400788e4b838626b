package sync

import (
	"fmt"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
)

// Stripes make accumulates atomic. A rank has one table for all its memory, indexed
// by address, so windows that overlap exclude each other too. Every accumulate
// holds the stripes of the bytes that it touches: a lock-free update of one word
// would be lost under a vector kernel.
type Stripes struct {
	_   [memory.Line]byte // which every test of a pointer to the table reads
	all [stripeCount]Stripe
}

// A Stripe is a spin lock that holds one more than its holder's rank in the world.
type Stripe struct {
	holder atomic.Uint32
	_      [memory.Line - 4]byte
}

const (
	stripeCount = 16
	stripeShift = 17
)

// A StripeSet has a bit for each stripe.
type StripeSet uint16

// StripesOf returns the stripes of n > 0 bytes at an address in the table's owner.
func StripesOf(address uint64, n int) StripeSet {
	first := address >> stripeShift
	count := min((address+uint64(n)-1)>>stripeShift-first+1, stripeCount)
	return StripeSet(bits.RotateLeft16(uint16(1<<count-1), int(first%stripeCount)))
}

// Of returns the stripe of one byte, or of an aligned word.
func (t *Stripes) Of(address uint64) *Stripe { return &t.all[address>>stripeShift%stripeCount] }

// InOneStripe reports whether n > 0 bytes lie in one stripe.
func InOneStripe(address uint64, n int) bool { return address^(address+uint64(n)-1) < 1<<stripeShift }

// TryLock takes s if it is free. holder is one more than the caller's rank in the world.
func (s *Stripe) TryLock(holder uint32) bool {
	taken := s.holder.CompareAndSwap(0, holder)
	memory.Edge()
	return taken
}

// Unlock undoes TryLock.
func (s *Stripe) Unlock() {
	memory.Edge()
	memory.StoreRelease(&s.holder, 0)
}

// Lock takes a set of stripes, in ascending order. It fails only with the job.
// A handler, which has e locked, says so.
func (t *Stripes) Lock(set StripeSet, e *engine.Engine, inHandler bool) error {
	for rest := set; rest != 0; rest &= rest - 1 {
		s := &t.all[bits.TrailingZeros16(uint16(rest))]
		if !s.holder.CompareAndSwap(0, uint32(e.Rank)+1) {
			if err := t.await(s, e, inHandler); err != nil {
				t.Unlock(set &^ rest)
				return err
			}
		}
	}
	memory.Edge()
	return nil
}

// A stripe is held for microseconds. After this many tries its holder is not running.
const patientTries = 2000

func (t *Stripes) await(s *Stripe, e *engine.Engine, inHandler bool) error {
	var stall engine.Stall
	for tries := 0; ; tries++ {
		holder := s.holder.Load()
		if holder == 0 && s.holder.CompareAndSwap(0, uint32(e.Rank)+1) {
			return nil
		}
		if tries < patientTries {
			e.Pause(tries)
			continue
		}
		// The holder may be alive, and waiting for a stripe of one that is not.
		for i := 0; i < len(t.all) && inHandler; i++ {
			e.Examine(int(t.all[i].holder.Load()) - 1)
		}
		if err := e.Err(); err != nil {
			return err
		}
		e.NoteStall(&stall, func() string { return fmt.Sprintf("an accumulate, for a stripe lock held by rank %d", int(holder)-1) })
		time.Sleep(50 * time.Microsecond)
	}
}

// Unlock undoes Lock.
func (t *Stripes) Unlock(set StripeSet) {
	for ; set != 0; set &= set - 1 {
		t.all[bits.TrailingZeros16(uint16(set))].Unlock()
	}
}
