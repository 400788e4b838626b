package metrics

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/rma/rma/internal/stats"
)

// These keep the report to a page.
const (
	maxTrafficRows = 12
	maxAdvice      = 6
)

// Report returns a page on where time and bytes went, the balance between the ranks,
// and advice.
func (s *Summary) Report() string {
	var page strings.Builder
	fmt.Fprintf(&page, "rma report: %s, %s\n", plural(s.ranks, "rank"), duration(s.elapsed.most.value))
	windows := s.busiest()
	table(&page, s.timeRows(windows))
	table(&page, trafficRows(windows))
	if s.ranks > 1 {
		table(&page, []string{
			"Balance\tleast\tmean\tmost",
			s.balanceRow("time outside waits", s.busy, duration),
			s.balanceRow("bytes issued", s.bytes, size),
		})
	}
	page.WriteString("\nAdvice\n")
	advice := s.advise(windows)
	if len(advice) == 0 {
		advice = []string{"nothing stands out"}
	}
	for _, line := range advice[:min(len(advice), maxAdvice)] {
		fmt.Fprintf(&page, "  - %s\n", line)
	}
	if more := len(advice) - maxAdvice; more > 0 {
		fmt.Fprintf(&page, "  - and %d more, on windows with fewer bytes\n", more)
	}
	return page.String()
}

// table writes a heading, and under it rows of tab-separated cells.
func table(page *strings.Builder, rows []string) {
	w := tabwriter.NewWriter(page, 0, 0, 3, ' ', 0)
	// Writing to a strings.Builder cannot fail.
	_, _ = fmt.Fprintf(w, "\n%s\n", strings.Join(rows, "\n  "))
	_ = w.Flush()
}

func (s *Summary) timeRows(windows []windowSummary) []string {
	row := func(what string, nanoseconds float64, rest string) string {
		return fmt.Sprintf("%s\t%s\t%s\t%s", what, duration(nanoseconds/float64(s.ranks)), percent(s.share(nanoseconds)), rest)
	}
	rows := []string{"Time\tper rank\tshare\twaits\tmostly on", row("outside waits", s.busy.sum, "-\t-")}
	var reasons []stats.Sync
	for reason := range stats.Syncs {
		if s.waits[reason].count > 0 {
			reasons = append(reasons, reason)
		}
	}
	slices.SortStableFunc(reasons, func(a, b stats.Sync) int { return cmp.Compare(s.waits[b].nanoseconds, s.waits[a].nanoseconds) })
	for _, reason := range reasons {
		where, longest := "-", 0.0
		for _, w := range windows {
			if waited := w.waits[reason].nanoseconds; waited > longest {
				where, longest = w.label(), waited
			}
		}
		rows = append(rows, row(reason.String(), s.waits[reason].nanoseconds, fmt.Sprintf("%d\t%s", s.waits[reason].count, where)))
	}
	return rows
}

func trafficRows(windows []windowSummary) []string {
	type route struct {
		window, way string
		stats.Total
	}
	var routes []route
	for _, w := range windows {
		for t := range stats.Transports {
			for p := range stats.Paths {
				if total := w.traffic[t][p]; total.Count > 0 {
					routes = append(routes, route{w.label(), fmt.Sprintf("%v %v", t, p), total})
				}
			}
		}
	}
	if len(routes) == 0 {
		return []string{"Traffic", "none"}
	}
	slices.SortStableFunc(routes, func(a, b route) int { return cmp.Compare(b.Bytes, a.Bytes) })
	if len(routes) > maxTrafficRows {
		rest := route{window: fmt.Sprintf("%d more rows", len(routes)-maxTrafficRows+1), way: "-"}
		for _, r := range routes[maxTrafficRows-1:] {
			add(&rest.Total, r.Total)
		}
		routes = append(routes[:maxTrafficRows-1], rest)
	}
	rows := []string{"Traffic\tby\toperations\tbytes\tmean size"}
	for _, r := range routes {
		rows = append(rows, fmt.Sprintf("%s\t%s\t%d\t%s\t%s", r.window, r.way, r.Count, size(float64(r.Bytes)), size(ratio(r.Bytes, r.Count))))
	}
	return rows
}

func (s *Summary) balanceRow(what string, v spread, format func(float64) string) string {
	return fmt.Sprintf("%s\t%s (rank %d)\t%s\t%s (rank %d)",
		what, format(v.least.value), v.least.rank, format(v.sum/float64(s.ranks)), format(v.most.value), v.most.rank)
}

// label quotes the name, so that none of it reaches a terminal as a control character.
func (w *windowSummary) label() string {
	const maxShown = 40
	text := []rune(w.name.String())
	if len(text) > maxShown {
		// Names that are made by a program tend to differ at the end.
		text = slices.Replace(text, maxShown/2, len(text)-maxShown/2+1, '…')
	}
	return fmt.Sprintf("%q", string(text))
}

// share returns the part of all ranks' time that nanoseconds are.
func (s *Summary) share(nanoseconds float64) float64 { return nanoseconds / max(s.elapsed.sum, 1) }

func ratio(part, whole uint64) float64 { return float64(part) / float64(max(whole, 1)) }

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// duration keeps three significant digits.
func duration(nanoseconds float64) string {
	unit := time.Duration(1)
	for nanoseconds >= 1000*float64(unit) {
		unit *= 10
	}
	return time.Duration(nanoseconds).Round(unit).String()
}

func size(bytes float64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%.0f B", bytes)
	}
	prefixes := "KMGTPE"
	for bytes /= 1024; bytes >= 1024 && len(prefixes) > 1; bytes /= 1024 {
		prefixes = prefixes[1:]
	}
	return fmt.Sprintf("%.1f %ciB", bytes, prefixes[0])
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
