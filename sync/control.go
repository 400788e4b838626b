package sync

import (
	"sync/atomic"

	"github.com/rma/rma/internal/memory"
)

// Control is a window's words at one rank, in memory that the node's ranks map.
// The counters only rise.
type Control struct {
	Lock *Lock
	// Completes counts the Start epochs on this rank that have ended.
	Completes *atomic.Uint64
	// Posts counts, for each target that maps this, its Posts that name this rank.
	Posts         []atomic.Uint64
	Notifications []atomic.Uint64
}

func notificationsAt(ranks int) int { return 2*memory.Line + memory.RoundUp(8*ranks, memory.Line) }

// ControlSize is the number of bytes that ControlAt needs.
func ControlSize(ranks, notifications int) int { return notificationsAt(ranks) + 8*notifications }

// ControlAt lays a Control over mem, which starts zeroed.
func ControlAt(mem []byte, ranks int) Control {
	return Control{
		Lock:          memory.As[Lock](mem),
		Completes:     memory.As[atomic.Uint64](mem[memory.Line:]),
		Posts:         memory.Slice[atomic.Uint64](mem[2*memory.Line:][:8*ranks]),
		Notifications: memory.Slice[atomic.Uint64](mem[notificationsAt(ranks):]),
	}
}

// Raise adds 1 to one of the counters of a Control.
func Raise(counter *atomic.Uint64) {
	memory.Edge()
	counter.Add(1)
}
