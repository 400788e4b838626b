package conformance

import (
	"slices"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

var epochCases = []testCase{
	{name: "FenceLoop", run: fenceLoop, flavors: mainFlavors},
	{name: "EmptyGroups", run: emptyGroups},
	{name: "StartAwaitsPost", run: startAwaitsPost, ranks: from2, flavors: mainFlavors},
	{name: "ManyOriginsAndTargets", run: manyOriginsAndTargets, flavors: mainFlavors},
	{name: "ExclusiveLock", run: exclusiveLock, flavors: mainFlavors},
	{name: "SharedLocksCoexist", run: sharedLocksCoexist, ranks: from2},
	{name: "OwnLockIsHeld", run: ownLockIsHeld, ranks: pair, flavors: mainFlavors},
	{name: "LocksInOrder", run: locksInOrder, ranks: from3},
	{name: "LockIsFair", run: lockIsFair, ranks: from3},
	{name: "LockAllPassesWriters", run: lockAllPassesWriters, ranks: trio},
	{name: "WaitingLockBlocksNothingElse", run: waitingLockBlocksNothingElse, ranks: pair, flavors: onlyHeap},
	{name: "WithLockQueuesGoroutines", run: withLockQueuesGoroutines, ranks: upTo3},
}

// Only the fences keep a rank's loads, stores and operations from the next epoch's.
func fenceLoop(w *world) {
	const n = 400
	x := open[int64](w, 2*n)
	back := make([]int64, n)
	for round := range w.scaled(24) {
		key, via := 100*round, window.Via(paths[round%3])
		copy(x.mem[n:], numbers(n, key+50+w.me))
		must(x.Fence(window.NoPrecede))
		must(x.Put(numbers(n, key+w.me), w.right, x.at(w.right, 0), via))
		must(x.Get(back, w.left, x.at(w.left, n), via))
		must(x.Fence())
		same(x.mem[:n], numbers(n, key+w.left))
		same(back, numbers(n, key+50+w.left))
	}
	x.free()
}

func emptyGroups(w *world) {
	x := open[int64](w, 1)
	must(x.Post(nil))
	must(x.Start(nil))
	refused(x.PutValue(1, w.right, 0), window.ErrEpoch)
	must(x.Complete())
	must(x.Wait())
	must(x.Post([]int{}))
	equal(got(x.Test()), true)
	x.free()
}

// Origins run ahead without other synchronization, and never reach a target that
// has not posted. Some epochs are empty, and some too large to be sent ahead.
func startAwaitsPost(w *world) {
	lengths := []int{1, 0, 1, 200, 0, 0, 5000}
	x := open[int64](w, slices.Max(lengths)*w.ranks)
	for round := range len(lengths) + w.scaled(60) {
		n := lengths[round%len(lengths)]
		if w.me != 0 {
			must(x.Start([]int{0}))
			must(x.Put(numbers(n, 10*round+w.me), 0, x.at(0, n*(w.me-1)), window.Via(paths[round%3])))
			must(x.Complete())
			continue
		}
		same(x.mem, make([]int64, len(x.mem)))
		must(x.Post(w.everyone()[1:]))
		must(x.Wait())
		for origin := 1; origin < w.ranks; origin++ {
			same(x.mem[n*(origin-1):][:n], numbers(n, 10*round+origin))
		}
		clear(x.mem)
	}
	x.free()
}

func manyOriginsAndTargets(w *world) {
	x := open[int64](w, 1)
	r := w.random(0)
	for range w.scaled(20) {
		var origins, targets []int
		want := x.mem[0]
		for edge := range w.ranks * w.ranks {
			origin, target, used := edge/w.ranks, edge%w.ranks, r.IntN(2) == 0
			if used && target == w.me {
				origins, want = append(origins, origin), want+1<<origin
			}
			if used && origin == w.me {
				targets = append(targets, target)
			}
		}
		must(x.Post(origins, window.NoStore))
		must(x.Start(targets))
		for _, target := range targets {
			must(x.Accumulate([]int64{1 << w.me}, target, x.at(target, 0), datatype.Sum))
		}
		must(x.Complete())
		must(x.Wait())
		equal(x.mem[0], want)
	}
	x.free()
}

// increment adds 1 to a rank's n equal elements, in a way that only a lock makes safe.
func increment(x *win[int64], target, n int, path window.Path) {
	old := readEqual(x, target, n, path)
	must(x.Put(slices.Repeat([]int64{old + 1}, n), target, x.at(target, 0), window.Via(path)))
}

func readEqual(x *win[int64], target, n int, path window.Path) int64 {
	values := make([]int64, n)
	must(x.Get(values, target, x.at(target, 0), window.Via(path)))
	must(x.Flush(target))
	same(values, slices.Repeat(values[:1], n))
	return values[0]
}

func exclusiveLock(w *world) {
	const n = 600
	x := open[int64](w, n)
	rounds := w.scaled(40)
	for round := range rounds {
		path := paths[round%3]
		must(x.Lock(window.Exclusive, 0))
		increment(x, 0, n, path)
		must(x.Unlock(0))
		if round%2 == 0 {
			must(x.WithLock(window.Shared, 0, func() error { readEqual(x, 0, n, path); return nil }))
		} else {
			must(x.LockAll())
			readEqual(x, 0, n, path)
			must(x.UnlockAll())
		}
	}
	w.barrier()
	equal(x.mem[n-1], choose(w, 0, int64(rounds*w.ranks), 0))
	x.free()
}

// hold returns holding the lock, wherever the target is.
func hold(x *win[int64], kind window.LockKind, target int) {
	must(x.Lock(kind, target))
	must(x.Flush(target))
}

func sharedLocksCoexist(w *world) {
	x := open[int64](w, 1)
	lock, unlock := func() error { return x.Lock(window.Shared, 0) }, func() error { return x.Unlock(0) }
	if w.me%3 == 2 {
		lock, unlock = func() error { return x.LockAll() }, x.UnlockAll
	}
	must(lock())
	must(x.Flush(0))
	w.barrier()
	must(unlock())
	x.free()
}

// A rank that has locked itself may load and store at once.
func ownLockIsHeld(w *world) {
	x := open[int64](w, 1)
	rounds := w.scaled(200)
	for range rounds {
		must(x.Lock(window.Exclusive, 0))
		if w.me == 0 {
			x.mem[0]++
		} else {
			increment(x, 0, 1, window.Auto)
		}
		must(x.Unlock(0))
	}
	w.barrier()
	equal(x.mem[0], choose(w, 0, int64(rounds*w.ranks), 0))
	x.free()
}

// Ranks that lock in one order cannot deadlock, whichever target they use first.
func locksInOrder(w *world) {
	x := open[int64](w, 1)
	targets, rounds := []int{0, w.ranks - 1}, w.scaled(30)
	for round := range rounds {
		for _, target := range targets {
			must(x.Lock(window.Exclusive, target))
		}
		for i := range targets {
			increment(x, targets[(i+round+w.me)%2], 1, window.Auto)
		}
		for _, target := range targets {
			must(x.Unlock(target))
		}
	}
	w.barrier()
	if slices.Contains(targets, w.me) {
		equal(x.mem[0], int64(rounds*w.ranks))
	}
	x.free()
}

// queueUp has rank 0 take its own lock, and then ranks 1 to last ask for it, each
// once the one before is known to wait. Rank 0 calls meanwhile before it unlocks.
func queueUp(w *world, x *win[int64], held window.LockKind, last int, ask, meanwhile func()) {
	// A claim that waits is counted by its origin on a node, and else by its target.
	contended := &w.engine().Stats.Window("").LocksContended
	seen := contended.Load()
	awaitClaim := func() { w.until(func() bool { return contended.Load() > seen }); seen++ }
	if w.me == 0 {
		hold(x, held, 0)
	}
	w.barrier()
	switch {
	case w.me == 0:
		for rank := 1; rank <= last; rank++ {
			if w.tell(rank); w.Transport(rank) == "shm" {
				w.hear(rank)
			} else {
				awaitClaim()
			}
		}
		meanwhile()
		must(x.Unlock(0))
	case w.me <= last:
		w.hear(0)
		w.together(2, func(i int) {
			if i == 0 {
				ask()
			} else if w.Transport(0) == "shm" {
				awaitClaim()
				w.tell(0)
			}
		})
	}
}

// Writers and readers alternate, so the order of the grants is that of the tickets.
// When rank 0 is a reader, later readers must still queue behind the first writer.
func lockIsFair(w *world) {
	for _, held := range []window.LockKind{window.Exclusive, window.Shared} {
		x := open[int64](w, 1)
		queueUp(w, x, held, w.ranks-1, func() {
			must(x.Lock([]window.LockKind{window.Shared, window.Exclusive}[w.me%2], 0))
			equal(got(x.FetchAndOp(1, 0, 0, datatype.Sum)), int64(w.me-1))
			must(x.Unlock(0))
		}, func() { equal(got(x.FetchAndOp(0, 0, 0, datatype.NoOp)), 0) })
		x.free()
	}
}

func lockAllPassesWriters(w *world) {
	x := open[int64](w, 1)
	queueUp(w, x, window.Shared, 1, func() {
		must(x.Lock(window.Exclusive, 0))
		equal(got(x.GetValue(0, 0)), 1)
		must(x.Unlock(0))
	}, func() { w.tell(2); w.hear(2) })
	if w.me == 2 {
		w.hear(0)
		must(x.LockAll())
		must(x.PutValue(1, 0, 0))
		must(x.UnlockAll())
		w.tell(0)
	}
	x.free()
}

// While a lock's operations wait, the same two ranks still use another window.
func waitingLockBlocksNothingElse(w *world) {
	const n = 100000
	x, other := open[int64](w, n), open[int64](w, n)
	holder := w.ranks - 1
	for _, length := range []int{1, n} {
		switch w.me {
		case holder:
			hold(x, window.Exclusive, holder)
			clear(x.mem)
			w.tell(0)
			must(other.WaitNotify(w.Context(), 0, 3))
			equal(x.mem[0], 0)
			must(x.Unlock(holder))
		case 0:
			w.hear(holder)
			w.together(2, func(i int) {
				y := []*win[int64]{x, other}[i]
				must(y.Lock(window.Exclusive, holder))
				for _, path := range paths {
					must(y.Put(numbers(length, 0), holder, 0, window.Via(path), window.Notify(0)))
					must(y.Flush(holder))
				}
				must(y.Unlock(holder))
			})
		}
		w.barrier()
	}
	x.free()
	other.free()
}

func withLockQueuesGoroutines(w *world) {
	const routines = 8
	x := open[int64](w, 1)
	rounds := w.scaled(10)
	w.together(routines, func(i int) {
		for round := range rounds * w.ranks {
			target := (round + i) % w.ranks
			must(x.WithLock(window.Exclusive, target, func() error { increment(x, target, 1, window.Auto); return nil }))
		}
	})
	w.barrier()
	equal(x.mem[0], int64(routines*rounds*w.ranks))
	x.free()
}
