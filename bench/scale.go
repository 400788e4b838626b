package bench

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/window"
)

// Scale reports what each rank of a job costs, on any number of ranks under Linux.
// startUp is how long this rank took to join. With oneProcess the ranks are
// goroutines, and each is charged an equal part of the process.
func Scale(c *comm.Comm, out io.Writer, t Timer, startUp time.Duration, oneProcess bool) error {
	s := survey{c: c, printer: newPrinter(c, out), share: 1}
	if oneProcess {
		s.share = 1 / float64(c.Size())
	}
	s.printf("# %d ranks; rank 0 reaches the last by %s.\n", c.Size(), c.Transport(c.Size()-1))
	s.printf("%-56s%12s%12s%12s\n", "for each rank", "least", "median", "most")
	return sequence(
		func() error { return s.report("start-up (ms)", startUp.Seconds()*1e3) },
		func() error { return s.footprint("after start-up") },
		s.windows,
		func() error {
			ns, err := fenceTime(c, t)
			s.printf("%-56s%24.2f\n", "put to the next rank and fence (us)", ns/1e3)
			return err
		},
		func() error { return s.footprint("at the end") },
		func() error { return s.err },
	)()
}

// A survey prints figures that every rank measures.
type survey struct {
	*printer
	c     *comm.Comm
	share float64 // this rank's part of its process
}

func (s survey) report(name string, mine float64) error {
	all, err := comm.Allgather(s.c, []float64{mine})
	if err == nil {
		s.printf("%-56s%12.1f%12.1f%12.1f\n", name, slices.Min(all), median(all), slices.Max(all))
	}
	return err
}

func (s survey) footprint(when string) error {
	self, err := procfs.Self()
	if err != nil {
		return fmt.Errorf("memory and descriptors are read from /proc: %w", err)
	}
	memory, memoryErr := self.ProcSMapsRollup()
	descriptors, err := self.FileDescriptorsLen()
	if err := cmp.Or(memoryErr, err); err != nil {
		return err
	}
	const mebibyte = 1 << 20
	return cmp.Or(
		s.report("resident memory "+when+" (MiB)", s.share*float64(memory.Rss)/mebibyte),
		s.report("proportional memory "+when+" (MiB)", s.share*float64(memory.Pss)/mebibyte),
		s.report("descriptors "+when, s.share*float64(descriptors)))
}

// windows reports the heap that an idle window takes. What it takes beyond one whose
// rank is alone is the cost of its peers.
func (s survey) windows() error {
	alone, err := s.c.Split(s.c.Rank(), 0)
	if err != nil {
		return err
	}
	for _, flavor := range []Flavor{Allocate, Create} {
		fixed, err := s.windowBytes(alone, flavor)
		if err != nil {
			return err
		}
		whole, err := s.windowBytes(s.c, flavor)
		if err != nil {
			return err
		}
		if err := s.report(fmt.Sprintf("heap for a window from %s (B)", flavor), whole); err != nil {
			return err
		}
		if peers := float64(s.c.Size() - 1); peers > 0 {
			if err := s.report("  of that, for each peer (B)", (whole-fixed)/peers); err != nil {
				return err
			}
		}
	}
	return alone.Close()
}

// windowBytes is collective over the survey's ranks, which each make windows on c.
func (s survey) windowBytes(c *comm.Comm, flavor Flavor) (float64, error) {
	// The first window also pays for connections and buffers, and is not counted.
	const counted = 8
	var before float64
	wins, mem := make([]*window.Win[int64], 1+counted), make([]int64, 1)
	for i := range wins {
		var err error
		if wins[i], err = newWindow(c, flavor, mem); err == nil && i == 0 {
			before, err = s.heap()
		}
		if err != nil {
			return 0, err
		}
	}
	after, err := s.heap()
	for _, win := range wins {
		err = cmp.Or(err, win.Free())
	}
	return (after - before) / counted, err
}

// heap is collective, and returns this rank's live bytes.
func (s survey) heap() (float64, error) {
	if err := s.c.Barrier(); err != nil {
		return 0, err
	}
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // pools keep their contents for one cycle
	runtime.ReadMemStats(&m)
	return s.share * float64(m.HeapAlloc), s.c.Barrier()
}
