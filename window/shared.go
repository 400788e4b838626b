package window

import (
	"fmt"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/transport"
)

// allocateShared is collective. Rank 0 allocates all the parts as one block, and
// each rank gives pages to its own, so that they lie near it.
func (w *core) allocateShared(size int) error {
	g := w.group
	sizes := make([]int, g.Size())
	sizes[g.Rank()] = size
	if err := g.Allgather(memory.Bytes(sizes), engine.Even(memory.SizeOf[int]())); err != nil {
		return err
	}
	starts, total := make([]int, g.Size()), 0
	for rank, size := range sizes {
		if route := w.engine.Routes[g.WorldRank(rank)]; route != stats.Self && route != stats.Shm {
			return fmt.Errorf("%w: rank %d shares no memory with rank %d; take the communicator from SplitShared", ErrRank, rank, g.Rank())
		}
		if w.config.Noncontiguous {
			total = memory.RoundUp(total, memory.PageSize)
		}
		starts[rank], total = total, total+size
	}
	whole, err := w.shareBlock(total)
	if whole == nil {
		w.parts = func(int) []byte { return nil }
		return err
	}
	w.parts = func(rank int) []byte { return whole[starts[rank]:][:sizes[rank]:sizes[rank]] }
	w.local, w.whole = w.parts(g.Rank()), whole
	for rank := len(sizes) - 1; rank >= 0 && w.config.Noncontiguous; rank-- {
		if sizes[rank] > 0 {
			w.whole = w.parts(rank)
		}
	}
	return engine.Populate(w.local)
}

// shareBlock returns nil if there is no block; only rank 0 may know why.
func (w *core) shareBlock(size int) (whole []byte, local error) {
	e, g := w.engine, w.group
	if size == 0 {
		return nil, nil
	}
	handle := make([]transport.Handle, 1)
	if g.Rank() == 0 {
		whole, handle[0], local = w.allocateBlock(size)
	}
	if err := g.Bcast(memory.Bytes(handle), 0); err != nil {
		return nil, err
	}
	if g.Rank() == 0 || handle[0] == 0 {
		return whole, local
	}
	e.Lock()
	link := g.Peer(0).Shared
	e.Unlock()
	return w.mapPeer(link, handle[0], size, transport.Visible)
}

func (w *core) allocateBlock(size int) ([]byte, transport.Handle, error) {
	block, err := w.engine.Allocate(size)
	if err != nil {
		return nil, 0, err
	}
	w.keep(block)
	share := w.engine.Share(block.Mem)
	w.onFree(func() error { return w.engine.Conceal(share) })
	return block.Mem, share.Handle, nil
}
