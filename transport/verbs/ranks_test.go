package verbs

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/nic"
	"github.com/rma/rma/transport"
)

// A testRank is a transport and its sink.
type testRank struct {
	*endpoint
	counters transport.Counters
	stopped  bool // as by a debugger
	frames   int
	onFrame  func(from int, frame []byte)
	lost     map[int]error
}

func (r *testRank) Receive(from int, frame []byte) {
	if r.frames++; r.onFrame != nil {
		r.onFrame(from, frame)
	}
}
func (r *testRank) Place(int, []byte, int) []byte { panic("verbs has no bulk") }
func (r *testRank) Placed(int)                    { panic("verbs has no bulk") }
func (r *testRank) Signal(int, uint32)            { r.frames++ }
func (r *testRank) Lost(peer int, cause error)    { r.lost[peer] = cause }
func (r *testRank) Wake()                         {}

// A testJob is ranks that one goroutine drives.
type testJob struct {
	testing.TB
	ranks  []*testRank
	pinner runtime.Pinner
}

// newJob starts n ranks, and connects rank 0 to the others.
func newJob(t testing.TB, open opener, n int) *testJob {
	j := &testJob{TB: t}
	t.Cleanup(j.pinner.Unpin)
	var addresses [][]byte
	for i := range n {
		r := &testRank{lost: map[int]error{}}
		opened, err := open(transport.Config{Rank: i, Size: n, OneHost: true, PeerTimeout: 10 * time.Second, Counters: &r.counters})
		must(t, err)
		t.Cleanup(func() { must(t, opened.Close()) })
		r.endpoint = opened.(*endpoint)
		j.ranks, addresses = append(j.ranks, r), append(addresses, r.Address())
	}
	for _, r := range j.ranks {
		must(t, r.Start(addresses, r))
	}
	for i, r := range j.ranks[1:] {
		j.until(func() bool { time.Sleep(time.Microsecond); return j.ranks[0].Link(i+1).Ready() && r.Link(0).Ready() })
	}
	return j
}

// until polls the running ranks until done.
func (j *testJob) until(done func() bool) {
	var deadline time.Time
	for spins := 1; !done(); spins++ {
		for _, r := range j.ranks {
			if !r.stopped && !r.closed {
				r.Poll()
			}
		}
		if spins%1024 != 0 {
			continue
		}
		for _, r := range j.ranks {
			if !r.stopped && !r.closed {
				fds, _ := r.Arm(nil)
				_, _ = unix.Poll(fds, 0) // if interrupted, there is a next time
				r.Disarm(fds)
			}
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(30 * time.Second)
		} else if time.Now().After(deadline) {
			j.Helper()
			j.Fatalf("gave up waiting; rank 0 has lost %v", j.ranks[0].lost)
		}
	}
}

// linger polls for long enough that whatever can happen does.
func (j *testJob) linger() {
	spins := 0
	j.until(func() bool { spins++; return spins > 1100 })
}

// exposed is registered memory.
type exposed struct {
	transport.Region
	mem []byte
}

func (j *testJob) expose(rank, n int) exposed {
	mem := make([]byte, n)
	j.pinner.Pin(&mem[0])
	region, err := j.ranks[rank].Register(mem, true)
	must(j, err)
	return exposed{region, mem}
}

func (x exposed) at(offset int, local []byte) transport.Segment {
	return transport.Segment{Local: local, Remote: nic.Address(x.mem) + uint64(offset)}
}

// start starts all the segments.
func (j *testJob) start(call func(uint32, []transport.Segment) int, x exposed, segments ...transport.Segment) {
	j.until(func() bool {
		segments = segments[call(x.Key(), segments):]
		return len(segments) == 0
	})
}

func (j *testJob) flush(one transport.OneSided, visible bool) {
	var ticket uint64
	j.until(func() (ok bool) { ticket, ok = one.Flush(visible); return ok })
	j.until(func() bool { return one.Done() >= ticket })
}

// send sends n bytes of whatever the buffer holds.
func (j *testJob) send(l transport.Link, n int) {
	j.until(func() bool { return l.Reserve(n) != nil })
	l.Send(n)
}
