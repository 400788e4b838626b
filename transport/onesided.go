package transport

// A Segment pairs local bytes with as many at an address in the peer's process.
type Segment struct {
	// Local is any memory, 1 to Limits.MaxSegment bytes. It belongs to the
	// transport until a later ticket is done.
	Local  []byte
	Remote uint64
}

// OneSided reaches a peer's memory without running code there.
//
// Requests may be held back until Push, Flush or the link's next Send, so that
// they leave together. A frame sent after a write arrives after its data is
// visible. Nothing else is ordered.
type OneSided interface {
	// Write starts a prefix of segments, all within the peer's region that key
	// names, and returns how many. It does not keep the slice of segments.
	Write(key uint32, segments []Segment) int
	// Read is the reverse of Write.
	Read(key uint32, segments []Segment) int
	// Push sends what was held back.
	Push()
	// Flush returns a ticket that is done once every earlier request has finished
	// with its local memory and, if visible is set, every earlier write and atomic
	// can be seen in the peer's memory. ok is false if there is no room.
	Flush(visible bool) (ticket uint64, ok bool)
	// Done returns the highest ticket that is done. Tickets are done in order.
	Done() uint64
}

// A Signaler is a [OneSided] whose writes can announce themselves.
type Signaler interface {
	// WriteSignal writes one segment and sends it at once. The peer's
	// [Sink.Signal] gets value when this write and all earlier ones are visible.
	// It reports false if there is no room.
	WriteSignal(key uint32, segment Segment, value uint32) bool
}

// Atomics is a [OneSided] whose device updates aligned 8-byte words. The updates
// take effect in order, and exclude each other but not the peer's CPU. The word's
// old value is in *old when a later ticket is done; old may be nil. Both methods
// report false if there is no room. A transport with atomics can link a rank to
// itself.
type Atomics interface {
	FetchAdd(key uint32, remote, add uint64, old *uint64) bool
	CompareSwap(key uint32, remote, compare, swap uint64, old *uint64) bool
}

// A Registrar is a [Transport] whose device must be told of memory.
type Registrar interface {
	// Register lets the device use mem, which is not empty, without staging.
	// Peers can reach it only if remote is set. The caller keeps mem pinned until
	// the region is closed. Regions may overlap. An error for want of locked
	// memory wraps [unix.ENOMEM] and names the limit.
	Register(mem []byte, remote bool) (Region, error)
	// HasAtomics reports whether the links' OneSided implements [Atomics].
	HasAtomics() bool
}

// A Region is registered memory.
type Region interface {
	// Key names the region to peers.
	Key() uint32
	Close() error
}
