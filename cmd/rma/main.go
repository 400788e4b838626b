// Rma starts, inspects, measures and tunes jobs that use one-sided communication.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/rma/rma/internal/launch"
)

func main() {
	cmd, err := rootCommand().ExecuteC()
	if err == nil {
		return
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", cmd.CommandPath(), err)
	if failure, ok := errors.AsType[*launch.Failure](err); ok {
		os.Exit(failure.Status)
	}
	os.Exit(1)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "rma",
		Short:         "One-sided communication for Go",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(runCommand())
	root.AddCommand(benchCommand())
	root.AddCommand(tuneCommand())
	root.AddCommand(infoCommand())
	return root
}
