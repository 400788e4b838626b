package main

import (
	"github.com/spf13/cobra"

	"github.com/rma/rma/bench"
	"github.com/rma/rma/comm"
)

func benchCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "bench", Short: "Measure the module"}
	all := &cobra.Command{Use: "all", Short: "The scoreboard's rows", Args: cobra.NoArgs}
	only := all.Flags().String("only", "", "just the rows whose key holds `SUBSTRING`")
	csv := all.Flags().Bool("csv", false, "print test,window,sync,bytes,ns with no heading")
	t := newTeam(all, false)
	all.RunE = func(cmd *cobra.Command, _ []string) error {
		return t.run(cmd, func(c *comm.Comm) error { return bench.All(c, cmd.OutOrStdout(), bench.DefaultTimer, *only, *csv) })
	}
	cmd.AddCommand(all)
	return cmd
}
