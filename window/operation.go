package window

import (
	"fmt"
	"math/bits"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
	rmasync "github.com/rma/rma/sync"
)

// An operation is one call of any form, checked and reduced to bytes. A side that
// is one run of memory has no type.
type operation struct {
	// The form of the call fills in these. Only the Mem of the buffers is set.
	kind           stats.Op
	op             datatype.Op
	target         int
	source, result pack.Buffer
	compare, swap  uint64
	// byValue says that the buffers are reused as soon as the call returns.
	byValue bool
	// awaited says that the caller will wait for this operation alone.
	awaited bool

	// prepare fills in the rest.
	attributes
	elem   datatype.Kind
	access rmasync.Access
	size   int // of the packed stream
	// The target's side starts at byte offset of its window, and spans extent bytes.
	offset, extent int
	layout         *datatype.Type
	// model, repeated, has the elements of the stream.
	model *datatype.Type
	// deferred says that the checking mode issues it, while its epoch closes.
	deferred bool

	// done is set when it is issued.
	done completion
}

func (o *operation) writes() bool { return o.kind != stats.Get && o.op != datatype.NoOp }
func (o *operation) reads() bool  { return o.kind != stats.Put && o.kind != stats.Accumulate }
func (o *operation) atomic() bool { return o.kind >= stats.Accumulate }

// local returns the origin's side of a put or get.
func (o *operation) local() pack.Buffer {
	if o.kind == stats.Put {
		return o.source
	}
	return o.result
}

// within returns the target's side, given its extent in memory.
func (o *operation) within(span []byte) pack.Buffer { return spanBuffer(span, o.layout) }

// spanBuffer lays t, which may be nil, over exactly its true extent.
func spanBuffer(span []byte, t *datatype.Type) pack.Buffer {
	if t == nil {
		return pack.Buffer{Mem: span}
	}
	lb, _ := t.TrueExtent()
	return pack.Buffer{Mem: span, Base: -lb, Type: t}
}

// prepare checks o, whose target is not NoRank, and works out its sides.
func (w *core) prepare(o *operation, e *element, disp int, attrs []Attr) (err error) {
	if o.access, err = w.epoch.Covering(o.target); err != nil {
		return err
	}
	if o.awaited && !o.byValue && !o.access.Passive() {
		_, err = w.epoch.Passive(o.target)
		return err
	}
	if err := o.gather(attrs); err != nil {
		return err
	}
	t := &w.targets[o.target]
	if o.notifies && uint(o.slot) >= uint(t.slots) {
		return fmt.Errorf("%w: slot %d, where rank %d has %d", ErrRange, o.slot, o.target, t.slots)
	}
	lb := 0
	// Padding travels with the elements, unless an operator must step over it.
	reduces := o.kind == stats.Accumulate || o.kind == stats.GetAccumulate
	if o.originType == nil && o.targetType == nil && o.resultType == nil && (!e.padded || !reduces) {
		err = o.shapePlain(e)
	} else {
		lb, err = o.shapeTyped(e)
	}
	if err != nil {
		return err
	}

	limit := w.limit(t)
	overflow, start := bits.Mul64(uint64(disp), uint64(e.size))
	o.offset = int(start) + lb
	if overflow != 0 || start > maxDisplacement || o.offset < 0 || o.offset > limit || o.extent > limit-o.offset {
		return fmt.Errorf("%w: %d bytes at %d bytes from element %d, where rank %d has %d elements of %d bytes",
			ErrRange, o.extent, lb, disp, o.target, t.size/e.size, e.size)
	}
	if o.atomic() {
		return w.checkOperator(o, t)
	}
	return nil
}

// limit is the end of what an origin may address at t, in bytes.
func (w *core) limit(t *target) int {
	if w.config.Flavor == FlavorDynamic {
		return maxDisplacement
	}
	return t.size
}

// shapePlain is for whole slices and a contiguous target.
func (o *operation) shapePlain(e *element) error {
	o.elem, o.model, o.size = e.plain, e.typ, len(o.result.Mem)
	switch {
	case o.kind == stats.Put || o.kind == stats.Accumulate:
		o.size = len(o.source.Mem)
	case o.kind == stats.GetAccumulate && o.writes() && len(o.source.Mem) != o.size:
		return fmt.Errorf("%w: src has %d elements and result %d", ErrType, len(o.source.Mem)/e.size, o.size/e.size)
	}
	o.extent = o.size
	return nil
}

// A side is a type, or else count elements of the window's.
type side struct {
	typ   *datatype.Type
	count int
}

func (s side) matches(other side, e *element) bool {
	switch {
	case s.typ == other.typ:
		return s.typ != nil || s.count == other.count
	case s.typ == nil:
		return other.matches(s, e)
	case other.typ != nil:
		return s.typ.Signature() == other.typ.Signature()
	}
	n, ok := s.typ.Repeats(e.typ)
	return ok && n == other.count
}

func (s side) describe(e *element) string {
	if s.typ == nil {
		return fmt.Sprintf("%d of %v", s.count, e.typ)
	}
	return s.typ.String()
}

// resolve returns the layout, unless it is one run, and its true bounds.
func (s side) resolve(e *element) (layout *datatype.Type, lb, extent int) {
	if layout = s.typ; layout == nil {
		if layout = e.times(s.count); layout == nil {
			return nil, 0, s.count * e.size
		}
	}
	if layout.Size() == 0 {
		return nil, 0, 0
	}
	if lb, extent = layout.TrueExtent(); layout.Dense() {
		layout = nil
	}
	return layout, lb, extent
}

// lay narrows b to the side's extent.
func (s side) lay(b *pack.Buffer, e *element, name string) error {
	layout, lb, extent := s.resolve(e)
	if lb < 0 || lb > len(b.Mem) || extent > len(b.Mem)-lb {
		return fmt.Errorf("%w: the %s type covers %d bytes from byte %d, and its slice has %d", ErrRange, name, extent, lb, len(b.Mem))
	}
	if b.Mem = b.Mem[lb:][:extent]; layout != nil {
		b.Base, b.Type = -lb, layout
	}
	return nil
}

// shapeTyped matches the sides' signatures, and returns the target's lower bound.
func (o *operation) shapeTyped(e *element) (lb int, err error) {
	a := &o.attributes
	switch {
	case o.kind == stats.CompareAndSwap:
		return 0, fmt.Errorf("%w: CompareAndSwap takes no types", ErrType)
	case a.resultType != nil && o.kind != stats.GetAccumulate:
		return 0, fmt.Errorf("%w: ResultType is for GetAccumulate; this call's slice takes OriginType", ErrType)
	}
	// The leading side is the one that an untyped target follows.
	lead, buffer, name := side{typ: a.originType}, &o.source, "origin"
	if o.kind == stats.Get {
		buffer = &o.result
	} else if o.kind == stats.GetAccumulate && !o.writes() {
		lead.typ, buffer, name = a.resultType, &o.result, "result"
	}
	if lead.typ == nil {
		lead.count = len(buffer.Mem) / e.size
	}
	if err := lead.lay(buffer, e, name); err != nil {
		return 0, err
	}
	if o.kind == stats.GetAccumulate && o.writes() {
		result := side{a.resultType, len(o.result.Mem) / e.size}
		if !lead.matches(result, e) {
			return 0, fmt.Errorf("%w: the origin is %s, and the result %s", ErrType, lead.describe(e), result.describe(e))
		}
		if err := result.lay(&o.result, e, "result"); err != nil {
			return 0, err
		}
	}

	target := side{a.targetType, lead.count}
	if a.targetType == nil && lead.typ != nil {
		target.count = lead.typ.Size() / e.typ.Size()
	}
	if !lead.matches(target, e) {
		return 0, fmt.Errorf("%w: the %s is %s, and the target %s", ErrType, name, lead.describe(e), target.describe(e))
	}
	o.layout, lb, o.extent = target.resolve(e)
	if o.model = a.targetType; o.model != nil {
		o.size = o.model.Size()
	} else {
		o.model, o.size = e.typ, target.count*e.typ.Size()
	}
	o.elem = o.model.Kind()
	return lb, nil
}

func (w *core) checkOperator(o *operation, t *target) error {
	if o.kind == stats.CompareAndSwap {
		if o.size != o.elem.Size() || !swappable(o.elem) {
			return fmt.Errorf("%w: CompareAndSwap needs a scalar of up to 8 bytes", ErrType)
		}
	} else if err := o.op.Check(o.elem); err != nil && (o.size > 0 || o.elem != datatype.Mixed) {
		return err
	}
	if !w.config.integerAtomics || o.size == 0 {
		return nil
	}
	integer := o.elem == datatype.KindInt64 || o.elem == datatype.KindUint64
	allowed := o.kind == stats.CompareAndSwap || o.op == datatype.Sum || o.op == datatype.NoOp
	contiguous := o.layout == nil && o.source.Type == nil && o.result.Type == nil
	if !integer || !allowed || !contiguous || (t.address+uint64(o.offset))%8 != 0 {
		return fmt.Errorf("%w: with NICAtomics, only Sum, NoOp and CompareAndSwap on aligned, contiguous 8-byte integers", ErrOp)
	}
	return nil
}

func swappable(k datatype.Kind) bool {
	return k != datatype.Mixed && k == k.Value() && k.Size() > 0 && k.Size() <= 8
}

// A completion is what must happen before an issued operation is locally complete.
// The zero completion has happened.
type completion struct {
	channel *channel
	answer  uint64
	stream  *stream
	ticket  uint64
	held    *heldOperation // by the checking mode
}

// start checks and issues an operation of any form.
func (w *core) start(o *operation, e *element, disp int, attrs []Attr) error {
	if uint(o.target) >= uint(len(w.targets)) {
		return w.checkRank(o.target)
	}
	if err := w.prepare(o, e, disp, attrs); err != nil {
		return err
	}
	if o.access == rmasync.Fenced {
		w.epoch.Use()
	}
	if w.checker != nil {
		return w.checker.hold(o)
	}
	return w.issue(o)
}

func (w *core) issue(o *operation) error {
	if o.layout != nil {
		w.stats.Segments.AddMany(o.layout.Segments(), o.size)
	}
	n := w.targets[o.target].near
	switch {
	case w.config.NICAtomics && (o.atomic() || o.notifies):
	case n != nil && n.mapped:
		return w.apply(o, n, n.mem[o.offset:][:o.extent], n.address+uint64(o.offset))
	case n == w.self:
		return w.applyAttached(o)
	}
	w.engine.Lock()
	err := w.send(o)
	w.engine.Unlock()
	return err
}
