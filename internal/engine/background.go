package engine

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/stats"
)

// The background goroutine has two states. While callers use the engine it only
// ticks, sending stale batches and serving what they left, so that arrivals wake
// no thread. After a tick without callers it listens: it arms the transports and
// sleeps until one has work. It never spins.

const (
	tick         = time.Millisecond
	ticksPerCore = 4 // in one tick's time, at most about
	// While ticking, the transports are armed this often to find dead peers.
	ticksPerCheck = 50
	// maxServed bounds the polls in one hold of the lock.
	maxServed = 64
)

// A sleeper is how the background goroutine sleeps and is woken.
type sleeper struct {
	called    bool // since the last tick
	listening bool
	fds       []unix.PollFd
	fdsEnd    [stats.Transports]int // of each open transport's entries

	woken  atomic.Bool
	signal chan struct{}

	mu       sync.Mutex
	inKernel bool
	pipe     [2]int
}

func (s *sleeper) init() error {
	s.signal, s.pipe = make(chan struct{}, 1), [2]int{-1, -1}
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
	if s.pipe[0] < 0 {
		return nil
	}
	return errors.Join(unix.Close(s.pipe[0]), unix.Close(s.pipe[1]))
}

// wake ends the current sleep, or else the next. It needs no lock.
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

// handOver says that no caller polls any more.
func (s *sleeper) handOver() {
	s.called = false
	s.wake()
}

// touch records that a caller is using the engine.
func (e *Engine) touch() {
	s := &e.sleeper
	s.called = true
	if s.listening {
		s.listening = false
		s.wake()
	}
}

func (s *sleeper) sleep() error {
	s.mu.Lock()
	// Ranks of one process wake each other without descriptors or threads.
	s.inKernel = len(s.signal) == 0 && slices.ContainsFunc(s.fds, func(fd unix.PollFd) bool { return fd.Fd >= 0 })
	inKernel := s.inKernel
	s.mu.Unlock()
	if !inKernel {
		<-s.signal
		return nil
	}
	s.fds = append(s.fds, unix.PollFd{Fd: int32(s.pipe[0]), Events: unix.POLLIN})
	err := poll(s.fds, -1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.inKernel {
		_, _ = unix.Read(s.pipe[0], make([]byte, 1)) // wake wrote it
	}
	s.inKernel = false
	return err
}

func poll(fds []unix.PollFd, timeout int) error {
	for {
		if err := pollOnce(fds, timeout); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
	}
}

func (e *Engine) serveInBackground() {
	s := &e.sleeper
	// Many ranks to a core would otherwise leave it time for little but their ticks.
	slowdown := max(e.RanksPerCore/ticksPerCore, 1)
	period, checkEvery := time.Duration(slowdown)*tick, max(ticksPerCheck/slowdown, 1)
	ticker := time.NewTimer(period)
	defer close(e.served)
	defer ticker.Stop()
	for ticks := 1; ; ticks++ {
		check := ticks%checkEvery == 0
		if s.woken.Swap(false) || check || e.waiting.polling.Load() == 0 {
			e.Lock()
			if e.stopped {
				e.Unlock()
				return
			}
			listened := e.serveOnce(check)
			e.Unlock()
			if listened {
				continue
			}
		}
		ticker.Reset(period)
		select {
		case <-ticker.C:
		case <-s.signal:
		}
	}
}

// serveOnce does what is pending, and then listens unless callers are active.
func (e *Engine) serveOnce(check bool) (listened bool) {
	s, w := &e.sleeper, &e.waiting
	e.pushAll()
	served := 0
	for served < maxServed && e.poll() {
		served++
	}
	waiters := len(w.parked)
	e.review(served > 0)
	// Where one request came more will, and a waiter serves them sooner.
	if served > 0 && waiters > 0 && len(w.parked) == waiters && w.polling.Load() == 0 && !e.Crowded() {
		w.recall()
		s.called = true
	}
	ticking := s.called || w.polling.Load() != 0
	s.called = false
	if served == maxServed {
		e.Unlock()
		runtime.Gosched()
		e.Lock()
		return true
	}
	if !ticking || check {
		e.listen(!ticking)
	}
	return !ticking
}

// listen arms the transports, sleeps if it may, and disarms them.
func (e *Engine) listen(maySleep bool) {
	s, w := &e.sleeper, &e.waiting
	if e.sharer != nil {
		e.sharer.Watch(len(w.parked)+len(w.watchers) > 0)
	}
	s.fds = s.fds[:0]
	for i, t := range e.open {
		var idle bool
		s.fds, idle = t.Arm(s.fds)
		s.fdsEnd[i], maySleep = len(s.fds), maySleep && idle
	}
	// A word that changed before the transports were armed brings no nudge.
	e.review(false)
	w.woke = false // this goroutine is about to give up its P

	var err error
	if maySleep {
		s.listening = true
		e.Unlock()
		err = s.sleep()
		e.Lock()
		s.listening = false
	} else if len(s.fds) > 0 {
		err = poll(s.fds, 0)
	}

	e.polling = true
	start := 0
	for i, t := range e.open {
		t.Disarm(s.fds[start:s.fdsEnd[i]])
		start = s.fdsEnd[i]
	}
	e.polling = false
	if err != nil {
		e.fail(&fault.PeerError{Rank: e.Rank, Cause: err.Error()})
	}
}
