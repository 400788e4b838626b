package memory

import (
	"sync/atomic"
	"unsafe"
)

// HasStackKeys is false where the race detector makes a call of every access.
const HasStackKeys = !raceDetector

// StackKey returns a number, not 0, that no other goroutine has until this one next
// makes a call. Stacks are aligned to 2 KiB at least, and move only in a call: the
// runtime does not shrink a stack that it has preempted between two.
func StackKey() uintptr {
	var here [0]byte
	return uintptr(unsafe.Pointer(&here)) >> 11
}

// A Counter may be read by any goroutine.
type Counter struct{ n uint64 }

// Load returns the count.
func (c *Counter) Load() uint64 { return atomic.LoadUint64(&c.n) }

// AddShared is Add for a counter that goroutines add to at once.
func (c *Counter) AddShared(n uint64) { atomic.AddUint64(&c.n, n) }
