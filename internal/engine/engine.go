// Package engine drives one rank: it batches messages to peers, dispatches what
// arrives, lets callers wait, and serves peers while the program computes.
//
// One lock covers the engine, its transports and whatever its handlers touch.
// Methods marked "locked" need it held; those that wait give it up meanwhile.
// Handlers never wait. The first failure of any rank is passed to every other,
// and ends every wait.
package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/settings"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/transport"
)

// Config describes a rank's place in its job.
type Config struct {
	Rank int
	// Routes has the transport by which each rank of the world is reached.
	Routes []stats.Transport
	// Transports are open but not started. The engine closes them.
	Transports [stats.Transports]transport.Transport
	Addresses  [stats.Transports][][]byte
	// Node is the same for just those ranks that can map each other's memory.
	Node int
	// InProcess says that the ranks are goroutines, and keeps memory on the Go heap.
	InProcess bool
	// RanksPerCore counts, rounded up, the ranks that share this one's cores.
	RanksPerCore int
	Settings     *settings.Settings
	Stats        *stats.Rank
	// Warn shows a line to the user.
	Warn func(line string)
}

// A Service is a layer above the engine with state to release when it closes.
type Service interface {
	// Settle gives up what other ranks may be waiting for, before the rank leaves.
	Settle()
	// Fail says that the engine has an error from now on. Locked.
	Fail()
	// Close runs once no transport does.
	Close() error
}

// An Engine is one rank's progress.
type Engine struct {
	Config

	lock

	open []transport.Transport
	// spins says that polling is only looking at memory.
	spins     bool
	sharer    transport.Sharer
	registrar transport.Registrar

	peers   []*Peer // by world rank, made on first use
	linked  []*Peer
	unsent  []*Peer // may have an open frame or requests held back
	spilled []*Peer
	// batching says that some of them do. It may be read without the lock.
	batching atomic.Uint32

	ports      portTable
	message    Message // being dispatched
	polling    bool
	inboxes    map[uint64]*inbox
	lastBox    *inbox
	mailbox    mailbox
	blocks     blockTable
	service    Service
	waiting    waitState
	sleeper    sleeper
	background background
	// served is closed when the background goroutine ends. That is not under conc,
	// which would hold back a panic and leave the lock taken.
	served chan struct{}

	bereaved bool             // a link was lost since the last poll ended
	suspect  *fault.PeerError // lost, but a notice that explains it may be on its way
	failure  atomic.Pointer[error]
	ctx      context.Context
	cancel   context.CancelCauseFunc
	leaving  bool // this rank has left the world
	closing  bool // every rank has left the world
	stopped  bool
}

// New starts an engine. It closes the transports if it fails.
func New(cfg Config) (*Engine, error) {
	e := &Engine{Config: cfg, peers: make([]*Peer, len(cfg.Routes)), inboxes: map[uint64]*inbox{}, mailbox: newMailbox()}
	e.ctx, e.cancel = context.WithCancelCause(context.Background())
	e.sharer, _ = cfg.Transports[stats.Shm].(transport.Sharer)
	e.registrar, _ = cfg.Transports[stats.Verbs].(transport.Registrar)
	e.init()
	err := e.sleeper.init(cfg.InProcess)
	for kind, t := range cfg.Transports {
		if t != nil {
			e.open = append(e.open, t)
			if err == nil {
				err = t.Start(cfg.Addresses[kind], sink{e})
			}
		}
	}
	if err != nil {
		return nil, errors.Join(err, e.closeTransports())
	}
	e.spins = e.sharer != nil && len(e.open) == 1
	e.background.period = tick * time.Duration(max(cfg.RanksPerCore/ranksPerTick, 1))
	e.served = make(chan struct{})
	go e.serveInBackground()
	return e, nil
}

// Crowded reports whether ranks outnumber the cores that they share.
func (e *Engine) Crowded() bool { return e.RanksPerCore > 1 }

// Context is cancelled when the job fails or the engine closes.
func (e *Engine) Context() context.Context { return e.ctx }

// Err returns why the engine no longer works, or nil.
func (e *Engine) Err() error {
	if err := e.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Failed reports whether Err has an error.
func (e *Engine) Failed() bool { return e.failure.Load() != nil }

// Service returns the engine's service, which create makes on first use. Locked.
func (e *Engine) Service(create func() (Service, error)) (Service, error) {
	if e.service == nil {
		service, err := create()
		if err != nil {
			return nil, err
		}
		e.service = service
	}
	return e.service, nil
}

// Settle precedes the last barrier. The service gives up what other ranks may be
// waiting for.
func (e *Engine) Settle() {
	e.Lock()
	service := e.service
	e.Unlock()
	if service != nil {
		service.Settle()
	}
	e.Lock()
	defer e.Unlock()
	e.leaving = true
}

// Fail ends the job, with this rank as the cause.
func (e *Engine) Fail(cause error) {
	e.Lock()
	defer e.Unlock()
	e.fail(&fault.PeerError{Rank: e.Rank, Cause: cause.Error()})
}

func (e *Engine) fail(cause *fault.PeerError) {
	if !e.stop(cause) {
		return
	}
	text := cause.Cause[:min(len(cause.Cause), fault.MaxEncoded)]
	for _, p := range e.linked {
		p.announceFailure(cause.Rank, text)
	}
	e.PushLocked()
}

// stop makes err the result of every wait, unless there is one already.
func (e *Engine) stop(err error) bool {
	if !e.failure.CompareAndSwap(nil, &err) {
		return false
	}
	if e.service != nil {
		e.service.Fail()
	}
	e.cancel(err)
	e.Stir()
	return true
}

var errClosed = fmt.Errorf("%w: the world is closed", fault.ErrFreed)

// farewellPatience bounds the wait for peers to hear of a failure. One that has
// not heard would blame this rank for hanging up.
const farewellPatience = 500 * time.Millisecond

// Close stops the engine and frees what is left. Unless the job has failed, every
// rank must have left the world.
func (e *Engine) Close() error {
	e.Lock()
	if e.closing {
		e.Unlock()
		return errClosed
	}
	e.closing = true
	e.takeLeave()
	e.stop(errClosed)
	e.stopped = true
	e.sleeper.wake()
	e.Unlock()
	<-e.served

	e.Lock()
	defer e.Unlock()
	// Regions go before the device that holds them, and memory after it.
	errs := []error{e.deregisterAll(), e.closeTransports()}
	if e.service != nil {
		errs = append(errs, e.service.Close())
	}
	return errors.Join(append(errs, e.releaseAll())...)
}

// Leave is Close for a process that is about to exit after a failure. It frees
// nothing, since other goroutines may still be running.
func (e *Engine) Leave() {
	e.Lock()
	defer e.Unlock()
	if !e.closing {
		e.closing = true
		e.takeLeave()
	}
}

// takeLeave tells each linked peer that this rank is done and waits to hear the
// same, so that hanging up is not taken for a death.
func (e *Engine) takeLeave() {
	parted := func() bool { return !slices.ContainsFunc(e.linked, (*Peer).lingers) }
	for _, p := range e.linked {
		p.sayBye()
	}
	wait := Wait{Account: &e.Stats.Waits[stats.Collective]}
	if e.Err() == nil && e.Until(wait, parted, func() string { return "Close, for its peers to finish" }) == nil {
		return
	}
	e.handOver()
	for deadline := time.Now().Add(farewellPatience); !parted() && time.Now().Before(deadline); {
		e.Unlock()
		time.Sleep(e.background.period)
		e.Lock()
	}
}

func (e *Engine) closeTransports() error {
	var errs []error
	for _, t := range e.open {
		errs = append(errs, t.Close())
	}
	for _, p := range e.linked {
		p.frame, p.used, p.lost = nil, 0, true
	}
	e.open, e.unsent, e.spilled = nil, nil, nil
	return errors.Join(append(errs, e.sleeper.close())...)
}
