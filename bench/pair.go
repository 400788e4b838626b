package bench

import (
	"errors"
	"iter"
	"runtime"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/window"
)

// A Flavor says how a benchmark makes its window.
type Flavor string

// The flavors. Create and Dynamic expose memory of the Go heap.
const (
	Allocate Flavor = "allocate"
	Create   Flavor = "create"
	Dynamic  Flavor = "dynamic"
)

var flavors = []Flavor{Allocate, Create, Dynamic}

// An effect is what an operation does to the data.
type effect int

const (
	stores       effect = iota // the origin's buffer arrives in the window
	loads                      // the window arrives in the origin's buffer
	adds                       // the buffer is added to the window
	addsFetching               // and the window's earlier values arrive in result
	swapsOnce                  // the first swap stores the buffer, and the others fetch it
)

// A pair is a window between two ranks, with the buffers of one kind of operation.
// Whatever the operation reads holds a pattern, and whatever it writes starts as zero.
type pair[T any] struct {
	c                 *comm.Comm
	win               *window.Win[T]
	flavor            Flavor
	effect            effect
	lock              window.LockKind
	peer, disp        int // disp is where the peer's memory starts
	base, buf, result []T
	issued            int // this rank's operations since the last check
}

// newPair is collective. It makes a window and a buffer of size bytes, all zero.
func newPair[T any](c *comm.Comm, flavor Flavor, size int) (*pair[T], error) {
	runtime.GC() // the last row's buffers make room for these
	n := (size + sizeOf[T]() - 1) / sizeOf[T]()
	p := &pair[T]{c: c, flavor: flavor, lock: window.Shared, peer: 1 - c.Rank(), buf: touched[T](n)}
	return p, p.expose(n)
}

// openPair is newPair, made ready for operations with the given effect.
func openPair[T number](c *comm.Comm, flavor Flavor, size int, e effect) (*pair[T], error) {
	p, err := newPair[T](c, flavor, size)
	if err != nil {
		return nil, err
	}
	if p.effect = e; e >= addsFetching {
		p.result = touched[T](len(p.buf))
	}
	source := p.buf
	if e == loads {
		source = p.base
	}
	newPattern[T](c.Rank(), e >= adds, 1).fill(asBytes(source))
	runtime.GC() // so that no cycle which these buffers started runs during the timing
	return p, c.Barrier()
}

func (p *pair[T]) expose(n int) (err error) {
	switch p.flavor {
	case Allocate:
		if p.win, err = window.Allocate[T](p.c, n); err == nil {
			p.base = p.win.Local()
			clear(p.base)
		}
		return err
	case Create:
		p.base = touched[T](n)
		p.win, err = window.Create(p.c, p.base)
		return err
	}
	if p.win, err = window.CreateDynamic[T](p.c); err != nil {
		return err
	}
	p.base = touched[T](n)
	mine, err := p.win.Attach(p.base)
	if err == nil {
		p.disp, err = p.exchange(mine)
	}
	return err
}

// exchange returns the peer's value.
func (p *pair[T]) exchange(mine int) (int, error) {
	both, err := comm.Allgather(p.c, []int{mine})
	if err != nil {
		return 0, err
	}
	return both[p.peer], nil
}

func (p *pair[T]) close() error {
	if p.flavor == Dynamic {
		if err := p.win.Detach(p.base); err != nil {
			return err
		}
	}
	return p.win.Free()
}

// check is collective. It verifies the effect of every operation since the last
// check, each of which moved these segments, and undoes it.
func check[T number](p *pair[T], segments iter.Seq[segment]) error {
	mine := p.issued
	theirs, err := p.exchange(mine)
	if err != nil {
		return err
	}
	p.issued = 0
	earlier := max(mine-1, 0) // operations whose effect the last one fetched
	if p.effect == swapsOnce {
		theirs, earlier = min(theirs, 1), min(earlier, 1)
	}
	if p.effect == loads {
		err = newPattern[T](p.peer, false, mine).verify(asBytes(p.buf), origin, segments)
	} else {
		err = newPattern[T](p.peer, p.effect >= adds, theirs).verify(asBytes(p.base), target, segments)
	}
	if p.result != nil {
		err = errors.Join(err, newPattern[T](p.c.Rank(), true, earlier).verify(asBytes(p.result), origin, segments))
	}
	if err != nil {
		return err
	}
	return p.c.Barrier()
}
