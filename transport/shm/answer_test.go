package shm_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/shm"
)

// A talker sends numbered frames, also from within Receive, and checks those that it gets.
type talker struct {
	transport.Sink
	t              *testing.T
	random         *rand.Rand
	transport      transport.Transport
	link           transport.Link
	sent, received uint64
}

func numbered(number uint64, n int) []byte {
	return bytes.Repeat(binary.NativeEndian.AppendUint64(nil, number), n/8)
}

func (a *talker) send() {
	n := []int{8, 32, 56, 56, 64, 9000}[a.random.IntN(6)]
	if space := a.link.Reserve(n); space != nil {
		a.sent++
		if copy(space, numbered(a.sent, n)); a.random.IntN(2) == 0 {
			a.link.(transport.SharedLink).Ask(0)
		}
		a.link.Send(n)
	}
}

func (a *talker) Receive(_ int, frame []byte) {
	for a.random.IntN(3) == 0 {
		a.send()
	}
	if a.received++; !bytes.Equal(frame, numbered(a.received, len(frame))) {
		a.t.Fatalf("frame %d starts with %v", a.received, frame[:8])
	}
}

func (*talker) Wake() {}

func TestQuestionsAndAnswersKeepOrder(t *testing.T) {
	for seed := range uint64(100) {
		converse(t, rand.New(rand.NewPCG(seed, 0)))
	}
}

func converse(t *testing.T, random *rand.Rand) {
	var hub shm.Hub
	var pair [2]*talker
	for rank := range pair {
		endpoint, err := hub.Open(transport.Config{Rank: rank, Size: 2, Counters: new(transport.Counters)})
		if err != nil {
			t.Fatal(err)
		}
		pair[rank] = &talker{t: t, random: random, transport: endpoint}
	}
	for rank, a := range pair {
		if err := a.transport.Start([][]byte{{1}, {1}}, a); err != nil {
			t.Fatal(err)
		}
		a.link = a.transport.Link(1 - rank)
	}
	for range 12 {
		rank := random.IntN(2)
		a, b := pair[rank], pair[1-rank]
		// A long run laps the ring while the answer to its first frame waits.
		for range []int{1, 1, 1, 2, 3, 700}[random.IntN(6)] {
			if a.send(); random.IntN(2) == 0 {
				b.transport.Poll()
			}
		}
		word, value := a.link.(transport.SharedLink).Receipt()
		for sent, steps := a.sent, random.IntN(400); steps >= 0; steps-- {
			if int64(word.Load()-value) >= 0 && b.received < sent {
				t.Fatalf("there is a receipt for %d frames, of which %d have arrived", sent, b.received)
			}
			pair[random.IntN(2)].transport.Poll()
		}
	}
	for pair[0].transport.Poll() || pair[1].transport.Poll() {
		continue
	}
	for rank, a := range pair {
		if got := pair[1-rank].received; got != a.sent {
			t.Errorf("rank %d sent %d frames, and %d arrived", rank, a.sent, got)
		}
	}
}
