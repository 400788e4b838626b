package bench

import (
	"bytes"
	"fmt"
	"iter"
	"math/rand/v2"
	"unsafe"
)

const pageSize = 4096

// number is an element for which patterns can be made and summed.
type number interface {
	byte | int32 | int64 | float32 | float64
}

func sizeOf[T any]() int { return int(unsafe.Sizeof(*new(T))) }

func asBytes[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*sizeOf[T]())
}

func asWords(mem []byte) []uint64 {
	return unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(mem))), len(mem)/8)
}

// touched returns n zeroed elements of the Go heap that start a page, and are paged in.
func touched[T any](n int) []T {
	s := make([]T, n+pageSize/sizeOf[T]())
	skip := int(-uintptr(unsafe.Pointer(&s[0]))%pageSize) / sizeOf[T]()
	s = s[skip : skip+n : skip+n]
	clear(s)
	return s
}

// A pattern is one period of the bytes that a rank sends.
type pattern []byte

// period counts elements. It is prime, so that data which lands at a wrong offset shows.
const period = 1021

// newPattern returns the sum of so many copies of a rank's pattern. Addends are small
// whole numbers; otherwise every byte is other than zero.
func newPattern[T number](rank int, addends bool, copies int) pattern {
	random := rand.NewPCG(1, uint64(rank))
	values := make([]T, period)
	if addends {
		var sums [7]T
		for i := range sums {
			sums[i] = sum(T(1+i), copies)
		}
		for i := range values {
			values[i] = sums[random.Uint64()%7]
		}
	} else if copies > 0 {
		for i := range asBytes(values) {
			asBytes(values)[i] = byte(1 + random.Uint64()%255)
		}
	}
	return asBytes(values)
}

// sum adds v to zero n times, wrapping and rounding as accumulates would.
func sum[T number](v T, n int) (total T) {
	if _, rounds := any(v).(float32); !rounds {
		return v * T(n)
	}
	for range n {
		total += v
	}
	return total
}

func (p pattern) fill(mem []byte) {
	for len(mem) > 0 {
		mem = mem[copy(mem, p):]
	}
}

// mismatch returns where mem first differs from the pattern at offset from, or -1.
func (p pattern) mismatch(mem []byte, from int) int {
	for at := 0; at < len(mem); {
		want := p[(from+at)%len(p):]
		want = want[:min(len(want), len(mem)-at)]
		if !bytes.HasPrefix(mem[at:], want) {
			for i := range want {
				if mem[at+i] != want[i] {
					return at + i
				}
			}
		}
		at += len(want)
	}
	return -1
}

// A segment is a run of bytes that a transfer moves, with its offset at each side.
type segment struct{ origin, target, size int }

// blocks is count segments, pitch bytes apart from first on, alike at both sides.
func blocks(first, count, size, pitch int) iter.Seq[segment] {
	return func(yield func(segment) bool) {
		for i := 0; i < count && yield(segment{first + i*pitch, first + i*pitch, size}); i++ {
		}
	}
}

// packedAtOrigin is segments with no gaps at the origin's side.
func packedAtOrigin(segments iter.Seq[segment]) iter.Seq[segment] {
	return func(yield func(segment) bool) {
		at := 0
		for s := range segments {
			if s.origin, at = at, at+s.size; !yield(s) {
				return
			}
		}
	}
}

// verify checks that mem, which is the given side of the segments, holds the other
// side's pattern in them and zero elsewhere. It leaves mem zeroed.
func (p pattern) verify(mem []byte, side int, segments iter.Seq[segment]) error {
	for s := range segments {
		here, there := s.target, s.origin
		if side == origin {
			here, there = there, here
		}
		if i := p.mismatch(mem[here:here+s.size], there); i >= 0 {
			return fmt.Errorf("wrong data: byte %d is %#x, want %#x", here+i, mem[here+i], p[(there+i)%len(p)])
		}
		clear(mem[here : here+s.size])
	}
	if i := make(pattern, pageSize).mismatch(mem, 0); i >= 0 {
		return fmt.Errorf("wrong data: byte %d is outside the transfer, and became %#x", i, mem[i])
	}
	return nil
}

func fill[T any](s []T, v T) {
	for i := range s {
		s[i] = v
	}
}

// expect checks every element of got.
func expect[T comparable](got []T, want func(i int) T) error {
	for i, v := range got {
		if v != want(i) {
			return fmt.Errorf("wrong data: element %d is %v, want %v", i, v, want(i))
		}
	}
	return nil
}
