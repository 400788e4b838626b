//go:build !purego && !race

package pack

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

const (
	// longMove is the least size for which a kernel beats Go's copy.
	longMove = 257
	// A vector loop is fastest while both blocks fit in the first-level cache.
	// Beyond that the string instruction wins, as it does not read the lines
	// that it overwrites.
	loopMove = 16 << 10
	// Blocks of streamMove bytes would only flush the last-level cache.
	streamMove = 16 << 20
)

// The greatest sizes that moveLong and deliverLong copy by themselves: 0 but for the set in use.
var directMoveAVX2, directDeliverAVX2, directMoveAVX512, directDeliverAVX512 int //nolint:unused // only assembly reads them

var _, _, _, _ = moveAVX2, deliverAVX2, moveOther, deliverOther // only assembly calls them

// moveOther is the rest of Move. The assembly of moveLong jumps here.
func moveOther(dst, src *byte, n int) { moveInSlices(dst, src, n, n >= streamMove) }

func streamLong(dst, src *byte, n int) { moveInSlices(dst, src, n, true) }

func moveInSlices(dst, src *byte, n int, streams bool) {
	d, s := unsafe.Pointer(dst), unsafe.Pointer(src)
	apart := uintptr(d) - uintptr(s)
	if active == plainGo || apart+uintptr(n) < 2*uintptr(n) {
		copy(bytesAt(d, n), bytesAt(s, n))
		return
	}
	loop, stream := copyAVX2, streamAVX2
	if active == avx512 {
		loop, stream = copyAVX512, streamAVX512
	}
	kernel := repMove
	switch {
	case streams:
		kernel = stream
	case n <= loopMove || !stringMoveSuits(apart):
		kernel = loop
	}
	for done := 0; done < n; {
		size := n - done
		if size > sliceBytes+sliceBytes/8 { // so that the last slice is long too
			size = sliceBytes
		}
		kernel(unsafe.Add(d, done), unsafe.Add(s, done), size)
		checkpoint()
		done += size
	}
}

// stringDeliver is the least size that repays the start of the string instruction.
const stringDeliver = 4 << 10

// deliverOther is the rest of Deliver, as moveOther is of Move.
func deliverOther(dst, src *byte, n int) {
	d, s := unsafe.Pointer(dst), unsafe.Pointer(src)
	apart := uintptr(d) - uintptr(s)
	if n >= stringDeliver && n <= sliceBytes && apart+uintptr(n) >= 2*uintptr(n) && active != plainGo && stringMoveSuits(apart) {
		repMove(d, s, n)
	} else {
		moveOther(dst, src, n)
	}
}

// The string copy of Zen 3 and 4 crawls if dst is just past src in its page. Zen 5,
// the first with AVX-VNNI, has no such trouble.
func stringMoveSuits(apart uintptr) bool {
	return cpu.X86.HasERMS && (apart%4096-1 >= 31 || cpu.X86.HasAVXVNNI)
}

const (
	// longRow is the least block size for which rowKernel may have a better kernel.
	longRow = 512
	// The first cache holds about this much of each side.
	firstCacheBytes = 24 << 10
)

// rowKernel returns a kernel for count strided blocks, or nil. The string instruction wins
// where they miss the first cache, unless they are short or so close as to be prefetched.
func rowKernel(size, count, dstStride int) kernel {
	unfetched := dstStride%4096 == 0 || size >= alignBytes && dstStride-size > 4*cacheLine
	if size*count > firstCacheBytes && unfetched && active == avx512 && cpu.X86.HasERMS && cpu.X86.HasAVXVNNI {
		return copyRowsByString
	}
	return nil
}
