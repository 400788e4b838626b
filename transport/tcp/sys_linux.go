package tcp

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// None of the raw system calls here can block, so the scheduler need not know of them.

// vectors is scratch for system calls on two slices.
type vectors struct {
	header unix.Msghdr
	iov    [2]unix.Iovec
}

// send sends a prefix of a and then b. Only b may be empty. With hold, a last
// packet that is not full waits for more.
func (v *vectors) send(fd int, a, b []byte, hold bool) (int, error) {
	flags := uintptr(unix.MSG_NOSIGNAL)
	if hold {
		flags |= unix.MSG_MORE
	}
	return v.transfer(unix.SYS_SENDTO, unix.SYS_SENDMSG, fd, a, b, flags)
}

// receive fills a prefix of a and then b. Only b may be empty.
func (v *vectors) receive(fd int, a, b []byte) (int, error) {
	return v.transfer(unix.SYS_RECVFROM, unix.SYS_RECVMSG, fd, a, b, 0)
}

func (v *vectors) transfer(single, vectored uintptr, fd int, a, b []byte, flags uintptr) (int, error) {
	if len(b) == 0 {
		n, _, errno := syscall.RawSyscall6(single, uintptr(fd), uintptr(unsafe.Pointer(&a[0])), uintptr(len(a)), flags, 0, 0)
		return transferred(int(n), errno)
	}
	v.iov[0].Base, v.iov[1].Base = &a[0], &b[0]
	v.iov[0].SetLen(len(a))
	v.iov[1].SetLen(len(b))
	v.header.Iov, v.header.Iovlen = &v.iov[0], 2
	n, _, errno := syscall.RawSyscall(vectored, uintptr(fd), uintptr(unsafe.Pointer(&v.header)), flags)
	v.iov[0].Base, v.iov[1].Base = nil, nil
	return transferred(int(n), errno)
}

// scan sets every Revents, and reports whether any is not zero.
func scan(fds []unix.PollFd) bool {
	var now unix.Timespec
	n, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds[0])), uintptr(len(fds)), uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return errno == 0 && n > 0
}

// push sends the packet that a send held back, as a side effect of this option.
func push(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) }

// tune spares a path with no wire the pacing of a default such as BBR. Any user may
// choose Reno. Buffers are left to grow by themselves: no fixed size is faster.
func tune(fd int, loopback bool) {
	if loopback {
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	}
}

// unacknowledged is how many of the bytes sent the peer's kernel may lack.
func unacknowledged(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	return int(n)
}

func acknowledgeNow(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) }

// An eventQueue is a level-triggered epoll set, which knows links by their slots.
type eventQueue struct {
	fd     int
	events [64]unix.EpollEvent
}

func (q *eventQueue) open() (err error) {
	q.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return err
}

func (q *eventQueue) close() error { return unix.Close(q.fd) }

// add reports false at the limit fs.epoll.max_user_watches.
func (q *eventQueue) add(fd unix.PollFd, slot int) bool {
	return q.control(unix.EPOLL_CTL_ADD, fd, slot)
}

// update and remove cannot fail for a descriptor that was added.
func (q *eventQueue) update(fd unix.PollFd, slot int) { q.control(unix.EPOLL_CTL_MOD, fd, slot) }
func (q *eventQueue) remove(fd unix.PollFd)           { q.control(unix.EPOLL_CTL_DEL, fd, 0) }

func (q *eventQueue) control(op int, fd unix.PollFd, slot int) bool {
	// POLLIN and POLLOUT equal their epoll namesakes.
	return unix.EpollCtl(q.fd, op, int(fd.Fd), &unix.EpollEvent{Events: uint32(fd.Events), Fd: int32(slot)}) == nil
}

// ready appends the links that have events.
func (q *eventQueue) ready(links, bySlot []*link) []*link {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(q.fd), uintptr(unsafe.Pointer(&q.events)), uintptr(len(q.events)), 0, 0, 0)
	if errno != 0 {
		return links
	}
	for _, event := range q.events[:n] {
		links = append(links, bySlot[event.Fd])
	}
	return links
}
