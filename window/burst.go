package window

import (
	"unsafe"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
	rmasync "github.com/rma/rma/sync"
)

// The short path of messages, at both ends. Once the general path has sent a small operation
// on a channel, and set it batching, those that are small and contiguous need only join the
// open frame. All else, errors included, is left to the general path.

// A call is an operation without its slices and attributes.
type call struct {
	kind         stats.Op
	op           datatype.Op
	target, disp int
}

// swapBytes is the payload of a compare-and-swap: what to compare, and what to swap in.
const swapBytes = 16

// maxJoinedFor bounds the operations of the short path. Within a node, one of a few pages
// is still quicker as one message than in pieces or by the kernel.
func maxJoinedFor(p *engine.Peer) uint {
	if p.Shared != nil {
		return 16 << 10
	}
	return maxBatched
}

// batch issues c, on size bytes of a target that is not direct, and reports whether it
// has. result is nil unless c fetches. The engine is not locked.
func (v *view) batch(c call, source, result unsafe.Pointer, size int) bool {
	e := v.engine
	if !e.TryLock() {
		e.Lock()
	}
	joined := v.join(c, source, result, size) != nil
	e.Unlock()
	return joined
}

// join is batch with the engine locked. It returns the channel, or nil.
func (v *view) join(c call, source, result unsafe.Pointer, size int) *channel {
	if uint(c.target) >= uint(len(v.targets)) || v.targets[c.target].channel == nil {
		return nil
	}
	ch, carried, credit := v.targets[c.target].channel, size, engine.NoReply
	p, first := ch.peer, engine.Lead(kindPut+engine.Kind(c.kind), 0, uint8(c.op), uint8(v.plain))
	if result != nil {
		switch credit = size; c.kind {
		case stats.Get:
			carried, first = 0, engine.Lead(kindGet, engine.FlagNoPayload, 0, 0)
		case stats.CompareAndSwap:
			carried = swapBytes
		}
	}
	offset := uint64(c.disp * v.size)
	switch {
	case !ch.batching, uint(size-1) >= ch.maxJoined, uint(c.disp) > v.maxFarDisp, offset < ch.from, offset+uint64(size) > ch.to, ch.gated(), v.engine.Failed():
		return nil
	case !v.epoch.Access(c.target).Open(), !ch.active, !p.HasRoom(carried, credit), ch.expected.full():
		if !ch.readyToJoin(carried, credit) {
			return nil
		}
	}
	ch.sent++
	h := p.Next(carried)
	h.Set(first, ch.target.port, ch.port, max(carried, size), offset)
	if result != nil {
		r := ch.expected.add()
		r.into.Mem, r.at, r.end, r.number, r.credit = memory.At(result, size), 0, size, ch.sent, credit
		p.Borrow(credit)
		ch.asked, ch.fetched = ch.sent, ch.sent
		memory.StoreRelease(&v.borrows, 1)
	}
	ch.packed[c.kind].AddLocked(size)
	switch {
	case size > maxBatched:
		ch.sendJoined(h.Payload(carried), memory.At(memory.Hide(source), carried))
		return ch
	case carried == 8:
		*memory.Word(h.Payload(8), 0) = *(*uint64)(source)
	case carried > 0:
		pack.Move(h.Payload(carried), memory.At(source, carried))
	}
	p.Mark()
	p.Commit()
	return ch
}

// sendJoined ends join for an operation that is long enough to leave at once. Requests
// behind one that is unanswered can share a frame.
func (ch *channel) sendJoined(payload, source []byte) {
	const requestsInFrame = 8
	p := ch.peer
	if p.Mark(); len(source) > 0 {
		p.Fill(payload, source)
	} else if (ch.expected.tail-ch.expected.head)%requestsInFrame == 1 {
		p.Push()
	}
}

// readyToJoin does what join seldom needs, and reports whether join can go on.
func (ch *channel) readyToJoin(carried, credit int) bool {
	w := ch.window
	if !w.epoch.Access(ch.rank).Open() && !w.epoch.Use() || !ch.peer.TryRoom(carried, credit) {
		return false
	}
	if !ch.active {
		w.activate(ch)
	}
	if ch.expected.full() {
		ch.expected.grow()
	}
	return true
}

// reduces reports whether batch can take an accumulate by op.
func (e *element) reduces(op datatype.Op) bool { return e.applies(op) && op != datatype.NoOp }

// ServeShort takes flushes, completes, and small operations that are whole and contiguous.
func (s *server) ServeShort(p *engine.Peer, frame []byte) []byte {
	if !s.ready || s.gate.Blocks(p) {
		return frame
	}
	mem, start, longest := s.local, uint64(0), maxJoinedFor(p)
	if r := s.regions.last; r != nil && !r.detached {
		mem, start = r.exposure.Mem, r.start
	}
	for len(frame) >= engine.HeaderSize {
		h := engine.HeaderOf(frame)
		at, n, length := h.Offset-start, int(h.Len), engine.Footprint(int(h.Len))
		switch {
		case h.Port != s.port, h.Layout|h.Notify != 0:
			return frame
		case h.Kind == kindFlush && h.Flags == 0 && n == 0:
			p.AppendReply(h.Reply, 0)
		case h.Kind == kindLeave && h.Flags == 0 && n == 0 && rmasync.Access(h.Op) == rmasync.Started:
			s.engine.PushLocked() // replies need not wait for the atomic update
			rmasync.Raise(s.self.control.Completes)
		case uint(n-1) >= longest, at >= uint64(len(mem)):
			return frame
		case h.Kind == kindGet && h.Flags == engine.FlagNoPayload && n <= len(mem)-int(at):
			if reply := p.AppendReply(h.Reply, n); n == 8 {
				*memory.Word(reply, 0) = *memory.Word(mem, int(at))
				p.Commit()
			} else {
				p.Fill(reply, memory.Within(mem, int(at), n))
			}
			length = engine.HeaderSize
		case h.Flags != 0, length > len(frame):
			return frame
		case h.Kind == kindPut && n <= len(mem)-int(at):
			if n == 8 {
				*memory.Word(mem, int(at)) = *memory.Word(frame, engine.HeaderSize)
			} else {
				pack.Deliver(memory.Within(mem, int(at), n), h.Payload(n))
			}
		case !s.reduceShort(p, h, n, mem[at:]):
			return frame
		}
		frame = frame[length:]
	}
	return frame
}

// reduceShort applies an accumulate of any kind, with n bytes of payload, to the start of mem.
func (s *server) reduceShort(p *engine.Peer, h *engine.Header, n int, mem []byte) bool {
	kind, op, elem, size := h.Kind, datatype.Op(h.Op), datatype.Kind(h.Elem), n
	switch {
	case elem >= datatype.NumKinds:
		return false
	case kind == kindCompareAndSwap && n == swapBytes && swappable(elem):
		size = elem.Size()
	case kind != kindAccumulate && kind != kindGetAccumulate, op >= datatype.Replace, operatorsByKind[elem]>>op&1 == 0:
		return false
	case elem.Size()&(elem.Size()-1) != 0, n&(elem.Size()-1) != 0:
		return false
	}
	address := memory.Address(mem)
	stripe := s.self.stripes.Of(address)
	if size > len(mem) || !rmasync.InOneStripe(address, size) || !stripe.TryLock(s.self.holder) {
		return false
	}
	switch payload := h.Payload(n); kind {
	case kindAccumulate:
		pack.Apply(mem[:n], payload, op, elem)
	case kindGetAccumulate:
		pack.FetchApply(p.AppendReply(h.Reply, n), mem[:n], payload, op, elem)
	default:
		compareAndSwap(p.AppendReply(h.Reply, size), mem[:size], *memory.Word(payload, 0), *memory.Word(payload, 8))
	}
	stripe.Unlock()
	p.Commit()
	return true
}

// ServeShort takes replies that are whole and contiguous.
func (ch *channel) ServeShort(_ *engine.Peer, frame []byte) []byte {
	for len(frame) >= engine.HeaderSize && ch.expected.head != ch.expected.tail {
		h, r := engine.HeaderOf(frame), ch.expected.first()
		n := int(h.Len)
		switch {
		case h.Kind != engine.KindReply, h.Flags|h.Op != replyData, h.Port != ch.port:
			return frame
		case n != r.end-r.at, r.into.Type != nil, engine.Footprint(n) > len(frame):
			return frame
		case n == 8:
			*memory.Word(r.into.Mem[r.at:r.end], 0) = *memory.Word(frame, engine.HeaderSize)
		case n > 0:
			pack.Deliver(r.into.Mem[r.at:r.end], h.Payload(n))
		}
		ch.retire(r)
		frame = frame[engine.Footprint(n):]
	}
	return frame
}
