// Package metrics presents a rank's counters: to Prometheus, and as a report at the
// end of a job.
//
// Programs do not import it. They set RMA_METRICS_ADDR or RMA_REPORT, or register
// what Comm.Collector returns.
package metrics

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rma/rma/internal/stats"
)

// collector reads atomic counters, and takes no lock that the engine waits under.
type collector struct {
	rank *stats.Rank
	all  []*prometheus.Desc

	operations, bytes, transferSizes, segmentSizes *prometheus.Desc
	waits, waitSeconds, contended, bounced         *prometheus.Desc
	registered, registrations, connections         *prometheus.Desc
	layoutHits, layoutMisses                       *prometheus.Desc
}

// NewCollector returns a collector of a rank's counters.
func NewCollector(rank *stats.Rank) prometheus.Collector {
	c := &collector{rank: rank}
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		d := prometheus.NewDesc(name, help, labels, prometheus.Labels{"rank": strconv.Itoa(rank.Rank)})
		c.all = append(c.all, d)
		return d
	}
	c.operations = describe("rma_operations_total", "Operations that this rank issued.", "window", "op", "transport", "path")
	c.bytes = describe("rma_transferred_bytes_total", "Bytes of the operations that this rank issued.", "window", "op", "transport", "path")
	c.transferSizes = describe("rma_transfer_size_bytes", "Sizes of operations.", "window", "op")
	c.segmentSizes = describe("rma_segment_size_bytes", "Contiguous runs at the target in non-contiguous operations, each at its operation's mean size.", "window")
	c.waits = describe("rma_waits_total", "Calls that had to wait.", "window", "sync")
	c.waitSeconds = describe("rma_wait_seconds_total", "Time spent in waits that have ended, summed over goroutines.", "window", "sync")
	c.contended = describe("rma_locks_contended_total", "Lock requests that found the lock taken.", "window")
	c.bounced = describe("rma_bounced_bytes_total", "Bytes copied through bounce buffers because the origin's slice was not registered.", "window")
	c.registered = describe("rma_registered_bytes", "The program's memory that is registered with the device.", "transport")
	c.registrations = describe("rma_registrations_total", "Registrations of the program's memory, lasting or for one operation.", "transport")
	c.connections = describe("rma_connections_total", "Links established to other ranks.", "transport")
	c.layoutHits = describe("rma_layout_cache_hits_total", "Uses of a layout that the target already had.")
	c.layoutMisses = describe("rma_layout_cache_misses_total", "Layouts that had to be sent to a target.")
	return c
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range c.all {
		out <- d
	}
}

// The reasons to wait that are counted for each window, and those that belong to none.
var (
	windowSyncs = []stats.Sync{stats.Flush, stats.Lock, stats.Fence, stats.PSCW, stats.Notify}
	rankSyncs   = []stats.Sync{stats.Collective, stats.Message, stats.Credit}
)

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, w := range c.rank.Windows() {
		c.collectTraffic(out, w)
		c.collectWaits(out, w.Name, &w.Waits, windowSyncs)
		out <- counter(c.contended, w.LocksContended.Load(), w.Name)
		out <- counter(c.bounced, w.BouncedBytes.Load(), w.Name)
	}
	c.collectWaits(out, "", &c.rank.Waits, rankSyncs)
	for t := stats.Shm; t < stats.Transports; t++ {
		out <- counter(c.connections, c.rank.Transports[t].Connections.Load(), t.String())
	}
	device := &c.rank.Transports[stats.Verbs]
	out <- prometheus.MustNewConstMetric(c.registered, prometheus.GaugeValue, float64(device.RegisteredBytes.Load()), stats.Verbs.String())
	out <- counter(c.registrations, device.Registrations.Load(), stats.Verbs.String())
	out <- counter(c.layoutHits, c.rank.LayoutHits.Load())
	out <- counter(c.layoutMisses, c.rank.LayoutMisses.Load())
}

func (c *collector) collectTraffic(out chan<- prometheus.Metric, w *stats.Window) {
	var byOp [stats.Ops]sizes
	for f := range flows(w) {
		labels, total := []string{w.Name, f.op.String(), f.transport.String(), f.path.String()}, f.sizes.total()
		out <- counter(c.operations, total.Count, labels...)
		out <- counter(c.bytes, total.Bytes, labels...)
		for class, t := range f.sizes {
			add(&byOp[f.op][class], t)
		}
	}
	for op := range stats.Ops {
		histogram(out, c.transferSizes, &byOp[op], w.Name, op.String())
	}
	histogram(out, c.segmentSizes, new(sizes(w.Segments.Totals())), w.Name)
}

func (c *collector) collectWaits(out chan<- prometheus.Metric, window string, waits *[stats.Syncs]stats.Wait, reasons []stats.Sync) {
	for _, reason := range reasons {
		seconds := time.Duration(waits[reason].Nanoseconds.Load()).Seconds()
		out <- counter(c.waits, waits[reason].Count.Load(), window, reason.String())
		out <- prometheus.MustNewConstMetric(c.waitSeconds, prometheus.CounterValue, seconds, window, reason.String())
	}
}

// counter cannot panic on a window's name, which package stats has made valid UTF-8.
func counter(d *prometheus.Desc, value uint64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(value), labels...)
}

// Buckets end where every third size class does: below 16 bytes, 128, ... 32 MiB.
const firstBucket, bucketStep, lastBucket = 4, 3, 25

// histogram leaves out one that is empty.
func histogram(out chan<- prometheus.Metric, d *prometheus.Desc, s *sizes, labels ...string) {
	total := s.total()
	if total.Count == 0 {
		return
	}
	buckets := map[float64]uint64{}
	for bits := firstBucket; bits <= lastBucket; bits += bucketStep {
		buckets[float64(int(1)<<bits-1)] = s.upTo(bits).Count
	}
	out <- prometheus.MustNewConstHistogram(d, total.Count, float64(total.Bytes), buckets, labels...)
}
