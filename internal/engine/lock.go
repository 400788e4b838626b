package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rma/rma/internal/memory"
)

// A lock costs one atomic update where a sync.Mutex costs two, and tells its holder
// that others want it, which a goroutine that polls must know. Those others queue on
// a mutex, and only the first of them watches the word.
type lock struct {
	held     atomic.Uint32
	wanted   atomic.Int32
	sleeping atomic.Uint32 // the first in the queue is

	queue    sync.Mutex
	released chan struct{}
	backstop *time.Timer
}

func (l *lock) init() {
	l.released, l.backstop = make(chan struct{}, 1), time.NewTimer(time.Hour)
	l.backstop.Stop()
}

// Lock takes the engine's lock, which a polling goroutine gives up on request.
func (l *lock) Lock() {
	if !l.TryLock() {
		l.await()
	}
}

// TryLock is the part of Lock that inlines.
func (l *lock) TryLock() bool { return l.wanted.Load() == 0 && l.held.CompareAndSwap(0, 1) }

func (l *lock) await() {
	l.wanted.Add(1)
	l.queue.Lock()
	for !l.spin() {
		if l.sleeping.Store(1); l.spin() {
			break
		}
		// Unlock has no barrier, so it can miss a sleeper that also misses its store.
		l.backstop.Reset(time.Millisecond)
		select {
		case <-l.released:
		case <-l.backstop.C:
		}
		l.backstop.Stop()
	}
	memory.StoreRelease(&l.sleeping, 0)
	l.wanted.Add(-1)
	l.queue.Unlock()
}

func (l *lock) spin() (taken bool) {
	for range 1000 {
		if l.held.Load() == 0 && l.held.CompareAndSwap(0, 1) {
			return true
		}
	}
	return false
}

// Unlock releases the engine's lock.
func (l *lock) Unlock() {
	if memory.StoreRelease(&l.held, 0); l.sleeping.Load() != 0 {
		l.wakeFirst()
	}
}

//go:noinline
func (l *lock) wakeFirst() {
	select {
	case l.released <- struct{}{}:
	default:
	}
}
