package stats

import (
	"math/bits"
	"runtime"
	"testing"

	"github.com/sourcegraph/conc"
)

// addAtDepth adds from ever deeper frames, so that the stack grows and moves.
func addAtDepth(h *Histogram, size, depth, each int) byte {
	var frame [512]byte
	for range each {
		if !h.TryAdd(size) {
			h.Add(size)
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
