package failuretest

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/internal/nic/simnic"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/window"
)

// A holding is how much of one resource a process has, and how much it may gain
// from the runtime's own growth. Ten thousand leaks of any size exceed that.
type holding struct {
	name          string
	amount, slack int
}

func holdings(world *comm.Comm) []holding {
	debug.FreeOSMemory()
	runtime.GC() // again, for what pools held
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	maps, _ := os.ReadFile("/proc/self/maps")
	status, _ := os.ReadFile("/proc/self/status")
	kib := func(field string) (n int) {
		_, rest, _ := strings.Cut(string(status), field)
		_, _ = fmt.Sscan(rest, &n)
		return n
	}
	// Pages of a memfd are in use whether or not they are mapped.
	fileKiB := 0
	for fd := range 1024 {
		if target, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); strings.HasPrefix(target, "/memfd:") {
			var file unix.Stat_t
			_ = unix.Fstat(fd, &file)
			fileKiB += int(file.Blocks / 2)
		}
	}
	device := &(*job.Comm)(world).Member().Engine.Stats.Transports[stats.Verbs]
	all := []holding{
		{"descriptors", len(descriptors(os.Getpid())), 0},
		{"goroutines", runtime.NumGoroutine(), 0},
		{"registered bytes", int(device.RegisteredBytes.Load()), 0},
		{"mappings", strings.Count(string(maps), "\n"), 64},
		{"heap KiB", int(heap.HeapAlloc >> 10), 256},
		{"shared KiB", fileKiB, 2 << 10},
	}
	if !raceEnabled {
		all = append(all, holding{"resident KiB", kib("RssAnon:"), 8 << 10}, holding{"page table KiB", kib("VmPTE:"), 64})
	}
	return all
}

// cycle makes, uses and frees a communicator and a window of the i-th flavor.
func cycle(world *comm.Comm, i int) error {
	const elements = 1024
	split := world.Dup
	if i%5 == 1 {
		split = world.SplitShared
	}
	c, err := split()
	if err != nil {
		return err
	}
	var win *window.Win[int64]
	var lent []int64
	disp := []int{0}
	switch i % 5 {
	case 0:
		win, err = window.Allocate[int64](c, elements, window.Name(fmt.Sprint(i)))
	case 1:
		win, err = window.AllocateShared[int64](c, elements)
	case 2:
		win, err = window.Create(c, make([]int64, elements))
	case 3:
		if lent, err = window.Alloc[int64](c, elements); err == nil {
			win, err = window.Create(c, lent)
		}
	case 4:
		if win, err = window.CreateDynamic[int64](c); err == nil {
			disp[0], err = win.Attach(make([]int64, elements))
		}
		err = errors.Join(err, comm.Bcast(c, disp, 0))
	}
	if err != nil {
		return err
	}
	strided := window.TargetType(datatype.Vector(2, 1, 2+i%50, datatype.Int64))
	err = win.WithLock(window.Exclusive, 0, func() error { return win.Put([]int64{1, 2}, 0, disp[0], strided) })
	return errors.Join(err, win.Free(), window.Release(c, lent), c.Close())
}

// churn returns an error if so many cycles leave anything behind.
func churn(world *comm.Comm, cycles int) error {
	// These fill the caches of names and layouts, which are bounded.
	const warmUp = 500
	var before []holding
	for i := range warmUp + cycles {
		if i == warmUp {
			if err := steps(world.Barrier, func() error { before = holdings(world); return nil }, world.Barrier); err != nil {
				return err
			}
		}
		if err := cycle(world, i); err != nil {
			return err
		}
	}
	errs, gains := []error{world.Barrier()}, ""
	for i, h := range holdings(world) {
		if gains += fmt.Sprintf(" %s %+d,", h.name, h.amount-before[i].amount); h.amount > before[i].amount+h.slack {
			errs = append(errs, fmt.Errorf("%s rose from %d to %d", h.name, before[i].amount, h.amount))
		}
	}
	note("after %d windows:%s", cycles, strings.TrimSuffix(gains, ","))
	return errors.Join(errs...)
}

var churning = registerMain("churning", func(world *comm.Comm, args []string) error { return churn(world, number(args[0])) })

func TestFreedWindowsLeaveNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, where placement) {
		cycles := 10_000
		if where == onVerbs || raceEnabled {
			cycles = 500 // an emulated device and the race detector are slow
		}
		start(t, churning.job(where, 1+where.nodes, fmt.Sprint(cycles))).succeed()
	})
}

func TestFreedWindowsLeaveNoRegistration(t *testing.T) {
	fabric := simnic.NewFabric(1)
	must(t, spawn(2, func(world *comm.Comm) error {
		var locked [2]int
		for round, cycles := range []int{100, 500} {
			for i := range cycles {
				if err := cycle(world, i); err != nil {
					return err
				}
			}
			if err := steps(world.Barrier, func() error { locked[round] = fabric.Stats().Locked; return nil }, world.Barrier); err != nil {
				return err
			}
		}
		if locked[1] > locked[0] {
			return fmt.Errorf("locked memory rose from %d to %d bytes", locked[0], locked[1])
		}
		return nil
	}, simulated(fabric)...))
	must(t, fabric.Err())
}

func faults(mem []int64) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _, faulted = recover().(interface{ Addr() uintptr }) }()
	runtime.KeepAlive(mem[0] + mem[len(mem)-1])
	mem[0]++
	return false
}

var stale = register("stale", func([]string) {
	var dead [][]int64
	check := func() error {
		for i, mem := range dead {
			if !faults(mem) {
				return fmt.Errorf("stale slice %d can be used", i)
			}
		}
		return nil
	}
	comm.Main(func(world *comm.Comm) error {
		node, err := world.SplitShared()
		if err != nil {
			return err
		}
		for round := range 20 {
			n := 1 << round
			own, ownErr := window.Allocate[int64](world, n)
			shared, sharedErr := window.AllocateShared[int64](node, n)
			lent, lentErr := window.Alloc[int64](world, n)
			if err := errors.Join(ownErr, sharedErr, lentErr); err != nil {
				return err
			}
			// The newer windows are live while the older slices are tried.
			neighbours, err := shared.SharedQuery((node.Rank() + 1) % node.Size())
			if err = errors.Join(err, check()); err != nil {
				return err
			}
			if faults(own.Local()) || faults(neighbours) || faults(lent) {
				return errors.New("a live slice faults")
			}
			if dead = append(dead, own.Local(), shared.Local(), neighbours, lent); round == 19 {
				break // closing the world frees these
			}
			if err := errors.Join(own.Free(), shared.Free(), window.Release(world, lent)); err != nil {
				return err
			}
		}
		return nil
	})
	if err := check(); err != nil {
		panic(err)
	}
})

func TestStaleSliceFaults(t *testing.T) {
	everywhere(t, func(t *testing.T, where placement) { start(t, stale.job(where, 4)).succeed() })
}

// A slice of the Go heap cannot fault, but stays apart from later windows.
func TestStaleSliceUnderSpawnShowsNoOtherWindow(t *testing.T) {
	must(t, spawn(2, func(world *comm.Comm) error {
		var dead [][]int
		for i := range 100 {
			win, err := window.Allocate[int](world, 16)
			if err != nil {
				return err
			}
			win.Local()[0], dead = i, append(dead, win.Local())
			if err := win.Free(); err != nil {
				return err
			}
		}
		for i, mem := range dead {
			if mem[0] != i {
				return fmt.Errorf("the slice of window %d shows window %d", i, mem[0])
			}
		}
		return nil
	}))
}
