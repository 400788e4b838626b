package mesh

import (
	"cmp"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/transport"
)

const (
	defaultTimeout = 30 * time.Second
	// minTimeout leaves room for a keepalive probe, which kernels time in seconds.
	minTimeout = 2 * time.Second
	// maxTimeout keeps the socket options within their ranges.
	maxTimeout = 24 * time.Hour
)

// Timeout is cfg.PeerTimeout as applied: 30 s if unset, and from 2 s to a day.
func Timeout(cfg transport.Config) time.Duration {
	return min(max(cmp.Or(cfg.PeerTimeout, defaultTimeout), minTimeout), maxTimeout)
}

// keepAlive has the kernel fail conn when the peer's host has been silent for
// timeout, and probe it several times within probeWithin while conn is idle.
func keepAlive(conn *net.TCPConn, timeout, probeWithin time.Duration) error {
	const maxProbes = 127 // Linux's limit
	period := max((probeWithin / 6).Truncate(time.Second), time.Second)
	err := conn.SetKeepAliveConfig(net.KeepAliveConfig{
		Enable: true, Idle: period, Interval: period, Count: min(int(timeout/period)-1, maxProbes),
	})
	if err != nil {
		return err
	}
	return control(conn, func(fd int) error { return limitRetransmission(fd, timeout) })
}

func control(conn syscall.Conn, f func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return controlRaw(raw, f)
}

func controlRaw(raw syscall.RawConn, f func(fd int) error) error {
	var inner error
	err := raw.Control(func(fd uintptr) { inner = f(int(fd)) })
	return cmp.Or(err, inner)
}

func readable(fd int) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	return n > 0
}

// A Watch tells a silent host from a stopped process whose buffers are full. The
// latter's kernel still acknowledges, and sends keepalive probes of its own, as
// long as this side reads what arrives; time with unread data does not count.
type Watch struct {
	fd       int
	segments uint32
	quiet    int // checks since segments changed
}

// ChecksPerTimeout is how often [Watch.Silent] is called within [Timeout].
const ChecksPerTimeout = 8

// NewWatch takes over from the kernel the timeout on unacknowledged data of a
// mesh connection's descriptor.
func NewWatch(fd int) (*Watch, error) {
	if segmentsReceived(fd) == 0 {
		return &Watch{fd: fd}, nil
	}
	return &Watch{fd: fd}, limitRetransmission(fd, 0)
}

// Silent reports whether nothing has come from the peer's host for the timeout.
// It counts calls rather than time, of which much passes when this process is stopped.
func (w *Watch) Silent() bool {
	w.quiet++
	if n := segmentsReceived(w.fd); n != w.segments || n == 0 || readable(w.fd) {
		w.segments, w.quiet = n, 0
	}
	return w.quiet >= ChecksPerTimeout
}
