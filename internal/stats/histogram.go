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

// A Histogram counts events and their bytes by size class, exactly, from any number
// of goroutines. An atomic add would cost as much as a small put, so a goroutine
// claims a shard by its [memory.StackKey] and then adds to it alone. Those that find
// no shard free share one, atomically.
type Histogram struct {
	shards [shardCount]shard
	shared cells
	claims sync.Mutex
}

const (
	shardCount = 64
	// probes is how many shards a goroutine may choose from.
	probes = 4
)

type shard struct {
	key   atomic.Uintptr
	cells *cells // set before key
}

type cells [Classes]memory.Tally

// A Total is a number of events and the sum of their sizes.
type Total struct{ Count, Bytes uint64 }

// TryAdd is the part of Add that inlines. If it reports false, call Add.
func (h *Histogram) TryAdd(n int) bool {
	key := memory.StackKey()
	s := &h.shards[key%shardCount]
	if memory.HasStackKeys && s.key.Load() == key {
		s.cells[bits.Len(uint(n))%Classes].Add(uint64(n))
		return true
	}
	return false
}

// Add records one event of n bytes. It inlines, so that the shard that it claims is
// the one that TryAdd looks for in the same frame.
func (h *Histogram) Add(n int) { h.addOne(memory.StackKey(), n) }

//go:noinline
func (h *Histogram) addOne(callersKey uintptr, n int) {
	if s := &h.shards[callersKey%shardCount]; memory.HasStackKeys && s.key.Load() == 0 {
		h.claim(s, callersKey)
	}
	h.add(bits.Len(uint(n)), 1, uint64(n))
}

// AddMany records count > 0 events that together have the given bytes, in the class
// of their mean size.
func (h *Histogram) AddMany(count, bytes int) {
	// This is the length of the quotient, without dividing.
	class := max(bits.Len(uint(bytes))-bits.Len(uint(count)), 0)
	if bytes >= count<<class {
		class++
	}
	h.add(class, uint64(count), uint64(bytes))
}

func (h *Histogram) add(class int, count, bytes uint64) {
	class %= Classes
	for probe := uintptr(0); memory.HasStackKeys && probe < probes; probe++ {
		key := memory.StackKey()
		s := &h.shards[(key+probe)%shardCount]
		if s.key.Load() == 0 {
			h.claim(s, key)
		}
		// Claiming may have moved the stack.
		if s.key.Load() == memory.StackKey() {
			c := &s.cells[class]
			memory.StoreRelease64(&c.Count, c.Count.Load()+count)
			memory.StoreRelease64(&c.Sum, c.Sum.Load()+bytes)
			return
		}
	}
	h.shared[class].Count.Add(count)
	h.shared[class].Sum.Add(bytes)
}

func (h *Histogram) claim(s *shard, key uintptr) {
	h.claims.Lock()
	defer h.claims.Unlock()
	if s.key.Load() == 0 {
		s.cells = new(cells)
		s.key.Store(key)
	}
}

// Totals returns what has been recorded, by class.
func (h *Histogram) Totals() (totals [Classes]Total) {
	h.shared.addTo(&totals)
	for i := range h.shards {
		if s := &h.shards[i]; s.key.Load() != 0 {
			s.cells.addTo(&totals)
		}
	}
	return totals
}

func (c *cells) addTo(totals *[Classes]Total) {
	for class := range c {
		totals[class].Count += c[class].Count.Load()
		totals[class].Bytes += c[class].Sum.Load()
	}
}
