package metrics

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/rma/rma/internal/stats"
)

// summarize merges ranks that each ran for an hour, with counters from fill.
func summarize(ranks int, fill func(r *stats.Rank)) *Summary {
	var total *Summary
	for rank := range ranks {
		r := stats.NewRank(rank)
		r.Started = r.Started.Add(-time.Hour)
		fill(r)
		if s := Summarize(r, false, false); total == nil {
			total = s
		} else {
			total.Merge(s)
		}
	}
	return total
}

// report has single spaces between its cells.
func report(s *Summary) string { return strings.Join(strings.Fields(s.Report()), " ") }

func waited(w *stats.Wait, count uint64, d time.Duration) {
	w.Count.Add(count)
	w.Nanoseconds.Add(uint64(d))
}

func puts(w *stats.Window, t stats.Transport, p stats.Path, count, size int) {
	w.Traffic(t, p)[stats.Put].AddMany(count, count*size)
}

func TestReportSumsTheRanks(t *testing.T) {
	wantAll(t, report(summarize(3, func(r *stats.Rank) {
		w := r.Window("grid")
		puts(w, stats.Shm, stats.Direct, 512*(1+r.Rank), 2048)
		waited(&w.Waits[stats.Notify], 5, time.Duration(r.Rank)*6*time.Minute)
		if r.Rank == 2 {
			puts(r.Window("rare"), stats.TCP, stats.RemotePack, 1, 8)
		}
	})),
		"3 ranks, 1h0m0s", "outside waits 54m0s 90%", `notify 6m0s 10% 15 "grid"`,
		`"grid" shm direct 3072 6.0 MiB 2.0 KiB "rare" tcp remote_pack 1 8 B 8 B`,
		"time outside waits 48m0s (rank 2) 54m0s 1h0m0s (rank 0)", "bytes issued 1.0 MiB (rank 0) 2.0 MiB 3.0 MiB (rank 2)",
		"nothing stands out")
}

func TestAdvice(t *testing.T) {
	const half = 30 * time.Minute
	for want, fill := range map[string]func(r *stats.Rank, w *stats.Window){
		`window "w": 92% of bytes were copied through bounce buffers`: func(_ *stats.Rank, w *stats.Window) {
			puts(w, stats.Verbs, stats.Inject, 100, 1<<16)
			w.BouncedBytes.Add(92 << 16)
		},
		"100% of bytes stayed on a node": func(_ *stats.Rank, w *stats.Window) { puts(w, stats.Shm, stats.Inject, 1, 1<<20) },
		"100% of bytes moved in segments of 8 B": func(_ *stats.Rank, w *stats.Window) {
			puts(w, stats.Shm, stats.Direct, 1, 1<<20)
			w.Segments.AddMany(1<<17, 1<<20)
		},
		"100% of operations were below 128 B": func(_ *stats.Rank, w *stats.Window) { puts(w, stats.TCP, stats.RemotePack, 5000, 127) },
		"50% of the time went on round trips": func(_ *stats.Rank, w *stats.Window) {
			puts(w, stats.TCP, stats.RemotePack, 5000, 8)
			waited(&w.Waits[stats.Flush], 5000, half)
		},
		"50% of the time went on locks, which were found taken 6 times": func(_ *stats.Rank, w *stats.Window) {
			w.LocksContended.Add(3)
			waited(&w.Waits[stats.Lock], 3, half)
		},
		"50% of the time went on fence epochs": func(_ *stats.Rank, w *stats.Window) { waited(&w.Waits[stats.Fence], 500, half) },
		"50% of the time went on pscw epochs":  func(_ *stats.Rank, w *stats.Window) { waited(&w.Waits[stats.PSCW], 500, half) },
		"50% of the time went on full links":   func(r *stats.Rank, _ *stats.Window) { waited(&r.Waits[stats.Credit], 1, half) },
		"rank 0 spent 1h0m0s outside waits, against a mean of 45m0s": func(r *stats.Rank, _ *stats.Window) {
			waited(&r.Waits[stats.Collective], 1, time.Duration(r.Rank)*half)
		},
		"100% of layouts":       func(r *stats.Rank, _ *stats.Window) { r.LayoutMisses.Add(5000) },
		"registered 4000 times": func(r *stats.Rank, _ *stats.Window) { r.Transports[stats.Verbs].Registrations.Add(2000) },
		"nothing stands out": func(r *stats.Rank, w *stats.Window) {
			puts(w, stats.Shm, stats.Direct, 1e6, 8)
			puts(w, stats.Shm, stats.Inject, 10, 8)
			w.BouncedBytes.Add(80)
			w.LocksContended.Add(1)
			waited(&w.Waits[stats.Lock], 1, time.Second)
			r.LayoutMisses.Add(3)
		},
	} {
		_, advice, _ := strings.Cut(summarize(2, func(r *stats.Rank) { fill(r, r.Window("w")) }).Report(), "Advice\n")
		if !strings.Contains(advice, want) || strings.Count(advice, "\n") != 1 {
			t.Errorf("want one line with %q, got:\n%s", want, advice)
		}
	}
}

func TestReportSaysWhatDistortsIt(t *testing.T) {
	r := stats.NewRank(0)
	waited(&r.Waits[stats.Collective], 1, time.Hour)
	wantAll(t, Summarize(r, true, true).Report(), "RMA_CHECK", "outnumber their cores")
}

func TestManyNamesFitOnAPageAndLoseNothing(t *testing.T) {
	const ranks, names = 20, 100
	s := summarize(ranks, func(r *stats.Rank) {
		for i := range names * (r.Rank%2 + 1) / 2 {
			puts(r.Window(fmt.Sprint(r.Rank, "/", i)), stats.Shm, stats.Inject, 1, 1<<20)
		}
	})
	var counted uint64
	for _, w := range s.busiest() {
		counted += w.total().Count
	}
	if want := uint64(ranks * names * 3 / 4); counted != want {
		t.Errorf("%d operations are counted, want %d", counted, want)
	}
	if page := s.Report(); strings.Count(page, "\n") > 45 {
		t.Errorf("more than a page:\n%s", page)
	}
	wantAll(t, report(s), `"(other)" shm inject`, "54 more rows - 54", "and 59 more")
}

func TestReportShowsNamesAsText(t *testing.T) {
	page := summarize(1, func(r *stats.Rank) {
		for _, name := range []string{"%s\t\"\n\x1b[2J\u202e\xff", strings.Repeat("\xffa", 63) + "\xffz"} {
			puts(r.Window(name), stats.Shm, stats.Inject, 1, 1<<20)
		}
	}).Report()
	wantAll(t, page, `window "%s\t\"\n\x1b[2J\u202e`+"\uFFFD\": 100%", "…", "a\uFFFDz\"")
	if strings.ContainsFunc(page, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
		t.Errorf("a control character in %q", page)
	}
}
