package engine

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
)

// Waiting has one primitive. One waiter at a time polls the transports; when
// nothing has happened for a while it parks, and the background goroutine sleeps
// in the kernel on its behalf. Other waiters park at once, and whoever polls
// tests their goals, so that only those who can go on are woken.

// A Wait holds the circumstances of a wait.
type Wait struct {
	Account *stats.Wait
	// Ctx, if not nil, ends the wait with its error.
	Ctx context.Context
	// Freed, if not nil, ends the wait with ErrFreed once it is set and the engine
	// is stirred. The wait's words are not touched after that.
	Freed *atomic.Bool
	// Inquirer, if not nil, is told halfway to the stall warning.
	Inquirer Inquirer
	stall    Stall
}

type goalKind uint8

const (
	anyEvent goalKind = iota
	atLeast
	differs
	take
)

type waiter struct {
	Wait
	kind     goalKind
	word     *atomic.Uint64
	value    uint64
	counters *Counters
	among    []int
	taken    int // which of among

	met    bool
	parked bool
	fresh  bool // has not had its turn at polling
	wake   chan struct{}
	alarm  *time.Timer
}

type waitState struct {
	polling        atomic.Uint32 // a waiter is
	resting        atomic.Uint32 // some waiter is parked, or some watcher set
	parked         []*waiter
	spare          []*waiter
	watchers       []func() (done bool)
	watching       bool // they are running
	woke           bool // some waiter was made runnable, or the poller should reschedule anyway
	rescheduled    time.Duration
	waits, glances uint
	unclocked      int // bytes that Breathe has seen since it read the clock
}

// Counters are added to by anyone, and taken from by this rank alone. Keeping the
// two sums apart spares the taker a write to a line that peers share.
type Counters struct{ Given, Taken []atomic.Uint64 }

// TryTake takes n from counter i if it holds that much.
func (c *Counters) TryTake(i int, n uint64) bool {
	for taken := c.Taken[i].Load(); c.Given[i].Load()-taken >= n; taken = c.Taken[i].Load() {
		if c.Taken[i].CompareAndSwap(taken, taken+n) {
			memory.Edge()
			return true
		}
	}
	return false
}

// reached tests the goal, and remembers success because testing may take.
func (w *waiter) reached() bool {
	if w.met || w.Freed != nil && w.Freed.Load() {
		return w.met
	}
	switch w.kind {
	case atLeast:
		w.met = w.word.Load() >= w.value
	case differs:
		w.met = w.word.Load() != w.value
	case take:
		w.taken = slices.IndexFunc(w.among, func(i int) bool { return w.counters.TryTake(i, w.value) })
		w.met = w.taken >= 0
	}
	return w.met
}

// Until waits until done reports true. done must depend only on what handlers and
// transports change, or on what is followed by [Engine.Stir]. what describes the
// wait if it lasts. Locked, like the other waits.
func (e *Engine) Until(c Wait, done func() bool, what func() string) error {
	return e.wait(e.newWaiter(c, anyEvent, nil, 0), done, what)
}

// AtLeast waits until word holds value or more. A peer that raises a mapped word
// must follow with a nudge; so for the other waits on words.
func (e *Engine) AtLeast(c Wait, word *atomic.Uint64, value uint64, what func() string) error {
	return e.wait(e.newWaiter(c, atLeast, word, value), nil, what)
}

// Glance is the start of AtLeast, for a wait that is usually as short as a round trip. It
// polls a little, unless others wait too, and reports whether word, which may wrap, has
// reached value.
func (e *Engine) Glance(account *stats.Wait, word *atomic.Uint64, value uint64) (reached bool) {
	e.PushLocked()
	s := &e.waiting
	if reached = int64(word.Load()-value) >= 0; reached || s.polling.Load()|s.resting.Load() != 0 || e.Crowded() {
		return reached
	}
	var clock stopwatch
	if s.glances++; s.glances%sampleEvery == 0 {
		clock.sampled = now()
		e.postponeTick(clock.sampled)
	}
	e.touch()
	for polls := 0; polls < clockPolls && !s.woke && e.wanted.Load() == 0; polls++ {
		if e.poll() && s.resting.Load()|e.batching.Load() != 0 {
			e.Stir()
			e.PushLocked()
		}
		if reached = int64(word.Load()-value) >= 0; reached {
			stats.Bump(&account.Count)
			break
		}
		if e.spins {
			memory.Pause()
		}
	}
	if clock.sampled != 0 {
		clock.charge(account)
	}
	return reached
}

// Changed waits until word no longer holds value. Waits that share c count as one
// for the stall warning.
func (e *Engine) Changed(c *Wait, word *atomic.Uint64, value uint64, what func() string) error {
	w := e.newWaiter(*c, differs, word, value)
	err := e.wait(w, nil, what)
	c.stall = w.stall
	return err
}

// Take waits until one of the counters listed in among holds n, takes that, and
// returns which. It takes nothing if it fails.
func (e *Engine) Take(c Wait, counters *Counters, among []int, n uint64, what func() string) (int, error) {
	w := e.newWaiter(c, take, nil, n)
	w.counters, w.among = counters, append(w.among[:0], among...)
	if err := e.wait(w, nil, what); err != nil {
		return 0, err
	}
	return among[w.taken], nil
}

func (e *Engine) newWaiter(c Wait, kind goalKind, word *atomic.Uint64, value uint64) *waiter {
	s := &e.waiting
	if len(s.spare) == 0 {
		s.spare = append(s.spare, &waiter{wake: make(chan struct{}, 1)})
	}
	w := s.spare[len(s.spare)-1]
	s.spare = s.spare[:len(s.spare)-1]
	w.Wait, w.kind, w.word, w.value, w.met = c, kind, word, value, false
	return w
}

// How long a waiter polls in vain before it parks.
const (
	// Waking takes several switches of thread, and sets the runtime's monitor going.
	fullPatience    = 10 * time.Millisecond
	crowdedPatience = 100 * time.Microsecond
	// eagerness is how long it polls in vain before it begins to yield.
	eagerness = 10 * time.Microsecond
	// A waiter that is woken to poll may share its core with a computation.
	recalledPatience = 50 * time.Microsecond
)

const (
	// eagerPolls is how many tries outside the engine come before the first yield.
	eagerPolls = 256
	// minYields is how often a waiter yields before it parks, however long that takes.
	minYields = 2
	// clockPolls is how many polls come between looks at the clock and context.
	clockPolls = 128
	// One wait in sampleEvery times its first clockPolls polls for all of them.
	sampleEvery = 16
	maxSpare    = 64
)

var processStart = time.Now()

func now() time.Duration { return time.Since(processStart) }

// A stopwatch accounts for a wait.
type stopwatch struct {
	sampled, began time.Duration // zero if not read
}

func (e *Engine) wait(w *waiter, done func() bool, what func() string) (err error) {
	e.PushLocked()
	s := &e.waiting
	if !w.finished(done) {
		var clock stopwatch
		stats.Bump(&w.Account.Count)
		if s.waits++; s.waits%sampleEvery == 0 {
			clock.sampled = now()
			e.postponeTick(clock.sampled)
		}
		e.touch()
		err = e.block(w, &clock, done, what)
		if clock != (stopwatch{}) {
			clock.charge(w.Account)
		}
	}
	if len(s.spare) < maxSpare {
		w.Ctx, w.Inquirer = nil, nil
		s.spare = append(s.spare, w)
	}
	return err
}

func (w *waiter) finished(done func() bool) bool {
	if done != nil {
		return done()
	}
	return w.reached()
}

func (c *stopwatch) charge(account *stats.Wait) {
	end := now()
	if c.began == 0 {
		c.began = end
	}
	spent := end - c.began
	if c.sampled != 0 {
		spent += sampleEvery * min(c.began-c.sampled, maxSample)
	}
	account.Nanoseconds.Add(uint64(spent))
}

// maxSample keeps a preemption within a sample from being multiplied.
const maxSample = 100 * time.Microsecond

func (e *Engine) block(w *waiter, clock *stopwatch, done func() bool, what func() string) error {
	s := &e.waiting
	for patience := e.patience(); ; patience = recalledPatience {
		w.fresh = s.polling.Load() != 0
		if !w.fresh {
			memory.StoreRelease(&s.polling, 1)
			finished := e.spin(w, clock, patience, done, what)
			memory.StoreRelease(&s.polling, 0)
			if finished {
				e.passOnPolling()
				return nil
			}
		}
		if err := e.interruption(w); err != nil {
			e.passOnPolling()
			return err
		}
		e.park(w, clock, what)
		if w.finished(done) {
			e.passOnPolling()
			return nil
		}
	}
}

func (e *Engine) patience() time.Duration {
	if e.Crowded() {
		return crowdedPatience
	}
	return fullPatience
}

func (e *Engine) interruption(w *waiter) error {
	switch err := e.Err(); {
	case err != nil:
		return err
	case w.Freed != nil && w.Freed.Load():
		return fmt.Errorf("window %w", fault.ErrFreed)
	case w.Ctx != nil:
		return w.Ctx.Err()
	}
	return nil
}

// spin polls until the wait is finished, interrupted, or out of patience.
func (e *Engine) spin(w *waiter, clock *stopwatch, patience time.Duration, done func() bool, what func() string) (finished bool) {
	s := &e.waiting
	var idleSince time.Duration
	tired := false
	for polls, idle := 1, 0; ; polls++ {
		active := e.poll()
		if len(s.parked)+len(s.watchers) > 0 && (active || polls%8 == 0) {
			e.review(active)
		}
		if w.finished(done) {
			return true
		}
		e.PushLocked()
		if idle++; active {
			idle, idleSince, patience, tired = 0, 0, e.patience(), false
		}
		yields := !active && (tired || e.Crowded())
		if polls%clockPolls == 0 || yields && e.Crowded() {
			t := e.readClock(w, clock, what)
			if e.postponeTick(t); idleSince == 0 {
				idleSince = t
			}
			if t-max(idleSince, s.rescheduled) > tick { // other goroutines may have no P but this
				s.rescheduled, s.woke = t, true
			}
			if tired = t-idleSince > eagerness; t-idleSince > patience && idle > minYields || e.interruption(w) != nil {
				return false
			}
		}
		if yields || s.woke || e.wanted.Load() > 0 {
			e.yield(yields)
		} else if !active && e.spins {
			memory.Pause()
		}
	}
}

// yield lets others have the lock, this P and, if core is set, this core.
func (e *Engine) yield(core bool) {
	goroutines := e.InProcess || e.waiting.woke || e.wanted.Load() > 0
	e.waiting.woke = false
	e.Unlock()
	if goroutines {
		runtime.Gosched()
	}
	if core {
		yieldCore()
	}
	e.Lock()
}

// Pause is for loops that poll outside the engine, and have tried this often.
func (e *Engine) Pause(tries int) {
	if e.Crowded() || tries > eagerPolls {
		runtime.Gosched()
		yieldCore()
	}
}

func (e *Engine) readClock(w *waiter, c *stopwatch, what func() string) time.Duration {
	t := now()
	if c.began == 0 {
		c.began = t
	}
	if e.noteStall(&w.stall, t, what) && w.Inquirer != nil {
		w.Inquirer.Inquire()
		e.PushLocked()
	}
	return t
}

// park returns when w may be finished or interrupted, or should poll.
func (e *Engine) park(w *waiter, clock *stopwatch, what func() string) {
	s := &e.waiting
	w.parked, s.parked = true, append(s.parked, w)
	s.resting.Store(1)
	if !w.fresh {
		e.handOver()
	}
	var cancelled <-chan struct{}
	if w.Ctx != nil {
		cancelled = w.Ctx.Done()
	}
	var stalled <-chan time.Time
	if t := e.readClock(w, clock, what); e.nextHalf(&w.stall) != 0 {
		if w.alarm == nil {
			w.alarm = time.NewTimer(0)
		}
		w.alarm.Reset(e.nextHalf(&w.stall) - t)
		defer w.alarm.Stop()
		stalled = w.alarm.C
	}
	e.Unlock()
	select {
	case <-w.wake:
		e.Lock()
		return
	case <-cancelled:
	case <-stalled:
	}
	e.Lock()
	if w.parked {
		w.parked, s.parked = false, slices.DeleteFunc(s.parked, func(other *waiter) bool { return other == w })
	} else {
		<-w.wake
	}
	e.readClock(w, clock, what)
}

func (s *waitState) release(w *waiter) {
	w.parked, s.woke = false, true
	w.wake <- struct{}{}
}

// recall wakes the latest waiter to park, so that it polls.
func (s *waitState) recall() {
	last := len(s.parked) - 1
	s.release(s.parked[last])
	s.parked[last], s.parked = nil, s.parked[:last]
}

// passOnPolling finds a successor among the waiters that have not had a turn. The
// others have waited long, and can wait for the next tick.
func (e *Engine) passOnPolling() {
	if s := &e.waiting; len(s.parked) > 0 && s.parked[len(s.parked)-1].fresh && s.polling.Load() == 0 {
		s.recall()
	}
}

// review runs the watchers, and wakes the parked waiters that may go on.
func (e *Engine) review(event bool) {
	s := &e.waiting
	if s.watching {
		return // a watcher has failed the job; the review that runs it goes on
	}
	if len(s.watchers) > 0 {
		s.watching = true
		s.watchers = slices.DeleteFunc(s.watchers, func(watcher func() bool) bool { return watcher() })
		s.watching = false
		e.PushLocked()
	}
	failed := e.failure.Load() != nil
	s.parked = slices.DeleteFunc(s.parked, func(w *waiter) bool {
		wakes := w.reached() || failed || event && w.kind == anyEvent || w.Freed != nil && w.Freed.Load()
		if wakes {
			s.release(w)
		}
		return wakes
	})
	if len(s.parked)+len(s.watchers) == 0 {
		memory.StoreRelease(&s.resting, 0)
	}
}

// Stir has waiters and watchers look again after a change made by this rank's
// own callers. Locked.
func (e *Engine) Stir() {
	if len(e.waiting.parked)+len(e.waiting.watchers) > 0 {
		e.review(true)
	}
}

// Watch calls watcher, locked, whenever a mapped word may have changed, until it
// reports true. watcher must not call Watch or Stir. Locked.
func (e *Engine) Watch(watcher func() (done bool)) {
	e.waiting.watchers = append(e.waiting.watchers, watcher)
	e.waiting.resting.Store(1)
	if !e.polling {
		e.touch()
	}
}

// Nudge is [transport.SharedLink.Nudge] for this rank's own words. It takes the
// lock if it needs it.
func (e *Engine) Nudge() {
	if e.waiting.resting.Load() != 0 {
		e.Lock()
		e.review(false)
		e.Unlock()
	}
}

// Breathe is for a caller that moves much data without waiting, and is about to move n
// bytes. When a tick is due, it does the tick's work, and lets others have the lock. Locked.
func (e *Engine) Breathe(n int) {
	// A look at the clock waits for the copies before it.
	const clockBytes = 128 << 10
	if e.waiting.unclocked += n; e.waiting.unclocked >= clockBytes || !e.spins {
		e.waiting.unclocked = 0
		if e.postponeTick(now()) {
			e.PushLocked()
			e.pollForOthers()
		}
	}
	if e.waiting.woke || e.wanted.Load() > 0 {
		e.yield(false)
	}
}

// pollForOthers polls once, and sees to whoever waits for what it brought. Locked.
func (e *Engine) pollForOthers() (active bool) {
	if active = e.poll(); active {
		e.Stir()
	}
	return active
}

// Assist polls once, for a caller that may be spinning on its own memory while peers
// wait to be served. It takes the lock.
func (e *Engine) Assist() {
	e.Lock()
	if e.PushLocked(); e.pollForOthers() {
		e.touch()
	}
	e.Unlock()
}

// Progress sends what is batched and polls once, for callers that test rather
// than wait. It takes the lock.
func (e *Engine) Progress() {
	e.Lock()
	e.PushLocked()
	e.touch()
	active := e.pollForOthers()
	e.Unlock()
	if !active && (e.Crowded() || e.InProcess) {
		e.Pause(0)
	}
}
