package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/internal/bootstrap"
	"github.com/rma/rma/internal/launch"
	"github.com/rma/rma/internal/pmi"
	"github.com/rma/rma/internal/pmix"
)

// A team says how to get the ranks of a command that is itself a job.
type team struct {
	ranks, nodes int
	spawn        bool
}

// newTeam adds the team's flags to cmd. Without anySize there are two ranks.
func newTeam(cmd *cobra.Command, anySize bool) *team {
	t := &team{ranks: 2}
	if anySize {
		cmd.Flags().IntVarP(&t.ranks, "ranks", "n", 2, "without a launcher, start `N` ranks")
	}
	cmd.Flags().IntVar(&t.nodes, "nodes", 1, "without a launcher, treat the ranks as `K` nodes")
	return t
}

func (t *team) allowSpawn(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&t.spawn, "spawn", false, "run the ranks as goroutines of one process")
}

// run calls f on every rank. Without a launcher it starts them, by running this
// command line again.
func (t *team) run(cmd *cobra.Command, f func(world *comm.Comm) error) error {
	if pmi.Offered() || pmix.Offered() {
		if t.spawn {
			return errors.New("--spawn makes its own ranks: leave out either it or the launcher")
		}
		comm.Main(f)
		return nil
	}
	if t.ranks < 1 || t.ranks > launch.MaxRanks || t.nodes < 1 || t.nodes > t.ranks {
		return fmt.Errorf("%d ranks on %d nodes: want 1 to %d ranks, and at least one on each node", t.ranks, t.nodes, launch.MaxRanks)
	}
	// This fails in a task of a launcher that offers no PMI, and says what to do.
	if _, err := bootstrap.Join(); err != nil {
		return err
	}
	if t.spawn {
		return comm.Spawn(t.ranks, f, comm.Nodes(t.nodes))
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return launch.Run(cmd.Context(), launch.Job{
		Path: self, Args: os.Args[1:], Ranks: t.ranks, Nodes: t.nodes, Bind: t.ranks <= runtime.NumCPU(),
		Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(),
	})
}
