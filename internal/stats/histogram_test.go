package stats

import (
	"math/bits"
	"testing"

	"github.com/sourcegraph/conc"
)

func TestHistogramOutgrowsItsCells(t *testing.T) {
	const writers = 4
	for name, c := range map[string]struct{ size, each int }{
		"count": {8, 1 << (64 - byteBits - 1)}, "bytes": {MaxSmall - 1, 1 << 14}, "large": {1 << 40, 100}, "empty": {0, 100},
	} {
		t.Run(name, func(t *testing.T) {
			var h Histogram
			var adding conc.WaitGroup
			for range writers {
				adding.Go(func() {
					for range c.each {
						h.Add(c.size)
					}
				})
			}
			adding.Wait()
			var want [Classes]Total
			want[bits.Len(uint(c.size))] = Total{uint64(writers * c.each), uint64(writers * c.each * c.size)}
			if got := h.Totals(); got != want {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

func TestAddManyUsesTheClassOfTheMean(t *testing.T) {
	const size, class, rounds = 100, 7, 1000
	for _, count := range []int{1, 1<<14 - 1, 1 << 14, 1 << 30} {
		var h Histogram
		for range rounds {
			h.AddMany(count, count*size)
		}
		if got, want := h.Totals()[class], (Total{uint64(rounds * count), uint64(rounds * count * size)}); got != want {
			t.Errorf("%d at a time: got %v, want %v", count, got, want)
		}
	}
}

func TestAddOwnedOutgrowsItsCell(t *testing.T) {
	const count = 1<<(64-byteBits) + 1
	for _, size := range []int{8, MaxSmall - 1, MaxSmall} {
		var h Histogram
		for range count {
			h.AddOwned(size)
		}
		if got, want := h.Totals()[bits.Len(uint(size))], (Total{count, uint64(count * size)}); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
