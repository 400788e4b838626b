//go:build !linux

package engine

import (
	"runtime"

	"golang.org/x/sys/unix"
)

func yieldCore() { runtime.Gosched() }

func populate([]byte) bool { return false }

func pollOnce(fds []unix.PollFd, timeout int) error {
	runtime.Gosched() // a goroutine that was just woken must not be left behind this P
	_, err := unix.Poll(fds, timeout)
	return err
}
