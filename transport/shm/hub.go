package shm

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/transport"
)

// A Hub joins ranks that are goroutines of one process. Its zero value is ready.
type Hub struct {
	mu     sync.Mutex
	guests map[int]*guest
	rings  map[[2]int]*ring // by sender and receiver
}

// Open adds a rank to the hub.
func (h *Hub) Open(cfg transport.Config) (transport.Transport, error) {
	g := &guest{
		hub: h, rank: cfg.Rank, shared: map[transport.Handle][]byte{},
		door: doorAt(memory.Aligned(doorSize(cfg.Size)), cfg.Size),
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.guests == nil {
		h.guests, h.rings = map[int]*guest{}, map[[2]int]*ring{}
	}
	h.guests[cfg.Rank] = g
	return newEndpoint(g, g.door, cfg), nil
}

func (h *Hub) ring(from, to int) *ring {
	key := [2]int{from, to}
	if h.rings[key] == nil {
		h.rings[key] = new(ring)
	}
	return h.rings[key]
}

// A guest is the host of a rank in a hub.
type guest struct {
	hub    *Hub
	rank   int
	door   door
	sink   atomic.Pointer[transport.Sink]
	closed atomic.Bool

	mu      sync.Mutex
	shared  map[transport.Handle][]byte
	adopted transport.Handle
}

// A guest's handle is a serial number above an offset of this many bits.
const offsetBits = 40

func (*guest) Address() []byte { return []byte{1} }

func (g *guest) Allocate(n int, _ transport.Use) ([]byte, transport.Handle, error) {
	mem := memory.Aligned(n)
	return mem, g.Adopt(mem), nil
}

func (g *guest) Adopt(mem []byte) transport.Handle {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.adopted += 1 << offsetBits; g.adopted == 0 || g.shared[g.adopted] != nil; {
		g.adopted += 1 << offsetBits
	}
	g.shared[g.adopted] = mem
	return g.adopted
}

func (g *guest) Free(_ []byte, h transport.Handle) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.shared, h)
	return nil
}

func (g *guest) start(sink transport.Sink) { g.sink.Store(&sink) }
func (*guest) bell() int                   { return -1 }
func (*guest) silence()                    {}

func (g *guest) wake() {
	if sink := g.sink.Load(); sink != nil {
		(*sink).Wake()
	}
}

func (g *guest) attach(rank int, address []byte) (neighbour, error) {
	g.hub.mu.Lock()
	defer g.hub.mu.Unlock()
	// One that left after it had sent frames is attached, so that they can be read.
	if other := g.hub.guests[rank]; len(address) == 0 || other.closed.Load() && g.hub.rings[[2]int{rank, g.rank}] == nil {
		return nil, errGone
	}
	return &fellow{g.hub.guests[rank], g.hub.ring(rank, g.rank), g.hub.ring(g.rank, rank)}, nil
}

func (g *guest) close() error {
	g.closed.Store(true)
	g.hub.mu.Lock()
	defer g.hub.mu.Unlock()
	for rank, other := range g.hub.guests {
		if g.hub.rings[[2]int{g.rank, rank}] != nil {
			other.wake()
		}
	}
	return nil
}

// A fellow is another guest of the hub.
type fellow struct {
	guest   *guest
	in, out *ring
}

func (f *fellow) Map(h transport.Handle, n int, _ transport.Use) ([]byte, func() error, error) {
	f.guest.mu.Lock()
	defer f.guest.mu.Unlock()
	offset := int(h % (1 << offsetBits))
	mem := f.guest.shared[h-transport.Handle(offset)]
	if offset+n > len(mem) {
		return nil, nil, fmt.Errorf("shm: rank %d shares no %d bytes at %#x", f.guest.rank, n, h)
	}
	return mem[offset : offset+n : offset+n], nil, nil
}

func (f *fellow) door() door                         { return f.guest.door }
func (f *fellow) rings() (in, out *ring)             { return f.in, f.out }
func (f *fellow) ring()                              { f.guest.wake() }
func (*fellow) lifeline() int                        { return -1 }
func (f *fellow) gone(int16) bool                    { return f.guest.closed.Load() }
func (*fellow) crossMemory(*link) transport.OneSided { return nil }
func (*fellow) close() error                         { return nil }
