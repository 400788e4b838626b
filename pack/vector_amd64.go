//go:build !purego && !race

package pack

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// An instructionSet is a family of kernels.
type instructionSet uint8

const (
	plainGo instructionSet = iota
	avx2
	avx512
)

func (set instructionSet) String() string { return [...]string{"Go", "AVX2", "AVX-512"}[set] }

// instructionSets lists those that this machine can run, the best last.
func instructionSets() []instructionSet {
	switch x := &cpu.X86; {
	case x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VL && x.HasBMI2 && x.HasAVX2:
		return []instructionSet{plainGo, avx2, avx512}
	case x.HasAVX2:
		return []instructionSet{plainGo, avx2}
	}
	return []instructionSet{plainGo}
}

// install sets up the set's copy kernels, and returns its reductions.
func (set instructionSet) install() []reduction {
	directMoveAVX2, directDeliverAVX2, directMoveAVX512, directDeliverAVX512 = 0, 0, 0, 0
	if set == plainGo {
		return nil
	}
	copyBlocks, reductions := copyBlocksAVX2, reductionsAVX2
	if set == avx512 {
		copyBlocks, reductions = copyBlocksAVX512, reductionsAVX512
		copier.list, directMoveAVX512, directDeliverAVX512 = copyListAVX512, loopMove, stringDeliver-1
	} else {
		directMoveAVX2, directDeliverAVX2 = loopMove, stringDeliver-1
	}
	for size := vectorBytes + 1; size < len(copyKernels); size++ {
		copyKernels[size] = copyBlocks
	}
	return reductions
}

// permuteRecords copies the fields of count records with one shuffle each, if
// they fit in a vector and the machine can.
func permuteRecords(dst, src rows, fields []field, count int) bool {
	if active != avx512 || !cpu.X86.HasAVX512VBMI {
		return false
	}
	var dstLo, srcLo, span int
	for _, f := range fields {
		dstLo, srcLo = min(dstLo, f.dst), min(srcLo, f.src)
	}
	for _, f := range fields {
		span = max(span, f.dst+f.size-dstLo, f.src+f.size-srcLo)
	}
	if span > 64 {
		return false
	}
	var order [64]byte
	var dstMask, srcMask uint64
	for _, f := range fields {
		to, from := f.dst-dstLo, f.src-srcLo
		dstMask |= (1<<f.size - 1) << to
		srcMask |= (1<<f.size - 1) << from
		for i := range f.size {
			order[to+i] = byte(from + i)
		}
	}
	dst, src = dst.shift(dstLo), src.shift(srcLo)
	const step = sliceBytes / 64
	for i := 0; i < count; i += step {
		to, from := dst.from(i), src.from(i)
		if n := min(step, count-i); span <= 32 {
			permute32AVX512(to.first, from.first, n, to.stride, from.stride, to.offsets, from.offsets, dstMask, srcMask, &order)
		} else {
			permute64AVX512(to.first, from.first, n, to.stride, from.stride, to.offsets, from.offsets, dstMask, srcMask, &order)
		}
		checkpoint()
	}
	return true
}

var transposeKernels = [...][17]func(dst, src unsafe.Pointer, count, dstStride, srcStride int){
	avx2:   {4: transpose4AVX2, 8: transpose8AVX2, 16: transpose16AVX2},
	avx512: {4: transpose4AVX512, 8: transpose8AVX512, 16: transpose16AVX512},
}

// transposeVectors copies as much of a grid as whole square tiles of cache lines
// cover, and returns that height and width. The rows of dst and the columns of
// src are contiguous.
func transposeVectors(dst, src grid, size, height, width int) (rowsDone, colsDone int) {
	kernels := &transposeKernels[active]
	if size >= len(kernels) || kernels[size] == nil {
		return 0, 0
	}
	const band = 256 // columns whose pages and cache lines the next rows reuse
	n := 64 / size
	height, width = height&-n, width&-n
	for col := 0; col < width; col += band {
		for row := 0; row < height; row += n {
			kernels[size](dst.from(row, col).first, src.from(row, col).first, min(band, width-col)/n, dst.rowStride, src.colStride)
			checkpoint()
		}
	}
	return height, width
}
