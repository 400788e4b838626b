package simnic

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/nic"
)

// A host is a driver with one adapter.
type host struct {
	f      *Fabric
	lid    uint16
	locked int
}

func (h *host) gid() [16]byte {
	return [16]byte{0xfe, 0x80, 8: 2, 14: byte(h.lid >> 8), 15: byte(h.lid)}
}

func (h *host) Devices() ([]nic.DeviceInfo, error) {
	return []nic.DeviceInfo{{
		Name: "sim0", Atomics: true, MaxDepth: maxDepth, MaxReceives: maxDepth - 1, MaxCompletions: maxCompletions,
		MaxPieces: maxPieces, MaxReadsOut: maxReads, MaxReadsIn: maxReads,
		Ports: []nic.PortInfo{{
			Number: 1, Active: true, LID: h.lid, MTU: mtu, MaxMessage: maxMessage, Gbps: 100,
			GIDs: []nic.GID{{Value: h.gid()}}, PKeys: []uint16{0x7fff, pkeyIndex: 0xffff},
		}},
	}}, nil
}

func (h *host) Open(_ string, receives int) (nic.Device, error) {
	d := &device{host: h, regions: map[uint32]*region{}, receiveLimit: receives}
	if err := d.notices.open(); err != nil {
		return nil, err
	}
	if err := d.faultBell.open(); err != nil {
		return nil, errors.Join(err, d.notices.close())
	}
	h.f.mu.Lock()
	defer h.f.mu.Unlock()
	h.f.devices = append(h.f.devices, d)
	return d, nil
}

// A bell is a descriptor that can be made readable.
type bell [2]int

func (b *bell) open() error {
	if err := unix.Pipe(b[:]); err != nil {
		return err
	}
	unix.CloseOnExec(b[0])
	unix.CloseOnExec(b[1])
	return errors.Join(unix.SetNonblock(b[0], true), unix.SetNonblock(b[1], true))
}

// A full pipe has rung, and an empty one is quiet, so neither error matters.
func (b *bell) ring()  { _, _ = unix.Write(b[1], []byte{0}) }
func (b *bell) quiet() { _, _ = unix.Read(b[0], make([]byte, 256)) }

func (b *bell) close() error { return errors.Join(unix.Close(b[0]), unix.Close(b[1])) }

type device struct {
	*host
	regions      map[uint32]*region // by local key
	receives     fifo[nic.Receive]
	receiveLimit int
	pairCount    int
	armedQueues  int
	crashed      bool
	lateStore    lateStore

	notices, faultBell bell
	faults             fifo[nic.Fault]
}

// A region's remote key differs from its local one by remoteBit, so that mixing them up fails.
const remoteBit = 1 << 31

type region struct {
	mem    []byte
	access nic.Access
	locked int
}

func (d *device) Register(mem []byte, access nic.Access) (nic.Region, error) {
	f := d.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(mem) == 0 || access&(nic.RemoteWrite|nic.RemoteAtomic) != 0 && access&nic.LocalWrite == 0 {
		return nic.Region{}, f.violation("registering %d bytes with access %#x", len(mem), access)
	}
	const page = 4096
	locked := (int(nic.Address(mem)%page) + len(mem) + page - 1) / page * page
	if f.lockedLimit > 0 && d.locked+locked > f.lockedLimit {
		return nic.Region{}, unix.ENOMEM
	}
	d.locked += locked
	f.stats.Locked += locked
	f.lastKey++
	d.regions[f.lastKey] = &region{mem, access, locked}
	return nic.Region{LocalKey: f.lastKey, RemoteKey: f.lastKey | remoteBit}, nil
}

func (d *device) Deregister(handle nic.Region) error {
	f := d.f
	f.mu.Lock()
	defer f.mu.Unlock()
	r := d.regions[handle.LocalKey]
	if r == nil {
		return f.violation("deregistering key %#x, which names no region", handle.LocalKey)
	}
	if r.access&(nic.RemoteWrite|nic.RemoteAtomic) != 0 {
		for _, p := range f.pairs {
			if p.peer != nil && p.peer.d == d {
				p.land()
			}
		}
	}
	d.locked -= r.locked
	f.stats.Locked -= r.locked
	delete(d.regions, handle.LocalKey)
	return nil
}

// resolve returns the memory that a local key allows, or nil.
func (d *device) resolve(key uint32, address uint64, length uint32, need nic.Access) []byte {
	r := d.regions[key]
	if r == nil || r.access&need != need {
		return nil
	}
	offset := address - nic.Address(r.mem)
	if offset > uint64(len(r.mem)) || uint64(length) > uint64(len(r.mem))-offset {
		return nil
	}
	return r.mem[offset:][:length]
}

func (d *device) PostReceives(receives []nic.Receive) error {
	f := d.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if d.receives.len()+len(receives) > d.receiveLimit {
		return f.violation("the shared receive queue of %d is full", d.receiveLimit)
	}
	starved := d.receives.len() == 0
	for _, r := range receives {
		d.receives.push(r)
	}
	if starved {
		f.step(true)
	}
	return nil
}

func (d *device) Descriptors() (notices, faults int) { return d.notices[0], d.faultBell[0] }

func (d *device) ClearNotices() { d.notices.quiet() }

func (d *device) raise(fault nic.Fault) {
	d.faults.push(fault)
	d.faultBell.ring()
}

func (d *device) NextFault() (nic.Fault, bool) {
	d.f.mu.Lock()
	defer d.f.mu.Unlock()
	if d.faults.len() == 0 {
		d.faultBell.quiet()
		return nic.Fault{}, false
	}
	return d.faults.pop(), true
}

func (d *device) Close() error {
	f := d.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if d.pairCount > 0 || len(d.regions) > 0 {
		return f.violation("closing a device with %d queue pairs and %d regions", d.pairCount, len(d.regions))
	}
	f.devices = slices.DeleteFunc(f.devices, func(other *device) bool { return other == d })
	return errors.Join(d.notices.close(), d.faultBell.close())
}

type completionQueue struct {
	d        *device
	entries  fifo[entry]
	capacity int
	promised int // slots of the send queues that feed it
	armed    bool
}

type entry struct {
	nic.Completion
	pair  *pair
	frees uint64 // the send slots up to this request; 0 for a receive
}

func (d *device) NewCompletionQueue(entries int) (nic.CompletionQueue, error) {
	if entries < 1 || entries > maxCompletions {
		return nil, unix.EINVAL
	}
	return &completionQueue{d: d, capacity: entries}, nil
}

func (q *completionQueue) add(e entry) {
	if q.entries.len() == q.capacity {
		q.d.raise(nic.Fault{Cause: q.d.f.violation("a completion queue of %d overran", q.capacity).Error()})
		return
	}
	e.QueuePair = e.pair.number
	q.entries.push(e)
	if q.armed {
		q.armed = false
		q.d.armedQueues--
		q.d.notices.ring()
	}
}

func (q *completionQueue) Poll(into []nic.Completion) (int, error) {
	f := q.d.f
	f.mu.Lock()
	defer f.mu.Unlock()
	f.step(false)
	n := min(len(into), q.entries.len())
	for i := range n {
		e := q.entries.pop()
		into[i] = e.Completion
		e.pair.freed = max(e.pair.freed, e.frees)
	}
	return n, nil
}

func (q *completionQueue) Arm() error {
	f := q.d.f
	f.mu.Lock()
	defer f.mu.Unlock()
	f.step(true) // these completions come just too early for a notice
	if !q.armed {
		q.armed = true
		q.d.armedQueues++
	}
	return nil
}

type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int { return len(q.items) - q.head }

func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

func (q *fifo[T]) pop() T {
	item := q.items[q.head]
	if q.head++; 2*q.head >= len(q.items) {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	return item
}

func (q *fifo[T]) discard(unwanted func(T) bool) {
	q.items = q.items[:q.head+len(slices.DeleteFunc(q.items[q.head:], unwanted))]
}
