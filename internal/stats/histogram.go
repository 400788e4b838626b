package stats

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/rma/rma/internal/memory"
)

// Classes is the number of size classes. Class c holds sizes of c bits, that is
// from 2^(c-1) to 2^c - 1.
const Classes = 64

// A cell counts events in its high bits and bytes in its low bits, so that
// recording costs one atomic add. It is drained before either field can carry.
const (
	byteBits   = 44
	nearlyFull = 1<<63 | 1<<(byteBits-1)
)

// MaxSmall bounds the sizes that fit a cell.
const MaxSmall = 1 << 30

// A Histogram counts events and their bytes by size class.
type Histogram struct {
	cells [Classes]atomic.Uint64

	mu      sync.Mutex
	drained *[Classes]Total
}

// A Total is a number of events and the sum of their sizes.
type Total struct{ Count, Bytes uint64 }

// Add records one event of n bytes. It always makes an atomic update.
func (h *Histogram) Add(n int) {
	if n >= MaxSmall {
		h.AddMany(1, n)
	} else if h.AddSmall(n) {
		h.AddMany(0, 0)
	}
}

// AddSmall is the part of Add that inlines, for n below MaxSmall. If it reports
// true the caller must call AddMany(0, 0).
func (h *Histogram) AddSmall(n int) (nearlyOverflowing bool) {
	return h.cells[bits.Len(uint(n))%Classes].Add(1<<byteBits|uint64(n))&nearlyFull != 0
}

// AddOwned is Add without the atomic update, for a histogram whose writers all
// hold one lock.
func (h *Histogram) AddOwned(n int) {
	cell := &h.cells[bits.Len(uint(n))%Classes]
	if sum := cell.Load() + (1<<byteBits | uint64(n)); sum&nearlyFull == 0 && n < MaxSmall {
		memory.StoreRelease64(cell, sum)
	} else {
		h.Add(n)
	}
}

// AddMany records count events that together have the given bytes, in the class
// of their mean size.
func (h *Histogram) AddMany(count, bytes int) {
	class := bits.Len(uint(bytes/max(count, 1))) % Classes
	if count > 0 && count < 1<<14 && bytes < MaxSmall {
		if h.cells[class].Add(uint64(count)<<byteBits|uint64(bytes))&nearlyFull == 0 {
			return
		}
		count, bytes = 0, 0
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.drained == nil {
		h.drained = new([Classes]Total)
	}
	h.drained[class].add(Total{uint64(count), uint64(bytes)})
	for c := range h.cells {
		if h.cells[c].Load()&nearlyFull != 0 {
			h.drained[c].add(unpack(h.cells[c].Swap(0)))
		}
	}
}

// Totals returns what has been recorded, by class.
func (h *Histogram) Totals() (totals [Classes]Total) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.drained != nil {
		totals = *h.drained
	}
	for c := range h.cells {
		totals[c].add(unpack(h.cells[c].Load()))
	}
	return totals
}

func unpack(cell uint64) Total { return Total{cell >> byteBits, cell & (1<<byteBits - 1)} }

func (t *Total) add(more Total) {
	t.Count += more.Count
	t.Bytes += more.Bytes
}
