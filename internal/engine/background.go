package engine

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/stats"
)

// The background goroutine has two states. While callers use the engine it only
// ticks, sending stale batches and serving what they left, so that arrivals wake no
// thread. Callers that poll do all that a tick would, and put it off. After a tick
// without callers it listens: it arms the transports and sleeps until one has work.
// It never spins.

const (
	tick = time.Millisecond
	// With more ranks to a core than this, ticks slow down in proportion.
	ranksPerTick = 4
	// While ticking, the transports are armed this often to find dead peers.
	checkEvery = 50 * time.Millisecond
	maxSkipped = 4
	// maxServed bounds the polls in one hold of the lock.
	maxServed = 64
)

// background is the state of the background goroutine, under the engine's lock.
type background struct {
	called    bool // since the last tick
	listening bool
	period    time.Duration
	// When the transports were last armed, the tick was last put off, and a caller last could have.
	checked, postponed, looked time.Duration

	fds    []unix.PollFd
	fdsEnd [stats.Transports]int // of each open transport's entries
}

// handOver says that no caller polls any more.
func (e *Engine) handOver() {
	e.background.called = false
	e.sleeper.wake()
}

// touch records that a caller is using the engine.
func (e *Engine) touch() {
	b := &e.background
	b.called = true
	if b.listening {
		b.listening = false
		e.sleeper.wake()
	}
}

// postponeTick is for a caller that polls, at time t. It reports whether the tick would
// have come too soon, going by the time since the last call.
func (e *Engine) postponeTick(t time.Duration) (due bool) {
	// The runtime takes the P of a goroutine that it finds in a cgo or system call after
	// 10 ms without rescheduling, and its monitor then wakes every 20 µs for a while.
	const rescheduleEvery = 7 * time.Millisecond
	if w := &e.waiting; t-w.rescheduled > rescheduleEvery {
		w.rescheduled, w.woke = t, true
	}
	b := &e.background
	next := t + (t - b.looked)
	if b.looked, due = t, next-b.postponed > b.period*3/4; due {
		if b.postponed = t; t-b.checked < checkEvery && !e.InProcess && !e.stopped {
			e.sleeper.postpone(b.period * 5 / 4)
		}
	}
	return due
}

func (e *Engine) serveInBackground() {
	defer close(e.served)
	if !e.InProcess {
		// The kernel lets a thread preempt a computation only if it has run little itself.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer shortenSlice()()
	}
	for checked, skipped := now(), 0; ; {
		check := now()-checked >= checkEvery
		// Taking the lock from a caller costs several switches of thread. One that polls
		// does the tick's work, and one that only sends can be left alone for a while.
		due := e.sleeper.woken.Swap(false) || check || skipped >= maxSkipped && e.waiting.polling.Load() == 0
		if skipped++; due || e.held.Load() == 0 && e.waiting.polling.Load() == 0 {
			skipped = 0
			e.Lock()
			if e.stopped {
				e.Unlock()
				return
			}
			listened := e.serveOnce(check)
			checked = e.background.checked
			e.Unlock()
			if listened {
				skipped = maxSkipped
				continue
			}
		}
		if err := e.sleeper.nap(e.background.period); err != nil {
			e.Fail(err)
		}
	}
}

// serveOnce does what is pending, and then listens unless callers are active.
func (e *Engine) serveOnce(check bool) (listened bool) {
	b, w := &e.background, &e.waiting
	e.PushLocked()
	served := 0
	for served < maxServed && e.poll() {
		served++
	}
	waiters := len(w.parked)
	e.review(served > 0)
	// Where one request came more will, and a waiter serves them sooner.
	if served > 0 && waiters > 0 && len(w.parked) == waiters && w.polling.Load() == 0 && !e.Crowded() {
		w.recall()
		b.called = true
	}
	ticking := b.called || w.polling.Load() != 0
	b.called = false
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
	b, w := &e.background, &e.waiting
	if e.sharer != nil {
		e.sharer.Watch(len(w.parked)+len(w.watchers) > 0)
	}
	b.fds = b.fds[:0]
	for i, t := range e.open {
		var idle bool
		b.fds, idle = t.Arm(b.fds)
		b.fdsEnd[i], maySleep = len(b.fds), maySleep && idle
	}
	// A word that changed before the transports were armed brings no nudge.
	e.review(false)
	w.woke = false // this goroutine is about to give up its P

	var err error
	if maySleep {
		b.listening = true
		e.Unlock()
		b.fds, err = e.sleeper.sleep(b.fds)
		e.Lock()
		b.listening = false
	} else if len(b.fds) > 0 {
		err = poll(b.fds, 0)
	}

	e.polling, b.checked = true, now()
	start := 0
	for i, t := range e.open {
		t.Disarm(b.fds[start:b.fdsEnd[i]])
		start = b.fdsEnd[i]
	}
	e.polling = false
	if err != nil {
		e.fail(&fault.PeerError{Rank: e.Rank, Cause: err.Error()})
	}
}
