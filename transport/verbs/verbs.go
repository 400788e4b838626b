// Package verbs is the transport for InfiniBand and RoCE.
//
// Each link is a reliable connection, set up over a TCP connection that then
// stays open to report the peer's death. Frames are sends into one shared receive
// queue. One-sided requests use the caller's memory where it is registered, and
// are staged or registered on the spot where it is not.
package verbs

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/nic"
	"github.com/rma/rma/internal/nic/ibv"
	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/internal/mesh"
)

// ErrNoDevice is wrapped by the errors of [Open] and [Ports] when the host has no
// RDMA device. Any other error concerns a device that exists or was asked for.
var ErrNoDevice = nic.ErrNoDevice

// pollBatch is how many completions one call takes from a queue.
const pollBatch = 32

// An endpoint is a rank's verbs transport.
type endpoint struct {
	*adapter
	cfg   transport.Config
	mesh  *mesh.Mesh
	inbox inbox
	sink  transport.Sink

	links   []*link          // by peer; nil until first used
	byPair  map[uint32]*link // the links that have a queue pair
	waiting []*link          // links with a backlog
	failed  []*link          // links whose loss the sink has yet to hear of
	spares  [][]byte         // unregistered frames
	regions regionTable

	batch  [pollBatch]nic.Completion
	unread []nic.Completion // the part of batch that Arm polled and could not deliver
	armed  bool             // no queue has given notice since all were armed
	broken error            // why the whole device has failed
	closed bool
}

// Open opens the best usable port among those that cfg.Device allows. The
// transport is a [transport.Registrar].
func Open(cfg transport.Config) (transport.Transport, error) { return OpenOn(ibv.Driver{}, cfg) }

// OpenOn is [Open] with the devices of driver.
func OpenOn(driver nic.Driver, cfg transport.Config) (transport.Transport, error) {
	a, err := openBest(driver, cfg.Device)
	if err != nil {
		return nil, fmt.Errorf("verbs: %w", err)
	}
	m, err := mesh.Listen(cfg)
	if err != nil {
		return nil, fmt.Errorf("verbs: %w", errors.Join(err, a.close()))
	}
	return &endpoint{adapter: a, cfg: cfg, mesh: m, links: make([]*link, cfg.Size), byPair: map[uint32]*link{}}, nil
}

func (e *endpoint) Name() string { return "verbs" }

func (e *endpoint) Limits() transport.Limits {
	return transport.Limits{
		MaxFrame: bufferSize, Batch: e.class.batch, InFlight: frameWindow * bufferSize,
		MaxSegment: e.maxRequest, Chain: e.class.chain, Costs: e.class.costs,
	}
}

func (e *endpoint) Address() []byte { return e.mesh.Address() }

func (e *endpoint) Start(addresses [][]byte, sink transport.Sink) error {
	if len(addresses) != e.cfg.Size {
		return fmt.Errorf("verbs: %d addresses for %d ranks", len(addresses), e.cfg.Size)
	}
	e.sink, e.inbox.wake = sink, sink.Wake
	e.mesh.Start(addresses, e.inbox.connected)
	return nil
}

func (e *endpoint) Link(peer int) transport.Link {
	if l := e.links[peer]; l != nil {
		return l
	}
	l := e.newLink(peer)
	if peer == e.cfg.Rank {
		l.connectToSelf()
	} else {
		e.mesh.Connect(peer)
	}
	return l
}

func (e *endpoint) Poll() bool {
	active := len(e.unread) > 0
	if active {
		e.deliver(e.unread)
		e.unread = nil
	}
	if e.inbox.pending.Load() {
		e.readInbox()
		active = true
	}
	for _, q := range e.queues {
		if polled := e.poll(q); len(polled) > 0 {
			e.deliver(polled)
			active = true
		}
	}
	if len(e.waiting) > 0 && e.resume() {
		active = true
	}
	for len(e.failed) > 0 {
		l := e.failed[0]
		e.failed = e.failed[1:]
		e.bury(l)
		active = true
	}
	return active
}

func (e *endpoint) poll(q *completionQueue) []nic.Completion {
	n, err := q.Poll(e.batch[:])
	e.must(err)
	return e.batch[:n]
}

func (e *endpoint) deliver(completions []nic.Completion) {
	for i := range completions {
		if c := &completions[i]; c.ID&receiveBit != 0 {
			e.receive(c)
		} else {
			e.links[c.ID>>32].complete(c)
		}
	}
}

// drain delivers every completion that the queues hold now.
func (e *endpoint) drain() {
	for _, q := range e.queues {
		for n := 0; n <= q.entries; n += pollBatch {
			polled := e.poll(q)
			e.deliver(polled)
			if len(polled) < pollBatch {
				break
			}
		}
	}
}

// resume works off the links' backlogs, and reports whether any request started.
func (e *endpoint) resume() (progressed bool) {
	e.waiting = slices.DeleteFunc(e.waiting, func(l *link) bool {
		before := l.last
		l.waiting = !l.workOff()
		progressed = progressed || l.last != before
		return !l.waiting
	})
	return progressed
}

// bury reports a failed link's loss, after the frames that reached this host.
func (e *endpoint) bury(l *link) {
	if l.pair != nil {
		// Some devices purge a pair's completions when it is destroyed, and others
		// can add one until then.
		_ = l.pair.Halt() // fails only with the device, which has then halted too
		e.drain()
		number := l.pair.Number()
		l.cause = errors.Join(l.cause, l.release())
		e.drain()
		delete(e.byPair, number)
	}
	if l.conn != nil {
		_ = l.conn.Close() // tells the peer; nothing unsent matters
	}
	e.sink.Lost(l.peer, fmt.Errorf("verbs on %s: %w", e.name, l.cause))
}

// must fails every link, present and future, if the device returned an error.
func (e *endpoint) must(err error) {
	if err == nil || e.broken != nil {
		return
	}
	e.broken = err
	for _, l := range e.links {
		if l != nil {
			l.fail(err)
		}
	}
}

func (e *endpoint) Arm(fds []unix.PollFd) ([]unix.PollFd, bool) {
	notices, faults := e.device.Descriptors()
	fds = append(fds, unix.PollFd{Fd: int32(notices), Events: unix.POLLIN}, unix.PollFd{Fd: int32(faults), Events: unix.POLLIN})
	if e.broken != nil {
		// A removed device's descriptors are always ready. poll(2) skips negative ones.
		fds[len(fds)-2].Fd, fds[len(fds)-1].Fd = -1, -1
	}
	for _, q := range e.queues {
		if !e.armed {
			e.must(q.Arm())
		}
		// A completion from before the arming gives no notice.
		if len(e.unread) == 0 {
			e.unread = e.poll(q)
		}
	}
	e.armed = true
	return fds, len(e.unread) == 0 && !e.resume() && len(e.failed) == 0 && !e.inbox.pending.Load()
}

func (e *endpoint) Disarm(fds []unix.PollFd) {
	if e.closed {
		return
	}
	if fds[0].Revents != 0 {
		e.device.ClearNotices()
		e.armed = false
	}
	if fds[1].Revents == 0 {
		return
	}
	for fault, ok := e.device.NextFault(); ok; fault, ok = e.device.NextFault() {
		if fault.QueuePair == 0 {
			e.must(errors.New(fault.Cause))
		} else if l := e.byPair[fault.QueuePair]; l != nil {
			l.fail(errors.New(fault.Cause))
		}
	}
}

func (e *endpoint) Close() error {
	if e.closed {
		return nil
	}
	e.closed = true
	errs := []error{e.mesh.Close()}
	for _, l := range e.links {
		if l != nil {
			l.state = dead
			errs = append(errs, l.release())
		}
	}
	e.inbox.close()
	for _, r := range slices.Backward(e.regions.sorted) {
		errs = append(errs, r.Close())
	}
	return errors.Join(append(errs, e.close())...)
}
