package transport

import "sync/atomic"

// A Handle names shared memory to the ranks of its node. Adding an offset to a
// handle from Allocate names the bytes at that offset. Zero names nothing.
type Handle uint64

// A Sharer is a [Transport] whose peers can map this rank's memory. Its links
// are [SharedLink]s. Any goroutine may call these methods at any time.
type Sharer interface {
	// Allocate returns n > 0 zeroed bytes, aligned to a cache line at least.
	Allocate(n int, use Use) ([]byte, Handle, error)
	// Adopt shares the caller's own memory, or returns zero if it cannot.
	Adopt(mem []byte) Handle
	// Free undoes Allocate or Adopt.
	Free(mem []byte, h Handle) error
	// Watch says whether [SharedLink.Nudge] should end the sleeps that follow.
	Watch(on bool)
}

// Use says who holds slices of shared memory.
type Use uint8

const (
	// Internal memory is seen by this module alone, and its addresses are reused.
	Internal Use = iota
	// Visible memory reaches the program, and faults once it is freed.
	Visible
)

// A SharedLink leads to a peer on this node. Any goroutine may call these
// methods at any time.
type SharedLink interface {
	// Map maps n > 0 of the peer's bytes until unmap is called. unmap is nil if
	// the bytes were mapped already.
	Map(h Handle, n int, use Use) (mem []byte, unmap func() error, err error)
	// Nudge wakes the peer if it sleeps while watching. It follows an atomic
	// update of a word for which the peer may be waiting.
	Nudge()
	// Busy is a hint that the peer is computing, and will be slow to take frames.
	Busy() bool
	// Distant is a hint that the peer's core shares no cache with this one, so that
	// Limits.DistantCosts apply. It is called like the methods of a [Link].
	Distant() bool
	// Ask is a hint that the sender of the next frame will wait for the peer to take it, and
	// to reply with so many bytes. It is called like the methods of a [Link].
	Ask(reply int)
	// Receipt returns a word that reaches value, modulo 2^64, once the peer's Sink has
	// returned from every frame so far; or nil. It is called like the methods of a [Link].
	Receipt() (word *atomic.Uint64, value uint64)
	// CanReachBack reports whether the peer's end of the link is one-sided.
	CanReachBack() bool
	// Alive asks the kernel whether the peer is still there.
	Alive() bool
}
