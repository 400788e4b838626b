package transporttest

import (
	"math/rand/v2"
	"testing"

	"github.com/rma/rma/transport"
)

// sizes gives the multiples of unit up to limit that are small or near a power of two.
func sizes(unit, limit int) (all []int) {
	limit = min(limit, maxPayload)
	for n := unit; n <= 16*unit; n += unit {
		all = append(all, n)
	}
	for n := 32 * unit; n < limit; n *= 2 {
		all = append(all, n-unit, n, n+unit)
	}
	return append(all, limit-unit, limit)
}

func testFrameSizes(j *job) {
	a, b := j.pair()
	a.send(b, message{frame: noise(0, 8)})
	j.repeat("a frame to leave without another call", j.delivered, func() { j.step(a) })
	// First alone, then in a stream.
	for _, wait := range []bool{true, false} {
		for seed, n := range sizes(8, a.Limits().MaxFrame) {
			a.send(b, message{frame: noise(seed, n)})
			if wait {
				j.deliver()
			}
		}
	}
	j.deliver()
}

func testRandomTraffic(j *job) {
	ranks := j.connected(3)
	limits := ranks[0].Limits()
	_, bulk := ranks[0].Link(1).(transport.BulkLink)
	random := rand.New(rand.NewPCG(1, 2))
	size := func(limit int) int { return 1 + random.IntN(max(min(limit, maxPayload)>>random.IntN(16), 1)) }
	for seed := range 3000 {
		from := ranks[random.IntN(3)]
		m := message{frame: noise(seed, 8*size(limits.MaxFrame/8))}
		if bulk && random.IntN(4) == 0 {
			m.bulk, m.drop = noise(seed+1, size(limits.MaxBulk)), random.IntN(4) == 0
		}
		from.send(from.peers()[random.IntN(2)], m)
		if random.IntN(8) == 0 {
			ranks[random.IntN(3)].poll()
		}
	}
	j.deliver()
}

func testReservationLasts(j *job) {
	ranks := j.connected(3)
	a, b, c := ranks[0], ranks[1], ranks[2]
	for seed, ask := range []int{8, 1024, a.Limits().MaxFrame} {
		for _, all := range []bool{false, true} {
			var space []byte
			j.until("room", func() bool { space = a.reserve(b, ask); return space != nil })
			want := noise(seed, min(len(space)&^7, maxPayload))
			copy(space, want)

			b.send(a, message{frame: noise(7, 4096)})
			j.exchange(a, c)
			a.to(b).Idle()
			if one := a.to(b).OneSided(); one != nil {
				a.write(one, b.expose(64), 0, noise(seed, 64))
				a.flush(one, true)
			}
			j.linger(nil)

			// Less than was asked for may be sent, or all that was given.
			if !all {
				want = want[:8]
			}
			b.inboxes[a.id].expect(message{frame: want})
			a.to(b).Send(len(want))
			j.deliver()
		}
	}
}

// pushBack fills a link both ways, and sees it resume.
func pushBack(j *job, a, b *rank, frame, bulk int) {
	refused, taken := a.fill(b, frame, bulk, false)
	if inFlight := a.Limits().InFlight; frame+bulk >= a.Limits().MaxFrame && taken < inFlight/16 {
		j.Errorf("the link took only %d bytes, and InFlight is %d", taken, inFlight)
	}
	b.fill(a, frame, bulk, false)
	a.retry("room after a refusal", func() bool { return a.trySend(b, refused) })
	j.deliver()
	j.until("the links to be idle", func() bool { return a.to(b).Idle() && b.to(a).Idle() })
}

func testBackPressure(j *job) {
	a, b := j.pair()
	pushBack(j, a, b, a.Limits().MaxFrame, 0)
	pushBack(j, b, a, 1000, 0)
}

func testBulkBackPressure(j *job) {
	a, b := j.pair()
	pushBack(j, a, b, 16, min(a.Limits().MaxBulk, maxPayload))
	pushBack(j, b, a, 4096, 4099)
}

func testBulkSizes(j *job) {
	a, b := j.pair()
	limits := a.Limits()
	for seed, n := range sizes(1, limits.MaxBulk) {
		a.send(b, message{frame: noise(seed, 8), bulk: noise(seed+1, n)})
		a.send(b, message{frame: noise(seed, 16), bulk: noise(seed+2, n), drop: true})
		a.send(b, message{frame: noise(seed, limits.MaxFrame), bulk: noise(seed+3, n)})
		a.send(b, message{frame: noise(seed, 8)})
		j.deliver()
	}
}

func testSendFromSink(j *job) {
	ranks := j.started(3)
	a, b, c := ranks[0], ranks[1], ranks[2]
	j.exchange(a, b)
	_, bulk := a.to(b).(transport.BulkLink)

	// Each arrival is answered on the same link, and b's first also dials c.
	const rounds = 100
	done := 0
	var refused []func() bool
	var volley func(from, to *rank, left int) bool
	volley = func(from, to *rank, left int) bool {
		m := message{frame: noise(left, 8*(1+left)), then: func() {
			if b.inside {
				b.to(c)
			}
			if left == 0 {
				done++
			} else if reply := func() bool { return volley(to, from, left-1) }; !reply() {
				refused = append(refused, reply)
			}
		}}
		if bulk && left%3 == 0 {
			m.bulk = noise(left, 1+500*left)
		}
		return from.trySend(to, m)
	}
	const balls = 4
	for range balls {
		j.until("room", func() bool { return volley(a, b, rounds) })
	}
	j.until("the volleys to end", func() bool {
		if len(refused) > 0 && refused[0]() {
			refused = refused[1:]
		}
		return done == balls
	})
	j.exchange(b, c)
}

func testNoAllocation(j *job) {
	a, b := j.pair()
	_, bulk := a.to(b).(transport.BulkLink)
	one := a.to(b).OneSided()
	var remote memory
	if one != nil {
		remote = b.expose(64)
	}
	segments := make([]transport.Segment, 1)
	local := make([]byte, 64)
	allocations := testing.AllocsPerRun(100, func() {
		j.exchange(a, b)
		if bulk {
			a.send(b, message{frame: noise(0, 8), bulk: noise(1, a.Limits().MinBulk)})
			j.deliver()
		}
		if one != nil {
			segments[0] = remote.segment(0, local)
			j.transfer(one.Write, remote, segments)
			a.flush(one, true)
		}
	})
	if allocations > 0 {
		j.Errorf("a round trip makes %v allocations", allocations)
	}
}
