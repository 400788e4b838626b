package main

import (
	"testing"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/examples/internal/exampletest"
)

func TestSweeps(t *testing.T) { exampletest.Passes(t, problem{rows: 50, cols: 29}.run) }

func TestMoreRanksThanColumns(t *testing.T) { exampletest.Passes(t, problem{rows: 3, cols: 2}.run) }

func TestWrongHandOverIsNoticed(t *testing.T) {
	exampletest.Fails(t, "in the serial sweep", func(world *comm.Comm) error {
		_, err := problem{rows: 10, cols: 9}.measure(world, "faulty", func(s *stage) error {
			if world.Rank() == 0 {
				s.win.Local()[4]++
			}
			return s.sweepNotify()
		})
		return err
	})
}
