package window

import (
	"context"
	"fmt"

	"github.com/rma/rma/internal/stats"
)

func (w *core) checkSlot(slot, n int) error {
	if err := w.epoch.Live(); err != nil {
		return err
	}
	if uint(slot) >= uint(len(w.notifications.Given)) || n < 0 {
		return fmt.Errorf("%w: %d from slot %d, where this rank has %d slots", ErrRange, n, slot, len(w.notifications.Given))
	}
	return nil
}

// WaitNotify waits until this rank's counter slot holds n, and takes that. The
// data of those notifications is then visible in [Win.Local]. It needs no epoch.
// A wait that fails or is cancelled takes nothing.
func (w *Win[T]) WaitNotify(ctx context.Context, slot, n int) error {
	_, err := w.takeNotifications(ctx, []int{slot}, n)
	return w.failed("WaitNotify", err)
}

// WaitAnyNotify waits until one of the slots holds a notification, takes it, and
// returns that slot. It prefers those that come first in slots.
func (w *Win[T]) WaitAnyNotify(ctx context.Context, slots []int) (slot int, err error) {
	if len(slots) == 0 {
		err = fmt.Errorf("%w: no slots are given", ErrRange)
	} else if slot, err = w.takeNotifications(ctx, slots, 1); err == nil {
		return slot, nil
	}
	return -1, w.wrap("WaitAnyNotify", err)
}

func (w *core) takeNotifications(ctx context.Context, slots []int, n int) (int, error) {
	for _, slot := range slots {
		if err := w.checkSlot(slot, n); err != nil {
			return 0, err
		}
	}
	for looks, more := 0, true; more; looks, more = looks+len(slots), w.lingers(looks) {
		for _, slot := range slots {
			if w.notifications.TryTake(slot, uint64(n)) {
				w.engine.Push()
				return slot, nil
			}
		}
	}
	wait := w.waiting(stats.Notify)
	wait.Ctx = ctx
	w.engine.Lock()
	defer w.engine.Unlock()
	return w.engine.Take(wait, &w.notifications, slots, uint64(n), func() string {
		return fmt.Sprintf("WaitNotify(%d from slot %d, of %d slots)%s", n, slots[0], len(slots), w.subject)
	})
}

// TestNotify is WaitNotify that does not wait, and reports whether it took n.
func (w *Win[T]) TestNotify(slot, n int) (bool, error) {
	if err := w.checkSlot(slot, n); err != nil {
		return false, w.wrap("TestNotify", err)
	}
	if w.notifications.TryTake(slot, uint64(n)) {
		return true, nil
	}
	w.engine.Progress()
	if w.notifications.TryTake(slot, uint64(n)) {
		return true, nil
	}
	return false, w.failed("TestNotify", w.engine.Err())
}
