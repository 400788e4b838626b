package window

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/stats"
)

// Free is collective, and releases the window and the memory that it allocated.
//
// It is safe to defer: with an epoch open, or in a panic, it returns [ErrEpoch] at
// once. If other ranks are in another collective, that and Free fail on all of them.
// Closing the world frees a window that is left. See MPI-3.1 §11.2.5.
func (w *Win[T]) Free() error { return w.failed("Free", w.free()) }

func (w *core) free() error {
	if w.group.Size() > 1 && w.epoch.Live() == nil && unwinding() {
		return fmt.Errorf("%w: the goroutine is panicking or exiting, so it does not wait for other ranks", ErrEpoch)
	}
	fenced, err := w.epoch.BeginFree()
	if err != nil {
		return errors.Join(w.engine.Err(), err)
	}
	err = w.group.Do(engine.Free, w.serial, w.settleAll(), nil)
	if err != nil {
		w.epoch.EndFence(fenced)
		return err
	}
	w.engine.Lock()
	w.markFreed()
	w.engine.Unlock()
	return w.release()
}

// unwinding reports whether a panic or Goexit runs the deferred call that is near
// the top of the stack. Other ranks may then be waiting for this one anywhere.
func unwinding() bool {
	var callers [6]uintptr
	return slices.ContainsFunc(callers[:runtime.Callers(3, callers[:])], func(pc uintptr) bool {
		name := runtime.FuncForPC(pc - 1).Name()
		return name == "runtime.gopanic" || name == "runtime.Goexit"
	})
}

// settleAll waits until no message of this rank's is on its way to the window.
func (w *core) settleAll() error {
	w.engine.Lock()
	defer w.engine.Unlock()
	for _, ch := range w.channels {
		if ch.signalled { // which is a message too, though it has no number
			ch.sent++
		}
		if err := ch.awaitAnswer(ch.ask(), stats.Flush); err != nil {
			return err
		}
	}
	return nil
}

// markFreed ends the waits on the window. Locked.
func (w *core) markFreed() {
	w.freed.Store(true)
	w.epoch.EndFree()
	w.gate.Close()
	w.engine.Stir()
}

// release undoes creation, however far it got. After a failure peers may still be
// writing, so all is left for the engine to free when it closes.
func (w *core) release() error {
	if w.engine.Err() != nil {
		return nil
	}
	var errs []error
	for _, undo := range slices.Backward(w.undo) {
		errs = append(errs, undo())
	}
	w.undo = nil
	return errors.Join(errs...)
}

func (w *core) closePorts() error {
	e := w.engine
	e.Lock()
	e.ClosePort(w.port)
	delete(w.service.windows, w)
	for _, ch := range w.channels {
		ch.close()
	}
	regions := w.regions.byDisplacement
	w.regions = regionTable{}
	e.Unlock()
	var errs []error
	for _, r := range regions {
		errs = append(errs, e.Conceal(r.exposure))
	}
	return errors.Join(errs...)
}

// abandon ends whichever access epoch is open, since the rank is leaving. Each
// call fails where its epoch is not open, and nobody is left to hear of others.
func (w *core) abandon() {
	if w.engine.Err() != nil {
		return
	}
	for rank := 0; rank < len(w.targets) && w.epoch.Locks() > 0; rank++ {
		if w.epoch.Access(rank).Passive() {
			_ = w.unlock(rank)
		}
	}
	_ = w.unlockAll()
	_ = w.complete()
	_ = w.flushAll(remoteCompletion)
}
