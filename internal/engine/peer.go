package engine

import (
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/rma/rma/internal/limits"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
	"github.com/rma/rma/transport"
)

// A Peer is a rank of the world, seen from here. Its methods are locked.
//
// Messages are appended to an open frame, which is sent when it is long enough,
// when anyone waits, and on the next tick. Appending never blocks: without room
// on the link a frame spills to the heap. Callers avoid that by [Peer.Room], and
// what handlers spill is bounded by the credit that their requests took.
type Peer struct {
	frame  []byte
	used   int
	weight int // of the messages in frame, against Limits.Batch

	Rank      int
	Transport stats.Transport
	Limits    transport.Limits
	// Shared is nil unless the peer's memory can be mapped. It needs no lock.
	Shared transport.SharedLink

	engine   *Engine
	link     transport.Link // nil for this rank itself
	bulk     transport.BulkLink
	gather   transport.GatherLink
	oneSided transport.OneSided
	nic      transport.OneSided // for atomics; another link than link, within a node

	onHeap     bool // frame is
	spill      [][]byte
	spillBytes int
	listed     bool // in the engine's unsent
	held       bool // the link holds something back until a push
	chained    int  // bytes of one-sided requests among that, against Limits.Chain
	borrowed   int

	ports   portTable
	landing struct {
		handler Handler
		header  Header
		message Message
	}
	letter *letter // whose payload is arriving

	heard            bool // from the peer
	told, left, lost bool // this rank said its last word; the peer did; the link died
}

// Peer returns a rank of the world, and on first use begins to connect it. Locked.
func (e *Engine) Peer(rank int) *Peer {
	if p := e.peers[rank]; p != nil {
		return p
	}
	return e.newPeer(rank)
}

func (e *Engine) newPeer(rank int) *Peer {
	p := &Peer{Rank: rank, Transport: e.Routes[rank], engine: e}
	e.peers[rank] = p
	if t := e.Transports[p.Transport]; t != nil {
		p.Limits = t.Limits()
		p.Limits.Costs = e.Settings.Costs(t.Name(), p.Limits.Costs)
		p.Limits.DistantCosts = e.Settings.Costs(t.Name(), p.Limits.DistantCosts)
		if p.lost = e.stopped; !p.lost {
			p.link = t.Link(rank)
			p.bulk, _ = p.link.(transport.BulkLink)
			p.gather, _ = p.link.(transport.GatherLink)
			p.Shared, _ = p.link.(transport.SharedLink)
			e.linked = append(e.linked, p)
			// The sleep in progress does not cover the new link.
			e.touch()
		}
	}
	return p
}

// Connect waits until the link is up.
func (p *Peer) Connect() error {
	if p.link == nil {
		return p.engine.Err()
	}
	return p.until(stats.Collective, "the connection to", p.link.Ready)
}

func (p *Peer) until(reason stats.Sync, what string, done func() bool) error {
	e := p.engine
	return e.Until(Wait{Account: &e.Stats.Waits[reason]}, done, func() string { return fmt.Sprintf("%s rank %d", what, p.Rank) })
}

// MaxPayload is the most that one message carries within a frame.
func (p *Peer) MaxPayload() int { return (p.Limits.MaxFrame - HeaderSize - partSize) &^ 63 }

// Fits reports whether the open frame has room for a message of n bytes.
func (p *Peer) Fits(n int) bool { return p.used+HeaderSize+partSize+n <= len(p.frame) && !p.onHeap }

// Room waits until a message of n <= MaxPayload bytes can be appended without
// spilling, and until there is credit for a reply of the given length unless that is negative.
func (p *Peer) Room(n, reply int) error {
	if p.TryRoom(n, reply) {
		return nil
	}
	if err := p.engine.Err(); err != nil {
		return err
	}
	return p.until(stats.Credit, "room on the link to", func() bool {
		// With some credit to spare, the requests that follow can share a frame.
		return (reply < 0 || p.borrowed <= p.Limits.InFlight*3/4) && p.TryRoom(n, reply)
	})
}

// TryRoom is Room that does not wait, and reports whether it succeeded.
func (p *Peer) TryRoom(n, reply int) bool {
	return p.hasCredit(reply) && (p.Fits(n) || p.reserve(Footprint(partSize+n)))
}

// HasRoom is the part of TryRoom that inlines, for a whole message.
func (p *Peer) HasRoom(n, reply int) bool {
	return p.used+Footprint(n) <= len(p.frame) && p.borrowed+reply <= p.Limits.InFlight-2*HeaderSize
}

// Next adds a message that carries n bytes, after TryRoom. The caller fills in all of it,
// and then calls Mark and Commit.
func (p *Peer) Next(n int) *Header {
	h := HeaderOf(memory.Within(p.frame, p.used, HeaderSize))
	n = Footprint(n)
	p.used += n
	p.weight += n + p.Limits.MessageWeight
	return h
}

// NoReply asks Room for no credit.
const NoReply = -1

func replyCost(n int) int { return n + 2*HeaderSize }

func (p *Peer) hasCredit(reply int) bool {
	return reply < 0 || p.borrowed == 0 || p.borrowed+replyCost(reply) <= p.Limits.InFlight
}

// overdrawn reports whether p has asked for more replies than its credit allows.
// The margin is for those that take none.
func (p *Peer) overdrawn() bool {
	const margin = 16 << 20
	return p.spillBytes > margin && p.spillBytes > margin+2*p.Limits.InFlight
}

// Borrow takes the credit for a reply of n bytes, after Room.
func (p *Peer) Borrow(n int) { p.borrowed += replyCost(n) }

// Repay undoes Borrow.
func (p *Peer) Repay(n int) { p.borrowed -= replyCost(n) }

// reserve sends the open frame, and opens one on the link if it can.
func (p *Peer) reserve(n int) bool {
	if p.used > 0 {
		p.send()
	}
	if len(p.spill) > 0 || p.lost {
		return false
	}
	// A reservation lasts until it is sent, so one that is too short is filled.
	if p.frame != nil {
		p.Append(kindPadding, 0, 0)
		p.send()
	}
	if p.frame = p.link.Reserve(n); p.frame == nil {
		return false
	}
	p.Mark()
	return true
}

// Mark says that p has something to push. Append does that itself.
func (p *Peer) Mark() {
	if !p.listed || p.engine.batching.Load() == 0 {
		p.startBatch()
	}
}

func (p *Peer) startBatch() {
	e := p.engine
	if !p.listed {
		p.listed, e.unsent = true, append(e.unsent, p)
	}
	memory.StoreRelease(&e.batching, 1)
	if !e.polling {
		e.touch()
	}
}

const spillFrameSize = 4 << 10

var spillFrames = sync.Pool{New: func() any { return new([spillFrameSize]byte) }}

// extend makes room for n more bytes, on the heap if need be.
func (p *Peer) extend(n int) {
	if p.used+n > len(p.frame) && !p.reserve(n) {
		p.onHeap = true
		if n <= spillFrameSize {
			p.frame = spillFrames.Get().(*[spillFrameSize]byte)[:]
		} else {
			p.frame = make([]byte, n)
		}
	}
}

// Append adds a message with n <= MaxPayload bytes of payload, for the caller to
// fill in before it next uses the engine.
func (p *Peer) Append(kind Kind, port uint16, n int) (*Header, []byte) {
	if p.used+Footprint(n) > len(p.frame) {
		p.extend(Footprint(n))
	}
	p.Mark()
	h := p.Next(n)
	*h = Header{Kind: kind, Port: port, Len: uint32(n)}
	return h, h.Payload(n)
}

// AppendReply is Append of a reply that is n bytes of data.
func (p *Peer) AppendReply(port uint16, n int) []byte {
	_, payload := p.Append(KindReply, port, n)
	return payload
}

// AppendPart is Append for n bytes of a transfer, with a header like h.
func (p *Peer) AppendPart(h *Header, part Part, n int) []byte {
	whole := part.At == 0 && part.Total == uint64(n)
	front, carried := 0, n
	if !whole {
		front = partSize
	}
	if h.Flags&(FlagNoPayload|flagBulk) != 0 {
		carried = 0
	}
	header, space := p.Append(h.Kind, h.Port, front+carried)
	*header = *h
	header.Len = uint32(n)
	if !whole {
		header.Flags |= flagPart
		*memory.As[Part](space) = part
	}
	return space[front:]
}

// Carry appends the front of data as a part of a transfer, and returns how much
// that was. Long payloads bypass the frame where the link allows it, so the
// receiver's Place must accept h.
func (p *Peer) Carry(h *Header, part Part, data []byte) int {
	if p.IsBulk(len(data)) && (p.Fits(0) || p.reserve(HeaderSize+partSize)) {
		n := min(len(data), p.Limits.MaxBulk)
		bulky := *h
		bulky.Flags |= flagBulk
		p.AppendPart(&bulky, part, n)
		// What a caller sends is usually followed by a flush, and a reply by nothing.
		if p.engine.polling {
			p.bulk.SendBulk(p.used, data[:n])
		} else {
			p.bulk.HoldBulk(p.used, data[:n])
			p.held = true
		}
		p.frame, p.used, p.weight = nil, 0, 0
		return n
	}
	n := p.Piece(len(data), int(part.Total))
	p.Fill(p.AppendPart(h, part, n), data[:n])
	return n
}

// minGathered is the least payload that is worth a frame to spare it a copy.
const minGathered = 1 << 10

// Fill copies data to the payload of the latest message, and then commits.
func (p *Peer) Fill(payload, data []byte) {
	if p.gather == nil || p.onHeap || len(data) < minGathered {
		pack.Move(payload, data)
		p.Commit()
		return
	}
	p.gather.SendWith(p.used, p.used-memory.RoundUp(len(data), 8), data)
	p.frame, p.used, p.weight = nil, 0, 0
}

// IsBulk reports whether Carry sends n bytes outside a frame.
func (p *Peer) IsBulk(n int) bool { return p.bulk != nil && n >= p.Limits.MinBulk }

// RoomToCarry is Room for a Carry of n bytes.
func (p *Peer) RoomToCarry(n int) error {
	if p.IsBulk(n) {
		return p.Room(0, NoReply)
	}
	return p.Room(min(n, p.MaxPayload()), NoReply)
}

// sharedPiece is the least piece within a node, where each frame waits for cache lines.
const sharedPiece = 16 << 10

// Piece returns how much of the rest of a transfer one message should carry within
// a frame. Several pieces let the receiver work on one while the next is made.
func (p *Peer) Piece(rest, total int) int {
	const stages = 8
	least := 4 * p.Limits.Batch
	if p.Shared != nil {
		least = sharedPiece
	}
	return min(rest, p.MaxPayload(), max(total/stages&^63, least))
}

// MaxRequest is the longest reply that one request may ask for.
func (p *Peer) MaxRequest() int { return max(p.Limits.InFlight/4&^63, p.MaxPayload()) }

// Drained sends the open frame, and reports whether the link has all messages.
func (p *Peer) Drained() bool {
	if p.used > 0 {
		p.send()
	}
	return len(p.spill) == 0
}

// Commit sends the open frame if it is long enough to be worth it.
func (p *Peer) Commit() {
	if p.weight >= p.Limits.Batch {
		p.send()
	}
}

// PushAndAsk is Push for a caller that will wait for a receipt, or a reply of n bytes.
func (p *Peer) PushAndAsk(n int) {
	if p.Shared != nil && p.used > 0 && !p.onHeap {
		p.Shared.Ask(Footprint(n))
	}
	p.Push()
}

// Push sends the open frame, and the one-sided requests that were held back.
func (p *Peer) Push() {
	switch {
	case p.used == 0:
	case p.Shared == nil || p.onHeap:
		p.send()
	default: // the next frame is opened now, while this one travels
		p.link.Send(p.used)
		p.frame, p.used, p.weight = p.link.Reserve(HeaderSize), 0, 0
	}
	if p.held {
		if p.held, p.chained = false, 0; p.bulk != nil {
			p.bulk.Push()
		}
		for _, device := range [...]transport.OneSided{p.oneSided, p.nic} {
			if device != nil {
				device.Push()
			}
		}
	}
}

func (p *Peer) send() {
	if !p.onHeap {
		p.link.Send(p.used)
	} else if !p.lost {
		if len(p.spill) == 0 {
			p.engine.spilled = append(p.engine.spilled, p)
		}
		p.spill, p.spillBytes = append(p.spill, p.frame[:p.used]), p.spillBytes+p.used
	}
	p.frame, p.used, p.weight, p.onHeap = nil, 0, 0, false
}

// PushLocked is Push with the engine locked.
func (e *Engine) PushLocked() {
	if e.batching.Load() != 0 {
		e.pushUnsent()
	}
}

// pushUnsent leaves a lone peer listed, as it is likely to be the next too.
func (e *Engine) pushUnsent() {
	for _, p := range e.unsent {
		p.Push()
	}
	if len(e.unsent) > 1 {
		for _, p := range e.unsent {
			p.listed = false
		}
		e.unsent = e.unsent[:0]
	}
	memory.StoreRelease(&e.batching, 0)
}

// Push sends whatever is batched for any peer. It takes the lock if it needs it.
func (e *Engine) Push() {
	if e.batching.Load() != 0 {
		e.Lock()
		e.PushLocked()
		e.Unlock()
	}
}

func (e *Engine) drainSpills() (progressed bool) {
	e.spilled = slices.DeleteFunc(e.spilled, func(p *Peer) bool {
		for len(p.spill) > 0 && !p.lost {
			frame := p.spill[0]
			space := p.link.Reserve(len(frame))
			if space == nil {
				return false
			}
			p.link.Send(copy(space, frame))
			p.spillBytes -= len(frame)
			if cap(frame) == spillFrameSize {
				spillFrames.Put((*[spillFrameSize]byte)(frame[:spillFrameSize]))
			}
			p.spill[0], p.spill, progressed = nil, p.spill[1:], true
		}
		p.spill = nil
		return true
	})
	return progressed
}

// GlanceAtReceipt is [Engine.Glance] until a peer on this node has served every message.
// That needs no reply.
func (p *Peer) GlanceAtReceipt(account *stats.Wait) bool {
	if p.engine.PushLocked(); p.Shared == nil || len(p.spill) > 0 || p.lost {
		return false
	}
	word, value := p.Shared.Receipt()
	if word == nil || !p.engine.Glance(account, word, value) {
		return false
	}
	// A peer that has failed drops messages, but says so first.
	for polls := 0; p.engine.pollForOthers(); polls++ {
		if polls == clockPolls {
			return false
		}
	}
	memory.Edge()
	return !p.engine.Failed()
}

func (p *Peer) sayBye() {
	if !p.told {
		p.told = true
		p.Append(kindBye, 0, 0)
		p.Push()
	}
}

func (p *Peer) announceFailure(culprit int, cause string) {
	if !p.told {
		p.told = true
		h, payload := p.Append(kindFailure, 0, len(cause))
		h.Offset = uint64(culprit)
		copy(payload, cause)
	}
}

// lingers reports whether hanging up on p now could mislead it.
func (p *Peer) lingers() bool {
	return !p.lost && (!p.left || p.used > 0 || len(p.spill) > 0 || !p.link.Idle())
}

// CanLink reports whether there are descriptors to link to those ranks of the world
// that are not linked yet. A link that fails for want of them ends the job. Locked.
func (e *Engine) CanLink(ranks iter.Seq[int]) error {
	links := 0
	for rank := range ranks {
		if e.peers[rank] == nil && rank != e.Rank {
			links++
		}
	}
	if err := limits.Descriptors(DescriptorsPerLink * links); err != nil {
		return NoMemory(err)
	}
	return nil
}

// DescriptorsPerLink is the most that any transport needs while it connects: both
// sides may dial at once, and one socket is then duplicated.
const DescriptorsPerLink = 3
