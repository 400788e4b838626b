package bench

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sourcegraph/conc/pool"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

// Forms times what the scoreboard does not: other element types and operators, the
// by-value, request and notify forms, many goroutines on one window, and odd sizes of
// up to most bytes at odd addresses. It runs the rows whose key holds only, and needs two ranks.
func Forms(c *comm.Comm, out io.Writer, t Timer, only string, most int) error {
	if err := needTwo(c); err != nil {
		return err
	}
	if most < 1 || most > MaxBytes {
		return fmt.Errorf("the largest size is %d bytes; want 1 B to %d GiB", most, MaxBytes>>30)
	}
	var rows []row
	for _, f := range []Flavor{Allocate, Create} {
		rows = slices.Concat(rows, operatorRows(f), callRows(f), goroutineRows(f), oddRows(f, most))
	}
	return printRows(c, out, t, rows, only, false)
}

// oddRows are puts, gets and sums of bytes, on both sides of each power of two, where
// protocols switch. Neither side is aligned, and the sides differ.
func oddRows(f Flavor, most int) (rows []row) {
	const from, to = 1, 3
	sizes := []int{1}
	for n := 4; n-1 < most; n *= 2 {
		sizes = append(sizes, n-1, min(n+1, most))
	}
	sizes = slices.Compact(append(sizes, most))
	for e, test := range []string{stores: "put_odd", loads: "get_odd", adds: "acc_odd"} {
		for _, size := range sizes {
			o := operation[byte]{effect(e), slices.Values([]segment{{from, to, size}}), to + size, func(p *pair[byte]) func() error {
				win, buf, peer, disp := p.win, p.buf[from:from+size], p.peer, p.disp+to
				return []func() error{
					stores: func() error { return win.Put(buf, peer, disp) },
					loads:  func() error { return win.Get(buf, peer, disp) },
					adds:   func() error { return win.Accumulate(buf, peer, disp, datatype.Sum) },
				}[e]
			}}
			r := syncedRow(test, f, Flush, size, o, 1)
			r.series, r.size = test+string(f), size
			rows = append(rows, r)
		}
	}
	return rows
}

func operatorRows(f Flavor) []row {
	type loc = datatype.Loc[float64]
	return slices.Concat(
		arithmeticRows[int8](f), arithmeticRows[int16](f), arithmeticRows[int32](f), arithmeticRows[int64](f),
		arithmeticRows[float32](f), arithmeticRows[float64](f),
		[]row{
			operatorRow[uint8](f, "uint8", datatype.BOr, 6, 3, 7),
			operatorRow[uint32](f, "uint32", datatype.BAnd, 6, 3, 2),
			operatorRow[uint64](f, "uint64", datatype.BXor, 6, 3, 5),
			operatorRow[int32](f, "int32", datatype.LAnd, 6, 3, 1),
			operatorRow(f, "bool", datatype.LOr, false, true, true),
			operatorRow(f, "bool", datatype.LXor, true, true, false),
			operatorRow[complex64](f, "complex64", datatype.Sum, 2i, 3, 3+2i),
			operatorRow(f, "complex128", datatype.Prod, 2i, 3i, -6+0i),
			operatorRow(f, "float64", datatype.Replace, 6.0, 3, 3),
			operatorRow(f, "float64", datatype.MaxLoc, loc{Value: 3, Index: 1}, loc{Value: 6, Index: 2}, loc{Value: 6, Index: 2}),
			operatorRow(f, "float64", datatype.MinLoc, loc{Value: 6, Index: 1}, loc{Value: 3, Index: 2}, loc{Value: 3, Index: 2}),
		})
}

func arithmeticRows[T int8 | int16 | int32 | int64 | float32 | float64](f Flavor) []row {
	name := fmt.Sprintf("%T", T(0))
	return []row{
		operatorRow[T](f, name, datatype.Sum, 6, 3, 9), operatorRow[T](f, name, datatype.Prod, 6, 3, 18),
		operatorRow[T](f, name, datatype.Max, 3, 6, 6), operatorRow[T](f, name, datatype.Min, 6, 3, 3),
	}
}

// operatorRow times an accumulate of 8 KiB, and then checks that one more turns old into want.
func operatorRow[T comparable](f Flavor, element string, op datatype.Op, old, operand, want T) row {
	const size = 8192
	test := strings.ToLower(fmt.Sprintf("acc_%v_%s", op, element))
	return row{key: rowKey(test, f, Flush, size), run: func(c *comm.Comm, t Timer) (float64, error) {
		p, err := newPair[T](c, f, size)
		if err != nil {
			return 0, err
		}
		fill(p.buf, operand)
		l := p.synced(Flush, func() error { return p.win.Accumulate(p.buf, p.peer, p.disp, op) })
		ns, err := t.time(c, 1, l, 1)
		if err != nil {
			return 0, err
		}
		fill(p.base, old)
		if _, err := batch(c, l, 1); err != nil {
			return 0, err
		}
		if c.Rank() == target {
			if err := expect(p.base, func(int) T { return want }); err != nil {
				return 0, err
			}
		}
		return ns, p.close()
	}}
}

// callRows are the by-value, request and notify forms.
func callRows(f Flavor) []row {
	rows := []row{
		syncedRow("put_value", f, Flush, 8, contiguous(stores, 8, func(p *pair[int64]) func() error {
			return func() error { return p.win.PutValue(p.buf[0], p.peer, p.disp) }
		}), 1),
		syncedRow("get_value", f, Flush, 8, contiguous(loads, 8, func(p *pair[int64]) func() error {
			return func() (err error) {
				p.buf[0], err = p.win.GetValue(p.peer, p.disp)
				return err
			}
		}), 1),
		syncedRow("fop_float64", f, Flush, 8, fetchAndAdd[float64](), 1),
		syncedRow("cas_int32", f, Flush, 4, compareAndSwap[int32](), 1),
		requestRow("rcas", f, 8, swapsOnce, func(p *pair[int64]) (*window.Request, error) {
			return p.win.RcompareAndSwap(0, p.buf[0], &p.result[0], p.peer, p.disp)
		}),
	}
	for _, size := range []int{8, 8192, 1 << 20} {
		rows = append(rows,
			requestRow("rput", f, size, stores, func(p *pair[int64]) (*window.Request, error) {
				return p.win.Rput(p.buf, p.peer, p.disp)
			}),
			requestRow("rget", f, size, loads, func(p *pair[int64]) (*window.Request, error) {
				return p.win.Rget(p.buf, p.peer, p.disp)
			}),
			requestRow("racc", f, size, adds, func(p *pair[int64]) (*window.Request, error) {
				return p.win.Raccumulate(p.buf, p.peer, p.disp, datatype.Sum)
			}),
			requestRow("rget_acc", f, size, addsFetching, func(p *pair[int64]) (*window.Request, error) {
				return p.win.RgetAccumulate(p.buf, p.result, p.peer, p.disp, datatype.Sum)
			}),
			notifyRow(f, size),
			notifyingRow("get_notify", f, size, loads, func(p *pair[int64]) error {
				return p.win.Get(p.buf, p.peer, p.disp, window.Notify(0))
			}),
			notifyingRow("acc_notify", f, size, adds, func(p *pair[int64]) error {
				return p.win.Accumulate(p.buf, p.peer, p.disp, datatype.Sum, window.Notify(0))
			}))
	}
	return rows
}

// requestRow times an operation, the wait for its request, and a flush.
func requestRow(test string, f Flavor, size int, e effect, issue func(*pair[int64]) (*window.Request, error)) row {
	return syncedRow(test, f, Flush, size, contiguous(e, size, func(p *pair[int64]) func() error {
		ctx := p.c.Context()
		return func() error {
			request, err := issue(p)
			if err != nil {
				return err
			}
			return request.Wait(ctx)
		}
	}), 1)
}

// notifyingRow times an operation and a flush, while the target takes each notification.
func notifyingRow(test string, f Flavor, size int, e effect, issue func(*pair[int64]) error) row {
	return loopRow(test, f, Flush, size, contiguous[int64](e, size, nil), 1, func(p *pair[int64]) loop {
		if ctx := p.c.Context(); p.c.Rank() == target {
			return repeat(func() error { return p.win.WaitNotify(ctx, 0, 1) })
		}
		return p.synced(Flush, func() error { return issue(p) })
	})
}

// goroutineRows have each goroutine use a cache line of its own. The time is per
// operation, over all of them.
func goroutineRows(f Flavor) (rows []row) {
	const line = 8 // elements
	for e, verb := range []string{stores: "put", loads: "get", adds: "acc"} {
		for _, goroutines := range []int{1, 4, 64, 1024} {
			o := operation[int64]{effect: effect(e), segments: blocks(0, goroutines, 8, 8*line), span: goroutines * 8 * line}
			test := fmt.Sprintf("%s_goroutines_%d", verb, goroutines)
			rows = append(rows, loopRow(test, f, Flush, 8, o, goroutines*turns, func(p *pair[int64]) loop {
				return onOrigin(p.c, concurrently(p, goroutines, func(g int) error {
					switch buf, disp := p.buf[g*line:][:1], p.disp+g*line; p.effect {
					case stores:
						return p.win.Put(buf, p.peer, disp)
					case loads:
						return p.win.Get(buf, p.peer, disp)
					default:
						return p.win.Accumulate(buf, p.peer, disp, datatype.Sum)
					}
				}))
			}))
		}
	}
	return rows
}

// turns is how often a goroutine works in one iteration, so that starting it counts for little.
const turns = 32

// concurrently is the loop in which each goroutine issues operations, and flushes each.
func concurrently(p *pair[int64], goroutines int, issue func(g int) error) loop {
	return func(n int) (time.Duration, error) {
		n *= turns
		p.issued += n
		if err := p.win.LockAll(); err != nil {
			return 0, err
		}
		start, group := time.Now(), pool.New().WithErrors().WithFirstError()
		for g := range goroutines {
			group.Go(func() (err error) {
				for i := 0; i < n && err == nil; i++ {
					err = cmp.Or(issue(g), p.win.Flush(p.peer))
				}
				return err
			})
		}
		err := cmp.Or(group.Wait(), p.win.UnlockAll())
		return time.Since(start), err
	}
}
