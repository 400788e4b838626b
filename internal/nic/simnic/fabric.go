// Package simnic simulates InfiniBand adapters, for tests only.
//
// It has a ConnectX's limits, and takes the freedoms that the specification gives
// and Soft-RoCE does not use:
//
//   - A send slot is freed only when its own or a later completion is polled.
//   - Requests run some time after they are posted, and read their memory then.
//   - An acknowledged write stays invisible until a read, atomic or send follows it
//     on its queue pair, or much time or data has passed.
//   - Requests overtake earlier reads and atomics unless they are fenced.
//   - An atomic's store comes long after its load, so it loses the CPU's updates.
//   - Destroying a queue pair discards its completions.
//
// All ranks live in one process, and may run on different goroutines.
package simnic

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/rma/rma/internal/nic"
)

const (
	maxDepth       = 32768
	maxCompletions = 4194303
	maxPieces      = 30
	maxReads       = 16
	maxInline      = 828
	maxMessage     = 1 << 30
	mtu            = 4096
	// Index 0 of the partition table is a limited membership.
	pkeyIndex = 1

	// What nobody's polling has moved along is run after runDelay, and what
	// nothing has forced becomes visible after landDelay.
	runDelay  = time.Millisecond
	landDelay = 50 * time.Millisecond
)

// A Fabric is a subnet of simulated adapters.
type Fabric struct {
	mu          sync.Mutex // guards everything in the package
	random      *rand.Rand
	broken      []error
	lockedLimit int
	refusals    int // still allowed
	stats       Stats

	lastLID           uint16
	lastPair, lastKey uint32
	devices           []*device
	pairs             map[uint32]*pair
	busy              []*pair // with requests to run
	run, land         alarm
}

// Stats counts what has happened on a fabric.
type Stats struct {
	Posts, Requests, Signaled int
	// NotReady counts the times that a sender found no receive buffer.
	NotReady int
	// Locked is the memory registered now, in whole pages' bytes.
	Locked int
}

// NewFabric returns a fabric whose choices follow from seed and the order of calls.
func NewFabric(seed uint64) *Fabric {
	f := &Fabric{random: rand.New(rand.NewPCG(seed, 0)), pairs: map[uint32]*pair{}, lastPair: 0x100}
	f.run.init(f, runDelay, func() { f.step(true) })
	f.land.init(f, landDelay, func() {
		for _, p := range f.pairs {
			p.land()
		}
	})
	return f
}

// Driver adds a host with one adapter.
func (f *Fabric) Driver() nic.Driver {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastLID++
	return &host{f: f, lid: f.lastLID}
}

// LimitLockedMemory bounds the bytes that each host may have registered. 0 is no limit.
func (f *Fabric) LimitLockedMemory(bytes int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lockedLimit = bytes
}

// AllowRefusals keeps from [Fabric.Err] the next n requests whose key, range or
// access the target refuses. They still fail.
func (f *Fabric) AllowRefusals(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refusals = n
}

// Crash makes the open devices of a driver of this fabric fail, with an asynchronous error.
func (f *Fabric) Crash(driver nic.Driver) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, d := range f.devices {
		if d.host == driver {
			d.crashed = true
			d.raise(nic.Fault{Cause: "local catastrophic error"})
		}
	}
}

// Stats returns the counts so far.
func (f *Fabric) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stats
}

// Err reports the first few rules that were broken.
func (f *Fabric) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return errors.Join(f.broken...)
}

// violation records a broken rule.
func (f *Fabric) violation(format string, args ...any) error {
	err := fmt.Errorf("simnic: "+format, args...)
	if len(f.broken) < 8 {
		f.broken = append(f.broken, err)
	}
	return err
}

func (f *Fabric) coin() bool { return f.random.Uint32()&1 == 0 }

// step runs requests: all that can run, or a random part of them.
func (f *Fabric) step(all bool) {
	f.busy = slices.DeleteFunc(f.busy, func(p *pair) bool {
		if all || f.coin() {
			p.run(all || p.watched())
		}
		p.busy = len(p.queue) > 0
		return !p.busy
	})
}

// An alarm runs a function under the fabric's lock, a delay after it is first set.
type alarm struct {
	timer   *time.Timer
	delay   time.Duration
	pending bool
}

func (a *alarm) init(f *Fabric, delay time.Duration, ring func()) {
	a.delay = delay
	a.timer = time.AfterFunc(time.Hour, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		a.pending = false
		ring()
	})
	a.timer.Stop()
}

func (a *alarm) set() {
	if !a.pending {
		a.pending = true
		a.timer.Reset(a.delay)
	}
}
