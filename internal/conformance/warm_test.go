package conformance

import (
	"errors"
	"math"
	"slices"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

// A call takes its short path only once others like it have gone before. These cases
// repeat a good call, and then make a bad one from the same place.
var warmCases = []testCase{
	{name: "WarmRange", run: warmRange, ranks: upTo2, flavors: mainFlavors, only: unchecked},
	{name: "WarmEpoch", run: warmEpoch, ranks: upTo2, flavors: mainFlavors, only: unchecked},
	{name: "WarmTypes", run: warmTypes, ranks: upTo2, flavors: mainFlavors, only: unchecked},
	{name: "WarmBytes", run: warmBytes, ranks: upTo2, flavors: mainFlavors, only: unchecked},
}

const warmUps = 4

func warmRange(w *world) {
	const n = 2100 // more than the longest short message
	x := open[int64](w, n)
	x.lockAll(func() {
		for _, f := range forms {
			for _, count := range []int{1, 2, 300, 2000} {
				src, result := make([]int64, count), make([]int64, count)
				do := func(i int) error {
					return errors.Join(f.call(access{x.Win, src, result, 0, w.right, x.at(w.right, i), nil}), x.Flush(w.right))
				}
				for _, bad := range []int{n, -1, -count, 1 << 61, math.MaxInt - x.at(w.right, 0), math.MinInt} {
					w.step("%s of %d at %d", f.name, count, bad)
					for range warmUps {
						must(do(n - count))
					}
					refused(do(bad), window.ErrRange)
				}
			}
		}
	})
	same(x.mem, make([]int64, n))
	x.free()
}

func warmEpoch(w *world) {
	x := open[int64](w, 2)
	for _, f := range forms {
		for count := 1; count <= 2; count++ {
			do := func(v int64) error {
				return f.call(access{x.Win, []int64{v, v}[:count], make([]int64, count), 0, w.right, x.at(w.right, 0), nil})
			}
			w.step("%s of %d", f.name, count)
			must(x.Lock(window.Shared, w.right))
			for range warmUps {
				must(errors.Join(do(0), x.Flush(w.right)))
			}
			must(x.Unlock(w.right))
			refused(do(1), window.ErrEpoch)
			refused(x.Flush(w.right), window.ErrEpoch)
			refused(x.FlushLocal(w.right), window.ErrEpoch)
		}
	}
	w.barrier()
	same(x.mem, []int64{0, 0})
	x.free()
}

// warmBytes moves runs of bytes that end at the window's last, and then one byte past it.
func warmBytes(w *world) {
	const n = 20003
	x := open[byte](w, n)
	for _, size := range []int{1, 7, 8, 9, 33, 1024, 1025, 8168, 16384, 16385} {
		w.step("%d bytes", size)
		from := func(rank int) []byte { return series(size, func(i int) byte { return byte(rank + size + 3*i | 1) }) }
		src, back, last := from(w.me), make([]byte, size), x.at(w.right, n-size)
		x.set(make([]byte, n))
		x.lockAll(func() {
			for past := range warmUps + 1 {
				at := last + past/warmUps
				putErr := errors.Join(x.Put(src, w.right, at), x.Flush(w.right))
				getErr := errors.Join(x.Get(back, w.right, at), x.Flush(w.right))
				if at == last {
					must(errors.Join(putErr, getErr))
					same(back, src)
					clear(back)
				} else {
					refused(putErr, window.ErrRange)
					refused(getErr, window.ErrRange)
				}
			}
		})
		same(back, make([]byte, size))
		same(x.mem, slices.Concat(make([]byte, n-size), from(w.left)))
	}
	x.free()
}

// warmTypes has one type on both sides, whose last element is the window's.
func warmTypes(w *world) {
	const n = 400
	x := open[int64](w, n)
	for _, places := range [][]int{{0, 1, 2}, {0, 7, 14, 21}, {1, 2, 3, 4, 5, 21, 22, 23, 24, 25}, {2, 3, 9, 30}} {
		w.step("elements %v", places)
		typ, span := datatype.IndexedBlock(1, places, datatype.Int64), slices.Max(places)+1
		attrs := []window.Attr{window.OriginType(typ), window.TargetType(typ)}
		from := func(rank, round int) []int64 {
			return series(span, func(i int) int64 { return int64(1 + i + 100*rank + 1000*round) })
		}
		chosen := func(all []int64) []int64 {
			some := make([]int64, span)
			for _, i := range places {
				some[i] = all[i]
			}
			return some
		}
		last, stray := x.at(w.right, n-span), from(w.me, warmUps)
		x.set(make([]int64, n))
		x.lockAll(func() {
			for round := range warmUps {
				src, back := from(w.me, round), make([]int64, span)
				must(errors.Join(x.Put(src, w.right, last, attrs...), x.Flush(w.right)))
				must(errors.Join(x.Get(back, w.right, last, attrs...), x.Flush(w.right)))
				same(back, chosen(src))
				slices.Reverse(attrs)
			}
			for _, move := range []func([]int64, int, int, ...window.Attr) error{x.Put, x.Get} {
				for _, bad := range []int{last + 1, x.at(w.right, n), math.MaxInt, math.MinInt} {
					refused(errors.Join(move(stray, w.right, bad, attrs...), x.Flush(w.right)), window.ErrRange)
				}
				refused(move(stray[:span-1], w.right, last, attrs...), window.ErrRange)
			}
		})
		refused(x.Put(stray, w.right, last, attrs...), window.ErrEpoch)
		same(stray, from(w.me, warmUps))
		same(x.mem, slices.Concat(make([]int64, n-span), chosen(from(w.left, warmUps-1))))
	}
	x.free()
}
