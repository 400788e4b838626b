package datatype

import (
	"errors"
	"fmt"
)

// ErrOp corresponds to MPI_ERR_OP.
var ErrOp = errors.New("invalid operator")

// An Op is a reduction operator: it combines each element at the target with
// the matching element from the origin. The zero Op is invalid.
//
// See MPI-3.1 §5.9.2 and §11.3.4.
type Op uint8

// The operators. Integer arithmetic wraps. Logical operators take any nonzero
// value as true, and give 0 or 1.
const (
	Sum     Op = iota + 1 // integers, floats, complex numbers
	Prod                  // integers, floats, complex numbers
	Max                   // integers and floats, as Go's max: NaN wins, and +0 beats -0
	Min                   // integers and floats, as Go's min: NaN wins, and -0 beats +0
	MaxLoc                // Loc: the greater Value (NaN wins); on a tie, the lesser Index
	MinLoc                // Loc: the lesser Value (NaN wins); on a tie, the lesser Index
	LAnd                  // logical and: bools and integers
	LOr                   // logical or: bools and integers
	LXor                  // logical exclusive or: bools and integers
	BAnd                  // bitwise and: integers
	BOr                   // bitwise or: integers
	BXor                  // bitwise exclusive or: integers
	Replace               // the origin's element: any type
	NoOp                  // the target's element: any type

	// NumOps is one more than the greatest Op.
	NumOps = iota + 1
)

var opNames = [NumOps]string{
	"", "Sum", "Prod", "Max", "Min", "MaxLoc", "MinLoc", "LAnd", "LOr", "LXor", "BAnd", "BOr", "BXor", "Replace", "NoOp",
}

// Sets of kinds, a bit for each.
const (
	integers  = 1<<(KindUint64+1) - 1<<KindInt8
	reals     = integers | 1<<KindFloat32 | 1<<KindFloat64
	numbers   = reals | 1<<KindComplex64 | 1<<KindComplex128
	logicals  = integers | 1<<KindBool
	pairs     = 1<<NumKinds - 1<<KindLocInt8
	everyKind = 1<<NumKinds - 1
)

var opKinds = [256]uint32{
	Sum: numbers, Prod: numbers, Max: reals, Min: reals, MaxLoc: pairs, MinLoc: pairs,
	LAnd: logicals, LOr: logicals, LXor: logicals, BAnd: integers, BOr: integers, BXor: integers,
	Replace: everyKind, NoOp: everyKind,
}

// Check returns nil if MPI defines op on elements of kind k, and otherwise an
// error that matches [ErrOp]. It accepts any values of op and k.
func (op Op) Check(k Kind) error {
	if opKinds[op]>>k&1 != 0 {
		return nil
	}
	return op.undefinedOn(k)
}

func (op Op) undefinedOn(k Kind) error {
	switch {
	case opKinds[op] == 0:
		return fmt.Errorf("%w: %v is none of the predefined operators", ErrOp, op)
	case k == Mixed:
		return fmt.Errorf("%w: %v needs all elements to be of one kind", ErrOp, op)
	}
	return fmt.Errorf("%w: %v is not defined on %v", ErrOp, op, k)
}

// String returns the operator's name.
func (op Op) String() string {
	if op == 0 || op >= NumOps {
		return fmt.Sprintf("Op(%d)", uint8(op))
	}
	return opNames[op]
}
