package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/internal/limits"
	"github.com/rma/rma/internal/settings"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/verbs"
)

func infoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "info",
		Short: "Show this host's transports and devices, and the settings in force",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := settings.Load()
			if err != nil {
				return err
			}
			for _, line := range s.Warnings() {
				cmd.PrintErrln("warning:", line)
			}
			found := probeTransports(s)
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			_, err = io.WriteString(table, strings.Join([]string{
				fmt.Sprintf("Built with %s for %s/%s; %d CPUs\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU()),
				describeTransports(s, found), describePorts(s), describeSettings(s), describeCosts(s, found),
			}, "\n"))
			return cmp.Or(err, table.Flush())
		},
	}
}

// A probe is the outcome of opening a transport.
type probe struct {
	kind  stats.Transport
	costs transport.Costs
	err   error
}

// probeTransports opens each transport, on loopback, and closes it again. They come
// in order of preference.
func probeTransports(s *settings.Settings) (found []probe) {
	for kind := stats.Shm; kind < stats.Transports; kind++ {
		p := probe{kind: kind}
		t, err := job.Open(kind, transport.Config{Size: 2, OneHost: true, Counters: new(transport.Counters)}, s, new(job.Options))
		if err == nil {
			p.costs, err = t.Limits().Costs, t.Close()
		}
		p.err = limits.Explain(err)
		found = append(found, p)
	}
	return found
}

func oneLine(err error) string { return strings.Join(strings.Fields(err.Error()), " ") }

func describeTransports(s *settings.Settings, found []probe) string {
	text := "Transports\n"
	var within, between, refusal string
	for _, p := range found {
		name, state := p.kind.String(), "usable"
		switch {
		case p.err != nil:
			state = "unusable: " + oneLine(p.err)
			// As in a job: TCP stands in for the others, unless a device was named.
			// It is not itself needed where shared memory serves all.
			if s.Allows(name) && p.kind != stats.TCP && (!s.Allows("tcp") || p.kind == stats.Verbs && s.Device != "") {
				refusal = fmt.Sprintf("none: the settings insist on %s, so a job does not start", name)
			}
		case !s.Allows(name):
			state = "usable, but left out by RMA_TRANSPORT"
		case p.kind == stats.Shm:
			within = name
		default:
			within, between = cmp.Or(within, name), cmp.Or(between, name)
		}
		text += fmt.Sprintf("  %s\t%s\n", name, state)
	}
	return text + fmt.Sprintf("\nWithin a node:\t%s\nBetween nodes:\t%s\n", cmp.Or(refusal, within, "none"), cmp.Or(refusal, between, "none"))
}

func describePorts(s *settings.Settings) string {
	text := "RDMA ports\n"
	ports, err := verbs.Ports(s.Device)
	for _, p := range ports {
		state := "usable"
		if p.Unusable != nil {
			state = "unusable: " + oneLine(p.Unusable)
		} else if p.Chosen {
			state = "chosen"
		}
		text += fmt.Sprintf("  %s\t%s\t%s\n", p.Name, p.Description, state)
	}
	switch {
	case errors.Is(err, verbs.ErrNoDevice):
		text += "  none\n"
	case err != nil:
		text += "  " + oneLine(err) + "\n"
	}
	return text
}

func describeSettings(s *settings.Settings) string {
	text := "Settings\n"
	for _, e := range s.List() {
		text += fmt.Sprintf("  %s\t%q\t%s\t%s\n", e.Name, e.Value, e.Source, e.Help)
	}
	return text
}

var costHeading = fmt.Sprintf("%-12s%12s%10s%10s%18s%10s%10s\n", "Costs in ns", "inject: call", "segment", "byte", "remote pack: call", "segment", "byte")

func costRow(name string, c transport.Costs) string {
	return fmt.Sprintf("  %-10s%12.0f%10.1f%10.3f%18.0f%10.1f%10.3f", name,
		c.InjectCall, c.InjectSegment, c.InjectByte, c.PackCall, c.PackSegment, c.PackByte)
}

func describeCosts(s *settings.Settings, found []probe) string {
	text := costHeading
	for _, p := range found {
		if p.err != nil {
			continue
		}
		costs, source := s.Costs(p.kind.String(), p.costs), "built in"
		if costs != p.costs {
			source = "from RMA_PROFILE"
		}
		if p.kind == stats.TCP {
			source += "; tcp cannot inject"
		}
		text += costRow(p.kind.String(), costs) + "  " + source + "\n"
	}
	return text
}
