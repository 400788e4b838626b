// Package bootstrap joins the job that a launcher started, and carries the first
// exchanges between its ranks, before they can reach each other.
package bootstrap

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"github.com/rma/rma/internal/pmi"
	"github.com/rma/rma/internal/pmix"
)

// A Launcher is a rank's link to whatever started it.
type Launcher interface {
	Rank() int
	Size() int
	// Allgather returns every rank's bytes, at most [MaxContribution] each.
	// All ranks call it, and no call overlaps another or Close.
	Allgather(mine []byte) ([][]byte, error)
	// Abort reports that this rank is the cause of the job's failure. Any goroutine
	// may call it. Print the reason first: most launchers kill the job at once.
	Abort(code int)
	// Close reports that this rank leaves in good order. A rank that fails only because
	// a peer did calls it too, so that it is not blamed. It waits for no other rank,
	// and does nothing after Abort or Close.
	Close() error
}

// A *PeerError is wrapped in Allgather's error when the launcher says that a rank has ended.
type PeerError = pmi.PeerError

var process struct {
	sync.Mutex
	joined bool
}

// Join finds the launcher in the environment; without one, the job is a world of one rank.
// Under a launcher a process can join once, and the processes that it then starts are no ranks.
func Join() (Launcher, error) {
	process.Lock()
	defer process.Unlock()
	if process.joined {
		return nil, errors.New("this process has joined its launcher's job before, and can do so only once")
	}
	if !pmi.Offered() && !pmix.Offered() {
		if err := checkAlone(); err != nil {
			return nil, err
		}
		return alone{}, nil
	}
	process.joined = true
	markTaskJoined()
	defer hideLauncher()
	s, err := connect()
	if err != nil {
		return nil, fmt.Errorf("joining the job: %w", err)
	}
	return &job{store: s}, nil
}

func connect() (store, error) {
	if pmi.Offered() {
		return pmi.Connect()
	}
	return connectPMIx()
}

type alone struct{}

func (alone) Rank() int                               { return 0 }
func (alone) Size() int                               { return 1 }
func (alone) Allgather(mine []byte) ([][]byte, error) { return [][]byte{bytes.Clone(mine)}, nil }
func (alone) Abort(int)                               {}
func (alone) Close() error                            { return nil }
