// Package job turns a launcher's ranks into a world: it finds out who shares a
// node, opens the transports, chooses one for each peer and starts the engine.
package job

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/rma/rma/internal/bootstrap"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/limits"
	"github.com/rma/rma/internal/settings"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/shm"
)

// Options are what comm's options set.
type Options struct {
	Overrides []settings.Override
	// Nodes is the number of nodes that Spawn pretends to have.
	Nodes int
	// OpenVerbs replaces verbs.Open, so that tests can give a simulated device.
	OpenVerbs func(transport.Config) (transport.Transport, error)
	// Warn replaces printing to standard error.
	Warn func(line string)
	// Hub is set if the ranks are goroutines.
	Hub *shm.Hub
}

func (o *Options) warn(line string) {
	if o.Warn != nil {
		o.Warn(line)
	} else {
		fmt.Fprintln(os.Stderr, "rma:", line)
	}
}

// A Rank is this process's or goroutine's membership of a job.
type Rank struct {
	Engine   *engine.Engine
	World    *engine.Group
	Launcher bootstrap.Launcher
	// HostRank is this rank's number among those that share its network ports.
	HostRank int

	// Finish runs on every rank within Close, between the world's Begin and End.
	Finish []func() error
	// Cleanup runs once the engine has closed, whether or not the job failed.
	Cleanup []func() error
	closed  atomic.Bool
}

// A Comm is what package comm defines its Comm as, so that this module's other
// packages can reach the group within.
type Comm struct {
	group *engine.Group
	rank  *Rank
}

// Comm returns a communicator for one of r's groups.
func (r *Rank) Comm(g *engine.Group) *Comm { return &Comm{g, r} }

// Group returns the ranks of c.
func (c *Comm) Group() *engine.Group { return c.group }

// Member returns the rank that holds c.
func (c *Comm) Member() *Rank { return c.rank }

// Join is collective. If it fails for one rank, it fails for all with that cause.
func Join(launcher bootstrap.Launcher, opts Options) (*Rank, error) {
	s, err := settings.Load(opts.Overrides...)
	if err == nil && launcher.Rank() == 0 {
		for _, line := range s.Warnings() {
			opts.warn(line)
		}
	}
	place, err := locate(launcher, s, &opts, err)
	if err != nil {
		return nil, err
	}
	cfg := engine.Config{
		Rank: launcher.Rank(), Node: place.nodes[launcher.Rank()], InProcess: opts.Hub != nil, RanksPerCore: place.ranksPerCore,
		Settings: s, Stats: stats.NewRank(launcher.Rank()), Warn: opts.warn,
	}
	if err := connect(launcher, place, &opts, &cfg); err != nil {
		for _, t := range cfg.Transports {
			if t != nil {
				err = errors.Join(err, t.Close())
			}
		}
		return nil, err
	}
	e, err := engine.New(cfg)
	if err != nil {
		return nil, limits.Explain(err)
	}
	r := &Rank{Engine: e, World: e.World(), Launcher: launcher, HostRank: place.hostRank}
	// The barrier's links join every rank to every other, so news of a death spreads.
	if err := r.World.Do(engine.Barrier, 0, nil, nil); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return r, nil
}

// Closed reports whether Close has been called.
func (r *Rank) Closed() bool { return r.closed.Load() }

// Close is collective unless the job has failed. It frees everything, but leaves
// the launcher to the caller.
func (r *Rank) Close() error {
	if r.closed.Swap(true) {
		return fmt.Errorf("communicator %w", fault.ErrFreed)
	}
	r.Engine.Settle()
	err := r.World.Do(engine.Close, 0, nil, func() error { return runAll(r.Finish) })
	if err != nil {
		r.Engine.Fail(err)
	}
	return errors.Join(err, r.Engine.Close(), runAll(r.Cleanup))
}

func runAll(steps []func() error) error {
	var errs []error
	for _, step := range steps {
		errs = append(errs, step())
	}
	return errors.Join(errs...)
}

// gather is the launcher's Allgather, with any rank's local error as its result.
func gather(launcher bootstrap.Launcher, mine []byte, local error) ([][]byte, error) {
	const good, bad = 0, 1
	if mine = append([]byte{good}, mine...); local != nil {
		mine = append([]byte{bad}, fault.Encode(local)...)
	}
	all, err := launcher.Allgather(mine)
	if dead := (*bootstrap.PeerError)(nil); errors.As(err, &dead) {
		err = &fault.PeerError{Rank: dead.Rank, Cause: "it ended during start-up"}
	}
	if local != nil || err != nil {
		return nil, errors.Join(local, err)
	}
	for rank, theirs := range all {
		if len(theirs) == 0 || theirs[0] != good {
			return nil, fmt.Errorf("on rank %d: %w", rank, fault.Decode(theirs[min(1, len(theirs)):]))
		}
		all[rank] = theirs[1:]
	}
	return all, nil
}
