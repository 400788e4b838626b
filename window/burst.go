package window

import (
	"math/bits"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
)

// The short path of messages. Once the general path has sent a small operation on a
// channel, and set it batching, those that are small and contiguous need only join
// the open frame. All else, errors included, is left to the general path.

// A call is an operation without its slices and attributes.
type call struct {
	kind         stats.Op
	op           datatype.Op
	target, disp int
}

// batch issues c if it can, and then returns its channel. The source of a
// compare-and-swap is its two words. The engine is not locked.
func (v *view) batch(c call, source, result []byte) *channel {
	w, e := v.core, &v.element
	size := len(result)
	if c.kind == stats.Put || c.kind == stats.Accumulate {
		size = len(source)
	}
	high, offset := bits.Mul64(uint64(c.disp), uint64(e.size))
	if uint(c.target) >= uint(len(w.direct)) || uint(size-1) >= maxBatched || high != 0 || w.direct[c.target] != nil {
		return nil
	}
	credit := engine.NoReply
	if result != nil {
		credit = size
	}
	w.engine.Lock()
	ch := w.targets[c.target].channel
	if ch == nil || !ch.batching || offset < ch.from || offset >= ch.to || offset+uint64(size) > ch.to || ch.gated() || w.engine.Failed() ||
		!w.epoch.Access(c.target).Open() && !w.epoch.Use() || !ch.peer.TryRoom(len(source), credit) {
		w.engine.Unlock()
		return nil
	}
	if !ch.active {
		w.activate(ch)
	}
	h, payload := ch.append(kindPut+engine.Kind(c.kind), len(source))
	if h.Op, h.Elem, h.Offset = uint8(c.op), uint8(e.plain), offset; len(source) == 8 {
		*(*[8]byte)(payload) = [8]byte(source)
	} else if len(source) > 0 {
		pack.Move(payload, source)
	} else {
		h.Len, h.Flags = uint32(size), engine.FlagNoPayload
	}
	if result != nil {
		ch.expect(0, size, credit).into.Mem = result
	}
	if sizes := &ch.packed[c.kind]; !sizes.TryAdd(size) {
		sizes.Add(size)
	}
	ch.peer.Commit()
	w.engine.Unlock()
	return ch
}

// reduces reports whether a contiguous accumulate has what batch takes for granted.
func (e *element) reduces(op datatype.Op, source, result []byte) bool {
	return e.applies(op) && op != datatype.NoOp && (result == nil || len(source) == len(result))
}
