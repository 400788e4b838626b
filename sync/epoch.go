// Package sync has the synchronization of a window: the state of its epochs, the
// lock and its queue, the gate at which remote origins wait for an epoch, and the
// stripe locks of accumulates. Programs use it through package window.
package sync

import (
	"fmt"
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

type mode uint8

const (
	idle mode = iota // or within Locks, if any are counted
	// afterFence is a fence epoch without operations. It may as well be none.
	afterFence
	inFence
	inStart
	inLockAll
	busy // another call is opening or closing an epoch
	freed
)

// A state packs the access that all targets share, the mode, the exposure and the
// number of Locks, so that every transition is one compare-and-swap.
type state uint64

const (
	modeShift       = 8
	exposed   state = 1 << 16
	waiting   state = 1 << 17 // for the exposure to end
	oneLock   state = 1 << 32
)

func (s state) mode() mode { return mode(s >> modeShift) }
func (s state) locks() int { return int(s / oneLock) }

func (s state) with(m mode, everywhere Access) state {
	return s&^(exposed-1) | state(m)<<modeShift | state(everywhere)
}

// noAccess reports whether an access epoch may open.
func (s state) noAccess() bool { return s.mode() <= afterFence && s.locks() == 0 }

// An Epoch is the one state machine of a window's epochs at a rank. It is safe for
// concurrent use. A call that takes time has a Begin, which refuses what is
// illegal and keeps other calls out, and an End.
type Epoch struct {
	state   atomic.Uint64
	targets []atomic.Uint32 // the Access of Lock and Start
	self    int
}

// Init prepares e for rank self of a communicator.
func (e *Epoch) Init(self, size int) { e.self, e.targets = self, make([]atomic.Uint32, size) }

// Access returns the epoch that covers target. It misses a fence epoch until
// Use has been called in it.
func (e *Epoch) Access(target int) Access {
	if everywhere := Access(e.state.Load()); everywhere != None {
		return everywhere
	}
	return Access(e.targets[target].Load())
}

// Covering returns the epoch in which an operation on target would take place.
func (e *Epoch) Covering(target int) (Access, error) {
	s := e.load()
	switch a := Access(e.targets[target].Load()); {
	case Access(s) != None:
		return Access(s), nil
	case s.mode() == afterFence:
		return Fenced, nil
	case a.Open():
		return a, nil
	}
	return None, e.refuse(fmt.Sprintf("no epoch covers rank %d", target))
}

// Use records that a fence epoch, if one is open, now has an operation.
func (e *Epoch) Use() {
	if s := e.load(); s.mode() == afterFence {
		e.swap(s, s.with(inFence, Fenced))
	}
}

// Refence reopens a fence epoch without operations, which a failed call has closed.
func (e *Epoch) Refence() { e.swap(0, state(0).with(afterFence, None)) }

// Unused reports whether a fence epoch without operations is open.
func (e *Epoch) Unused() bool { return e.load().mode() == afterFence }

// Passive returns the passive epoch that covers target.
func (e *Epoch) Passive(target int) (Access, error) {
	if a := e.Access(target); a.Passive() {
		return a, nil
	}
	return None, e.refuse(fmt.Sprintf("it needs Lock on rank %d, or LockAll", target))
}

// AnyPassive refuses unless some passive epoch is open.
func (e *Epoch) AnyPassive() error {
	if s := e.load(); s.locks() > 0 || s.mode() == inLockAll {
		return nil
	}
	return e.refuse("it needs Lock or LockAll")
}

// Locks returns the number of targets under Lock.
func (e *Epoch) Locks() int { return e.load().locks() }

// Live returns ErrFreed once the window is freed.
func (e *Epoch) Live() error {
	if e.load().mode() == freed {
		return fault.ErrFreed
	}
	return nil
}

func (e *Epoch) load() state               { return state(e.state.Load()) }
func (e *Epoch) swap(old, next state) bool { return e.state.CompareAndSwap(uint64(old), uint64(next)) }

// enter moves to mode busy if legal allows it, and returns the state before.
func (e *Epoch) enter(legal func(state) bool, rule string) (state, error) {
	for {
		s := e.load()
		if !legal(s) {
			return s, e.refuse(rule)
		}
		if e.swap(s, s.with(busy, None)) {
			return s, nil
		}
	}
}

// leave ends mode busy.
func (e *Epoch) leave(m mode, everywhere Access) {
	for s := e.load(); s.mode() != freed && !e.swap(s, s.with(m, everywhere)); {
		s = e.load()
	}
}

func (e *Epoch) refuse(rule string) error {
	if err := e.Live(); err != nil {
		return err
	}
	return fmt.Errorf("%w: %s; %s", fault.ErrEpoch, rule, e.describe())
}

func (e *Epoch) describe() string {
	s := e.load()
	access := [...]string{
		idle: "no access epoch is open", afterFence: "a Fence epoch without operations is open",
		inFence: "a Fence epoch with operations is open", inStart: "a Start epoch is open",
		inLockAll: "a LockAll epoch is open", busy: "another goroutine is opening or closing an epoch", freed: "the window is freed",
	}[s.mode()]
	for target := 0; target < len(e.targets) && s.locks() > 0; target++ {
		if a := Access(e.targets[target].Load()); a != None {
			access = fmt.Sprintf("%v is open on rank %d", a, target)
			if s.locks() > 1 {
				access += fmt.Sprintf(", and locks on %d more", s.locks()-1)
			}
			break
		}
	}
	if s&exposed != 0 {
		return access + ", and a Post epoch is open"
	}
	return access
}

// BeginFence opens a Fence. noPrecede asserts that no operation is pending.
func (e *Epoch) BeginFence(noPrecede bool) (wasOpen bool, err error) {
	rule := "Fence needs other epochs to be closed"
	if noPrecede {
		rule = "Fence(NoPrecede) needs every epoch to be closed, or without operations"
	}
	s, err := e.enter(func(s state) bool {
		return s&exposed == 0 && (s.noAccess() || s.mode() == inFence && !noPrecede)
	}, rule)
	return s.mode() != idle, err
}

// EndFence ends the Fence, which may have opened an epoch.
func (e *Epoch) EndFence(open bool) {
	if open {
		e.leave(afterFence, None)
	} else {
		e.leave(idle, None)
	}
}

// BeginLock claims target. [Epoch.EndLock] or [Epoch.EndUnlock] follows.
func (e *Epoch) BeginLock(target int) error {
	for {
		s := e.load()
		if s.mode() > afterFence || target == e.self && s&exposed != 0 {
			return e.refuse("Lock cannot overlap this epoch")
		}
		if e.swap(s, s.with(idle, None)+oneLock) {
			break
		}
	}
	if !e.targets[target].CompareAndSwap(uint32(None), uint32(changing)) {
		e.dropLock()
		return e.refuse(fmt.Sprintf("rank %d is locked already", target))
	}
	return nil
}

func (e *Epoch) dropLock() { e.state.Add(^uint64(oneLock - 1)) }

// EndLock opens the epoch on target.
func (e *Epoch) EndLock(target int, a Access) { memory.StoreRelease(&e.targets[target], uint32(a)) }

// BeginUnlock stops operations on target, and returns the epoch that it had.
func (e *Epoch) BeginUnlock(target int) (Access, error) {
	a := Access(e.targets[target].Load())
	if !a.Passive() || !e.targets[target].CompareAndSwap(uint32(a), uint32(changing)) {
		return None, e.refuse(fmt.Sprintf("rank %d is not under Lock", target))
	}
	return a, nil
}

// EndUnlock ends the epoch on target.
func (e *Epoch) EndUnlock(target int) {
	memory.StoreRelease(&e.targets[target], uint32(None))
	e.dropLock()
}

// BeginLockAll is followed by [Epoch.EndLockAll] or [Epoch.EndAccess].
func (e *Epoch) BeginLockAll() error {
	_, err := e.enter(func(s state) bool { return s.noAccess() && s&exposed == 0 }, "LockAll cannot overlap this epoch")
	return err
}

// EndLockAll opens the epoch, as All or Unchecked.
func (e *Epoch) EndLockAll(a Access) { e.leave(inLockAll, a) }

// BeginUnlockAll stops operations, and returns the epoch that they had.
func (e *Epoch) BeginUnlockAll() (Access, error) {
	s, err := e.enter(func(s state) bool { return s.mode() == inLockAll }, "UnlockAll needs LockAll")
	return Access(s), err
}

// BeginStart is followed by [Epoch.EndStart], or undone by [Epoch.EndFence].
func (e *Epoch) BeginStart() error {
	_, err := e.enter(state.noAccess, "Start cannot overlap this epoch")
	return err
}

// EndStart opens the epoch on the targets.
func (e *Epoch) EndStart(targets []int) {
	e.mark(targets, Started)
	e.leave(inStart, None)
}

// BeginComplete stops operations on the targets that EndStart was given.
func (e *Epoch) BeginComplete(targets *[]int) error {
	_, err := e.enter(func(s state) bool { return s.mode() == inStart }, "Complete needs Start")
	if err == nil {
		e.mark(*targets, None)
	}
	return err
}

func (e *Epoch) mark(targets []int, a Access) {
	for _, target := range targets {
		memory.StoreRelease(&e.targets[target], uint32(a))
	}
}

// EndAccess leaves no access epoch open.
func (e *Epoch) EndAccess() { e.leave(idle, None) }

// BeginPost opens the exposure epoch. [Epoch.EndWait] with false follows.
func (e *Epoch) BeginPost() error {
	for {
		s := e.load()
		next := s | exposed | waiting
		if s.mode() == afterFence {
			next = next.with(idle, None)
		}
		if m := next.mode(); s&exposed != 0 || m != idle && m != inStart || e.Access(e.self).Passive() {
			return e.refuse("Post cannot overlap this epoch")
		}
		if e.swap(s, next) {
			return nil
		}
	}
}

// BeginWait claims the exposure epoch for Wait or Test.
func (e *Epoch) BeginWait() error {
	for {
		s := e.load()
		if s&(exposed|waiting) != exposed || s.mode() == freed {
			return e.refuse("Wait and Test need Post, and one goroutine at a time")
		}
		if e.swap(s, s|waiting) {
			return nil
		}
	}
}

// EndWait gives up the claim, and ends the exposure epoch if it is over.
func (e *Epoch) EndWait(over bool) {
	if over {
		e.state.And(^uint64(exposed | waiting))
	} else {
		e.state.And(^uint64(waiting))
	}
}

// BeginFree refuses while any epoch is open. [Epoch.EndFence] undoes it.
func (e *Epoch) BeginFree() (fenced bool, err error) {
	s, err := e.enter(func(s state) bool { return s.noAccess() && s&exposed == 0 }, "Free needs every epoch to be closed")
	return s.mode() == afterFence, err
}

// EndFree refuses everything from now on.
func (e *Epoch) EndFree() {
	e.state.Store(uint64(state(0).with(freed, None)))
	for target := range e.targets {
		memory.StoreRelease(&e.targets[target], uint32(None))
	}
}
