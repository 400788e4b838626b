package shm

import (
	"math/bits"

	"github.com/rma/rma/internal/memory"
)

// A slab hands out offsets in memory that every neighbour has mapped already, in
// sizes that are powers of two.
type slab struct {
	next, end int
	free      [bits.UintSize][]int // by size class
}

func sizeClass(n int) int { return bits.Len(uint(max(n, memory.Line) - 1)) }

func (s *slab) take(n int) (offset int, ok bool) {
	class := sizeClass(n)
	if free := s.free[class]; len(free) > 0 {
		s.free[class] = free[:len(free)-1]
		return free[len(free)-1], true
	}
	if s.end-s.next < 1<<class {
		return 0, false
	}
	s.next += 1 << class
	return s.next - 1<<class, true
}

func (s *slab) give(offset, n int) { s.free[sizeClass(n)] = append(s.free[sizeClass(n)], offset) }
