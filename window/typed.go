package window

import (
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
	rmasync "github.com/rma/rma/sync"
)

// The short paths of a put, get or accumulate on a direct target, whose attributes are a
// TargetType and perhaps an OriginType. Checking in general takes longer than moving a short
// column. Each reports whether it has applied the call, and leaves all else, errors included,
// to the general path.

// copyAlike takes a put or get with the same simple type on both sides.
func (v *view) copyAlike(kind stats.Op, mem []byte, target, disp int, attrs *[2]Attr) bool {
	n, layout, at := v.reach(target), attrs[0].typ, disp*v.size
	switch {
	case n == nil, layout == nil, layout != attrs[1].typ, attrs[0].kind+attrs[1].kind != originTypeAttr+targetTypeAttr: // in either order
		return false
	case !v.isOpen(n), uint(disp) > uint(v.maxDisp), at >= len(n.mem), kind == stats.Put && !n.has(mustOrder):
		return false
	}
	dst, src, sizes := memory.Within(n.mem, at, len(n.mem)-at), mem, &n.counters[stats.Put]
	if kind == stats.Get {
		dst, src, sizes = src, dst, &n.counters[stats.Get]
	}
	if !pack.CopyAlike(dst, src, layout) {
		return false
	}
	v.countTyped(sizes, layout)
	return true
}

// applyTyped takes any valid types. An invalid one is empty.
func (v *view) applyTyped(c call, mem []byte, attrs []Attr) bool {
	n, theirs, mine := v.reach(c.target), &attrs[len(attrs)-1], &attrs[0]
	if mine.kind == targetTypeAttr {
		theirs, mine = mine, theirs
	}
	layout, at := theirs.typ, c.disp*v.size
	switch {
	case n == nil, theirs.kind != targetTypeAttr, layout == nil, len(attrs) > 2:
		return false
	case len(attrs) == 2 && (mine.kind != originTypeAttr || mine.typ == nil), !v.isOpen(n), uint(c.disp) > uint(v.maxDisp):
		return false
	}
	size := layout.Size()
	lb, extent := layout.TrueExtent()
	if size == 0 || at > len(n.mem) || at+lb < 0 || at+lb+extent > len(n.mem) {
		return false
	}
	var origin, target pack.Buffer
	origin.Mem, target.Mem, target.Base, target.Type = mem, n.mem, at, layout
	if len(attrs) == 2 {
		origin.Type = mine.typ
		if lb, extent := mine.typ.TrueExtent(); lb < 0 || lb+extent > len(mem) || mine.typ.Signature() != layout.Signature() {
			return false
		}
	} else if v.plain == datatype.Mixed || layout.Kind() != v.plain || size != len(mem) {
		return false
	}
	switch c.kind {
	case stats.Get:
		pack.Transfer(&origin, &target, 0, size, datatype.Replace, v.plain)
	case stats.Put:
		n.markWritten()
		pack.Transfer(&target, &origin, 0, size, datatype.Replace, v.plain)
	default:
		held := rmasync.StripesOf(n.address+uint64(at+lb), extent)
		if size > maxHeld || layout.Kind() != v.plain || !v.applies(c.op) || n.stripes.Lock(held, v.engine, false) != nil {
			return false
		}
		n.markWritten()
		pack.Transfer(&target, &origin, 0, size, c.op, v.plain)
		n.stripes.Unlock(held)
	}
	v.countTyped(&n.counters[c.kind], layout)
	return true
}

// countTyped records a transfer of a layout that is not empty.
func (w *core) countTyped(sizes *stats.Histogram, layout *datatype.Type) {
	if counts := sizes.Shard(); counts != nil && counts.Mine() {
		counts.Add(layout.Size())
	} else {
		sizes.Add(layout.Size())
	}
	if layout.Dense() {
		return
	}
	if counts := w.stats.Segments.Shard(); counts != nil && counts.Mine() {
		counts.AddMany(layout.Segments(), layout.Size())
	} else {
		w.stats.Segments.AddMany(layout.Segments(), layout.Size())
	}
}
