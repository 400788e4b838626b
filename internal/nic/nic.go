// Package nic is the part of the RDMA verbs interface that the verbs transport uses.
//
// It holds no protocol. Package ibv implements it on libibverbs, and package
// simnic simulates it for tests. A device and its queues are used by one
// goroutine at a time.
package nic

import (
	"errors"
	"unsafe"
)

// ErrNoDevice means that the host has no RDMA device.
var ErrNoDevice = errors.New("no RDMA device on this host")

// A Driver finds and opens devices.
type Driver interface {
	// Devices describes at least one device, or fails.
	Devices() ([]DeviceInfo, error)
	// Open makes a protection domain, and a shared receive queue of the given depth.
	Open(name string, receives int) (Device, error)
}

// A Device is an open adapter.
type Device interface {
	Register(mem []byte, access Access) (Region, error)
	Deregister(Region) error
	// PostReceives adds to the shared receive queue.
	PostReceives([]Receive) error
	NewCompletionQueue(entries int) (CompletionQueue, error)
	NewQueuePair(QueuePairConfig) (QueuePair, error)
	// Descriptors are readable when an armed completion queue has given notice,
	// and when NextFault may have something.
	Descriptors() (notices, faults int)
	// ClearNotices consumes the notices given so far.
	ClearNotices()
	// NextFault returns the next asynchronous error, if there is one.
	NextFault() (Fault, bool)
	// Close also destroys the completion queues. Queue pairs and regions go first.
	Close() error
}

// A CompletionQueue collects the results of requests and receives.
type CompletionQueue interface {
	// Poll fills a prefix of into, which is not empty.
	Poll(into []Completion) (int, error)
	// Arm asks for one notice, when the next completion is added.
	Arm() error
}

// A QueuePair is one end of a reliable connection.
type QueuePair interface {
	Number() uint32
	// Connect makes the pair ready to receive and to send.
	Connect(Path) error
	// Post starts a chain, which is not empty. Each request takes its Pieces from
	// the front of what remains of pieces. Neither slice is kept.
	Post(chain []Request, pieces []Piece) error
	// Halt moves the pair to the error state, in which nothing more arrives.
	Halt() error
	// Close destroys the pair, and may discard its unpolled completions. The
	// device then touches no memory on its behalf.
	Close() error
}

// QueuePairConfig sizes a queue pair. A device refuses what it cannot give.
type QueuePairConfig struct {
	Sends, Receives          CompletionQueue
	Depth, MaxPieces, Inline int
	Port, PKeyIndex          int
	Atomics                  bool // whether the peer may send them
}

// A Path leads from a queue pair to its peer.
type Path struct {
	GID                       [16]byte // the peer's, used if Global
	QueuePair                 uint32   // the peer's
	SendPSN, ReceivePSN       uint32   // first packet sequence numbers, of 24 bits
	LID, MTU                  uint16   // the peer's LID; the MTU in bytes
	Global                    bool
	GIDIndex                  uint8
	ReadsOut, ReadsIn         uint8 // reads and atomics in progress, each way
	Timeout, Retries          uint8 // Timeout is n in 4.096 µs × 2^n
	NotReadyTimer, NotReadies uint8 // min_rnr_timer and rnr_retry
}

// Access is what a region allows besides local reads. The values are those of ibv_access_flags.
type Access uint32

// Remote writes and atomics need LocalWrite too.
const (
	LocalWrite Access = 1 << iota
	RemoteWrite
	RemoteRead
	RemoteAtomic
)

// A Region is registered memory.
type Region struct {
	Handle              uintptr
	LocalKey, RemoteKey uint32
}

// Address is where mem starts, as the device sees it.
func Address(mem []byte) uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(mem))))
}

// A Piece is a scatter/gather entry, laid out as ibv_sge.
type Piece struct {
	Address     uint64
	Length, Key uint32
}

// An Op is a kind of request. The values are those of ibv_wr_opcode.
type Op uint8

// Send and WriteSignal carry an immediate value, and consume a receive at the peer.
const (
	Write       Op = 0
	WriteSignal Op = 1
	Send        Op = 3
	Read        Op = 4
	CompareSwap Op = 5
	FetchAdd    Op = 6
)

// Fetches reports whether the request brings data back.
func (op Op) Fetches() bool { return op >= Read }

// Flags modify a request. The values are those of ibv_send_flags.
type Flags uint8

const (
	// Fenced holds a request until earlier reads and atomics have completed.
	Fenced Flags = 1
	// Signaled asks for a completion. A request that fails has one anyway.
	Signaled Flags = 2
	// Inline copies the data during Post.
	Inline Flags = 8
)

// A Request is a work request for a send queue.
type Request struct {
	ID, Remote     uint64
	Operand, Swap  uint64 // Operand is the addend, or the value to compare
	Key, Immediate uint32
	Length         uint32 // of all its pieces
	Pieces         uint16
	Op             Op
	Flags          Flags
}

// A Receive is a buffer for one incoming Send or WriteSignal.
type Receive struct {
	ID    uint64
	Piece Piece
}

// A Completion is the result of a request or a receive. Unless Status is
// Success, only ID and QueuePair are valid.
type Completion struct {
	ID                uint64
	QueuePair         uint32
	Length, Immediate uint32 // of a receive
	Status            Status
	IsSignal          bool // the receive was consumed by a WriteSignal
}

// A Fault is an asynchronous error.
type Fault struct {
	// QueuePair is the pair that has failed, or 0 if the whole device has.
	QueuePair uint32
	Cause     string
}
