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
	var local byte
	return uintptr(unsafe.Pointer(&local)) >> 11
}

// A Tally is a count and a sum, which one goroutine at a time adds to and any may read.
type Tally struct{ Count, Sum atomic.Uint64 }
