package tcp

import "golang.org/x/sys/unix"

// vectors is scratch for system calls on two slices.
type vectors struct{ iov [2][]byte }

// send sends a prefix of a and then b. Only b may be empty.
func (v *vectors) send(fd int, a, b []byte, _ bool) (int, error) {
	return v.transfer(unix.Writev, fd, a, b)
}

// receive fills a prefix of a and then b. Only b may be empty.
func (v *vectors) receive(fd int, a, b []byte) (int, error) { return v.transfer(unix.Readv, fd, a, b) }

func (v *vectors) transfer(call func(int, [][]byte) (int, error), fd int, a, b []byte) (int, error) {
	v.iov = [2][]byte{a, b}
	n, err := call(fd, v.iov[:])
	clear(v.iov[:])
	errno, _ := err.(unix.Errno)
	return transferred(n, errno)
}

// push has nothing to do, as send holds nothing back.
func push(int) {}

// scan sets every Revents, and reports whether any is not zero.
func scan(fds []unix.PollFd) bool {
	n, err := unix.Poll(fds, 0)
	return err == nil && n > 0
}

// tune stops a write to a dead peer from raising SIGPIPE. It fails only on a
// connection that has been reset, which Poll reads before anything is written.
func tune(fd int, _ bool) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NOSIGPIPE, 1) }

// unacknowledged is how many of the bytes sent the peer's kernel may lack.
func unacknowledged(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
	return n
}

// acknowledgeNow has no socket option here; the kernel's timer does it.
func acknowledgeNow(int) {}

// An eventQueue takes no descriptor here, so links are always scanned.
type eventQueue struct{ fd int }

func (*eventQueue) open() error                    { return nil }
func (*eventQueue) close() error                   { return nil }
func (*eventQueue) add(unix.PollFd, int) bool      { return false }
func (*eventQueue) update(unix.PollFd, int)        {}
func (*eventQueue) remove(unix.PollFd)             {}
func (*eventQueue) ready(links, _ []*link) []*link { return links }
