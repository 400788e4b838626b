package window

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
	rmasync "github.com/rma/rma/sync"
)

// A channel is an origin's traffic to one target of one window. The engine's lock
// guards it.
//
// Its messages are numbered, and the target serves them in order. So a reply also
// vouches for every message before its request, and replies need no names.
type channel struct {
	window *core
	peer   *engine.Peer
	remote *remote
	target *target
	rank   int
	port   uint16 // for replies

	sent     uint64
	answered atomic.Uint64
	asked    uint64 // the latest message that has a reply
	fetched  uint64 // the latest that has a caller's slice until its reply
	lent     uint64 // the latest such that was delegated
	expected replyQueue
	refusal  error

	// entered is the epoch that the target's gate has been asked for, in message
	// entry. Until that is answered, ahead counts what the gate may have to keep.
	entered, requested rmasync.Access
	entry              uint64
	ahead              int
	lockWord           uint64 // at the target, when the channel last inquired

	data, atomics stream
	signalled     bool // by a write
	// burst counts the small operations since the last wait.
	burst int
	// batching says that small operations may join the open frame without more ado.
	// They must lie between these bytes.
	batching  bool
	from, to  uint64
	maxJoined uint

	// leases are sorted. A window that is not dynamic has one, for all its memory.
	leases    []lease
	revoked   []uint64
	injecting int // operations that have a lease, and requests yet to post
	// doubtful says that the target may refuse an operation of this active epoch.
	doubtful bool
	// unleased is the latest message that the target may refuse, in any epoch.
	unleased uint64
	values   [maxUnbatched][maxValue]byte

	active           bool
	packed, oneSided *stats.Traffic
}

// A reply says where the answer to a request belongs.
type reply struct {
	into    pack.Buffer
	at, end int // in its stream
	number  uint64
	credit  int // or engine.NoReply
}

// A replyQueue is a ring whose length is a power of two.
type replyQueue struct {
	ring       []reply
	head, tail int
}

func (q *replyQueue) first() *reply { return &q.ring[q.head&(len(q.ring)-1)] }

func (q *replyQueue) full() bool { return q.tail-q.head == len(q.ring) }

// add returns a new last entry of a queue that is not full.
func (q *replyQueue) add() *reply {
	q.tail++
	return &q.ring[(q.tail-1)&(len(q.ring)-1)]
}

func (q *replyQueue) grow() {
	grown := make([]reply, max(4, 2*len(q.ring)))
	for i := q.head; i < q.tail; i++ {
		grown[i&(len(grown)-1)] = q.ring[i&(len(q.ring)-1)]
	}
	q.ring = grown
}

// channel returns the channel to a target, and counts it as used in this epoch.
func (w *core) channel(rank int) (*channel, error) {
	t := &w.targets[rank]
	if t.channel == nil {
		if err := w.openChannel(rank); err != nil {
			return nil, err
		}
	}
	if !t.channel.active {
		w.activate(t.channel)
	}
	return t.channel, nil
}

func (w *core) activate(ch *channel) { ch.active, w.active = true, append(w.active, ch) }

func (w *core) openChannel(rank int) (err error) {
	t, p := &w.targets[rank], w.group.Peer(rank)
	ch := &channel{window: w, peer: p, remote: w.service.remote(p), target: t, rank: rank, maxJoined: maxJoinedFor(p)}
	if w.config.Flavor != FlavorDynamic {
		ch.leases = []lease{{0, uint64(t.size), t.address, t.key}}
	}
	ch.packed = w.stats.Traffic(p.Transport, stats.RemotePack)
	if ch.port, err = p.OpenPort(ch); err == nil {
		t.channel, w.channels = ch, append(w.channels, ch)
	}
	return err
}

// endEpoch forgets which channels the epoch used.
func (w *core) endEpoch() {
	for _, ch := range w.active {
		ch.active, ch.doubtful = false, false
		ch.endBatching()
	}
	w.active = w.active[:0]
	memory.StoreRelease(&w.borrows, 0)
}

// endBatching sends the next epoch down the general path, if it must enter a gate or
// vouch for its range.
func (ch *channel) endBatching() {
	ch.batching = ch.batching && ch.target.near != nil && ch.to != maxDisplacement
}

func (ch *channel) close() {
	ch.peer.ClosePort(ch.port)
	if ch.remote.unsettled.channel == ch {
		ch.remote.unsettled.channel = nil
	}
}

// append adds the channel's next message.
func (ch *channel) append(kind engine.Kind, n int) (*engine.Header, []byte) {
	ch.sent++
	h, payload := ch.peer.Append(kind, ch.target.port, n)
	h.Reply = ch.port
	return h, payload
}

// expect records that the latest message has a reply, of bytes at to end of a stream
// that the caller then gives.
func (ch *channel) expect(at, end, credit int) *reply {
	if ch.expected.full() {
		ch.expected.grow()
	}
	r := ch.expected.add()
	if r.at, r.end, r.number, r.credit = at, end, ch.sent, credit; credit != engine.NoReply {
		ch.peer.Borrow(credit)
	}
	if ch.asked = ch.sent; at < end {
		ch.fetched = ch.sent
		memory.StoreRelease(&ch.window.borrows, 1)
	}
	return r
}

// ask makes sure that all messages so far will be answered, and returns the last.
func (ch *channel) ask() uint64 {
	if ch.asked < ch.sent {
		ch.append(kindFlush, 0)
		ch.expect(0, 0, engine.NoReply)
	}
	return ch.sent
}

func (ch *channel) awaitAnswer(number uint64, reason stats.Sync) error {
	if ch.answered.Load() >= number {
		return nil
	}
	if ch.gated() && ch.requested.Passive() {
		reason = stats.Lock
	}
	e, account := ch.window.engine, &ch.window.stats.Waits[reason]
	ch.pushForReply()
	if ch.endBurst(); e.Glance(account, &ch.answered, number) {
		return nil
	}
	err := e.AtLeast(engine.Wait{Account: account, Inquirer: ch}, &ch.answered, number, ch.describeWait)
	ch.endBurst()
	return err
}

// pushForReply sends the open frame, before a wait for the replies that are expected.
func (ch *channel) pushForReply() {
	n := 0
	if ch.expected.head != ch.expected.tail {
		n = ch.expected.first().end - ch.expected.first().at
	}
	ch.peer.PushAndAsk(n)
}

func (ch *channel) awaitLocal(wait engine.Wait, done completion) error {
	e := ch.window.engine
	if ch.answered.Load() < done.answer {
		wait.Inquirer = ch
		if err := e.AtLeast(wait, &ch.answered, done.answer, ch.describeWait); err != nil {
			return err
		}
	}
	if s := done.stream; s != nil {
		if err := e.Until(wait, func() bool { return s.device.Done() >= done.ticket }, ch.describeWait); err != nil {
			return err
		}
	}
	ch.endBurst()
	return nil
}

// endBurst goes with a wait, after which a small operation may be alone again.
func (ch *channel) endBurst() {
	if ch.burst > 0 && ch.data.idle() {
		ch.burst = 0
	}
	// On this node a message is the quicker way, unless the peer has gone to compute.
	p := ch.peer
	ch.batching = ch.batching && (p.OneSided() == nil || p.Shared != nil && !p.Shared.Busy())
}

// Inquire asks who holds the lock that the channel may be waiting for.
func (ch *channel) Inquire() {
	if ch.lockWord = 0; ch.gated() && ch.requested.Passive() {
		h, _ := ch.peer.Append(kindInquire, ch.target.port, 0)
		h.Reply = ch.port
		ch.sent++ // so that Free waits for the reply
	}
}

func (ch *channel) describeWait() string {
	switch w := ch.window; {
	case ch.gated() && ch.lockWord != 0:
		return w.describeLock(ch.requested, ch.rank, ch.lockWord)
	case ch.gated() && ch.requested == rmasync.Started:
		return w.describeStart(ch.rank)
	default:
		return fmt.Sprintf("completing operations%s, for rank %d to answer", w.subject, ch.peer.Rank)
	}
}

// gated reports whether the target's gate may be holding the channel's messages.
func (ch *channel) gated() bool { return ch.answered.Load() < ch.entry }

func (ch *channel) mustEnter(a rmasync.Access) bool {
	return ch.entered == rmasync.None && ch.target.near == nil && a >= rmasync.Started && a <= rmasync.All
}

// enter asks a far target for the epoch, if that has not been done.
func (ch *channel) enter(a rmasync.Access) {
	if !ch.mustEnter(a) {
		return
	}
	if !ch.gated() {
		ch.ahead = 0
	}
	h, _ := ch.append(kindEnter, 0)
	h.Op = uint8(a)
	ch.entered, ch.requested, ch.entry = a, a, ch.sent
	ch.ahead += 2 * rmasync.MessageCost // with its end
}

// leave ends the epoch at the target.
func (ch *channel) leave(a rmasync.Access) {
	h, _ := ch.append(kindLeave, 0)
	h.Op, ch.entered = uint8(a), rmasync.None
}

// awaitGrant waits until the gate has let the channel in.
func (ch *channel) awaitGrant() error {
	if !ch.gated() {
		return nil
	}
	if ch.asked < ch.entry {
		ch.ask()
	}
	return ch.awaitAnswer(ch.entry, stats.PSCW)
}

// leaveUnsettled records that an epoch has closed with messages unanswered.
func (ch *channel) leaveUnsettled() {
	if ch.answered.Load() < ch.sent {
		ch.remote.unsettled.channel, ch.remote.unsettled.sent = ch, ch.sent
	}
}

func (r *remote) isUnsettled() bool {
	return r.unsettled.channel != nil && r.unsettled.channel.answered.Load() < r.unsettled.sent
}

func (r *remote) settle() error {
	if !r.isUnsettled() {
		return nil
	}
	return r.unsettled.channel.awaitAnswer(r.unsettled.channel.ask(), stats.Flush)
}

func (ch *channel) takeRefusal() error {
	err := ch.refusal
	ch.refusal = nil
	return err
}

var errStrayReply = errors.New("a reply matches no request")

// Serve takes a reply.
func (ch *channel) Serve(_ *engine.Peer, m *engine.Message) error {
	if m.Op != replyData {
		return ch.takeNotice(m)
	}
	if ch.expected.head == ch.expected.tail {
		return errStrayReply
	}
	r := ch.expected.first()
	switch {
	case len(m.Payload) > r.end-r.at:
		return errStrayReply
	case len(m.Payload) == 0:
	case r.into.Type == nil:
		move(r.into.Mem[r.at:][:len(m.Payload)], m.Payload)
	default:
		r.into.Unpack(m.Payload, r.at)
	}
	ch.advance(r, len(m.Payload))
	return nil
}

func (ch *channel) advance(r *reply, n int) {
	if r.at += n; r.at == r.end {
		ch.retire(r)
	}
}

// retire ends the first reply that is expected.
func (ch *channel) retire(r *reply) {
	if r.credit != engine.NoReply {
		ch.peer.Repay(r.credit)
	}
	r.into = pack.Buffer{}
	ch.expected.head++
	memory.StoreRelease64(&ch.answered, r.number)
}

// Place gives the destination of a long reply.
func (ch *channel) Place(_ *engine.Peer, m *engine.Message) ([]byte, error) {
	if ch.expected.head < ch.expected.tail {
		if r := ch.expected.first(); r.into.Type == nil && int(m.Len) <= r.end-r.at {
			return r.into.Mem[r.at:][:m.Len], nil
		}
	}
	return nil, errStrayReply
}

// Placed follows Place.
func (ch *channel) Placed(_ *engine.Peer, m *engine.Message) {
	ch.advance(ch.expected.first(), int(m.Len))
}

// takeNotice takes a reply that is not data.
func (ch *channel) takeNotice(m *engine.Message) error {
	switch m.Op {
	case replyRefusal:
		if ch.expected.head == ch.expected.tail {
			return errStrayReply
		}
		r := ch.expected.first()
		ch.advance(r, r.end-r.at)
		fallthrough
	case replyLateRefusal:
		if ch.refusal == nil {
			ch.refusal = notAttached(ch.rank, m.Offset)
		}
	case replyLockWord:
		ch.lockWord = m.Offset
	case replyLease:
		return ch.takeLease(m)
	case replyRevoke:
		ch.giveUpLease(m.Offset)
	default:
		return errStrayReply
	}
	return nil
}
