package window

import (
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
	rmasync "github.com/rma/rma/sync"
)

// applyTyped is the short path of a put, get or accumulate on a direct target, whose
// attributes are a TargetType and perhaps an OriginType. Checking in general
// takes longer than moving a short column. It reports whether it has applied c, and
// leaves all else, errors included, to the general path.
func (v *view) applyTyped(c call, mem []byte, attrs []Attr) bool {
	n, theirs, mine := v.reach(c.target), &attrs[len(attrs)-1], &attrs[0]
	if mine.kind == targetTypeAttr {
		theirs, mine = mine, theirs
	}
	layout, at := theirs.typ, c.disp*v.size
	switch {
	case n == nil, theirs.kind != targetTypeAttr, layout == nil, len(attrs) > 2, len(attrs) == 2 && mine.kind != originTypeAttr:
		return false
	case !v.isOpen(n), uint(c.disp) > uint(v.maxDisp), at > len(n.mem):
		return false
	}
	var originType *datatype.Type
	if len(attrs) == 2 {
		if originType = mine.typ; originType == nil {
			return false
		}
	}
	if c.kind != stats.Get {
		n.markWritten()
	}
	switch {
	case originType == layout && c.kind == stats.Put && pack.CopyAlike(n.mem[at:], mem, layout):
	case originType == layout && c.kind == stats.Get && pack.CopyAlike(mem, n.mem[at:], layout):
	case !v.transferTyped(c, n, mem, originType, layout):
		return false
	}
	if !layout.Dense() {
		v.stats.Segments.AddMany(layout.Segments(), layout.Size())
	}
	if counts := n.counters[c.kind].Shard(); counts != nil && counts.Mine() {
		counts.Add(layout.Size())
	} else {
		n.counters[c.kind].Add(layout.Size())
	}
	return true
}

// transferTyped checks the types of applyTyped, and moves the data. An invalid type is empty.
func (v *view) transferTyped(c call, n *near, mem []byte, originType, layout *datatype.Type) bool {
	size, at := layout.Size(), c.disp*v.size
	lb, extent := layout.TrueExtent()
	if size == 0 || at+lb < 0 || at+lb+extent > len(n.mem) {
		return false
	}
	if originType == nil {
		if v.plain == datatype.Mixed || layout.Kind() != v.plain || size != len(mem) {
			return false
		}
	} else if lb, extent := originType.TrueExtent(); lb < 0 || lb+extent > len(mem) || originType.Signature() != layout.Signature() {
		return false
	}
	var origin, target pack.Buffer
	origin.Mem, origin.Type, target.Mem, target.Base, target.Type = mem, originType, n.mem, at, layout
	switch c.kind {
	case stats.Get:
		pack.Transfer(&origin, &target, 0, size, datatype.Replace, v.plain)
	case stats.Put:
		pack.Transfer(&target, &origin, 0, size, datatype.Replace, v.plain)
	default:
		held := rmasync.StripesOf(n.address+uint64(at+lb), extent)
		if size > maxHeld || layout.Kind() != v.plain || !v.applies(c.op) || n.stripes.Lock(held, v.engine, false) != nil {
			return false
		}
		pack.Transfer(&target, &origin, 0, size, c.op, v.plain)
		n.stripes.Unlock(held)
	}
	return true
}
