package simnic

import (
	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/nic"
)

type pairState uint8

const (
	unconnected pairState = iota
	connected
	halted
)

// A pair is a queue pair.
type pair struct {
	d               *device
	cfg             nic.QueuePairConfig
	sends, receives *completionQueue
	number          uint32
	state           pairState
	path            nic.Path
	peer            *pair // nil if it was gone at Connect

	posted, freed uint64
	queue         []*work // not yet completed, in order
	started       int     // of queue
	overtaken     []*work // reads and atomics that have started and not run
	unused        []*work
	busy          bool // listed in Fabric.busy
	stalled       bool // for want of a receive

	invisible []invisibleWrite
	arena     []byte // their data
}

// work is a posted request.
type work struct {
	nic.Request
	number uint64
	pieces []nic.Piece
	data   []byte // gathered at Post if inline, and otherwise when it runs
	done   bool
	status nic.Status
}

func (d *device) NewQueuePair(cfg nic.QueuePairConfig) (nic.QueuePair, error) {
	f := d.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if cfg.Depth > maxDepth || cfg.MaxPieces > maxPieces || cfg.Inline > maxInline {
		return nil, unix.EINVAL
	}
	if cfg.Port != 1 || cfg.PKeyIndex != pkeyIndex {
		return nil, f.violation("port %d with pkey index %d can reach nobody", cfg.Port, cfg.PKeyIndex)
	}
	p := &pair{d: d, cfg: cfg, sends: cfg.Sends.(*completionQueue), receives: cfg.Receives.(*completionQueue)}
	// A failure completes every slot at once, so a queue that could overrun is a fault now.
	need := p.sends.promised + cfg.Depth
	if p.sends == p.receives {
		need += d.receiveLimit
	}
	if need > p.sends.capacity {
		return nil, f.violation("a completion queue of %d is fed by %d slots", p.sends.capacity, need)
	}
	p.sends.promised += cfg.Depth
	f.lastPair++
	p.number = f.lastPair
	f.pairs[p.number] = p
	d.pairCount++
	return p, nil
}

func (p *pair) Number() uint32 { return p.number }

func (p *pair) Connect(path nic.Path) error {
	f := p.d.f
	f.mu.Lock()
	defer f.mu.Unlock()
	peer := f.pairs[path.QueuePair]
	switch {
	case p.state != unconnected:
		return f.violation("connecting queue pair %#x twice", p.number)
	case path.MTU > mtu || path.ReadsIn > maxReads || path.ReadsOut > maxReads || path.ReadsOut == 0:
		return f.violation("path %+v is past the device's limits", path)
	case path.Timeout == 0 || path.Retries >= 7:
		return f.violation("path %+v can wait for a dead peer for ever", path)
	case peer != nil && (path.LID != peer.d.lid || path.Global && path.GID != peer.d.gid()):
		return f.violation("path %+v does not lead to LID %d", path, peer.d.lid)
	}
	p.state, p.path, p.peer = connected, path, peer
	if peer != nil && peer.state == connected {
		back := peer.path
		if peer.peer != p || back.MTU != path.MTU || back.SendPSN != path.ReceivePSN || back.ReceivePSN != path.SendPSN ||
			back.ReadsOut > path.ReadsIn || path.ReadsOut > back.ReadsIn {
			return f.violation("paths %+v and %+v disagree", path, back)
		}
	}
	return nil
}

func (p *pair) Post(chain []nic.Request, pieces []nic.Piece) error {
	f := p.d.f
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stats.Posts++
	for _, r := range chain {
		if err := p.enqueue(r, pieces[:r.Pieces]); err != nil {
			return err
		}
		pieces = pieces[r.Pieces:]
	}
	if watched := p.watched(); watched || f.coin() {
		p.run(watched)
	}
	if len(p.queue) > 0 {
		if !p.busy {
			p.busy = true
			f.busy = append(f.busy, p)
		}
		f.run.set()
	}
	return nil
}

// watched reports whether either end may be asleep, and so not polling.
func (p *pair) watched() bool {
	return p.d.armedQueues > 0 || p.peer != nil && p.peer.d.armedQueues > 0
}

func (p *pair) enqueue(r nic.Request, pieces []nic.Piece) error {
	f := p.d.f
	length := 0
	for _, piece := range pieces {
		if piece.Length == 0 {
			return f.violation("a piece of length 0 means 2 GiB")
		}
		length += int(piece.Length)
	}
	inline := r.Flags&nic.Inline != 0
	switch {
	case p.state == unconnected || f.pairs[p.number] != p:
		return f.violation("posting to queue pair %#x, which is not connected", p.number)
	case p.posted-p.freed >= uint64(p.cfg.Depth):
		return f.violation("a send queue of %d is full: only polled completions free slots", p.cfg.Depth)
	case len(pieces) > p.cfg.MaxPieces || length > maxMessage || length != int(r.Length),
		inline && (length > p.cfg.Inline || r.Op.Fetches()),
		r.Op > nic.Read && (length != 8 || len(pieces) != 1):
		return f.violation("request %+v is past the limits of its queue pair", r)
	}
	var w *work
	if last := len(p.unused) - 1; last >= 0 {
		w, p.unused = p.unused[last], p.unused[:last]
	} else {
		w = new(work)
	}
	p.posted++
	*w = work{Request: r, number: p.posted, pieces: append(w.pieces[:0], pieces...), data: w.data[:0]}
	if inline {
		var ok bool
		if w.data, ok = p.gather(w.data, w); !ok {
			return unix.EFAULT
		}
	}
	p.queue = append(p.queue, w)
	f.stats.Requests++
	if r.Flags&nic.Signaled != 0 {
		f.stats.Signaled++
	}
	return nil
}

func (p *pair) Halt() error {
	p.d.f.mu.Lock()
	defer p.d.f.mu.Unlock()
	p.state = halted
	p.run(true)
	return nil
}

func (p *pair) Close() error {
	f := p.d.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pairs[p.number] != p {
		return f.violation("destroying queue pair %#x twice", p.number)
	}
	p.land()
	p.state, p.queue, p.started, p.overtaken = halted, nil, 0, nil
	if p.peer != nil {
		p.peer.land()
	}
	mine := func(e entry) bool { return e.pair == p }
	p.sends.entries.discard(mine)
	p.receives.entries.discard(mine)
	p.sends.promised -= p.cfg.Depth
	delete(f.pairs, p.number)
	p.d.pairCount--
	f.step(true) // a stalled peer now gets no answer
	return nil
}
