//go:build !linux

package engine

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

func yieldCore() { runtime.Gosched() }

func populate([]byte) bool { return false }

func pollOnce(fds []unix.PollFd, timeout int) error {
	runtime.Gosched() // a goroutine that was just woken must not be left behind this P
	_, err := unix.Poll(fds, timeout)
	return err
}

// There is no kernel timer, which -1 says.
func newKernelTimer() (int, error) { return -1, nil }

func setKernelTimer(int, time.Duration) {}

func shortenSlice() (undo func()) { return func() {} }
