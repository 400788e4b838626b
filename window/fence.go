package window

import (
	"slices"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/stats"
)

// Fence is collective. It completes every rank's operations since the last Fence,
// and opens an epoch on all ranks unless [NoSucceed] is given. It also accepts
// [NoStore], [NoPut] and [NoPrecede]. It takes log2(size) rounds of messages.
// See MPI-3.1 §11.5.1.
func (w *Win[T]) Fence(asserts ...Assert) error { return w.fence(asserts) }

func (w *core) fence(asserts []Assert) error {
	if err := w.epoch.Live(); err != nil {
		return w.wrap("Fence", err)
	}
	var given Assert
	var wasOpen bool
	var illegal, caught error
	if len(asserts) > 0 {
		given, illegal = combine(asserts, NoStore|NoPut|NoPrecede|NoSucceed)
	}
	if illegal == nil {
		wasOpen, illegal = w.epoch.BeginFence(given&NoPrecede != 0)
	}
	if illegal == nil {
		caught = w.checker.finishAll(remoteCompletion)
	}
	beforeAtomic()

	w.group.Begin()
	if !w.engine.TryLock() {
		w.engine.Lock()
	}
	refusal, err := w.meetAtFence(illegal)
	w.engine.Unlock()
	w.group.End()
	if illegal == nil {
		w.epoch.EndFence(err == nil && given&NoSucceed == 0 || err != nil && wasOpen)
	}
	return w.failed("Fence", either(err, either(refusal, caught)))
}

// meetAtFence completes operations and runs the barrier. Locked.
func (w *core) meetAtFence(illegal error) (refusal, err error) {
	barrier := func() error {
		return w.group.AgreeLocked(engine.Fence, w.serial, illegal, &w.stats.Waits[stats.Fence], w.subject)
	}
	if illegal != nil || len(w.active) == 0 {
		return nil, barrier()
	}
	defer w.endEpoch()
	// In a job of two ranks the barrier's message follows the operations down one
	// link, and there is no third rank to look too early. Only what the target
	// may refuse then needs an answer.
	if len(w.targets) != 2 || len(w.engine.Routes) != 2 || w.inDoubt() {
		return w.completeAll(remoteCompletion), barrier()
	}
	for _, ch := range w.active {
		if err := ch.prepareToClose(); err != nil {
			return nil, err
		}
	}
	if err := barrier(); err != nil {
		return w.completeAll(remoteCompletion), err
	}
	for _, ch := range w.active {
		ch.leaveUnsettled()
	}
	return w.completeAll(localCompletion), nil
}

// prepareToClose readies the channel for a message that ends its epoch and has no
// answer. That message, when it arrives, shows the earlier writes to be visible.
func (ch *channel) prepareToClose() error {
	if ch.data.settled() && ch.atomics.settled() {
		return nil
	}
	if err := ch.finishReads(); err != nil {
		return err
	}
	return ch.begin(localCompletion)
}

func (w *core) inDoubt() bool {
	return w.config.Flavor == FlavorDynamic && slices.ContainsFunc(w.active, func(ch *channel) bool { return ch.doubtful })
}
