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
// of goroutines. An atomic add would cost as much as a small put, so each
// [memory.StackKey] has a shard that it alone adds to. A small table caches the shards in
// use. A key that is not in it adds to shared cells, atomically.
type Histogram struct {
	slots  [slotCount]atomic.Pointer[Shard]
	shared cells
	misses atomic.Uint32

	mu     sync.Mutex
	shards map[uintptr]*Shard
}

const (
	slotCount = 256
	maxShards = 2048
	// A slot that is in use changes hands at one miss in this many, a prime.
	evictEvery = 61
)

// A Shard is the part of a Histogram that belongs to one key.
type Shard struct {
	key   uintptr
	words memory.Counter // events of 8 bytes, beside those in cells
	cells cells
}

type cells [Classes]struct{ count, bytes memory.Counter }

// A Total is a number of events and the sum of their sizes.
type Total struct{ Count, Bytes uint64 }

// Shard returns the shard that may be the caller's, or nil.
func (h *Histogram) Shard() *Shard { return h.slots[memory.StackKey()%slotCount].Load() }

// Mine reports whether the caller may add to s, until it makes a call that is not inlined.
func (s *Shard) Mine() bool { return s.key == memory.StackKey() }

// Add records one event of n bytes.
func (s *Shard) Add(n int) { s.cells.add(classOf(n), 1, uint64(n)) }

// AddMany is [Histogram.AddMany] for the shard's owner.
func (s *Shard) AddMany(count, bytes int) {
	s.cells.add(classOf(int(uint(bytes)/uint(count))), uint64(count), uint64(bytes))
}

// AddWord is Add(8), in fewer instructions.
func (s *Shard) AddWord() { s.words.Add(1) }

// classOf is bits.Len in a form that need not allow for 0.
func classOf(n int) int { return bits.Len(uint(n<<1|1)) - 1 }

func (c *cells) add(class int, count, bytes uint64) {
	cell := &c[class&(Classes-1)]
	cell.count.Add(count)
	cell.bytes.Add(bytes)
}

// Add records one event of n bytes. It also finds shards for the few frames above the
// caller's, whose inlined code calls Shard.
func (h *Histogram) Add(n int) {
	if above := memory.StackKey() + 1; !h.caches(above) {
		h.cache(above)
	}
	if s := h.Shard(); s != nil && s.Mine() {
		s.Add(n)
	} else {
		h.addShared(classOf(n), 1, uint64(n))
	}
}

// AddLocked is Add for a histogram whose every writer holds one lock.
func (h *Histogram) AddLocked(n int) { h.shared.add(classOf(n), 1, uint64(n)) }

// AddMany records count > 0 events that together have the given bytes, in the class
// of their mean size.
func (h *Histogram) AddMany(count, bytes int) {
	if s := h.Shard(); s != nil && s.Mine() {
		s.AddMany(count, bytes)
	} else {
		h.addShared(classOf(bytes/count), uint64(count), uint64(bytes))
	}
}

// addShared is for a caller without a shard, whose key is this frame's or the next.
func (h *Histogram) addShared(class int, count, bytes uint64) {
	h.shared[class%Classes].count.AddShared(count)
	h.shared[class%Classes].bytes.AddShared(bytes)
	h.cache(memory.StackKey())
	h.cache(memory.StackKey() + 1)
}

func (h *Histogram) caches(key uintptr) bool {
	s := h.slots[key%slotCount].Load()
	return s != nil && s.key == key
}

// cache puts the shard of a key in its slot, now or at a later call.
func (h *Histogram) cache(key uintptr) {
	if s := h.slots[key%slotCount].Load(); memory.HasStackKeys && (s == nil || s.key != key && h.misses.Add(1)%evictEvery == 0) {
		h.install(key)
	}
}

func (h *Histogram) install(key uintptr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.shards == nil {
		h.shards = map[uintptr]*Shard{}
	}
	slot := &h.slots[key%slotCount]
	if h.shards[key] == nil && (len(h.shards) < maxShards || slot.Load() == nil) {
		h.shards[key] = &Shard{key: key}
	}
	if s := h.shards[key]; s != nil {
		slot.Store(s)
	}
}

// Totals returns what has been recorded, by class.
func (h *Histogram) Totals() (totals [Classes]Total) {
	h.shared.addTo(&totals)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.shards {
		s.cells.addTo(&totals)
		words, total := s.words.Load(), &totals[classOf(8)]
		total.Count, total.Bytes = total.Count+words, total.Bytes+8*words
	}
	return totals
}

func (c *cells) addTo(totals *[Classes]Total) {
	for class := range c {
		totals[class].Count += c[class].count.Load()
		totals[class].Bytes += c[class].bytes.Load()
	}
}
