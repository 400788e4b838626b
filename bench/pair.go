package bench

import (
	"errors"
	"iter"
	"runtime"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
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
type pair[T number] struct {
	c                 *comm.Comm
	win               *window.Win[T]
	flavor            Flavor
	effect            effect
	peer, disp        int // disp is where the peer's memory starts
	base, buf, result []T
	issued            int // this rank's operations since the last check
}

func openPair[T number](c *comm.Comm, flavor Flavor, size int, e effect) (*pair[T], error) {
	n := (size + sizeOf[T]() - 1) / sizeOf[T]()
	p := &pair[T]{c: c, flavor: flavor, effect: e, peer: 1 - c.Rank(), buf: touched[T](n)}
	if e >= addsFetching {
		p.result = touched[T](n)
	}
	if err := p.expose(n); err != nil {
		return nil, err
	}
	source := p.buf
	if e == loads {
		source = p.base
	}
	newPattern[T](c.Rank(), e >= adds, 1).fill(asBytes(source))
	runtime.GC() // so that the buffers of earlier rows are not collected during this one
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
func (p *pair[T]) check(segments iter.Seq[segment]) error {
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

// An operation is a kind of transfer. bind returns the call that issues it, which
// holds its arguments ready as a program's inner loop would.
type operation[T number] struct {
	effect   effect
	segments iter.Seq[segment]
	span     int // the bytes of window that it needs
	bind     func(p *pair[T]) func() error
}

func contiguous[T number](e effect, size int, bind func(p *pair[T]) func() error) operation[T] {
	return operation[T]{e, blocks(0, 1, size, 0), size, bind}
}

func put[T number](size int) operation[T] {
	return contiguous(stores, size, func(p *pair[T]) func() error {
		win, buf, peer, disp := p.win, p.buf[:size/sizeOf[T]()], p.peer, p.disp
		return func() error { return win.Put(buf, peer, disp) }
	})
}

func get[T number](size int) operation[T] {
	return contiguous(loads, size, func(p *pair[T]) func() error {
		win, buf, peer, disp := p.win, p.buf[:size/sizeOf[T]()], p.peer, p.disp
		return func() error { return win.Get(buf, peer, disp) }
	})
}

func accumulate[T number](size int, op datatype.Op) operation[T] {
	return contiguous(adds, size, func(p *pair[T]) func() error {
		win, buf, peer, disp := p.win, p.buf[:size/sizeOf[T]()], p.peer, p.disp
		return func() error { return win.Accumulate(buf, peer, disp, op) }
	})
}

func getAccumulate[T number](size int) operation[T] {
	return contiguous(addsFetching, size, func(p *pair[T]) func() error {
		win, buf, result, peer, disp := p.win, p.buf[:size/sizeOf[T]()], p.result[:size/sizeOf[T]()], p.peer, p.disp
		return func() error { return win.GetAccumulate(buf, result, peer, disp, datatype.Sum) }
	})
}

func fetchAndAdd[T number]() operation[T] {
	return contiguous(addsFetching, sizeOf[T](), func(p *pair[T]) func() error {
		win, v, old, peer, disp := p.win, p.buf[0], &p.result[0], p.peer, p.disp
		return func() (err error) {
			*old, err = win.FetchAndOp(v, peer, disp, datatype.Sum)
			return err
		}
	})
}

func compareAndSwap[T number]() operation[T] {
	return contiguous(swapsOnce, sizeOf[T](), func(p *pair[T]) func() error {
		win, v, old, peer, disp := p.win, p.buf[0], &p.result[0], p.peer, p.disp
		return func() (err error) {
			*old, err = win.CompareAndSwap(0, v, peer, disp)
			return err
		}
	})
}

// burst is count puts or gets of size bytes, pitch bytes apart.
func burst(e effect, count, size, pitch int) operation[byte] {
	span := count * pitch
	return operation[byte]{e, blocks(0, count, size, pitch), span, func(p *pair[byte]) func() error {
		win, buf, peer, disp := p.win, p.buf, p.peer, p.disp
		if e == loads {
			return func() error {
				for at := 0; at < span; at += pitch {
					if err := win.Get(buf[at:at+size], peer, disp+at); err != nil {
						return err
					}
				}
				return nil
			}
		}
		return func() error {
			for at := 0; at < span; at += pitch {
				if err := win.Put(buf[at:at+size], peer, disp+at); err != nil {
					return err
				}
			}
			return nil
		}
	}}
}

// A layout is a target's datatype, with the segments that it is meant to describe.
type layout struct {
	name     string
	typ      *datatype.Type
	segments iter.Seq[segment]
	packed   bool // the origin is contiguous float64s, rather than laid out alike
}

// typed is a put, get or sum by a layout.
func typed(e effect, l layout, more ...window.Attr) operation[float64] {
	lb, extent := l.typ.Extent()
	attrs := append([]window.Attr{window.TargetType(l.typ)}, more...)
	segments, used := packedAtOrigin(l.segments), l.typ.Size()
	if !l.packed {
		attrs, segments, used = append(attrs, window.OriginType(l.typ)), l.segments, lb+extent
	}
	return operation[float64]{e, segments, lb + extent, func(p *pair[float64]) func() error {
		win, buf, peer, disp := p.win, p.buf[:(used+7)/8], p.peer, p.disp
		switch e {
		case stores:
			return func() error { return win.Put(buf, peer, disp, attrs...) }
		case loads:
			return func() error { return win.Get(buf, peer, disp, attrs...) }
		}
		return func() error { return win.Accumulate(buf, peer, disp, datatype.Sum, attrs...) }
	}}
}

// with calls f with a pair for the operation, then checks the data and frees the pair.
func (o operation[T]) with(c *comm.Comm, flavor Flavor, f func(p *pair[T]) error) error {
	p, err := openPair[T](c, flavor, o.span, o.effect)
	if err != nil {
		return err
	}
	if err := f(p); err != nil {
		return err
	}
	if err := p.check(o.segments); err != nil {
		return err
	}
	return p.close()
}
