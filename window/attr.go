package window

import (
	"fmt"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/stats"
)

// An Attr qualifies one operation. The zero Attr has no effect.
type Attr struct {
	kind  attrKind
	typ   *datatype.Type
	value int
}

type attrKind uint8

const (
	originTypeAttr attrKind = iota + 1
	targetTypeAttr
	resultTypeAttr
	notifyAttr
	viaAttr
)

// OriginType lays out the slice of a put or accumulate, or the dst of a get. Its
// displacements count from the start of the slice.
func OriginType(t *datatype.Type) Attr { return Attr{kind: originTypeAttr, typ: t} }

// TargetType lays out the target's side. Its displacements count from element disp.
func TargetType(t *datatype.Type) Attr { return Attr{kind: targetTypeAttr, typ: t} }

// ResultType lays out the result of [Win.GetAccumulate].
func ResultType(t *datatype.Type) Attr { return Attr{kind: resultTypeAttr, typ: t} }

// Notify adds 1 to the target's counter slot once the operation, and all this
// rank's earlier puts and accumulates to that target on this window, are visible
// there; for a get, once the data has been read. It needs no flush.
func Notify(slot int) Attr { return Attr{kind: notifyAttr, value: slot} }

// A Path is a way for a put or get to reach memory that is not mapped.
type Path uint8

// The paths.
const (
	// Auto takes the one that the transport's costs favour.
	Auto Path = iota
	// Inject makes a one-sided request for each contiguous segment.
	Inject
	// RemotePack streams packed chunks, which the target unpacks or packs.
	RemotePack
)

func (p Path) String() string {
	return [...]string{"auto", stats.Inject.String(), stats.RemotePack.String(), "unknown"}[min(p, RemotePack+1)]
}

// Via forces a path, where there is a choice. There is none for mapped memory,
// over TCP, or for accumulates.
func Via(p Path) Attr { return Attr{kind: viaAttr, value: int(p)} }

// attributes are the sum of an operation's Attrs.
type attributes struct {
	originType, targetType, resultType *datatype.Type
	slot                               int
	notifies                           bool
	via                                Path
}

func (a *attributes) gather(attrs []Attr) error {
	for _, attr := range attrs {
		switch attr.kind {
		case originTypeAttr:
			a.originType = attr.typ
		case targetTypeAttr:
			a.targetType = attr.typ
		case resultTypeAttr:
			a.resultType = attr.typ
		case notifyAttr:
			if a.notifies {
				return fmt.Errorf("%w: an operation can notify one slot", ErrOp)
			}
			a.slot, a.notifies = attr.value, true
			continue
		case viaAttr:
			if a.via = Path(attr.value); a.via > RemotePack {
				return fmt.Errorf("%w: Via(%d) is no path", ErrOp, attr.value)
			}
			continue
		default:
			continue
		}
		if attr.typ == nil {
			return fmt.Errorf("%w: the type is nil", ErrType)
		}
		if err := attr.typ.Err(); err != nil {
			return err
		}
	}
	return nil
}
