package bench

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/window"
)

// An OSUTest is one of the one-sided tests of the OSU Micro-Benchmarks 7.5. It has
// OSU's options, loops, arithmetic and table, but does not read the clock within its loop.
type OSUTest struct {
	// Name is that of OSU's program without "osu_".
	Name string
	// Title is as OSU prints it.
	Title string
	// Bandwidth says that the results are MB/s, rather than microseconds.
	Bandwidth bool
	// Typed says that the element type is an option.
	Typed bool

	effect    effect
	both      bool   // both ranks send at once
	single    bool   // it moves one element, whatever the sizes
	exclusive []Sync // those under which OSU takes an exclusive lock
	older     bool   // it defaults to create and lock, and prints no datatype
}

// OSUTests lists the nine tests.
func OSUTests() []OSUTest {
	return []OSUTest{
		{Name: "put_latency", Title: "MPI_Put Latency", effect: stores},
		{Name: "get_latency", Title: "MPI_Get latency", effect: loads},
		{Name: "acc_latency", Title: "MPI_Accumulate latency", effect: adds, Typed: true},
		{Name: "get_acc_latency", Title: "MPI_Get_accumulate latency", effect: addsFetching, exclusive: syncs, older: true},
		{Name: "fop_latency", Title: "MPI_Fetch_and_op latency", effect: addsFetching, Typed: true, single: true, exclusive: []Sync{Lock}},
		{Name: "cas_latency", Title: "MPI_Compare_and_swap latency", effect: swapsOnce, Typed: true, single: true, exclusive: []Sync{Lock}},
		{Name: "put_bw", Title: "MPI_Put Bandwidth", effect: stores, Bandwidth: true},
		{Name: "get_bw", Title: "MPI_Get Bandwidth", effect: loads, Bandwidth: true},
		{Name: "put_bibw", Title: "MPI_Put Bi-directional Bandwidth", effect: stores, Bandwidth: true, both: true},
	}
}

// Syncs lists the ways in which the test can synchronize.
func (t OSUTest) Syncs() []Sync {
	if t.both {
		return []Sync{PSCW, Fence}
	}
	return slices.Clone(syncs)
}

// Column is the heading of the test's results.
func (t OSUTest) Column() string {
	if t.Bandwidth {
		return "Bandwidth (MB/s)"
	}
	return "Latency (us)"
}

var (
	osuFlavors = map[Flavor]string{Allocate: "allocate", Create: "create", Dynamic: "create_dynamic"}
	osuSyncs   = map[Sync]string{
		Flush: "flush", FlushLocal: "flush_local", Lock: "lock/unlock", LockAll: "lock_all/unlock_all",
		Fence: "fence", PSCW: "post/start/complete/wait",
	}
)

// Run prints the test's table. It needs two ranks.
func (t OSUTest) Run(c *comm.Comm, out io.Writer, o OSUOptions) error {
	if err := cmp.Or(needTwo(c), t.Check(o)); err != nil {
		return err
	}
	p := newPrinter(c, out)
	p.printf("# OSU %s Test v7.5\n# Window creation: MPI_Win_%s\n# Synchronization: MPI_Win_%s\n", t.Title, osuFlavors[o.Flavor], osuSyncs[o.Sync])
	if !t.older {
		p.printf("# Datatype: %s.\n", strings.ToUpper(string(o.Type)))
	}
	p.printf("%-10s%18s\n", "# Size", t.Column())
	measure := osuMeasure[byte]
	switch o.Type {
	case Int:
		measure = osuMeasure[int32]
	case Float:
		measure = osuMeasure[float32]
	}
	for _, size := range t.sizes(o) {
		elapsed, err := measure(c, t, o, size)
		if err != nil {
			return fmt.Errorf("%s of %d bytes: %w", t.Name, size, err)
		}
		p.printf("%-10d%18.*f\n", size, o.Precision, t.result(o, size, elapsed))
	}
	return p.err
}

// sizes lists the messages' bytes. Those that are no whole elements are left out.
func (t OSUTest) sizes(o OSUOptions) (sizes []int) {
	element := 4
	if o.Type == Char {
		element = 1
	}
	if t.single {
		return []int{element}
	}
	for size := o.Sizes.Min; size <= o.Sizes.Max; size *= o.Sizes.Factor {
		if size%element == 0 {
			sizes = append(sizes, size)
		}
	}
	return sizes
}

// result is OSU's figure for the time that all iterations took.
func (t OSUTest) result(o OSUOptions, size int, elapsed time.Duration) float64 {
	microseconds := elapsed.Seconds() * 1e6 / float64(o.Iterations.at(size))
	switch {
	case t.both:
		return 2 * float64(size*o.Burst) / microseconds
	case t.Bandwidth:
		return float64(size*o.Burst) / microseconds
	case o.Sync.active(): // an iteration goes there and back
		return microseconds / 2
	}
	return microseconds
}

func osuMeasure[T number](c *comm.Comm, t OSUTest, o OSUOptions, size int) (time.Duration, error) {
	switch {
	case t.Bandwidth:
		return osuTime(c, t, o, size, burst(t.effect, o.Burst, size, size))
	case t.effect == stores:
		return osuTime(c, t, o, size, put[T](size))
	case t.effect == loads:
		return osuTime(c, t, o, size, get[T](size))
	case t.effect == adds:
		return osuTime(c, t, o, size, accumulate[T](size))
	case t.effect == swapsOnce:
		return osuTime(c, t, o, size, compareAndSwap[T]())
	case t.single:
		return osuTime(c, t, o, size, fetchAndAdd[T]())
	}
	return osuTime(c, t, o, size, getAccumulate[T](size))
}

func osuTime[T number](c *comm.Comm, t OSUTest, o OSUOptions, size int, op operation[T]) (elapsed time.Duration, err error) {
	err = op.with(c, o.Flavor, func(p *pair[T]) error {
		if slices.Contains(t.exclusive, o.Sync) {
			p.lock = window.Exclusive
		}
		before, l, after := osuLoop(t, p, o.Sync, op.bind(p))
		if err := before(); err != nil {
			return err
		}
		if _, err := l(o.Warmup.at(size)); err != nil {
			return err
		}
		if elapsed, err = l(o.Iterations.at(size)); err != nil {
			return err
		}
		return after()
	})
	return elapsed, err
}

// osuLoop returns this rank's loop, and what comes before and after it, untimed.
func osuLoop[T any](t OSUTest, p *pair[T], s Sync, op func() error) (before func() error, l loop, after func() error) {
	win, peers, isOrigin, nothing := p.win, []int{p.peer}, p.c.Rank() == origin, sequence()
	if (s == Flush || s == FlushLocal) && isOrigin {
		l = func(n int) (time.Duration, error) {
			start := time.Now()
			err := p.flushing(op, n, s == FlushLocal)
			return time.Since(start), err
		}
		return func() error { return win.Lock(p.lock, p.peer) }, l, func() error { return win.Unlock(p.peer) }
	}
	if !s.active() {
		return nothing, p.synced(s, op), nothing
	}

	// The origin accesses while the target exposes. In a latency test they then change roles.
	var accesses, exposes, both, opens func() error
	if s == Fence {
		opens, after = func() error { return win.Fence() }, func() error { return win.Fence(window.NoSucceed) }
		accesses, exposes = sequence(func() error { p.issued++; return op() }, opens), opens
		both = accesses
	} else {
		opens, after = nothing, nothing
		post := func() error { return win.Post(peers) }
		accesses, exposes = func() error { return p.access(peers, op) }, sequence(post, win.Wait)
		both = sequence(post, accesses, win.Wait)
	}
	first, second := accesses, exposes
	if !isOrigin {
		first, second = second, first
	}
	switch {
	case t.both:
		return nothing, repeat(sequence(opens, both)), after
	case t.Bandwidth:
		return nothing, repeat(sequence(opens, first)), after
	}
	return nothing, repeat(sequence(opens, first, second)), after
}

// sequence makes one step of several.
func sequence(steps ...func() error) func() error {
	return func() error {
		for _, step := range steps {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	}
}
