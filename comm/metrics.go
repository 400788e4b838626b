package comm

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/metrics"
)

// Collector returns this rank's metrics, for a program with a Prometheus registry
// of its own. They cover all of the rank's communicators and windows, and can be
// collected at any time, also after Close. Their label "rank" is the rank in the
// world, so the ranks of a [Spawn] can share a registry.
func (c *Comm) Collector() prometheus.Collector {
	return metrics.NewCollector(c.member().Engine.Stats)
}

// startMetrics is collective over the world.
func (c *Comm) startMetrics() error {
	r := c.member()
	if r.Engine.Settings.Report {
		r.Finish = append(r.Finish, c.report)
	}
	return c.serveMetrics()
}

// serveMetrics has every rank take part, since only some may have an address.
func (c *Comm) serveMetrics() (err error) {
	r := c.member()
	addr := r.Engine.Settings.MetricsAddr
	var endpoint *metrics.Endpoint
	serving := make([]bool, c.Size())
	if addr != "" {
		if endpoint, err = metrics.Serve(addr, r.HostRank, c.Collector()); err != nil {
			err = fmt.Errorf("RMA_METRICS_ADDR=%.200q: %w", addr, err)
		} else {
			r.Cleanup = append(r.Cleanup, endpoint.Close)
			serving[c.Rank()] = true
		}
	}
	err = c.collective(engine.Allgather, 0, err, func() error {
		return c.group().Allgather(memory.Bytes(serving), engine.Even(1))
	})
	if err != nil || !slices.Contains(serving, true) {
		return err
	}

	var mine []byte
	if endpoint != nil {
		mine = []byte(endpoint.Target() + "\n")
	}
	targets, err := Allgather(c, mine)
	if err != nil || endpoint == nil {
		return err
	}
	if c.Rank() == 0 {
		endpoint.Publish(strings.Fields(string(targets)))
	}
	// Nobody could guess a port that the system chose.
	if chosen := strings.HasSuffix(addr, ":0"); chosen && c.Rank() == 0 {
		r.Engine.Warn(fmt.Sprintf("metrics targets are listed at http://%s/targets", endpoint.Target()))
	} else if chosen && !serving[0] {
		r.Engine.Warn(fmt.Sprintf("rank %d's metrics are at http://%s/metrics", c.Rank(), endpoint.Target()))
	}
	return nil
}

// report runs within Close. Summaries have one size and merge in a tree, so no rank
// holds more than two, however large the job.
func (c *Comm) report() error {
	e := c.member().Engine
	total, theirs := metrics.Summarize(e.Stats, e.Crowded(), e.Settings.Check), new(metrics.Summary)
	err := c.group().Allreduce(memory.BytesOf(total), memory.SizeOf[metrics.Summary](), func(_, src []byte) {
		// With a single element, a rank's share of the reduction is all or nothing.
		if copy(memory.BytesOf(theirs), src) > 0 {
			total.Merge(theirs)
		}
	})
	if err == nil && c.Rank() == 0 {
		fmt.Fprint(os.Stderr, total.Report())
	}
	return err
}
