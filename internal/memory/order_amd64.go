//go:build !race

package memory

import (
	"sync/atomic"
	"unsafe"
)

// TotalStoreOrder says that the only reordering is of a store with a later load,
// and that any atomic update is a barrier.
const TotalStoreOrder = true

// Barrier orders all earlier loads and stores before all later ones.
//
// It rewrites a word below the frame, where the runtime keeps 800 bytes spare. A variable
// would have to be zeroed first, and the barrier would then wait for that store too.
func Barrier() {
	var here [0]uint32
	atomic.OrUint32((*uint32)(unsafe.Add(unsafe.Pointer(&here), -256)), 0)
}

// StoreRelease stores v after all earlier loads and stores. Any x86 store does
// that; atomic.Store would also wait for the store buffer to drain.
func StoreRelease(p *atomic.Uint32, v uint32) { *(*uint32)(unsafe.Pointer(p)) = v }

// StoreRelease64 is StoreRelease of a wider word.
func StoreRelease64(p *atomic.Uint64, v uint64) { *(*uint64)(unsafe.Pointer(p)) = v }

// Add adds to a counter that one goroutine at a time adds to.
func (c *Counter) Add(n uint64) { c.n += n }
