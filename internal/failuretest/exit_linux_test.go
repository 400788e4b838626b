package failuretest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/internal/launch"
	"github.com/rma/rma/window"
)

var errOwn = errors.New("the program's own error")

// An ending is a way for a rank to leave early.
type ending struct {
	name   string
	leave  func(world *comm.Comm) error
	cause  string
	status int
}

var endings = []ending{
	{"error", func(*comm.Comm) error { return errOwn }, errOwn.Error(), 1},
	{"panic", func(*comm.Comm) error { panic("a slip") }, "a slip", 1},
	{"Goexit", func(*comm.Comm) error { runtime.Goexit(); return nil }, "Goexit", 1},
	{"Abort", func(world *comm.Comm) error { world.Abort(7); return nil }, "aborted with code 7", 7},
}

const leaver, blockedRanks = 1, 6

// block has one rank take a lock and then call hold, and each of the others wait
// for it in a call of its own. Every rank calls ready just before.
func block(world *comm.Comm, ready func(), hold func(*window.Win[int64]) error) error {
	win, err := window.Allocate[int64](world, 1, window.Name("halo"))
	if err != nil {
		return err
	}
	if world.Rank() == leaver {
		err = errors.Join(win.Lock(window.Exclusive, 0), win.Flush(0))
	}
	if err = errors.Join(err, world.Barrier()); err != nil {
		return err
	}
	ready()
	switch world.Rank() {
	case leaver:
		return hold(win)
	case 0:
		return win.WaitNotify(context.Background(), 0, 1)
	case 2, 3: // on the target's node and off it, where there are two
		return win.WithLock(window.Exclusive, 0, func() error { return win.Flush(0) })
	case 4:
		_, err := comm.Recv(world, make([]int, 1), leaver, 0)
		return err
	}
	return world.Barrier()
}

func (e ending) run(world *comm.Comm) error {
	return block(world, func() {}, func(*window.Win[int64]) error {
		time.Sleep(10 * time.Millisecond)
		return e.leave(world)
	})
}

func TestSpawnReturnsTheFirstCause(t *testing.T) {
	everywhere(t, func(t *testing.T, where placement) {
		for _, e := range endings {
			t.Run(e.name, func(t *testing.T) {
				err := spawn(blockedRanks, func(world *comm.Comm) error {
					err := e.run(world)
					if peer, ok := errors.AsType[*comm.PeerError](err); world.Rank() != leaver {
						if !ok || peer.Rank != leaver || !errors.Is(err, comm.ErrPeerFailed) || world.Context().Err() == nil {
							t.Errorf("rank %d got %v, and its context %v", world.Rank(), err, world.Context().Err())
						}
					}
					return err
				}, where.options()...)
				if text := fmt.Sprint(err); !strings.HasPrefix(text, "rank 1: ") || !strings.Contains(text, e.cause) || errors.Is(err, comm.ErrPeerFailed) {
					t.Errorf("Spawn returned %v, want rank 1 and %q", err, e.cause)
				}
			})
		}
	})
}

// The others wait for a message, and so would never meet the Free.
func TestDeferredFreeDoesNotHoldUpAPanic(t *testing.T) {
	for _, e := range endings[1:] {
		err := spawn(3, func(world *comm.Comm) error {
			win, err := window.Allocate[int64](world, 1)
			if err != nil {
				return err
			}
			defer win.Free() //nolint:errcheck // as programs write it
			if world.Rank() == leaver {
				return e.leave(world)
			}
			return win.WaitNotify(context.Background(), 0, 1)
		})
		if !strings.Contains(fmt.Sprint(err), e.cause) {
			t.Errorf("%s: Spawn returned %v", e.name, err)
		}
	}
}

var leaving = registerMain("leaving", func(world *comm.Comm, args []string) error { return endings[number(args[0])].run(world) })

func TestMainExitsWithTheCause(t *testing.T) {
	everywhere(t, func(t *testing.T, where placement) {
		for i, e := range endings {
			t.Run(e.name, func(t *testing.T) {
				r := start(t, leaving.job(where, blockedRanks, fmt.Sprint(i)))
				if f, ok := errors.AsType[*launch.Failure](r.wait()); !ok || f.Rank != leaver || f.Status != e.status {
					t.Errorf("the launcher says %q, want rank %d and status %d", r.err, leaver, e.status)
				}
				if told := strings.Count(r.text(), "peer failed: rank 1: "); told < blockedRanks-1 || !strings.Contains(r.text(), e.cause) {
					t.Errorf("%d survivors name the rank, want %d and %q", told, blockedRanks-1, e.cause)
				}
			})
		}
	})
}

// leaveEpochsOpen returns with an epoch of every kind open.
func leaveEpochsOpen(world *comm.Comm) error {
	rank, size := world.Rank(), world.Size()
	left, right := (rank+size-1)%size, (rank+1)%size
	for _, open := range []func(*window.Win[int64]) error{
		func(w *window.Win[int64]) error { return w.Fence() },
		func(w *window.Win[int64]) error { return w.LockAll() },
		func(w *window.Win[int64]) error { return w.Lock(window.Exclusive, right) },
		func(w *window.Win[int64]) error { return errors.Join(w.Post([]int{left}), w.Start([]int{right})) },
	} {
		win, err := window.Create(world, make([]int64, 1<<16))
		if err != nil {
			return err
		}
		if err := errors.Join(open(win), win.Put(make([]int64, 1<<15), right, 0), win.Get(make([]int64, 1<<15), right, 1<<15)); err != nil {
			return err
		}
	}
	// Each rank gets this lock only when its holder closes the world.
	win, err := window.Allocate[int64](world, 1)
	if err != nil {
		return err
	}
	return errors.Join(win.Lock(window.Exclusive, 0), win.PutValue(1, 0, 0), win.Flush(0))
}

var untidy = registerMain("untidy", func(world *comm.Comm, _ []string) error { return leaveEpochsOpen(world) })

func TestCloseEndsOpenEpochs(t *testing.T) {
	everywhere(t, func(t *testing.T, where placement) {
		must(t, spawn(4, leaveEpochsOpen, where.options()...))
		start(t, untidy.job(where, 4)).succeed()
	})
}

var busy = registerMain("busy", func(world *comm.Comm, _ []string) error {
	if _, err := window.Allocate[byte](world, 1<<20); err != nil {
		return err
	}
	say(event{Kind: "ready"})
	return forever(func() error { return exercise(world) })
})

// processesWith lists the live processes that have a variable in their environment.
func processesWith(variable string) (found []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		if environment, _ := os.ReadFile(path); bytes.Contains(environment, []byte(variable+"\x00")) {
			found = append(found, filepath.Dir(path))
		}
	}
	return found
}

// namedFiles lists what a process has open or mapped in places where files outlive it.
func namedFiles(pid int, scratch string) (found []string) {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	found = append(strings.Fields(string(maps)), descriptors(pid)...)
	return slices.DeleteFunc(found, func(name string) bool {
		return !strings.HasPrefix(name, "/dev/shm/") && !strings.HasPrefix(name, "/SYSV") && !strings.HasPrefix(name, scratch)
	})
}

func descriptors(pid int) (targets []string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range paths {
		if target, err := os.Readlink(path); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

func TestNothingIsLeftBehind(t *testing.T) {
	command := filepath.Join(t.TempDir(), "rma")
	if out, err := exec.Command("go", "build", "-o", command, "../../cmd/rma").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for name, end := range map[string]func(launcher int, ranks []int) error{
		"Ctrl-C":           func(launcher int, _ []int) error { return unix.Kill(-launcher, unix.SIGINT) },
		"kill -9 a rank":   func(_ int, ranks []int) error { return unix.Kill(ranks[5], unix.SIGKILL) },
		"kill -9 launcher": func(launcher int, _ []int) error { return unix.Kill(launcher, unix.SIGKILL) },
	} {
		t.Run(name, func(t *testing.T) {
			scratch, job := t.TempDir(), busy.job(onMixed, 8)
			r, mark := newRun(t, job.Ranks), "TMPDIR="+scratch
			cmd := exec.CommandContext(t.Context(), command, append([]string{"run", "-n", "8", "--nodes", "2", job.Path}, job.Args...)...)
			cmd.Env, cmd.Stdout, cmd.Stderr = slices.Concat(os.Environ(), job.Env, []string{mark}), r, r
			cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, patience
			// A shell's background job inherits an ignored SIGINT, unless it is caught here.
			signal.Notify(make(chan os.Signal, 1), unix.SIGINT)
			err := cmd.Start()
			signal.Reset(unix.SIGINT)
			must(t, err)
			r.await("ready", job.Ranks)
			if n := len(processesWith(mark)); n <= job.Ranks {
				t.Errorf("only %d processes of the job are seen", n)
			}
			for _, pid := range r.pids() {
				if files := namedFiles(pid, scratch); len(files) > 0 {
					t.Errorf("a rank uses %v", files)
				}
			}
			must(t, end(cmd.Process.Pid, r.pids()))
			if cmd.Wait() == nil {
				t.Error("the launcher reports success")
			}
			for deadline := time.Now().Add(patience); len(processesWith(mark)) > 0; time.Sleep(10 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("%v are left", processesWith(mark))
				}
			}
			if files, err := os.ReadDir(scratch); err != nil || len(files) > 0 {
				t.Errorf("%v are left (%v)", files, err)
			}
		})
	}
}
