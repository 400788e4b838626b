// Package bench measures the module through its public API. "rma bench" runs it.
//
// Each benchmark is collective: every rank of a communicator calls it, and rank 0
// writes the results as they come. Each checks, outside its timing, that the right
// data arrived.
package bench

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/rma/rma/comm"
)

// The ranks of a benchmark for two.
const origin, target = 0, 1

// A Timer says how long to measure. A result is the median of Batches batches, each
// of which repeats the operation for between half of Batch and all of it.
type Timer struct {
	Batch   time.Duration
	Batches int
}

// DefaultTimer is the one with which the MPI libraries are measured too.
var DefaultTimer = Timer{Batch: 8 * time.Millisecond, Batches: 5}

// A loop runs n iterations on every rank, and returns the time that they took here.
type loop func(n int) (time.Duration, error)

// repeat makes a loop of a step.
func repeat(step func() error) loop {
	return func(n int) (time.Duration, error) {
		start := time.Now()
		for range n {
			if err := step(); err != nil {
				return 0, err
			}
		}
		return time.Since(start), nil
	}
}

// onOrigin is l on rank 0, and nothing on the others.
func onOrigin(c *comm.Comm, l loop) loop {
	if c.Rank() == origin {
		return l
	}
	return func(int) (time.Duration, error) { return 0, nil }
}

// batch starts l on all ranks together, and gives them all rank 0's time.
func batch(c *comm.Comm, l loop, n int) (time.Duration, error) {
	if err := c.Barrier(); err != nil {
		return 0, err
	}
	elapsed, err := l(n)
	if err != nil {
		return 0, err
	}
	shared := []time.Duration{elapsed}
	err = comm.Bcast(c, shared, origin)
	return shared[0], err
}

// measure returns the nanoseconds of one iteration of each loop. A batch has a
// multiple of least iterations. The loops take turns, forwards and backwards, so that
// neither drift nor what the previous loop left behind favours one.
func (t Timer) measure(c *comm.Comm, least int, loops ...loop) ([]float64, error) {
	counts := make([]int, len(loops))
	for i, l := range loops {
		var err error
		if counts[i], err = t.calibrate(c, l, least); err != nil {
			return nil, err
		}
	}
	samples := make([][]float64, len(loops))
	for round := range max(t.Batches, 1) {
		for i := range loops {
			if round%2 == 1 {
				i = len(loops) - 1 - i
			}
			elapsed, err := batch(c, loops[i], counts[i])
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], float64(elapsed)/float64(counts[i]))
		}
	}
	medians := make([]float64, len(loops))
	for i := range medians {
		medians[i] = median(samples[i])
	}
	return medians, nil
}

// time is measure for one loop, whose iterations each count as so many operations.
func (t Timer) time(c *comm.Comm, least int, l loop, operations int) (float64, error) {
	times, err := t.measure(c, least, l)
	if err != nil {
		return 0, err
	}
	return times[0] / float64(operations), nil
}

// calibrate warms l up, and doubles n until a batch is long enough.
func (t Timer) calibrate(c *comm.Comm, l loop, n int) (int, error) {
	if _, err := batch(c, l, n); err != nil || t.Batch == 0 {
		return n, err
	}
	for ; ; n *= 2 {
		if elapsed, err := batch(c, l, n); err != nil || elapsed >= t.Batch/2 {
			return n, err
		}
	}
}

func median(samples []float64) float64 {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// A printer writes on rank 0 only, and keeps its first error.
type printer struct {
	out io.Writer
	err error
}

func newPrinter(c *comm.Comm, out io.Writer) *printer {
	if c.Rank() != origin {
		out = io.Discard
	}
	return &printer{out: out}
}

func (p *printer) printf(format string, args ...any) {
	if p.err == nil {
		_, p.err = fmt.Fprintf(p.out, format, args...)
	}
}

func needTwo(c *comm.Comm) error {
	if c.Size() != 2 {
		return fmt.Errorf("this benchmark needs 2 ranks, and has %d", c.Size())
	}
	return nil
}
