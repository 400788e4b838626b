// Package window has the calls of MPI-3 one-sided communication (MPI-3.1 chapter
// 11, unified memory model).
//
// The ranks of a communicator make a window together, each exposing some memory.
// Within an epoch, any rank then puts to, gets from and accumulates into any
// other's, without that rank's help.
//
// # Displacements and types
//
// A displacement counts elements of the window's type T. An operation without
// attributes moves its whole slice to or from contiguous elements. [OriginType],
// [TargetType] and [ResultType] give a side a layout; the sides' signatures must
// be equal.
//
// # Completion
//
// A slice that is given to an operation belongs to the library until the
// operation is locally complete: after its [Request], [Win.FlushLocal], or
// anything below. Its effect is visible at the target after [Win.Flush],
// [Win.Unlock] or a closing [Win.Fence], and to a target that has waited for a
// later notification or returned from [Win.Wait].
//
// # Goroutines
//
// Operations, flushes and waits may be called from many goroutines at once.
// Epochs belong to the rank, not to a goroutine.
//
// # Errors
//
// Misuse is an error, and moves no data. An error that only the target can see
// comes from the next call that completes operations on that target.
package window
