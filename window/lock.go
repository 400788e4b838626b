package window

import (
	"errors"
	"fmt"
	"sync"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	rmasync "github.com/rma/rma/sync"
)

// A LockKind says whether a lock excludes other origins.
type LockKind uint8

// The kinds of lock.
const (
	Shared    = LockKind(rmasync.Shared)
	Exclusive = LockKind(rmasync.Exclusive)
)

func (k LockKind) String() string {
	switch k {
	case Shared:
		return "Shared"
	case Exclusive:
		return "Exclusive"
	}
	return fmt.Sprintf("LockKind(%d)", uint8(k))
}

// Lock opens a passive epoch on target. Locks are granted in the order in which
// they are asked for. It accepts [NoCheck].
//
// On this node Lock returns holding the lock. Across the network the request
// travels with the first operation, and [Win.Flush] returns holding it. A window's
// locks are taken in the order of the calls. See MPI-3.1 §11.5.3.
func (w *Win[T]) Lock(kind LockKind, target int, asserts ...Assert) error {
	return inlinedCall(func() error {
		if len(asserts) == 0 && (kind == Shared || kind == Exclusive) && uint(target) < uint(len(w.lockable)) {
			n := w.lockable[target]
			if !n.has(mustAssist|mustFail) && w.epoch.LockAtOnce(n.access, n.control.Lock, rmasync.Access(kind), int(n.holder)-1) {
				return nil
			}
		}
		return w.lock(kind, target, asserts)
	})
}

// Unlock completes this rank's operations on target, and ends the epoch.
func (w *Win[T]) Unlock(target int) error {
	return inlinedCall(func() error {
		if uint(target) < uint(len(w.direct)) && w.direct[target] != nil && !w.direct[target].has(mustFail) {
			n := w.direct[target]
			beforeAtomic()
			if unlocked, wake := w.epoch.UnlockAtOnce(n.access, n.control.Lock); unlocked {
				if wake {
					w.wakeClaimants()
				}
				return nil
			}
		}
		return w.unlock(target)
	})
}

// WithLock calls f between Lock and Unlock. This rank's goroutines take turns at
// it, where a second Lock would be [ErrEpoch]. f must not lock the same target.
func (w *Win[T]) WithLock(kind LockKind, target int, f func() error) (err error) {
	if err := w.checkRank(target); err != nil {
		return w.wrap("WithLock", err)
	}
	if target != NoRank {
		queue := w.queue(target)
		queue.Lock()
		defer queue.Unlock()
	}
	if err := w.Lock(kind, target); err != nil {
		return err
	}
	defer func() { err = alsoFailed(err, w.Unlock(target)) }()
	return f()
}

// WithLockAll calls f between LockAll and UnlockAll.
func (w *Win[T]) WithLockAll(f func() error) (err error) {
	if err := w.LockAll(); err != nil {
		return err
	}
	defer func() { err = alsoFailed(err, w.UnlockAll()) }()
	return f()
}

// alsoFailed is errors.Join that leaves a lone first error as it is.
func alsoFailed(first, second error) error {
	if second == nil {
		return first
	}
	return errors.Join(first, second)
}

func (w *core) queue(target int) *sync.Mutex {
	w.queuesMu.Lock()
	defer w.queuesMu.Unlock()
	if w.queues == nil {
		w.queues = map[int]*sync.Mutex{}
	}
	if w.queues[target] == nil {
		w.queues[target] = new(sync.Mutex)
	}
	return w.queues[target]
}

// passiveAccess checks the arguments of Lock and LockAll.
func (w *core) passiveAccess(access rmasync.Access, asserts []Assert) (rmasync.Access, error) {
	if w.config.NoLocks {
		return access, fmt.Errorf("%w: the window was made with NoLocks", ErrEpoch)
	}
	given, err := combine(asserts, NoCheck)
	if given&NoCheck != 0 {
		access = rmasync.Unchecked
	}
	return access, err
}

func (w *core) lock(kind LockKind, target int, asserts []Assert) error {
	if kind != Shared && kind != Exclusive {
		return w.wrap("Lock", fmt.Errorf("%w: %v is neither Shared nor Exclusive", ErrOp, kind))
	}
	access, err := w.passiveAccess(rmasync.Access(kind), asserts)
	if err != nil || uint(target) >= uint(len(w.targets)) {
		return w.failed("Lock", either(err, w.checkRank(target)))
	}
	if err := w.epoch.BeginLock(target); err != nil {
		return w.wrap("Lock", err)
	}
	if err := w.acquire(target, access); err != nil {
		w.epoch.EndUnlock(target)
		return w.wrap("Lock", err)
	}
	w.epoch.EndLock(target, access)
	return nil
}

// acquire does what Lock must before it returns.
func (w *core) acquire(target int, access rmasync.Access) error {
	err := w.engine.Err()
	if err == nil && w.anyFar {
		err = w.orderLock(target)
	}
	n := w.targets[target].near
	if err != nil || n == nil || access == rmasync.Unchecked {
		return err
	}
	w.look(n)
	return w.queueForLock(n, access)
}

// orderLock secures the far lock before this one, so that programs that lock in a
// consistent order cannot deadlock. It also lists a far target for FlushAll.
func (w *core) orderLock(target int) error {
	w.engine.Lock()
	defer w.engine.Unlock()
	if earlier := w.lastLock; earlier != nil && earlier.rank != target && w.epoch.Access(earlier.rank).Passive() {
		earlier.enter(w.epoch.Access(earlier.rank))
		if err := earlier.awaitGrant(); err != nil {
			return err
		}
	}
	if w.targets[target].near != nil {
		return nil
	}
	var err error
	w.lastLock, err = w.channel(target)
	return err
}

func (w *core) queueForLock(n *near, access rmasync.Access) error {
	claim := rmasync.Claim{Access: access, Rank: w.engine.Rank}
	attempt := n.control.Lock.Try(&claim)
	if attempt.Granted {
		return nil
	}
	w.stats.LocksContended.Add(1)
	wait := w.waiting(stats.Lock)
	for ; !attempt.Granted; attempt = n.control.Lock.Try(&claim) {
		if err := w.awaitLock(&wait, n, access, attempt.Seen); err != nil {
			return err
		}
	}
	if attempt.Wake {
		w.wakeClaimants()
	}
	return nil
}

func (w *core) awaitLock(wait *engine.Wait, n *near, access rmasync.Access, seen uint64) error {
	word := &n.control.Lock.Word
	for looks := 0; word.Load() == seen && w.lingers(looks); looks++ {
	}
	if word.Load() != seen {
		return nil
	}
	w.engine.Lock()
	defer w.engine.Unlock()
	return w.engine.Changed(wait, word, seen, func() string { return w.describeLock(access, n.rank, seen) })
}

func (w *core) describeLock(access rmasync.Access, target int, word uint64) string {
	call := fmt.Sprintf("Lock(%v, %d)", LockKind(access), target)
	if access == rmasync.All {
		call = fmt.Sprintf("LockAll, at rank %d,", target)
	}
	return fmt.Sprintf("%s%s, %s", call, w.subject, rmasync.DescribeLock(word))
}

func (w *core) wakeClaimants() {
	for _, n := range w.nearby {
		w.nudge(n)
	}
}

func (w *core) releaseLock(n *near, access rmasync.Access) {
	if access == rmasync.Unchecked {
		memory.Barrier() // which releasing would have been
	} else if n.control.Lock.Release(access) {
		w.wakeClaimants()
	}
}

func (w *core) unlock(target int) error {
	if uint(target) >= uint(len(w.targets)) {
		return w.failed("Unlock", w.checkRank(target))
	}
	access, err := w.epoch.BeginUnlock(target)
	if err != nil {
		return w.wrap("Unlock", err)
	}
	beforeAtomic()
	if w.checker != nil {
		caught := w.checker.finish(target, remoteCompletion)
		err = either(w.closeLocked(target), caught)
	} else if w.direct[target] == nil {
		err = w.closeLocked(target)
	}
	if n := w.targets[target].near; n != nil && !w.freed.Load() {
		w.releaseLock(n, access)
	}
	w.epoch.EndUnlock(target)
	return w.failed("Unlock", either(err, w.engine.Err()))
}

// closeLocked completes the operations of a Lock, and leaves a far target's gate.
func (w *core) closeLocked(target int) (err error) {
	w.engine.Lock()
	if ch := w.targets[target].channel; ch != nil {
		if err = ch.leavePassive(); err == nil {
			err = ch.complete(remoteCompletion)
		}
		if w.epoch.Locks() == 1 {
			w.endEpoch()
		}
	}
	w.engine.Unlock()
	return err
}

// leavePassive sends the unlock behind the operations, if a lock was asked for.
func (ch *channel) leavePassive() error {
	if ch.endBatching(); ch.entered == rmasync.None {
		return nil
	}
	if err := ch.finishReads(); err != nil {
		return err
	}
	ch.leave(ch.entered)
	return nil
}

// LockAll opens a passive epoch on every rank, with shared locks. It is not
// collective, and accepts [NoCheck]. It waits only while a writer holds a lock, and
// across the network asks just the targets that are used, when they are first used.
// So it can deadlock with a rank that holds one exclusive lock and asks for another.
func (w *Win[T]) LockAll(asserts ...Assert) error { return w.lockAll(asserts) }

// UnlockAll completes this rank's operations, and ends the epoch of LockAll.
func (w *Win[T]) UnlockAll() error { return w.unlockAll() }

func (w *core) lockAll(asserts []Assert) error {
	if len(asserts) == 0 && !w.config.NoLocks && !w.engine.Failed() {
		locked, wake := w.epoch.LockAllAtOnce(w.locks)
		if locked {
			return nil
		} else if wake {
			w.wakeClaimants()
		}
	}
	access, err := w.passiveAccess(rmasync.All, asserts)
	if err == nil {
		err = w.epoch.BeginLockAll()
	}
	if err != nil {
		return w.wrap("LockAll", err)
	}
	if err = w.engine.Err(); err == nil && access == rmasync.All {
		err = w.acquireAll()
	}
	if err != nil {
		w.epoch.EndAccess()
		return w.wrap("LockAll", err)
	}
	w.epoch.EndLockAll(access)
	return nil
}

// acquireAll takes the locks on this node. It holds none while it waits, since a
// writer may want several in an order of its own.
func (w *core) acquireAll() error {
	var wait engine.Wait
	for held := 0; held < len(w.nearby); {
		n := w.nearby[held]
		attempt := n.control.Lock.Try(&rmasync.Claim{Access: rmasync.All})
		if attempt.Granted {
			held++
			continue
		}
		for ; held > 0; held-- {
			w.releaseLock(w.nearby[held-1], rmasync.All)
		}
		if wait.Account == nil {
			wait = w.waiting(stats.Lock)
			w.stats.LocksContended.Add(1)
		}
		if err := w.awaitLock(&wait, n, rmasync.All, attempt.Seen); err != nil {
			return err
		}
	}
	return nil
}

func (w *core) unlockAll() error {
	if beforeAtomic(); w.allDirect {
		if unlocked, wake := w.epoch.UnlockAllAtOnce(w.locks); unlocked {
			if wake {
				w.wakeClaimants()
			}
			return w.failed("UnlockAll", w.engine.Err())
		}
	}
	access, err := w.epoch.BeginUnlockAll()
	if err != nil {
		return w.wrap("UnlockAll", err)
	}
	if !w.allDirect {
		caught := w.checker.finishAll(remoteCompletion)
		err = either(w.closeAllLocked(), caught)
	}
	if beforeAtomic(); !w.freed.Load() {
		for _, n := range w.nearby {
			w.releaseLock(n, access)
		}
	}
	w.epoch.EndAccess()
	return w.failed("UnlockAll", either(err, w.engine.Err()))
}

func (w *core) closeAllLocked() (err error) {
	w.engine.Lock()
	for i := 0; i < len(w.active) && err == nil; i++ {
		err = w.active[i].leavePassive()
	}
	if err == nil {
		err = w.completeAll(remoteCompletion)
	}
	w.endEpoch()
	w.engine.Unlock()
	return err
}
