package main

import (
	"errors"
	"testing"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/examples/internal/exampletest"
)

func TestTable(t *testing.T) { exampletest.Passes(t, problem{keys: 20}.run) }

func TestOneKeyEach(t *testing.T) { exampletest.Passes(t, problem{keys: 1}.run) }

func TestStrayAddIsNoticed(t *testing.T) {
	p := problem{keys: 10}
	for key, complaint := range map[uint64]string{7: "key 7 has the value 17, want 14", 999: "31 slots are in use, want 30"} {
		exampletest.Fails(t, complaint, func(world *comm.Comm) error {
			table, err := p.fill(world)
			if err != nil {
				return err
			}
			if err := errors.Join(table.win.LockAll(), table.add(key, 1), table.win.UnlockAll(), world.Barrier()); err != nil {
				return err
			}
			return p.verify(world, table)
		})
	}
}
