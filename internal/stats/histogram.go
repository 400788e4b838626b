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
	shards [shardCount]Shard
	shared cells
	claims sync.Mutex
	_      [56]byte // so that the next in an array starts a cache line
}

const (
	shardCount = 64
	// probes is how many shards a goroutine may choose from.
	probes = 4
)

// A Shard is the part of a Histogram that one goroutine adds to.
type Shard struct {
	key   atomic.Uintptr
	cells *cells         // set before key
	words memory.Counter // events of 8 bytes, beside those in cells
	_     [40]byte       // so that shards share no cache line
}

type cells [Classes]struct{ count, bytes memory.Counter }

// A Total is a number of events and the sum of their sizes.
type Total struct{ Count, Bytes uint64 }

// TryAdd is the part of Add that inlines. If it reports false, call Add.
func (h *Histogram) TryAdd(n int) (mine bool) {
	key := memory.StackKey()
	if s := &h.shards[key%shardCount]; memory.HasStackKeys && memory.Peek(&s.key) == key {
		s.Add(n)
		mine = true
	}
	return
}

// Shard returns the caller's first choice of shard.
func (h *Histogram) Shard() *Shard { return &h.shards[memory.StackKey()%shardCount] }

// Mine reports whether the caller, in the frame that called Shard, may add to s.
func (s *Shard) Mine() bool { return memory.HasStackKeys && memory.Peek(&s.key) == memory.StackKey() }

// Add records one event of n bytes. No call may come between Mine and it.
func (s *Shard) Add(n int) {
	c := &s.cells[(bits.Len(uint(n<<1|1))-1)&(Classes-1)] // a length that need not allow for 0
	c.count.Add(1)
	c.bytes.Add(uint64(n))
}

// AddWord is Add(8), in fewer instructions.
func (s *Shard) AddWord() { s.words.Add(1) }

// AddLocked is Add for a histogram whose every writer holds one lock.
func (h *Histogram) AddLocked(n int) { h.shared.add(classOf(n), 1, uint64(n)) }

// classOf is bits.Len in a form that need not allow for 0.
func classOf(n int) int { return bits.Len(uint(n<<1|1)) - 1 }

// Add records one event of n bytes. It inlines, so that the shard that it claims is
// the one that TryAdd looks for in the same frame.
func (h *Histogram) Add(n int) { h.addOne(memory.StackKey(), n) }

//go:noinline
func (h *Histogram) addOne(callersKey uintptr, n int) {
	h.claimFor(callersKey)
	h.claimFor(callersKey + 1) // the frame above may have this key, and inlined code of its own
	h.add(bits.Len(uint(n)), 1, uint64(n))
}

func (h *Histogram) claimFor(key uintptr) {
	if s := &h.shards[key%shardCount]; memory.HasStackKeys && s.key.Load() == 0 {
		h.claim(s, key)
	}
}

// AddMany records count > 0 events that together have the given bytes, in the class
// of their mean size.
func (h *Histogram) AddMany(count, bytes int) {
	// This is the length of the quotient, without dividing.
	class := max(bits.Len(uint(bytes|1))-bits.Len(uint(count|1)), 0)
	if bytes >= count<<(class%Classes) {
		class++
	}
	if s := h.Shard(); s.Mine() {
		s.cells.add(class, uint64(count), uint64(bytes))
	} else {
		h.claimFor(memory.StackKey())
		h.add(class, uint64(count), uint64(bytes))
	}
}

func (c *cells) add(class int, count, bytes uint64) {
	c[class&(Classes-1)].count.Add(count)
	c[class&(Classes-1)].bytes.Add(bytes)
}

func (h *Histogram) add(class int, count, bytes uint64) {
	for probe := uintptr(0); memory.HasStackKeys && probe < probes; probe++ {
		key := memory.StackKey()
		s := &h.shards[(key+probe)%shardCount]
		if s.key.Load() == 0 {
			h.claim(s, key)
		}
		// Claiming may have moved the stack.
		if s.key.Load() == memory.StackKey() {
			s.cells.add(class, count, bytes)
			return
		}
	}
	h.shared[class%Classes].count.AddShared(count)
	h.shared[class%Classes].bytes.AddShared(bytes)
}

func (h *Histogram) claim(s *Shard, key uintptr) {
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
			words, total := s.words.Load(), &totals[bits.Len(8)]
			total.Count, total.Bytes = total.Count+words, total.Bytes+8*words
		}
	}
	return totals
}

func (c *cells) addTo(totals *[Classes]Total) {
	for class := range c {
		totals[class].Count += c[class].count.Load()
		totals[class].Bytes += c[class].bytes.Load()
	}
}
