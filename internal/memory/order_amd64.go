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
func Barrier() {
	var word uint32
	atomic.AddUint32(&word, 1)
}

// StoreRelease stores v after all earlier loads and stores. Any x86 store does
// that; atomic.Store would also wait for the store buffer to drain.
func StoreRelease(p *atomic.Uint32, v uint32) { *(*uint32)(unsafe.Pointer(p)) = v }

// StoreRelease64 is StoreRelease of a wider word.
func StoreRelease64(p *atomic.Uint64, v uint64) { *(*uint64)(unsafe.Pointer(p)) = v }

// Add counts one more, of size n.
func (t *Tally) Add(n uint64) {
	words := (*[2]uint64)(unsafe.Pointer(t))
	words[0]++
	words[1] += n
}
