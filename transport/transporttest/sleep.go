package transporttest

import (
	"time"

	"github.com/sourcegraph/conc"
)

func testQuietRankSleeps(j *job) {
	a, b := j.pair()
	j.exchange(a, b)
	for _, r := range []*rank{a, b} {
		slept := false
		j.repeat("a rank with nothing to do to stay asleep", func() bool { return slept }, func() {
			j.step(nil)
			slept = r.arm() && !r.woken(20*time.Millisecond)
			r.disarm()
		})
		j.until("Poll to report nothing", func() bool { return !r.poll() })
	}
}

func testWakeForConnection(j *job) {
	for first := range 2 {
		ranks := j.started(2)
		a, b := ranks[first], ranks[1-first]
		a.sleepUntil("a link begun during the sleep", func() { a.to(b) }, func() bool {
			return a.counters.Connections.Load() == 1 && a.to(b).Ready()
		})

		ranks = j.started(2)
		a, b = ranks[first], ranks[1-first]
		a.sleepUntil("a peer's call", func() { b.to(a) }, func() bool { return a.counters.Connections.Load() == 1 })
		j.exchange(b, a)
	}
}

func testWakeForFrame(j *job) {
	a, b := j.pair()
	for seed := range 20 {
		arrived := false
		send := func() {
			m := message{frame: noise(seed, 8), then: func() { arrived = true }}
			j.repeat("room", func() bool { return b.trySend(a, m) }, func() { j.step(a) })
		}
		if seed%2 == 0 {
			a.sleepUntil("a frame", send, func() bool { return arrived })
			continue
		}
		send()
		j.linger(a)
		if a.arm() {
			j.repeat("a wake-up for a frame sent before Arm", func() bool { return a.woken(0) }, func() { j.step(a) })
		}
		a.disarm()
		j.deliver()
	}
}

func testWakeForRoom(j *job) {
	a, b := j.pair()
	frame := a.Limits().MaxFrame
	refused, _ := a.fill(b, frame, 0, false)
	a.sleepUntil("room", nil, func() bool { return a.trySend(b, refused) })
	j.deliver()

	filled := false
	a.sleepUntil("room on a link that filled during the sleep", func() {
		refused, _ = a.fill(b, frame, 0, true)
		filled = true
	}, func() bool { return filled && a.trySend(b, refused) })
	j.deliver()
}

func testWakeForIdle(j *job) {
	a, b := j.pair()
	j.exchange(a, b)
	a.send(b, message{frame: noise(0, 8)})
	a.sleepUntil("the link to be idle", nil, a.to(b).Idle)
	a.fill(b, a.Limits().MaxFrame, 0, false)
	a.sleepUntil("a full link to be idle", nil, a.to(b).Idle)
	j.deliver()
}

func testWakeForLoss(j *job) {
	for first := range 2 {
		ranks := j.connected(2)
		a, b := ranks[first], ranks[1-first]
		a.sleepUntil("the loss of a peer", b.close, a.hasLost(b))
	}
}

// testNoLostWakeUp races sends against Arm, with a goroutine for each rank.
func testNoLostWakeUp(j *job) {
	const rounds = 500
	j.pair()
	var group conc.WaitGroup
	defer group.Wait()
	for _, r := range j.ranks {
		link := r.Link(1 - r.id)
		sent, received := 0, 0
		r.onFrame = func(int, []byte) { received++ }
		group.Go(func() {
			for !j.Failed() {
				if sent < rounds && sent+r.id <= received && link.Reserve(8) != nil {
					link.Send(8)
					sent++
				}
				if sent == rounds && received == rounds && link.Idle() {
					return
				}
				if r.poll() {
					continue
				}
				if r.arm() && !r.woken(patience) {
					j.Errorf("rank %d was not woken after sending %d frames and receiving %d", r.id, sent, received)
				}
				r.disarm()
			}
		})
	}
}
