package main

import (
	"testing"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/examples/internal/exampletest"
)

func TestProduct(t *testing.T) { exampletest.Passes(t, problem{n: 23, patch: 7}.run) }

func TestMoreRanksThanRows(t *testing.T) { exampletest.Passes(t, problem{n: 2, patch: 5}.run) }

func TestWrongEntryIsNoticed(t *testing.T) {
	p := problem{n: 9, patch: 4}
	exampletest.Fails(t, "entry (7, 1)", func(world *comm.Comm) error {
		c, _, err := p.multiply(world)
		if err != nil {
			return err
		}
		if world.Rank() == 2 {
			c.Local()[10]++
		}
		return p.verify(world, c)
	})
}
