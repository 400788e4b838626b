package window

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	rmasync "github.com/rma/rma/sync"
)

// Post, Start, Complete and Wait cost O(group). On a node, Post raises a counter at
// each origin, for which Start waits. Across the network Post sends nothing: an
// origin goes ahead, and the target's gate holds its messages until Post.

// list appends the ranks, without NoRank, to an empty slice if they are distinct.
func (w *core) list(into, ranks []int) ([]int, error) {
	for _, rank := range ranks {
		if uint(rank) < uint(len(w.targets)) {
			into = append(into, rank)
		} else if err := w.checkRank(rank); err != nil {
			return into[:0], err
		}
	}
	if len(into) < 2 {
		return into, nil
	}
	slices.Sort(into)
	for i, rank := range into[1:] {
		if rank == into[i] {
			return into[:0], fmt.Errorf("%w: rank %d is listed twice", ErrRank, rank)
		}
	}
	return into, nil
}

// Post exposes this rank's window to the origins, until [Win.Wait]. It does not
// block, and accepts [NoCheck], [NoStore] and [NoPut]. See MPI-3.1 §11.5.2.
func (w *Win[T]) Post(origins []int, asserts ...Assert) error {
	return w.failed("Post", w.post(origins, asserts))
}

func (w *core) post(origins []int, asserts []Assert) (err error) {
	if _, err := combine(asserts, NoCheck|NoStore|NoPut); err != nil {
		return err
	}
	fenced, err := w.epoch.BeginPost()
	if err != nil {
		return err
	}
	if w.posted, err = w.list(w.posted[:0], origins); err == nil {
		err = w.engine.Err()
	}
	if err == nil {
		w.completes += uint64(len(w.posted))
		w.admit(w.posted)
	}
	if w.epoch.EndWait(err != nil); err != nil && fenced {
		w.epoch.Refence()
	}
	return err
}

func (w *core) admit(origins []int) {
	anyFar := false
	for _, origin := range origins {
		if n := w.targets[origin].near; n != nil {
			rmasync.Raise(&n.control.Posts[w.self.rank])
			w.nudge(n)
		} else {
			anyFar = true
		}
	}
	if !anyFar {
		return
	}
	w.engine.Lock()
	defer w.engine.Unlock()
	for _, origin := range origins {
		if w.targets[origin].near == nil {
			w.gate.Post(w.group.WorldRank(origin))
		}
	}
	w.gate.Admit()
	w.engine.PushLocked()
	w.engine.Stir()
}

// Start opens an epoch on the targets, each of which must name this rank in a Post.
// It or any later call of the epoch may wait for that. It accepts [NoCheck].
func (w *Win[T]) Start(targets []int, asserts ...Assert) error {
	return w.failed("Start", w.startEpoch(targets, asserts))
}

func (w *core) startEpoch(targets []int, asserts []Assert) (err error) {
	if _, err := combine(asserts, NoCheck); err != nil {
		return err
	}
	fenced, err := w.epoch.BeginStart()
	if err != nil {
		return err
	}
	w.started, err = w.list(w.started[:0], targets)
	for _, target := range w.started {
		if n := w.targets[target].near; n != nil && err == nil {
			n.starts++
			err = w.awaitCount(&w.self.control.Posts[target], n.starts, func() string { return w.describeStart(target) })
		}
	}
	if err != nil {
		w.epoch.EndFence(fenced)
		return err
	}
	w.epoch.EndStart(w.started)
	return nil
}

func (w *core) describeStart(target int) string {
	return fmt.Sprintf("Start%s, for the Post of rank %d", w.subject, target)
}

func (w *core) awaitCount(counter *atomic.Uint64, want uint64, what func() string) (err error) {
	for looks := 0; counter.Load() < want && w.lingers(looks); looks++ {
	}
	if counter.Load() >= want {
		w.engine.Push()
		memory.Edge()
		return nil
	}
	w.engine.Lock()
	if w.freed.Load() || !w.engine.Glance(&w.stats.Waits[stats.PSCW], counter, want) {
		err = w.engine.AtLeast(w.waiting(stats.PSCW), counter, want, what)
	}
	w.engine.Unlock()
	memory.Edge()
	return err
}

// Complete ends the epoch of Start, with its operations locally complete. They are
// visible at a target when its Wait returns.
func (w *Win[T]) Complete() error { return w.failed("Complete", w.complete()) }

func (w *core) complete() error {
	if err := w.epoch.BeginComplete(&w.started); err != nil {
		return err
	}
	caught := w.checker.finishAll(remoteCompletion)
	for _, target := range w.started {
		if n := w.direct[target]; n != nil {
			rmasync.Raise(n.control.Completes)
			w.nudge(n)
		}
	}
	err := w.engine.Err()
	if !w.allDirect {
		w.engine.Lock()
		err = either(w.completeIndirect(), caught)
		w.endEpoch()
		w.engine.Unlock()
	}
	w.epoch.EndAccess()
	return err
}

// completeIndirect ends the epoch at the targets that are not direct. Locked.
func (w *core) completeIndirect() error {
	for _, target := range w.started {
		if w.direct[target] == nil {
			if err := w.completeAt(target); err != nil {
				return err
			}
		}
	}
	w.engine.PushLocked()
	return w.completeAll(level(w.inDoubt()))
}

// completeAt tells a target that is not direct that the epoch is over. Locked.
func (w *core) completeAt(target int) error {
	ch, err := w.channel(target)
	if err == nil {
		err = ch.prepareToClose()
	}
	if err != nil {
		return err
	}
	if target == w.self.rank {
		rmasync.Raise(w.self.control.Completes)
		w.engine.Stir()
		return nil
	}
	// An origin must not run so many epochs ahead that the gate has too much to keep.
	if ch.entered == rmasync.None && ch.gated() && ch.ahead > rmasync.MaxAhead {
		if err := ch.awaitGrant(); err != nil {
			return err
		}
	}
	ch.enter(rmasync.Started)
	ch.leave(rmasync.Started)
	if ch.leaveUnsettled(); ch.fetched > ch.answered.Load() {
		ch.pushForReply()
	}
	return nil
}

// Wait waits until every origin of the Post has completed, and ends the exposure.
func (w *Win[T]) Wait() error { return w.failed("Wait", w.wait()) }

func (w *core) wait() error {
	if err := w.epoch.BeginWait(); err != nil {
		return err
	}
	err := w.awaitCount(w.self.control.Completes, w.completes, func() string {
		return fmt.Sprintf("Wait%s, for the Complete of %d among ranks %v", w.subject, w.completes-w.self.control.Completes.Load(), w.posted)
	})
	w.epoch.EndWait(true)
	return err
}

// Test is Wait that does not wait, and reports whether the exposure has ended.
func (w *Win[T]) Test() (bool, error) {
	if err := w.epoch.BeginWait(); err != nil {
		return false, w.wrap("Test", err)
	}
	if w.self.control.Completes.Load() < w.completes {
		w.engine.Progress()
	}
	over := w.self.control.Completes.Load() >= w.completes
	if w.epoch.EndWait(over); over {
		memory.Edge()
		return true, nil
	}
	return false, w.failed("Test", w.engine.Err())
}
