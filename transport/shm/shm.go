// Package shm is the transport within a node.
//
// Frames travel through a ring for each ordered pair of ranks, made on first use.
// Between processes ([Open]) all memory is anonymous, so no exit leaves a file.
// Between goroutines ([Hub]) it is on the Go heap, in view of the race detector.
package shm

import (
	"errors"
	"math/bits"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/transport"
)

// A door is the part of a rank's memory at which its peers get its attention.
type door struct {
	// state is cleared by whoever takes on waking the rank.
	state *atomic.Uint32
	// knocks counts the bits set in callers, one for each rank that has linked.
	knocks  *atomic.Uint64
	callers []atomic.Uint64
}

// Bits of door.state.
const (
	asleep   = 1 << iota // wake for a frame
	watching             // wake for a changed word too
)

func doorSize(ranks int) int { return 2*memory.Line + (ranks+63)/64*8 }

func doorAt(mem []byte, ranks int) door {
	return door{
		state:   memory.As[atomic.Uint32](mem),
		knocks:  memory.As[atomic.Uint64](mem[memory.Line:]),
		callers: memory.Slice[atomic.Uint64](mem[2*memory.Line : doorSize(ranks)]),
	}
}

// A host is what differs between processes and goroutines.
type host interface {
	Address() []byte
	Allocate(n int, use transport.Use) ([]byte, transport.Handle, error)
	Adopt(mem []byte) transport.Handle
	Free(mem []byte, h transport.Handle) error

	start(sink transport.Sink)
	attach(rank int, address []byte) (neighbour, error)
	// bell is readable once a neighbour has rung, until silence is called.
	bell() int
	silence()
	close() error
}

// A neighbour is another rank's host, seen from here.
type neighbour interface {
	Map(h transport.Handle, n int, use transport.Use) ([]byte, func() error, error)

	door() door
	rings() (in, out *ring)
	ring()
	// lifeline reports an error to poll(2) once the neighbour is gone.
	lifeline() int
	gone(lifelineEvents int16) bool
	// crossMemory returns nil where it is denied.
	crossMemory(l *link) transport.OneSided
	close() error
}

var errGone = errors.New("it has exited")

type endpoint struct {
	host
	cfg       transport.Config
	door      door
	sink      transport.Sink
	addresses [][]byte
	links     map[int]*link
	live      []*link
	armed     []*link // in the order of Arm's descriptors
	knocks    uint64  // answered
	watch     atomic.Bool
	troubled  bool // some live link is refused or has failed
}

func newEndpoint(h host, d door, cfg transport.Config) *endpoint {
	return &endpoint{host: h, cfg: cfg, door: d, links: map[int]*link{}}
}

func (*endpoint) Name() string { return "shm" }

func (*endpoint) Limits() transport.Limits {
	return transport.Limits{
		MaxFrame: maxFrame, Batch: smallStage, MessageWeight: 224, InFlight: ringData * 3 / 4, MaxSegment: 1 << 20,
		Costs: transport.Costs{
			InjectCall: 1430, InjectSegment: 345, InjectByte: 0.07,
			PackCall: 300, PackSegment: 0.5, PackByte: 0.022,
		},
		DistantCosts: transport.Costs{
			InjectCall: 1430, InjectSegment: 345, InjectByte: 0.07,
			PackCall: 1400, PackSegment: 0.5, PackByte: 0.046,
		},
	}
}

func (e *endpoint) Start(addresses [][]byte, sink transport.Sink) error {
	e.addresses, e.sink = addresses, sink
	e.start(sink)
	return nil
}

func (e *endpoint) Watch(on bool) { e.watch.Store(on) }

func (e *endpoint) Link(peer int) transport.Link {
	if l := e.links[peer]; l != nil {
		return l
	}
	l := &link{endpoint: e, peer: peer}
	e.links[peer] = l
	e.live = append(e.live, l)
	l.connect()
	return l
}

func (e *endpoint) Poll() bool {
	active := e.door.knocks.Load() != e.knocks
	if active {
		e.answerKnocks()
	}
	for _, l := range e.live {
		if l.poll() {
			active = true
		}
	}
	if e.troubled {
		active = e.reviewTrouble() || active
	}
	return active
}

func (e *endpoint) answerKnocks() {
	e.knocks = e.door.knocks.Load()
	for i := range e.door.callers {
		for set := e.door.callers[i].Swap(0); set != 0; set &= set - 1 {
			if peer := i*64 + bits.TrailingZeros64(set); peer < e.cfg.Size {
				e.Link(peer)
			}
		}
	}
}

// reviewTrouble reports failed links, and whether a refused one has room again.
func (e *endpoint) reviewTrouble() (active bool) {
	e.troubled = false
	for i := 0; i < len(e.live); i++ {
		switch l := e.live[i]; {
		case l.failure != nil:
			for l.poll() {
				continue
			}
			e.live = append(e.live[:i], e.live[i+1:]...)
			i--
			e.sink.Lost(l.peer, l.failure)
			active = true
		case l.refused && l.out.progressed():
			l.refused, active = false, true
		case l.refused:
			e.troubled = true
		}
	}
	return active
}

func (e *endpoint) Arm(fds []unix.PollFd) ([]unix.PollFd, bool) {
	state := uint32(asleep)
	if e.watch.Load() {
		state |= watching
	}
	e.door.state.Store(state)
	maySleep := e.door.knocks.Load() == e.knocks
	fds = append(fds, unix.PollFd{Fd: int32(e.bell()), Events: unix.POLLIN})
	e.armed = e.armed[:0]
	for _, l := range e.live {
		if l.failure != nil {
			maySleep = false
			continue
		}
		if l.refused {
			l.out.ring.starved.Store(1)
		}
		if l.hasWork() || l.refused && l.out.progressed() || l.neighbour.gone(0) {
			maySleep = false
		}
		e.armed = append(e.armed, l)
		fds = append(fds, unix.PollFd{Fd: int32(l.neighbour.lifeline())})
	}
	return fds, maySleep
}

func (e *endpoint) Disarm(fds []unix.PollFd) {
	e.door.state.Store(0)
	if fds[0].Revents != 0 {
		e.silence()
	}
	for i, l := range e.armed {
		if l.neighbour.gone(fds[1+i].Revents) {
			l.fail(errGone)
		}
	}
}

func (e *endpoint) Close() error {
	errs := []error{e.close()}
	for _, l := range e.links {
		if l.neighbour != nil {
			errs = append(errs, l.neighbour.close())
		}
	}
	e.links, e.live = nil, nil
	return errors.Join(errs...)
}
