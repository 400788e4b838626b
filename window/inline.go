package window

import (
	"math"
	"unsafe"

	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/pack"
)

// The shortest path: contiguous puts and gets on mapped memory, sums and swaps of one word,
// and their flush. A call would cost a fifth of the time, so this code goes into the caller's,
// where size and unit are often constants and attrs is nil. All else, errors included, is
// left to otherwise.
//
// The conditions are cases of a switch because && between inlined calls compiles to flags.

// inlined calls f. The compiler inlines a closure that is called once at ten times the
// size of a function, and does not count it towards the function that holds it.
func inlined(f func() error) error { return f() }

// inlinedCall is inlined for the methods of Win. One within itself would count as recursion.
func inlinedCall(f func() error) error { return f() }

// startsBefore reports whether element disp starts before byte end.
func startsBefore(disp, unit int, end uint64) bool {
	return uint64(disp) < (end+uint64(unit-1))/uint64(unit)
}

// fits reports whether size bytes at element disp lie in n's memory.
func (n *near) fits(disp, unit, size int) bool {
	return disp|(int(uint(len(n.mem))/uint(unit))-disp)|(len(n.mem)-disp*unit-size) >= 0
}

func (w *core) putDirect(src unsafe.Pointer, size, unit, target, disp int, attrs []Attr, otherwise func() error) error {
	return inlined(func() error {
		if len(attrs) == 0 && uint(target) < uint(len(w.direct)) && w.direct[target] != nil {
			n := w.direct[target]
			switch counts := n.wordPuts.Shard(); {
			case size != 8, !w.isOpen(n), !counts.Mine():
			case startsBefore(disp, unit, n.wordsToPut.Load()):
				counts.AddWord()
				*memory.Word(n.mem, disp*unit) = *(*uint64)(src)
				return nil
			}
			switch counts := n.counters[stats.Put].Shard(); {
			case !w.isOpen(n), counts == nil, !counts.Mine():
			case size == 8:
				if startsBefore(disp, unit, n.wordsToPut.Load()) {
					counts.AddWord()
					*memory.Word(n.mem, disp*unit) = *(*uint64)(src)
					n.wordPuts.Offer(counts)
					return nil
				}
			case !n.has(mustOrder):
			case n.fits(disp, unit, size):
				counts.Add(size)
				pack.Deliver(memory.Within(n.mem, disp*unit, size), memory.At(src, size))
				return nil
			}
		}
		return otherwise()
	})
}

// getDirect leaves targets that have one of the duties to otherwise.
func (w *core) getDirect(dst unsafe.Pointer, size, unit, target, disp int, duties uint32, attrs []Attr, otherwise func() error) error {
	return inlined(func() error {
		if len(attrs) == 0 && uint(target) < uint(len(w.direct)) && w.direct[target] != nil {
			n := w.direct[target]
			switch counts := n.wordGets.Shard(); {
			case size != 8, !w.isOpen(n), !counts.Mine(), duties != 0 && n.has(duties):
			case startsBefore(disp, unit, n.wordsToGet):
				counts.AddWord()
				*(*uint64)(dst) = *memory.Word(n.mem, disp*unit)
				return nil
			}
			switch counts := n.counters[stats.Get].Shard(); {
			case !w.isOpen(n), counts == nil, !counts.Mine(), duties != 0 && n.has(duties):
			case size == 8:
				if startsBefore(disp, unit, n.wordsToGet) {
					counts.AddWord()
					*(*uint64)(dst) = *memory.Word(n.mem, disp*unit)
					n.wordGets.Offer(counts)
					return nil
				}
			case n.fits(disp, unit, size):
				counts.Add(size)
				pack.Deliver(memory.At(dst, size), memory.Within(n.mem, disp*unit, size))
				return nil
			}
		}
		return otherwise()
	})
}

// updateWord is a sum or a compare-and-swap on one element, if suits says that the call is
// one and has no attributes.
func (v *view) updateWord(kind stats.Op, suits bool, compare, operand, old unsafe.Pointer, target, disp int, otherwise func() error) error {
	return inlined(func() error {
		if suits && uint(target) < uint(len(v.direct)) && v.direct[target] != nil {
			n := v.direct[target]
			switch counts, stripe := n.counters[kind].Shard(), n.stripes.Of(n.address+uint64(8*disp)); {
			case v.word == notWord, !v.isOpen(n), uint(disp) >= n.alignedWords, n.duties.Load() != mustOrder, counts == nil, !counts.Mine():
			case stripe.TryLock(n.holder):
				word := memory.Word(n.mem, 8*disp)
				was, given := *word, *(*uint64)(operand)
				switch {
				case kind == stats.CompareAndSwap:
					if was == *(*uint64)(compare) {
						*word = given
					}
				case v.word == floatWord:
					*word = math.Float64bits(math.Float64frombits(was) + math.Float64frombits(given))
				default:
					*word = was + given
				}
				stripe.Unlock()
				if counts.AddWord(); kind != stats.Accumulate {
					*(*uint64)(old) = was
				}
				return nil
			}
		}
		return otherwise()
	})
}

func (w *core) flushDirect(target int) error {
	return inlined(func() error {
		if uint(target) < uint(len(w.direct)) && w.direct[target] != nil {
			n := w.direct[target]
			switch duties := n.duties.Load(); {
			case !w.isPassive(n):
			case duties == mustOrder:
				memory.Barrier()
				return nil
			case duties == 0:
				return nil
			}
		}
		return w.flush(target, remoteCompletion)
	})
}

func (w *core) flushDirectLocally(target int) error {
	return inlined(func() error {
		if uint(target) < uint(len(w.direct)) && w.direct[target] != nil {
			if w.isPassive(w.direct[target]) {
				return nil
			}
		}
		return w.flush(target, localCompletion)
	})
}
