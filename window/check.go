package window

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
)

// A checker is the checking mode. It holds each operation back for as long as MPI
// allows, working from a copy of its source and into a copy of its result, so that
// a missing flush shows on any machine. Its methods do nothing for a nil checker.
type checker struct {
	window  *core
	mu      sync.Mutex
	ledgers map[int]*ledger // by target
}

// A ledger has the incomplete operations on one target, in order.
type ledger struct {
	sync.Mutex
	held []*heldOperation
}

// A ledger that grows beyond this is completed early, to bound time and memory.
const maxLedger = 4096

// poison fills the destination of a pending get. As a float it is a NaN.
const poison = 0xFF

type heldOperation struct {
	// The operation has the copies; source and result are the caller's.
	operation
	source, result pack.Buffer
	site           site
	runs           []pack.Run // of the target's side, sorted; made on demand
	sourceWas      []byte     // what the source must still hold; nil once that is checked
	issued         bool
	// announced says that a notification has followed it.
	announced bool
	// returned says that the caller has its slices back.
	returned bool
}

func newChecker(w *core) *checker { return &checker{window: w, ledgers: map[int]*ledger{}} }

func (c *checker) ledger(target int) *ledger {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ledgers[target] == nil {
		c.ledgers[target] = new(ledger)
	}
	return c.ledgers[target]
}

// hold takes a prepared operation.
func (c *checker) hold(o *operation) error {
	h := &heldOperation{operation: *o, source: o.source, result: o.result, site: callSite()}
	if err := h.checkOverlap(); err != nil {
		return err
	}
	l := c.ledger(o.target)
	l.Lock()
	defer l.Unlock()
	if len(l.held) >= maxLedger {
		if err := c.settle(l, o.target, remoteCompletion); err != nil {
			return err
		}
	}
	for _, earlier := range l.held {
		if err := h.checkConflict(earlier, c.window.config.AccumulateOps); err != nil {
			return err
		}
	}
	h.takeCopies()
	l.held = append(l.held, h)
	if o.notifies {
		// A notification needs no flush, and follows the earlier puts and accumulates.
		err := c.issue(l, func(other *heldOperation) bool { return other == h || other.writes() })
		if err != nil {
			return err
		}
		for _, other := range l.held {
			other.announced = other.issued
		}
	}
	o.done.held = h
	return nil
}

func (h *heldOperation) takeCopies() {
	o := &h.operation
	o.deferred, o.awaited, o.byValue, h.returned = true, false, false, o.byValue && !o.reads()
	if o.writes() && o.kind != stats.CompareAndSwap {
		o.source = pack.Buffer{Mem: make([]byte, o.size)}
		h.source.Pack(o.source.Mem, 0)
	}
	if o.reads() {
		o.result = pack.Buffer{Mem: bytes.Repeat([]byte{poison}, o.size)}
		h.result.Unpack(o.result.Mem, 0)
	}
	// A slice that serves as both is changed by the poison, not by the program.
	if h.sourceWas = o.source.Mem; memory.Overlap(h.source.Mem, h.result.Mem) {
		h.sourceWas = make([]byte, len(o.source.Mem))
		h.source.Pack(h.sourceWas, 0)
	}
}

// issue sends the chosen operations, and the accumulates that must precede them.
func (c *checker) issue(l *ledger, chosen func(*heldOperation) bool) error {
	w := c.window
	var batch []*heldOperation
	ordered := false
	for _, h := range slices.Backward(l.held) {
		if !h.issued && (chosen(h) || ordered && h.atomic()) {
			batch = append(batch, h)
			ordered = ordered || h.atomic() && !w.config.UnorderedAccumulates
		}
	}
	slices.Reverse(batch)
	if w.config.UnorderedAccumulates && len(batch) > 0 {
		slices.Reverse(batch[:len(batch)-btoi(batch[len(batch)-1].notifies)])
	}
	var first error
	for _, h := range batch {
		h.issued = true
		if err := w.issue(&h.operation); err != nil {
			first = either(first, fmt.Errorf("%v: %w", h, err))
		}
	}
	return first
}

func btoi(b bool) int {
	if b {
		return 1
	}
	return 0
}

// giveBack completes the chosen operations locally.
func (c *checker) giveBack(l *ledger, target int, chosen func(*heldOperation) bool) error {
	w := c.window
	var first error
	for _, h := range l.held {
		if chosen(h) && !h.returned {
			first = either(first, h.checkSource())
		}
	}
	first = either(first, c.issue(l, func(h *heldOperation) bool { return chosen(h) && h.reads() }))
	w.engine.Lock()
	if ch := w.targets[target].channel; ch != nil {
		first = either(first, ch.complete(localCompletion))
	}
	w.engine.Unlock()
	l.held = slices.DeleteFunc(l.held, func(h *heldOperation) bool {
		if !chosen(h) {
			return false
		}
		if !h.returned && h.reads() {
			h.result.Unpack(h.operation.result.Mem, 0)
		}
		h.returned = true
		return h.reads() || h.announced
	})
	return first
}

func every(*heldOperation) bool { return true }

func (c *checker) settle(l *ledger, target int, lv level) error {
	if len(l.held) == 0 {
		return nil
	}
	if lv == localCompletion {
		return c.giveBack(l, target, every)
	}
	// Sources are compared before anything is issued, which could write to them.
	var first error
	for _, h := range l.held {
		if !h.returned {
			first, h.sourceWas = either(first, h.checkSource()), nil
		}
	}
	first = either(first, either(c.issue(l, every), c.giveBack(l, target, every)))
	l.held = nil
	return first
}

// finish runs before a flush of target, and returns what it caught.
func (c *checker) finish(target int, lv level) error {
	if c == nil {
		return nil
	}
	return c.finishTarget(target, lv)
}

func (c *checker) finishTarget(target int, lv level) error {
	l := c.ledger(target)
	l.Lock()
	defer l.Unlock()
	return c.settle(l, target, lv)
}

// finishAll is finish of every target.
func (c *checker) finishAll(lv level) error {
	if c == nil {
		return nil
	}
	return c.finishTargets(lv)
}

func (c *checker) finishTargets(lv level) (first error) {
	c.mu.Lock()
	targets := slices.Sorted(maps.Keys(c.ledgers))
	c.mu.Unlock()
	for _, target := range targets {
		first = either(first, c.finishTarget(target, lv))
	}
	return first
}

// finishOne completes one operation locally.
func (c *checker) finishOne(h *heldOperation) error {
	l := c.ledger(h.target)
	l.Lock()
	defer l.Unlock()
	if h.returned {
		return nil
	}
	return c.giveBack(l, h.target, func(other *heldOperation) bool { return other == h })
}
