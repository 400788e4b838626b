package window

import (
	"github.com/rma/rma/pack"
)

// After this many small operations without a wait, the rest are batched into
// messages. A lone one needs no CPU at the target; a burst shares its cost.
const (
	maxUnbatched = 1
	maxBatched   = 1 << 10
	// maxValue is the largest by-value put that a channel can hold for its device.
	maxValue = 16
	// wakeCost is what a message to a computing rank of this node costs, in ns.
	wakeCost = 20_000
)

// injects chooses the path of an operation that is not empty.
func (ch *channel) injects(o *operation) bool {
	p := ch.peer
	if o.atomic() || o.via == RemotePack || p.OneSided() == nil {
		return false
	}
	if o.byValue && o.writes() && (o.size > maxValue || ch.burst >= maxUnbatched || o.source.Type != nil) {
		return false
	}
	if o.via == Inject {
		return true
	}
	// A one-sided request may first need a round trip that a message would not.
	detour := ch.gated() || ch.remote.isUnsettled() || o.notifies && o.reads()
	if o.size <= maxBatched && (detour || ch.burst >= maxUnbatched) {
		return false
	}
	// A lease is asked for once, so only a small operation need spare itself that.
	if o.size <= maxBatched && ch.leaseOf(o) == nil {
		return false
	}
	costs, size := &p.Limits.Costs, float64(o.size)
	if p.Shared != nil && p.Shared.Distant() {
		costs = &p.Limits.DistantCosts
	}
	mine, theirs := segments(o.source)+segments(o.result)-1, segments(pack.Buffer{Type: o.layout})
	inject := costs.InjectCall + costs.InjectSegment*float64(max(mine, theirs)) + costs.InjectByte*size
	// The target's help takes a message, and is no gain while it has others to serve.
	if o.size >= minShared && ch.answered.Load() == ch.sent && ch.hasHelp(o) {
		inject += costs.PackCall - costs.InjectByte*size/2
	}
	if o.writes() && p.Shared == nil && ch.answered.Load() == ch.sent && !ch.data.unconfirmed {
		inject += costs.InjectSegment // the read that confirms it, which a burst shares
	}
	packed := costs.PackCall + costs.PackSegment*float64(max(mine, theirs)) + costs.PackByte*size
	if detour {
		inject += costs.PackCall
	} else if p.Shared != nil && p.Shared.Busy() {
		packed += wakeCost
	}
	return inject < packed
}

func segments(b pack.Buffer) int {
	if b.Type == nil {
		return 1
	}
	return b.Type.Segments()
}
