package main

import (
	"errors"
	"testing"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/examples/internal/exampletest"
	"github.com/rma/rma/window"
)

func TestRing(t *testing.T) { exampletest.Passes(t, ring) }

func TestMissingPutIsNoticed(t *testing.T) {
	exampletest.Fails(t, "got 0, want 100", func(world *comm.Comm) error {
		if world.Rank() != 0 {
			return ring(world)
		}
		win, err := window.Allocate[int](world, 1)
		if err != nil {
			return err
		}
		return errors.Join(win.Fence(), win.Fence(), win.Free())
	})
}
