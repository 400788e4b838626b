package mesh

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// maxAnonymous bounds the descriptors that strangers can hold.
	maxAnonymous = 32
	// minStay protects a burst of honest callers from evicting each other.
	minStay = 5 * time.Millisecond
	// maxStay is how long a caller may take over its hello. A rank that is put out
	// before it has finished calls again.
	maxStay = 10 * time.Second
	// acceptPause follows a failure to accept.
	acceptPause = 10 * time.Millisecond
)

func (m *Mesh) acceptAll() {
	for m.ctx.Err() == nil {
		conn, err := m.listener.AcceptTCP()
		if err == nil {
			m.anonymous.enter(conn)
			m.group.Go(func() { m.answer(conn) })
			continue
		}
		// Linux reports the shortage even when nobody is calling.
		if outOfDescriptors(err) && m.hasCaller() && (m.anonymous.evictOldest() || m.releaseSpare()) {
			continue
		}
		time.Sleep(acceptPause)
	}
}

func (m *Mesh) hasCaller() (waiting bool) {
	return control(m.listener, func(fd int) error {
		waiting = readable(fd)
		return nil
	}) == nil && waiting
}

// answer runs the listener's handshake. Its failures are the caller's to report.
func (m *Mesh) answer(conn *net.TCPConn) {
	// A caller that was turned away may have had the spare descriptor.
	defer func() { _ = m.keepSpare() }()
	if rank, ok := m.authenticate(conn); ok {
		select {
		case <-m.started:
			_ = m.agree(m.peer(rank), conn)
			return
		case <-m.ctx.Done():
		}
	}
	_ = conn.Close()
}

// authenticate takes conn through the lobbies.
func (m *Mesh) authenticate(conn *net.TCPConn) (rank int, ok bool) {
	stay, cancel := context.WithTimeout(m.ctx, maxStay)
	defer cancel()
	stop := interruptWhenDone(stay, conn)
	h, err := m.readHello(conn)
	if !m.anonymous.leave(conn) || !stop() || err != nil {
		return 0, false
	}
	stop = interruptWhenDone(m.ctx, conn)
	defer stop()
	m.challenged.enter(conn)
	if err = keepAlive(conn, m.cfg.PeerTimeout, m.cfg.PeerTimeout); err == nil {
		err = m.verify(conn, h)
	}
	return int(h.From), m.challenged.leave(conn) && err == nil
}

// A lobby holds a bounded number of callers that have not proved the secret.
// A newcomer displaces the oldest, so that callers who stall cannot keep it full.
type lobby struct {
	seats  chan struct{} // one element for each guest
	mu     sync.Mutex
	guests []guest // oldest first
}

type guest struct {
	conn    net.Conn
	arrived time.Time
}

func newLobby(seats int) *lobby { return &lobby{seats: make(chan struct{}, seats)} }

func (l *lobby) enter(conn net.Conn) {
	for {
		select {
		case l.seats <- struct{}{}:
			l.mu.Lock()
			defer l.mu.Unlock()
			l.guests = append(l.guests, guest{conn, time.Now()})
			return
		default:
			l.evictOldest()
		}
	}
}

// leave reports false if conn was evicted.
func (l *lobby) leave(conn net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.guests, func(g guest) bool { return g.conn == conn })
	if i >= 0 {
		l.guests = slices.Delete(l.guests, i, i+1)
		<-l.seats
	}
	return i >= 0
}

// evictOldest gives the oldest guest its minStay, and closes it if it is still
// there. It reports false if the lobby was empty.
func (l *lobby) evictOldest() bool {
	l.mu.Lock()
	if len(l.guests) == 0 {
		l.mu.Unlock()
		return false
	}
	oldest := l.guests[0]
	l.mu.Unlock()
	time.Sleep(minStay - time.Since(oldest.arrived))
	if l.leave(oldest.conn) {
		_ = oldest.conn.Close()
	}
	return true
}
