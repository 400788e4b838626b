package window

import (
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
)

// A level is how complete operations must become.
type level bool

const (
	localCompletion  level = false
	remoteCompletion level = true
)

// beforeAtomic orders operations on mapped memory before all that follows the
// atomic update that comes next.
func beforeAtomic() {
	if !memory.TotalStoreOrder {
		memory.Barrier()
	}
}

// Flush returns once this rank's operations on target are complete there: any rank
// that looks sees them. It needs a passive epoch on target, and returns holding the
// lock. See MPI-3.1 §11.5.4.
func (w *Win[T]) Flush(target int) error {
	return w.flushDirect(target)
}

// FlushLocal returns once the slices of this rank's operations on target are the
// caller's again. It needs a passive epoch on target.
func (w *Win[T]) FlushLocal(target int) error {
	return w.flushDirectLocally(target)
}

// FlushAll is Flush of every target that this rank has locked. Under LockAll it
// costs nothing for targets that were not used.
func (w *Win[T]) FlushAll() error {
	err := w.epoch.AnyPassive()
	if err == nil {
		err = w.flushAll(remoteCompletion)
	}
	return w.failed("FlushAll", err)
}

// FlushLocalAll is FlushLocal of every target.
func (w *Win[T]) FlushLocalAll() error {
	err := w.epoch.AnyPassive()
	if err == nil {
		err = w.flushAll(localCompletion)
	}
	return w.failed("FlushLocalAll", err)
}

// Sync orders this rank's loads and stores of window memory with what comes before
// and after, like a memory barrier. It needs a passive epoch.
func (w *Win[T]) Sync() error {
	err := w.epoch.AnyPassive()
	if err == nil {
		memory.Barrier()
		if !w.allDirect {
			w.engine.Progress()
		}
		err = w.engine.Err()
	}
	return w.failed("Sync", err)
}

func (w *core) flush(target int, l level) error {
	if n := w.reach(target); n != nil && w.isPassive(n) && !w.engine.Failed() {
		memory.Barrier()
		w.look(n)
		return nil
	}
	var err error
	switch {
	case uint(target) >= uint(len(w.targets)):
		err = w.checkRank(target)
	case !w.epoch.Access(target).Passive():
		_, err = w.epoch.Passive(target)
	case w.checker != nil:
		caught := w.checker.finish(target, l)
		err = either(w.flushChannel(target, l), caught)
	case l == remoteCompletion || w.borrows.Load() != 0:
		err = w.flushChannel(target, l)
	default:
		err = w.engine.Err()
	}
	if l == localCompletion {
		return w.failed("FlushLocal", err)
	}
	return w.failed("Flush", err)
}

func (w *core) flushChannel(target int, l level) (err error) {
	beforeAtomic()
	e, t := w.engine, &w.targets[target]
	if !e.TryLock() {
		e.Lock()
	}
	ch := t.channel
	if access := w.epoch.Access(target); t.near == nil && l == remoteCompletion && access.Passive() {
		if ch, err = w.channel(target); err == nil {
			ch.enter(access)
		}
	}
	if ch != nil {
		err = ch.complete(l)
	}
	e.Unlock()
	return either(err, e.Err())
}

func (w *core) flushAll(l level) error {
	caught := w.checker.finishAll(l)
	memory.Barrier()
	if w.allDirect {
		return w.engine.Err()
	}
	w.engine.Lock()
	defer w.engine.Unlock()
	if l == remoteCompletion && w.anyFar && w.epoch.Locks() > 0 {
		for _, ch := range w.active {
			ch.enter(w.epoch.Access(ch.rank))
		}
	}
	return either(w.completeAll(l), caught)
}

// completeAll asks every target before it waits for any. Locked.
func (w *core) completeAll(l level) (refusal error) {
	// Other goroutines append to the list meanwhile, and none shortens it in an epoch.
	active := w.active
	for i := 0; i < len(active) && len(active) > 1; i++ {
		if err := active[i].begin(l); err != nil {
			return err
		}
	}
	for _, ch := range active {
		refusal = either(refusal, ch.complete(l))
	}
	return either(w.engine.Err(), refusal)
}

// begin sends whatever complete will wait for. Locked.
func (ch *channel) begin(l level) error {
	if l == remoteCompletion {
		ch.ask()
	}
	if ch.data.device == nil && ch.atomics.device == nil {
		return nil
	}
	if err := ch.data.cover(ch.peer, bool(l)); err != nil {
		return err
	}
	return ch.atomics.cover(ch.peer, bool(l))
}

// complete waits for the channel's operations so far. Locked.
func (ch *channel) complete(l level) (err error) {
	switch {
	case !ch.data.settled() || !ch.atomics.settled():
		err = ch.completeWithStreams(l)
	case l == localCompletion:
		err = ch.awaitAnswer(ch.fetched, stats.Flush)
	case ch.asked == ch.sent || !ch.takeReceipt():
		err = ch.awaitAnswer(ch.ask(), stats.Flush)
	}
	if err != nil {
		return err
	}
	if l == remoteCompletion && ch.burst > 0 {
		ch.endBurst()
	}
	return ch.takeRefusal()
}

// takeReceipt reports whether a target on this node is seen to have served every message,
// none of which it has to answer or may refuse. Its gate holds no message of this node's.
func (ch *channel) takeReceipt() bool {
	sent, answered := ch.sent, ch.answered.Load()
	if ch.noteUnleased(); ch.target.near == nil || max(ch.asked, ch.unleased) > answered {
		return false
	}
	ch.peer.PushAndAsk(0)
	if ch.endBurst(); !ch.peer.GlanceAtReceipt(&ch.window.stats.Waits[stats.Flush]) {
		return false
	}
	ch.asked = sent
	memory.StoreRelease64(&ch.answered, sent)
	return true
}

func (ch *channel) completeWithStreams(l level) error {
	if err := ch.begin(l); err != nil {
		return err
	}
	answer := ch.fetched
	if l == remoteCompletion {
		answer = ch.asked
	}
	dataTicket, atomicsTicket := ch.data.ticket, ch.atomics.ticket
	err := ch.awaitAnswer(answer, stats.Flush)
	if err == nil && dataTicket != 0 {
		err = ch.awaitTicket(&ch.data, dataTicket)
	}
	if err == nil && atomicsTicket != 0 {
		err = ch.awaitTicket(&ch.atomics, atomicsTicket)
	}
	return err
}
