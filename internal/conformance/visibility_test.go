package conformance

import (
	"context"
	"slices"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

var visibilityCases = []testCase{
	{name: "StoreBuffering", run: storeBuffering, ranks: pair, flavors: mainFlavors, only: func(setup) bool {
		return !raceDetector // its puts and gets race by design
	}},
	{name: "ThirdRankSees", run: thirdRankSees, ranks: trio, flavors: mainFlavors},
	{name: "OutsiderSeesFence", run: outsiderSeesFence, ranks: trio, flavors: onlyHeap},
	{name: "NotificationFollowsData", run: notificationFollowsData, ranks: pair, flavors: mainFlavors},
	{name: "NotificationFollowsRead", run: notificationFollowsRead, ranks: pair, flavors: mainFlavors},
	{name: "NotificationsCount", run: notificationsCount, flavors: mainFlavors},
	{name: "CancelledWaitTakesNothing", run: cancelledWaitTakesNothing, ranks: upTo2},
}

// Two ranks each raise a row of flags at the other, and after each flush look how
// far the other has got. If neither of two flushed flags was seen by the rank that
// raised the other, a put was still in a store buffer or an adapter.
func storeBuffering(w *world) {
	last := w.ranks - 1
	steps, rounds := w.scaled(100), 2
	if w.oneNode() && (!w.processes || w.flavor == allocated) && w.flavor != dynamic && !w.check {
		steps, rounds = w.scaled(20000), 40
	}
	x := open[byte](w, steps+1)
	for range rounds {
		var unseen []int // the other's first flag that was down, after each of mine
		x.set(make([]byte, steps))
		x.lockAll(func() {
			if w.me != 0 && w.me != last {
				return
			}
			other, next := last-w.me, 0
			unseen = make([]int, steps)
			for i := range steps {
				must(x.PutValue(1, other, x.at(other, i)))
				must(x.Flush(other))
				for got(x.GetValue(w.me, x.at(w.me, next))) != 0 {
					next++
				}
				unseen[i] = next
			}
		})
		both := got(comm.Allgather(w.Comm, unseen))
		for i, j := range both[:steps] {
			if j < steps && both[steps+j] <= i {
				fail("rank 0 flushed flag %d and missed flag %d, whose origin flushed it and missed flag %d", i, j, both[steps+j])
			}
		}
	}
	x.free()
}

// The origin tells a third rank, which reaches the target by another link.
func thirdRankSees(w *world) {
	const n = 30000
	x := open[int64](w, n)
	type completion struct {
		name            string
		open, end, idle func(target int) error
	}
	lock := func(target int) error { return x.Lock(window.Shared, target) }
	lockAll, unlockAll := func(int) error { return x.LockAll() }, func(int) error { return x.UnlockAll() }
	nothing := func(int) error { return nil }
	completions := []completion{
		{"Flush", lock, x.Flush, x.Unlock},
		{"Unlock", lock, x.Unlock, nothing},
		{"FlushAll", lockAll, func(int) error { return x.FlushAll() }, unlockAll},
		{"UnlockAll", lockAll, unlockAll, nothing},
	}
	for round := range 36 {
		c, length := completions[round%4], []int{1, 300, n}[round/4%3]
		origin, path := round/12, paths[(round+round/12)%3]
		target, witness := (origin+2)%3, (origin+1)%3
		w.step("%s of %d elements by %v, from rank %d", c.name, length, path, origin)
		want := numbers(length, round)
		switch w.me {
		case origin:
			must(c.open(target))
			if round%5 == 4 {
				must(x.Accumulate(want, target, x.at(target, 0), datatype.Replace))
			} else {
				must(x.Put(want, target, x.at(target, 0), window.Via(path)))
			}
			must(c.end(target))
			w.tell(witness)
			w.hear(witness)
			must(c.idle(target))
		case witness:
			must(x.Lock(window.Shared, target, window.NoCheck))
			w.hear(origin)
			equal(got(x.GetValue(target, x.at(target, length-1))), want[length-1])
			must(x.Unlock(target))
			w.tell(origin)
		}
		w.barrier()
	}
	x.free()
}

// A fence between two ranks makes data visible to one that is no part of it.
func outsiderSeesFence(w *world) {
	const n, origin, witness, target = 30000, 0, 1, 2
	x := open[int64](w, n)
	var inner *window.Win[int64]
	two := got(w.Split(choose(w, witness, -1, 0), 0))
	if two != nil {
		inner = got(window.Create(two, x.mem))
	}
	x.lockAll(func() {
		for round := range w.scaled(30) {
			want := numbers(n, round)
			if w.me == witness {
				w.hear(origin)
				equal(got(x.GetValue(target, n-1)), want[n-1])
			} else {
				fenced(0, 0)(w, inner, func() { must(inner.Put(choose(w, origin, want, nil), 1, 0, window.Via(paths[round%3]))) })
			}
			if w.me == origin {
				w.tell(witness)
			}
			w.barrier()
		}
	})
	if two != nil {
		must(inner.Free())
		must(two.Close())
	}
	x.free()
}

// Every form's notification follows its own data, and earlier puts and accumulates
// that went by any path. Nothing is flushed, and the target never calls Sync.
func notificationFollowsData(w *world) {
	const n, data, ack = 9000, 0, 1
	x := open[int64](w, 3*n+1)
	target := w.ranks - 1
	x.lockAll(func() {
		for round := range max(w.scaled(9*(len(forms)+2)), 18) {
			length, path := []int{n, 1, 300}[round%3], paths[round/3%3]
			want, form := numbers(3*length, round), round/9
			w.step("round %d", round)
			if w.me == target {
				must(x.WaitNotify(w.Context(), data, 1))
				equal(x.mem[3*length-1], want[3*length-1])
				same(x.mem[:3*length], want)
				if form < len(forms) {
					equal(x.mem[3*n], forms[form].effect.on(0, 7))
				}
				x.mem[3*n] = 0
				must(x.PutNotify(nil, 0, x.at(0, 0), ack))
			}
			if w.me != 0 {
				continue
			}
			must(x.Accumulate(want[:length], target, x.at(target, 0), datatype.Replace))
			must(x.Put(want[length:2*length], target, x.at(target, length), window.Via(paths[round%2+1])))
			rest, at := want[2*length:], x.at(target, 2*length)
			switch form {
			case len(forms):
				must(x.PutNotify(rest, target, at, data))
			case len(forms) + 1:
				must(x.Put(rest, target, at, window.Via(path)))
				must(x.PutNotify(nil, target, at, data))
			default:
				must(x.Put(rest, target, at, window.Via(path)))
				must(forms[form].call(access{x.Win, []int64{7}, []int64{0}, 0, target, x.at(target, 3*n), []window.Attr{window.Notify(data), window.Via(path)}}))
			}
			must(x.WaitNotify(w.Context(), ack, 1))
		}
	})
	x.free()
}

// A get's notification lets the target overwrite what was read.
func notificationFollowsRead(w *world) {
	const n = 20000
	x := open[int64](w, n)
	target := w.ranks - 1
	for round := range 9 + w.scaled(45) {
		length := []int{1, 300, n}[round%3]
		result := make([]int64, length)
		x.set(numbers(length, round))
		x.lockAll(func() {
			switch w.me {
			case 0:
				must(x.Get(result, target, x.at(target, 0), window.Notify(0), window.Via(paths[round/3%3])))
				w.hear(target)
			case target:
				must(x.WaitNotify(w.Context(), 0, 1))
				x.mem[length-1] = 0
				clear(x.mem)
				w.tell(0)
			}
		})
		if w.me == 0 {
			same(result, numbers(length, round))
		}
	}
	x.free()
}

func notificationsCount(w *world) {
	const each = 5
	x := open[int64](w, each*w.ranks)
	x.lockAll(func() {
		for i := range each * w.ranks {
			must(x.PutNotify([]int64{1}, i/each, x.at(i/each, each*w.me+i%each), 3))
		}
		must(x.WaitNotify(w.Context(), 3, each*w.ranks-2))
		w.until(func() bool { return got(x.TestNotify(3, 2)) })
		same(x.mem, slices.Repeat([]int64{1}, len(x.mem)))
		equal(got(x.TestNotify(3, 1)), false)
		must(x.WaitNotify(w.Context(), 3, 0))

		for _, slot := range []int{63, 9, 63} {
			must(x.PutNotify(nil, w.right, x.at(w.right, 0), slot))
		}
		taken := series(3, func(int) int { return got(x.WaitAnyNotify(w.Context(), []int{3, 9, 63})) })
		same(slices.Sorted(slices.Values(taken)), []int{9, 63, 63})
	})
	x.free()
}

// Cancellation races with arrival, and every notification is still taken just once.
func cancelledWaitTakesNothing(w *world) {
	x := open[int64](w, 1)
	x.lockAll(func() {
		rounds, taken := w.scaled(200), 0
		for range rounds {
			ctx, cancel := context.WithCancel(w.Context())
			w.together(3, func(i int) {
				switch i {
				case 0:
					must(x.PutNotify(nil, w.right, 0, 0))
				case 1:
					cancel()
				default:
					if err := x.WaitNotify(ctx, 0, 2); err == nil {
						taken += 2
					} else {
						refused(err, context.Canceled)
					}
				}
			})
		}
		must(x.WaitNotify(w.Context(), 0, rounds-taken))
	})
	ctx, cancel := context.WithCancel(w.Context())
	cancel()
	refused(errorOf(x.WaitAnyNotify(ctx, []int{0, 1})), context.Canceled)
	x.free()
}
