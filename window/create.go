package window

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	rmasync "github.com/rma/rma/sync"
	"github.com/rma/rma/transport"
)

// Allocate is collective, and makes a window of n zeroed elements at this rank.
// n may differ by rank, or be 0. The ranks of a node map each other's parts, which
// makes this the fastest flavor. See MPI-3.1 §11.2.2.
func Allocate[T any](c *comm.Comm, n int, opts ...Option) (*Win[T], error) {
	size, err := sizeOf[T](n)
	return create[T](c, FlavorAllocate, opts, err, func(w *core) error { return w.allocate(size) })
}

// AllocateShared is Allocate for ranks of one node, which can then load and store
// each other's parts; see [Win.SharedQuery] and [comm.Comm.SplitShared]. The parts
// adjoin in rank order unless they are [Noncontiguous]. See MPI-3.1 §11.2.3.
func AllocateShared[T any](c *comm.Comm, n int, opts ...Option) (*Win[T], error) {
	size, err := sizeOf[T](n)
	return create[T](c, FlavorShared, opts, err, func(w *core) error { return w.allocateShared(size) })
}

// Create is collective, and makes a window over mem, which stays the caller's.
// Windows may overlap. Over memory from [Alloc] it is as fast as one from
// [Allocate]. See MPI-3.1 §11.2.1.
func Create[T any](c *comm.Comm, mem []T, opts ...Option) (*Win[T], error) {
	return create[T](c, FlavorCreate, opts, nil, func(w *core) error {
		w.local = memory.Bytes(mem)
		return nil
	})
}

// CreateDynamic is collective, and makes a window that has no memory until
// [Win.Attach]. See MPI-3.1 §11.2.4.
func CreateDynamic[T any](c *comm.Comm, opts ...Option) (*Win[T], error) {
	return create[T](c, FlavorDynamic, opts, nil, func(*core) error { return nil })
}

// maxBytes is above any machine's memory, and keeps sums of sizes from overflowing.
const maxBytes = math.MaxInt >> 16

func sizeOf[T any](n int) (int, error) {
	switch size := memory.SizeOf[T](); {
	case n < 0:
		return 0, fmt.Errorf("%w: %d elements", ErrRange, n)
	case n > maxBytes/max(size, 1):
		return 0, fmt.Errorf("%w: %d elements of %d bytes exceed the address space", ErrNoMemory, n, size)
	default:
		return n * size, nil
	}
}

// create runs the collective. provide sets w.local, and may itself be collective.
func create[T any](c *comm.Comm, flavor Flavor, opts []Option, local error, provide func(*core) error) (*Win[T], error) {
	if c == nil {
		return nil, fmt.Errorf("window: %w: the communicator is nil", ErrRank)
	}
	cfg, err := configure(flavor, opts)
	g := groupOf(c)
	w := &Win[T]{view{core: &core{engine: g.Engine(), comm: c, group: g, config: cfg, subject: cfg.subject()}}}
	local = errors.Join(local, err, w.init(datatype.Of[T](), memory.SizeOf[T](), &cfg))
	if g.Size() > rmasync.MaxRanks {
		local = fmt.Errorf("%w: a window can have %d ranks", ErrRange, rmasync.MaxRanks)
	}
	call := engine.Allocate + engine.Call(flavor)
	if err = g.Err(); err == nil {
		err = g.Do(call, engine.Mix(cfg.shared(), uint64(w.size)), local, func() error { return w.open(provide(w.core)) })
	}
	if err != nil {
		return nil, w.wrap(call.String(), errors.Join(err, w.release()))
	}
	return w, nil
}

func (w *core) allocate(size int) error {
	if size == 0 {
		return nil
	}
	block, err := w.engine.Allocate(size)
	if err != nil {
		return err
	}
	w.keep(block)
	w.local = block.Mem
	return engine.Populate(w.local)
}

// A card is what a rank tells the others when a window is made.
type card struct {
	size                     int
	address                  uint64
	memory, control, stripes transport.Handle
	key                      uint32
	port, slots              uint16
	nic, failed              bool
}

// open is collective. It readies this rank, and learns of and connects the others.
func (w *core) open(local error) error {
	g := w.group
	w.serial = g.Serial()
	cards := make([]card, g.Size())
	var control engine.Control
	if local == nil {
		control, local = w.expose(&cards[g.Rank()])
	}
	cards[g.Rank()].failed = local != nil
	if err := g.Allgather(memory.Bytes(cards), engine.Even(memory.SizeOf[card]())); err != nil {
		return err
	}
	if !slices.ContainsFunc(cards, func(c card) bool { return c.failed }) {
		local = w.meet(cards, control)
	}
	return g.Confirm(local)
}

// expose gives the window what it needs at this rank, and fills in its card.
func (w *core) expose(mine *card) (engine.Control, error) {
	e := w.engine
	exposure, err := e.Expose(w.local, true)
	if err != nil {
		return engine.Control{}, err
	}
	w.onFree(func() error { return e.Conceal(exposure) })
	control, err := e.AllocateControl(rmasync.ControlSize(w.group.Size(), w.config.Notifications))
	if err != nil {
		return control, err
	}
	w.onFree(func() error { return e.FreeControl(control) })
	w.group.Hold()
	w.onFree(func() error { w.group.Drop(); return nil })

	e.Lock()
	defer e.Unlock()
	if err := e.CanLink(w.linkedAtOnce); err != nil {
		return control, err
	}
	if w.service, err = serviceOf(e); err != nil {
		return control, err
	}
	if w.port, err = e.OpenPort((*server)(w)); err != nil {
		return control, err
	}
	w.service.windows[w] = struct{}{}
	w.onFree(w.closePorts)
	*mine = card{
		size: len(w.local), address: memory.Address(w.local), key: exposure.Key,
		memory: exposure.Handle, control: control.Handle, stripes: w.service.stripes.Handle,
		port: w.port, slots: uint16(w.config.Notifications), nic: e.HasNICAtomics(),
	}
	return control, nil
}

// maxEager is the largest window that connects all its ranks when it is made.
const maxEager = 64

// linkedAtOnce yields the ranks of the world that making the window connects.
func (w *core) linkedAtOnce(yield func(rank int) bool) {
	for rank := range w.group.Size() {
		rank = w.group.WorldRank(rank)
		if (w.group.Size() <= maxEager || w.engine.Routes[rank] == stats.Shm) && !yield(rank) {
			return
		}
	}
}

// meet builds the table of targets.
func (w *core) meet(cards []card, control engine.Control) error {
	e, g := w.engine, w.group
	if w.config.SameSize {
		if other := slices.IndexFunc(cards, func(c card) bool { return c.size != cards[0].size }); other >= 0 {
			return fmt.Errorf("%w: SameSize is set, but rank 0 has %d bytes and rank %d has %d", comm.ErrMismatch, cards[0].size, other, cards[other].size)
		}
	}
	w.config.NICAtomics = w.config.integerAtomics && w.config.Flavor != FlavorDynamic &&
		!slices.ContainsFunc(cards, func(c card) bool { return !c.nic })
	w.stats = e.Stats.Window(w.config.Name)
	w.epoch.Init(g.Rank(), g.Size())
	if e.Settings.Check {
		w.checker = newChecker(w)
	}

	w.targets, w.direct, w.allDirect = make([]target, len(cards)), make([]*near, len(cards)), true
	for rank, c := range cards {
		n, err := w.approach(rank, &c, control)
		if err != nil {
			return err
		}
		w.targets[rank] = target{near: n, size: c.size, address: c.address, key: c.key, port: c.port, slots: c.slots}
		if n != nil && n.mapped && w.checker == nil && !w.config.NICAtomics {
			w.direct[rank] = n
		}
		w.allDirect = w.allDirect && w.direct[rank] != nil
		w.anyFar = w.anyFar || n == nil
	}
	if !w.anyFar && !w.config.NoLocks {
		w.lockable = w.nearby
	}
	w.self = w.targets[g.Rank()].near
	if w.anyFar || cards[g.Rank()].memory == 0 && g.Size() > 1 {
		w.self.duties.Or(mustAssist)
	}
	w.notifications.Given = w.self.control.Notifications
	w.notifications.Taken = make([]atomic.Uint64, len(w.notifications.Given))

	e.Lock()
	defer e.Unlock()
	w.gate = rmasync.Gate{Engine: e, Control: w.self.control, Host: (*server)(w)}
	w.ready = true
	if g.Size() > maxEager {
		return nil
	}
	return w.connectAll()
}

// approach maps what it can of a rank, and returns nil if that is nothing.
func (w *core) approach(rank int, c *card, control engine.Control) (*near, error) {
	e, g := w.engine, w.group
	route := e.Routes[g.WorldRank(rank)]
	if route != stats.Self && route != stats.Shm {
		return nil, nil
	}
	n := &near{rank: rank, access: w.epoch.Probe(rank), address: c.address, holder: uint32(e.Rank) + 1, counters: w.stats.Traffic(route, stats.Direct)}
	n.wordPuts.Init()
	n.wordGets.Init()
	words, stripes := control.Mem, w.service.stripes.Mem
	var err error
	if route == stats.Self {
		n.mem = w.local
	} else {
		e.Lock()
		n.link = g.Peer(rank).Shared
		e.Unlock()
		var stripesErr, memErr error
		words, err = w.mapPeer(n.link, c.control, rmasync.ControlSize(g.Size(), int(c.slots)), transport.Internal)
		stripes, stripesErr = w.mapPeer(n.link, c.stripes, len(stripes), transport.Internal)
		if w.parts != nil {
			n.mem = w.parts(rank)
		} else if c.memory != 0 {
			n.mem, memErr = w.mapPeer(n.link, c.memory, c.size, transport.Internal)
		}
		if err = errors.Join(err, stripesErr, memErr); err != nil {
			return nil, err
		}
	}
	n.mapped = len(n.mem) == c.size && w.config.Flavor != FlavorDynamic
	if n.address%8 == 0 {
		n.alignedWords = uint(len(n.mem) / 8)
	}
	if n.wordsToGet = uint64(max(len(n.mem)-7, 0)); !memory.TotalStoreOrder {
		n.markWritten() // loads need ordering too
	}
	n.control, n.stripes = rmasync.ControlAt(words, g.Size()), memory.As[rmasync.Stripes](stripes)
	w.nearby, w.locks = append(w.nearby, n), append(w.locks, n.control.Lock)
	return n, nil
}

// connectAll starts every connection before it waits for any. Locked.
func (w *core) connectAll() error {
	for rank := range w.targets {
		w.group.Peer(rank)
	}
	for rank := range w.targets {
		p := w.group.Peer(rank)
		err := p.Connect()
		if err == nil && w.config.NICAtomics {
			_, err = p.NIC()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
