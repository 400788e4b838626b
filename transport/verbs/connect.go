package verbs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/rma/rma/internal/nic"
	"github.com/rma/rma/transport/internal/mesh"
)

// Both ends of a new TCP connection send a greeting, connect their queue pairs,
// and send one byte. A link is ready once the peer's byte has come. Nothing follows.

const (
	protocolVersion = 1
	mask24          = 1<<24 - 1

	// Soft-RoCE takes 7 retries to mean no end.
	retries = 6
	// A receiver without buffers, perhaps stopped in a debugger, is asked again
	// every 0.32 ms (code 10) without end (7).
	notReadyTimer, notReadyRetries = 10, 7
	// One try waits 4.096 µs × 2^n: between 67 ms and 4.3 s.
	timeoutUnit            = 4096 * time.Nanosecond
	minTimeout, maxTimeout = 14, 20
)

// A greeting is what the peer needs to connect to a queue pair.
type greeting struct {
	Version               uint8
	Ethernet, NeedsGlobal bool
	ReadsIn               uint8
	QueuePair, PSN        uint32
	LID, MTU, PKey        uint16
	GID                   [16]byte
	ReadBack              uint64
	ReadBackKey           uint32
}

var greetingSize = binary.Size(greeting{})

func (a *adapter) greeting(pair nic.QueuePair) greeting {
	return greeting{
		Version: protocolVersion, Ethernet: a.port.Ethernet, NeedsGlobal: a.port.NeedsGlobal,
		ReadsIn: uint8(min(a.info.MaxReadsIn, 128)), QueuePair: pair.Number(), PSN: rand.Uint32() & mask24,
		LID: a.port.LID, MTU: uint16(a.port.MTU), PKey: a.port.PKeys[a.pkeyIndex], GID: a.gid.Value,
		ReadBack: nic.Address(a.page.mem[readBackAt:]), ReadBackKey: a.readBackKey,
	}
}

func (g greeting) encode() []byte {
	wire, _ := binary.Append(nil, binary.LittleEndian, g) // a fixed-size type always encodes
	return wire
}

func decodeGreeting(wire []byte) (g greeting, err error) {
	if len(wire) != greetingSize {
		return g, fmt.Errorf("the peer's greeting has %d bytes, not %d", len(wire), greetingSize)
	}
	_, err = binary.Decode(wire, binary.LittleEndian, &g)
	switch {
	case g.Version != protocolVersion:
		err = fmt.Errorf("the peer speaks protocol version %d, and this rank %d", g.Version, protocolVersion)
	case g.QueuePair == 0 || g.QueuePair > mask24 || g.PSN > mask24 || g.ReadsIn == 0,
		g.MTU < 256 || g.MTU > 4096 || bits.OnesCount16(g.MTU) != 1:
		err = errors.New("the peer's greeting is malformed")
	}
	return g, err
}

// connect joins a queue pair to its peer. The device waits at least patience
// for a silent peer, as far as it can.
func (a *adapter) connect(pair nic.QueuePair, mine, peer greeting, patience time.Duration) error {
	if mine.Ethernet != peer.Ethernet {
		return errors.New("one end is on InfiniBand and the other on RoCE (set RMA_DEVICE)")
	}
	if mine.PKey&partition != peer.PKey&partition {
		return fmt.Errorf("this port is in partition %#x and the peer's in %#x", mine.PKey, peer.PKey)
	}
	timeout := min(max(bits.Len64(uint64(patience/(retries+1)/timeoutUnit)), minTimeout), maxTimeout)
	otherSubnet := [8]byte(mine.GID[:]) != [8]byte(peer.GID[:])
	return pair.Connect(nic.Path{
		QueuePair: peer.QueuePair, SendPSN: mine.PSN, ReceivePSN: peer.PSN,
		LID: peer.LID, GID: peer.GID, GIDIndex: uint8(a.gid.Index), MTU: min(mine.MTU, peer.MTU),
		Global:   mine.Ethernet || mine.NeedsGlobal || peer.NeedsGlobal || otherSubnet,
		ReadsOut: uint8(min(a.info.MaxReadsOut, int(peer.ReadsIn))), ReadsIn: mine.ReadsIn,
		Timeout: uint8(timeout), Retries: retries, NotReadyTimer: notReadyTimer, NotReadies: notReadyRetries,
	})
}

// createPair gives the link its queue pair, and the shared queues room for it.
func (l *link) createPair() (err error) {
	e := l.e
	if e.queues[len(e.queues)-1].vacant == 0 {
		if err := e.addQueue(); err != nil {
			return explain(err)
		}
		e.must(e.queues[len(e.queues)-1].Arm()) // the rank may be asleep
	}
	if l.pair, err = e.newPair(); err != nil {
		return explain(err)
	}
	e.queues[len(e.queues)-1].vacant--
	e.byPair[l.pair.Number()] = l
	l.mine = e.greeting(l.pair)
	_ = e.provide(len(e.byPair)) // short of locked memory, links share the buffers that there are
	return nil
}

func (l *link) connectTo(peer greeting) error {
	l.readBack = nic.Request{Op: nic.Read, Remote: peer.ReadBack, Key: peer.ReadBackKey}
	return l.e.connect(l.pair, l.mine, peer, mesh.Timeout(l.e.cfg))
}

func (l *link) connectToSelf() {
	err := l.createPair()
	if err == nil {
		err = l.connectTo(l.mine)
	}
	if err != nil {
		l.fail(err)
	}
	l.becomeReady()
}

func (l *link) becomeReady() {
	if l.state == connecting {
		l.state = ready
		l.e.cfg.Counters.Connections.Add(1)
	}
}

// news is one step of a peer's TCP connection. With only peer set, it is the ready byte.
type news struct {
	peer     int
	conn     *net.TCPConn
	greeting []byte
	err      error
}

func (e *endpoint) readInbox() {
	for _, n := range e.inbox.take() {
		l := e.links[n.peer]
		if l == nil {
			l = e.newLink(n.peer)
		}
		if err := l.handle(n); err != nil {
			l.fail(err)
		}
	}
}

// handle advances the handshake. Its writes are too short to block.
func (l *link) handle(n news) error {
	switch {
	case n.err != nil:
		return n.err
	case l.state == dead:
		if n.conn != nil {
			return n.conn.Close()
		}
	case n.conn != nil:
		l.conn = n.conn
		if err := l.createPair(); err != nil {
			return err
		}
		_, err := l.conn.Write(l.mine.encode())
		return err
	case n.greeting != nil:
		peer, err := decodeGreeting(n.greeting)
		if err == nil {
			err = l.connectTo(peer)
		}
		if err == nil {
			_, err = l.conn.Write([]byte{1})
		}
		return err
	default:
		l.becomeReady()
	}
	return nil
}

// An inbox carries news from the goroutines that read TCP connections to Poll.
type inbox struct {
	pending atomic.Bool
	wake    func()
	readers conc.WaitGroup

	mu    sync.Mutex
	news  []news
	conns []*net.TCPConn
}

func (in *inbox) connected(peer int, conn *net.TCPConn, err error) {
	if err != nil {
		in.put(news{peer: peer, err: err})
		return
	}
	in.mu.Lock()
	in.conns = append(in.conns, conn)
	in.mu.Unlock()
	in.readers.Go(func() {
		err := in.read(peer, conn)
		if errors.Is(err, io.EOF) {
			err = fmt.Errorf("the peer closed the connection: %w", err)
		}
		in.put(news{peer: peer, err: err})
	})
}

// read reports the handshake's steps, and returns when the connection ends.
func (in *inbox) read(peer int, conn *net.TCPConn) error {
	in.put(news{peer: peer, conn: conn})
	wire := make([]byte, greetingSize)
	if _, err := io.ReadFull(conn, wire); err != nil {
		return err
	}
	in.put(news{peer: peer, greeting: wire})
	var b [1]byte
	if _, err := conn.Read(b[:]); err != nil {
		return err
	}
	in.put(news{peer: peer})
	if _, err := conn.Read(b[:]); err != nil {
		return err
	}
	return errors.New("the peer sent bytes after the handshake")
}

func (in *inbox) put(n news) {
	in.mu.Lock()
	in.news = append(in.news, n)
	in.pending.Store(true)
	in.mu.Unlock()
	in.wake()
}

func (in *inbox) take() []news {
	in.mu.Lock()
	defer in.mu.Unlock()
	all := in.news
	in.news = nil
	in.pending.Store(false)
	return all
}

// close follows the mesh's, so no connection can be added.
func (in *inbox) close() {
	for _, conn := range in.conns {
		_ = conn.Close() // a lost link's is closed already
	}
	in.readers.Wait()
}
