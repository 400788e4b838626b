package tcp

import (
	"cmp"
	"fmt"
	"net"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/limits"
	"github.com/rma/rma/transport/internal/mesh"
)

// A socket is a connected, non-blocking descriptor.
type socket struct {
	fd     int
	silent atomic.Bool // shut because the peer's host stopped answering
}

// detach takes conn's socket out of Go's network poller, and closes conn.
func detach(conn *net.TCPConn) (*socket, *mesh.Watch, error) {
	defer func() { _ = conn.Close() }()
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, nil, err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(old uintptr) { fd, dupErr = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	if err = cmp.Or(err, dupErr); err != nil {
		return nil, nil, fmt.Errorf("tcp: %w", limits.Explain(err))
	}
	watch, err := mesh.NewWatch(fd)
	if err != nil {
		_ = unix.Close(fd)
		return nil, nil, fmt.Errorf("tcp: %w", err)
	}
	local, _ := conn.LocalAddr().(*net.TCPAddr)
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	tune(fd, local.AddrPort().Addr() == remote.AddrPort().Addr())
	return &socket{fd: fd}, watch, nil
}

// shut ends the stream both ways. It fails only if that has happened already.
func (s *socket) shut() { _ = unix.Shutdown(s.fd, unix.SHUT_RDWR) }

// transferred interprets the result of a send or receive. Having to wait is no error.
func transferred(n int, errno unix.Errno) (int, error) {
	switch errno {
	case 0:
		if n == 0 {
			return 0, errClosed
		}
		return n, nil
	case unix.EAGAIN, unix.EINTR, unix.ENOBUFS:
		return 0, nil
	}
	return 0, errno
}
