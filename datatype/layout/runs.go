package layout

import (
	"cmp"
	"slices"
)

// A Run is Len contiguous bytes of memory, starting at Offset.
type Run struct{ Offset, Len int }

// Runs fills out with the maximal runs of n from stream offset at on, for a
// node whose first byte is at first. It returns how many it wrote.
func (n *Node) Runs(first, at int, out []Run) int {
	if at >= n.Size || len(out) == 0 {
		return 0
	}
	if n.Shape == Block {
		out[0] = Run{first + at, n.Size - at}
		return 1
	}
	used, _ := n.appendRuns(first, at, out, 0)
	return used
}

// appendRuns continues out[:used], and stops at the first run that does not fit.
func (n *Node) appendRuns(first, at int, out []Run, used int) (_ int, full bool) {
	for i := n.Find(at); i < n.Count; i++ {
		part := n.Part(i)
		skip := max(at-part.Start, 0)
		run := Run{first + part.Offset + skip, part.Size - skip}
		switch {
		case part.Child != nil:
			if used, full = part.Child.appendRuns(first+part.Offset, skip, out, used); full {
				return used, true
			}
		case used > 0 && out[used-1].Offset+out[used-1].Len == run.Offset:
			out[used-1].Len += run.Len
		case used == len(out):
			return used, true
		default:
			out[used] = run
			used++
		}
	}
	return used, false
}

func (n *Node) allRuns() []Run {
	runs := make([]Run, n.Segments)
	return runs[:n.Runs(0, 0, runs)]
}

// Overlaps reports whether n names some byte twice. Where the structure does
// not settle it, it sorts all the runs.
func (n *Node) Overlaps() bool {
	switch {
	case n.Size > n.Hi-n.Lo:
		return true
	case n.Shape == Block:
		return false
	case n.Shape == Strided:
		if core, apart := n.loopsApart(); apart {
			return core != nil && core.Overlaps()
		}
	default:
		if n.partsApart() {
			return n.Child != nil && n.Child.Overlaps() || anyOverlaps(n.Table.Children)
		}
	}
	return intersect(n.allRuns())
}

// loopsApart takes the nest of Strided nodes at n, and returns what it repeats
// and whether each stride clears all that the smaller strides cover.
func (n *Node) loopsApart() (core *Node, apart bool) {
	type loop struct{ count, stride int }
	var loops []loop
	span := 0
	for core = n; core != nil && core.Shape == Strided; core = core.Child {
		loops, span = append(loops, loop{core.Count, max(core.Stride, -core.Stride)}), core.Unit
	}
	if core != nil {
		span = core.Hi - core.Lo
	}
	slices.SortFunc(loops, func(a, b loop) int { return cmp.Compare(a.stride, b.stride) })
	for _, l := range loops {
		if l.stride < span {
			return core, false
		}
		span += (l.count - 1) * l.stride
	}
	return core, true
}

// partsApart reports whether the bounds of n's parts are disjoint.
func (n *Node) partsApart() bool {
	spans := make([]Run, n.Count)
	for i := range spans {
		part := n.Part(i)
		spans[i] = Run{part.Offset, part.Size}
		if c := part.Child; c != nil {
			spans[i] = Run{part.Offset + c.Lo, c.Hi - c.Lo}
		}
	}
	return !intersect(spans)
}

func anyOverlaps(children []*Node) bool {
	seen := map[*Node]bool{nil: true}
	for _, child := range children {
		if !seen[child] && child.Overlaps() {
			return true
		}
		seen[child] = true
	}
	return false
}

// intersect sorts runs, and reports whether two of them share a byte.
func intersect(runs []Run) bool {
	slices.SortFunc(runs, func(a, b Run) int { return cmp.Compare(a.Offset, b.Offset) })
	for i := 1; i < len(runs); i++ {
		if runs[i].Offset < runs[i-1].Offset+runs[i-1].Len {
			return true
		}
	}
	return false
}
