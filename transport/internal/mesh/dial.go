package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rma/rma/internal/limits"
	"github.com/sourcegraph/conc"
	"golang.org/x/sys/unix"
)

const (
	// headStart is how long an address may stay silent before the next is tried too.
	headStart = 250 * time.Millisecond
	// answeredHeadStart replaces it once a host has answered: a busy peer is no
	// reason to settle for a worse network.
	answeredHeadStart = 5 * time.Second
	// refusedGrace is how long silent addresses get once another has refused. The
	// refusal may be a firewall's, so there is time to repeat one lost SYN.
	refusedGrace = 1500 * time.Millisecond
	// maxRedials bounds the calls to an address that hangs up, as a crowded lobby does.
	maxRedials = 10
)

// dial tries p's addresses until p is settled or all have failed.
func (m *Mesh) dial(p *peer) error {
	if p.rank == m.cfg.Rank || p.rank < 0 || p.rank >= len(m.addresses) {
		return errors.New("it is not another rank of this job")
	}
	addrs, err := decodeAddress(m.addresses[p.rank])
	if err != nil {
		return err
	}
	addrs = routes(addrs, m.local)

	patience, giveUp := context.WithCancel(p.open)
	defer giveUp()
	var attempts conc.WaitGroup
	defer attempts.Wait()
	answered, finished := make(chan struct{}, 1), make(chan error, len(addrs))
	next := time.NewTimer(0)
	defer next.Stop()
	var grace <-chan time.Time
	var failures error
	for begun, ended := 0, 0; ended < len(addrs); {
		select {
		case <-p.open.Done():
			return nil
		case <-next.C:
			if begun < len(addrs) {
				addr := addrs[begun]
				attempts.Go(func() { finished <- m.call(patience, p, addr, answered) })
				begun++
				next.Reset(headStart)
			}
		case <-answered:
			next.Reset(answeredHeadStart)
		case <-grace:
			giveUp()
		case err := <-finished:
			ended++
			next.Reset(0)
			if grace == nil && errors.Is(err, unix.ECONNREFUSED) {
				grace = time.After(refusedGrace + time.Duration(len(addrs)-begun)*headStart)
			}
			if failures == nil {
				failures = err
			} else if err != nil && !errors.Is(err, context.Canceled) {
				failures = fmt.Errorf("%w; %w", failures, err)
			}
		}
	}
	return failures
}

// call settles p through one address, or says why not. Only the wait for the
// host's answer ends with patience: the process behind it may take any time.
func (m *Mesh) call(patience context.Context, p *peer, addr netip.AddrPort, answered chan<- struct{}) error {
	// The kernel keeps the time: a deadline would also pass while this process is stopped.
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return controlRaw(raw, func(fd int) error { return limitConnect(fd, m.cfg.PeerTimeout) })
	}}
	for redials := 0; ; redials++ {
		// DialTCP would bind first, and so use up a local port for each connection.
		conn, err := dialer.DialContext(patience, "tcp", addr.String())
		if err != nil {
			return limits.Explain(err)
		}
		select {
		case answered <- struct{}{}:
		default:
		}
		if err = m.greet(p, conn.(*net.TCPConn)); err == nil {
			return nil
		}
		if !hungUp(err) || redials == maxRedials {
			return fmt.Errorf("%v: %w", addr, err)
		}
		patience = p.open
		select {
		case <-p.open.Done():
			return nil
		case <-time.After(time.Millisecond << redials):
		}
	}
}

// greet runs the caller's handshake. It closes conn or gives it away.
func (m *Mesh) greet(p *peer, conn *net.TCPConn) error {
	stop := interruptWhenDone(p.open, conn)
	err := keepAlive(conn, m.cfg.PeerTimeout, m.cfg.PeerTimeout)
	if err == nil {
		err = m.introduce(conn, p.rank)
	}
	if !stop() || err != nil {
		_ = conn.Close()
		return cmp.Or(err, errSettled)
	}
	return m.agree(p, conn)
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE)
}

// interruptWhenDone fails conn's reads and writes when ctx ends. The function that
// it returns calls that off, and reports whether it was in time.
func interruptWhenDone(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
}
