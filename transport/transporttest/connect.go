package transporttest

import (
	"slices"

	"github.com/rma/rma/transport"
)

func testLimits(j *job) {
	a, b := j.pair()
	if !slices.Contains([]string{"shm", "tcp", "verbs"}, a.Name()) || len(a.Address()) == 0 {
		j.Errorf("the name is %q and the address %q", a.Name(), a.Address())
	}
	l := a.Limits()
	c := l.Costs
	_, bulk := a.to(b).(transport.BulkLink)
	oneSided := a.to(b).OneSided() != nil
	for rule, holds := range map[string]bool{
		"MaxFrame is a multiple of 8, and at least 4 KiB": l.MaxFrame%8 == 0 && l.MaxFrame >= 4<<10,
		"Batch fits a frame":                              0 < l.Batch && l.Batch <= l.MaxFrame,
		"InFlight holds a frame":                          l.InFlight >= l.MaxFrame,
		"a BulkLink has a range of sizes":                 !bulk || 0 < l.MinBulk && l.MinBulk <= l.MaxBulk,
		"a OneSided has a MaxSegment and a cost":          !oneSided || l.MaxSegment > 0 && c.InjectCall+c.InjectSegment > 0,
		"frames have a cost":                              c.PackCall > 0 && c.PackByte > 0,
	} {
		if !holds {
			j.Errorf("%+v breaks the rule that %s", l, rule)
		}
	}
}

func (r *rank) wantConnections(want int) {
	r.job.Helper()
	if got := r.counters.Connections.Load(); got != uint64(want) {
		r.job.Errorf("rank %d counts %d connections, want %d", r.id, got, want)
	}
}

func testStartConnectsNobody(j *job) {
	ranks := j.started(3)
	j.linger(nil)
	for _, r := range ranks {
		r.wantConnections(0)
	}
	j.exchange(ranks[0], ranks[1])
	ranks[2].wantConnections(0)
}

func testEitherSideConnects(j *job) {
	for first := range 2 {
		ranks := j.started(2)
		a, b := ranks[first], ranks[1-first]
		link := a.to(b)
		if !link.Ready() && link.Reserve(8) != nil {
			j.Error("a link that is not ready has room")
		}
		a.retry("the link to be ready", link.Ready)
		j.exchange(a, b)
		if a.to(b) != link {
			j.Error("Link gave two links to one peer")
		}
		a.wantConnections(1)
		b.wantConnections(1)
	}
}

func testAllConnectAtOnce(j *job) {
	ranks := j.connected(4)
	for _, r := range ranks {
		for _, peer := range r.peers() {
			j.exchange(r, peer)
		}
	}
	j.linger(nil)
	for _, r := range ranks {
		r.wantConnections(len(ranks) - 1)
	}
}

func testConnectBeforeStart(j *job) {
	for first := range 2 {
		ranks := j.create(2)
		a, b := ranks[first], ranks[1-first]
		a.start(j.addresses())
		a.to(b)
		j.linger(nil)
		b.start(j.addresses())
		j.exchange(a, b)
	}
}

// wantRefusal checks a link that has been lost.
func (r *rank) wantRefusal(peer *rank) {
	r.job.Helper()
	r.job.linger(nil) // Lost must not come again
	if link := r.to(peer); link.Ready() || link.Reserve(8) != nil {
		r.job.Error("a lost link is ready, or has room")
	}
}

func testUnreachablePeersAreLost(j *job) {
	ranks := j.create(5)
	r, addresses := ranks[2], j.addresses()
	addresses[0], addresses[3] = nil, nil
	ranks[1].close()
	ranks[4].close()
	r.start(addresses)
	for _, peer := range r.peers() {
		r.inboxes[peer.id].mayBeLost = true
		r.to(peer)
		r.sleepUntil("an unreachable peer to be lost", nil, r.hasLost(peer))
		r.wantRefusal(peer)
	}
	r.wantConnections(0)
}

func testWrongSecretIsLost(j *job) {
	for first := range 2 {
		ranks := j.started(2, func(cfg *transport.Config) { cfg.Secret[31] ^= byte(cfg.Rank) })
		a, b := ranks[first], ranks[1-first]
		a.inboxes[b.id].mayBeLost, b.inboxes[a.id].mayBeLost = true, true
		a.to(b)
		j.until("a peer with another secret to be lost", a.hasLost(b))
		a.wantRefusal(b)
		b.wantConnections(0)
	}
}

func testCloseWhileConnecting(j *job) {
	for steps := range 4 {
		ranks := j.create(3)
		a, b, unstarted := ranks[0], ranks[1], ranks[2]
		a.start(j.addresses())
		b.start(j.addresses())
		a.to(unstarted)
		a.to(b)
		b.to(a)
		for range 32 * steps {
			j.step(nil)
		}
		a.close()
		j.until("a closed peer to be lost", b.hasLost(a))
	}
}

func testLostAfterLastFrame(j *job) {
	for _, full := range []bool{false, true} {
		a, b := j.pair()
		one := b.to(a).OneSided()
		if full {
			a.fill(b, a.Limits().MaxFrame, 0, false)
		}
		for seed := range 3 {
			a.send(b, message{frame: noise(seed, 24)})
		}
		// b reads as late as it can.
		turns := 0
		j.repeat("the link to be idle", a.to(b).Idle, func() {
			if turns++; turns%16 == 0 {
				b.poll()
			}
			j.step(b)
		})
		// Neither a frame left unread at the closing end nor a failed send loses anything.
		b.trySend(a, message{frame: noise(0, 8)})
		a.close()
		b.trySend(a, message{frame: noise(1, 8)})
		b.trySend(a, message{frame: noise(2, 8)})
		j.until("a closed peer to be lost", b.hasLost(a))
		if !j.delivered() {
			j.Error("frames went missing when an idle link was closed")
		}
		b.wantRefusal(a)
		if one != nil {
			wantOneSidedRefusal(j, one)
		}
	}
}

func testLostWhileFull(j *job) {
	ranks := j.connected(3)
	a, b, c := ranks[0], ranks[1], ranks[2]
	held := c.reserve(b, 8)
	a.fill(b, a.Limits().MaxFrame, 0, false)
	b.close()
	j.until("a closed peer to be lost", a.hasLost(b))
	j.until("a closed peer to be lost", c.hasLost(b))
	// Space that was reserved before the loss is still good, and goes nowhere.
	copy(held, noise(0, 8))
	c.to(b).Send(8)
	a.wantRefusal(b)
	c.wantRefusal(b)
	j.exchange(a, c)
}
