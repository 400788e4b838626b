package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/rma/rma/internal/launch"
)

func runCommand() *cobra.Command {
	var job launch.Job
	cmd := &cobra.Command{
		Use:   "run -n N [--nodes K] [--bind] PACKAGE|PROGRAM [args]",
		Short: "Run a job on this machine",
		Long: `Run N ranks of a program on this machine. A Go package or file is built first.
Everything after it is the program's own arguments.

Rank 0 reads standard input. Signals are passed on, and a second Ctrl-C kills the job.
When a rank fails, the others have 2 s to report their own errors. The command then
ends them, names the rank that failed first, and exits with that rank's status.`,
		Example: `  rma run -n 4 ./examples/heat
  rma run -n 8 --nodes 2 ./solver -steps 100`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || !cmd.Flags().Changed("ranks") {
				return errors.New("want the number of ranks and then a package or program, as in: rma run -n 4 ./examples/heat")
			}
			job.Path, job.Args = args[0], args[1:]
			job.Stdin, job.Stdout, job.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
			return launch.Run(cmd.Context(), job)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.IntVarP(&job.Ranks, "ranks", "n", 0, "start `N` ranks")
	flags.IntVar(&job.Nodes, "nodes", 1, "treat the ranks as `K` nodes, in blocks, to exercise mixed transports")
	flags.BoolVar(&job.Bind, "bind", false, "pin rank i to the i-th allowed CPU")
	return cmd
}
