package verbs

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sort"

	"github.com/rma/rma/internal/nic"
	"github.com/rma/rma/transport"
)

// A region is callers' memory that the device may use. It stays registered until
// it is closed and no request of this rank needs it, since a request whose key
// has gone would break its link.
type region struct {
	nic.Region
	e          *endpoint
	mem        []byte
	start, end uint64
	users      int // chores that will let go of it
	closed     bool
	pinner     runtime.Pinner // holds mem once no caller does
}

func (e *endpoint) HasAtomics() bool { return e.atomics }

func (e *endpoint) Register(mem []byte, remote bool) (transport.Region, error) {
	if len(mem) == 0 || e.closed {
		return nil, errors.New("verbs: registering no memory, or on a closed transport")
	}
	access := nic.LocalWrite
	if remote {
		access |= nic.RemoteWrite | nic.RemoteRead
		if e.atomics {
			access |= nic.RemoteAtomic
		}
	}
	r := new(region)
	if err := r.register(e, mem, access); err != nil {
		return nil, fmt.Errorf("verbs: registering %d bytes with %s: %w", len(mem), e.name, explain(err))
	}
	e.regions.insert(r)
	return r, nil
}

// registerOnce registers mem for one request, or returns nil if that is refused.
// It is never cached: the runtime may give an unpinned object's pages back unseen.
func (e *endpoint) registerOnce(mem []byte, op nic.Op) *region {
	var access nic.Access // a source may be read-only
	if op == nic.Read {
		access = nic.LocalWrite
	}
	r := e.regions.takeUnused()
	if r.register(e, mem, access) != nil {
		e.regions.unused = append(e.regions.unused, r)
		return nil
	}
	r.pinner.Pin(&mem[0])
	return r
}

func (r *region) register(e *endpoint, mem []byte, access nic.Access) (err error) {
	if r.Region, err = e.device.Register(mem, access); err != nil {
		return err
	}
	r.e, r.mem = e, mem
	e.cfg.Counters.Registrations.Add(1)
	e.cfg.Counters.RegisteredBytes.Add(int64(len(mem)))
	return nil
}

func (r *region) Key() uint32 { return r.RemoteKey }

func (r *region) Close() error {
	if r.closed {
		return nil
	}
	r.closed = true
	r.e.regions.remove(r)
	r.users++
	if r.users > 1 {
		r.pinner.Pin(&r.mem[0])
		// An inline request reads the memory when posted, and it may soon be unmapped.
		for _, l := range r.e.byPair {
			l.Push()
		}
	}
	return r.letGo()
}

// letGo ends one use of the region.
func (r *region) letGo() error {
	if r.users--; r.users > 0 || !r.closed {
		return nil
	}
	err := r.e.device.Deregister(r.Region)
	r.pinner.Unpin()
	r.e.cfg.Counters.RegisteredBytes.Add(-int64(len(r.mem)))
	r.mem = nil
	if r.end == 0 { // never in the table, so no caller has it
		r.e.regions.unused = append(r.e.regions.unused, r)
	}
	return err
}

// A regionTable finds an open region that holds given memory. Regions may overlap.
type regionTable struct {
	sorted   []*region // by start
	furthest []*region // furthest[i] ends last among sorted[:i+1]
	recent   *region
	unused   []*region // closed, for registerOnce
}

func (t *regionTable) find(mem []byte) *region {
	start := nic.Address(mem)
	end := start + uint64(len(mem))
	if r := t.recent; r != nil && r.start <= start && end <= r.end {
		return r
	}
	i := t.after(start)
	if i == 0 || t.furthest[i-1].end < end {
		return nil
	}
	t.recent = t.furthest[i-1]
	return t.recent
}

// after returns the index of the first region that starts past address.
func (t *regionTable) after(address uint64) int {
	return sort.Search(len(t.sorted), func(i int) bool { return t.sorted[i].start > address })
}

func (t *regionTable) insert(r *region) {
	r.start = nic.Address(r.mem)
	r.end = r.start + uint64(len(r.mem))
	i := t.after(r.start)
	t.sorted, t.furthest = slices.Insert(t.sorted, i, r), slices.Insert(t.furthest, i, nil)
	t.repair(i)
}

func (t *regionTable) remove(r *region) {
	i := t.after(r.start) - 1
	for t.sorted[i] != r {
		i--
	}
	t.sorted, t.furthest, t.recent = slices.Delete(t.sorted, i, i+1), slices.Delete(t.furthest, i, i+1), nil
	t.repair(i)
}

// repair corrects furthest from index i, as far as it is wrong.
func (t *regionTable) repair(i int) {
	for ; i < len(t.sorted); i++ {
		r := t.sorted[i]
		if i > 0 && t.furthest[i-1].end > r.end {
			r = t.furthest[i-1]
		}
		if t.furthest[i] == r {
			return
		}
		t.furthest[i] = r
	}
}

func (t *regionTable) takeUnused() *region {
	last := len(t.unused) - 1
	if last < 0 {
		return &region{closed: true}
	}
	r := t.unused[last]
	t.unused = t.unused[:last]
	return r
}
