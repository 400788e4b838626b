// Package memory holds the module's reinterpretations of memory, its barriers,
// and the address space of windows.
package memory

import "unsafe"

// SizeOf is the size of a T in bytes.
func SizeOf[T any]() int {
	var v *T
	return int(unsafe.Sizeof(*v))
}

// AlignOf is the alignment of a T in bytes.
func AlignOf[T any]() int {
	var v *T
	return int(unsafe.Alignof(*v))
}

// Bytes returns the memory of s. T must hold no pointers.
func Bytes[T any](s []T) []byte {
	var v *T
	return slice(unsafe.Pointer(unsafe.SliceData(s)), len(s)*int(unsafe.Sizeof(*v)))
}

// slice is unsafe.Slice without its overflow checks, which show in an 8-byte put.
func slice(p unsafe.Pointer, n int) []byte {
	header := struct {
		p        unsafe.Pointer
		len, cap int
	}{p, n, n}
	return *(*[]byte)(unsafe.Pointer(&header))
}

// BytesOf returns the memory of *v.
func BytesOf[T any](v *T) []byte { return slice(unsafe.Pointer(v), int(unsafe.Sizeof(*v))) }

// Slice returns the whole elements that fit in b, which must be aligned for T.
func Slice[T any](b []byte) []T {
	n := len(b) / SizeOf[T]()
	if n == 0 {
		return []T{}
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), n)
}

// As returns the T at the start of b, which must be aligned for it.
func As[T any](b []byte) *T {
	var v *T
	_ = b[unsafe.Sizeof(*v)-1]
	return (*T)(unsafe.Pointer(unsafe.SliceData(b)))
}

// Address returns where b starts. It does not keep b alive.
func Address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// Line is the distance that keeps two words out of each other's cache line, and
// out of the neighbour that processors prefetch with it.
const Line = 128

// Aligned returns n zeroed bytes of the Go heap that start on a Line.
func Aligned(n int) []byte {
	b := make([]byte, n+Line)
	skip := int(-Address(b) % Line)
	return b[skip : skip+n : skip+n]
}

// RoundUp rounds n up to a multiple of unit, a power of two.
func RoundUp(n, unit int) int { return (n + unit - 1) &^ (unit - 1) }

// Overlap reports whether a and b share a byte.
func Overlap(a, b []byte) bool {
	return len(a) > 0 && len(b) > 0 && Address(a) < Address(b)+uint64(len(b)) && Address(b) < Address(a)+uint64(len(a))
}

// Within is b[at:at+n] for a caller that has checked the bounds.
func Within(b []byte, at, n int) []byte {
	return slice(unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), at), n)
}

// At returns n bytes from p on.
func At(p unsafe.Pointer, n int) []byte { return slice(p, n) }

// Word returns the 8 bytes of b from at on, for a caller that has checked the bounds. They
// need no alignment on the processors that the module runs on.
func Word(b []byte, at int) *uint64 {
	return (*uint64)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), at))
}
