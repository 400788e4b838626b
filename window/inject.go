package window

import (
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/transport"
)

// Operations that travel as one-sided requests. These functions need the engine
// locked, and may wait.

func (ch *channel) inject(o *operation) (err error) {
	if o.size >= minBreathing {
		ch.window.engine.Breathe(o.size)
	}
	if err = ch.awaitGrant(); err == nil {
		err = ch.remote.settle()
	}
	if err != nil {
		return err
	}
	w, p := ch.window, ch.peer
	if ch.data.device == nil {
		ch.data.device = p.OneSided()
	}
	bounced := &w.engine.Stats.Transports[p.Transport].BouncedBytes
	bouncedBefore := bounced.Load()
	l, err := ch.awaitLease(o)
	if err != nil {
		return err
	} else if l == nil {
		return ch.pack(o) // for the target to refuse
	}
	ch.injecting++
	memory.StoreRelease(&w.borrows, 1)
	err = ch.injectAt(o, l.address+uint64(o.offset)-l.start, l.key)
	if ch.injecting--; len(ch.revoked) > 0 {
		w.engine.Stir()
	}
	if err != nil {
		return err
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
	ch.oneSided[o.kind].AddLocked(o.size)
}

// track sets the completion of an operation that was posted to s.
func (ch *channel) track(o *operation, s *stream) (err error) {
	if o.awaited {
		err = s.cover(ch.peer, false)
		o.done = completion{channel: ch, answer: ch.lent, stream: s, ticket: s.ticket}
		ch.peer.Push()
	} else if o.size > maxBatched {
		ch.peer.Posted(o.size)
	}
	return err
}

// injectAt posts o to the target's extent at address, and then any notification.
func (ch *channel) injectAt(o *operation, address uint64, key uint32) error {
	p, s := ch.peer, &ch.data
	if o.size >= minShared && ch.hasHelp(o) {
		return ch.injectShared(o, address, key)
	}
	local := o.local()
	if o.byValue && o.writes() {
		// Another goroutine may have taken the place while this one waited.
		if ch.burst >= maxUnbatched {
			if err := ch.finish(s, false); err != nil {
				return err
			}
			return ch.injectAt(o, address, key)
		}
		local.Mem = ch.values[ch.burst][:copy(ch.values[ch.burst][:], local.Mem)]
	}
	if o.size <= maxBatched {
		ch.burst++
	}

	buffer := ch.window.service.takeSegments()
	defer ch.window.service.returnSegments(buffer)
	buffer.start(local, o.within(nil), address, o.size, p.Limits.MaxSegment)
	signaler, _ := s.device.(transport.Signaler)
	signals := o.notifies && o.writes() && signaler != nil
	for last := false; !last; {
		var batch []transport.Segment
		batch, last = buffer.next()
		kept := 0
		if last && signals {
			kept = 1
		}
		if err := ch.post(o.writes(), key, batch[:len(batch)-kept]); err != nil {
			return err
		}
		if !last {
			ch.window.engine.Breathe(o.size)
		}
		if kept == 1 {
			// The signal must follow the accumulates that are batched or spilled.
			return p.Post(func() bool {
				sent := p.Drained() && signaler.WriteSignal(key, batch[len(batch)-1], engine.SignalValue(ch.target.port, uint16(o.slot)))
				if sent {
					s.unticketed, s.unconfirmed, ch.signalled = true, true, true
				}
				return sent
			})
		}
	}
	return ch.notifyAfter(o)
}

// notifyAfter sends o's notification, if it has one, as a message of its own.
func (ch *channel) notifyAfter(o *operation) error {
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
