package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rma/rma/bench"
	"github.com/rma/rma/bench/compare"
	"github.com/rma/rma/comm"
)

func osuCommand(test bench.OSUTest) *cobra.Command {
	cmd := &cobra.Command{Use: test.Name, Aliases: []string{"osu_" + test.Name}, Short: "OSU's " + test.Title + " test", Args: cobra.NoArgs}
	ranks, o := newTeam(cmd, false), test.Defaults()
	ranks.allowSpawn(cmd)
	osuFlags(cmd, &o, test.Syncs())
	if test.Bandwidth {
		cmd.Flags().IntVarP(&o.Burst, "window-size", "W", o.Burst, "send `N` messages between synchronizations")
	}
	if test.Typed {
		valueFlag(cmd, &o.Type, "type", "T", "the elements' `TYPE`: mpi_char, mpi_int or mpi_float")
	}
	cmd.Flags().IntVar(&o.Precision, "precision", o.Precision, "print `N` decimals")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := test.Check(o); err != nil {
			return err
		}
		return ranks.run(cmd, func(c *comm.Comm) error { return test.Run(c, cmd.OutOrStdout(), o) })
	}
	return cmd
}

// osuFlags adds the options that all OSU tests have.
func osuFlags(cmd *cobra.Command, o *bench.OSUOptions, syncs []bench.Sync) {
	valueFlag(cmd, &o.Flavor, "win-options", "w", "the kind of `WINDOW`: allocate, create or dynamic")
	valueFlag(cmd, &o.Sync, "sync-option", "s", fmt.Sprintf("synchronize by `SYNC`, one of %v", syncs))
	valueFlag(cmd, &o.Sizes, "message-size", "m", "the sizes, as `[MIN:]MAX[:FACTOR]`")
	valueFlag(cmd, &o.Iterations, "iterations", "i", "time `N` iterations; SIZE:N:M is N up to SIZE, and M above")
	valueFlag(cmd, &o.Warmup, "warmup", "x", "first run `N` iterations, given as for -i")
}

func compareCommand() *cobra.Command {
	var plan compare.Plan
	var launcher, picture, only string
	cmd := &cobra.Command{
		Use:   "compare --osu DIR",
		Short: "Run an MPI library's OSU tests and ours in turn, and draw both",
		Long: `Run each of OSU's one-sided tests and ours under one launcher, print the ratios and
draw latency and bandwidth against size. The OSU options go to both sides; one that is
left out keeps each test's own default.`,
		Example: `  rma bench compare --osu $PREFIX/libexec/osu-micro-benchmarks \
      --launcher "$PREFIX/bin/mpiexec -n 2 --bind-to core" -o osu.png`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&plan.Dir, "osu", "", "the `DIR` of OSU's programs")
	cmd.Flags().StringVar(&launcher, "launcher", "mpiexec -n 2 --bind-to core", "the `COMMAND` that starts two ranks, split at spaces; a lone program gets -n 2")
	cmd.Flags().StringVarP(&picture, "output", "o", "osu.svg", "draw to `FILE`, an .svg or .png")
	onlyFlag(cmd, &only)
	first := bench.OSUTests()[0]
	o := first.Defaults()
	osuFlags(cmd, &o, first.Syncs())

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if plan.Launcher = strings.Fields(launcher); plan.Dir == "" || len(plan.Launcher) == 0 {
			return errors.New("want --osu DIR and a launcher; conda-forge's mvapich has OSU's programs in libexec/osu-micro-benchmarks")
		}
		if len(plan.Launcher) == 1 {
			plan.Launcher = append(plan.Launcher, "-n", "2")
		}
		format, formatErr := compare.Format(picture)
		self, selfErr := os.Executable()
		if err := errors.Join(formatErr, selfErr, first.Check(o)); err != nil {
			return err
		}
		plan.Ours = []string{self, "bench"}
		// The values go as this program prints them: OSU 7.5 can crash on -m with a lone MAX.
		for _, short := range []string{"w", "s", "m", "i", "x"} {
			if f := cmd.Flags().ShorthandLookup(short); f.Changed {
				plan.Args = append(plan.Args, "-"+short, f.Value.String())
			}
		}
		plan.Tests = slices.DeleteFunc(bench.OSUTests(), func(t bench.OSUTest) bool {
			return !strings.Contains(t.Name, strings.ToLower(strings.TrimSpace(only))) ||
				cmd.Flags().Changed("sync-option") && !slices.Contains(t.Syncs(), o.Sync)
		})
		if len(plan.Tests) == 0 {
			return fmt.Errorf("no test that suits these options has %q in its name", only)
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		results, err := plan.Run(ctx, cmd.OutOrStdout(), cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		var drawn bytes.Buffer
		if err := compare.Draw(&drawn, format, results); err != nil {
			return err
		}
		if err := os.WriteFile(picture, drawn.Bytes(), 0o666); err != nil {
			return err
		}
		cmd.PrintErrln("Drew", picture)
		return nil
	}
	return cmd
}
