package window

import (
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/transport"
)

// issueWithNIC handles the atomics and notifications of a NICAtomics window.
func (ch *channel) issueWithNIC(o *operation) (err error) {
	w, n := ch.window, ch.target.near
	if o.atomic() && o.size > 0 {
		if err = ch.postAtomics(o); err != nil || !o.notifies {
			return err
		}
		o.size, o.done = 0, completion{}
	}
	if err := ch.finish(&ch.atomics, true); err != nil {
		return err
	}
	switch {
	case n != nil && n.mapped:
		w.engine.Unlock()
		defer w.engine.Lock()
		return w.apply(o, n, n.mem[o.offset:][:o.extent], 0)
	case o.size > 0 && ch.injects(o):
		return ch.inject(o)
	}
	return ch.pack(o)
}

func (ch *channel) postAtomics(o *operation) (err error) {
	s := &ch.atomics
	if err = ch.awaitGrant(); err == nil {
		err = ch.remote.settle()
	}
	if err == nil && s.device == nil {
		s.device, err = ch.peer.NIC()
	}
	if err != nil {
		return err
	}
	memory.StoreRelease(&ch.window.borrows, 1)
	device, at := s.device.(transport.Atomics), 0
	err = ch.peer.Post(func() bool {
		for ; at < o.size; at += 8 {
			var old *uint64
			if o.reads() {
				old = memory.As[uint64](o.result.Mem[at:])
			}
			address, ok := ch.target.address+uint64(o.offset+at), false
			switch {
			case o.kind == stats.CompareAndSwap:
				ok = device.CompareSwap(ch.target.key, address, o.compare, o.swap, old)
			case o.writes():
				ok = device.FetchAdd(ch.target.key, address, word(o.source.Mem[at:][:8]), old)
			default:
				ok = device.FetchAdd(ch.target.key, address, 0, old)
			}
			if s.unticketed, s.unconfirmed = true, true; !ok {
				return false
			}
		}
		return true
	})
	if err != nil {
		return err
	}
	ch.countOneSided(o)
	return ch.track(o, s)
}
