package window

import "github.com/rma/rma/internal/engine"

// A window's messages. Port is the window at the target, and Reply the channel at
// the origin. For operations, Offset is where the target's extent starts, Layout is
// one more than the slot of its cached layout or 0 if it is contiguous, Notify is
// one more than the slot to notify after the last part, and Op and Elem are the
// operator and the kind of element.
const (
	kindPut = engine.KindUser + iota
	kindGet
	kindAccumulate
	kindGetAccumulate
	// kindCompareAndSwap carries two words: what to compare, and what to swap in.
	kindCompareAndSwap
	// kindFlush asks for an empty reply.
	kindFlush
	// kindEnter and kindLeave open and end the epoch that Op names.
	kindEnter
	kindLeave
	// kindDefine carries the encoding of Layout, and kindForget drops it.
	kindDefine
	kindForget
	// kindPin asks for the [lease] of Len attached bytes, which lasts until kindUnpin.
	kindPin
	kindUnpin
	// kindDelegate has the target make a part of the put or get that Op names.
	kindDelegate
	// kindInquire asks for the lock's word, past the gate and outside the numbering.
	kindInquire
)

const (
	// flagInline asks for a reply within frames, since it must be unpacked.
	flagInline = engine.FlagUser << iota
	// flagRefused marks a reply that says that Offset is not attached. It stands in
	// for the reply to a request only if flagAnswers is set too.
	flagRefused
	flagAnswers
	// flagLockWord marks the reply to kindInquire, which has the word in Offset.
	flagLockWord
)

// A lease lets an origin reach attached memory one-sidedly.
type lease struct {
	address uint64
	key     uint32
	valid   uint32
}
