package failuretest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/launch"
	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/verbs"
	"github.com/rma/rma/window"
)

// patience bounds anything that should be prompt, on a busy or emulated machine.
const patience = 90 * time.Second

// A program is what the ranks of a test's job run.
type program string

var programs = map[program]func(args []string){}

func register(name program, run func(args []string)) program {
	programs[name] = run
	return name
}

// registerMain is register for a program that comm.Main runs.
func registerMain(name program, run func(world *comm.Comm, args []string) error) program {
	return register(name, func(args []string) {
		comm.Main(func(world *comm.Comm) error { return run(world, args) })
	})
}

// ownRank is known before the rank has joined, and even if it fails to.
var ownRank = number(os.Getenv("PMI_RANK"))

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "rank" {
		say(event{Kind: "pid", N: os.Getpid()})
		programs[program(os.Args[2])](os.Args[3:])
		return
	}
	// The warning's timer would rescue a waiter whose wake-up was lost.
	if os.Getenv("RMA_STALL_WARNING") == "" {
		_ = os.Setenv("RMA_STALL_WARNING", "0") // the name is valid
	}
	m.Run()
}

// An event is a line that a rank prints for its test.
type event struct {
	Rank int
	Kind string
	Text string
	N    int
	Time time.Time
}

func say(e event) {
	e.Rank, e.Time = ownRank, time.Now()
	_ = json.NewEncoder(os.Stdout).Encode(e) // the test misses the event
}

// sayFailure reports err, with the rank that it blames or else -1.
func sayFailure(err error) {
	e := event{Kind: "failed", Text: fmt.Sprint(err), N: -1}
	if peer, ok := errors.AsType[*comm.PeerError](err); ok && errors.Is(err, comm.ErrPeerFailed) {
		e.N = peer.Rank
	}
	say(e)
}

// A placement says how the ranks of a job reach each other.
type placement struct {
	name, transports string
	nodes            int
}

var (
	onShm      = placement{"shm", "shm", 1}
	onTCP      = placement{"tcp", "tcp", 1}
	onMixed    = placement{"mixed", "shm,tcp", 2}
	onVerbs    = placement{"verbs", "verbs", 1}
	placements = []placement{onShm, onTCP, onMixed, onVerbs}
)

func (p placement) options() []comm.Option {
	return []comm.Option{comm.Transport(p.transports), comm.Nodes(p.nodes)}
}

var verbsMissing = sync.OnceValue(func() error {
	t, err := verbs.Open(transport.Config{Size: 2, OneHost: true, PeerTimeout: time.Second, Counters: new(transport.Counters)})
	if err != nil {
		return err
	}
	return t.Close()
})

func everywhere(t *testing.T, test func(t *testing.T, p placement)) {
	for _, p := range placements {
		t.Run(p.name, func(t *testing.T) {
			if p == onVerbs && verbsMissing() != nil {
				if os.Getenv("TEST_VERBS") == "1" {
					t.Fatal(verbsMissing())
				}
				t.Skipf("needs an RDMA device, as scripts/softroce-vm has: %v", verbsMissing())
			}
			test(t, p)
		})
	}
}

func only(t *testing.T, variable, needs string) {
	if os.Getenv(variable) != "1" {
		t.Skipf("needs %s: set %s=1", needs, variable)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A run is a job in progress, and what it has printed.
type run struct {
	t     *testing.T
	ranks int
	ended chan struct{}
	err   error

	mu      sync.Mutex
	output  bytes.Buffer
	parsed  int
	events  []event
	changed chan struct{}
}

func newRun(t *testing.T, ranks int) *run {
	return &run{t: t, ranks: ranks, ended: make(chan struct{}), changed: make(chan struct{}, 1)}
}

func (p program) job(where placement, ranks int, args ...string) launch.Job {
	self, _ := os.Executable() // launch refuses an empty path
	return launch.Job{
		Path: self, Args: append([]string{"rank", string(p)}, args...), Ranks: ranks, Nodes: where.nodes,
		// The race detector would otherwise hold up each exit for a second.
		Env: []string{"RMA_TRANSPORT=" + where.transports, "GORACE=atexit_sleep_ms=0"},
	}
}

// wrapped has a shell script run each rank, which it finds in "$@".
func wrapped(job launch.Job, script string) launch.Job {
	job.Path, job.Args = "/bin/sh", slices.Concat([]string{"-ec", script, "sh", job.Path}, job.Args)
	return job
}

// start runs job until it ends, or the test does.
func start(t *testing.T, job launch.Job, env ...string) *run {
	r := newRun(t, job.Ranks)
	job.Env, job.Stdout, job.Stderr = append(job.Env, env...), r, r
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	var running conc.WaitGroup
	running.Go(func() {
		defer close(r.ended)
		r.err = launch.Run(ctx, job)
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
		if t.Failed() {
			t.Logf("the job ended with %v, and printed:\n%.6000s", r.err, r.text())
		}
	})
	return r
}

func (r *run) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.output.Write(p)
	for {
		line, _, whole := bytes.Cut(r.output.Bytes()[r.parsed:], []byte("\n"))
		if !whole {
			break
		}
		r.parsed += len(line) + 1
		if e := (event{}); json.Unmarshal(line, &e) == nil {
			r.events = append(r.events, e)
		}
	}
	select {
	case r.changed <- struct{}{}:
	default:
	}
	return len(p), nil
}

func (r *run) text() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	lines := slices.DeleteFunc(strings.Split(r.output.String(), "\n"), func(line string) bool { return strings.Contains(line, `"Kind":"pid"`) })
	return strings.Join(lines, "\n")
}

// said returns the events of one kind so far, by rank.
func (r *run) said(kind string) []event {
	r.mu.Lock()
	defer r.mu.Unlock()
	events := slices.DeleteFunc(slices.Clone(r.events), func(e event) bool { return e.Kind != kind })
	slices.SortStableFunc(events, func(a, b event) int { return a.Rank - b.Rank })
	return events
}

// await returns once there are n events of one kind.
func (r *run) await(kind string, n int) []event {
	r.t.Helper()
	timeout := time.After(patience)
	for over := false; len(r.said(kind)) < n; {
		if over {
			r.t.Fatalf("%d ranks said %q, want %d", len(r.said(kind)), kind, n)
		}
		select {
		case <-r.changed:
		case <-r.ended:
			over = true
		case <-timeout:
			over = true
		}
	}
	return r.said(kind)
}

// pids returns each rank's process.
func (r *run) pids() (pids []int) {
	r.t.Helper()
	for _, e := range r.await("pid", r.ranks) {
		pids = append(pids, e.N)
	}
	return pids
}

func (r *run) wait() error {
	<-r.ended
	return r.err
}

// succeed waits for a job that must end well, and logs its notes.
func (r *run) succeed() {
	r.t.Helper()
	must(r.t, r.wait())
	for _, e := range r.said("note") {
		r.t.Logf("rank %d: %s", e.Rank, e.Text)
	}
}

func note(format string, args ...any) { say(event{Kind: "note", Text: fmt.Sprintf(format, args...)}) }

// spawn is comm.Spawn that turns a hang into a dump of the goroutines.
func spawn(ranks int, f func(world *comm.Comm) error, opts ...comm.Option) error {
	watchdog := time.AfterFunc(patience, func() {
		debug.SetTraceback("all")
		panic("the ranks hang")
	})
	defer watchdog.Stop()
	return comm.Spawn(ranks, f, opts...)
}

// steps runs each step until one fails.
func steps(all ...func() error) error {
	for _, step := range all {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// forever repeats the steps until one fails.
func forever(all ...func() error) error {
	for {
		if err := steps(all...); err != nil {
			return err
		}
	}
}

// exercise checks that the job can make a window, and move data between all ranks.
func exercise(world *comm.Comm) error {
	win, err := window.Allocate[int64](world, 1)
	if err != nil {
		return err
	}
	if err := win.Fence(); err != nil {
		return err
	}
	for target := range world.Size() {
		if err := win.Accumulate([]int64{1}, target, 0, datatype.Sum); err != nil {
			return err
		}
	}
	if err := win.Fence(window.NoSucceed); err != nil {
		return err
	}
	if got := win.Local()[0]; got != int64(world.Size()) {
		return fmt.Errorf("the sum is %d, want %d", got, world.Size())
	}
	return win.Free()
}
