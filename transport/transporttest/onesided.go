package transporttest

import (
	"bytes"
	"encoding/binary"
	"math"
	"runtime"
	"slices"

	"github.com/rma/rma/transport"
)

// memory is pinned, and registered if the transport wants that.
type memory struct {
	bytes []byte
	key   uint32
}

func (m memory) segment(offset int, local []byte) transport.Segment {
	return transport.Segment{Local: local, Remote: address(m.bytes) + uint64(offset)}
}

// pinned returns n zero bytes, 8-aligned, that stay pinned until the ranks are closed.
func (j *job) pinned(n int) []byte {
	b := make([]byte, max(n, 64))[:n]
	j.pinner.Pin(&b[0])
	return b
}

func (r *rank) register(b []byte, remote bool) memory {
	registrar, ok := r.Transport.(transport.Registrar)
	if !ok {
		return memory{bytes: b}
	}
	region, err := registrar.Register(b, remote)
	must(r.job.T, err)
	r.regions = append(r.regions, region)
	return memory{b, region.Key()}
}

// expose returns n zero bytes that peers can reach.
func (r *rank) expose(n int) memory { return r.register(r.job.pinned(n), true) }

// transfer starts all the segments, and wipes those that were taken.
func (j *job) transfer(start func(uint32, []transport.Segment) int, remote memory, segments []transport.Segment) {
	j.until("room for segments", func() bool {
		n := start(remote.key, segments)
		clear(segments[:n])
		segments = segments[n:]
		return len(segments) == 0
	})
}

func (r *rank) write(one transport.OneSided, remote memory, offset int, data []byte) {
	r.job.transfer(one.Write, remote, []transport.Segment{remote.segment(offset, data)})
}

func (r *rank) ticket(one transport.OneSided, visible bool) (ticket uint64) {
	r.retry("room for a flush", func() (ok bool) {
		ticket, ok = one.Flush(visible)
		return ok
	})
	return ticket
}

func (r *rank) flush(one transport.OneSided, visible bool) {
	ticket := r.ticket(one, visible)
	r.retry("a ticket", func() bool { return one.Done() >= ticket })
}

func (j *job) wantBytes(what string, got, want []byte) {
	if bytes.Equal(got, want) {
		return
	}
	j.Helper()
	i := 0
	for got[i] == want[i] {
		i++
	}
	j.Fatalf("%s: byte %d of %d is %#x, want %#x", what, i, len(want), got[i], want[i])
}

func (j *job) oneSidedPair() (a, b *rank, one transport.OneSided) {
	a, b = j.pair()
	return a, b, a.to(b).OneSided()
}

func testWriteAndRead(j *job) {
	a, b, one := j.oneSidedPair()
	limit := min(a.Limits().MaxSegment, 1<<20)
	remote := b.expose(limit + 16)
	b.running = false // its help is not needed
	for seed, n := range sizes(1, limit) {
		offset := 1 + seed%8
		want := slices.Concat(make([]byte, offset), noise(seed, n), []byte{0})
		a.write(one, remote, offset, noise(seed, n))
		if seed%2 == 0 {
			one.Push()
		}
		a.flush(one, true)
		j.wantBytes("after a write", remote.bytes[:len(want)], want)

		got := make([]byte, len(want))
		j.transfer(one.Read, remote, []transport.Segment{remote.segment(offset, got[offset:][:n])})
		a.flush(one, false)
		j.wantBytes("after a read", got, want)
		clear(remote.bytes[:len(want)])
	}
}

func testManySegments(j *job) {
	const count, stride = 3000, 48
	a, b, one := j.oneSidedPair()
	remote := b.expose(count * stride)
	source, want := noise(0, count*stride), make([]byte, count*stride)
	scatter := func(local []byte) (segments []transport.Segment) {
		for i := range count {
			at := i * 7 % count * stride
			segments = append(segments, remote.segment(at, local[at:][:1+i%stride]))
			copy(want[at:], source[at:][:1+i%stride])
		}
		return segments
	}
	j.transfer(one.Write, remote, scatter(source))
	a.flush(one, true)
	j.wantBytes("after writes", remote.bytes, want)

	copy(remote.bytes, source)
	got := make([]byte, len(want))
	j.transfer(one.Read, remote, scatter(got))
	a.flush(one, false)
	j.wantBytes("after reads", got, want)
}

// writeRounds writes blocks of mixed sizes, each to its own place, and calls
// announce after each with a check that all so far are visible.
func writeRounds(j *job, announce func(a, b *rank, remote memory, round int, visible func())) {
	a, b, one := j.oneSidedPair()
	const rounds = 60
	stride := min(a.Limits().MaxSegment, 20<<10)
	remote := b.expose(rounds*stride + 8*rounds)
	for round := range rounds {
		at, data := 8*rounds+round*stride, noise(round, max(stride>>(round%12), 1))
		a.write(one, remote, at, data)
		announce(a, b, remote, round, func() { j.wantBytes("on the announcement", remote.bytes[at:][:len(data)], data) })
		if round%10 == 0 {
			j.deliver()
		}
	}
	j.deliver()
	a.flush(one, false)
}

func testFrameFollowsWrite(j *job) {
	writeRounds(j, func(a, b *rank, _ memory, round int, visible func()) {
		a.send(b, message{frame: noise(round, 8), then: visible})
	})
}

func testSignals(j *job) {
	writeRounds(j, func(a, b *rank, remote memory, round int, visible func()) {
		signaler, data := a.to(b).OneSided().(transport.Signaler), noise(round, 8)
		value := uint32(round) * (math.MaxUint32 / 59)
		signal := func() {
			j.repeat("room for a signal", func() bool {
				return signaler.WriteSignal(remote.key, remote.segment(8*round, data), value)
			}, func() { j.step(nil) })
			b.inboxes[a.id].expect(message{signal: value, then: func() {
				visible()
				j.wantBytes("on its signal", remote.bytes[8*round:][:8], data)
			}})
		}
		if round == 0 {
			signalled := false
			b.sleepUntil("a signal", func() { signal(); signalled = true }, func() bool { return signalled && j.delivered() })
			return
		}
		signal()
		if round%3 == 0 {
			a.send(b, message{frame: noise(round, 8)})
		}
	})
}

func testFlushFreesLocalMemory(j *job) {
	a, b, one := j.oneSidedPair()
	limit := min(a.Limits().MaxSegment, 256<<10)
	remote := b.expose(limit)
	for seed, n := range []int{1, 64, 4096, limit} {
		want := noise(seed, min(n, limit))
		local := bytes.Clone(want)
		a.write(one, remote, 0, local)
		runtime.GC()
		a.flush(one, false)
		clear(local)
		a.flush(one, true)
		j.wantBytes("after the source was reused", remote.bytes[:len(want)], want)
	}
}

func testTicketsInOrder(j *job) {
	const count = 300
	a, b, one := j.oneSidedPair()
	a.flush(one, true) // with nothing to wait for
	remote, want := b.expose(8*count), noise(0, 8*count)
	var tickets []uint64
	checked, lastDone := 0, one.Done()
	check := func() bool {
		done := one.Done()
		if done < lastDone {
			j.Fatalf("Done went from %d back to %d", lastDone, done)
		}
		for lastDone = done; checked < len(tickets) && tickets[checked] <= done; checked++ {
			if n := 8 * (checked + 1); checked%3 == 2 {
				j.wantBytes("when a ticket was done", remote.bytes[:n], want[:n])
			}
		}
		return checked == count
	}
	for i := range count {
		a.write(one, remote, 8*i, want[8*i:][:8])
		tickets = append(tickets, a.ticket(one, i%3 == 2))
		check()
	}
	if !slices.IsSorted(tickets) {
		j.Errorf("tickets were given out of order: %v", tickets)
	}
	a.retry("every ticket", check)
}

func testWakeForTicket(j *job) {
	a, b, one := j.oneSidedPair()
	n := min(a.Limits().MaxSegment, 64<<10)
	remote := b.expose(n)
	for seed := range 10 {
		a.write(one, remote, 0, noise(seed, n))
		ticket := a.ticket(one, true)
		a.sleepUntil("a ticket", nil, func() bool { return one.Done() >= ticket })
		j.wantBytes("after a ticket", remote.bytes, noise(seed, n))
	}
}

func testAtomics(j *job) {
	const count = 200
	ranks := j.connected(2)
	owner := ranks[1]
	remote := owner.expose(16)
	word := func(i int) uint64 { return binary.NativeEndian.Uint64(remote.bytes[8*i:]) }
	j.until("a rank's link to itself", owner.to(owner).Ready)
	add := func(r *rank, i int, n uint64, old *uint64) {
		atomics := r.to(owner).OneSided().(transport.Atomics)
		r.retry("room to add", func() bool { return atomics.FetchAdd(remote.key, address(remote.bytes[8*i:]), n, old) })
	}

	// From one rank, updates take effect in order.
	for _, r := range ranks {
		one := r.to(owner).OneSided()
		clear(remote.bytes)
		old := make([]uint64, 3)
		swap := func(compare, swap uint64, old *uint64) {
			r.retry("room to swap", func() bool {
				return one.(transport.Atomics).CompareSwap(remote.key, address(remote.bytes), compare, swap, old)
			})
		}
		add(r, 0, 1<<40|5, nil)
		swap(4, 9, &old[0])
		swap(1<<40|5, 7, &old[1])
		swap(7, 8, nil)
		add(r, 0, math.MaxUint64, &old[2])
		r.flush(one, true)
		if want := []uint64{1<<40 | 5, 1<<40 | 5, 8}; !slices.Equal(old, want) || word(0) != 7 {
			j.Errorf("rank %d fetched %v and left %d, want %v and 7", r.id, old, word(0), want)
		}
	}

	// From two, they exclude each other.
	old := make([]uint64, count)
	for i := range old {
		add(ranks[i%2], 1, 1, &old[i])
	}
	for _, r := range ranks {
		r.flush(r.to(owner).OneSided(), true)
	}
	slices.Sort(old)
	if old[count-1] != count-1 || len(slices.Compact(old)) != count || word(1) != count {
		j.Errorf("%d additions fetched %v and left %d", count, old, word(1))
	}
}

func testRegisteredMemoryIsNotStaged(j *job) {
	a, b, one := j.oneSidedPair()
	n := min(a.Limits().MaxSegment, 64<<10)
	whole := b.expose(2 * n)
	half := b.register(whole.bytes[n:], true)
	local := a.register(j.pinned(2*n), false).bytes
	if got := b.counters.RegisteredBytes.Load(); got != int64(3*n) || b.counters.Registrations.Load() != 2 {
		j.Errorf("2 regions of %d bytes count as %d of %d", 3*n, b.counters.Registrations.Load(), got)
	}
	roundTrip := func(seed int, remote memory) {
		copy(local, noise(seed, n))
		a.write(one, remote, 0, local[:n])
		a.flush(one, true)
		j.transfer(one.Read, remote, []transport.Segment{remote.segment(0, local[n:])})
		a.flush(one, false)
		j.wantBytes("written and read back", local[n:], noise(seed, n))
	}
	roundTrip(0, whole)
	roundTrip(1, half)
	// A region outlives another that overlaps it.
	must(j.T, b.regions[0].Close())
	b.regions = b.regions[1:]
	roundTrip(2, half)
	if got := b.counters.RegisteredBytes.Load(); got != int64(n) {
		j.Errorf("%d bytes count as registered, want %d", got, n)
	}
	if bounced, registered := a.counters.BouncedBytes.Load(), a.counters.Registrations.Load(); bounced != 0 || registered != 1 {
		j.Errorf("registered memory led to %d bytes bounced and %d more registrations", bounced, registered-1)
	}
}

func testLocalRegionIsPrivate(j *job) {
	a, b, one := j.oneSidedPair()
	a.inboxes[b.id].mayBeLost, b.inboxes[a.id].mayBeLost = true, true
	private := b.register(j.pinned(64), false)
	a.write(one, private, 0, noise(0, 64))
	one.Flush(true)
	j.until("a forbidden write to end the link", a.hasLost(b))
	j.wantBytes("in a local region", private.bytes, make([]byte, 64))
}

func wantOneSidedRefusal(j *job, one transport.OneSided) {
	j.Helper()
	segments := []transport.Segment{memory{bytes: j.pinned(8)}.segment(0, make([]byte, 8))}
	_, accepted := one.Flush(true)
	accepted = accepted || one.Write(0, segments) > 0 || one.Read(0, segments) > 0
	if signaler, ok := one.(transport.Signaler); ok {
		accepted = accepted || signaler.WriteSignal(0, segments[0], 0)
	}
	if atomics, ok := one.(transport.Atomics); ok {
		accepted = accepted || atomics.FetchAdd(0, segments[0].Remote, 1, nil) || atomics.CompareSwap(0, segments[0].Remote, 0, 1, nil)
	}
	if accepted {
		j.Error("a lost link took a one-sided request")
	}
}
