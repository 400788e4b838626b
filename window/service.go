package window

import (
	"maps"
	"slices"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/internal/memory"
	rmasync "github.com/rma/rma/sync"
	"github.com/rma/rma/transport"
)

// A service is what a rank's windows have in common. The engine's lock guards it.
type service struct {
	engine       *engine.Engine
	stripes      engine.Control
	windows      map[*core]struct{}
	remotes      map[*engine.Peer]*remote
	latest       *engine.Peer // that was looked up
	latestRemote *remote
	// spareSegments are arrays for injection, which may wait while it holds one.
	spareSegments []*segmentBuffer
	// spareValues receive the results of by-value calls.
	spareValues []*[maxValue]byte
	delegated   [1]transport.Segment
}

// A remote is what a rank's windows know in common of one peer.
type remote struct {
	sent     sentLayouts
	received receivedLayouts
	// unsettled is the latest epoch that closed without word from the peer. A
	// one-sided request could overtake its messages, so it waits for that word.
	unsettled struct {
		channel *channel
		sent    uint64
	}
}

func groupOf(c *comm.Comm) *engine.Group { return (*job.Comm)(c).Group() }

func serviceOf(e *engine.Engine) (*service, error) {
	s, err := e.Service(func() (engine.Service, error) {
		stripes, err := e.AllocateControl(memory.SizeOf[rmasync.Stripes]())
		return &service{engine: e, stripes: stripes, windows: map[*core]struct{}{}, remotes: map[*engine.Peer]*remote{}}, err
	})
	if err != nil {
		return nil, err
	}
	return s.(*service), nil
}

func (s *service) remote(p *engine.Peer) *remote {
	if s.latest != p {
		if s.remotes[p] == nil {
			s.remotes[p] = new(remote)
		}
		s.latest, s.latestRemote = p, s.remotes[p]
	}
	return s.latestRemote
}

// Settle ends the access epochs that the program left open.
func (s *service) Settle() {
	s.engine.Lock()
	windows := slices.Collect(maps.Keys(s.windows))
	s.engine.Unlock()
	for _, w := range windows {
		w.abandon()
	}
}

// Fail tells the short paths, which do not ask the engine.
func (s *service) Fail() {
	for w := range s.windows {
		for i := 0; w.ready && i < len(w.nearby); i++ {
			w.nearby[i].duties.Or(mustFail)
		}
	}
}

// Close marks the windows that are left as freed. The engine frees their memory.
func (s *service) Close() (err error) {
	for w := range s.windows {
		w.markFreed()
	}
	s.windows = nil
	return nil
}

// mapPeer maps a peer's memory until the window is freed or the engine closes.
func (w *core) mapPeer(link transport.SharedLink, h transport.Handle, n int, use transport.Use) ([]byte, error) {
	mem, unmap, err := link.Map(h, n, use)
	if err != nil {
		return nil, engine.NoMemory(err)
	}
	if unmap != nil {
		w.keep(w.engine.Keep(mem, unmap))
	}
	return mem, nil
}

func (w *core) keep(b *engine.Block) { w.onFree(func() error { return w.engine.Release(b) }) }

func (w *core) onFree(undo func() error) { w.undo = append(w.undo, undo) }
