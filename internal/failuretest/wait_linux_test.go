package failuretest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

// stopping has rank 1 stop itself, while the others send it more than a link holds.
var stopping = registerMain("stopping", func(world *comm.Comm, _ []string) error {
	const elements = 1 << 20
	win, err := window.Create(world, make([]int64, world.Size()*elements))
	if err != nil {
		return err
	}
	if world.Rank() == 1 {
		say(event{Kind: "stopping"})
		return errors.Join(unix.Kill(unix.Getpid(), unix.SIGSTOP), exercise(world))
	}
	time.Sleep(50 * time.Millisecond)
	err = win.WithLock(window.Shared, 1, func() error { return win.Put(make([]int64, elements), 1, world.Rank()*elements) })
	return errors.Join(err, exercise(world))
})

func TestStoppedRankIsNotDead(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, where placement) {
		t.Parallel()
		const timeout = time.Second
		r := start(t, stopping.job(where, 4), "RMA_PEER_TIMEOUT="+timeout.String())
		r.await("stopping", 1)
		select {
		case <-r.ended:
			t.Fatalf("the job ended with a rank stopped: %v", r.err)
		case <-time.After(3 * timeout):
		}
		must(t, unix.Kill(r.pids()[1], unix.SIGCONT))
		r.succeed()
	})
}

// dozing has rank 0 fill its link to a stopped rank and fall asleep, time and again.
// Only room on the link can wake it.
var dozing = registerMain("dozing", func(world *comm.Comm, _ []string) error {
	const elements = 1 << 17
	win, err := window.Create(world, make([]int64, elements))
	src := make([]int64, elements)
	for round := 0; round < 30 && err == nil; round++ {
		if world.Rank() == 0 {
			err = win.WithLock(window.Shared, 1, func() error { return win.Accumulate(src, 1, 0, datatype.Sum, window.Notify(0)) })
		} else {
			err = errors.Join(unix.Kill(unix.Getpid(), unix.SIGSTOP), win.WaitNotify(world.Context(), 0, 1))
		}
	}
	return err
})

func TestSleepingSenderIsWokenByRoom(t *testing.T) {
	everywhere(t, func(t *testing.T, where placement) {
		r := start(t, dozing.job(where, 2))
		// Unlike its number, this cannot come to mean another process.
		sleeper, err := os.FindProcess(r.pids()[1])
		must(t, err)
		for sleeper.Signal(unix.SIGCONT) == nil {
			time.Sleep(10 * time.Millisecond)
		}
		r.succeed()
	})
}

func processTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now) // this clock always exists
	return time.Duration(now.Nano())
}

// idle has one rank sleep and the others wait for it, and each report how many
// millionths of a core it uses.
var idle = registerMain("idle", func(world *comm.Comm, _ []string) error {
	return block(world, func() {
		go func() {
			time.Sleep(300 * time.Millisecond)
			used, since := processTime(), time.Now()
			time.Sleep(time.Second)
			say(event{Kind: "used", N: int(1e6 * (processTime() - used) / time.Since(since))})
		}()
	}, func(*window.Win[int64]) error {
		time.Sleep(patience)
		return nil
	})
})

func TestIdleJobUsesNoProcessor(t *testing.T) {
	t.Parallel()
	everywhere(t, func(t *testing.T, where placement) {
		t.Parallel()
		total := 0
		for _, e := range start(t, idle.job(where, blockedRanks)).await("used", blockedRanks) {
			if total += e.N; e.N > 100_000 {
				t.Errorf("rank %d uses %d%% of a core", e.Rank, e.N/10_000)
			}
		}
		t.Logf("%d ranks together use %.3f%% of a core", blockedRanks, float64(total)/10_000)
	})
}

// warnings collects what comm.Warnings is given.
type warnings struct {
	mu    sync.Mutex
	lines []string
}

const stallLimit = 100 * time.Millisecond

func (w *warnings) options(where placement) []comm.Option {
	return append(where.options(), comm.StallWarning(stallLimit), comm.Warnings(func(line string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.lines = append(w.lines, line)
	}))
}

// matching returns the lines that have all the phrases.
func (w *warnings) matching(phrases ...string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.lines), func(line string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(line, phrase) })
	})
}

// await reports whether a line with all the phrases comes soon.
func (w *warnings) await(phrases ...string) bool {
	for deadline := time.Now().Add(50 * stallLimit); len(w.matching(phrases...)) == 0; time.Sleep(stallLimit / 10) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func TestStallWarningSaysOnceWhatIsAwaited(t *testing.T) {
	awaited := [][]string{
		{"rank 0: ", "WaitNotify", "slot 0", "window halo"},
		{"rank 2: ", "Lock(Exclusive", "window halo"},
		{"rank 3: ", "Lock(Exclusive", "window halo"},
		{"rank 4: ", "Recv from rank 1"},
		{"rank 5: ", "Barrier", "for rank"},
	}
	everywhere(t, func(t *testing.T, where placement) {
		var w warnings
		err := spawn(blockedRanks, func(world *comm.Comm) error {
			return block(world, func() {
				w.mu.Lock()
				defer w.mu.Unlock()
				// A slow start may have warned too.
				prefix := fmt.Sprintf("rank %d: ", world.Rank())
				w.lines = slices.DeleteFunc(w.lines, func(line string) bool { return strings.HasPrefix(line, prefix) })
			}, func(*window.Win[int64]) error {
				for _, phrases := range awaited {
					w.await(phrases...)
				}
				time.Sleep(3 * stallLimit)
				return errOwn
			})
		}, w.options(where)...)
		if !errors.Is(err, errOwn) {
			t.Fatal(err)
		}
		for _, phrases := range awaited {
			if n := len(w.matching(phrases...)); n != 1 {
				t.Errorf("%d warnings say %q, want 1", n, phrases)
			}
		}
		for _, waiter := range []string{"rank 2", "rank 3"} {
			if len(w.matching(waiter, "held by rank 1")) != 1 {
				t.Errorf("no warning says who holds the lock that %s waits for", waiter)
			}
		}
		t.Log(strings.Join(w.lines, "\n"))
	})
}

// Readers that come and go change the lock's word, but the writer's call is one wait.
func TestStallWarningSpansChangesOfTheLock(t *testing.T) {
	for name, gap := range map[string]time.Duration{"frequent": stallLimit / 20, "rare": 3 * stallLimit / 2} {
		t.Run(name, func(t *testing.T) {
			var w warnings
			must(t, spawn(3, func(world *comm.Comm) error {
				win, err := window.Allocate[int64](world, 1)
				if err != nil {
					return err
				}
				if world.Rank() == 0 {
					err = win.LockAll()
				}
				if err = errors.Join(err, world.Barrier()); err != nil {
					return err
				}
				pause := func() error { time.Sleep(gap); return nil }
				switch world.Rank() {
				case 0:
					_, err = comm.Recv(world, []int{0}, 1, 0)
					return errors.Join(err, win.UnlockAll())
				case 1:
					for since := time.Now(); time.Since(since) < 5*stallLimit && err == nil; {
						err = steps(func() error { return win.LockAll() }, pause, win.UnlockAll, pause)
					}
					return errors.Join(err, comm.Send(world, []int{0}, 0, 0))
				}
				return win.WithLock(window.Exclusive, 0, func() error { return nil })
			}, w.options(onShm)...))
			if lines := w.matching("rank 2: Lock(Exclusive, 0)"); len(lines) != 1 {
				t.Errorf("the warnings are %q, want one", lines)
			}
		})
	}
}
