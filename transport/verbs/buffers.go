package verbs

import (
	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/nic"
)

// Buffers lock 1.7 MiB for one peer, and 4 MiB at most.
const (
	bufferSize = 16 << 10

	// frameWindow is how many of a link's frames and signals may await delivery.
	frameWindow = 32
	// Used receive buffers go back to the device this many at a time.
	repostBatch = 8
	// A link needs its window, and two buffers for messages that only return credit.
	// Past the limit links share: a sender that finds none retries in hardware.
	receivesPerLink = frameWindow + 2
	maxReceives     = 160

	// The pool of send and staging buffers grows by one step every linksPerStep links.
	minPool, poolStep, maxPool = 64, 16, 96
	linksPerStep               = 8

	// receiveBit marks a receive's ID, whose other bits index its buffer.
	receiveBit = 1 << 63
)

// A buffer is registered memory of the transport's own, outside the Go heap.
type buffer struct {
	mem []byte
	key uint32
}

// piece describes a part of the buffer.
func (b *buffer) piece(part []byte) nic.Piece { return pieceOf(part, b.key) }

func pieceOf(mem []byte, key uint32) nic.Piece {
	return nic.Piece{Address: nic.Address(mem), Length: uint32(len(mem)), Key: key}
}

// memory is an adapter's buffers.
type memory struct {
	free     []*buffer // of the pool
	poolSize int
	reserved int // pool buffers that hold frames not yet sent

	receives     []buffer
	receiveLimit int
	unposted     []nic.Receive

	mapped     [][]byte
	registered []nic.Region
}

// provide grows the buffers to suit a number of links.
func (a *adapter) provide(links int) error {
	if n := min(minPool+links/linksPerStep*poolStep, maxPool) - a.poolSize; n > 0 {
		buffers, err := a.allocate(n, bufferSize)
		if err != nil {
			return err
		}
		for i := range buffers {
			a.free = append(a.free, &buffers[i])
		}
		a.poolSize += n
	}
	if n := min(repostBatch+links*receivesPerLink, a.receiveLimit) - len(a.receives); n > 0 {
		buffers, err := a.allocate(n, bufferSize)
		if err != nil {
			return err
		}
		for _, b := range buffers {
			a.unposted = append(a.unposted, nic.Receive{ID: receiveBit | uint64(len(a.receives)), Piece: b.piece(b.mem)})
			a.receives = append(a.receives, b)
		}
		return a.repost()
	}
	return nil
}

func (a *adapter) repost() error {
	err := a.device.PostReceives(a.unposted)
	a.unposted = a.unposted[:0]
	return err
}

func (a *adapter) allocate(count, size int) ([]buffer, error) {
	mem, err := unix.Mmap(-1, 0, count*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	region, err := a.register(mem, nic.LocalWrite)
	if err != nil {
		_ = unix.Munmap(mem) // cannot fail for a whole mapping
		return nil, err
	}
	a.mapped = append(a.mapped, mem)
	buffers := make([]buffer, count)
	for i := range buffers {
		buffers[i] = buffer{mem[i*size:][:size:size], region.LocalKey}
	}
	return buffers, nil
}

// register registers mem until the adapter closes.
func (a *adapter) register(mem []byte, access nic.Access) (nic.Region, error) {
	region, err := a.device.Register(mem, access)
	if err == nil {
		a.registered = append(a.registered, region)
	}
	return region, err
}

// takeBuffer returns a pool buffer, or nil if the link must wait for a completion.
// No link holds more than it leaves free, so that a stalled one starves no other.
func (l *link) takeBuffer() *buffer {
	e := l.e
	if len(e.free) == 0 {
		// Requests that are held back would keep their buffers for ever.
		for _, other := range e.byPair {
			other.Push()
		}
	}
	last := len(e.free) - 1
	if last < l.buffers {
		return nil
	}
	b := e.free[last]
	e.free = e.free[:last]
	l.buffers++
	return b
}

func (l *link) returnBuffer(b *buffer) {
	l.e.free = append(l.e.free, b)
	l.buffers--
}
