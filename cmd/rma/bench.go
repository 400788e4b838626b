package main

import (
	"flag"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/rma/rma/bench"
	"github.com/rma/rma/comm"
)

var processStart = time.Now()

func benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure this module, alone or beside an MPI library",
		Long: `Each benchmark runs under any launcher. Without one it starts its own ranks, bound to
cores if there are enough. RMA_TRANSPORT and --nodes choose how the ranks reach each other.
Every result is followed by a check, outside the timing, that the right data arrived.`,
		Example: `  rma bench all --only allocate,flush,8
  rma bench put_latency -w create -s fence
  mpiexec -n 2 rma bench put_bw`,
		Args: cobra.NoArgs, // a mistyped benchmark is an error
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(allCommand(), sweepCommand(), formsCommand(), collectivesCommand(), scaleCommand(), compareCommand(),
		timedCommand("first", "The first operation on a new window, beside the steady state", false, bench.First),
		timedCommand("ddt", "DDTBench's shapes through Put, beside hand-written loops", false, bench.DDT))
	for _, test := range bench.OSUTests() {
		cmd.AddCommand(osuCommand(test))
	}
	return cmd
}

// timedCommand makes the command of a benchmark that uses the common timer.
func timedCommand(name, short string, anySize bool, run func(*comm.Comm, io.Writer, bench.Timer) error) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs}
	ranks, timer := newTeam(cmd, anySize), bench.DefaultTimer
	ranks.allowSpawn(cmd)
	cmd.Flags().DurationVar(&timer.Batch, "batch", timer.Batch, "let a batch run for about this `TIME`")
	cmd.Flags().IntVar(&timer.Batches, "batches", timer.Batches, "report the median of `N` batches")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if timer.Batch < 0 || timer.Batch > time.Minute || timer.Batches < 1 || timer.Batches > 10000 {
			return fmt.Errorf("%d batches of %v: want 1 to 10000, of up to a minute each", timer.Batches, timer.Batch)
		}
		return ranks.run(cmd, func(c *comm.Comm) error { return run(c, cmd.OutOrStdout(), timer) })
	}
	return cmd
}

func onlyFlag(cmd *cobra.Command, only *string) {
	cmd.Flags().StringVar(only, "only", "", "run just the rows whose key holds `SUBSTRING`")
}

func allCommand() *cobra.Command {
	var only string
	var csv bool
	cmd := timedCommand("all", "The rows that the scoreboard compares with MPI libraries", false,
		func(c *comm.Comm, out io.Writer, t bench.Timer) error { return bench.All(c, out, t, only, csv) })
	onlyFlag(cmd, &only)
	cmd.Flags().BoolVar(&csv, "csv", false, "print test,window,sync,bytes,ns with no heading")
	return cmd
}

func sweepCommand() *cobra.Command {
	most := size(4 << 20)
	cmd := timedCommand("sweep", "The automatic choice of path beside inject and remote pack", false,
		func(c *comm.Comm, out io.Writer, t bench.Timer) error { return bench.Sweep(c, out, t, int(most)) })
	valueFlag(cmd, &most, "max", "", "leave out transfers of more than `SIZE`")
	return cmd
}

func formsCommand() *cobra.Command {
	var only string
	most := size(64 << 20)
	cmd := timedCommand("forms", "Odd sizes, other types and operators, other forms of call, many goroutines", false,
		func(c *comm.Comm, out io.Writer, t bench.Timer) error { return bench.Forms(c, out, t, only, int(most)) })
	cmd.Long = cmd.Short + `.

An odd size is marked "!" if its time is below 0.8 of the size before, or grows more than
1.5 times as fast as the size, and does so again in two more measurements of both.`
	onlyFlag(cmd, &only)
	valueFlag(cmd, &most, "max", "", "let the odd sizes go up to `SIZE`, such as 1GiB; each rank holds twice that")
	return cmd
}

func collectivesCommand() *cobra.Command {
	var only string
	cmd := timedCommand("collectives", "Collectives, messages and fences on any number of ranks", true,
		func(c *comm.Comm, out io.Writer, t bench.Timer) error { return bench.Collectives(c, out, t, only) })
	onlyFlag(cmd, &only)
	return cmd
}

func scaleCommand() (cmd *cobra.Command) {
	cmd = timedCommand("scale", "Start-up, memory, descriptors and fence time on any number of ranks", true,
		func(c *comm.Comm, out io.Writer, t bench.Timer) error {
			spawned, err := cmd.Flags().GetBool("spawn")
			if err != nil {
				return err
			}
			return bench.Scale(c, out, t, time.Since(processStart), spawned)
		})
	return cmd
}

// valueFlag adds a flag whose value parses itself.
func valueFlag(cmd *cobra.Command, v flag.Value, name, short, usage string) {
	cmd.Flags().VarP(flagValue{v}, name, short, usage)
}

type flagValue struct{ flag.Value }

func (flagValue) Type() string { return "value" }

// A size is a flag's number of bytes.
type size int

func (s *size) String() string { return strconv.Itoa(int(*s)) }

func (s *size) Set(text string) error {
	n, err := bench.ParseSize(text)
	*s = size(n)
	return err
}
