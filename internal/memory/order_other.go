//go:build !amd64 || race

package memory

import "sync/atomic"

// TotalStoreOrder says that the only reordering is of a store with a later load,
// and that any atomic update is a barrier.
const TotalStoreOrder = false

// StoreRelease stores v after all earlier loads and stores.
func StoreRelease(p *atomic.Uint32, v uint32) { p.Store(v) }

// Barrier orders all earlier loads and stores before all later ones: the store
// releases what came before, and the load, which cannot pass it, acquires.
func Barrier() {
	var word atomic.Uint32
	word.Store(1)
	word.Load()
}

// StoreRelease64 is StoreRelease of a wider word.
func StoreRelease64(p *atomic.Uint64, v uint64) { p.Store(v) }

// Add adds to a counter that one goroutine at a time adds to.
func (c *Counter) Add(n uint64) { atomic.StoreUint64(&c.n, c.Load()+n) }
