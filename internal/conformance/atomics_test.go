package conformance

import (
	"encoding/binary"
	"slices"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/window"
)

var atomicCases = []testCase{
	{name: "Tickets", run: func(w *world) { tickets(w) }, flavors: everyFlavor},
	{name: "MixedAccumulates", run: mixedAccumulates, ranks: from2, flavors: mainFlavors},
	{name: "OwnerSubtractsAndAdds", run: ownerSubtractsAndAdds, ranks: []int{2, 3}, flavors: mainFlavors},
	{name: "OddOffset", run: oddOffset, flavors: mainFlavors},
	{name: "ElementsAreNotTorn", run: elementsAreNotTorn, ranks: []int{2, 3}, flavors: []flavor{allocated, heap}},
	{name: "AccumulatesAreOrdered", run: accumulatesAreOrdered, ranks: upTo2, flavors: mainFlavors},
	{name: "NICAtomics", run: nicAtomics, flavors: mainFlavors},
}

// No old value is returned twice, whoever asks and by whichever call.
func tickets(w *world, opts ...window.Option) {
	x := open[int64](w, 1, opts...)
	n, at := 3*w.scaled(30), x.at(0, 0)
	mine := make([]int64, n)
	x.lockAll(func() {
		for i := 0; i < n; i += 3 {
			must(x.GetAccumulate([]int64{1}, mine[i:i+1], 0, at, datatype.Sum))
			mine[i+1] = got(x.FetchAndOp(1, 0, at, datatype.Sum))
			for old := mine[i+1] + 1; ; {
				mine[i+2] = old
				if old = got(x.CompareAndSwap(old, old+1, 0, at)); old == mine[i+2] {
					break
				}
			}
		}
	})
	equal(slices.IsSorted(mine), true)
	all := got(comm.Allgather(w.Comm, mine))
	slices.Sort(all)
	same(all, series(n*w.ranks, func(i int) int64 { return int64(i) }))
	x.free()
}

// Vector, strided and single-word updates of the same elements lose nothing. Each
// rank goes on until all have done their share, so that they do overlap in time.
func mixedAccumulates(w *world) {
	const n = 1024
	x := open[int64](w, n+1)
	ones, result := slices.Repeat([]int64{1}, n), make([]int64, n)
	evens := window.TargetType(datatype.Vector(n/2, 1, 2, datatype.Int64))
	added := make([]int64, n)
	at, share := x.at(0, 0), w.scaled(60)
	if w.oneNode() && w.flavor == allocated && !w.check && !raceDetector {
		share *= 100
	}
	x.lockAll(func() {
		must(x.Accumulate(ones, 0, at, datatype.Sum))
		whole := 1
		for round := 0; round <= share || got(x.FetchAndOp(0, 0, at+n, datatype.NoOp)) < int64(w.ranks); round++ {
			if round == share {
				must(x.Accumulate(ones[:1], 0, at+n, datatype.Sum))
			}
			switch i := round * 7 % n; (round + w.me) % 4 {
			case 0:
				must(x.Accumulate(ones, 0, at, datatype.Sum))
				whole++
			case 1:
				must(x.GetAccumulate(ones, result, 0, at, datatype.Sum))
				must(x.FlushLocal(0))
				whole++
			case 2:
				must(x.Accumulate(ones[:n/2], 0, at, datatype.Sum, evens))
				must(x.Accumulate(ones[:n/2], 0, at+1, datatype.Sum, evens))
				must(x.Accumulate(ones, 0, at, datatype.Max)) // no element is below 1, so it stores what it loads
				whole++
			default:
				old := got(x.FetchAndOp(1, 0, at+i, datatype.Sum))
				if added[i]++; got(x.CompareAndSwap(old+1, old+2, 0, at+i)) == old+1 {
					added[i]++
				}
			}
		}
		for i := range added {
			added[i] += int64(whole)
		}
	})
	must(comm.Allreduce(w.Comm, added, datatype.Sum))
	if w.me == 0 {
		same(x.mem[:n], added)
	}
	x.free()
}

func ownerSubtractsAndAdds(w *world) {
	x := open[int64](w, 1)
	adds, at := w.scaled(1000), x.at(0, 0)
	want := int64(adds * (w.ranks - 1))
	x.lockAll(func() {
		for w.me == 0 && !got(x.TestNotify(0, w.ranks-1)) {
			got(x.FetchAndOp(-1, 0, at, datatype.Sum))
			got(x.FetchAndOp(1, 0, at, datatype.Sum))
		}
		if w.me != 0 {
			for range adds {
				must(x.Accumulate([]int64{1}, 0, at, datatype.Sum))
			}
			must(x.PutNotify(nil, 0, at, 0))
		}
	})
	equal(x.mem[0], choose(w, 0, want, 0))
	x.free()
}

// Words at odd offsets of a byte window straddle cache lines, pages and stripes.
func oddOffset(w *world) {
	const n, step = 20000, 0x01010101
	x := open[byte](w, 8*n+4)
	src := make([]byte, 8*n+1)[1:]
	for i := range n {
		binary.NativeEndian.PutUint64(src[8*i:], step)
	}
	as := func(count int) []window.Attr {
		t := datatype.Contiguous(count, datatype.Int64)
		return []window.Attr{window.OriginType(t), window.TargetType(t)}
	}
	rounds := w.scaled(4)
	x.lockAll(func() {
		for range rounds {
			must(x.Accumulate(src, 0, x.at(0, 3), datatype.Sum, as(n-1)...))
			must(x.Accumulate(src, 0, x.at(0, 3+8*(n-1)), datatype.Sum, as(1)...))
		}
	})
	if w.me == 0 {
		sum := binary.NativeEndian.AppendUint64(nil, uint64(step*rounds*w.ranks))
		same(x.mem, slices.Concat([]byte{0, 0, 0}, slices.Repeat(sum, n), []byte{0}))
	}
	x.free()
}

// A tagged has a packed size that divides no frame.
type tagged struct {
	Tag   int8
	Value uint64
}

// Every byte of a Value is written equal, so an atomic read finds them equal.
func elementsAreNotTorn(w *world) {
	const n, everyByte = 20000, 0x0101010101010101
	x := open[tagged](w, n)
	result := make([]tagged, n)
	typed := window.TargetType(datatype.Contiguous(n, datatype.Of[tagged]()))
	x.lockAll(func() {
		for round := range 2 * w.scaled(8) {
			attr := []window.Attr{{}, typed}[round%2]
			src := slices.Repeat([]tagged{{Value: uint64(round*w.ranks+w.me) * everyByte}}, n)
			must(x.GetAccumulate(src, result, 0, 0, datatype.Replace, attr))
			must(x.Flush(0))
			for i, e := range result {
				if e.Value%everyByte != 0 {
					fail("element %d was read as %#x in round %d", i, e.Value, round)
				}
			}
		}
	})
	x.free()
}

// Operators that do not commute, in sizes that travel differently, with no flush.
func accumulatesAreOrdered(w *world) {
	const n = 20000
	x := open[int64](w, n)
	model, at := make([]int64, n), x.at(w.right, 0)
	var results, wants [][]int64
	r := w.random(0)
	x.lockAll(func() {
		for range w.scaled(60) {
			length := []int{1, 1, 2, 200, 200, n}[r.IntN(6)]
			op := []datatype.Op{datatype.Replace, datatype.Sum, datatype.Prod, datatype.BXor}[r.IntN(4)]
			src := slices.Repeat([]int64{r.Int64() | 1}, length)
			switch r.IntN(4) {
			case 0:
				results, wants = append(results, make([]int64, length)), append(wants, slices.Clone(model[:length]))
				must(x.GetAccumulate(src, results[len(results)-1], w.right, at, op))
			case 1:
				equal(got(x.CompareAndSwap(model[0], model[0]+1, w.right, at)), model[0])
				model[0]++
				fallthrough
			default:
				must(x.Accumulate(src, w.right, at, op))
			}
			reduce(model, src, op)
		}
	})
	for i := range results {
		same(results[i], wants[i])
	}
	same(x.mem, model)
	x.free()
}

func nicAtomics(w *world) {
	tickets(w, window.NICAtomics())

	const n = 40
	x := open[int64](w, 2*n, window.NICAtomics())
	onDevice := w.hasVerbs() && w.flavor != dynamic
	equal(x.Info().NICAtomics, onDevice)
	ones, at := slices.Repeat([]int64{1}, n), x.at(w.right, 0)
	halves := got(window.View[int32](x.Win))
	before := traffic(w, stats.Inject, stats.Accumulate)
	for round, e := range epochs[:max(w.scaled(len(epochs)), 5)] {
		w.step("%s", e.name)
		e.around(w, x.Win, func() {
			must(x.Accumulate(ones, w.right, at, datatype.Sum))
			must(x.Put(numbers(n, round), w.right, at+n, window.Notify(0)))
			refused(x.Accumulate(ones, w.right, at, datatype.Max), window.ErrOp)
			refused(x.Accumulate(ones[:2], w.right, at, datatype.Sum, window.TargetType(datatype.Vector(2, 1, 2, datatype.Int64))), window.ErrOp)
			refused(errorOf(halves.FetchAndOp(1, w.right, 2*at, datatype.Sum)), window.ErrOp)
			must(x.WaitNotify(w.Context(), 0, 1))
			same(x.mem, slices.Concat(slices.Repeat([]int64{int64(2*round + 1)}, n), numbers(n, round)))
		})
		w.barrier()
		e.around(w, x.Win, func() { must(x.Accumulate(ones, w.right, at, datatype.Sum)) })
		same(x.mem[:n], slices.Repeat([]int64{int64(2*round + 2)}, n))
		w.barrier()
	}
	equal(traffic(w, stats.Inject, stats.Accumulate) > before, onDevice)
	x.free()
}
