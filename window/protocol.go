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
	// kindLease asks for the [lease] of the region at Offset. kindReturn gives one back,
	// past the gate and outside the numbering.
	kindLease
	kindReturn
	// kindDelegate has the target make a part of the put or get that Op names.
	kindDelegate
	// kindInquire asks for the lock's word, past the gate and outside the numbering.
	kindInquire
)

// flagInline asks for a reply within frames, since it must be unpacked.
const flagInline = engine.FlagUser

// The Op of a reply. Only the first two answer a request.
const (
	replyData = iota
	// A refusal says that Offset is not attached.
	replyRefusal
	// replyLateRefusal is of an operation that expects no reply.
	replyLateRefusal
	// replyLockWord has the word in Offset.
	replyLockWord
	replyLease
	// replyRevoke asks for the return of the lease that starts at Offset.
	replyRevoke
)
