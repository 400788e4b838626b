package window

import (
	"encoding/binary"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
	rmasync "github.com/rma/rma/sync"
)

// Operations that travel as messages. The source has been consumed when the call
// returns. These functions need the engine locked, and may wait.

// send issues o to a target whose memory is not mapped.
func (w *core) send(o *operation) error {
	if err := w.engine.Err(); err != nil {
		return err
	}
	// The epoch may have closed while this goroutine queued for the lock.
	if !o.deferred && w.epoch.Access(o.target) != o.access {
		var err error
		if o.access, err = w.epoch.Covering(o.target); err != nil {
			return err
		}
		w.epoch.Use()
	}
	if o.size == 0 && !o.notifies {
		return nil
	}
	ch, err := w.channel(o.target)
	if err != nil {
		return err
	}
	ch.enter(o.access)
	switch {
	case w.config.NICAtomics && (o.atomic() || o.notifies):
		return ch.issueWithNIC(o)
	case o.size > 0 && ch.injects(o):
		return ch.inject(o)
	}
	return ch.pack(o)
}

// pack sends o by messages.
func (ch *channel) pack(o *operation) (err error) {
	credited := true
	if ch.gated() {
		// What the gate may keep must be small, and must not rely on cached layouts.
		if cost := 2*o.size + rmasync.MessageCost; o.layout == nil && o.size <= maxAheadSize && ch.ahead+cost <= rmasync.MaxAhead {
			ch.ahead, credited = ch.ahead+cost, false
		} else if err := ch.awaitAnswer(ch.ask(), stats.PSCW); err != nil {
			return err
		}
	}
	ch.noteUnleased()
	from, to := ch.vouchFor(o)
	ch.from, ch.to = from, to
	h := engine.Header{
		Kind: kindPut + engine.Kind(o.kind), Op: uint8(o.op), Elem: uint8(o.elem),
		Port: ch.target.port, Reply: ch.port, Offset: uint64(o.offset),
	}
	if o.notifies {
		h.Notify = uint16(o.slot + 1)
	}
	var layout *sentLayout
	if o.layout != nil {
		if layout, err = ch.define(o.layout); err != nil {
			return err
		}
		h.Layout = layout.slot + 1
	}
	switch {
	case o.size == 0:
		err = ch.signal(o.slot)
	case o.kind == stats.CompareAndSwap:
		err = ch.sendCompareAndSwap(o, &h, credited)
	default:
		err = ch.sendParts(o, &h, credited)
	}
	if layout != nil {
		ch.doneWith(layout)
	}
	if to == maxDisplacement || ch.doubtful {
		ch.unleased = ch.sent
	}
	if err != nil {
		return err
	}
	ch.packed[o.kind].AddLocked(o.size)
	// If the epoch has closed meanwhile, the next must begin on the general path.
	w := ch.window
	ch.batching = uint(o.size) <= ch.maxJoined && ch.active && w.checker == nil && !w.config.NICAtomics && !ch.mustEnter(w.epoch.Access(o.target)) && w.epoch.Access(o.target).Open()
	if o.notifies || o.reads() && o.size > maxBatched {
		ch.peer.Push()
	}
	if o.reads() {
		o.done.channel, o.done.answer = ch, ch.fetched
	}
	return nil
}

// minBreathing is the size from which an operation can afford a look at the clock.
const minBreathing = 4 << 10

// maxAheadSize is the longest operation that is sent before its epoch is granted.
const maxAheadSize = 8 << 10

func (ch *channel) signal(slot int) error {
	if err := ch.peer.Room(0, engine.NoReply); err != nil {
		return err
	}
	h, _ := ch.append(engine.KindSignal, 0)
	h.Notify = uint16(slot)
	ch.peer.Push()
	return nil
}

// creditFor is what a request takes for a reply of n bytes. One that a gate may
// hold takes none, or it could starve the peer's other windows.
func creditFor(n int, credited bool) int {
	if credited {
		return n
	}
	return engine.NoReply
}

func (ch *channel) sendCompareAndSwap(o *operation, h *engine.Header, credited bool) error {
	credit := creditFor(o.size, credited)
	if err := ch.peer.Room(swapBytes, credit); err != nil {
		return err
	}
	payload := ch.peer.AppendPart(h, engine.Part{Total: swapBytes}, swapBytes)
	binary.NativeEndian.PutUint64(payload, o.compare)
	binary.NativeEndian.PutUint64(payload[8:], o.swap)
	ch.sent++
	ch.expect(0, o.size, credit).into = o.result
	return nil
}

func (ch *channel) sendParts(o *operation, h *engine.Header, credited bool) error {
	p := ch.peer
	carries := o.writes()
	if !carries {
		h.Flags |= engine.FlagNoPayload
	}
	if o.result.Type != nil {
		h.Flags |= flagInline
	}
	for at := 0; at < o.size; {
		if o.size >= minBreathing {
			ch.window.engine.Breathe(min(o.size-at, p.MaxPayload()))
		}
		part, rest := engine.Part{At: uint64(at), Total: uint64(o.size)}, o.size-at
		if o.kind == stats.Put && o.layout == nil && o.source.Type == nil {
			if err := p.RoomToCarry(rest); err != nil {
				return err
			}
			at += p.Carry(h, part, o.source.Mem[at:])
			ch.sent++
			continue
		}

		n, carried, credit := p.Piece(rest, o.size), 0, engine.NoReply
		if o.kind == stats.Get {
			n = min(rest, p.MaxRequest())
		} else if o.atomic() {
			n = o.piece(at, n)
		}
		if carries {
			carried = n
		}
		if o.reads() {
			credit = creditFor(n, credited)
		}
		if err := p.Room(carried, credit); err != nil {
			return err
		}
		if payload := p.AppendPart(h, part, n); carries {
			fill(p, payload, &o.source, at)
		}
		if ch.sent++; o.reads() {
			ch.expect(at, at+n, credit).into = o.result
		}
		if at += n; o.reads() && at < o.size {
			p.Push()
		}
		p.Commit()
	}
	return nil
}

// fill gives the latest message b's stream from at, and commits it.
func fill(p *engine.Peer, payload []byte, b *pack.Buffer, at int) {
	if b.Type == nil {
		p.Fill(payload, b.Mem[at:][:len(payload)])
		return
	}
	// A piece within one long run needs no packing.
	var run [1]pack.Run
	if len(payload) > maxBatched && b.Type.Size()/b.Type.Segments() >= len(payload) && pack.Runs(b.Type, at, run[:]) == 1 && run[0].Len >= len(payload) {
		p.Fill(payload, b.Mem[b.Base+run[0].Offset:][:len(payload)])
		return
	}
	b.Pack(payload, at)
	p.Commit()
}
