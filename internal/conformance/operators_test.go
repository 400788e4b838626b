package conformance

import (
	"math"
	"slices"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

var operatorCases = []testCase{
	{name: "Operators", run: operators, ranks: upTo2, flavors: mainFlavors},
	{name: "CompareAndSwapIsBitwise", run: compareAndSwapIsBitwise, ranks: upTo2, flavors: mainFlavors},
}

// rules has the operators that MPI-3.1 §5.9.2 defines on T, in plain Go.
type rules[T any] map[datatype.Op]func(a, b T) T

type integer interface {
	int | int8 | int16 | int32 | int64 | uint | uint8 | uint16 | uint32 | uint64
}

type ordered interface{ integer | float32 | float64 }

func arithmetic[T ordered | complex64 | complex128]() rules[T] {
	return rules[T]{datatype.Sum: func(a, b T) T { return a + b }, datatype.Prod: func(a, b T) T { return a * b }}
}

func realRules[T ordered]() rules[T] {
	r := arithmetic[T]()
	r[datatype.Max] = func(a, b T) T { return max(a, b) }
	r[datatype.Min] = func(a, b T) T { return min(a, b) }
	return r
}

func withLogic[T comparable](r rules[T], yes T) rules[T] {
	var no T
	truth := map[bool]T{true: yes, false: no}
	r[datatype.LAnd] = func(a, b T) T { return truth[a != no && b != no] }
	r[datatype.LOr] = func(a, b T) T { return truth[a != no || b != no] }
	r[datatype.LXor] = func(a, b T) T { return truth[(a != no) != (b != no)] }
	return r
}

// small gives zeros, ties and both signs.
func small[T ordered](i int) T { return T(i*i*7%13 - 4) }

func integerRulesOf[T integer]() rules[T] {
	r := withLogic(realRules[T](), 1)
	r[datatype.BAnd] = func(a, b T) T { return a & b }
	r[datatype.BOr] = func(a, b T) T { return a | b }
	r[datatype.BXor] = func(a, b T) T { return a ^ b }
	return r
}

func integerOperators[T integer](w *world) {
	checkOperators(w, integerRulesOf[T](), true, func(i int) T { return small[T](i) << (i % 3 * 5) })
	locOperators[T](w)
}

func floatOperators[T float32 | float64](w *world) {
	checkOperators(w, realRules[T](), true, small[T])
	locOperators[T](w)
}

func locOperators[V ordered](w *world) {
	type loc = datatype.Loc[V]
	best := func(wins func(a, b V) bool) func(a, b loc) loc {
		return func(a, b loc) loc {
			if wins(b.Value, a.Value) || a.Value == b.Value && b.Index < a.Index {
				return b
			}
			return a
		}
	}
	r := rules[loc]{datatype.MaxLoc: best(func(a, b V) bool { return a > b }), datatype.MinLoc: best(func(a, b V) bool { return a < b })}
	checkOperators(w, r, false, func(i int) loc { return loc{Value: small[V](i), Index: int32(i%11 - 3)} })
}

// A record has padding, and elements of several kinds.
type record struct {
	Flag  int8
	Mass  float64
	Count uint16
}

// A spaced has padding, and elements of one kind.
type spaced struct {
	A int32
	_ int32
	B int32
}

func operators(w *world) {
	types := []func(*world){
		integerOperators[int], integerOperators[int8], integerOperators[int16], integerOperators[int32], integerOperators[int64],
		integerOperators[uint], integerOperators[uint8], integerOperators[uint16], integerOperators[uint32], integerOperators[uint64],
		floatOperators[float32], floatOperators[float64], otherOperators,
	}
	for i, check := range types {
		// Slow worlds spread the types over the flavors.
		if w.thorough() || i%3 == slices.Index(mainFlavors, w.flavor) {
			check(w)
		}
	}
}

func otherOperators(w *world) {
	checkOperators(w, withLogic(rules[bool]{}, true), true, func(i int) bool { return small[int](i) > 0 })
	checkOperators(w, arithmetic[complex64](), true, func(i int) complex64 { return complex(small[float32](i), small[float32](i+2)) })
	checkOperators(w, arithmetic[complex128](), false, func(i int) complex128 { return complex(small[float64](i), small[float64](i+2)) })
	checkOperators(w, rules[record]{}, false, func(i int) record { return record{int8(i), float64(i), uint16(i)} })

	byField := rules[spaced]{}
	for op, f := range integerRulesOf[int32]() {
		byField[op] = func(a, b spaced) spaced { return spaced{A: f(a.A, b.A), B: f(a.B, b.B)} }
	}
	checkOperators(w, byField, false, func(i int) spaced { return spaced{A: small[int32](i), B: small[int32](i + 5)} })
}

// checkOperators has rank 0 apply every operator at the last rank, each to its own
// elements: one by FetchAndOp, and the rest by Accumulate and GetAccumulate.
func checkOperators[T comparable](w *world, defined rules[T], swappable bool, value func(i int) T) {
	const each, half = 1 + 2*71, 1 + 71
	const n = (datatype.NumOps + 1) * each
	defined[datatype.Replace] = func(_, b T) T { return b }
	defined[datatype.NoOp] = func(a, _ T) T { return a }
	before, src := series(n, value), series(n, func(i int) T { return value(i/2 + 3) })
	want, results, wantResults := slices.Clone(before), make([]T, n), make([]T, n)
	for op, f := range defined {
		for i := int(op) * each; i < int(op+1)*each; i++ {
			if want[i] = f(before[i], src[i]); i%each == 0 || i%each >= half {
				wantResults[i] = before[i]
			}
		}
	}
	if swappable {
		want[0] = src[0]
	}

	target := w.ranks - 1
	x := open[T](w, n)
	x.set(before)
	x.lockAll(func() {
		if w.me != 0 {
			return
		}
		for op := range datatype.Op(datatype.NumOps + 1) {
			w.step("%v on %T", op, src[0])
			i := int(op) * each
			old, err := x.FetchAndOp(src[i], target, x.at(target, i), op)
			results[i] = old
			for _, err := range []error{
				err,
				x.Accumulate(src[i+1:i+half], target, x.at(target, i+1), op),
				x.GetAccumulate(src[i+half:i+each], results[i+half:i+each], target, x.at(target, i+half), op),
			} {
				if defined[op] == nil {
					refused(err, window.ErrOp)
				} else {
					must(err)
				}
			}
		}
		w.step("CompareAndSwap on %T", src[0])
		if old, err := x.CompareAndSwap(before[0], src[0], target, x.at(target, 0)); swappable {
			equal(got(old, err), before[0])
		} else {
			refused(err, window.ErrType)
		}
	})
	w.step("operators on %T, with %d elements each", src[0], each)
	if w.me == 0 {
		same(results, wantResults)
	}
	if w.me == target {
		same(x.mem, want)
	}
	x.free()
}

func compareAndSwapIsBitwise(w *world) {
	x := open[float64](w, 2)
	x.set([]float64{math.NaN(), 0})
	x.lockAll(func() {
		equal(math.IsNaN(got(x.CompareAndSwap(math.NaN(), 1, w.right, x.at(w.right, 0)))), true)
		equal(got(x.CompareAndSwap(math.Copysign(0, -1), 1, w.right, x.at(w.right, 1))), 0)
	})
	same(x.mem, []float64{1, 0})
	x.free()
}
