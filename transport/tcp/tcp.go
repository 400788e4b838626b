// Package tcp is the transport that works everywhere.
//
// Its sockets are raw descriptors that Go's network poller does not know, so an
// arrival wakes no thread unless the rank sleeps. A frame costs one system call on
// each side. Links borrow buffers only while they hold part of a message.
package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc"
	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/limits"
	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/internal/mesh"
)

// drainTick is how often a rank that waits for [transport.Link.Idle] looks again.
// No descriptor announces an acknowledgement.
const drainTick = time.Millisecond

type endpoint struct {
	cfg  transport.Config
	mesh *mesh.Mesh
	sink transport.Sink

	links   []*link // by rank; nil until first use
	poller  poller
	ready   []*link // scratch for Poll
	buffers buffers
	vectors vectors
	asleep  bool // between Arm and Disarm

	draining   []*link // Idle was false for want of an acknowledgement
	drainTimer *time.Timer

	stopWatching context.CancelFunc
	watcher      conc.WaitGroup

	hasArrivals atomic.Bool
	mu          sync.Mutex
	closed      bool
	arrivals    []arrival
	watched     map[*socket]*mesh.Watch
}

// An arrival is the outcome of connecting, on its way from the mesh to Poll.
type arrival struct {
	peer   int
	socket *socket
	err    error
}

// Open listens for the job's other ranks. Its links implement [transport.BulkLink].
func Open(cfg transport.Config) (transport.Transport, error) {
	m, err := mesh.Listen(cfg)
	if err != nil {
		return nil, fmt.Errorf("tcp: %w", err)
	}
	e := &endpoint{cfg: cfg, mesh: m, links: make([]*link, cfg.Size), watched: make(map[*socket]*mesh.Watch)}
	if err := e.poller.open(); err != nil {
		return nil, errors.Join(fmt.Errorf("tcp: %w", limits.Explain(err)), m.Close())
	}
	ctx, cancel := context.WithCancel(context.Background())
	e.stopWatching = cancel
	if !cfg.OneHost {
		e.watcher.Go(func() { e.watch(ctx) })
	}
	return e, nil
}

func (e *endpoint) Name() string    { return "tcp" }
func (e *endpoint) Address() []byte { return e.mesh.Address() }

func (e *endpoint) Limits() transport.Limits {
	return transport.Limits{
		MaxFrame: maxFrame,
		Batch:    56 << 10,
		InFlight: 4 << 20,
		MinBulk:  minBulk,
		MaxBulk:  maxBulk,
		Costs:    transport.Costs{PackCall: 4000, PackSegment: 4, PackByte: 0.17},
	}
}

func (e *endpoint) Start(addresses [][]byte, sink transport.Sink) error {
	if len(addresses) != e.cfg.Size {
		return fmt.Errorf("tcp: %d addresses for %d ranks", len(addresses), e.cfg.Size)
	}
	e.sink = sink
	e.mesh.Start(addresses, e.connected)
	return nil
}

func (e *endpoint) Link(peer int) transport.Link {
	if e.links[peer] == nil {
		e.mesh.Connect(peer)
	}
	return e.link(peer)
}

func (e *endpoint) link(peer int) *link {
	if e.links[peer] == nil {
		e.links[peer] = &link{endpoint: e, peer: peer, in: decoder{from: peer, sink: e.sink, buffers: &e.buffers}}
	}
	return e.links[peer]
}

// connected runs on a goroutine of the mesh.
func (e *endpoint) connected(peer int, conn *net.TCPConn, err error) {
	var s *socket
	var watch *mesh.Watch
	e.mu.Lock() // also keeps to one the descriptors that are open twice
	if err == nil {
		s, watch, err = detach(conn)
	}
	if err == nil {
		e.watched[s] = watch
	}
	e.arrivals = append(e.arrivals, arrival{peer, s, err})
	e.hasArrivals.Store(true)
	e.mu.Unlock()
	e.sink.Wake()
}

// adopt gives links their sockets.
func (e *endpoint) adopt() {
	e.mu.Lock()
	arrivals := e.arrivals
	e.arrivals = nil
	e.hasArrivals.Store(false)
	e.mu.Unlock()
	for _, a := range arrivals {
		l := e.link(a.peer)
		if a.err != nil {
			e.sink.Lost(a.peer, a.err)
			continue
		}
		l.socket = a.socket
		e.poller.add(l)
		e.cfg.Counters.Connections.Add(1)
	}
	e.rearm()
}

// rearm ends a sleep on descriptors that are out of date.
func (e *endpoint) rearm() {
	if e.asleep {
		e.sink.Wake()
	}
}

// watch shuts the sockets of silent hosts, which Poll then finds at their end.
func (e *endpoint) watch(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(mesh.Timeout(e.cfg) / mesh.ChecksPerTimeout):
		}
		e.mu.Lock()
		for s, watch := range e.watched {
			if watch.Silent() {
				s.silent.Store(true)
				s.shut()
			}
		}
		e.mu.Unlock()
	}
}

// release closes a socket.
func (e *endpoint) release(s *socket) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.watched, s)
	// A sleeping poll or a forked child may hold the socket open past its descriptor.
	s.shut()
	return unix.Close(s.fd)
}

func (e *endpoint) Poll() (active bool) {
	if e.hasArrivals.Load() {
		e.adopt()
		active = true
	}
	e.ready = e.poller.ready(e.ready[:0])
	for _, l := range e.ready {
		if l.backlog != nil && l.resume() {
			active = true
		}
		if l.receive() {
			active = true
		}
	}
	if waiting := len(e.draining); waiting > 0 {
		e.draining = slices.DeleteFunc(e.draining, (*link).acknowledged)
		active = active || len(e.draining) < waiting
	}
	return active
}

func (e *endpoint) Arm(fds []unix.PollFd) ([]unix.PollFd, bool) {
	e.asleep = true
	if len(e.draining) > 0 {
		if e.drainTimer == nil {
			e.drainTimer = time.AfterFunc(drainTick, e.wakeUnlessClosed)
		}
		e.drainTimer.Reset(drainTick)
	}
	return e.poller.arm(fds), !e.hasArrivals.Load()
}

// wakeUnlessClosed is for the timer, which Close cannot join.
func (e *endpoint) wakeUnlessClosed() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed {
		e.sink.Wake()
	}
}

func (e *endpoint) Disarm([]unix.PollFd) { e.asleep = false }

func (e *endpoint) Close() error {
	if e.closed {
		return nil
	}
	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	err := e.mesh.Close()
	e.stopWatching()
	e.watcher.Wait()
	if e.drainTimer != nil {
		e.drainTimer.Stop()
	}
	for s := range e.watched {
		err = errors.Join(err, e.release(s))
	}
	for _, l := range e.poller.links {
		l.socket, l.backlog = nil, nil
	}
	e.hasArrivals.Store(false)
	return errors.Join(err, e.poller.close())
}
