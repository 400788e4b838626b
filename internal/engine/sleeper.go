package engine

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A sleeper is how the background goroutine sleeps and is woken. Its methods need no lock.
type sleeper struct {
	woken  atomic.Bool
	signal chan struct{}
	// Ranks of one process share the runtime's timers. A process of its own has a
	// kernel timer, which can be put off without waking any thread.
	timer   *time.Timer
	timerFD int
	napFDs  []unix.PollFd

	mu       sync.Mutex
	inKernel bool
	pipe     [2]int
}

func (s *sleeper) init(inProcess bool) (err error) {
	s.signal, s.pipe, s.timerFD = make(chan struct{}, 1), [2]int{-1, -1}, -1
	if !inProcess {
		if s.timerFD, err = newKernelTimer(); err != nil {
			return err
		}
	}
	if s.timerFD < 0 {
		s.timer = time.NewTimer(time.Hour)
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		return os.NewSyscallError("pipe", err)
	}
	s.pipe = pipe
	unix.CloseOnExec(pipe[0])
	unix.CloseOnExec(pipe[1])
	return nil
}

func (s *sleeper) close() error {
	if s.timer != nil {
		s.timer.Stop()
	}
	var errs []error
	for _, fd := range [...]int{s.pipe[0], s.pipe[1], s.timerFD} {
		if fd >= 0 {
			errs = append(errs, unix.Close(fd))
		}
	}
	return errors.Join(errs...)
}

// wake ends the current sleep or nap, or else the next.
func (s *sleeper) wake() {
	if s.woken.Swap(true) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inKernel {
		s.inKernel = false
		_, _ = unix.Write(s.pipe[1], []byte{0}) // the pipe is empty and open
		return
	}
	select {
	case s.signal <- struct{}{}:
	default:
	}
}

// sleep waits for a wake or one of fds. It returns fds with one more entry.
func (s *sleeper) sleep(fds []unix.PollFd) ([]unix.PollFd, error) {
	s.mu.Lock()
	// Ranks of one process wake each other without descriptors or threads.
	s.inKernel = len(s.signal) == 0 && slices.ContainsFunc(fds, func(fd unix.PollFd) bool { return fd.Fd >= 0 })
	inKernel := s.inKernel
	s.mu.Unlock()
	if !inKernel {
		<-s.signal
		return fds, nil
	}
	fds = append(fds, unix.PollFd{Fd: int32(s.pipe[0]), Events: unix.POLLIN})
	err := poll(fds, -1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.inKernel {
		_, _ = unix.Read(s.pipe[0], make([]byte, 1)) // wake wrote it
	}
	s.inKernel = false
	return fds, err
}

// nap waits for a wake, or for d and any postponement.
func (s *sleeper) nap(d time.Duration) (err error) {
	if s.postpone(d); s.timer == nil {
		s.napFDs, err = s.sleep(append(s.napFDs[:0], unix.PollFd{Fd: int32(s.timerFD), Events: unix.POLLIN}))
		return err
	}
	select {
	case <-s.timer.C:
	case <-s.signal:
	}
	return nil
}

// postpone has the nap end d from now.
func (s *sleeper) postpone(d time.Duration) {
	if s.timer != nil {
		s.timer.Reset(d)
	} else {
		setKernelTimer(s.timerFD, d)
	}
}

func poll(fds []unix.PollFd, timeout int) error {
	for {
		if err := pollOnce(fds, timeout); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
	}
}
