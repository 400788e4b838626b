package metrics

import (
	"fmt"
	"time"

	"github.com/rma/rma/internal/stats"
)

// Advice needs enough evidence that following it could be noticed.
const (
	manyBytes  = 1 << 20
	manyEvents = 1000 // on each rank
	longWait   = float64(10 * time.Millisecond)
	// notable is the share of bytes or of time that is worth a word.
	notable      = 0.2
	shortSegment = 64
)

// advise returns what follows from the counters: for the job, then for each window.
func (s *Summary) advise(windows []windowSummary) []string {
	advice := s.adviseJob()
	for _, w := range windows {
		for _, line := range append(s.adviseTraffic(&w), s.adviseWaits(&w)...) {
			advice = append(advice, fmt.Sprintf("window %s: %s", w.label(), line))
		}
	}
	return advice
}

func (s *Summary) many(events uint64) bool { return events >= manyEvents*uint64(s.ranks) }

// costly reports whether a time, summed over the ranks, matters to the job.
func (s *Summary) costly(nanoseconds float64) bool {
	return s.share(nanoseconds) >= notable && nanoseconds >= longWait*float64(s.ranks)
}

type lines []string

func (l *lines) add(format string, args ...any) { *l = append(*l, fmt.Sprintf(format, args...)) }

func (s *Summary) adviseJob() (advice lines) {
	if s.checking {
		advice.add("the checking mode delays and copies every transfer; measure without RMA_CHECK")
	}
	if s.crowded && s.costly(s.waits.nanoseconds()) {
		advice.add("ranks outnumber their cores, so waits include time without one; measure with a core for each rank")
	}
	if excess := s.busy.most.value*float64(s.ranks) - s.busy.sum; s.costly(excess) {
		advice.add("rank %d spent %s outside waits, against a mean of %s; spread the work more evenly",
			s.busy.most.rank, duration(s.busy.most.value), duration(s.busy.sum/float64(s.ranks)))
	}
	if stalled := s.waits[stats.Credit].nanoseconds; s.costly(stalled) {
		advice.add("%s of the time went on full links; send less, or spread transfers over more targets and more time", percent(s.share(stalled)))
	}
	if s.many(s.layoutMisses) && s.layoutMisses > s.layoutHits {
		advice.add("%s of layouts had to be sent to their target; reuse a few types, and move them with the displacement",
			percent(ratio(s.layoutMisses, s.layoutMisses+s.layoutHits)))
	}
	if s.many(s.registrations) {
		advice.add("memory was registered %d times; keep windows for longer, and take large slices from window.Alloc", s.registrations)
	}
	return advice
}

func (s *Summary) adviseTraffic(w *windowSummary) (advice lines) {
	total := w.total()
	muchOf := func(bytes uint64) bool { return bytes >= manyBytes && ratio(bytes, total.Bytes) >= notable }
	if muchOf(w.bounced) {
		advice.add("%s of bytes were copied through bounce buffers; take the origin's slices from window.Alloc", percent(ratio(w.bounced, total.Bytes)))
	}
	if unmapped := w.traffic[stats.Shm][stats.Inject].Bytes + w.traffic[stats.Shm][stats.RemotePack].Bytes; muchOf(unmapped) {
		advice.add("%s of bytes stayed on a node but the target's memory was not mapped; make the window with window.Allocate",
			percent(ratio(unmapped, total.Bytes)))
	}
	if mean := ratio(w.segments.Bytes, w.segments.Count); muchOf(w.segments.Bytes) && mean < shortSegment {
		advice.add("%s of bytes moved in segments of %s on average; lay out the target's data in longer runs",
			percent(ratio(w.segments.Bytes, total.Bytes)), size(mean))
	}
	// Those that each end in a wait or a notification cannot simply be joined.
	var waits uint64
	for _, each := range w.waits {
		waits += each.count
	}
	if s.many(w.small) && ratio(w.small, total.Count) >= notable && w.small >= 10*waits {
		advice.add("%s of operations were below %s and on memory that is not mapped; join those for one target with a datatype",
			percent(ratio(w.small, total.Count)), size(1<<smallBits))
	}
	return advice
}

func (s *Summary) adviseWaits(w *windowSummary) (advice lines) {
	spent := func(reason stats.Sync) string { return percent(s.share(w.waits[reason].nanoseconds)) }
	flushes, remote := w.waits[stats.Flush], w.by(stats.Inject, stats.RemotePack).Count
	if s.costly(flushes.nanoseconds) && s.many(flushes.count) && remote <= 4*flushes.count {
		advice.add("%s of the time went on round trips, %d for %d operations; issue more before each flush, or overlap them with requests or goroutines",
			spent(stats.Flush), flushes.count, remote)
	}
	if s.costly(w.waits[stats.Lock].nanoseconds) && w.contended > 0 {
		advice.add("%s of the time went on locks, which were found taken %d times; hold them for less long, or use LockAll with atomics",
			spent(stats.Lock), w.contended)
	}
	for _, reason := range []stats.Sync{stats.Fence, stats.PSCW} {
		if s.costly(w.waits[reason].nanoseconds) && w.waits[reason].count >= manyEvents/10*uint64(s.ranks) {
			advice.add("%s of the time went on %v epochs; with PutNotify a rank waits only for the data that it needs", spent(reason), reason)
		}
	}
	return advice
}
