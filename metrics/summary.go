package metrics

import (
	"cmp"
	"slices"
	"time"

	"github.com/rma/rma/internal/stats"
)

// A Summary condenses the counters of any number of ranks. It has a fixed size and no
// pointers, so it travels between ranks as bytes.
type Summary struct {
	ranks int
	// elapsed and busy are in nanoseconds. Busy time is that outside waits.
	elapsed, busy, bytes     spread
	waits                    waits // of all windows and of none
	layoutHits, layoutMisses uint64
	registrations            uint64
	crowded, checking        bool

	// Once all but the last of windows are taken, other names count as stats.Overflow.
	windows [stats.MaxNames + 1]windowSummary
	used    int
}

// A spread describes one quantity over the ranks.
type spread struct {
	least, most extreme
	sum         float64
}

type extreme struct {
	value float64
	rank  int
}

func single(rank int, value float64) spread {
	return spread{extreme{value, rank}, extreme{value, rank}, value}
}

// merge breaks ties by rank, so that the order of merging makes no difference.
func (s *spread) merge(o spread) {
	if cmp.Or(cmp.Compare(o.least.value, s.least.value), o.least.rank-s.least.rank) < 0 {
		s.least = o.least
	}
	if cmp.Or(cmp.Compare(s.most.value, o.most.value), o.most.rank-s.most.rank) < 0 {
		s.most = o.most
	}
	s.sum += o.sum
}

type wait struct {
	count       uint64
	nanoseconds float64
}

type waits [stats.Syncs]wait

func readWaits(counters *[stats.Syncs]stats.Wait) (w waits) {
	for reason := range w {
		w[reason] = wait{counters[reason].Count.Load(), float64(counters[reason].Nanoseconds.Load())}
	}
	return w
}

func (w *waits) merge(o *waits) {
	for reason := range w {
		w[reason].count += o[reason].count
		w[reason].nanoseconds += o[reason].nanoseconds
	}
}

func (w *waits) nanoseconds() (sum float64) {
	for _, each := range w {
		sum += each.nanoseconds
	}
	return sum
}

// A name has room for stats.MaxNameLen bytes of which every other one was invalid
// UTF-8, and was replaced by three.
type name struct {
	length int
	text   [2 * stats.MaxNameLen]byte
}

func nameOf(text string) (n name) {
	n.length = copy(n.text[:], text)
	return n
}

func (n *name) String() string { return string(n.text[:n.length]) }

// Transfers below 2^smallBits bytes cost about as much as empty ones.
const smallBits = 7

type windowSummary struct {
	name     name
	traffic  [stats.Transports][stats.Paths]stats.Total
	segments stats.Total
	waits    waits
	// small counts the small puts, gets and accumulates on memory that is not mapped.
	small, contended, bounced uint64
}

func summarizeWindow(counters *stats.Window) *windowSummary {
	w := &windowSummary{
		name: nameOf(counters.Name), segments: new(sizes(counters.Segments.Totals())).total(), waits: readWaits(&counters.Waits),
		contended: counters.LocksContended.Load(), bounced: counters.BouncedBytes.Load(),
	}
	for f := range flows(counters) {
		add(&w.traffic[f.transport][f.path], f.sizes.total())
		if f.path != stats.Direct && f.op <= stats.Accumulate {
			w.small += f.sizes.upTo(smallBits).Count
		}
	}
	return w
}

func (w *windowSummary) merge(o *windowSummary) {
	for t := range stats.Transports {
		for p := range stats.Paths {
			add(&w.traffic[t][p], o.traffic[t][p])
		}
	}
	add(&w.segments, o.segments)
	w.waits.merge(&o.waits)
	w.small += o.small
	w.contended += o.contended
	w.bounced += o.bounced
}

// by sums the traffic on the given paths.
func (w *windowSummary) by(paths ...stats.Path) (sum stats.Total) {
	for t := range stats.Transports {
		for _, p := range paths {
			add(&sum, w.traffic[t][p])
		}
	}
	return sum
}

func (w *windowSummary) total() stats.Total {
	return w.by(stats.Direct, stats.Inject, stats.RemotePack)
}

// Summarize reads one rank's counters. crowded says that ranks outnumber their cores,
// and checking that the checking mode is on; either colours the times.
func Summarize(r *stats.Rank, crowded, checking bool) *Summary {
	s := &Summary{
		ranks: 1, crowded: crowded, checking: checking, waits: readWaits(&r.Waits),
		layoutHits: r.LayoutHits.Load(), layoutMisses: r.LayoutMisses.Load(),
		registrations: r.Transports[stats.Verbs].Registrations.Load(),
	}
	var bytes uint64
	for _, counters := range r.Windows() {
		w := summarizeWindow(counters)
		s.addWindow(w)
		s.waits.merge(&w.waits)
		bytes += w.total().Bytes
	}
	elapsed := float64(time.Since(r.Started))
	s.elapsed, s.bytes = single(r.Rank, elapsed), single(r.Rank, float64(bytes))
	// Goroutines that wait together can wait for longer than the rank ran.
	s.busy = single(r.Rank, max(elapsed-s.waits.nanoseconds(), 0))
	return s
}

// Merge adds other ranks' counters to s.
func (s *Summary) Merge(o *Summary) {
	s.ranks += o.ranks
	s.elapsed.merge(o.elapsed)
	s.busy.merge(o.busy)
	s.bytes.merge(o.bytes)
	s.waits.merge(&o.waits)
	s.layoutHits += o.layoutHits
	s.layoutMisses += o.layoutMisses
	s.registrations += o.registrations
	s.crowded, s.checking = s.crowded || o.crowded, s.checking || o.checking
	for i := range o.used {
		s.addWindow(&o.windows[i])
	}
}

func (s *Summary) addWindow(w *windowSummary) {
	key, i := w.name, s.find(w.name)
	if overflow := nameOf(stats.Overflow); i < 0 {
		// The overflow's own place, if it has one yet, does not count against the names.
		if at := s.find(overflow); s.used == len(s.windows) || s.used == stats.MaxNames && at < 0 {
			key, i = overflow, at
		}
	}
	if i < 0 {
		i, s.windows[s.used].name = s.used, key
		s.used++
	}
	s.windows[i].merge(w)
}

func (s *Summary) find(key name) int {
	return slices.IndexFunc(s.windows[:s.used], func(w windowSummary) bool { return w.name == key })
}

// busiest returns the windows that were used, those with the most bytes first.
func (s *Summary) busiest() []windowSummary {
	windows := slices.DeleteFunc(slices.Clone(s.windows[:s.used]), func(w windowSummary) bool {
		return w.total().Count == 0 && w.waits == waits{}
	})
	slices.SortFunc(windows, func(a, b windowSummary) int {
		return cmp.Or(cmp.Compare(b.total().Bytes, a.total().Bytes), cmp.Compare(a.name.String(), b.name.String()))
	})
	return windows
}
