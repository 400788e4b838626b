package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rma/rma/bench"
	"github.com/rma/rma/comm"
	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/internal/settings"
	"github.com/rma/rma/transport"
	"github.com/rma/rma/window"
)

func tuneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tune [-o FILE]",
		Short: "Measure the costs by which a transfer's path is chosen",
		Long: `Time puts and gets between two ranks, injected and remote-packed, and fit each path's
cost per call, per segment and per byte. Jobs load the result through RMA_PROFILE.

It measures the transport that joins its two ranks, so for a network put them on two nodes.
Without a launcher it starts them on this machine.`,
		Example: `  rma tune
  srun --mpi=pmi2 -N 2 -n 2 rma tune -o cluster.toml`,
		Args: cobra.NoArgs,
	}
	ranks, most := newTeam(cmd, false), size(1<<20)
	path := cmd.Flags().StringP("output", "o", "rma-profile.toml", "write the profile to `FILE`")
	valueFlag(cmd, &most, "max", "", "leave out transfers of more than `SIZE`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if most < 512 {
			return fmt.Errorf("--max is %d bytes; a fit needs at least 512", most)
		}
		return ranks.run(cmd, func(c *comm.Comm) error { return tune(cmd, c, *path, int(most)) })
	}
	return cmd
}

func tune(cmd *cobra.Command, c *comm.Comm, path string, most int) error {
	if c.Size() != 2 {
		return fmt.Errorf("tuning needs 2 ranks, and has %d", c.Size())
	}
	leads, name := c.Rank() == 0, c.Transport(1-c.Rank())
	if _, err := os.Stat(filepath.Dir(path)); leads && err != nil {
		return fmt.Errorf("the profile cannot be written: %w", err)
	}
	choice := []bool{reachesOneSidedly(c, 1-c.Rank())}
	if err := comm.Bcast(c, choice, 0); err != nil {
		return err
	}
	if !choice[0] {
		if !leads {
			return nil
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "These ranks use %s with no one-sided path, so there is nothing to choose. No profile was written.\n", name)
		return err
	}

	var injected, packed []sample
	transfers := bench.Transfers(most)
	for i, x := range transfers {
		ns, err := x.Time(c, bench.DefaultTimer, window.Inject, window.RemotePack)
		if err != nil {
			return err
		}
		segments, size := float64(x.Segments), float64(x.Segments*x.SegmentSize)
		injected, packed = append(injected, sample{segments, size, ns[0]}), append(packed, sample{segments, size, ns[1]})
		if leads {
			cmd.PrintErrf("[%2d/%d] %-24v inject %9.0f ns, remote pack %9.0f ns\n", i+1, len(transfers), x, ns[0], ns[1])
		}
	}
	if !leads {
		return nil
	}
	return writeProfile(cmd, path, name, injected, packed)
}

// reachesOneSidedly is false over TCP, and where cross-memory attach is off or denied.
func reachesOneSidedly(world *comm.Comm, rank int) bool {
	e := (*job.Comm)(world).Member().Engine
	e.Lock()
	defer e.Unlock()
	return e.Peer(rank).OneSided() != nil
}

func writeProfile(cmd *cobra.Command, path, name string, injected, packed []sample) error {
	inject, pack := fit(injected), fit(packed)
	costs := transport.Costs{
		InjectCall: inject[0], InjectSegment: inject[1], InjectByte: inject[2],
		PackCall: pack[0], PackSegment: pack[1], PackByte: pack[2],
	}
	var profile bytes.Buffer
	if err := settings.WriteProfile(&profile, map[string]transport.Costs{name: costs}); err != nil {
		return err
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, profile.Bytes(), 0o666); err != nil {
		return err
	}
	worst := 1.0
	for i, s := range injected {
		chosen := packed[i].ns
		if inject.predict(s) < pack.predict(s) {
			chosen = s.ns
		}
		worst = max(worst, chosen/min(s.ns, packed[i].ns))
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), `%s%s
By these costs the chosen path takes at most %.2f times as long as the better one, over %d transfers.
To use them:
  export RMA_PROFILE='%s'
`, costHeading, costRow(name, costs), worst, len(injected), strings.ReplaceAll(path, "'", `'\''`))
	return err
}
