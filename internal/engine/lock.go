package engine

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rma/rma/internal/memory"
)

// A lock costs one atomic update where a sync.Mutex costs two, and tells its holder
// that others want it, which a goroutine that polls must know. Those others queue on
// a mutex, and only the first of them watches the word.
type lock struct {
	held   atomic.Uint32
	wanted atomic.Int32
	queue  sync.Mutex
}

// Lock takes the engine's lock, which a polling goroutine gives up on request.
func (l *lock) Lock() {
	if l.wanted.Load() != 0 || !l.held.CompareAndSwap(0, 1) {
		l.await()
	}
}

func (l *lock) await() {
	const spins, yields = 64, 2048
	l.wanted.Add(1)
	l.queue.Lock()
	for tries := 0; l.held.Load() != 0 || !l.held.CompareAndSwap(0, 1); tries++ {
		switch {
		case tries > yields:
			time.Sleep(50 * time.Microsecond)
		case tries > spins:
			runtime.Gosched()
			yieldCore()
		}
	}
	l.wanted.Add(-1)
	l.queue.Unlock()
}

// Unlock releases the engine's lock.
func (l *lock) Unlock() { memory.StoreRelease(&l.held, 0) }
