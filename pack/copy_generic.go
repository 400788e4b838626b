//go:build purego || race || !amd64

package pack

import (
	"math"
	"unsafe"
)

// This build has no copy kernels in assembly: each of these declines, and its
// caller goes on in plain Go.

const longMove = math.MaxInt

func moveLong(dst, src *byte, size int) { copy(unsafe.Slice(dst, size), unsafe.Slice(src, size)) }

func permuteRecords(_, _ rows, _ []field, _ int) bool { return false }

func transposeVectors(_, _ grid, _, _, _ int) (rowsDone, colsDone int) { return 0, 0 }

func deliverLong(dst, src *byte, size int) { moveLong(dst, src, size) }

func streamLong(dst, src *byte, size int) { moveLong(dst, src, size) }

const longRow = math.MaxInt

func rowKernel(_, _, _ int) kernel { return nil }
