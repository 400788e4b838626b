package comm

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/sourcegraph/conc"
	"github.com/sourcegraph/conc/panics"

	"github.com/rma/rma/internal/bootstrap"
	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/transport/shm"
)

// Init joins the launcher's job and returns its world. Without a launcher that is
// a world of one rank. Every rank must close it.
//
// Unless the user has set GOMAXPROCS, Init raises it by one, so that peers are
// served while the program computes.
func Init(opts ...Option) (*Comm, error) {
	launcher, err := bootstrap.Join()
	if err != nil {
		return nil, err
	}
	world, err := join(launcher, collect(opts))
	if err != nil {
		return nil, err
	}
	if world.Size() > 1 {
		world.member().Cleanup = append(world.member().Cleanup, job.AddProcessor())
	}
	return world, nil
}

func join(launcher bootstrap.Launcher, opts job.Options) (*Comm, error) {
	r, err := job.Join(launcher, opts)
	if err != nil {
		return nil, err
	}
	world := (*Comm)(r.Comm(r.World))
	if err := world.startMetrics(); err != nil {
		r.Engine.Fail(err)
		_ = r.Close() // it can only repeat the cause
		return nil, err
	}
	return world, nil
}

// Main is Init, f and Close. It returns if all succeed. An error or a panic is
// printed, and ends the job with status 1.
func Main(f func(world *Comm) error, opts ...Option) {
	world, err := Init(opts...)
	if err != nil {
		fmt.Fprintln(os.Stderr, "rma:", err)
		os.Exit(1)
	}
	world.run(f, func(err error) {
		fmt.Fprintf(os.Stderr, "rma: rank %d: %v\n", world.Rank(), err)
		world.exit(1, err)
	})
}

var errGoexit = errors.New("its goroutine exited, as by t.Fatal or runtime.Goexit")

// run calls f and closes the world. However that goes wrong, failed is called.
func (c *Comm) run(f func(world *Comm) error, failed func(error)) {
	err := errGoexit
	defer func() {
		if err != nil {
			failed(err)
		}
	}()
	recovered := panics.Try(func() {
		if err = f(c); err == nil && !c.member().Closed() {
			err = c.member().Close()
		}
	})
	if recovered != nil {
		err = recovered.AsError()
	} else if err == nil {
		err = c.member().Launcher.Close()
	}
}

// exit ends this process and its job.
func (c *Comm) exit(code int, cause error) {
	r := c.member()
	// The launcher must hear of the cause before it sees the others exit.
	var peer *PeerError
	if errors.As(r.Engine.Err(), &peer) && peer.Rank != r.Engine.Rank {
		_ = r.Launcher.Close() // the exit status says enough
	} else {
		r.Launcher.Abort(code)
	}
	r.Engine.Fail(cause)
	r.Engine.Leave()
	os.Exit(code)
}

// Abort ends the whole job, whichever communicator c is, and does not return.
// A process exits with the given status. Under [Spawn] the calling goroutine exits.
func (c *Comm) Abort(code int) {
	r := c.member()
	if !r.Engine.InProcess {
		fmt.Fprintf(os.Stderr, "rma: rank %d: %v\n", r.Engine.Rank, job.Aborted(code))
		c.exit(code, job.Aborted(code))
	}
	r.Launcher.Abort(code)
	r.Engine.Fail(job.Aborted(code))
	runtime.Goexit()
}

// Spawn runs f as n ranks that are goroutines of this process, and returns when
// all have. An error, panic, t.Fatal or Abort in one rank gives the others
// [ErrPeerFailed], and Spawn returns that first cause.
//
// Windows are on the Go heap, so the race detector sees races between ranks.
func Spawn(n int, f func(world *Comm) error, opts ...Option) error {
	o := collect(opts)
	if n < 1 || o.Nodes < 0 || o.Nodes > n {
		return fmt.Errorf("comm: Spawn of %d ranks on %d nodes: %w", n, max(o.Nodes, 1), ErrRange)
	}
	o.Hub = new(shm.Hub)
	meeting := job.NewMeeting(n)
	var ranks conc.WaitGroup
	for rank := range n {
		ranks.Go(func() {
			world, err := join(meeting.Launcher(rank), o)
			if err != nil {
				meeting.Fail(rank, err)
				return
			}
			world.run(f, func(err error) {
				meeting.Fail(rank, err)
				world.member().Engine.Fail(err)
				_ = world.member().Close() // it can only repeat the cause
			})
		})
	}
	ranks.Wait()
	return meeting.Err()
}
