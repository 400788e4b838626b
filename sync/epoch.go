// Package sync has the synchronization of a window: the state of its epochs, the
// lock and its queue, the gate at which remote origins wait for an epoch, and the
// stripe locks of accumulates. Programs use it through package window.
package sync

import (
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/memory"
)

// An Access is the kind of epoch in which a target may be accessed.
type Access uint8

// The kinds of access. Those from Shared on are passive.
const (
	None Access = iota
	changing
	Fenced
	Started
	Shared
	Exclusive
	All
	// Unchecked is a passive epoch whose program vouches that no lock conflicts.
	Unchecked
)

// Open reports whether a allows operations.
func (a Access) Open() bool { return a >= Fenced }

// Passive reports whether a allows flushes and requests.
func (a Access) Passive() bool { return a >= Shared }

func (a Access) String() string {
	return [...]string{"no epoch", "a changing epoch", "Fence", "Start", "Lock(Shared)", "Lock(Exclusive)", "LockAll", "a NoCheck lock"}[min(a, Unchecked)]
}

// A mode is the state of access epochs. Its low byte is the Access of all targets.
type mode uint32

const (
	idle mode = iota << 8 // or within Locks, if any are counted
	// afterFence is a fence epoch without operations. It may as well be none.
	afterFence
	inStart
	busy // a call is opening or closing an epoch
	freed
	inLockAll
	inFence = inLockAll + 1<<8 | mode(Fenced)
)

// An exposure is the state of the Post epoch.
type exposure uint32

const (
	unexposed exposure = iota
	exposed
	claimed // by a Post, Wait or Test in progress
)

// A word is read freely, and written under the guard or by the call that has claimed it.
type word[T ~uint8 | ~uint32] struct{ atomic.Uint32 }

func (w *word[T]) get() T  { return T(w.Load()) }
func (w *word[T]) set(v T) { memory.StoreRelease(&w.Uint32, uint32(v)) }

// An Epoch is the one state machine of a window's epochs at a rank. It is safe for
// concurrent use. A call that takes time has a Begin, which refuses what is illegal
// and keeps other calls out, and an End. Each transition costs at most one atomic
// update, which is what a short epoch's time consists of.
type Epoch struct {
	mode     word[mode]
	targets  []word[Access] // of Lock and Start
	exposure word[exposure]
	locks    word[uint32]
	guard    atomic.Uint32
	self     int
}

// Init prepares e for rank self of a communicator.
func (e *Epoch) Init(self, size int) { e.self, e.targets = self, make([]word[Access], size) }

func (e *Epoch) lock() {
	if !e.guard.CompareAndSwap(0, 1) {
		e.awaitGuard()
	}
}

//go:noinline
func (e *Epoch) awaitGuard() {
	for !e.guard.CompareAndSwap(0, 1) {
		runtime.Gosched()
	}
}

func (e *Epoch) unlock() { memory.StoreRelease(&e.guard, 0) }

// Access returns the epoch that covers target. It misses a fence epoch until Use
// has been called in it.
func (e *Epoch) Access(target int) Access {
	if everywhere := Access(e.mode.Load()); everywhere != None {
		return everywhere
	}
	return Access(e.targets[target].Load())
}

// A Probe is Access for one target, in as few instructions as can be.
type Probe struct{ own *atomic.Uint32 }

// Probe returns the probe of a target.
func (e *Epoch) Probe(target int) Probe { return Probe{&e.targets[target].Uint32} }

// Probed is Access. At most one of the two words holds an Access.
func (e *Epoch) Probed(p Probe) Access { return Access(e.mode.Load() | p.own.Load()) }

// Covering returns the epoch in which an operation on target would take place.
func (e *Epoch) Covering(target int) (Access, error) {
	m := e.mode.get()
	switch a := e.targets[target].get(); {
	case a.Open():
		return a, nil
	case Access(m) != None:
		return Access(m), nil
	case m == afterFence:
		return Fenced, nil
	}
	return None, e.refuseAt("no epoch covers rank %d", target)
}

// Use records that a fence epoch now has an operation, and reports whether one was
// open without any.
func (e *Epoch) Use() bool {
	if e.mode.get() != afterFence {
		return false
	}
	if e.lock(); e.mode.get() == afterFence {
		e.mode.set(inFence)
	}
	e.unlock()
	return e.mode.get() == inFence
}

// Refence reopens a fence epoch without operations, which a failed call has closed.
func (e *Epoch) Refence() {
	if e.lock(); e.mode.get() == idle && e.Locks() == 0 {
		e.mode.set(afterFence)
	}
	e.unlock()
}

// Passive returns the passive epoch that covers target.
func (e *Epoch) Passive(target int) (Access, error) {
	if a := e.Access(target); a.Passive() {
		return a, nil
	}
	return None, e.refuseAt("it needs Lock on rank %d, or LockAll", target)
}

// AnyPassive refuses unless some passive epoch is open.
func (e *Epoch) AnyPassive() error {
	if m := e.mode.get(); Access(m).Passive() || m == idle && e.Locks() > 0 {
		return nil
	}
	return e.refuse("it needs Lock or LockAll")
}

// Locks returns the number of targets under Lock.
func (e *Epoch) Locks() int { return int(e.locks.get()) }

// Live returns ErrFreed once the window is freed.
func (e *Epoch) Live() error {
	if e.mode.get() == freed {
		return fault.ErrFreed
	}
	return nil
}

// noAccess reports whether an access epoch may open.
func (e *Epoch) noAccess() bool { return e.mode.get() <= afterFence && e.Locks() == 0 }

func (e *Epoch) isExposed() bool { return e.exposure.get() != unexposed }

// isClosed reports whether no epoch of any kind is open.
func (e *Epoch) isClosed() bool {
	return e.mode.get() <= afterFence && e.locks.get()|e.exposure.Load() == 0
}

// enter moves to mode busy, gives up the guard, and returns the mode before.
func (e *Epoch) enter() mode {
	before := e.mode.get()
	e.mode.set(busy)
	e.unlock()
	return before
}

// reject gives up the guard, and returns the refusal of a transition.
func (e *Epoch) reject(rule string) error {
	defer e.unlock()
	return e.refuse(rule)
}

func (e *Epoch) rejectAt(rule string, target int) error { return e.reject(fmt.Sprintf(rule, target)) }

// leave ends mode busy, unless the world has closed meanwhile.
func (e *Epoch) leave(m mode) {
	if e.mode.get() == busy {
		e.mode.set(m)
	}
}

func (e *Epoch) refuseAt(rule string, target int) error { return e.refuse(fmt.Sprintf(rule, target)) }

func (e *Epoch) refuse(rule string) error {
	if err := e.Live(); err != nil {
		return err
	}
	return fmt.Errorf("%w: %s; %s", fault.ErrEpoch, rule, e.describe())
}

func (e *Epoch) describe() string {
	access := map[mode]string{
		idle: "no access epoch is open", afterFence: "a Fence epoch without operations is open",
		inFence &^ 0xff: "a Fence epoch with operations is open", inStart: "a Start epoch is open",
		inLockAll: "a LockAll epoch is open", busy: "another goroutine is opening or closing an epoch",
	}[e.mode.get()&^0xff]
	for target := 0; target < len(e.targets) && e.Locks() > 0; target++ {
		if a := e.targets[target].get(); a != None {
			access = fmt.Sprintf("%v is open on rank %d", a, target)
			if e.Locks() > 1 {
				access += fmt.Sprintf(", and locks on %d more", e.Locks()-1)
			}
			break
		}
	}
	if e.isExposed() {
		return access + ", and a Post epoch is open"
	}
	return access
}

// BeginFence opens a Fence. noPrecede asserts that no operation is pending.
func (e *Epoch) BeginFence(noPrecede bool) (wasOpen bool, err error) {
	e.lock()
	switch {
	case e.isExposed():
	case e.noAccess(), e.mode.get() == inFence && !noPrecede:
		return e.enter() != idle, nil
	}
	if noPrecede {
		return false, e.reject("Fence(NoPrecede) needs every epoch to be closed, or without operations")
	}
	return false, e.reject("Fence needs other epochs to be closed")
}

// EndFence ends the Fence, which may have opened an epoch.
func (e *Epoch) EndFence(open bool) {
	if open {
		e.leave(afterFence)
	} else {
		e.leave(idle)
	}
}

// LockAtOnce is BeginLock, [Lock.TryFree] and EndLock in one hold of the guard. Where any
// of that would fail or wait it changes nothing, and reports false.
func (e *Epoch) LockAtOnce(target Probe, l *Lock, a Access, rank int) (locked bool) {
	if !e.guard.CompareAndSwap(0, 1) {
		return false
	}
	if e.mode.Load()&^uint32(afterFence)|e.exposure.Load()|target.own.Load() == 0 && l.TryFree(a, rank) {
		memory.StoreRelease(target.own, uint32(a))
		e.locks.set(e.locks.get() + 1)
		e.mode.set(idle)
		locked = true
		memory.Edge()
	}
	e.unlock()
	return locked
}

// UnlockAtOnce ends a Shared or Exclusive epoch that has nothing to wait for, and releases
// its lock. Otherwise it changes nothing, and reports false.
func (e *Epoch) UnlockAtOnce(target Probe, l *Lock) (unlocked, wake bool) {
	if !e.guard.CompareAndSwap(0, 1) {
		return false, false
	}
	a := Access(target.own.Load())
	if a != Shared && a != Exclusive {
		e.unlock()
		return false, false
	}
	if memory.Edge(); a == Shared {
		wake = l.ReleaseShared()
	} else {
		wake = l.Release(a)
	}
	memory.StoreRelease(target.own, uint32(None))
	e.locks.set(e.locks.get() - 1)
	e.unlock()
	return true, wake
}

// BeginLock claims target. [Epoch.EndLock] or [Epoch.EndUnlock] follows.
func (e *Epoch) BeginLock(target int) error {
	t := &e.targets[target]
	e.lock()
	switch {
	case e.mode.get() > afterFence, target == e.self && e.exposure.get() != unexposed:
		return e.reject("Lock cannot overlap this epoch")
	case t.get() != None:
		return e.rejectAt("rank %d is locked already", target)
	}
	t.set(changing)
	e.locks.set(e.locks.get() + 1)
	e.mode.set(idle)
	e.unlock()
	return nil
}

// EndLock opens the epoch on target.
func (e *Epoch) EndLock(target int, a Access) { e.targets[target].set(a) }

// BeginUnlock stops operations on target, and returns the epoch that it had.
func (e *Epoch) BeginUnlock(target int) (Access, error) {
	t := &e.targets[target]
	e.lock()
	a := t.get()
	if !a.Passive() {
		return a, e.rejectAt("rank %d is not under Lock", target)
	}
	t.set(changing)
	e.unlock()
	return a, nil
}

// EndUnlock ends the epoch on target.
func (e *Epoch) EndUnlock(target int) {
	t := &e.targets[target]
	e.lock()
	t.set(None)
	e.locks.set(e.locks.get() - 1)
	e.unlock()
}

// LockAllAtOnce is LockAtOnce for LockAll, with the locks of this node. Having failed, it
// may have to wake claimants.
func (e *Epoch) LockAllAtOnce(locks []*Lock) (locked, wake bool) {
	if !e.guard.CompareAndSwap(0, 1) {
		return false, false
	}
	if !e.isClosed() {
		e.unlock()
		return false, false
	}
	for held, l := range locks {
		if !l.TryFree(All, 0) {
			return false, e.releaseAll(locks[:held])
		}
	}
	memory.Edge()
	e.mode.set(inLockAll | mode(All))
	e.unlock()
	return true, false
}

// UnlockAllAtOnce is UnlockAtOnce for LockAll.
func (e *Epoch) UnlockAllAtOnce(locks []*Lock) (unlocked, wake bool) {
	if !e.guard.CompareAndSwap(0, 1) {
		return false, false
	}
	if e.mode.get() != inLockAll|mode(All) {
		e.unlock()
		return false, false
	}
	e.mode.set(idle)
	return true, e.releaseAll(locks)
}

// releaseAll also gives up the guard.
func (e *Epoch) releaseAll(locks []*Lock) (wake bool) {
	memory.Edge()
	for _, l := range locks {
		if l.ReleaseShared() {
			wake = true
		}
	}
	e.unlock()
	return wake
}

// BeginLockAll is followed by [Epoch.EndLockAll] or [Epoch.EndAccess].
func (e *Epoch) BeginLockAll() error {
	if e.lock(); !e.isClosed() {
		return e.reject("LockAll cannot overlap this epoch")
	}
	e.enter()
	return nil
}

// EndLockAll opens the epoch, as All or Unchecked.
func (e *Epoch) EndLockAll(a Access) { e.leave(inLockAll | mode(a)) }

// BeginUnlockAll stops operations, and returns the epoch that they had.
func (e *Epoch) BeginUnlockAll() (Access, error) {
	if e.lock(); !Access(e.mode.get()).Passive() {
		return None, e.reject("UnlockAll needs LockAll")
	}
	return Access(e.enter()), nil
}

// BeginStart is followed by [Epoch.EndStart], or undone by [Epoch.EndFence].
func (e *Epoch) BeginStart() (fenced bool, err error) {
	if e.lock(); !e.noAccess() {
		return false, e.reject("Start cannot overlap this epoch")
	}
	return e.enter() == afterFence, nil
}

// EndStart opens the epoch on the targets.
func (e *Epoch) EndStart(targets []int) {
	e.mark(targets, Started)
	e.leave(inStart)
}

// BeginComplete stops operations on the targets that EndStart was given.
func (e *Epoch) BeginComplete(targets *[]int) error {
	if e.lock(); e.mode.get() != inStart {
		return e.reject("Complete needs Start")
	}
	e.enter()
	e.mark(*targets, None)
	return nil
}

func (e *Epoch) mark(targets []int, a Access) {
	for _, target := range targets {
		e.targets[target].set(a)
	}
}

// EndAccess leaves no access epoch open.
func (e *Epoch) EndAccess() { e.leave(idle) }

// BeginPost opens and claims the exposure epoch. [Epoch.EndWait] follows.
func (e *Epoch) BeginPost() (fenced bool, err error) {
	e.lock()
	m := e.mode.get()
	switch {
	case e.isExposed(), m > inStart, e.Locks() > 0 && e.targets[e.self].get() != None:
		return false, e.reject("Post cannot overlap this epoch")
	case m == afterFence:
		e.mode.set(idle)
	}
	e.exposure.set(claimed)
	e.unlock()
	return m == afterFence, nil
}

// BeginWait claims the exposure epoch for Wait or Test.
func (e *Epoch) BeginWait() error {
	if e.Live() != nil || !e.exposure.CompareAndSwap(uint32(exposed), uint32(claimed)) {
		return e.refuse("Wait and Test need Post, and one goroutine at a time")
	}
	return nil
}

// EndWait gives up the claim, and ends the exposure epoch if it is over.
func (e *Epoch) EndWait(over bool) {
	if over {
		e.exposure.set(unexposed)
	} else {
		e.exposure.set(exposed)
	}
}

// BeginFree refuses while any epoch is open. [Epoch.EndFence] undoes it.
func (e *Epoch) BeginFree() (fenced bool, err error) {
	if e.lock(); !e.isClosed() {
		return false, e.reject("Free needs every epoch to be closed")
	}
	return e.enter() == afterFence, nil
}

// EndFree refuses everything from now on.
func (e *Epoch) EndFree() {
	e.lock()
	defer e.unlock()
	e.mode.set(freed)
	for target := range e.targets {
		e.targets[target].set(None)
	}
}
