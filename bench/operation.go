package bench

import (
	"iter"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

// An operation is a kind of transfer. bind returns the call that issues it, which
// holds its arguments ready as a program's inner loop would.
//
// The functions that make one are not inlined: the compiler would copy their closures, and
// inlines no call within such a copy.
type operation[T number] struct {
	effect   effect
	segments iter.Seq[segment]
	span     int // the bytes of window that it needs
	bind     func(p *pair[T]) func() error
}

func contiguous[T number](e effect, size int, bind func(p *pair[T]) func() error) operation[T] {
	return operation[T]{e, blocks(0, 1, size, 0), size, bind}
}

//go:noinline
func put[T number](size int) operation[T] {
	return contiguous(stores, size, func(p *pair[T]) func() error {
		win, buf, peer, disp := p.win, p.buf[:size/sizeOf[T]()], p.peer, p.disp
		return func() error { return win.Put(buf, peer, disp) }
	})
}

//go:noinline
func get[T number](size int) operation[T] {
	return contiguous(loads, size, func(p *pair[T]) func() error {
		win, buf, peer, disp := p.win, p.buf[:size/sizeOf[T]()], p.peer, p.disp
		return func() error { return win.Get(buf, peer, disp) }
	})
}

//go:noinline
func accumulate[T number](size int) operation[T] {
	return contiguous(adds, size, func(p *pair[T]) func() error {
		win, buf, peer, disp := p.win, p.buf[:size/sizeOf[T]()], p.peer, p.disp
		return func() error { return win.Accumulate(buf, peer, disp, datatype.Sum) }
	})
}

//go:noinline
func getAccumulate[T number](size int) operation[T] {
	return contiguous(addsFetching, size, func(p *pair[T]) func() error {
		win, buf, result, peer, disp := p.win, p.buf[:size/sizeOf[T]()], p.result[:size/sizeOf[T]()], p.peer, p.disp
		return func() error { return win.GetAccumulate(buf, result, peer, disp, datatype.Sum) }
	})
}

//go:noinline
func fetchAndAdd[T number]() operation[T] {
	return contiguous(addsFetching, sizeOf[T](), func(p *pair[T]) func() error {
		win, v, old, peer, disp := p.win, p.buf[0], &p.result[0], p.peer, p.disp
		return func() (err error) {
			*old, err = win.FetchAndOp(v, peer, disp, datatype.Sum)
			return err
		}
	})
}

//go:noinline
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
//
//go:noinline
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
//
//go:noinline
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
	if err := check(p, o.segments); err != nil {
		return err
	}
	return p.close()
}
