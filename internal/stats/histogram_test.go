package stats

import (
	"math/bits"
	"runtime"
	"testing"

	"github.com/sourcegraph/conc"

	"github.com/rma/rma/internal/memory"
)

// addAtDepth adds from ever deeper frames, so that the stack grows and moves.
func addAtDepth(h *Histogram, size, depth, each int) byte {
	var frame [512]byte
	for range each {
		switch s := h.Shard(); {
		case s == nil, !s.Mine():
			h.Add(size)
		case size == 8:
			s.AddWord()
		default:
			s.Add(size)
		}
	}
	if depth > 1 {
		frame[depth] = addAtDepth(h, size, depth-1, each)
	}
	return frame[size%len(frame)]
}

func TestHistogramIsExactUnderConcurrency(t *testing.T) {
	const writers, depth, each = 200, 20, 500
	for _, size := range []int{0, 8, 1 << 40} {
		var h Histogram
		var adding conc.WaitGroup
		for i := range writers {
			adding.Go(func() {
				if addAtDepth(&h, size, depth, each); i%50 == 0 {
					runtime.GC() // shrinks stacks
				}
			})
		}
		adding.Wait()
		var want [Classes]Total
		want[bits.Len(uint(size))] = Total{writers * depth * each, uint64(writers * depth * each * size)}
		if got := h.Totals(); got != want {
			t.Errorf("size %d: got %v, want %v", size, got, want)
		}
	}
}

func TestShardsOfGoneStacksMakeWay(t *testing.T) {
	if !memory.HasStackKeys {
		t.Skip("the race detector's builds have no shards; the plain tests run this")
	}
	var h Histogram
	for key := range uintptr(slotCount) {
		h.install(key + slotCount)
	}
	const events = 100 * evictEvery
	for range events {
		h.Add(8)
	}
	if shared := h.shared[classOf(8)].count.Load(); shared > events/10 {
		t.Errorf("%d of %d events found no shard", shared, events)
	}
	if got := h.Totals()[classOf(8)].Count; got != events {
		t.Errorf("counted %d events, want %d", got, events)
	}
}

func TestAddManyUsesTheClassOfTheMean(t *testing.T) {
	for _, count := range []int{1, 2, 3, 7, 1000, 1 << 30} {
		for _, bytes := range []int{0, 1, count - 1, count, 2*count - 1, 2 * count, 100 * count, 128*count - 1, 128 * count} {
			var h Histogram
			h.AddMany(count, bytes)
			if got, want := h.Totals()[bits.Len(uint(bytes/count))], (Total{uint64(count), uint64(bytes)}); got != want {
				t.Errorf("%d bytes in %d events: the mean's class has %v", bytes, count, got)
			}
		}
	}
}
