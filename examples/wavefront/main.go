// Wavefront sweeps a grid in which each cell is the sum of those above and to its
// left. The columns are dealt to the ranks, and each rank hands the last cell of
// every row to the next, so the ranks work as a pipeline. The program times that
// hand-over with post/start/complete/wait and with notifications.
//
//	rma run -n 4 ./examples/wavefront
package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/examples/internal/example"
	"github.com/rma/rma/window"
)

type problem struct{ rows, cols int }

func main() {
	p := problem{rows: 50_000, cols: 256}
	example.IntFlag(&p.rows, "rows", 1, 1<<26, "`number` of rows, each of which is a hand-over")
	example.IntFlag(&p.cols, "cols", 1, 1<<26, "`number` of columns")
	example.ParseFlags()
	comm.Main(p.run)
}

func (p problem) run(world *comm.Comm) error {
	byPSCW, err := p.measure(world, "pscw", (*stage).sweepPSCW)
	if err != nil {
		return err
	}
	byNotify, err := p.measure(world, "notify", (*stage).sweepNotify)
	if err == nil && world.Rank() == 0 {
		perRow := func(d time.Duration) time.Duration { return d / time.Duration(p.rows) }
		fmt.Printf("wavefront: %d x %d cells, %d ranks, %v a row by PSCW and %v by notifications: equal to the serial sweep\n",
			p.rows, p.cols, world.Size(), perRow(byPSCW), perRow(byNotify))
	}
	return err
}

// A strip is some columns of the latest row. Sums wrap around.
type strip []uint64

func newStrip(cols int) strip { return slices.Repeat(strip{1}, cols) }

// advance moves to the next row, given the cell to its left, and returns its last cell.
func (s strip) advance(cell uint64) uint64 {
	for i := range s {
		cell += s[i]
		s[i] = cell
	}
	return cell
}

// A stage is one rank of the pipeline.
type stage struct {
	strip
	// win has the column to the left of the strip. On rank 0 that stays 0.
	win         *window.Win[uint64]
	left, right int // NoRank at the ends
}

// sweepPSCW spends an epoch on each row: a post travels left, and a completion right.
func (s *stage) sweepPSCW() error {
	left, right, edge := []int{s.left}, []int{s.right}, s.win.Local()
	for row := range edge {
		if err := errors.Join(s.win.Post(left), s.win.Wait()); err != nil {
			return err
		}
		last := s.advance(edge[row])
		if err := errors.Join(s.win.Start(right), s.win.PutValue(last, s.right, row), s.win.Complete()); err != nil {
			return err
		}
	}
	return nil
}

// sweepNotify spends one message on each row, and never waits for the rank to the right.
func (s *stage) sweepNotify() error {
	const slot = 0
	ctx, edge := s.win.Comm().Context(), s.win.Local()
	if err := s.win.LockAll(); err != nil {
		return err
	}
	for row := range edge {
		if s.left != window.NoRank {
			if err := s.win.WaitNotify(ctx, slot, 1); err != nil {
				return err
			}
		}
		if err := s.win.PutValue(s.advance(edge[row]), s.right, row, window.Notify(slot)); err != nil {
			return err
		}
	}
	return s.win.UnlockAll()
}

// measure times one sweep in a fresh window, and checks it.
func (p problem) measure(world *comm.Comm, name string, sweep func(*stage) error) (elapsed time.Duration, err error) {
	first, count := example.Deal(p.cols, world.Size()).Of(world.Rank())
	s := &stage{strip: newStrip(count), left: world.Rank() - 1, right: world.Rank() + 1}
	if s.left < 0 {
		s.left = window.NoRank
	}
	if s.right == world.Size() {
		s.right = window.NoRank
	}
	if s.win, err = window.Allocate[uint64](world, p.rows, window.Name(name)); err != nil {
		return 0, err
	}

	start := time.Now()
	if err := sweep(s); err != nil {
		return 0, err
	}
	if err := world.Barrier(); err != nil {
		return 0, err
	}
	elapsed = time.Since(start)

	serial := newStrip(first + count)
	for range p.rows {
		serial.advance(0)
	}
	for i, got := range s.strip {
		if want := serial[first+i]; got != want {
			return 0, fmt.Errorf("%s: column %d ends with %d, and with %d in the serial sweep", name, first+i, got, want)
		}
	}
	return elapsed, s.win.Free()
}
