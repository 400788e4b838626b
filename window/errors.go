package window

import (
	"fmt"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/fault"
)

// Errors, to be matched with errors.Is.
var (
	// ErrRange says that an access leaves a window or slice, or that a number is
	// outside its limits (MPI_ERR_RMA_RANGE).
	ErrRange = fault.ErrRange
	// ErrEpoch says that a call is not allowed in the open epoch (MPI_ERR_RMA_SYNC).
	ErrEpoch = fault.ErrEpoch
	// ErrRank says that a rank is not one of the window's.
	ErrRank = fault.ErrRank
	// ErrType says that a type is invalid, or that the sides' signatures differ.
	ErrType = datatype.ErrType
	// ErrOp says that an operator does not apply to the elements, or that a call
	// does not apply to this kind of window.
	ErrOp = datatype.ErrOp
	// ErrNoMemory says that a limit on memory or descriptors was met, and names it.
	ErrNoMemory = fault.ErrNoMemory
	// ErrFreed says that the window is freed or its world closed.
	ErrFreed = fault.ErrFreed
	// ErrCheck says that the checking mode (RMA_CHECK) caught a misuse.
	ErrCheck = fault.ErrCheck
)

// NoRank is MPI_PROC_NULL. Calls accept it wherever they take a rank, and do
// nothing for it.
const NoRank = fault.NoRank

// failed names the call and window in err, which may be nil.
func (w *core) failed(call string, err error) error {
	if err == nil {
		return nil
	}
	return w.wrap(call, err)
}

func (w *core) wrap(call string, err error) error {
	return fmt.Errorf("%s%s: %w", call, w.subject, err)
}

// checkRank refuses a freed window too, so that NoRank does not hide one.
func (w *core) checkRank(rank int) error {
	if uint(rank) >= uint(len(w.targets)) && rank != NoRank {
		return fault.BadRank(rank, len(w.targets))
	}
	return w.epoch.Live()
}

// either returns the first error that is not nil. cmp.Or would call into the runtime.
func either(first, second error) error {
	if first != nil {
		return first
	}
	return second
}
