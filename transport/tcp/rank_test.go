package tcp

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/transport"
)

const patience = 30 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rank is a transport with a sink that counts messages.
type rank struct {
	transport.Transport
	received int
	landing  []byte
	lost     map[int]error
	fds      []unix.PollFd
}

func (r *rank) Receive(int, []byte)                 { r.received++ }
func (r *rank) Place(_ int, _ []byte, n int) []byte { return r.landing[:n] }
func (r *rank) Placed(int)                          { r.received++ }
func (r *rank) Signal(int, uint32)                  {}
func (r *rank) Lost(peer int, cause error)          { r.lost[peer] = cause }
func (r *rank) Wake()                               {}

func open(t testing.TB, cfg transport.Config) *rank {
	t.Helper()
	cfg.Secret, cfg.Counters = [32]byte{1}, new(transport.Counters)
	tr, err := Open(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, tr.Close()) })
	return &rank{Transport: tr, lost: make(map[int]error)}
}

// star connects rank 0 to every other.
func star(t testing.TB, size int) (ranks []*rank) {
	var addresses [][]byte
	for id := range size {
		ranks = append(ranks, open(t, transport.Config{Rank: id, Size: size, OneHost: true}))
		addresses = append(addresses, ranks[id].Address())
	}
	for _, r := range ranks {
		must(t, r.Start(addresses, r))
	}
	for id := 1; id < size; id++ {
		ranks[0].until(t, "a link", ranks[0].Link(id).Ready)
		ranks[id].until(t, "a link", ranks[id].Link(0).Ready)
	}
	return ranks
}

// turn polls, and sleeps briefly if there is nothing to do.
func (r *rank) turn() {
	if r.Poll() {
		return
	}
	var maySleep bool
	if r.fds, maySleep = r.Arm(r.fds[:0]); maySleep {
		_, _ = unix.Poll(r.fds, 1)
	}
	r.Disarm(r.fds)
}

func (r *rank) until(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); r.turn() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s; lost: %v", what, r.lost)
		}
	}
}

// send spins until it has sent payload, as an engine would: in a frame if it is small.
func (r *rank) send(peer int, payload []byte) {
	const header = 24
	link := r.Link(peer)
	for small := len(payload) < minBulk; len(payload) > 0; {
		space := link.Reserve(header + minBulk)
		switch {
		case space == nil:
			r.Poll()
		case small:
			link.Send(header + copy(space[header:], payload))
			return
		default:
			n := min(len(payload), maxBulk)
			link.(transport.BulkLink).SendBulk(header, payload[:n])
			payload = payload[n:]
		}
	}
}

// await spins until n more messages have come.
func (r *rank) await(n int) {
	for r.received < n {
		r.Poll()
	}
	r.received -= n
}
