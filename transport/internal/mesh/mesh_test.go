package mesh

import (
	"net"
	"testing"
	"time"

	"github.com/rma/rma/transport"
)

const watchdog = 30 * time.Second

type outcome struct {
	peer int
	conn *net.TCPConn
	err  error
}

type rank struct {
	*Mesh
	outcomes chan outcome
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func config(r, size int) transport.Config {
	return transport.Config{Rank: r, Size: size, OneHost: true, Secret: [32]byte([]byte("a secret of thirty-two bytes, ok"))}
}

func listen(t testing.TB, cfg transport.Config) *rank {
	t.Helper()
	m, err := Listen(cfg)
	must(t, err)
	r := &rank{m, make(chan outcome, 2*cfg.Size)}
	t.Cleanup(func() {
		must(t, m.Close())
		if len(r.outcomes) > 0 {
			t.Errorf("rank %d had an extra outcome: %+v", cfg.Rank, <-r.outcomes)
		}
	})
	return r
}

func listenAll(t testing.TB, size int) (ranks []*rank, addresses [][]byte) {
	for r := range size {
		ranks = append(ranks, listen(t, config(r, size)))
		addresses = append(addresses, ranks[r].Address())
	}
	return ranks, addresses
}

func (r *rank) start(addresses [][]byte) {
	r.Start(addresses, func(peer int, conn *net.TCPConn, err error) { r.outcomes <- outcome{peer, conn, err} })
}

func (r *rank) next(t testing.TB) outcome {
	t.Helper()
	select {
	case o := <-r.outcomes:
		if o.conn != nil {
			t.Cleanup(func() { _ = o.conn.Close() })
		}
		return o
	case <-time.After(watchdog):
		t.Fatalf("rank %d heard of no connection", r.cfg.Rank)
		return outcome{}
	}
}

// expectAll checks that each pair of ranks holds the two ends of one connection.
func expectAll(t *testing.T, ranks ...*rank) {
	t.Helper()
	var all []outcome
	for _, r := range ranks {
		for range len(ranks) - 1 {
			o := r.next(t)
			must(t, o.err)
			must(t, send(o.conn, int32(r.cfg.Rank)))
			all = append(all, o)
		}
	}
	for _, o := range all {
		must(t, o.conn.SetReadDeadline(time.Now().Add(watchdog)))
		from, err := receive[int32](o.conn)
		if err != nil || int(from) != o.peer {
			t.Fatalf("the connection to rank %d gave %d, %v", o.peer, from, err)
		}
	}
}

func TestEveryoneDialsAtOnce(t *testing.T) {
	for range 10 {
		t.Run("", func(t *testing.T) {
			ranks, addresses := listenAll(t, 6)
			for _, r := range ranks {
				r.start(addresses)
				for peer := range 2 * len(ranks) {
					if peer/2 != r.cfg.Rank {
						r.Connect(peer / 2)
					}
				}
			}
			expectAll(t, ranks...)
		})
	}
}

func TestDialBeforeStart(t *testing.T) {
	for caller := range 2 {
		ranks, addresses := listenAll(t, 2)
		ranks[caller].start(addresses)
		ranks[caller].Connect(1 - caller)
		time.Sleep(20 * time.Millisecond)
		if len(ranks[caller].outcomes) > 0 {
			t.Fatal("connected to a rank that has not started")
		}
		ranks[1-caller].start(addresses)
		expectAll(t, ranks...)
	}
}
