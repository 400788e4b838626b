package transporttest

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"unsafe"

	"github.com/rma/rma/transport"
)

// maxPayload is the longest payload tried, whatever the limits.
const maxPayload = 4 << 20

var allNoise = sync.OnceValue(func() []byte {
	b := make([]byte, maxPayload+1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
})

// noise returns n read-only bytes, which differ with the seed.
func noise(seed, n int) []byte { return allNoise()[seed*61%(1<<16):][:n:n] }

func address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// A message is what a sink should get next: a frame, with or without bulk, or a signal.
type message struct {
	frame, bulk []byte
	drop        bool // the sink wants none of the bulk
	signal      uint32
	then        func() // if not nil, runs in the sink on delivery
}

// An inbox is what a rank expects from one peer.
type inbox struct {
	due     []message // from next on
	next    int
	placing bool
	landing []byte // for bulk, then a guard byte
	source  []byte // of the sender's bulk

	mayBeLost bool
	lost      error
}

func (in *inbox) empty() bool { return in.next == len(in.due) }

func (in *inbox) expect(m message) {
	if in.empty() {
		in.due, in.next = in.due[:0], 0
	}
	in.due = append(in.due, m)
}

// trySend reports false if the link refuses.
func (r *rank) trySend(peer *rank, m message) bool {
	space := r.reserve(peer, len(m.frame))
	if space == nil {
		return false
	}
	copy(space, m.frame)
	in := &peer.inboxes[r.id]
	in.expect(m)
	if m.bulk == nil {
		r.to(peer).Send(len(m.frame))
		return true
	}
	in.source = append(in.source[:0], m.bulk...)
	r.to(peer).(transport.BulkLink).SendBulk(len(m.frame), in.source)
	clear(in.source)
	return true
}

func (r *rank) reserve(peer *rank, n int) []byte {
	space := r.to(peer).Reserve(n)
	if space != nil && (len(space) < n || len(space) > r.Limits().MaxFrame || address(space)%8 != 0) {
		r.job.Fatalf("Reserve(%d) gave %d bytes at %#x", n, len(space), address(space))
	}
	return space
}

func (r *rank) send(peer *rank, m message) {
	r.job.until("room to send", func() bool { return r.trySend(peer, m) })
}

// fill sends while no other rank runs, until the link keeps refusing. It returns
// the message that was refused, and how many bytes were taken. If r is asleep it is not polled.
func (r *rank) fill(peer *rank, frame, bulk int, asleep bool) (refused message, taken int) {
	for seed, refusals := 0, 0; refusals < 3; {
		refused = message{frame: noise(seed, frame)}
		if bulk > 0 {
			refused.bulk = noise(seed+1, bulk)
		}
		if r.trySend(peer, refused) {
			seed, taken, refusals = seed+1, taken+frame+bulk, 0
		} else if refusals++; refusals < 3 && !asleep {
			r.poll()
		}
		if limits := r.Limits(); taken > 8*limits.InFlight+2*(frame+bulk) {
			r.job.Fatalf("the link took %d bytes that nobody reads, and InFlight is %d", taken, limits.InFlight)
		}
	}
	return refused, taken
}

// delivered reports whether every running rank has had all that it expects.
func (j *job) delivered() bool {
	for _, r := range j.ranks {
		for i := range r.inboxes {
			if r.running && !r.inboxes[i].empty() {
				return false
			}
		}
	}
	return true
}

func (j *job) deliver() { j.until("everything sent to arrive", j.delivered) }

// exchange checks that frames pass both ways. b need not have used its link yet.
func (j *job) exchange(a, b *rank) {
	a.send(b, message{frame: noise(a.id, 8)})
	j.deliver()
	b.send(a, message{frame: noise(b.id, 16)})
	j.deliver()
}

func (r *rank) hasLost(peer *rank) func() bool {
	return func() bool { return r.inboxes[peer.id].lost != nil }
}

// enter makes the checks common to all calls of the sink.
func (r *rank) enter(method string, from int) *inbox {
	r.calls++
	in := &r.inboxes[from]
	if !r.inside {
		r.job.Errorf("rank %d: %s was called outside Poll and Disarm", r.id, method)
	}
	if in.lost != nil {
		r.job.Errorf("rank %d: %s was called after rank %d was lost", r.id, method, from)
	}
	return in
}

// match checks an arrival against the message that is due. A signal has no frame.
func (r *rank) match(in *inbox, frame []byte, bulk int, signal uint32) message {
	if in.empty() || in.placing {
		r.job.Fatalf("rank %d got a frame of %d bytes or a signal %d when none was due", r.id, len(frame), signal)
	}
	m := in.due[in.next]
	if !bytes.Equal(frame, m.frame) || bulk != len(m.bulk) || signal != m.signal || address(frame)%8 != 0 {
		r.job.Fatalf("rank %d got a frame of %d bytes at %#x (%.16x), %d of bulk and signal %d; want %d aligned bytes (%.16x), %d and %d",
			r.id, len(frame), address(frame), frame, bulk, signal, len(m.frame), m.frame, len(m.bulk), m.signal)
	}
	return m
}

func (in *inbox) finish(m message) {
	in.next++
	if m.then != nil {
		m.then()
	}
}

func (r *rank) Receive(from int, frame []byte) {
	in := r.enter("Receive", from)
	if r.onFrame != nil {
		r.onFrame(from, frame)
		return
	}
	m := r.match(in, frame, 0, 0)
	in.finish(m)
	if !bytes.Equal(frame, m.frame) {
		r.job.Errorf("rank %d: a frame changed during Receive", r.id)
	}
}

const guard = 0xa5

func (r *rank) Place(from int, frame []byte, n int) []byte {
	in := r.enter("Place", from)
	m := r.match(in, frame, n, 0)
	in.placing = true
	if m.drop {
		return nil
	}
	if cap(in.landing) <= n {
		in.landing = make([]byte, 2*n)
	}
	in.landing = in.landing[:n+1]
	clear(in.landing)
	in.landing[n] = guard
	return in.landing[:n]
}

func (r *rank) Placed(from int) {
	in := r.enter("Placed", from)
	if !in.placing {
		r.job.Fatalf("rank %d: Placed without Place", r.id)
	}
	m := in.due[in.next]
	if n := len(m.bulk); !m.drop && (!bytes.Equal(in.landing[:n], m.bulk) || in.landing[n] != guard) {
		r.job.Fatalf("rank %d: %d bytes of bulk arrived wrong", r.id, n)
	}
	in.placing = false
	in.finish(m)
}

func (r *rank) Signal(from int, value uint32) {
	in := r.enter("Signal", from)
	in.finish(r.match(in, nil, 0, value))
}

func (r *rank) Lost(peer int, cause error) {
	in := r.enter("Lost", peer)
	if cause == nil || !in.mayBeLost {
		r.job.Errorf("rank %d lost rank %d: %v", r.id, peer, cause)
	}
	in.lost = cause
}
