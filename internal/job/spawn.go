package job

import (
	"fmt"
	"slices"
	"sync"

	"github.com/rma/rma/internal/bootstrap"
)

// A Meeting stands in for the launcher when ranks are goroutines.
type Meeting struct {
	mu      sync.Mutex
	size    int
	current *round
	cause   error
	culprit int
	failed  chan struct{}
}

type round struct {
	given   [][]byte
	arrived int
	full    chan struct{}
}

// NewMeeting returns a meeting of size ranks.
func NewMeeting(size int) *Meeting { return &Meeting{size: size, failed: make(chan struct{})} }

// Fail records why the job failed, unless a cause is recorded already.
func (m *Meeting) Fail(rank int, cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cause == nil {
		m.cause, m.culprit = fmt.Errorf("rank %d: %w", rank, cause), rank
		close(m.failed)
	}
}

// Err returns the first cause.
func (m *Meeting) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.cause
}

// Launcher returns one rank's view of the meeting.
func (m *Meeting) Launcher(rank int) bootstrap.Launcher { return attendee{m, rank} }

type attendee struct {
	meeting *Meeting
	rank    int
}

func (a attendee) Rank() int      { return a.rank }
func (a attendee) Size() int      { return a.meeting.size }
func (attendee) Close() error     { return nil }
func (a attendee) Abort(code int) { a.meeting.Fail(a.rank, Aborted(code)) }

func (a attendee) Allgather(mine []byte) ([][]byte, error) {
	m := a.meeting
	m.mu.Lock()
	if m.current == nil {
		m.current = &round{given: make([][]byte, m.size), full: make(chan struct{})}
	}
	r := m.current
	r.given[a.rank] = mine
	if r.arrived++; r.arrived == m.size {
		m.current = nil
		close(r.full)
	}
	m.mu.Unlock()
	select {
	case <-r.full:
	case <-m.failed:
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.arrived < m.size {
		return nil, &bootstrap.PeerError{Rank: m.culprit}
	}
	return slices.Clone(r.given), nil
}

// Aborted is the cause that Abort gives.
func Aborted(code int) error { return fmt.Errorf("aborted with code %d", code) }
