package window

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
)

// A site is the innermost frames of a call's stack.
type site [16]uintptr

func callSite() (s site) {
	runtime.Callers(3, s[:])
	return s
}

// String names the call and where the program made it. A closure that was inlined takes the
// name of the program's package, so frames are told apart by their files.
func (h *heldOperation) String() string {
	frames := runtime.CallersFrames(h.site[:])
	frame, more := frames.Next()
	call, ours := "an operation", path.Dir(frame.File)
	for more && path.Dir(frame.File) == ours && !strings.HasSuffix(frame.File, "_test.go") {
		call = frame.Function[strings.LastIndexByte(frame.Function, '.')+1:]
		frame, more = frames.Next()
	}
	return fmt.Sprintf("%s at %s:%d", call, frame.File, frame.Line)
}

func (h *heldOperation) checkOverlap() error {
	if h.writes() && h.layout != nil && h.layout.Overlaps() || h.result.Type != nil && h.result.Type.Overlaps() {
		return fmt.Errorf("%w: %v writes through a layout that overlaps itself", ErrCheck, h)
	}
	return nil
}

func (h *heldOperation) checkSource() error {
	if h.sourceWas == nil || !h.writes() || h.kind == stats.CompareAndSwap {
		return nil
	}
	now := make([]byte, h.size)
	if h.source.Pack(now, 0); !bytes.Equal(now, h.sourceWas) {
		return fmt.Errorf("%w: the source of %v was changed before the operation completed", ErrCheck, h)
	}
	return nil
}

// checkConflict refuses h if MPI leaves its outcome undefined beside an earlier,
// incomplete operation on the same target. See MPI-3.1 §11.7.
func (h *heldOperation) checkConflict(earlier *heldOperation, rule AccumulateRule) error {
	if h.offset >= earlier.offset+earlier.extent || earlier.offset >= h.offset+h.extent ||
		earlier.announced || !h.writes() && !earlier.writes() || h.atomicWith(earlier, rule) {
		return nil
	}
	mine, theirs := h.targetRuns(), earlier.targetRuns()
	for len(mine) > 0 && len(theirs) > 0 {
		switch a, b := mine[0], theirs[0]; {
		case a.Offset+a.Len <= b.Offset:
			mine = mine[1:]
		case b.Offset+b.Len <= a.Offset:
			theirs = theirs[1:]
		default:
			return fmt.Errorf("%w: %v conflicts with %v at byte %d of rank %d, with no flush between them",
				ErrCheck, h, earlier, max(a.Offset, b.Offset), h.target)
		}
	}
	return nil
}

func (h *heldOperation) atomicWith(other *heldOperation, rule AccumulateRule) bool {
	if !h.atomic() || !other.atomic() {
		return false
	}
	return rule == AnyOps || h.op == other.op || rule == SameOpNoOp && (h.op == datatype.NoOp || other.op == datatype.NoOp)
}

func (h *heldOperation) targetRuns() []pack.Run {
	switch {
	case h.runs != nil || h.size == 0:
	case h.layout == nil:
		h.runs = []pack.Run{{Offset: h.offset, Len: h.size}}
	default:
		h.runs = make([]pack.Run, h.layout.Segments())
		h.runs = h.runs[:pack.Runs(h.layout, 0, h.runs)]
		lb, _ := h.layout.TrueExtent()
		for i := range h.runs {
			h.runs[i].Offset += h.offset - lb
		}
		slices.SortFunc(h.runs, func(a, b pack.Run) int { return cmp.Compare(a.Offset, b.Offset) })
	}
	return h.runs
}
