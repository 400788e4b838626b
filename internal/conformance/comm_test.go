package conformance

import (
	"slices"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

var commCases = []testCase{
	{name: "Routes", run: routes},
	{name: "Barrier", run: barrierHoldsAll, ranks: from2},
	{name: "Bcast", run: bcast},
	{name: "Allreduce", run: allreduce},
	{name: "Allgather", run: allgather},
	{name: "Alltoall", run: alltoall},
	{name: "SendRecv", run: sendRecv},
	{name: "Split", run: split},
	{name: "Dup", run: dup},
	{name: "CollectiveFailsEverywhere", run: collectiveFailsEverywhere},
	{name: "CollectivesMismatch", run: collectivesMismatch, ranks: from2},
}

// messageSizes lie around a frame and the longest message that is sent unasked.
func messageSizes(w *world) []int {
	return []int{0, 1, 1001, 64 << 10, 64<<10 + 1, w.scaled(1<<20) + 3}
}

// The other cases mean little unless the configuration is what it claims to be.
func routes(w *world) {
	node := func(rank int) int { return rank * max(w.nodes, 1) / w.ranks }
	network := "tcp"
	if w.hasVerbs() {
		network = "verbs"
	}
	var near []int
	for rank := range w.ranks {
		want := network
		if rank == w.me {
			want = "self"
		} else if w.transports != network && node(rank) == node(w.me) {
			want = "shm"
		}
		if equal(w.Transport(rank), want); want != network {
			near = append(near, rank)
		}
	}
	equal(w.engine().Settings.Check, w.check)
	part := got(w.SplitShared())
	same(got(comm.Allgather(part, []int{w.me})), near)
	must(part.Close())
}

func barrierHoldsAll(w *world) {
	x := open[int64](w, 1)
	x.lockAll(func() {
		for round := range w.scaled(20) {
			got(x.FetchAndOp(1, 0, 0, datatype.Sum))
			w.barrier()
			equal(got(x.FetchAndOp(0, 0, 0, datatype.NoOp)), int64((round+1)*w.ranks))
			w.barrier()
		}
	})
	x.free()
}

func bcast(w *world) {
	for i, n := range messageSizes(w) {
		root := i % w.ranks
		buf := noise(n, w.me)
		must(comm.Bcast(w.Comm, buf, root))
		same(buf, noise(n, root))
	}
	buf := []int{w.me}
	must(comm.Bcast(w.Comm, buf, comm.NoRank))
	equal(buf[0], w.me)
}

func allreduce(w *world) {
	for _, n := range []int{0, 1, 7, 4095, 4096, 40001} {
		buf := series(n, func(i int) int64 { return int64(i * (w.me + 1)) })
		must(comm.Allreduce(w.Comm, buf, datatype.Sum))
		same(buf, series(n, func(i int) int64 { return int64(i * w.ranks * (w.ranks + 1) / 2) }))

		type loc = datatype.Loc[float64]
		pairs := series(n/4, func(i int) loc { return loc{Value: float64((i + w.me) % w.ranks), Index: int32(w.me)} })
		must(comm.Allreduce(w.Comm, pairs, datatype.MinLoc))
		same(pairs, series(n/4, func(i int) loc { return loc{Index: int32((w.ranks - i%w.ranks) % w.ranks)} }))
	}
	// Rounding depends on the order, and yet every rank must get the same bits.
	inexact := []float64{0.1 * float64(w.me*w.me+1)}
	must(comm.Allreduce(w.Comm, inexact, datatype.Sum))
	same(got(comm.Allgather(w.Comm, inexact)), slices.Repeat(inexact, w.ranks))

	refused(comm.Allreduce(w.Comm, inexact, datatype.BOr), window.ErrOp)
	refused(comm.Allreduce(w.Comm, inexact, datatype.Replace), window.ErrOp)
}

func allgather(w *world) {
	for _, unit := range []int{0, 1, 333, 9000} {
		part := func(rank int) []int64 { return numbers(rank%3*unit+unit%2, rank) }
		same(got(comm.Allgather(w.Comm, part(w.me))), slices.Concat(series(w.ranks, part)...))
	}
}

func alltoall(w *world) {
	for _, n := range []int{0, 1, 333, 64<<10 + 1} {
		send := slices.Concat(series(w.ranks, func(to int) []byte { return noise(n, w.me*w.ranks+to) })...)
		want := slices.Concat(series(w.ranks, func(from int) []byte { return noise(n, from*w.ranks+w.me) })...)
		recv := make([]byte, len(send))
		must(comm.Alltoall(w.Comm, send, recv))
		same(recv, want)
		must(comm.Alltoall(w.Comm, send, send))
		same(send, want)
	}
}

func sendRecv(w *world) {
	for _, n := range messageSizes(w) {
		buf := make([]byte, n+5)
		w.together(2, func(i int) {
			if i == 0 {
				must(comm.Send(w.Comm, noise(n, w.me), w.right, 7))
			} else {
				equal(got(comm.Recv(w.Comm, buf, w.left, 7)), n)
			}
		})
		same(buf, append(noise(n, w.left), 0, 0, 0, 0, 0))
	}

	w.step("eager messages keep their order within a tag")
	const eager = 64 << 10 / 8
	for i := range 6 {
		must(comm.Send(w.Comm, numbers(eager, i), w.right, i%2))
	}
	w.barrier()
	buf := make([]int64, eager)
	refused(errorOf(comm.Recv(w.Comm, buf[1:], w.left, 1)), comm.ErrRange)
	for _, i := range []int{1, 3, 0, 5, 2, 4} {
		got(comm.Recv(w.Comm, buf, w.left, i%2))
		same(buf, numbers(eager, i))
	}

	w.step("bad arguments")
	must(comm.Send(w.Comm, buf, comm.NoRank, 0))
	equal(got(comm.Recv(w.Comm, buf, comm.NoRank, 0)), 0)
	refused(comm.Send(w.Comm, buf, -1, 0), comm.ErrRank)
	refused(errorOf(comm.Recv(w.Comm, buf, w.ranks, 0)), comm.ErrRank)
	refused(comm.Send(w.Comm, buf, w.right, -1), comm.ErrRange)
	refused(comm.Send(w.Comm, []*int{nil}, w.right, 0), window.ErrType)
}

func split(w *world) {
	half := got(w.Split(w.me%2, -w.me))
	want := slices.DeleteFunc(w.everyone(), func(rank int) bool { return rank%2 != w.me%2 })
	slices.Reverse(want)
	same(got(comm.Allgather(half, []int{w.me})), want)
	equal(half.Rank(), slices.Index(want, w.me))

	rest := got(half.Split(min(half.Rank(), 1)-1, 0))
	if equal(rest == nil, half.Rank() == 0); rest != nil {
		same(got(comm.Allgather(rest, []int{w.me})), want[1:])
		must(rest.Close())
	}
	must(half.Close())
	refused(half.Barrier(), comm.ErrFreed)
	refused(half.Close(), comm.ErrFreed)
	refused(errorOf(window.Allocate[int](half, 1)), comm.ErrFreed)
}

func dup(w *world) {
	copies := series(3, func(int) *comm.Comm { return got(w.Dup()) })
	for i, c := range copies {
		equal(c.Rank(), w.me)
		must(comm.Send(c, []int{i}, w.right, 0))
	}
	w.together(len(copies), func(i int) {
		for round := range w.scaled(10) {
			equal(w.on(copies[i]).sum(i+round), (i+round)*w.ranks)
		}
		buf := []int{-1}
		got(comm.Recv(copies[i], buf, w.left, 0))
		equal(buf[0], i)
		must(copies[i].Close())
	})
}

// choose gives one rank another value than the rest.
func choose[T any](w *world, rank int, its, others T) T {
	if w.me == rank {
		return its
	}
	return others
}

func collectiveFailsEverywhere(w *world) {
	for _, culprit := range []int{0, w.ranks - 1} {
		buf := []int{w.me}
		refused(comm.Bcast(w.Comm, buf, choose(w, culprit, w.ranks, 0)), comm.ErrRank)
		refused(comm.Allreduce(w.Comm, buf, choose(w, culprit, datatype.MaxLoc, datatype.Sum)), window.ErrOp)
		equal(buf[0], w.me)
		refused(comm.Alltoall(w.Comm, make([]int, w.ranks), make([]int, choose(w, culprit, 0, w.ranks))), comm.ErrRange)
		refused(errorOf(window.Allocate[int](w.Comm, choose(w, culprit, -1, 1))), window.ErrRange)
		refused(errorOf(window.Allocate[int](w.Comm, choose(w, culprit, 1<<60, 1))), window.ErrNoMemory)
		refused(errorOf(window.Create(w.Comm, buf, window.Notifications(choose(w, culprit, -1, 1)))), window.ErrRange)

		x := open[int](w, 1)
		if w.me == culprit {
			must(x.LockAll())
		}
		refused(x.Fence(), window.ErrEpoch, "LockAll")
		if w.me == culprit {
			must(x.UnlockAll())
		}
		refused(x.Fence(choose(w, culprit, window.NoCheck, 0)), window.ErrEpoch, "NoCheck")
		x.free()
	}
	refused(errorOf(window.Allocate[*int](w.Comm, 1)), window.ErrType)
}

func collectivesMismatch(w *world) {
	x, y := open[int64](w, 1), open[int64](w, 1)
	buf := []int64{int64(w.me), 0}
	calls := []struct {
		name string
		call func() error
	}{
		{"Barrier", w.Barrier},
		{"Free", x.Free},
		{"Free of another window", y.Free},
		{"Fence", func() error { return x.Fence() }},
		{"Fence of another window", func() error { return y.Fence() }},
		{"Bcast", func() error { return comm.Bcast(w.Comm, buf, 0) }},
		{"Bcast from another root", func() error { return comm.Bcast(w.Comm, buf, 1) }},
		{"Bcast of another length", func() error { return comm.Bcast(w.Comm, buf[:1], 0) }},
		{"Allreduce", func() error { return comm.Allreduce(w.Comm, buf, datatype.Sum) }},
		{"Allreduce by another operator", func() error { return comm.Allreduce(w.Comm, buf, datatype.Max) }},
		{"Dup", func() error { return errorOf(w.Dup()) }},
		{"Allocate", func() error { return errorOf(window.Allocate[int64](w.Comm, 1)) }},
		{"Allocate with NoLocks", func() error { return errorOf(window.Allocate[int64](w.Comm, 1, window.NoLocks())) }},
		{"Create", func() error { return errorOf(window.Create(w.Comm, buf)) }},
	}
	for i, odd := range calls {
		for j, usual := range calls[:i] {
			// Large worlds take the pairs among the first four, and of neighbours.
			if w.thorough() || i < 4 || j == i-1 {
				w.step("%s meets %s", odd.name, usual.name)
				refused(choose(w, (i+j)%w.ranks, odd, usual).call(), comm.ErrMismatch)
			}
		}
	}
	w.step("afterwards")
	same(buf, []int64{int64(w.me), 0})
	x.lockAll(func() { must(x.PutValue(5, w.right, 0)) })
	equal(x.mem[0], 5)
	x.free()
	y.free()
}
