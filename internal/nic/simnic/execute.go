package simnic

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/rma/rma/internal/nic"
)

// maxInvisible is how many bytes of older writes a queue pair keeps from memory.
const maxInvisible = 256 << 10

// An invisibleWrite has been acknowledged. Its data starts at offset in the arena.
type invisibleWrite struct {
	to     []byte
	offset int
}

// A lateStore is the second half of a device's newest atomic.
type lateStore struct {
	from  *pair
	word  *uint64
	value uint64
}

func (s *lateStore) land() {
	if s.word != nil {
		atomic.StoreUint64(s.word, s.value)
		*s = lateStore{}
	}
}

// land makes everything that the pair has written visible.
func (p *pair) land() {
	if p.peer != nil && p.peer.d.lateStore.from == p {
		p.peer.d.lateStore.land()
	}
	for _, w := range p.invisible {
		copy(w.to, p.arena[w.offset:])
	}
	clear(p.invisible)
	p.invisible, p.arena = p.invisible[:0], p.arena[:0]
}

// run starts the pair's requests. Unless fully, reads and atomics may stay unfinished.
func (p *pair) run(fully bool) {
	f := p.d.f
	for ; p.started < len(p.queue); p.started++ {
		w := p.queue[p.started]
		if w.Flags&nic.Fenced != 0 || len(p.overtaken) >= int(p.path.ReadsOut) {
			p.catchUp()
		}
		if w.Op.Fetches() && f.coin() {
			p.overtaken = append(p.overtaken, w)
		} else if !p.execute(w) {
			break
		}
	}
	if fully || f.coin() {
		p.catchUp()
	}
	// Completions are in order, and none succeeds after a failure.
	n, failed := 0, false
	for ; n < len(p.queue) && p.queue[n].done; n++ {
		w := p.queue[n]
		if failed {
			w.status = nic.Flushed
		}
		failed = w.status != nic.Success
		if failed || w.Flags&nic.Signaled != 0 {
			p.sends.add(entry{Completion: nic.Completion{ID: w.ID, Status: w.status}, pair: p, frees: w.number})
		}
	}
	p.unused = append(p.unused, p.queue[:n]...)
	p.queue, p.started = slices.Delete(p.queue, 0, n), p.started-n
}

func (p *pair) catchUp() {
	for _, w := range p.overtaken {
		p.execute(w)
	}
	p.overtaken = p.overtaken[:0]
}

// execute carries out a request, unless it must wait for a receive buffer.
func (p *pair) execute(w *work) bool {
	f, peer := p.d.f, p.peer
	switch {
	case p.state == halted || p.d.crashed:
		w.status = nic.Flushed
	case peer == nil || peer.state == halted || peer.d.crashed:
		w.status = nic.RetriesExceeded
	case peer.state == unconnected:
		_ = f.violation("a request reached queue pair %#x before it was connected", peer.number)
		w.status = nic.RetriesExceeded
	case (w.Op == nic.Send || w.Op == nic.WriteSignal) && peer.d.receives.len() == 0:
		if !p.stalled {
			f.stats.NotReady++
		}
		if p.stalled = true; p.path.NotReadies == 7 {
			return false
		}
		w.status = nic.NotReady
	default:
		p.stalled = false
		w.status = p.perform(w)
	}
	if w.status != nic.Success {
		p.state = halted
	}
	w.done = true
	return true
}

func (p *pair) perform(w *work) nic.Status {
	if w.Op == nic.Send {
		return p.deliver(w)
	}
	need := nic.RemoteAtomic
	switch w.Op {
	case nic.Write, nic.WriteSignal:
		need = nic.RemoteWrite
	case nic.Read:
		need = nic.RemoteRead
	}
	target := p.peer.d
	remote := target.resolve(w.Key^remoteBit, w.Remote, w.Length, need)
	if w.Length > 0 && remote == nil || need == nic.RemoteAtomic && (w.Remote%8 != 0 || !p.peer.cfg.Atomics) {
		if p.d.f.refusals--; p.d.f.refusals < 0 {
			_ = p.d.f.violation("remote access refused: %+v", w.Request)
		}
		p.peer.state = halted
		target.raise(nic.Fault{QueuePair: p.peer.number, Cause: "local access violation work queue error"})
		return nic.RemoteAccess
	}
	switch need {
	case nic.RemoteWrite:
		return p.write(w, remote)
	case nic.RemoteRead:
		if w.Length > 0 { // an empty read need not touch the bus
			p.land()
		}
		return p.scatter(w, remote)
	}
	p.land()
	target.lateStore.land()
	word := (*uint64)(unsafe.Pointer(&remote[0]))
	old := atomic.LoadUint64(word)
	if w.Op == nic.FetchAdd {
		target.lateStore = lateStore{p, word, old + w.Operand}
	} else if old == w.Operand {
		target.lateStore = lateStore{p, word, w.Swap}
	}
	p.d.f.land.set()
	w.data = binary.NativeEndian.AppendUint64(w.data[:0], old)
	return p.scatter(w, w.data)
}

func (p *pair) write(w *work, remote []byte) nic.Status {
	if len(p.arena) > maxInvisible {
		p.land()
	}
	offset := len(p.arena)
	var ok bool
	if w.Flags&nic.Inline != 0 {
		p.arena = append(p.arena, w.data...)
	} else if p.arena, ok = p.gather(p.arena, w); !ok {
		return nic.LocalProtection
	}
	p.invisible = append(p.invisible, invisibleWrite{remote, offset})
	if w.Op == nic.WriteSignal {
		p.announce(w, p.peer.d.receives.pop())
	} else {
		p.d.f.land.set()
	}
	return nic.Success
}

func (p *pair) deliver(w *work) nic.Status {
	target := p.peer.d
	receive := target.receives.pop()
	buffer := target.resolve(receive.Piece.Key, receive.Piece.Address, receive.Piece.Length, nic.LocalWrite)
	if buffer == nil || len(buffer) < int(w.Length) {
		_ = p.d.f.violation("a send of %d bytes met the receive %+v", w.Length, receive)
		return nic.RemoteInvalid
	}
	if w.Flags&nic.Inline != 0 {
		copy(buffer, w.data)
	} else if _, ok := p.gather(buffer[:0], w); !ok {
		return nic.LocalProtection
	}
	p.announce(w, receive)
	return nic.Success
}

// announce completes a receive at the peer, which shows that earlier writes are visible.
func (p *pair) announce(w *work, receive nic.Receive) {
	p.land()
	p.peer.receives.add(entry{pair: p.peer, Completion: nic.Completion{
		ID: receive.ID, Length: w.Length, Immediate: w.Immediate, IsSignal: w.Op == nic.WriteSignal,
	}})
}

// local returns a piece's memory, or records that its key does not allow it.
func (p *pair) local(piece nic.Piece, need nic.Access) []byte {
	mem := p.d.resolve(piece.Key, piece.Address, piece.Length, need)
	if mem == nil {
		_ = p.d.f.violation("no region gives access %#x to the local piece %+v", need, piece)
	}
	return mem
}

// gather appends a request's local data to data.
func (p *pair) gather(data []byte, w *work) (_ []byte, ok bool) {
	for _, piece := range w.pieces {
		mem := p.local(piece, 0)
		if mem == nil {
			return data, false
		}
		data = append(data, mem...)
	}
	return data, true
}

func (p *pair) scatter(w *work, data []byte) nic.Status {
	for _, piece := range w.pieces {
		mem := p.local(piece, nic.LocalWrite)
		if mem == nil {
			return nic.LocalProtection
		}
		data = data[copy(mem, data):]
	}
	return nic.Success
}
