package metrics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/rma/rma/internal/stats"
)

// sample has a different value in every kind of counter.
func sample() *stats.Rank {
	r := stats.NewRank(3)
	w := r.Window("grid")
	for _, n := range []int{0, 15, 16, 1 << 25} {
		w.Traffic(stats.TCP, stats.RemotePack)[stats.Put].Add(n)
	}
	w.Traffic(stats.Verbs, stats.Inject)[stats.Put].Add(1023)
	w.Segments.AddMany(10, 80)
	w.Waits[stats.Fence].Count.Add(4)
	w.Waits[stats.Fence].Nanoseconds.Add(1.5e9)
	w.LocksContended.Add(5)
	w.BouncedBytes.Add(6)
	r.Waits[stats.Credit].Count.Add(7)
	r.LayoutHits.Add(8)
	r.LayoutMisses.Add(9)
	r.Transports[stats.Verbs].RegisteredBytes.Add(10)
	r.Transports[stats.Verbs].Registrations.Add(11)
	r.Transports[stats.TCP].Connections.Add(12)
	return r
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in:\n%s", part, text)
		}
	}
}

func TestValues(t *testing.T) {
	wantAll(t, fetch(t, serve(t, sample()), "/metrics"), strings.SplitAfter(
		`rma_operations_total{op="put",path="remote_pack",rank="3",transport="tcp",window="grid"} 4
rma_transferred_bytes_total{op="put",path="inject",rank="3",transport="verbs",window="grid"} 1023
rma_transfer_size_bytes_bucket{op="put",rank="3",window="grid",le="15"} 2
rma_transfer_size_bytes_bucket{op="put",rank="3",window="grid",le="127"} 3
rma_transfer_size_bytes_bucket{op="put",rank="3",window="grid",le="1023"} 4
rma_transfer_size_bytes_bucket{op="put",rank="3",window="grid",le="3.3554431e+07"} 4
rma_transfer_size_bytes_count{op="put",rank="3",window="grid"} 5
rma_segment_size_bytes_bucket{rank="3",window="grid",le="15"} 10
rma_segment_size_bytes_sum{rank="3",window="grid"} 80
rma_waits_total{rank="3",sync="fence",window="grid"} 4
rma_wait_seconds_total{rank="3",sync="fence",window="grid"} 1.5
rma_locks_contended_total{rank="3",window="grid"} 5
rma_bounced_bytes_total{rank="3",window="grid"} 6
rma_waits_total{rank="3",sync="credit",window=""} 7
rma_layout_cache_hits_total{rank="3"} 8
rma_layout_cache_misses_total{rank="3"} 9
rma_registered_bytes{rank="3",transport="verbs"} 10
rma_registrations_total{rank="3",transport="verbs"} 11
rma_connections_total{rank="3",transport="tcp"} 12
`, "\n")...)
}

func TestLint(t *testing.T) {
	if problems, err := testutil.CollectAndLint(NewCollector(sample())); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}

func TestEveryReasonToWaitIsCollected(t *testing.T) {
	if got := testutil.CollectAndCount(NewCollector(sample()), "rma_waits_total"); got != int(stats.Syncs) {
		t.Errorf("%d series for %d reasons", got, stats.Syncs)
	}
}

func TestNamesAreText(t *testing.T) {
	r := stats.NewRank(0)
	for _, name := range []string{"a\"} 1\nforged{b=\"\\", "\xff", "\xfe", strings.Repeat("€", 100)} {
		r.Window(name).LocksContended.Add(1)
	}
	wantAll(t, fetch(t, serve(t, r), "/metrics"),
		`window="a\"} 1\nforged{b=\"\\"} 1`, "window=\"\uFFFD\"} 2", "window=\""+strings.Repeat("€", 42)+"\uFFFD\"} 1")
}

func TestSeriesAreBounded(t *testing.T) {
	series := func(names int) int {
		r := stats.NewRank(0)
		for i := range names {
			r.Window(fmt.Sprint(i)).Traffic(stats.Shm, stats.Direct)[stats.Get].Add(i)
		}
		return testutil.CollectAndCount(NewCollector(r))
	}
	if few, many := series(stats.MaxNames+1), series(10_000); many != few {
		t.Errorf("the series grew from %d to %d", few, many)
	}
}

func BenchmarkCollect(b *testing.B) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(NewCollector(sample()))
	for b.Loop() {
		if _, err := registry.Gather(); err != nil {
			b.Fatal(err)
		}
	}
}
