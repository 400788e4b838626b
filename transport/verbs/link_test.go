package verbs

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sourcegraph/conc"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rma/rma/internal/nic"
	"github.com/rma/rma/internal/nic/simnic"
	"github.com/rma/rma/transport"
)

// onBoth runs a test on the simulator and on the host's device.
func onBoth(t *testing.T, test func(t *testing.T, open opener)) {
	t.Run("simulator", func(t *testing.T) {
		_, open := simulate(t, 1)
		test(t, open)
	})
	t.Run("device", func(t *testing.T) {
		needDevice(t)
		test(t, Open)
	})
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(b) // never fails
	return b
}

func TestRequestsAreFew(t *testing.T) {
	fabric, open := simulate(t, 1)
	j := newJob(t, open, 2)
	l := j.ranks[0].Link(1)
	one, remote, local := l.OneSided(), j.expose(1, 1<<20), j.expose(0, 1<<20).mem
	var gathered []transport.Segment
	for i := range hardware.pieces {
		gathered = append(gathered, remote.at(1000*i, local[2000*i:][:1000]))
	}
	small := remote.at(0, make([]byte, 8))
	for _, c := range []struct {
		name                      string
		do                        func()
		posts, requests, signaled int
	}{
		{"a short frame", func() { j.send(l, 8) }, 1, 1, 0},
		{"a flush of nothing", func() { j.flush(one, true) }, 0, 0, 0},
		{"a short write, flushed locally", func() { j.start(one.Write, remote, small); j.flush(one, false) }, 1, 1, 0},
		{"its flush", func() { j.flush(one, true) }, 1, 1, 1},
		{"a write and its flush", func() { j.start(one.Write, remote, small); j.flush(one, true) }, 1, 2, 1},
		{"a second flush", func() { j.flush(one, true) }, 0, 0, 0},
		{"a gathered write", func() { j.start(one.Write, remote, gathered...); j.flush(one, false) }, 1, 1, 1},
		{"a scattered read, which also confirms it", func() { j.start(one.Read, remote, gathered...); j.flush(one, true) }, 1, 1, 1},
		{"an empty signal", func() {
			one.(transport.Signaler).WriteSignal(remote.Key(), remote.at(0, nil), 0)
			j.until(func() bool { return j.ranks[1].frames == 2 })
		}, 1, 1, 0},
	} {
		before := fabric.Stats()
		c.do()
		s := fabric.Stats()
		got := []int{s.Posts - before.Posts, s.Requests - before.Requests, s.Signaled - before.Signaled}
		if want := []int{c.posts, c.requests, c.signaled}; !slices.Equal(got, want) {
			t.Errorf("%s: posts, requests and signaled ones are %v, want %v", c.name, got, want)
		}
	}
	if n := j.ranks[0].counters.BouncedBytes.Load(); n != 0 {
		t.Errorf("inline and registered transfers count as %d bytes bounced", n)
	}
}

func TestStreamNeverFindsReceiverUnready(t *testing.T) {
	fabric, open := simulate(t, 1)
	j := newJob(t, open, 5)
	const count = 10 * maxDepth
	for i := range count {
		// The receiver falls as far behind as the senders let it.
		for _, r := range j.ranks[1:] {
			j.send(r.Link(0), 8<<(i%12))
		}
	}
	j.until(func() bool { return j.ranks[0].frames == 4*count })
	if n := fabric.Stats().NotReady; n != 0 {
		t.Errorf("senders found no receive buffer %d times", n)
	}
}

// Seven senders' windows are more than the receiver has buffers for.
func TestStoppedReceiverLosesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		const ranks, count = 8, 3 * frameWindow
		j := newJob(t, open, ranks)
		receiver, sent, received := j.ranks[0], make([]uint64, ranks), make([]uint64, ranks)
		receiver.onFrame = func(from int, frame []byte) {
			if got := binary.NativeEndian.Uint64(frame[len(frame)-8:]); got != received[from] {
				t.Fatalf("frame %d from rank %d came in place of %d", got, from, received[from])
			}
			received[from]++
		}
		offer := func() {
			for i := 1; i < ranks; i++ {
				l, n := j.ranks[i].Link(0), 8<<(sent[i]%11)
				if sent[i] == count {
					continue
				}
				if frame := l.Reserve(n); frame != nil {
					binary.NativeEndian.PutUint64(frame[n-8:], sent[i])
					l.Send(n)
					sent[i]++
				}
			}
		}
		receiver.stopped = true
		stop := time.Now()
		j.until(func() bool { offer(); return time.Since(stop) > 300*time.Millisecond })

		// A rank that is stalled on one link still uses another.
		last := j.ranks[ranks-1]
		j.send(last.Link(1), bufferSize)
		j.until(func() bool { return j.ranks[1].frames == 1 })

		receiver.stopped = false
		j.until(func() bool { offer(); return receiver.frames == (ranks-1)*count })
		for i, r := range j.ranks {
			if len(r.lost) > 0 {
				t.Errorf("rank %d lost %v", i, r.lost)
			}
		}
	})
}

func TestHeldReservationsStarveNobody(t *testing.T) {
	const ranks, limit = maxPool + 10, 4<<20 + 16<<10
	fabric, open := simulate(t, 1)
	j := newJob(t, open, ranks)
	hub := j.ranks[0]
	if locked := (hub.poolSize + len(hub.receives)) * bufferSize; locked > limit || len(hub.queues) < 3 {
		t.Errorf("%d links have %d bytes of buffers and %d completion queues", ranks-1, locked, len(hub.queues))
	}
	want := noise(bufferSize)
	for peer := 1; peer < ranks; peer++ {
		copy(hub.Link(peer).Reserve(bufferSize), want[peer:])
		j.ranks[peer].onFrame = func(_ int, frame []byte) {
			if !bytes.Equal(frame, want[peer:][:len(frame)]) {
				t.Errorf("rank %d's frame is wrong", peer)
			}
		}
	}
	// Neither may requests that are never pushed.
	for peer := 2; peer < ranks; peer++ {
		remote := j.expose(peer, 1000)
		j.start(hub.Link(peer).OneSided().Write, remote, remote.at(0, want[:1000]))
	}
	one, remote, data := hub.Link(1).OneSided(), j.expose(1, 900<<10), noise(900<<10)
	j.start(one.Write, remote, remote.at(0, data))
	j.flush(one, true)
	if !bytes.Equal(remote.mem, data) {
		t.Error("the write is wrong")
	}
	for peer := 1; peer < ranks; peer++ {
		hub.Link(peer).Send(8 << (peer % 11))
	}
	j.until(func() bool {
		return !slices.ContainsFunc(j.ranks[1:], func(r *testRank) bool { return r.frames == 0 }) && len(hub.free) == hub.poolSize
	})
	must(t, fabric.Err())
}

// roundTrip writes n unregistered bytes from rank 0 to rank 1, and reads them back.
func roundTrip(j *testJob, remote exposed, n int) {
	one, data, got := j.ranks[0].Link(1).OneSided(), noise(n), make([]byte, n)
	j.start(one.Write, remote, remote.at(0, data))
	j.flush(one, true)
	j.start(one.Read, remote, remote.at(0, got))
	j.flush(one, false)
	if !bytes.Equal(remote.mem[:n], data) || !bytes.Equal(got, data) {
		j.Errorf("%d bytes did not make the round trip", n)
	}
}

func (r *testRank) want(t testing.TB, registrations, bounced uint64) {
	t.Helper()
	c := &r.counters
	if c.Registrations.Load() != registrations || c.BouncedBytes.Load() != bounced || c.RegisteredBytes.Load() != 0 {
		t.Errorf("%d registrations, %d bytes bounced and %d still registered, want %d, %d and 0",
			c.Registrations.Load(), c.BouncedBytes.Load(), c.RegisteredBytes.Load(), registrations, bounced)
	}
}

func TestLongSegmentsAreRegisteredEachTime(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		j := newJob(t, open, 2)
		n := j.ranks[0].class.pinFrom
		remote := j.expose(1, n)
		roundTrip(j, remote, n-1)
		j.ranks[0].want(t, 0, 2*uint64(n-1))
		roundTrip(j, remote, n)
		roundTrip(j, remote, n)
		j.ranks[0].want(t, 4, 2*uint64(n-1))
	})
}

func TestRefusedRegistrationIsStaged(t *testing.T) {
	const n = 9 << 20
	fabric, open := simulate(t, 1)
	j := newJob(t, open, 2)
	remote := j.expose(1, n)
	fabric.LimitLockedMemory(8 << 20)
	roundTrip(j, remote, n)
	j.ranks[0].want(t, 0, 2*n)

	// A reserved frame and a signal wait behind what is not yet staged.
	l, data := j.ranks[0].Link(1), noise(n-1)
	j.ranks[1].onFrame = func(int, []byte) {
		if !bytes.Equal(remote.mem[:n-1], data) || j.ranks[1].frames != 2 {
			t.Error("a frame overtook a write or its signal")
		}
	}
	l.Reserve(8)
	if !l.OneSided().(transport.Signaler).WriteSignal(remote.Key(), remote.at(0, data), 0) {
		t.Fatal("an idle link refused a signal")
	}
	l.Send(8)
	j.until(func() bool { return j.ranks[1].frames == 2 })
}

func TestRegionClosedWhileInUse(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		const n = 100 << 10
		j := newJob(t, open, 2)
		one, remote, local := j.ranks[0].Link(1).OneSided(), j.expose(1, n), j.expose(0, n)
		copy(local.mem, noise(n))
		j.start(one.Write, remote, remote.at(0, local.mem))
		must(t, local.Close())
		must(t, local.Close())
		j.flush(one, true)
		if !bytes.Equal(remote.mem, local.mem) {
			t.Error("the write is wrong")
		}
		j.ranks[0].want(t, 1, 0)
	})
}

// A Pinner that is collected while it holds anything ends the process.
func TestEndWithRequestsInFlight(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		for _, closer := range []int{0, 1} {
			t.Run([]string{"origin closes", "target closes"}[closer], func(t *testing.T) {
				j := newJob(t, open, 2)
				origin := j.ranks[0]
				n := origin.class.pinFrom
				one, remote, local, heap := origin.Link(1).OneSided(), j.expose(1, n), j.expose(0, n), make([]byte, 2*n)
				copy(remote.mem, noise(n))
				j.start(one.Read, remote, remote.at(0, local.mem), remote.at(0, heap[:n]), remote.at(0, heap[n+1:]))
				must(t, j.ranks[closer].Close())
				must(t, local.Close())
				j.until(func() bool { return j.ranks[1-closer].lost[closer] != nil })
				if got := origin.counters.RegisteredBytes.Load(); got != 0 {
					t.Errorf("%d bytes are still registered", got)
				}
				clear(heap)
				clear(local.mem)
				j.linger()
				if slices.Max(heap) != 0 || slices.Max(local.mem) != 0 {
					t.Error("a read landed after its link was gone")
				}
			})
		}
		runtime.GC()
		runtime.GC()
	})
}

// Every rank has a goroutine, writes to and reads from the other, and sleeps when it can.
func TestRanksInParallel(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		const rounds, size = 150, 300 << 10
		j := newJob(t, open, 2)
		windows, data := []exposed{j.expose(0, size), j.expose(1, size)}, noise(size+rounds)
		var ranks conc.WaitGroup
		for id, r := range j.ranks {
			ranks.Go(func() {
				await := func(done func() bool) {
					for !done() {
						if r.Poll() {
							continue
						}
						fds, maySleep := r.Arm(nil)
						if maySleep {
							if n, _ := unix.Poll(fds, 30000); n == 0 {
								panic("nothing woke the rank")
							}
						}
						r.Disarm(fds)
					}
				}
				l, remote, got := r.Link(1-id), windows[1-id], make([]byte, size)
				one, random := l.OneSided(), rand.New(rand.NewPCG(1, 0))
				meet := func(frames int) {
					await(func() bool { return l.Reserve(8) != nil })
					l.Send(8)
					await(func() bool { return r.frames >= frames })
				}
				for round := range rounds {
					want := data[round:][:size>>random.IntN(16)]
					await(func() bool { return one.Write(remote.Key(), []transport.Segment{remote.at(0, want)}) == 1 })
					meet(2*round + 1)
					await(func() bool { return one.Read(remote.Key(), []transport.Segment{remote.at(0, got[:len(want)])}) == 1 })
					var ticket uint64
					await(func() (ok bool) { ticket, ok = one.Flush(false); return ok })
					await(func() bool { return one.Done() >= ticket })
					if !bytes.HasPrefix(windows[id].mem, want) || !bytes.HasPrefix(got, want) {
						t.Errorf("rank %d, round %d: %d bytes are wrong", id, round, len(want))
					}
					meet(2*round + 2)
				}
			})
		}
		ranks.Wait()
	})
}

func TestDeviceFaultLosesEveryLink(t *testing.T) {
	fabric := simnic.NewFabric(1)
	drivers := []nic.Driver{fabric.Driver(), fabric.Driver(), fabric.Driver()}
	j := newJob(t, func(cfg transport.Config) (transport.Transport, error) { return OpenOn(drivers[cfg.Rank], cfg) }, 3)
	fabric.Crash(drivers[0])
	j.until(func() bool {
		return len(j.ranks[0].lost) == 2 && len(j.ranks[1].lost) == 1 && len(j.ranks[2].lost) == 1
	})
	j.ranks[0].Link(0)
	j.until(func() bool { return len(j.ranks[0].lost) == 3 })
	for peer, err := range j.ranks[0].lost {
		if !strings.Contains(err.Error(), "sim0:1: local catastrophic error") {
			t.Errorf("rank %d was lost with %q", peer, err)
		}
	}
	must(t, fabric.Err())
}

func TestRegionTable(t *testing.T) {
	arena := make([]byte, 24)
	rapid.Check(t, func(t *rapid.T) {
		var table regionTable
		var open []*region
		span := func(t *rapid.T) []byte {
			start := rapid.IntRange(0, len(arena)-1).Draw(t, "start")
			return arena[start:rapid.IntRange(start+1, len(arena)).Draw(t, "end")]
		}
		t.Repeat(map[string]func(*rapid.T){
			"insert": func(t *rapid.T) {
				open = append(open, &region{mem: span(t)})
				table.insert(open[len(open)-1])
			},
			"remove": func(t *rapid.T) {
				if len(open) == 0 {
					t.Skip("no region")
				}
				i := rapid.IntRange(0, len(open)-1).Draw(t, "region")
				table.remove(open[i])
				open = slices.Delete(open, i, i+1)
			},
			"": func(t *rapid.T) {
				mem := span(t)
				holds := func(r *region) bool { return r.start <= nic.Address(mem) && nic.Address(mem)+uint64(len(mem)) <= r.end }
				r := table.find(mem)
				if r == nil && slices.ContainsFunc(open, holds) || r != nil && (!holds(r) || !slices.Contains(open, r)) {
					t.Fatalf("found %+v", r)
				}
			},
		})
	})
}
