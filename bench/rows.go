package bench

import (
	"fmt"
	"io"
	"iter"
	"slices"
	"time"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

// The rows here are those of peers/rows.c, with the same keys, loops and arithmetic.

// burstLength is the number of messages in an iteration of a bandwidth test.
const burstLength = 64

// All measures the scoreboard's rows whose key, "test,window,sync,bytes", holds only.
// It needs two ranks.
func All(c *comm.Comm, out io.Writer, t Timer, only string, csv bool) error {
	if err := needTwo(c); err != nil {
		return err
	}
	return printRows(c, out, t, slices.Concat(osuRows(), layoutRows(), patternRows()), only, csv)
}

// spacedBurst leaves gaps between small messages, so that they cannot be merged into one.
func spacedBurst(e effect, size int) operation[byte] {
	if size <= 512 {
		return burst(e, burstLength, size, 2*size)
	}
	return burst(e, burstLength, size, size)
}

func osuRows() (rows []row) {
	for _, f := range flavors {
		for _, n := range []int{8, 512, 8192, 65536, 1 << 20} {
			rows = append(rows,
				syncedRow("put_latency", f, Flush, n, put[byte](n), 1),
				syncedRow("get_latency", f, Flush, n, get[byte](n), 1),
				syncedRow("acc_latency", f, Flush, n, accumulate[float64](n), 1),
				syncedRow("get_acc_latency", f, Flush, n, getAccumulate[float64](n), 1),
				syncedRow("put_bw", f, Flush, n, spacedBurst(stores, n), burstLength),
				syncedRow("get_bw", f, Flush, n, spacedBurst(loads, n), burstLength))
		}
		rows = append(rows,
			syncedRow("fop_latency", f, Flush, 8, fetchAndAdd[int64](), 1),
			syncedRow("cas_latency", f, Flush, 8, compareAndSwap[int64](), 1))
		for _, s := range syncs[1:] {
			rows = append(rows,
				syncedRow("put_latency", f, s, 8, put[byte](8), 1),
				syncedRow("get_latency", f, s, 8, get[byte](8), 1))
		}
		for _, n := range []int{8, 65536} {
			o := spacedBurst(stores, n)
			rows = append(rows, loopRow("put_bibw", f, PSCW, n, o, 2*burstLength, func(p *pair[byte]) loop {
				op := o.bind(p)
				return func(n int) (time.Duration, error) { return p.posted(op, n, true) }
			}))
		}
	}
	return rows
}

// strided is count blocks of float64s, stride elements apart.
func strided(name string, count, blockLen, stride int, packed bool) layout {
	return layout{name, datatype.Vector(count, blockLen, stride, datatype.Float64), blocks(0, count, 8*blockLen, 8*stride), packed}
}

// nested repeats segments count times, pitch bytes apart.
func nested(count, pitch int, segments iter.Seq[segment]) iter.Seq[segment] {
	return func(yield func(segment) bool) {
		for i := range count {
			for s := range segments {
				if !yield(segment{s.origin + i*pitch, s.target + i*pitch, s.size}) {
					return
				}
			}
		}
	}
}

// face is part of a grid of 64³ float64s that has a halo of one.
func face(name string, nz, ny, nx int) layout {
	const edge = 66
	t := datatype.Subarray([]int{edge, edge, edge}, []int{nz, ny, nx}, []int{1, 1, 1}, datatype.RowMajor, datatype.Float64)
	return layout{name, t, nested(nz, 8*edge*edge, blocks(8*(edge*edge+edge+1), ny, 8*nx, 8*edge)), false}
}

// irregular returns n rising indices with gaps of 1 to 8.
func irregular(n int) []int {
	indices := make([]int, n)
	for i := range n - 1 {
		indices[i+1] = indices[i] + 1 + int(uint32(i)*2654435761>>29)
	}
	return indices
}

// atoms is xyz triples with irregular gaps.
func atoms(n int) layout {
	disps, segments := make([]int, n), make([]segment, n)
	for i, atom := range irregular(n) {
		disps[i], segments[i] = 3*atom, segment{24 * atom, 24 * atom, 24}
	}
	return layout{"atoms", datatype.IndexedBlock(3, disps, datatype.Float64), slices.Values(segments), true}
}

// particles is three float64s and an int32 out of each 64-byte record.
func particles(n int) layout {
	fields := datatype.Struct([]int{3, 1}, []int{0, 48}, []*datatype.Type{datatype.Float64, datatype.Int32})
	record := slices.Values([]segment{{0, 0, 24}, {48, 48, 4}})
	return layout{"particles", datatype.Contiguous(n, datatype.Resized(fields, 0, 64)), nested(n, 64, record), false}
}

func layoutRows() (rows []row) {
	for _, l := range []layout{
		strided("short_column", 16, 1, 100, false),
		strided("column", 2048, 1, 100, false),
		strided("patch", 64, 64, 1000, true),
		strided("slabs", 8, 8192, 10000, false),
		face("face_x", 64, 64, 1),
		face("face_y", 64, 1, 64),
		atoms(2048),
		particles(2048),
	} {
		for _, f := range []Flavor{Allocate, Create} {
			rows = append(rows,
				syncedRow("put_"+l.name, f, Flush, l.typ.Size(), typed(stores, l), 1),
				syncedRow("get_"+l.name, f, Flush, l.typ.Size(), typed(loads, l), 1))
			if l.typ.Kind() != datatype.Mixed {
				rows = append(rows, syncedRow("acc_"+l.name, f, Flush, l.typ.Size(), typed(adds, l), 1))
			}
		}
	}
	return rows
}

func patternRows() []row {
	return []row{
		notifyRow(Allocate, 8),
		notifyRow(Allocate, 8192),
		{key: rowKey("contended_lock", Allocate, Lock, 8), run: contendedLock},
		busyRow("busy_target_fop", fetchAndAdd[int64]()),
		busyRow("busy_target_acc", accumulate[float64](8192)),
		lifetimeRow(Allocate, 65536),
		lifetimeRow(Create, 65536),
	}
}

func notifyRow(flavor Flavor, size int) row {
	return loopRow("notify", flavor, LockAll, size, put[byte](size), 2, func(p *pair[byte]) loop { return notified(p, size) })
}

func contendedLock(c *comm.Comm, t Timer) (float64, error) {
	p, err := openPair[int64](c, Allocate, 8, stores)
	if err != nil {
		return 0, err
	}
	ns, err := t.time(c, 1, contended(p), 2)
	if err != nil {
		return 0, err
	}
	if c.Rank() == target && p.base[0] != int64(2*p.issued) {
		return 0, fmt.Errorf("wrong data: the counter is %d after %d increments", p.base[0], 2*p.issued)
	}
	return ns, p.close()
}

// busyRow times one lock, operation and unlock while the target computes.
func busyRow[T number](test string, o operation[T]) row {
	return row{key: rowKey(test, Create, Lock, o.span), run: func(c *comm.Comm, t Timer) (float64, error) {
		busy := t.Batch * 50 / 8 // 50 ms by default
		return loopRow(test, Create, Lock, o.span, o, 1, func(p *pair[T]) loop {
			return busyTarget(c.Rank(), busy, p.synced(Lock, o.bind(p)))
		}).run(c, Timer{Batches: t.Batches})
	}}
}

func lifetimeRow(flavor Flavor, size int) row {
	return loopRow("window_lifetime", flavor, Fence, size, put[byte](size), 1, func(p *pair[byte]) loop {
		return repeat(func() error {
			win, err := newWindow(p.c, flavor, p.buf)
			if err != nil {
				return err
			}
			if len(win.Local()) != size {
				return fmt.Errorf("the window has %d bytes, want %d", len(win.Local()), size)
			}
			return win.Free()
		})
	})
}

// newWindow creates a window over mem, or allocates one as long.
func newWindow[T any](c *comm.Comm, flavor Flavor, mem []T) (*window.Win[T], error) {
	if flavor == Allocate {
		return window.Allocate[T](c, len(mem))
	}
	return window.Create(c, mem)
}
