package bench

import (
	"fmt"
	"io"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/window"
)

// A Transfer is a put or get of evenly spaced segments, on a window over the Go heap.
type Transfer struct {
	Get                   bool
	Segments, SegmentSize int
}

func (x Transfer) String() string {
	verb := "put"
	if x.Get {
		verb = "get"
	}
	return fmt.Sprintf("%s of %d × %d B", verb, x.Segments, x.SegmentSize)
}

// Transfers lists puts and gets with segments of 8 B to 256 KiB, of up to most bytes in all.
func Transfers(most int) (all []Transfer) {
	for _, get := range []bool{false, true} {
		for _, size := range []int{8, 32, 128, 512, 2 << 10, 8 << 10, 32 << 10, 256 << 10} {
			for count := 1; count <= 4096 && count*size <= most; count *= 4 {
				all = append(all, Transfer{get, count, size})
			}
		}
	}
	return all
}

// Time returns the nanoseconds that the transfer and a flush take by each path. It needs two ranks.
func (x Transfer) Time(c *comm.Comm, t Timer, paths ...window.Path) (times []float64, err error) {
	if err := needTwo(c); err != nil {
		return nil, err
	}
	e, l := stores, strided("", x.Segments, x.SegmentSize/8, 2*x.SegmentSize/8, false)
	if x.Get {
		e = loads
	}
	err = typed(e, l).with(c, Create, func(p *pair[float64]) error {
		loops := make([]loop, len(paths))
		for i, path := range paths {
			loops[i] = p.synced(Flush, typed(e, l, window.Via(path)).bind(p))
			// Each path is checked alone, since in the timing one could cover for another.
			if _, err := batch(c, loops[i], 1); err != nil {
				return err
			}
			if err := check(p, l.segments); err != nil {
				return fmt.Errorf("by %v: %w", path, err)
			}
		}
		times, err = t.measure(c, 1, loops...)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%v: %w", x, err)
	}
	return times, nil
}

// Sweep times the automatic choice of path beside each forced one, for transfers of
// up to most bytes. It needs two ranks.
func Sweep(c *comm.Comm, out io.Writer, t Timer, most int) error {
	if err := needTwo(c); err != nil {
		return err
	}
	transfers := Transfers(most)
	if len(transfers) == 0 {
		return fmt.Errorf("the smallest transfer has 8 bytes, and the most allowed is %d", most)
	}
	p := newPrinter(c, out)
	p.printf("# ns for an operation and a flush, on a heap window over %s. The ratio is auto to the better path.\n", c.Transport(target))
	p.printf("%-26s%12s%12s%12s%8s\n", "transfer", "auto", "inject", "pack", "ratio")
	worst, worstAt := 0.0, transfers[0]
	for _, x := range transfers {
		ns, err := x.Time(c, t, window.Auto, window.Inject, window.RemotePack)
		if err != nil {
			return err
		}
		ratio := ns[0] / min(ns[1], ns[2])
		if ratio > worst {
			worst, worstAt = ratio, x
		}
		p.printf("%-26v%12.0f%12.0f%12.0f%8.2f\n", x, ns[0], ns[1], ns[2], ratio)
	}
	p.printf("worst ratio: %.2f, for a %v\n", worst, worstAt)
	return p.err
}
