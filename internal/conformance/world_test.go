package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sourcegraph/conc"
	"github.com/sourcegraph/conc/panics"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/window"
)

// A world is what a case gets. Its ranks form a ring, in which each usually
// accesses the one to its right.
type world struct {
	*comm.Comm
	setup
	flavor          flavor
	me, left, right int
	doing           func() string // heads the report of a failure
}

func newWorld(c *comm.Comm, cfg *config, f flavor) *world {
	me, n := c.Rank(), c.Size()
	return &world{Comm: c, setup: setup{cfg, n}, flavor: f, me: me, left: (me + n - 1) % n, right: (me + 1) % n}
}

// on returns the world of another communicator.
func (w *world) on(c *comm.Comm) *world { return newWorld(c, w.config, w.flavor) }

func (w *world) engine() *engine.Engine { return (*job.Comm)(w.Comm).Member().Engine }

func (w *world) step(format string, args ...any) {
	w.doing = func() string { return fmt.Sprintf(format, args...) }
}

func (w *world) barrier() { must(w.Barrier()) }

func (w *world) everyone() []int { return series(w.ranks, func(rank int) int { return rank }) }

// tell and hear order two ranks, and complete no operation.
func (w *world) tell(rank int) { must(comm.Send(w.Comm, []byte{0}, rank, 0)) }
func (w *world) hear(rank int) { got(comm.Recv(w.Comm, []byte{0}, rank, 0)) }

func (w *world) sum(n int) int {
	all := []int{n}
	must(comm.Allreduce(w.Comm, all, datatype.Sum))
	return all[0]
}

// random returns a generator that is the same on every rank.
func (w *world) random(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(*seed, uint64(stream<<16|w.ranks<<8|int(w.flavor))))
}

// thorough reports whether there is time for every combination, rather than a sample.
func (w *world) thorough() bool { return w.ranks <= 3 && !testing.Short() && !raceDetector }

// scaled shrinks a number of repetitions where they are slow.
func (w *world) scaled(n int) int {
	if w.ranks > 3 {
		n /= 4
	}
	if testing.Short() {
		n /= 8
	} else if raceDetector {
		n /= 3
	}
	return max(n, 1)
}

// until polls done, and gives up when the job fails.
func (w *world) until(done func() bool) {
	for !done() {
		must(w.Context().Err())
		time.Sleep(50 * time.Microsecond)
	}
}

// together runs f(0) to f(n-1) at once. The first to fail ends the others' waits.
func (w *world) together(n int, f func(i int)) {
	var routines conc.WaitGroup
	for i := range n {
		routines.Go(func() {
			if err := try(func() { f(i) }); err != nil {
				w.engine().Fail(err)
			}
		})
	}
	routines.Wait()
	must(w.engine().Err())
}

// A flavor is a way to get a window and its memory.
type flavor uint8

const (
	allocated flavor = iota
	shared
	heap // Create over a Go slice
	lent // Create over memory from Alloc
	dynamic
)

var (
	everyFlavor = []flavor{allocated, shared, heap, lent, dynamic}
	// mainFlavors differ in how operations travel; the others travel like allocated.
	mainFlavors = []flavor{allocated, heap, dynamic}
	onlyHeap    = []flavor{heap}
)

func (f flavor) String() string {
	return [...]string{"allocated", "shared", "heap", "lent", "dynamic"}[f]
}

// A win is a window of any flavor. Element i of a rank is at displacement at(rank, i).
type win[T any] struct {
	*window.Win[T]
	world *world
	mem   []T
	bases []int
}

// open is collective, and makes a window of the world's flavor with n zeroed elements.
func open[T any](w *world, n int, opts ...window.Option) *win[T] {
	x := &win[T]{world: w, bases: make([]int, w.ranks)}
	switch w.flavor {
	case allocated:
		x.Win = got(window.Allocate[T](w.Comm, n, opts...))
		x.mem = x.Local()
	case shared:
		x.Win = got(window.AllocateShared[T](w.Comm, n, opts...))
		x.mem = x.Local()
	case heap:
		x.mem = make([]T, n)
		x.Win = got(window.Create(w.Comm, x.mem, opts...))
	case lent:
		x.mem = got(window.Alloc[T](w.Comm, n))
		x.Win = got(window.Create(w.Comm, x.mem, opts...))
	case dynamic:
		x.mem = make([]T, n)
		x.Win = got(window.CreateDynamic[T](w.Comm, opts...))
		x.bases = got(comm.Allgather(w.Comm, []int{got(x.Attach(x.mem))}))
	}
	return x
}

func (x *win[T]) at(rank, i int) int { return x.bases[rank] + i }

// set is collective, and stores values at the start of this rank's memory.
func (x *win[T]) set(values []T) {
	x.world.barrier()
	copy(x.mem, values)
	x.world.barrier()
}

// lockAll runs f under LockAll, and returns when every rank has.
func (x *win[T]) lockAll(f func()) {
	must(x.LockAll())
	f()
	must(x.UnlockAll())
	x.world.barrier()
}

func (x *win[T]) free() {
	must(x.Free())
	if x.world.flavor == lent {
		must(window.Release(x.world.Comm, x.mem))
	}
}

var paths = []window.Path{window.Auto, window.Inject, window.RemotePack}

func series[T any](n int, f func(i int) T) []T {
	s := make([]T, n)
	for i := range s {
		s[i] = f(i)
	}
	return s
}

// numbers returns n values that differ from each other, and from those of other keys.
// Watching it fill its own slice would only slow the race detector.
//
//go:norace
func numbers(n, key int) []int64 {
	s := make([]int64, n)
	for i := range s {
		s[i] = int64(key+1)<<32 + int64(i) + 1
	}
	return s
}

// noise returns n bytes that depend on key, and repeat at no power of two.
func noise(n, key int) []byte {
	const period = 4099
	var source [32]byte
	copy(source[:], memory.BytesOf(&key))
	b := make([]byte, n)
	filled := got(rand.NewChaCha8(source).Read(b[:min(n, period)]))
	for filled < n {
		filled += copy(b[filled:], b[:filled])
	}
	return b
}

// A failure is what the checks below panic with.
type failure struct{ error }

func fail(format string, args ...any) {
	var sites []string
	for depth := 1; ; depth++ {
		_, file, line, ok := runtime.Caller(depth)
		if !ok || filepath.Base(file) == "job_test.go" {
			break
		}
		if strings.HasSuffix(file, "_test.go") && filepath.Base(file) != "world_test.go" {
			sites = append(sites, fmt.Sprintf("%s:%d", filepath.Base(file), line))
		}
	}
	panic(failure{fmt.Errorf("%w (at %s)", fmt.Errorf(format, args...), strings.Join(sites, ", "))})
}

func try(f func()) error {
	recovered := panics.Try(f)
	if recovered == nil {
		return nil
	}
	if f, ok := recovered.Value.(failure); ok {
		return f.error
	}
	return recovered.AsError()
}

func must(err error) {
	if err != nil {
		fail("%w", err)
	}
}

func got[T any](v T, err error) T {
	must(err)
	return v
}

func errorOf[T any](_ T, err error) error { return err }

// refused checks that err matches sentinel, and has each of the phrases.
func refused(err, sentinel error, phrases ...string) {
	if !errors.Is(err, sentinel) {
		fail("got error %v, want %v", err, sentinel)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			fail("error %q does not say %q", err, phrase)
		}
	}
}

func equal[T comparable](have, want T) {
	if have != want {
		fail("got %v, want %v", have, want)
	}
}

func same[T comparable](have, want []T) {
	if len(have) != len(want) {
		fail("got %d elements, want %d", len(have), len(want))
	}
	if bytes.Equal(memory.Bytes(have), memory.Bytes(want)) {
		return
	}
	for i := range want {
		if have[i] != want[i] {
			fail("element %d of %d is %v, want %v", i, len(want), have[i], want[i])
		}
	}
}

// peek reads a word that a peer may be writing, as only a test may.
//
//go:norace
//go:noinline
func peek(word *int64) int64 { return *word }
