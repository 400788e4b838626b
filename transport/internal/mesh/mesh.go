// Package mesh makes authenticated TCP connections between a job's ranks, on first use.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/sourcegraph/conc"
	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/limits"
	"github.com/rma/rma/transport"
)

// A Mesh is one rank's listener and dialler. Its methods may be called concurrently.
type Mesh struct {
	cfg      transport.Config
	listener *net.TCPListener
	address  []byte
	local    []netip.Prefix // every address of this host

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	group  conc.WaitGroup

	started   chan struct{} // closed once the next two fields are set
	addresses [][]byte
	connected func(peer int, conn *net.TCPConn, err error)

	// A caller waits in anonymous until it has sent a signed hello, and in
	// challenged until it has shown that the hello was no replay.
	anonymous, challenged *lobby

	mu    sync.Mutex
	peers map[int]*peer
	spare *os.File // given up to tell a caller that descriptors have run out
}

// A peer is the state of the one connection to a rank.
type peer struct {
	rank    int
	dialled bool // guarded by Mesh.mu

	// deciding is held while a connection or a failure is made the outcome.
	deciding sync.Mutex
	// open ends once the outcome is known, or at Close.
	open   context.Context
	settle context.CancelFunc
}

// Listen opens this rank's listener.
func Listen(cfg transport.Config) (*Mesh, error) {
	cfg.PeerTimeout = Timeout(cfg)
	host, err := hostAddresses()
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", limits.Explain(err))
	}
	advertised, err := advertise(host, cfg)
	if err != nil {
		return nil, err
	}
	var bind net.TCPAddr
	if len(advertised) == 1 {
		bind.IP = advertised[0].AsSlice()
	}
	// Multipath TCP, the default for listeners, lacks some socket options.
	var lc net.ListenConfig
	lc.SetMultipathTCP(false)
	listener, err := lc.Listen(context.Background(), "tcp", bind.String())
	if err != nil {
		return nil, limits.Explain(err)
	}
	m := &Mesh{
		cfg:        cfg,
		listener:   listener.(*net.TCPListener),
		address:    encodeAddress(uint16(listener.Addr().(*net.TCPAddr).Port), advertised),
		started:    make(chan struct{}),
		anonymous:  newLobby(maxAnonymous),
		challenged: newLobby(maxAnonymous + cfg.Size),
		peers:      make(map[int]*peer),
	}
	if err := m.keepSpare(); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	for _, a := range host {
		m.local = append(m.local, a.prefix)
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.group.Go(m.acceptAll)
	return m, nil
}

// Address is what peers need to reach this rank.
func (m *Mesh) Address() []byte { return m.address }

// Start takes every rank's address, and is called once, before Connect.
//
// connected is called once for each peer that either side connects, from a
// goroutine of the mesh, which it may block briefly. Calls for different peers may
// overlap. It owns conn, which sends without delay and fails when the peer's host
// has been silent for [Timeout]. Linux counts a closed window as silence, so an
// owner that may fill a stopped peer's buffers needs a [Watch].
func (m *Mesh) Start(addresses [][]byte, connected func(peer int, conn *net.TCPConn, err error)) {
	m.addresses, m.connected = addresses, connected
	close(m.started)
}

// Connect begins to connect another rank, unless that has begun. It never blocks.
func (m *Mesh) Connect(peer int) {
	p := m.peer(peer)
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.dialled || p.open.Err() != nil {
		return
	}
	p.dialled = true
	m.group.Go(func() {
		if err := m.dial(p); err != nil {
			m.fail(p, err)
		}
	})
}

// Close stops listening, abandons unfinished connections without reporting them,
// and joins the mesh's goroutines.
func (m *Mesh) Close() error {
	m.mu.Lock()
	closed := m.ctx.Err() != nil
	m.cancel()
	m.mu.Unlock()
	if closed {
		return nil
	}
	err := m.listener.Close()
	m.group.Wait()
	m.releaseSpare()
	return err
}

func (m *Mesh) peer(rank int) *peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peers[rank]
	if p == nil {
		p = &peer{rank: rank}
		p.open, p.settle = context.WithCancel(m.ctx)
		m.peers[rank] = p
	}
	return p
}

// fail makes err the outcome for p, unless it has one.
func (m *Mesh) fail(p *peer, err error) {
	p.deciding.Lock()
	defer p.deciding.Unlock()
	if p.open.Err() == nil {
		m.report(p, nil, err)
	}
}

// report announces p's outcome. The caller holds p.deciding.
func (m *Mesh) report(p *peer, conn *net.TCPConn, err error) {
	p.settle()
	if err != nil {
		err = fmt.Errorf("connect to rank %d: %w", p.rank, err)
	}
	m.connected(p.rank, conn, err)
}

// keepSpare fails if no descriptor can be held in reserve.
func (m *Mesh) keepSpare() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.spare == nil {
		m.spare, err = os.Open(os.DevNull)
	}
	if outOfDescriptors(err) {
		return limits.Explain(errors.Unwrap(err))
	}
	return err
}

// releaseSpare reports whether it freed a descriptor.
func (m *Mesh) releaseSpare() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	spare := m.spare
	m.spare = nil
	return spare != nil && spare.Close() == nil
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE)
}
