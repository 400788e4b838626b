package memory

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// PageSize is the unit of mappings.
var PageSize = os.Getpagesize()

const (
	// Reservations double between these sizes.
	minReservation = 64 << 20
	maxReservation = 64 << 30
	inaccessible   = unix.MAP_PRIVATE | unix.MAP_ANON | unix.MAP_NORESERVE
)

// The arena hands out each address once. What is retired stays reserved and
// inaccessible, so a stale slice faults, and dead neighbours merge into one
// kernel mapping.
var arena struct {
	sync.Mutex
	unused []byte // the rest of the newest reservation
	whole  []byte // all of it
	live   []mapping
}

type mapping struct {
	start, end  uint64
	reservation []byte
}

// Map maps n > 0 bytes of file fd, or zeroed private memory if fd is -1, at an
// address that this process has never used. offset is a multiple of PageSize.
func Map(fd int, offset int64, n int) ([]byte, error) {
	span := RoundUp(n, PageSize)
	arena.Lock()
	defer arena.Unlock()
	if len(arena.unused) < span {
		size := max(span, min(max(2*len(arena.whole), minReservation), maxReservation))
		start, err := unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_NONE, inaccessible)
		if err != nil {
			return nil, fmt.Errorf("reserving %d bytes of address space: %w", size, err)
		}
		arena.whole = slice(start, size)
		arena.unused = arena.whole
	}
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags = unix.MAP_PRIVATE | unix.MAP_ANON
	}
	mem := arena.unused[:span]
	if err := remap(mem, fd, offset, unix.PROT_READ|unix.PROT_WRITE, flags); err != nil {
		return nil, fmt.Errorf("mapping %d bytes: %w", n, err)
	}
	arena.unused = arena.unused[span:]
	at, _ := findMapping(Address(mem))
	arena.live = slices.Insert(arena.live, at, mapping{Address(mem), Address(mem) + uint64(span), arena.whole})
	return mem[:n:n], nil
}

// Retire unmaps what Map returned.
func Retire(mem []byte) error {
	arena.Lock()
	defer arena.Unlock()
	at, found := findMapping(Address(mem))
	if !found {
		return fmt.Errorf("no mapping starts at %#x", Address(mem))
	}
	// Covering the whole gap between the live neighbours frees its page tables.
	gap := arena.live[at].reservation
	base := Address(gap)
	if at+1 < len(arena.live) && arena.live[at+1].start < base+uint64(len(gap)) {
		gap = gap[:arena.live[at+1].start-base]
	}
	if at > 0 && arena.live[at-1].end > base {
		gap = gap[arena.live[at-1].end-base:]
	}
	arena.live = slices.Delete(arena.live, at, at+1)
	return remap(gap, -1, 0, unix.PROT_NONE, inaccessible)
}

func findMapping(start uint64) (int, bool) {
	return slices.BinarySearchFunc(arena.live, start, func(m mapping, start uint64) int { return cmp.Compare(m.start, start) })
}

func remap(mem []byte, fd int, offset int64, protection, flags int) error {
	_, err := unix.MmapPtr(fd, offset, unsafe.Pointer(unsafe.SliceData(mem)), uintptr(len(mem)), protection, flags|unix.MAP_FIXED)
	return err
}
