// Package transport defines how a rank reaches its peers.
//
// A transport carries ordered frames, and offers whichever of one-sided access,
// atomics, registration and shared memory it really has. It knows nothing of
// windows, datatypes or epochs.
//
// A transport and its links are used by one goroutine at a time, and no method
// waits for a peer. A call that has no room refuses; [Transport.Poll] later
// reports activity, and the caller tries again.
package transport

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Config is what a rank needs to open a transport.
type Config struct {
	Rank, Size int
	// Secret is known to the job's ranks alone.
	Secret [32]byte
	// OneHost says that every rank shares this one's loopback interface.
	OneHost bool
	// Interface names a network interface or a CIDR block. Empty chooses one.
	Interface string
	// Device is "name[:port[:gid-index]]" of an RDMA device. Empty chooses one.
	Device string
	// PeerTimeout is how long a peer's host may stay silent before it is lost.
	PeerTimeout time.Duration
	// Counters is never nil.
	Counters *Counters
}

// Counters are kept by a transport and may be read at any time.
type Counters struct {
	Connections     atomic.Uint64 // links established
	Registrations   atomic.Uint64 // of callers' memory, lasting or for one operation
	RegisteredBytes atomic.Int64  // of callers' memory, now
	BouncedBytes    atomic.Uint64 // of one-sided operations, staged in the transport's buffers
}

// A Transport is one rank's end of one kind of interconnect.
type Transport interface {
	// Name is "shm", "tcp" or "verbs".
	Name() string
	Limits() Limits
	// Address is what peers need to reach this rank.
	Address() []byte
	// Start takes every rank's address, empty for a rank without this transport.
	// It connects nobody. Peers may try to connect before it is called.
	Start(addresses [][]byte, sink Sink) error
	// Link returns the one link to peer, and on first use begins to connect it.
	// Either side may do so first, or both at once. Failure reaches [Sink.Lost].
	Link(peer int) Link
	// Poll does pending work and delivers what has arrived. It reports whether
	// anything happened that a waiter could be waiting for.
	Poll() bool
	// Arm appends the descriptors on which to sleep. One becomes ready, or
	// [Sink.Wake] is called, as soon as Poll has work. If it has work already,
	// Arm reports false. Other methods may be called during the sleep.
	Arm(fds []unix.PollFd) (_ []unix.PollFd, maySleep bool)
	// Disarm follows every Arm, with the entries that it appended and their
	// Revents. The pair runs at least once in 100 ms unless the rank is asleep
	// between them, so rare events need no check in Poll.
	Disarm(fds []unix.PollFd)
	// Close releases everything at once, and joins the transport's goroutines.
	// Connected peers see the link as lost.
	Close() error
}

// A Link carries frames to one peer, reliably and in order.
type Link interface {
	// Ready reports whether the link is connected.
	Ready() bool
	// Reserve returns 8-aligned space for the next frame: at least n bytes and at
	// most Limits.MaxFrame. It returns nil if there is no room or no connection.
	// The space stays valid, across any other calls, until Send, which is
	// harmless if the link was lost meanwhile.
	Reserve(n int) []byte
	// Send sends the first n reserved bytes at once. n is a positive multiple of 8.
	Send(n int)
	// Idle reports whether closing the transport would lose nothing that was sent.
	// It may be costly. Poll and Arm treat its turning true as work.
	Idle() bool
	// OneSided returns nil unless the peer's memory can be reached without its help.
	OneSided() OneSided
}

// A BulkLink can follow a frame with a payload that is not staged on either side.
type BulkLink interface {
	// SendBulk is Send, followed by 1 to Limits.MaxBulk bytes. It keeps no
	// reference to bulk: what cannot leave at once is copied.
	SendBulk(n int, bulk []byte)
	// HoldBulk is SendBulk, but the end may stay behind until Push or the next
	// send, to share a packet with it.
	HoldBulk(n int, bulk []byte)
	Push()
}

// A GatherLink can take the end of a frame from elsewhere, and so spare it a copy.
type GatherLink interface {
	// SendWith is Send of a frame of n bytes that has tail from byte at on, in place
	// of what the reservation holds there.
	SendWith(n, at int, tail []byte)
}

// A Sink takes what arrives. Apart from Wake, it is called only from Poll and
// Disarm, and may then call Link and the methods of links. Frames are 8-aligned,
// and valid until the call returns.
type Sink interface {
	Receive(from int, frame []byte)
	// Place takes a frame sent by SendBulk, and returns where its n bytes of bulk
	// belong, or nil to drop them. Placed follows when all have arrived.
	Place(from int, frame []byte, n int) []byte
	Placed(from int)
	// Signal delivers the value of [Signaler.WriteSignal], in order with frames.
	Signal(from int, value uint32)
	// Lost reports once, after the last frame from peer, that its link is dead.
	// The link then refuses everything.
	Lost(peer int, cause error)
	// Wake ends a sleep so that Poll runs. Any goroutine may call it.
	Wake()
}

// Limits are the sizes and costs by which the layers above choose a path.
type Limits struct {
	// MaxFrame is the longest frame, a multiple of 8 and at least 4 KiB.
	MaxFrame int
	// Batch is the length at which a frame of small messages is worth sending.
	Batch int
	// MessageWeight is what each message counts towards Batch, beside its length.
	MessageWeight int
	// InFlight is about how many bytes a link takes before it refuses.
	InFlight int
	// MinBulk and MaxBulk bound the payloads that are worth SendBulk.
	MinBulk, MaxBulk int
	// MaxSegment is the longest one-sided segment.
	MaxSegment int
	// Chain is how many bytes of one-sided requests are worth holding back for one Push.
	Chain int
	Costs Costs
	// DistantCosts replace Costs while a [SharedLink] is Distant.
	DistantCosts Costs
}

// Costs are in nanoseconds.
type Costs struct {
	// A one-sided transfer costs InjectCall once, and the others for each unit.
	InjectCall, InjectSegment, InjectByte float64
	// A transfer by frames costs PackCall once, and the others for each unit.
	PackCall, PackSegment, PackByte float64
}
