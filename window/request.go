package window

import (
	"context"
	"fmt"
	"slices"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
)

// A Request tracks the local completion of one operation: its source may be
// reused, or its result has arrived. Only a flush or the epoch's end makes a put
// visible. A nil Request is complete. Requests need a passive epoch, and need not
// be waited for. See MPI-3.1 §11.3.5.
type Request struct {
	window *core
	completion
}

// completed is the request of every operation that is done when it returns.
var completed = new(Request)

func (v *view) request(name string, c call, source, result []byte, attrs []Attr) (*Request, error) {
	if n := v.reach(c.target); n != nil && len(attrs) == 0 && v.isPassive(n) && v.applyContiguous(c, source, result) {
		return completed, nil
	}
	o := operation{kind: c.kind, op: c.op, target: c.target}
	o.source.Mem, o.result.Mem = source, result
	return v.startRequest(name, &o, c.disp, attrs)
}

func (v *view) startRequest(name string, o *operation, disp int, attrs []Attr) (*Request, error) {
	o.awaited = true
	err := v.start(o, &v.element, disp, attrs)
	switch {
	case err != nil:
		return nil, v.wrap(name, err)
	case o.done == completion{}:
		return completed, nil
	}
	return &Request{v.core, o.done}, nil
}

// Rput is [Win.Put] with a request.
func (w *Win[T]) Rput(src []T, target, disp int, attrs ...Attr) (*Request, error) {
	return w.request("Rput", call{stats.Put, 0, target, disp}, memory.Bytes(src), nil, attrs)
}

// Rget is [Win.Get] with a request.
func (w *Win[T]) Rget(dst []T, target, disp int, attrs ...Attr) (*Request, error) {
	return w.request("Rget", call{stats.Get, 0, target, disp}, nil, memory.Bytes(dst), attrs)
}

// Raccumulate is [Win.Accumulate] with a request.
func (w *Win[T]) Raccumulate(src []T, target, disp int, op datatype.Op, attrs ...Attr) (*Request, error) {
	return w.request("Raccumulate", call{stats.Accumulate, op, target, disp}, memory.Bytes(src), nil, attrs)
}

// RgetAccumulate is [Win.GetAccumulate] with a request.
func (w *Win[T]) RgetAccumulate(src, result []T, target, disp int, op datatype.Op, attrs ...Attr) (*Request, error) {
	return w.request("RgetAccumulate", call{stats.GetAccumulate, op, target, disp}, memory.Bytes(src), memory.Bytes(result), attrs)
}

// RcompareAndSwap is [Win.CompareAndSwap] with a request. The old value arrives in *old.
func (w *Win[T]) RcompareAndSwap(compare, swap T, old *T, target, disp int, attrs ...Attr) (*Request, error) {
	if old == nil {
		return nil, w.wrap("RcompareAndSwap", fmt.Errorf("%w: old is nil", ErrRange))
	}
	o := operation{kind: stats.CompareAndSwap, target: target, compare: word(memory.BytesOf(&compare)), swap: word(memory.BytesOf(&swap))}
	o.result.Mem = memory.BytesOf(old)
	return w.startRequest("RcompareAndSwap", &o, disp, attrs)
}

// Wait waits until the operation is locally complete, or ctx ends. After a
// cancelled wait the operation goes on, and still owns its slices.
func (r *Request) Wait(ctx context.Context) error {
	if r == nil || r.window == nil {
		return nil
	}
	return r.window.failed("Request.Wait", r.window.await(ctx, r.completion))
}

// Test reports whether Wait would return at once, and if so returns its error.
func (r *Request) Test() (bool, error) {
	if r == nil || r.window == nil {
		return true, nil
	}
	e := r.window.engine
	e.Progress()
	e.Lock()
	ready := r.ready()
	e.Unlock()
	if !ready && e.Err() == nil {
		return false, nil
	}
	err := r.Wait(context.Background())
	return err == nil || ready, err
}

// ready needs the engine locked.
func (r *Request) ready() bool {
	if r == nil || r.channel == nil {
		return true
	}
	return r.channel.answered.Load() >= r.answer && (r.stream == nil || r.stream.device.Done() >= r.ticket)
}

// await waits for one operation, and reports what its target has refused.
func (w *core) await(ctx context.Context, done completion) error {
	if done.held != nil {
		return w.checker.finishOne(done.held)
	}
	ch := done.channel
	if ch == nil {
		w.engine.Push()
		return nil
	}
	wait := w.waiting(stats.Flush)
	wait.Ctx, wait.Freed = ctx, nil // the words are the channel's own
	w.engine.Lock()
	defer w.engine.Unlock()
	if err := ch.awaitLocal(wait, done); err != nil {
		return err
	}
	return ch.takeRefusal()
}

// WaitAll waits for every request, and returns the first error.
func WaitAll(ctx context.Context, requests ...*Request) (first error) {
	for _, r := range requests {
		if err := r.Wait(ctx); first == nil {
			first = err
		}
	}
	return first
}

// WaitAny waits for one of the requests, and returns its index. It passes over nil
// requests, so set a finished one to nil before the next call. It returns -1 if all
// are nil. The requests must belong to one rank.
func WaitAny(ctx context.Context, requests ...*Request) (int, error) {
	first := slices.IndexFunc(requests, func(r *Request) bool { return r != nil })
	if first < 0 {
		return -1, nil
	}
	if i := slices.Index(requests, completed); i >= 0 {
		return i, nil
	}
	w := requests[first].window
	if slices.ContainsFunc(requests, func(r *Request) bool { return r != nil && r.window.engine != w.engine }) {
		return -1, w.wrap("WaitAny", fmt.Errorf("%w: the requests belong to different ranks", ErrRank))
	}
	found := -1
	w.engine.Lock()
	err := w.engine.Until(engine.Wait{Account: &w.stats.Waits[stats.Flush], Ctx: ctx}, func() bool {
		found = slices.IndexFunc(requests, func(r *Request) bool { return r != nil && r.ready() })
		return found >= 0
	}, func() string { return fmt.Sprintf("WaitAny of %d requests", len(requests)) })
	w.engine.Unlock()
	if err != nil {
		return -1, w.wrap("WaitAny", err)
	}
	return found, requests[found].Wait(ctx)
}
