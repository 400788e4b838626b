package transporttest

import (
	"crypto/rand"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/transport"
)

// A job drives all its ranks from the test's goroutine, which is possible because
// no method waits for a peer.
type job struct {
	*testing.T
	open   func(transport.Config) (transport.Transport, error)
	ranks  []*rank
	steps  int
	pinner runtime.Pinner
}

// A rank is a transport and its sink.
type rank struct {
	transport.Transport
	job      *job
	id       int
	counters transport.Counters
	running  bool // started, and not closed
	closed   bool

	wakePipe [2]int
	fds      []unix.PollFd // the pipe, then what Arm appended
	inside   bool          // Poll or Disarm
	calls    int           // of the sink
	inboxes  []inbox       // by sender
	// onFrame, if set, takes the frames of Receive in place of the inbox.
	onFrame func(from int, frame []byte)
	regions []transport.Region
}

func newJob(t *testing.T, open func(transport.Config) (transport.Transport, error)) *job {
	startWatchdog(t)
	j := &job{T: t, open: open}
	t.Cleanup(j.close)
	return j
}

func (j *job) close() {
	for _, r := range j.ranks {
		r.close()
	}
	j.ranks = nil
	j.pinner.Unpin()
}

// create replaces the job's ranks with n that have not started.
func (j *job) create(n int, adjust ...func(*transport.Config)) []*rank {
	j.close()
	var secret [32]byte
	_, _ = rand.Read(secret[:]) // never fails
	for id := range n {
		r := &rank{job: j, id: id, inboxes: make([]inbox, n)}
		cfg := transport.Config{Rank: id, Size: n, Secret: secret, OneHost: true, PeerTimeout: patience / 2, Counters: &r.counters}
		for _, f := range adjust {
			f(&cfg)
		}
		var err error
		r.Transport, err = j.open(cfg)
		must(j.T, err)
		must(j.T, unix.Pipe(r.wakePipe[:]))
		j.ranks = append(j.ranks, r)
		for _, fd := range r.wakePipe {
			must(j.T, unix.SetNonblock(fd, true))
		}
	}
	return j.ranks
}

func (j *job) addresses() (all [][]byte) {
	for _, r := range j.ranks {
		all = append(all, slices.Clone(r.Address()))
	}
	return all
}

func (r *rank) start(addresses [][]byte) {
	must(r.job.T, r.Start(addresses, r))
	r.running = true
}

// started gives n ranks with no links.
func (j *job) started(n int, adjust ...func(*transport.Config)) []*rank {
	j.create(n, adjust...)
	for _, r := range j.ranks {
		r.start(j.addresses())
	}
	return j.ranks
}

// connected gives n ranks that all dialled each other at once.
func (j *job) connected(n int) []*rank {
	j.Helper()
	var links []transport.Link
	for _, r := range j.started(n) {
		for _, peer := range r.peers() {
			links = append(links, r.to(peer))
		}
	}
	for _, l := range links {
		j.until("a link to be ready", l.Ready)
	}
	return j.ranks
}

func (j *job) pair() (a, b *rank) {
	j.Helper()
	ranks := j.connected(2)
	return ranks[0], ranks[1]
}

func (r *rank) to(peer *rank) transport.Link { return r.Link(peer.id) }

func (r *rank) peers() []*rank { return slices.Delete(slices.Clone(r.job.ranks), r.id, r.id+1) }

func (r *rank) close() {
	if r.closed {
		return
	}
	r.closed, r.running = true, false
	for _, peer := range r.job.ranks {
		peer.inboxes[r.id].mayBeLost = true
	}
	check := func(err error) {
		if err != nil {
			r.job.Errorf("closing rank %d: %v", r.id, err)
		}
	}
	for _, region := range r.regions {
		check(region.Close())
	}
	check(r.Close())
	for _, fd := range r.wakePipe {
		check(unix.Close(fd))
	}
}

func (r *rank) poll() bool {
	calls := r.calls
	r.inside = true
	active := r.Poll()
	r.inside = false
	if !active && r.calls != calls {
		r.job.Errorf("rank %d: Poll called the sink, but reported no activity", r.id)
	}
	return active
}

func (r *rank) Wake() {
	_, _ = unix.Write(r.wakePipe[1], []byte{0}) // a full pipe wakes as well
}

// arm forgets earlier calls of Wake: work that they announced is for Arm to report.
func (r *rank) arm() (maySleep bool) {
	var drained [256]byte
	for n := len(drained); n == len(drained); {
		n, _ = unix.Read(r.wakePipe[0], drained[:])
	}
	pipe := unix.PollFd{Fd: int32(r.wakePipe[0]), Events: unix.POLLIN}
	r.fds, maySleep = r.Arm(append(r.fds[:0], pipe))
	if len(r.fds) == 0 || r.fds[0] != pipe {
		r.job.Errorf("rank %d: Arm did not keep the descriptors that it was given", r.id)
	}
	return maySleep
}

// woken sleeps for at most limit, and reports whether the transport ended the sleep.
func (r *rank) woken(limit time.Duration) bool {
	for {
		if n, err := unix.Poll(r.fds, int(limit.Milliseconds())); err != unix.EINTR {
			return n > 0
		}
	}
}

func (r *rank) disarm() {
	r.inside = true
	r.Disarm(r.fds[1:])
	r.inside = false
}

// step polls every running rank but one, which may be nil. Now and then it gives
// them their Arm and Disarm, and the processor to goroutines and devices.
func (j *job) step(except *rank) {
	j.steps++
	rare, active := j.steps%64 == 0, false
	for _, r := range j.ranks {
		if !r.running || r == except {
			continue
		}
		if r.poll() {
			active = true
		}
		if rare {
			r.arm()
			r.woken(0)
			r.disarm()
		}
	}
	if rare && !active {
		time.Sleep(time.Microsecond)
	}
}

// repeat calls work until done, and ends the test if that takes too long or it has failed.
func (j *job) repeat(what string, done func() bool, work func()) {
	if done() {
		return
	}
	for deadline := time.Now().Add(patience); ; {
		if work(); done() {
			return
		}
		if j.Failed() || time.Now().After(deadline) {
			j.Helper()
			j.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (j *job) until(what string, done func() bool) {
	j.repeat(what, done, func() { j.step(nil) })
}

// linger runs the job for long enough that what should not happen would.
func (j *job) linger(except *rank) {
	for range 3 * 64 {
		j.step(except)
	}
}

// retry runs the job, and asks done again only when r's Poll reports activity.
// r is never armed.
func (r *rank) retry(what string, done func() bool) {
	active := true
	r.job.repeat(what, func() bool { return active && done() }, func() {
		r.job.step(r)
		active = r.poll()
	})
}

// sleepUntil has r wait as an engine does. The other ranks run only while it
// sleeps. cause, unless nil, is called in its first sleep.
func (r *rank) sleepUntil(what string, cause func(), done func() bool) {
	j := r.job
	j.Helper()
	j.repeat(what, done, func() {
		if r.poll() {
			return
		}
		if r.arm() && !r.woken(0) {
			if cause != nil {
				cause()
				cause = nil
			}
			j.repeat("a wake-up for "+what, func() bool { return r.woken(0) }, func() { j.step(r) })
		}
		r.disarm()
	})
}
