package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/internal/launch"
	"github.com/rma/rma/internal/nic/simnic"
	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/verbs"
)

// A runningJob takes orders. Rank 0 reads two bytes, a case and a flavor, and writes
// one when all ranks have passed it. A failure ends the job. Stall warnings are off,
// since their timer would rescue a wait whose wake-up is lost.
type runningJob struct {
	orders, results *os.File
	routine         conc.WaitGroup
	err             error
}

func startJob(s setup) *runningJob {
	theirOrders, orders, err := os.Pipe()
	must(err)
	results, theirResults, err := os.Pipe()
	must(err)
	j := &runningJob{orders: orders, results: results}
	start := s.spawn
	if s.processes {
		start = s.launch
	}
	j.routine.Go(func() {
		j.err = errors.Join(start(theirOrders, theirResults), theirOrders.Close(), theirResults.Close())
	})
	return j
}

func (j *runningJob) run(index int, f flavor) error {
	_, err := j.orders.Write([]byte{byte(index), byte(f)})
	if err == nil {
		_, err = j.results.Read(make([]byte, 1))
	}
	if err == nil {
		return nil
	}
	return errors.Join(errors.New("the job ended"), j.stop())
}

func (j *runningJob) stop() error {
	defer abortAfter(*watchdog, "the end of a job").Stop()
	err := j.orders.Close()
	j.routine.Wait()
	return errors.Join(j.err, err, j.results.Close())
}

// abortAfter ends this process, for a hang that failing the job cannot end.
func abortAfter(d time.Duration, what string) *time.Timer {
	return time.AfterFunc(d, func() {
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1) // the panic matters more
		panic(what + " hangs")
	})
}

func (s setup) spawn(orders io.Reader, results io.Writer) error {
	opts := []comm.Option{
		comm.Transport(s.transports), comm.Nodes(s.nodes), comm.Check(s.check), comm.StallWarning(0),
	}
	fabric := simnic.NewFabric(*seed)
	if s.simulated {
		opts = append(opts, func(o *job.Options) {
			o.OpenVerbs = func(cfg transport.Config) (transport.Transport, error) { return verbs.OpenOn(fabric.Driver(), cfg) }
		})
	}
	err := comm.Spawn(s.ranks, func(c *comm.Comm) error { return serve(c, s.config, orders, results) }, opts...)
	if locked := fabric.Stats().Locked; err == nil && locked != 0 {
		err = fmt.Errorf("%d bytes are still registered", locked)
	}
	return errors.Join(err, fabric.Err())
}

func (s setup) launch(orders io.Reader, results io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var output bytes.Buffer
	err = launch.Run(context.Background(), launch.Job{
		Path: self, Ranks: s.ranks, Nodes: s.nodes, Bind: s.bind, Stdin: orders, Stdout: results, Stderr: &output,
		Args: []string{"-rank-of", s.name, fmt.Sprint("-seed=", *seed), fmt.Sprint("-watchdog=", *watchdog), fmt.Sprint("-test.short=", testing.Short())},
		Env: append([]string{
			"RMA_TRANSPORT=" + s.transports, fmt.Sprint("RMA_CHECK=", s.check), "RMA_STALL_WARNING=0",
			"GORACE=halt_on_error=1 atexit_sleep_ms=0",
		}, s.env...),
	})
	if err != nil {
		return fmt.Errorf("%w\n%s", err, strings.TrimSpace(output.String()))
	}
	return nil
}

// runRank is the main function of a rank that is a process.
func runRank(name string) {
	cfg := &configs[slices.IndexFunc(configs, func(c config) bool { return c.name == name })]
	comm.Main(func(c *comm.Comm) error { return serve(c, cfg, os.Stdin, os.Stdout) })
}

func serve(c *comm.Comm, cfg *config, orders io.Reader, results io.Writer) error {
	const quit = 0xFF
	cases := allCases()
	for {
		order := make([]byte, 2)
		if c.Rank() == 0 {
			if _, err := io.ReadFull(orders, order); err != nil {
				order[0] = quit
			}
		}
		if err := comm.Bcast(c, order, 0); err != nil || order[0] == quit {
			return err
		}
		if err := newWorld(c, cfg, flavor(order[1])).attempt(&cases[order[0]]); err != nil {
			return err
		}
		if c.Rank() == 0 {
			if _, err := results.Write([]byte{0}); err != nil {
				return err
			}
		}
	}
}

// attempt runs one case under the watchdog.
func (w *world) attempt(c *testCase) error {
	limit := *watchdog
	if c.huge {
		limit *= 5
	}
	defer time.AfterFunc(limit, func() {
		w.engine().Fail(fmt.Errorf("%s has run for %v", c.name, limit))
	}).Stop()
	defer abortAfter(limit+10*time.Second, c.name).Stop()
	w.step("%s", c.name)
	if err := try(func() { c.run(w) }); err != nil {
		return fmt.Errorf("%s: %w", w.doing(), err)
	}
	return w.Barrier()
}
