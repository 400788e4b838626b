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
	w, e := v.core, &v.element
	n, theirs, mine := w.reach(c.target), &attrs[len(attrs)-1], &attrs[0]
	if mine.kind == targetTypeAttr {
		theirs, mine = mine, theirs
	}
	if theirs.kind != targetTypeAttr || !usable(theirs.typ) || len(attrs) > 2 || n == nil || !w.isOpen(n) || uint(c.disp) > uint(e.maxDisp) {
		return false
	}
	layout, size := theirs.typ, theirs.typ.Size()
	lb, extent := layout.TrueExtent()
	start := c.disp*e.size + lb
	if start < 0 || start > len(n.mem) || extent > len(n.mem)-start {
		return false
	}
	var origin, target pack.Buffer
	origin.Mem, target.Mem, target.Base, target.Type = mem, n.mem, start-lb, layout
	if len(attrs) == 2 {
		origin.Type = mine.typ
		if mine.kind != originTypeAttr || origin.Type != layout && (!usable(origin.Type) || origin.Type.Signature() != layout.Signature()) {
			return false
		}
		if lb, extent := origin.Type.TrueExtent(); lb < 0 || lb > len(mem) || extent > len(mem)-lb {
			return false
		}
	} else if e.plain == datatype.Mixed || layout.Kind() != e.plain || size != len(mem) {
		return false
	}

	switch c.kind {
	case stats.Get:
		pack.Transfer(&origin, &target, 0, size, datatype.Replace, e.plain)
	case stats.Put:
		n.markWritten()
		pack.Transfer(&target, &origin, 0, size, datatype.Replace, e.plain)
	default:
		held := rmasync.StripesOf(n.address+uint64(start), extent)
		if size > maxHeld || layout.Kind() != e.plain || !e.applies(c.op) || n.stripes.Lock(held, w.engine, false) != nil {
			return false
		}
		n.markWritten()
		pack.Transfer(&target, &origin, 0, size, c.op, e.plain)
		n.stripes.Unlock(held)
	}
	if !layout.Dense() {
		w.stats.Segments.AddMany(layout.Segments(), size)
	}
	if counts := n.counters[c.kind].Shard(); counts != nil && counts.Mine() {
		counts.Add(size)
	} else {
		n.counters[c.kind].Add(size)
	}
	return true
}

func usable(t *datatype.Type) bool { return t != nil && t.Err() == nil && t.Size() > 0 }
