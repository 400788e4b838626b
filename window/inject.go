package window

import (
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
	"github.com/rma/rma/transport"
)

// Operations that travel as one-sided requests. These functions need the engine
// locked, and may wait.

// A stream tracks a channel's requests to one device.
type stream struct {
	device transport.OneSided
	// Requests, and writes among them, that no ticket covers or confirms yet.
	unticketed, unconfirmed bool
	// ticket is the latest. readTicket is the first that covers every read.
	ticket, readTicket uint64
	reading            bool // a read is unticketed
}

func (s *stream) idle() bool { return s.device == nil || !s.unticketed && s.device.Done() >= s.ticket }

// cover gets a ticket for all requests so far, if it needs one.
func (s *stream) cover(p *engine.Peer, visible bool) error {
	if visible = visible && s.unconfirmed; !visible && !s.unticketed {
		return nil
	}
	return p.Post(func() bool {
		ticket, ok := s.device.Flush(visible)
		if ok {
			if s.reading {
				s.readTicket = ticket
			}
			s.ticket, s.unticketed, s.reading, s.unconfirmed = ticket, false, false, s.unconfirmed && !visible
		}
		return ok
	})
}

// After this many small operations without a wait, the rest are batched into
// messages. A lone one needs no CPU at the target; a burst shares its cost.
const (
	maxUnbatched = 1
	maxBatched   = 1 << 10
	// maxValue is the largest by-value put that a channel can hold for its device.
	maxValue = 16
	// wakeCost is what a message to a computing rank of this node costs, in ns.
	wakeCost = 20_000
)

// injects chooses the path of an operation that is not empty.
func (ch *channel) injects(o *operation) bool {
	p := ch.peer
	if o.atomic() || o.via == RemotePack || p.OneSided() == nil {
		return false
	}
	if o.byValue && o.writes() && (o.size > maxValue || ch.burst >= maxUnbatched || o.source.Type != nil) {
		return false
	}
	if o.via == Inject {
		return true
	}
	// A one-sided request may first need a round trip that a message would not.
	detour := ch.gated() || ch.remote.isUnsettled() || ch.window.config.Flavor == FlavorDynamic || o.notifies && o.reads()
	if o.size <= maxBatched && (detour || ch.burst >= maxUnbatched) {
		return false
	}
	costs, size := &p.Limits.Costs, float64(o.size)
	mine, theirs := segments(o.source)+segments(o.result)-1, segments(pack.Buffer{Type: o.layout})
	inject := costs.InjectCall + costs.InjectSegment*float64(max(mine, theirs)) + costs.InjectByte*size
	packed := costs.PackCall + costs.PackSegment*float64(max(mine, theirs)) + costs.PackByte*size
	if detour {
		inject += costs.PackCall
	} else if p.Shared != nil && p.Shared.Busy() {
		packed += wakeCost
	}
	return inject < packed
}

func segments(b pack.Buffer) int {
	if b.Type == nil {
		return 1
	}
	return b.Type.Segments()
}

func (ch *channel) inject(o *operation) (done completion, err error) {
	if err = ch.awaitGrant(); err == nil {
		err = ch.remote.settle()
	}
	if err != nil {
		return done, err
	}
	w, p := ch.window, ch.peer
	if ch.data.device == nil {
		ch.data.device = p.OneSided()
	}
	bounced := &w.engine.Stats.Transports[p.Transport].BouncedBytes
	bouncedBefore := bounced.Load()
	if w.config.Flavor == FlavorDynamic {
		err = ch.injectAttached(o)
	} else {
		err = ch.injectAt(o, lease{address: ch.target.address + uint64(o.offset), key: ch.target.key})
	}
	if err != nil {
		return done, err
	}
	ch.countOneSided(o)
	if n := bounced.Load() - bouncedBefore; n > 0 {
		w.stats.BouncedBytes.Add(min(n, uint64(o.size)))
	}
	return ch.track(o, &ch.data)
}

func (ch *channel) countOneSided(o *operation) {
	if ch.oneSided == nil {
		ch.oneSided = ch.window.stats.Traffic(ch.peer.Transport, stats.Inject)
	}
	ch.oneSided[o.kind].AddOwned(o.size)
}

// track returns the completion of an operation that was posted to s.
func (ch *channel) track(o *operation, s *stream) (done completion, err error) {
	if o.awaited {
		err = s.cover(ch.peer, false)
		done = completion{channel: ch, stream: s, ticket: s.ticket}
	}
	if o.awaited || o.size > maxBatched {
		ch.peer.Push()
	}
	return done, err
}

// injectAt posts o to the target's extent at l, and then any notification.
func (ch *channel) injectAt(o *operation, l lease) error {
	p, s := ch.peer, &ch.data
	local := o.result
	if o.writes() {
		local = o.source
	}
	if o.byValue && o.writes() {
		// Another goroutine may have taken the place while this one waited.
		if ch.burst >= maxUnbatched {
			if err := ch.finish(s, false); err != nil {
				return err
			}
			return ch.injectAt(o, l)
		}
		local.Mem = ch.values[ch.burst][:copy(ch.values[ch.burst][:], local.Mem)]
	}
	if o.size <= maxBatched {
		ch.burst++
	}

	buffer := ch.window.service.takeSegments()
	defer ch.window.service.returnSegments(buffer)
	buffer.start(local, o.within(nil), l.address, o.size, p.Limits.MaxSegment)
	signaler, _ := s.device.(transport.Signaler)
	signals := o.notifies && o.writes() && signaler != nil
	for last := false; !last; {
		var batch []transport.Segment
		batch, last = buffer.next()
		kept := 0
		if last && signals {
			kept = 1
		}
		if err := ch.post(o.writes(), l.key, batch[:len(batch)-kept]); err != nil {
			return err
		}
		if kept == 1 {
			// The signal must follow the accumulates that are batched or spilled.
			return p.Post(func() bool {
				sent := p.Drained() && signaler.WriteSignal(l.key, batch[len(batch)-1], engine.SignalValue(ch.target.port, uint16(o.slot)))
				if sent {
					s.unticketed, s.unconfirmed, ch.signalled = true, true, true
				}
				return sent
			})
		}
	}
	if !o.notifies {
		return nil
	}
	if err := ch.finishReads(); err != nil {
		return err
	}
	return ch.signal(o.slot)
}

func (ch *channel) post(write bool, key uint32, batch []transport.Segment) error {
	s := &ch.data
	if len(batch) == 0 {
		return nil
	}
	return ch.peer.Post(func() bool {
		for len(batch) > 0 {
			var n int
			if write {
				n, s.unconfirmed = s.device.Write(key, batch), true
			} else {
				n, s.reading = s.device.Read(key, batch), true
			}
			if s.unticketed, batch = true, batch[n:]; n == 0 {
				return false
			}
		}
		return true
	})
}

// finish waits until the stream's requests are locally complete or visible.
func (ch *channel) finish(s *stream, visible bool) error {
	if s.device == nil {
		return nil
	}
	if err := s.cover(ch.peer, visible); err != nil {
		return err
	}
	return ch.awaitLocal(ch.window.waiting(stats.Flush), completion{stream: s, ticket: s.ticket})
}

// finishReads waits for the one-sided requests that a later message could overtake.
func (ch *channel) finishReads() error {
	if s := &ch.data; s.device != nil && (s.reading || s.device.Done() < s.readTicket) {
		if err := ch.finish(s, false); err != nil {
			return err
		}
	}
	return ch.finish(&ch.atomics, true)
}

// A segmentBuffer pairs the runs of a local and a remote layout, a batch at a time.
type segmentBuffer struct {
	local, remote runCursor
	address       uint64
	rest, longest int
	segments      [256]transport.Segment
	used          int
}

type runCursor struct {
	pack.Buffer
	at     int // in the stream, of the first run that is not in runs
	runs   []pack.Run
	buffer [128]pack.Run
}

func (c *runCursor) start(b pack.Buffer, size int) {
	if c.Buffer, c.at, c.runs = b, 0, nil; b.Type == nil {
		c.buffer[0] = pack.Run{Len: size}
		c.runs = c.buffer[:1]
	}
}

func (c *runCursor) run() *pack.Run {
	if len(c.runs) == 0 {
		c.runs = c.buffer[:pack.Runs(c.Type, c.at, c.buffer[:])]
		for _, r := range c.runs {
			c.at += r.Len
		}
	}
	return &c.runs[0]
}

// take returns where the next n bytes, all within the current run, are in Mem.
func (c *runCursor) take(n int) int {
	r := &c.runs[0]
	at := c.Base + r.Offset
	if r.Offset, r.Len = r.Offset+n, r.Len-n; r.Len == 0 {
		c.runs = c.runs[1:]
	}
	return at
}

func (b *segmentBuffer) start(local, remote pack.Buffer, address uint64, size, longest int) {
	b.local.start(local, size)
	b.remote.start(remote, size)
	b.address, b.rest, b.longest = address, size, longest
}

func (b *segmentBuffer) next() (batch []transport.Segment, last bool) {
	batch = b.segments[:0]
	for b.rest > 0 && len(batch) < len(b.segments) {
		n := min(b.local.run().Len, b.remote.run().Len, b.longest)
		batch = append(batch, transport.Segment{Local: b.local.Mem[b.local.take(n):][:n], Remote: b.address + uint64(b.remote.take(n))})
		b.rest -= n
	}
	b.used = max(b.used, len(batch))
	return batch, b.rest == 0
}

func (s *service) takeSegments() *segmentBuffer {
	if n := len(s.spareSegments); n > 0 {
		b := s.spareSegments[n-1]
		s.spareSegments = s.spareSegments[:n-1]
		return b
	}
	return new(segmentBuffer)
}

func (s *service) returnSegments(b *segmentBuffer) {
	const maxSpare = 8
	if len(s.spareSegments) < maxSpare {
		clear(b.segments[:b.used])
		b.used, b.local.Buffer, b.remote.Buffer = 0, pack.Buffer{}, pack.Buffer{}
		s.spareSegments = append(s.spareSegments, b)
	}
}

// issueWithNIC handles the atomics and notifications of a NICAtomics window.
func (ch *channel) issueWithNIC(o *operation) (done completion, err error) {
	w, n := ch.window, ch.target.near
	if o.atomic() && o.size > 0 {
		if done, err = ch.postAtomics(o); err != nil || !o.notifies {
			return done, err
		}
		o.size = 0
	}
	if err := ch.finish(&ch.atomics, true); err != nil {
		return done, err
	}
	switch {
	case n != nil && n.mapped:
		w.engine.Unlock()
		defer w.engine.Lock()
		return completion{}, w.apply(o, n, n.mem[o.offset:][:o.extent], 0)
	case o.size > 0 && ch.injects(o):
		return ch.inject(o)
	}
	return ch.pack(o)
}

func (ch *channel) postAtomics(o *operation) (done completion, err error) {
	s := &ch.atomics
	if err = ch.awaitGrant(); err == nil {
		err = ch.remote.settle()
	}
	if err == nil && s.device == nil {
		s.device, err = ch.peer.NIC()
	}
	if err != nil {
		return done, err
	}
	device, at := s.device.(transport.Atomics), 0
	err = ch.peer.Post(func() bool {
		for ; at < o.size; at += 8 {
			var old *uint64
			if o.reads() {
				old = memory.As[uint64](o.result.Mem[at:])
			}
			address, ok := ch.target.address+uint64(o.offset+at), false
			switch {
			case o.kind == stats.CompareAndSwap:
				ok = device.CompareSwap(ch.target.key, address, o.compare, o.swap, old)
			case o.writes():
				ok = device.FetchAdd(ch.target.key, address, word(o.source.Mem[at:][:8]), old)
			default:
				ok = device.FetchAdd(ch.target.key, address, 0, old)
			}
			if s.unticketed, s.unconfirmed = true, true; !ok {
				return false
			}
		}
		return true
	})
	if err != nil {
		return done, err
	}
	ch.countOneSided(o)
	return ch.track(o, s)
}
