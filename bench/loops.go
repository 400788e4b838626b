package bench

import (
	"cmp"
	"fmt"
	"time"

	"github.com/rma/rma/window"
)

// A Sync says how a benchmark completes its operations.
type Sync string

// The ways to synchronize. PSCW is Post, Start, Complete and Wait.
const (
	Flush      Sync = "flush"
	FlushLocal Sync = "flush_local"
	Lock       Sync = "lock"
	LockAll    Sync = "lock_all"
	Fence      Sync = "fence"
	PSCW       Sync = "pscw"
)

var syncs = []Sync{Flush, FlushLocal, Lock, LockAll, Fence, PSCW}

// active reports whether the target takes part.
func (s Sync) active() bool { return s == Fence || s == PSCW }

// The loops below are written out, since one more indirect call would show in the
// fastest rows.

// synced returns the loop of op and its synchronization. Where that is active the
// ranks take turns, and the loop needs an even count.
func (p *pair[T]) synced(s Sync, op func() error) loop {
	return func(n int) (time.Duration, error) {
		switch {
		case s == Fence:
			return p.fenced(op, n)
		case s == PSCW:
			return p.posted(op, n, false)
		case p.c.Rank() != origin:
			return 0, nil
		case s == Lock || s == LockAll:
			return p.locked(op, n, s == LockAll)
		}
		return p.flushed(op, n, s == FlushLocal)
	}
}

// flushed is the loop of flushing within one lock. The time includes the unlock, which
// completes what FlushLocal left.
func (p *pair[T]) flushed(op func() error, n int, local bool) (time.Duration, error) {
	if err := p.win.Lock(p.lock, p.peer); err != nil {
		return 0, err
	}
	start := time.Now()
	if err := p.flushing(op, n, local); err != nil {
		return 0, err
	}
	err := p.win.Unlock(p.peer)
	return time.Since(start), err
}

func (p *pair[T]) flushing(op func() error, n int, local bool) error {
	win, peer := p.win, p.peer
	p.issued += n
	for ; local && n > 0; n-- {
		if err := op(); err != nil {
			return err
		}
		if err := win.FlushLocal(peer); err != nil {
			return err
		}
	}
	for range n {
		if err := op(); err != nil {
			return err
		}
		if err := win.Flush(peer); err != nil {
			return err
		}
	}
	return nil
}

func (p *pair[T]) locked(op func() error, n int, all bool) (_ time.Duration, err error) {
	win, kind, peer := p.win, p.lock, p.peer
	p.issued += n
	start := time.Now()
	if all {
		for ; n > 0 && err == nil; n-- {
			if err = win.LockAll(); err == nil {
				if err = op(); err == nil {
					err = win.UnlockAll()
				}
			}
		}
	} else {
		for ; n > 0 && err == nil; n-- {
			if err = win.Lock(kind, peer); err == nil {
				if err = op(); err == nil {
					err = win.Unlock(peer)
				}
			}
		}
	}
	return time.Since(start), err
}

func (p *pair[T]) fenced(op func() error, n int) (time.Duration, error) {
	win, rank := p.win, p.c.Rank()
	p.issued += n / 2
	err := win.Fence()
	start := time.Now()
	for n--; n >= 0 && err == nil; n-- {
		if rank == n&1 {
			err = op()
		}
		if err == nil {
			err = win.Fence()
		}
	}
	elapsed := time.Since(start)
	if err == nil {
		err = win.Fence(window.NoSucceed)
	}
	return elapsed, err
}

// posted is the loop of PSCW. With both, each rank accesses and exposes every time.
func (p *pair[T]) posted(op func() error, n int, both bool) (_ time.Duration, err error) {
	win, rank, peers := p.win, p.c.Rank(), []int{p.peer}
	start := time.Now()
	for n--; n >= 0 && err == nil; n-- {
		exposes := both || rank != n&1
		if exposes {
			err = win.Post(peers)
		}
		if err == nil && (both || !exposes) {
			err = p.access(peers, op)
		}
		if err == nil && exposes {
			err = win.Wait()
		}
	}
	return time.Since(start), err
}

// access runs op between Start and Complete.
func (p *pair[T]) access(peers []int, op func() error) error {
	p.issued++
	if err := p.win.Start(peers); err != nil {
		return err
	}
	if err := op(); err != nil {
		return err
	}
	return p.win.Complete()
}

// notified goes from producer to consumer and back: the data, word that it has
// arrived, and a read of each cache line.
func notified(p *pair[byte], size int) loop {
	win, buf, peer, ctx, rank := p.win, p.buf[:size], p.peer, p.c.Context(), p.c.Rank()
	sent := make([]byte, size)
	newPattern[byte](peer, false, 1).fill(sent)
	want := lineSum(sent)
	return func(n int) (time.Duration, error) {
		p.issued += n
		err := win.LockAll()
		start := time.Now()
		for turn := 0; turn < 2*n && err == nil; turn++ {
			if rank == turn&1 {
				err = win.PutNotify(buf, peer, p.disp, 0)
			} else if err = win.WaitNotify(ctx, 0, 1); err == nil && lineSum(p.base[:size]) != want {
				err = fmt.Errorf("wrong data: notification %d came before its put", turn/2)
			}
		}
		elapsed := time.Since(start)
		if err == nil {
			err = win.UnlockAll()
		}
		return elapsed, err
	}
}

// lineSum reads the first word of each cache line.
func lineSum(mem []byte) (sum uint64) {
	words := asWords(mem)
	for i := uint(0); i < uint(len(words)); i += 8 {
		sum += words[i]
	}
	return sum
}

// contended has the ranks take turns to increment one counter under an exclusive
// lock, so that each increment is a handoff.
func contended(p *pair[int64]) loop {
	win, rank, v := p.win, int64(p.c.Rank()), p.buf[:1]
	return func(n int) (_ time.Duration, err error) {
		p.issued += n
		start := time.Now()
		for n > 0 {
			if err = win.Lock(window.Exclusive, target); err == nil {
				if err = win.Get(v, target, 0); err == nil {
					err = win.Flush(target)
				}
			}
			if err == nil && v[0]&1 == rank {
				v[0]++
				n--
				err = win.Put(v, target, 0)
			}
			if err = cmp.Or(err, win.Unlock(target)); err != nil {
				return 0, err
			}
		}
		err = p.c.Barrier()
		return time.Since(start), err
	}
}

// busyTarget runs l while the target computes for that long, and makes no call.
func busyTarget(rank int, busy time.Duration, l loop) loop {
	return func(n int) (time.Duration, error) {
		if rank == target {
			compute(busy)
			return 0, nil
		}
		compute(busy / 10)
		return l(n)
	}
}

func compute(d time.Duration) {
	for start := time.Now(); time.Since(start) < d; {
	}
}
