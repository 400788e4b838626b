package failuretest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/internal/nic/simnic"
	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/verbs"
	"github.com/rma/rma/window"
)

// refused checks that err is ErrNoMemory, and names the limit.
func refused(err error, limit string) error {
	if !errors.Is(err, window.ErrNoMemory) || !strings.Contains(err.Error(), limit) {
		return fmt.Errorf("want ErrNoMemory that names %q, got %w", limit, err)
	}
	return nil
}

// overdraw asks for n bytes in each way that allocates, and expects the limit.
func overdraw(world *comm.Comm, n int, limit string) error {
	node, err := world.SplitShared()
	if err != nil {
		return err
	}
	onlyLast := 0
	if world.Rank() == world.Size()-1 {
		onlyLast = n
	}
	_, everyRank := window.Allocate[byte](world, n)
	_, oneRank := window.Allocate[byte](world, onlyLast)
	_, shared := window.AllocateShared[byte](node, n)
	_, private := window.Alloc[byte](world, n)
	return errors.Join(refused(everyRank, limit), refused(oneRank, limit), refused(shared, limit), refused(private, limit), exercise(world))
}

// tebibyte is beyond the machines that run these tests.
const tebibyte = 1 << 40

var greedy = registerMain("greedy", func(world *comm.Comm, _ []string) error {
	since := time.Now()
	err := overdraw(world, tebibyte, " leaves ")
	if world.Rank() == 0 {
		note("refused four times in %v", time.Since(since))
	}
	return err
})

func TestWindowBeyondMemoryIsRefused(t *testing.T) {
	everywhere(t, func(t *testing.T, where placement) {
		must(t, spawn(4, func(world *comm.Comm) error { return overdraw(world, tebibyte, " leaves ") }, where.options()...))
		start(t, greedy.job(where, 4)).succeed()
	})
}

const cgroupBytes = 512 << 20

// memoryCgroup makes a child of this process's memory cgroup, and returns its folder.
func memoryCgroup(t *testing.T) string {
	only(t, "TEST_CGROUP", "the right to make a memory cgroup")
	own, err := os.ReadFile("/proc/self/cgroup")
	must(t, err)
	root, limit := "/sys/fs/cgroup/memory", "memory.limit_in_bytes"
	_, parent, version1 := strings.Cut(string(own), ":memory:")
	if !version1 {
		root, limit = "/sys/fs/cgroup", "memory.max"
		_, parent, _ = strings.Cut(string(own), "0::")
	}
	parent, _, _ = strings.Cut(parent, "\n")
	dir := filepath.Join(root, parent, "rma-"+rand.Text()[:8])
	must(t, os.Mkdir(dir, 0o755))
	t.Cleanup(func() { must(t, os.Remove(dir)) })
	must(t, os.WriteFile(filepath.Join(dir, limit), fmt.Append(nil, cgroupBytes), 0))
	return dir
}

var confined = registerMain("confined", func(world *comm.Comm, _ []string) error {
	const limit = "the cgroup's memory limit"
	if err := overdraw(world, 2*cgroupBytes, limit); err != nil {
		return err
	}
	// Each part fits, and all of them do not. What they took must come back.
	for range 3 {
		_, err := window.Allocate[byte](world, cgroupBytes/2)
		if err := errors.Join(refused(err, limit), world.Barrier()); err != nil {
			return err
		}
	}
	_, err := window.Allocate[byte](world, cgroupBytes/4/world.Size())
	return errors.Join(err, exercise(world))
})

func TestCgroupLimitIsNamed(t *testing.T) {
	for _, where := range []placement{onShm, onTCP} {
		t.Run(where.name, func(t *testing.T) {
			procs := filepath.Join(memoryCgroup(t), "cgroup.procs")
			start(t, wrapped(confined.job(where, 4), `echo $$ >"$PROCS"; exec "$@"`), "PROCS="+procs).succeed()
		})
	}
}

var roomy = registerMain("roomy", func(world *comm.Comm, args []string) error {
	win, err := window.Allocate[byte](world, number(args[0])/world.Size())
	if err != nil {
		return err
	}
	mem := win.Local()
	for at := 0; at < len(mem); at += os.Getpagesize() {
		mem[at] = 1
	}
	return exercise(world)
})

// Windows are not files of /dev/shm, so its size is no limit.
func TestNetnsSmallDevShmIsNoLimit(t *testing.T) {
	only(t, "TEST_NETNS", "root and unshare")
	const script = `exec unshare --mount --propagation private sh -ec 'mount -t tmpfs -o size=64m tmpfs /dev/shm; exec "$@"' sh "$@"`
	start(t, wrapped(roomy.job(onShm, 2, fmt.Sprint(1<<30)), script)).succeed()
}

// Clusters often set ulimit -v to a few times a rank's share of memory.
func TestAddressSpaceLimitLeavesSmallWindows(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector needs terabytes of address space")
	}
	for _, where := range []placement{onShm, onTCP} {
		t.Run(where.name, func(t *testing.T) {
			start(t, wrapped(roomy.job(where, 2, fmt.Sprint(1<<20)), `ulimit -v 16000000; exec "$@"`)).succeed()
		})
	}
}

// exhaustDescriptors leaves this process so many more, until restore is called.
func exhaustDescriptors(spare int) (restore func() error, err error) {
	var was unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &was); err != nil {
		return nil, err
	}
	low := unix.Rlimit{Max: was.Max}
	for ; ; low.Cur++ {
		if _, err := unix.FcntlInt(uintptr(low.Cur), unix.F_GETFD, 0); err != nil {
			if spare--; spare < 0 {
				break
			}
		}
	}
	return func() error { return unix.Setrlimit(unix.RLIMIT_NOFILE, &was) }, unix.Setrlimit(unix.RLIMIT_NOFILE, &low)
}

// startingShort has rank 1 start with few descriptors to spare.
var startingShort = register("starting short", func(args []string) {
	if ownRank == 1 {
		time.Sleep(time.Millisecond) // Go's poller takes its descriptors, or dies
		if _, err := exhaustDescriptors(number(args[0])); err != nil {
			panic(err)
		}
	}
	world, err := comm.Init()
	if err == nil {
		err = errors.Join(exercise(world), world.Close())
	}
	if err != nil {
		sayFailure(err)
		os.Exit(1)
	}
})

func TestTooFewDescriptorsToStart(t *testing.T) {
	for _, where := range []placement{onShm, onTCP} {
		// With none at all the rank cannot reach its launcher, to tell the others.
		for spare, enough := 1, false; !enough && spare < 32; spare++ {
			t.Run(fmt.Sprint(where.name, " ", spare), func(t *testing.T) {
				r := start(t, startingShort.job(where, 3, fmt.Sprint(spare)))
				if enough = r.wait() == nil; enough {
					return
				}
				for _, e := range r.await("failed", 3) {
					if !strings.Contains(e.Text, "ulimit -n") || e.N >= 0 && e.N != 1 {
						t.Errorf("rank %d got %q, want the limit of rank 1", e.Rank, e.Text)
					}
				}
			})
		}
	}
}

// runningShort has rank 1 run out of descriptors before all its links are made.
var runningShort = registerMain("running short", func(world *comm.Comm, _ []string) (err error) {
	restore := func() error { return nil }
	if world.Rank() == 1 {
		restore, err = exhaustDescriptors(0)
	}
	if err = errors.Join(err, world.Barrier()); err != nil {
		return err
	}
	if _, err = window.Allocate[int64](world, 1); err != nil {
		if err := refused(err, "ulimit -n"); err != nil {
			return err
		}
	}
	return errors.Join(restore(), world.Barrier(), exercise(world))
})

func TestJobOutlivesALackOfDescriptors(t *testing.T) {
	for _, where := range []placement{onShm, onTCP} {
		t.Run(where.name, func(t *testing.T) { start(t, runningShort.job(where, 8)).succeed() })
	}
}

// simulated has a job use only the adapters of a fabric.
func simulated(fabric *simnic.Fabric) []comm.Option {
	return []comm.Option{comm.Transport("verbs"), func(o *job.Options) {
		o.OpenVerbs = func(cfg transport.Config) (transport.Transport, error) { return verbs.OpenOn(fabric.Driver(), cfg) }
	}}
}

func TestLockedMemoryLimitIsNamed(t *testing.T) {
	const allowed, limit = 32 << 20, "ulimit -l"
	fabric := simnic.NewFabric(1)
	fabric.LimitLockedMemory(allowed)
	must(t, spawn(3, func(world *comm.Comm) error {
		n := 1
		if world.Rank() == 1 {
			n = allowed + 1
		}
		_, allocated := window.Allocate[byte](world, n)
		_, created := window.Create(world, make([]byte, n))
		_, lent := window.Alloc[byte](world, allowed+1)
		dynamic, err := window.CreateDynamic[byte](world)
		if err != nil {
			return err
		}
		_, attached := dynamic.Attach(make([]byte, allowed+1))
		return errors.Join(refused(allocated, limit), refused(created, limit), refused(lent, limit), refused(attached, limit), exercise(world))
	}, simulated(fabric)...))
	if must(t, fabric.Err()); fabric.Stats().Locked != 0 {
		t.Errorf("%d bytes stay locked", fabric.Stats().Locked)
	}
}
