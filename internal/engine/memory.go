package engine

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/limits"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/transport"
)

// A Block is memory that the engine allocated or mapped. It lasts until it is
// released and no exposure lies in it. The functions of this file are called
// without the engine's lock.
type Block struct {
	Mem    []byte
	handle transport.Handle
	free   func() error
	holds  int
	// staging is the registration of memory that the program asked for itself.
	staging *Exposure
}

type blockTable struct {
	sync.Mutex
	sorted    []*Block // by address
	exposures map[*Exposure]struct{}
}

// find returns the block that holds all of mem, or nil.
func (t *blockTable) find(mem []byte) *Block {
	at, exact := t.search(mem)
	if !exact {
		at--
	}
	if at < 0 || memory.Address(mem)+uint64(len(mem)) > memory.Address(t.sorted[at].Mem)+uint64(len(t.sorted[at].Mem)) {
		return nil
	}
	return t.sorted[at]
}

func (t *blockTable) search(mem []byte) (int, bool) {
	return slices.BinarySearchFunc(t.sorted, memory.Address(mem), func(b *Block, address uint64) int {
		return cmp.Compare(memory.Address(b.Mem), address)
	})
}

// Keep makes a block of n > 0 mapped bytes, which free unmaps.
func (e *Engine) Keep(mem []byte, free func() error) *Block {
	return e.blocks.add(&Block{Mem: mem, free: free})
}

func (t *blockTable) add(b *Block) *Block {
	t.Lock()
	defer t.Unlock()
	at, _ := t.search(b.Mem)
	b.holds, t.sorted = 1, slices.Insert(t.sorted, at, b)
	return b
}

// Release gives up a block.
func (e *Engine) Release(b *Block) error {
	t := &e.blocks
	t.Lock()
	defer t.Unlock()
	if b.holds--; b.holds != 0 {
		return nil
	}
	t.sorted = slices.DeleteFunc(t.sorted, func(other *Block) bool { return other == b })
	return b.free()
}

// Allocate returns n > 0 zeroed bytes, which this node's ranks can map if any
// memory can be. They have no pages until [Populate].
func (e *Engine) Allocate(n int) (*Block, error) {
	if err := checkRoom(n, n); err != nil {
		return nil, err
	}
	b := &Block{free: func() error { return nil }}
	var err error
	switch {
	case e.InProcess:
		b.Mem = memory.Aligned(n)
	case e.sharer != nil:
		b.Mem, b.handle, err = e.sharer.Allocate(n, transport.Visible)
		b.free = func() error { return e.sharer.Free(b.Mem, b.handle) }
	default:
		b.Mem, err = memory.Map(-1, 0, n)
		b.free = func() error { return memory.Retire(b.Mem) }
	}
	if err != nil {
		return nil, NoMemory(err)
	}
	return e.blocks.add(b), nil
}

// NoMemory marks a failure to get memory or descriptors, and names the limit.
func NoMemory(err error) error { return fmt.Errorf("%w: %w", fault.ErrNoMemory, limits.Explain(err)) }

// The kernel kills a process that overdraws its memory, so the free amount is
// looked up each time that this many more bytes are taken.
const populateStep = 16 << 20

var takenUnchecked atomic.Int64

// checkRoom is called before taking step bytes, of need that are still to come.
func checkRoom(step, need int) error {
	if step < populateStep && takenUnchecked.Add(int64(step)) < populateStep {
		return nil
	}
	takenUnchecked.Store(0)
	const margin = 2 * populateStep
	if free, limit := limits.Memory(); int64(need) > free-margin {
		return fmt.Errorf("%w: %d bytes are needed, and %s leaves %d", fault.ErrNoMemory, need, limit, max(free-margin, 0))
	}
	return nil
}

// Populate gives pages to fresh memory, near the calling core. It goes in steps,
// so that ranks that together want too much all notice in time.
func Populate(mem []byte) error {
	for first := true; len(mem) > 0; first = false {
		step := mem[:min(len(mem), populateStep)]
		if !first || len(step) == populateStep {
			if err := checkRoom(len(step), len(mem)); err != nil {
				return err
			}
		}
		mem = mem[len(step):]
		if skip := int(-memory.Address(step) % uint64(memory.PageSize)); skip < len(step) && !populate(step[skip:]) {
			for at := skip; at < len(step); at += memory.PageSize {
				step[at] = 0
			}
		}
	}
	return nil
}

// Control is a few words that this node's ranks can map.
type Control struct {
	Mem    []byte
	Handle transport.Handle
}

// AllocateControl returns n zeroed bytes.
func (e *Engine) AllocateControl(n int) (c Control, err error) {
	if e.sharer == nil {
		return Control{Mem: memory.Aligned(n)}, nil
	}
	if c.Mem, c.Handle, err = e.sharer.Allocate(n, transport.Internal); err != nil {
		return Control{}, NoMemory(err)
	}
	return c, nil
}

// FreeControl undoes AllocateControl.
func (e *Engine) FreeControl(c Control) error {
	if c.Handle == 0 {
		return nil
	}
	return e.sharer.Free(c.Mem, c.Handle)
}

// An Exposure is memory that is pinned, registered and, if possible, shared.
type Exposure struct {
	Mem    []byte
	Key    uint32
	Handle transport.Handle

	block   *Block
	adopted bool
	region  transport.Region
	pinner  runtime.Pinner
}

// Expose readies mem for transfers; for peers' too, if remote is set.
func (e *Engine) Expose(mem []byte, remote bool) (*Exposure, error) {
	x := &Exposure{Mem: mem}
	if len(mem) == 0 {
		return x, nil
	}
	x.pinner.Pin(&mem[0])
	if err := e.register(x, remote); err != nil {
		x.pinner.Unpin()
		return nil, err
	}
	e.share(x, remote)
	return x, nil
}

// Share is Expose to this node alone, of memory from Allocate.
func (e *Engine) Share(mem []byte) *Exposure {
	x := &Exposure{Mem: mem}
	e.share(x, true)
	return x
}

func (e *Engine) share(x *Exposure, remote bool) {
	t, mem := &e.blocks, x.Mem
	t.Lock()
	defer t.Unlock()
	if t.exposures == nil {
		t.exposures = map[*Exposure]struct{}{}
	}
	t.exposures[x] = struct{}{}
	if x.block = t.find(mem); x.block != nil {
		x.block.holds++
	}
	if x.block != nil && x.block.handle != 0 {
		x.Handle = x.block.handle + transport.Handle(memory.Address(mem)-memory.Address(x.block.Mem))
	} else if e.sharer != nil && remote {
		x.Handle = e.sharer.Adopt(mem)
		x.adopted = x.Handle != 0
	}
}

func (e *Engine) register(x *Exposure, remote bool) (err error) {
	if e.registrar == nil {
		return nil
	}
	e.Lock()
	defer e.Unlock()
	if err := e.Err(); err != nil {
		return err
	}
	if x.region, err = e.registrar.Register(x.Mem, remote); errors.Is(err, unix.ENOMEM) {
		return fmt.Errorf("%w: %w", fault.ErrNoMemory, err)
	} else if err != nil {
		return err
	}
	x.Key = x.region.Key()
	return nil
}

// Conceal undoes Expose, once no peer uses the memory.
func (e *Engine) Conceal(x *Exposure) error {
	t := &e.blocks
	t.Lock()
	_, exposed := t.exposures[x]
	delete(t.exposures, x)
	t.Unlock()
	if !exposed {
		return nil
	}
	var errs []error
	if x.region != nil {
		e.Lock()
		errs = append(errs, x.region.Close())
		e.Unlock()
	}
	if x.adopted {
		errs = append(errs, e.sharer.Free(x.Mem, x.Handle))
	}
	x.pinner.Unpin()
	if x.block != nil {
		errs = append(errs, e.Release(x.block))
	}
	return errors.Join(errs...)
}

// Lend allocates n > 0 registered bytes for the program, until [Engine.Reclaim].
func (e *Engine) Lend(n int) ([]byte, error) {
	b, err := e.Allocate(n)
	if err != nil {
		return nil, err
	}
	var staging *Exposure
	if err = Populate(b.Mem); err == nil {
		staging, err = e.Expose(b.Mem, false)
	}
	if err != nil {
		return nil, errors.Join(err, e.Release(b))
	}
	e.blocks.Lock()
	defer e.blocks.Unlock()
	b.staging = staging
	return b.Mem, nil
}

// Reclaim takes back what Lend returned.
func (e *Engine) Reclaim(mem []byte) error {
	b, staging, err := e.blocks.unlend(mem)
	if err != nil {
		return err
	}
	return errors.Join(e.Conceal(staging), e.Release(b))
}

func (t *blockTable) unlend(mem []byte) (*Block, *Exposure, error) {
	t.Lock()
	defer t.Unlock()
	at, found := t.search(mem)
	if !found || t.sorted[at].staging == nil {
		return nil, nil, fmt.Errorf("%w: the slice does not start at memory from Alloc, or is released already", fault.ErrRange)
	}
	b := t.sorted[at]
	const ownHolds = 2 // Allocate's and staging's
	if b.holds > ownHolds {
		return nil, nil, fmt.Errorf("%w: a window still exposes the memory", fault.ErrEpoch)
	}
	staging := b.staging
	b.staging = nil
	return b, staging, nil
}

func (e *Engine) deregisterAll() error {
	t := &e.blocks
	t.Lock()
	defer t.Unlock()
	var errs []error
	for x := range t.exposures {
		if x.region != nil {
			errs = append(errs, x.region.Close())
		}
	}
	return errors.Join(errs...)
}

func (e *Engine) releaseAll() error {
	t := &e.blocks
	t.Lock()
	defer t.Unlock()
	for x := range t.exposures {
		x.pinner.Unpin()
	}
	var errs []error
	for _, b := range t.sorted {
		b.holds = 0
		errs = append(errs, b.free())
	}
	t.exposures, t.sorted = nil, nil
	return errors.Join(errs...)
}
