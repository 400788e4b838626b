package shm

import (
	"time"

	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/pack"
)

// A filler copies frames into a ring. Ordinary stores take each line back from the reader's
// cache, which between some cores is slower than going through memory. That depends on the
// processor and on where the two ranks run just now, so the filler times both ways.
type filler struct {
	copies           uint32
	cached, streamed recentCosts
	streams          bool
}

const (
	// minStreamed is the least copy whose time goes by its bytes, more than by one line's delay.
	minStreamed = 4 << 10
	// slowByte, in ns, is a cost below which memory has nothing to offer.
	slowByte = 0.08
	// streamMargin allows for the reader, which must then fetch from memory.
	streamMargin = 1.5
)

func (f *filler) fill(dst, src []byte) {
	if len(src) < minStreamed {
		pack.Deliver(dst, src)
		return
	}
	switch f.copies++; {
	case f.copies%timeEvery == 0:
		f.record(&f.cached, timeCopy(pack.Deliver, dst, src))
	case f.copies%timeEvery == timeEvery/2 && f.cached.median() > slowByte:
		f.record(&f.streamed, timeCopy(pack.Stream, dst, src))
	case f.streams:
		pack.Stream(dst, src)
	default:
		pack.Deliver(dst, src)
	}
}

func (f *filler) record(costs *recentCosts, cost float32) {
	*costs = recentCosts{cost, costs[0], costs[1]}
	cached, streamed := f.cached.median(), f.streamed.median()
	f.streams = streamed > 0 && cached > max(slowByte, streamMargin*streamed)
}

// timeCopy returns the nanoseconds for each byte.
func timeCopy(move func(dst, src []byte), dst, src []byte) float32 {
	start := time.Since(epoch)
	move(dst, src)
	memory.Barrier()
	return float32(time.Since(epoch)-start) / float32(len(src))
}

// recentCosts are the latest trials, or 0 for those yet to come. Their median ignores one
// that was interrupted.
type recentCosts [3]float32

func (c *recentCosts) median() float32 { return max(min(c[0], c[1]), min(max(c[0], c[1]), c[2])) }
