package engine

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// yieldCore lets another thread have this core. sched_yield cannot fail.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// populate gives mem its pages in one call, on kernels that know how.
func populate(mem []byte) bool { return unix.Madvise(mem, unix.MADV_POPULATE_WRITE) == nil }

// shortenSlice asks for the shortest time slice for this thread, which from Linux 6.12
// lets it preempt others as it wakes. It is a hint, so refusals do not matter.
func shortenSlice() (undo func()) {
	before, err := unix.SchedGetAttr(0, 0)
	if err != nil || before.Policy != unix.SCHED_NORMAL {
		return func() {}
	}
	short := *before
	short.Runtime = uint64(100 * time.Microsecond)
	_ = unix.SchedSetAttr(0, &short, 0)
	return func() { _ = unix.SchedSetAttr(0, before, 0) }
}

func newKernelTimer() (int, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	return fd, os.NewSyscallError("timerfd_create", err)
}

// setKernelTimer makes fd readable after d > 0, and not before. It cannot fail.
func setKernelTimer(fd int, d time.Duration) {
	setting := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}
	_, _, _ = syscall.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(fd), 0, uintptr(unsafe.Pointer(&setting)), 0, 0, 0)
}

// pollOnce is poll(2) of at least one descriptor, for a timeout of 0 or -1.
func pollOnce(fds []unix.PollFd, timeout int) error {
	if timeout == 0 {
		_, err := unix.Poll(fds, 0)
		return err
	}
	if errno := pollBlocking(&fds[0], len(fds)); errno != 0 {
		return errno
	}
	return nil
}

// pollBlocking gives up its P at once. An ordinary system call keeps it for up to
// 10 ms, along with any goroutine that was just woken, and meanwhile the runtime's
// monitor thread wakes every few microseconds. fds is on the heap.
//
//go:nosplit
//go:norace
//go:nocheckptr
func pollBlocking(fds *unix.PollFd, n int) syscall.Errno {
	entersyscallblock()
	_, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(fds)), uintptr(n), 0, 0, 0, 0)
	exitsyscall()
	return errno
}

// The runtime keeps these two for outside use (go.dev/issue/67401).

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
