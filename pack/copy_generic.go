//go:build purego || race || !amd64

package pack

import (
	"math"
	"unsafe"
)

// This build has no copy kernels in assembly: each of these declines, and its
// caller goes on in plain Go.

const longMove = math.MaxInt

func moveLong(dst, src []byte) { copy(dst, src) }

func copyList(_, _ unsafe.Pointer, _ *int, _ int, _, _ *int, _, _ int) bool { return false }

func permuteRecords(_, _ rows, _ []field, _ int) bool { return false }

func transposeVectors(_, _ grid, _, _, _ int) (rowsDone, colsDone int) { return 0, 0 }
