package window

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
)

// Only the target knows what is attached to a dynamic window, so it checks every
// message. lease.go has how an origin comes to know too.

const (
	maxDisplacement = 1 << 62 // in bytes
	// regionGap keeps a transfer that overruns a region out of the next.
	regionGap = 1 << 30
)

type region struct {
	start    uint64 // its displacement in bytes
	exposure *engine.Exposure
	// holders has the reply port of each origin that leases the region.
	holders map[*engine.Peer]uint16
	// pins counts the transfers that use it outside a handler.
	pins int
	// Detach first stops new leases, and when all are back, everything else.
	detaching, detached bool
}

type regionTable struct {
	byDisplacement []*region
	byAddress      []*region
	last           *region // that was found
	end            uint64
}

// holding returns the region, even a detached one, in which offset may lie.
func (t *regionTable) holding(offset uint64) (*region, int) {
	at, exact := slices.BinarySearchFunc(t.byDisplacement, offset, func(r *region, offset uint64) int { return cmp.Compare(r.start, offset) })
	if !exact {
		at--
	}
	if at < 0 {
		return nil, at
	}
	return t.byDisplacement[at], at
}

func (r *region) span(offset, extent uint64) []byte {
	if r == nil || r.detached {
		return nil
	}
	mem := r.exposure.Mem
	if at := offset - r.start; at < uint64(len(mem)) && extent <= uint64(len(mem))-at {
		return mem[at:][:extent]
	}
	return nil
}

// find returns nil unless one attached region holds all the bytes.
func (t *regionTable) find(offset, extent uint64) (*region, []byte) {
	span := t.last.span(offset, extent)
	if span == nil {
		t.last, _ = t.holding(offset)
		if span = t.last.span(offset, extent); span == nil {
			return nil, nil
		}
	}
	return t.last, span
}

func (t *regionTable) unpin(offset uint64) error {
	r, _ := t.holding(offset)
	if r == nil || r.pins == 0 {
		return errors.New("it unpins what is not pinned")
	}
	r.pins--
	return nil
}

func (t *regionTable) searchAddress(mem []byte) (int, bool) {
	return slices.BinarySearchFunc(t.byAddress, memory.Address(mem), func(r *region, address uint64) int {
		return cmp.Compare(memory.Address(r.exposure.Mem), address)
	})
}

// add gives x a displacement that is a multiple of unit, and has never been used.
func (t *regionTable) add(x *engine.Exposure, unit int) (uint64, error) {
	at, _ := t.searchAddress(x.Mem)
	for _, neighbour := range t.byAddress[max(at-1, 0):min(at+1, len(t.byAddress))] {
		if memory.Overlap(neighbour.exposure.Mem, x.Mem) {
			return 0, fmt.Errorf("%w: the memory overlaps some that is attached", ErrRange)
		}
	}
	// Views in other elements can then scale the displacement.
	step := uint64(unit) * 4096
	start := (t.end + regionGap + step - 1) / step * step
	if start+uint64(len(x.Mem)) > maxDisplacement {
		return 0, fmt.Errorf("%w: the window has run out of displacements", ErrNoMemory)
	}
	if t.end = start + uint64(len(x.Mem)); len(x.Mem) > 0 {
		r := &region{start: start, exposure: x}
		t.byDisplacement, t.byAddress = append(t.byDisplacement, r), slices.Insert(t.byAddress, at, r)
	}
	return start, nil
}

func (w *core) checkDynamic() error {
	if w.config.Flavor != FlavorDynamic {
		return fmt.Errorf("%w: the window does not come from CreateDynamic", ErrOp)
	}
	return w.epoch.Live()
}

// Attach exposes mem in a dynamic window. It is not collective. Ranks that are told
// the displacement reach mem[i] at disp+i. A displacement is never given out again.
// mem must not overlap attached memory. See MPI-3.1 §11.2.4.
func (w *Win[T]) Attach(mem []T) (disp int, err error) {
	start, err := w.attach(memory.Bytes(mem), w.size)
	return int(start) / w.size, w.failed("Attach", err)
}

func (w *core) attach(mem []byte, unit int) (uint64, error) {
	if err := w.checkDynamic(); err != nil {
		return 0, err
	}
	x, err := w.engine.Expose(mem, true)
	if err != nil {
		return 0, err
	}
	w.engine.Lock()
	start, err := w.regions.add(x, unit)
	w.engine.Unlock()
	if err != nil {
		return 0, errors.Join(err, w.engine.Conceal(x))
	}
	return start, nil
}

// Detach undoes the Attach of mem, and returns once no rank can reach it. Accesses
// that come later are [ErrRange] at their origin.
func (w *Win[T]) Detach(mem []T) error { return w.failed("Detach", w.detach(memory.Bytes(mem))) }

func (w *core) detach(mem []byte) error {
	if err := w.checkDynamic(); err != nil || len(mem) == 0 {
		return err
	}
	x, err := w.withdraw(mem)
	if err != nil {
		return err
	}
	return w.engine.Conceal(x)
}

func (w *core) withdraw(mem []byte) (*engine.Exposure, error) {
	e, t := w.engine, &w.regions
	e.Lock()
	defer e.Unlock()
	at, found := t.searchAddress(mem)
	if !found || t.byAddress[at].detaching {
		return nil, fmt.Errorf("%w: the slice does not start at attached memory", ErrRange)
	}
	r := t.byAddress[at]
	r.detaching = true
	r.revokeLeases()
	err := e.Until(w.waiting(stats.Flush), func() bool {
		r.detached = len(r.holders) == 0
		return r.detached && r.pins == 0
	}, func() string {
		return fmt.Sprintf("Detach%s, for %d ranks to let go and %d transfers to end", w.subject, len(r.holders), r.pins)
	})
	if err != nil {
		return nil, err
	}
	if at, found = t.searchAddress(mem); found {
		t.byAddress = slices.Delete(t.byAddress, at, at+1)
		_, at = t.holding(r.start)
		t.byDisplacement, t.last = slices.Delete(t.byDisplacement, at, at+1), nil
	}
	return r.exposure, nil
}

func notAttached(rank int, offset uint64) error {
	return fmt.Errorf("%w: rank %d has no attached region that holds the access at byte displacement %d", ErrRange, rank, offset)
}

// applyAttached performs o on this rank's own attached memory.
func (w *core) applyAttached(o *operation) error {
	if o.size == 0 {
		return w.apply(o, w.self, nil, 0)
	}
	w.look(w.self)
	e := w.engine
	e.Lock()
	r, span := w.regions.find(uint64(o.offset), uint64(o.extent))
	if r == nil {
		e.Unlock()
		return notAttached(o.target, uint64(o.offset))
	}
	r.pins++
	e.Unlock()
	err := w.apply(o, w.self, span, memory.Address(span))
	e.Lock()
	defer e.Unlock()
	if r.pins--; r.detached {
		e.Stir()
	}
	return err
}
