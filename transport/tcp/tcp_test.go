package tcp

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/signal"
	"strings"
	"testing"

	"github.com/sourcegraph/conc"
	"golang.org/x/sys/unix"

	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/transporttest"
)

func TestContract(t *testing.T) { transporttest.Run(t, Open) }

func TestContractWithEventQueue(t *testing.T) {
	transporttest.Run(t, func(cfg transport.Config) (transport.Transport, error) {
		tr, err := Open(cfg)
		if err == nil {
			tr.(*endpoint).poller.scanLimit = 0
		}
		return tr, err
	})
}

func TestManyLinksShareBuffers(t *testing.T) {
	ranks := star(t, 100)
	hub := ranks[0]
	for id := 1; id < len(ranks); id++ {
		hub.send(id, make([]byte, 8))
		ranks[id].until(t, "a frame", func() bool { return ranks[id].received == 1 })
		// Losing links moves others to their slots.
		if id%3 == 0 {
			must(t, ranks[id].Close())
			hub.until(t, "a loss", func() bool { return hub.lost[id] != nil })
		}
	}
	want := 0
	for id := 1; id < len(ranks); id++ {
		if id%3 != 0 {
			ranks[id].send(0, make([]byte, 8))
			want++
		}
	}
	hub.until(t, "a frame from each", func() bool { return hub.received == want })
	if n := len(hub.Transport.(*endpoint).buffers); n > 2 || len(hub.lost) != 33 {
		t.Errorf("the hub has %d buffers and lost %d peers", n, len(hub.lost))
	}
}

func TestBadHeaderIsLost(t *testing.T) {
	ranks := star(t, 2)
	ranks[0].send(1, make([]byte, 8))
	ranks[0].Link(1).(*link).write(bytes.Repeat([]byte{0xff}, headerSize), nil, false)
	ranks[1].until(t, "the loss", func() bool { return ranks[1].lost[0] != nil })
	if cause := ranks[1].lost[0].Error(); !strings.Contains(cause, "a frame of 4294967295 bytes") || ranks[1].received != 1 {
		t.Errorf("lost after %d frames: %s", ranks[1].received, cause)
	}
	ranks[0].until(t, "the sender's loss", func() bool { return errors.Is(ranks[0].lost[1], io.EOF) })
}

func TestNoSIGPIPE(t *testing.T) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, unix.SIGPIPE, unix.SIGUSR1)
	defer signal.Stop(signals)
	ranks := star(t, 2)
	must(t, ranks[1].Close())
	for l := ranks[0].Link(1); l.Reserve(8) != nil; {
		l.Send(8)
	}
	ranks[0].until(t, "the loss", func() bool { return ranks[0].lost[1] != nil })
	must(t, unix.Kill(os.Getpid(), unix.SIGUSR1))
	if s := <-signals; s != unix.SIGUSR1 || len(signals) > 0 {
		t.Error("a send to a closed peer raised SIGPIPE")
	}
}

// The race detector fails this test if it cannot see that a send precedes its receive.
func TestFrameOrdersMemory(t *testing.T) {
	const rounds = 100
	shared := 0
	var group conc.WaitGroup
	for id, r := range star(t, 2) {
		group.Go(func() {
			for round := range rounds {
				for r.received < round+id {
					r.turn()
				}
				shared++
				r.send(1-id, make([]byte, 8))
			}
		})
	}
	group.Wait()
	if shared != 2*rounds {
		t.Errorf("counted to %d, want %d", shared, 2*rounds)
	}
}
