package window

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	rmasync "github.com/rma/rma/sync"
	"github.com/rma/rma/transport"
)

// A Win is a window whose displacements count elements of T.
type Win[T any] struct{ view }

// A view is a Win without its type parameter. The work is done in its methods: those of
// a generic type are compiled in the caller's package, where little of this module inlines.
type view struct {
	*core
	element
}

// An element describes the T of a Win.
type element struct {
	typ  *datatype.Type
	size int
	// maxDisp is beyond any window's end, and small enough to multiply by size.
	maxDisp int
	// maxFarDisp is the same for dynamic windows.
	maxFarDisp uint
	// plain is the kind of T's elements if they fill it, and otherwise Mixed.
	plain  datatype.Kind
	padded bool
	// The short path takes the operators that have a bit here, and CompareAndSwap if
	// scalar is set.
	operators uint64
	scalar    bool
	word      wordKind
	// array is the latest type of several padded elements.
	array atomic.Pointer[datatype.Type]
}

// A wordKind says how to add elements that are one real number of 8 bytes.
type wordKind uint8

const (
	notWord wordKind = iota
	integerWord
	floatWord
)

var wordKinds = [datatype.NumKinds]wordKind{datatype.KindInt64: integerWord, datatype.KindUint64: integerWord, datatype.KindFloat64: floatWord}

func (e *element) init(typ *datatype.Type, size int, cfg *config) error {
	if err := typ.Err(); err != nil {
		return err
	}
	if typ.Size() == 0 {
		return fmt.Errorf("%w: the element type has no bytes", ErrType)
	}
	e.typ, e.size, e.maxDisp, e.padded = typ, size, maxBytes/size, typ.Size() != size
	if e.maxFarDisp = maxDisplacement / uint(size); e.padded {
		return nil
	}
	e.plain = typ.Kind()
	if !cfg.integerAtomics {
		e.operators, e.scalar = operatorsByKind[e.plain], swappable(e.plain) && e.plain.Size() == size
	}
	if e.scalar {
		e.word = wordKinds[e.plain]
	}
	return nil
}

var operatorsByKind = func() (table [datatype.NumKinds]uint64) {
	for kind := range table {
		for op := datatype.Sum; op <= datatype.NoOp; op++ {
			if op.Check(datatype.Kind(kind)) == nil {
				table[kind] |= 1 << op
			}
		}
	}
	return table
}()

// times returns the layout of n elements, or nil if they have no padding.
func (e *element) times(n int) *datatype.Type {
	if !e.padded {
		return nil
	}
	if n == 1 {
		return e.typ
	}
	array := e.array.Load()
	if array == nil || array.Size() != n*e.typ.Size() {
		array = datatype.Contiguous(n, e.typ)
		e.array.Store(array)
	}
	return array
}

// A core is a window apart from its element type. All views share it.
type core struct {
	// direct has the targets whose operations are plain loads and stores.
	direct []*near
	// lockable is nearby if that is every rank and the window has locks, and otherwise nil.
	lockable []*near
	epoch    rmasync.Epoch
	engine   *engine.Engine

	targets []target
	nearby  []*near         // this rank among them
	locks   []*rmasync.Lock // of nearby
	self    *near
	// allDirect says that no operation is ever left incomplete.
	allDirect bool
	calls     atomic.Uint32 // on a watched target; a lost count is harmless
	// borrows is set once an operation of this epoch keeps a slice past its call.
	borrows atomic.Uint32
	// anyFar says that some target's control words cannot be mapped.
	anyFar bool

	comm    *comm.Comm
	group   *engine.Group
	service *service
	stats   *stats.Window
	config  config
	subject string
	serial  uint64 // the same on every rank
	port    uint16
	freed   atomic.Bool
	// undo releases what the window holds, last first.
	undo []func() error

	local []byte
	// whole is what SharedQuery(NoRank) returns, and parts what each rank has of it.
	whole         []byte
	parts         func(rank int) []byte
	notifications engine.Counters
	checker       *checker

	// Guarded by the engine's lock.
	gate     rmasync.Gate
	channels []*channel
	active   []*channel // used in the open epoch
	regions  regionTable
	lastLock *channel // to the latest far target of Lock
	ready    bool     // for messages

	// Guarded by the epoch's transitions.
	started   []int
	posted    []int
	completes uint64 // expected so far

	queuesMu sync.Mutex
	queues   map[int]*sync.Mutex // of WithLock, by target
}

// A target is what every rank knows of every other. With its entries in direct,
// the epoch and the control words, it stays within 64 bytes.
type target struct {
	near    *near    // nil unless its control words are mapped
	channel *channel // made on first use
	size    int
	address uint64
	key     uint32
	port    uint16
	slots   uint16
}

// A near is a target on this node.
type near struct {
	mem      []byte
	counters *stats.Traffic
	access   rmasync.Probe
	stripes  *rmasync.Stripes
	address  uint64
	holder   uint32 // how this rank signs a stripe
	control  rmasync.Control
	link     transport.SharedLink // nil for this rank
	// A word lies in mem if it starts before byte wordsToGet. wordsToPut is 0 until
	// duties has the barrier, and then the same.
	wordsToGet uint64
	wordsToPut atomic.Uint64
	// alignedWords counts the words of mem, or is 0 if they can straddle stripes.
	alignedWords uint
	// Words try these ways to their counters first.
	wordPuts, wordGets stats.Shortcut
	duties             atomic.Uint32
	rank               int
	mapped             bool   // mem is the target's memory
	starts             uint64 // epochs that this rank has started on it
}

// The duties of a flush of a direct target. None is ever lifted.
const (
	// mustOrder says that this rank has stored through mem.
	mustOrder = 1 << iota
	// mustAssist says that the target is the rank itself, and that peers send it messages.
	mustAssist
	// mustFail says that the job has failed.
	mustFail
)

func (n *near) has(duty uint32) bool { return n.duties.Load()&duty != 0 }

// nudge follows an update of one of n's control words.
func (w *core) nudge(n *near) {
	if n.link != nil {
		n.link.Nudge()
	} else {
		w.engine.Nudge()
	}
}

// lingers paces a call that has looked at a mapped word in vain so many times, and reports
// whether it should look again. Entering the engine to wait takes as long as a peer on a
// near core takes to answer.
func (w *core) lingers(looks int) bool {
	const patience = 32
	if looks >= patience || !w.allDirect || w.engine.Crowded() {
		return false
	}
	w.engine.Push()
	memory.Pause()
	return true
}

func (w *core) waiting(reason stats.Sync) engine.Wait {
	return engine.Wait{Account: &w.stats.Waits[reason], Freed: &w.freed}
}

// Local returns this rank's part of the window: nil for a dynamic window, and
// after Free. A slice of memory that the window allocated faults after Free.
func (w *Win[T]) Local() []T {
	if w.freed.Load() || w.config.Flavor == FlavorDynamic {
		return nil
	}
	return memory.Slice[T](w.local)
}

// Comm returns the communicator on which the window was made.
func (w *Win[T]) Comm() *comm.Comm { return w.comm }

// Info describes the window.
func (w *Win[T]) Info() Info {
	info := w.config.Info
	info.Size, info.DispUnit = len(w.local), w.size
	return info
}

// Len returns the number of elements that a rank exposes: 0 in a dynamic window.
func (w *Win[T]) Len(rank int) (int, error) {
	if err := w.checkRank(rank); err != nil || rank == NoRank {
		return 0, w.failed("Len", err)
	}
	return w.targets[rank].size / w.size, nil
}

// SharedQuery returns a rank's part of a window from [AllocateShared], for loads
// and stores. For [NoRank] it returns all the parts as one array, or if they are
// [Noncontiguous], the first that is not empty. See MPI-3.1 §11.2.3.
func (w *Win[T]) SharedQuery(rank int) ([]T, error) {
	err := w.checkRank(rank)
	if err == nil && w.config.Flavor != FlavorShared {
		err = fmt.Errorf("%w: the window does not come from AllocateShared", ErrOp)
	}
	if err != nil {
		return nil, w.failed("SharedQuery", err)
	}
	mem := w.whole
	if rank != NoRank {
		mem = w.targets[rank].near.mem
	}
	if err := checkAlignment[T](mem); err != nil {
		return nil, w.failed("SharedQuery", err)
	}
	return memory.Slice[T](mem), nil
}

func checkAlignment[T any](mem []byte) error {
	if align := memory.AlignOf[T](); len(mem) > 0 && memory.Address(mem)%uint64(align) != 0 {
		return fmt.Errorf("%w: the memory is not aligned to %d bytes", ErrType, align)
	}
	return nil
}

// View returns the same window, with the same epochs, in elements of U. It is not
// collective. Freeing any view frees the window.
func View[U, T any](w *Win[T]) (*Win[U], error) {
	other := &Win[U]{view{core: w.core}}
	err := w.epoch.Live()
	if err == nil {
		err = other.init(datatype.Of[U](), memory.SizeOf[U](), &w.config)
	}
	if err == nil {
		err = checkAlignment[U](w.local)
	}
	if err != nil {
		return nil, w.failed("View", err)
	}
	return other, nil
}
