// Package stats holds a rank's counters. They are always on, and may be read at
// any time.
package stats

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/transport"
)

// An Op is a kind of operation.
type Op uint8

// The operations. FetchAndOp counts as GetAccumulate.
const (
	Put Op = iota
	Get
	Accumulate
	GetAccumulate
	CompareAndSwap
	Ops
)

func (o Op) String() string {
	return [Ops]string{"put", "get", "accumulate", "get_accumulate", "compare_and_swap"}[o]
}

// A Transport is how a target is reached.
type Transport uint8

// The transports, in order of preference. Self is the rank's own memory.
const (
	Self Transport = iota
	Shm
	Verbs
	TCP
	Transports
)

func (t Transport) String() string { return [Transports]string{"self", "shm", "verbs", "tcp"}[t] }

// A Path is how a transfer travels.
type Path uint8

// The paths. Contiguous data in messages counts as RemotePack.
const (
	Direct Path = iota
	Inject
	RemotePack
	Paths
)

func (p Path) String() string { return [Paths]string{"direct", "inject", "remote_pack"}[p] }

// A Sync is a reason to wait.
type Sync uint8

// The reasons. Flush covers requests and fetches; Credit, a link that is full.
const (
	Flush Sync = iota
	Lock
	Fence
	PSCW
	Notify
	Collective
	Message
	Credit
	Syncs
)

func (s Sync) String() string {
	return [Syncs]string{"flush", "lock", "fence", "pscw", "notify", "collective", "message", "credit"}[s]
}

// A Wait counts the calls that had to wait, and their time. The first few
// microseconds of a wait are estimated from a sample, to spare the clock.
type Wait struct{ Count, Nanoseconds atomic.Uint64 }

// Traffic is the transfer sizes of each operation, for one transport and path.
type Traffic [Ops]Histogram

// Window holds the counters of all of a rank's windows that share a name.
type Window struct {
	Name    string
	traffic [Transports][Paths]atomic.Pointer[Traffic]
	// Segments has the target's contiguous runs, of typed transfers only.
	Segments Histogram
	// Waits is used for Flush, Lock, Fence, PSCW and Notify.
	Waits [Syncs]Wait
	// LocksContended counts requests, from here or for this rank's memory from
	// across the network, that found the lock taken.
	LocksContended atomic.Uint64
	BouncedBytes   atomic.Uint64
}

// Traffic returns the counters of a transport and path, making them if need be.
func (w *Window) Traffic(t Transport, p Path) *Traffic {
	if w.traffic[t][p].Load() == nil {
		w.traffic[t][p].CompareAndSwap(nil, new(Traffic))
	}
	return w.traffic[t][p].Load()
}

// Used returns the counters of a transport and path, or nil if there are none.
func (w *Window) Used(t Transport, p Path) *Traffic { return w.traffic[t][p].Load() }

// Limits on window labels. Names past MaxNames are counted together as Overflow.
const (
	MaxNames   = 64
	MaxNameLen = 128
	Unnamed    = "(unnamed)"
	Overflow   = "(other)"
)

// Rank holds all the counters of one rank.
type Rank struct {
	Rank    int // in the world
	Started time.Time
	// Waits is used for Collective, Message and Credit.
	Waits                    [Syncs]Wait
	LayoutHits, LayoutMisses atomic.Uint64
	Transports               [Transports]transport.Counters

	mu      sync.Mutex
	windows map[string]*Window
}

// NewRank returns zeroed counters.
func NewRank(rank int) *Rank {
	return &Rank{Rank: rank, Started: time.Now(), windows: map[string]*Window{}}
}

// Window returns the counters for windows of this name.
func (r *Rank) Window(name string) *Window {
	name = strings.ToValidUTF8(name[:min(len(name), MaxNameLen)], "\uFFFD")
	if name == "" {
		name = Unnamed
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.windows[name] == nil && len(r.windows) >= MaxNames {
		name = Overflow
	}
	if r.windows[name] == nil {
		r.windows[name] = &Window{Name: name}
	}
	return r.windows[name]
}

// Windows returns every name's counters, sorted by name.
func (r *Rank) Windows() []*Window {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.windows), func(a, b *Window) int { return strings.Compare(a.Name, b.Name) })
}

// Bump adds 1 to a counter whose writers all hold one lock.
func Bump(counter *atomic.Uint64) { memory.StoreRelease64(counter, counter.Load()+1) }
