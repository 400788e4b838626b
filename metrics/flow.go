package metrics

import (
	"iter"

	"github.com/rma/rma/internal/stats"
)

// sizes is a reading of a histogram, by size class.
type sizes [stats.Classes]stats.Total

// upTo sums the events whose sizes have at most this many bits.
func (s *sizes) upTo(bits int) (sum stats.Total) {
	for _, t := range s[:bits+1] {
		add(&sum, t)
	}
	return sum
}

func (s *sizes) total() stats.Total { return s.upTo(stats.Classes - 1) }

func add(sum *stats.Total, more stats.Total) {
	sum.Count += more.Count
	sum.Bytes += more.Bytes
}

// A flow is a window's operations of one kind that travelled one way.
type flow struct {
	transport stats.Transport
	path      stats.Path
	op        stats.Op
	sizes     sizes
}

// flows reads those of a window that are not empty. Each is valid until the next.
func flows(w *stats.Window) iter.Seq[*flow] {
	return func(yield func(*flow) bool) {
		var f flow
		for f.transport = range stats.Transports {
			for f.path = range stats.Paths {
				traffic := w.Used(f.transport, f.path)
				if traffic == nil {
					continue
				}
				for f.op = range stats.Ops {
					if f.sizes = traffic[f.op].Totals(); f.sizes.total().Count > 0 && !yield(&f) {
						return
					}
				}
			}
		}
	}
}
