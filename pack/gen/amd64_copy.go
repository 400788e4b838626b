package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const copyParams = "dst, src unsafe.Pointer, size int"

func (x x86) copies() {
	x.copyBlocks()
	for _, c := range []struct {
		name  string
		store func(v reg.Register, to operand.Mem)
	}{
		{"copy", x.storeVector},
		{"stream", func(v reg.Register, to operand.Mem) { x.VMOVNTPS(v, to) }},
	} {
		x.function(c.name+x.isa, copyParams)
		x.copyLong(x.arg("size"), x.arg("dst"), x.arg("src"), c.store)
		if c.name == "stream" {
			x.SFENCE()
		}
		x.ret()
	}
	x.move("move", "directMove")
	x.move("deliver", "directDeliver")
	for size := 4; size <= 16; size *= 2 {
		x.transpose(size)
	}
	if x.width == 64 {
		x.repMove()
		x.copyRowsByString()
		x.copyList()
		x.permute(32)
		x.permute(64)
	}
}

func (x x86) storeVector(v reg.Register, to operand.Mem) { x.VMOVUPS(v, to) }

// copyVectors copies n vectors of the given width, from disp bytes past at.
func (x x86) copyVectors(n, width int, dst, src, at reg.Register, disp int, store func(reg.Register, operand.Mem)) {
	for i := range n {
		x.VMOVUPS(mem(src, at, disp+i*width), x.vec(width, i))
	}
	for i := range n {
		store(x.vec(width, i), mem(dst, at, disp+i*width))
	}
}

// copyLong copies at least four vectors. All stores are aligned but the first
// and the last, which overlap the others.
func (x x86) copyLong(size, dst, src reg.Register, store func(reg.Register, operand.Mem)) {
	at, last := x.GP64(), x.GP64()
	x.LEAQ(mem(dst, size, -1-3*x.width), last)
	x.ANDQ(operand.I32(-x.width), last)
	x.SUBQ(dst, last)
	x.MOVQ(dst, at)
	x.NEGQ(at)
	x.ANDQ(imm(x.width-1), at)
	x.JZ(to("aligned"))
	x.copyVectors(1, x.width, dst, src, nil, 0, x.storeVector)
	x.Label("aligned")
	x.CMPQ(at, last)
	x.JAE(to("last"))
	x.Label("loop")
	x.copyVectors(4, x.width, dst, src, at, 0, store)
	x.ADDQ(imm(4*x.width), at)
	x.CMPQ(at, last)
	x.JB(to("loop"))
	x.Label("last")
	x.copyVectors(3, x.width, dst, src, last, 0, store)
	x.copyVectors(1, x.width, dst, src, size, -x.width, x.storeVector)
}

// move is the entry for slices of more than 256 bytes. It copies at once those that are
// distinct and no longer than the set's variable limit. AVX-512 leaves the others to AVX2,
// and that to Go.
func (x x86) move(name, limit string) {
	entry, next := name+"Long", name+"AVX2"
	if x.width == 32 {
		entry, next = next, name+"Other"
	}
	x.function(entry, "dst, src *byte, size int")
	size, dst, src, apart := x.arg("size"), x.arg("dst"), x.arg("src"), x.GP64()
	x.CMPQ(size, operand.NewDataAddr(operand.Symbol{Name: "·" + limit + x.isa}, 0))
	x.JA(to("other"))
	x.CMPQ(size, imm(512))
	x.JA(to("long"))
	for i := range 512 / x.width { // all loads come first, so the slices may overlap
		x.VMOVUPS(halves(src, size, i*x.width), x.vec(x.width, i))
	}
	for i := range 512 / x.width {
		x.VMOVUPS(x.vec(x.width, i), halves(dst, size, i*x.width))
	}
	x.ret()
	x.Label("long")
	twice := x.GP64()
	x.LEAQ(mem(dst, size, 0), apart)
	x.SUBQ(src, apart)
	x.LEAQ(mem(size, size, 0), twice)
	x.CMPQ(apart, twice)
	x.JB(to("other"))
	x.copyLong(size, dst, src, x.storeVector)
	x.ret()
	x.Label("other")
	x.Instruction(&ir.Instruction{Opcode: "JMP", Operands: []operand.Op{operand.NewDataAddr(operand.Symbol{Name: "·" + next}, 0)}, IsTerminal: true})
}

// halves addresses one of 512 bytes: half at the start of a block, and half at its end.
func halves(block, size reg.Register, at int) operand.Mem {
	if at < 256 {
		return mem(block, nil, at)
	}
	return mem(block, size, at-512)
}

// repeatMoveByte is the string instruction, which avo does not know.
func (x x86) repeatMoveByte() {
	registers := []operand.Op{reg.RDI, reg.RSI, reg.RCX}
	x.Instruction(&ir.Instruction{Opcode: "REP; MOVSB", Inputs: registers, Outputs: registers})
}

func (x x86) repMove() {
	x.function("repMove", copyParams)
	x.Load(x.Param("dst"), reg.RDI)
	x.Load(x.Param("src"), reg.RSI)
	x.Load(x.Param("size"), reg.RCX)
	x.repeatMoveByte()
	x.RET()
}

// copyBlocks is the kernel for blocks of more than 32 bytes. A block of up to
// four vectors is two halves that may overlap.
func (x x86) copyBlocks() {
	x.function("copyBlocks"+x.isa, kernelParams)
	s := x.series()
	half := 32
	if x.width == 64 {
		half = 64
		x.copyShortBlocks(s)
	} else {
		x.copyWithTail(s)
	}
	for ; half <= 2*x.width; half *= 2 {
		longer, width := fmt.Sprint("over", 2*half), min(half, x.width)
		x.CMPQ(s.size, imm(2*half))
		x.JA(to(longer))
		x.eachBlock(fmt.Sprint("upto", 2*half), s, func(dst, src reg.Register) {
			x.copyVectors(half/width, width, dst, src, nil, 0, x.storeVector)
			x.copyVectors(half/width, width, dst, src, s.size, -half, x.storeVector)
		})
		x.Label(longer)
	}
	x.eachBlock("long", s, func(dst, src reg.Register) {
		if x.width == 64 {
			x.copyLines(s.size, dst, src)
		} else {
			x.copyLong(s.size, dst, src, x.storeVector)
		}
	})
}

// copyWithTail is the part of copyBlocks for up to 48 bytes.
func (x x86) copyWithTail(s series) {
	for tail := 8; tail <= 16; tail *= 2 {
		longer := fmt.Sprint("over", 32+tail)
		x.CMPQ(s.size, imm(32+tail))
		x.JA(to(longer))
		x.eachBlock(fmt.Sprint("upto", 32+tail), s, func(dst, src reg.Register) {
			x.load(32, mem(src, nil, 0), x.vec(32, 0))
			x.load(tail, mem(src, s.size, -tail), x.vec(tail, 1))
			x.store(32, x.vec(32, 0), mem(dst, nil, 0))
			x.store(tail, x.vec(tail, 1), mem(dst, s.size, -tail))
		})
		x.Label(longer)
	}
}

// copyShortBlocks is the part of copyBlocks for up to 64 bytes. Overlapping halves would
// cross more cache lines. Masks are quicker from the second cache, and slower in the first.
func (x x86) copyShortBlocks(s series) {
	x.CMPQ(s.size, imm(64))
	x.JA(to("over64"))
	x.CMPQ(s.count, imm(256))
	x.JA(to("masked"))
	x.copyWithTail(s)
	x.Label("masked")
	mask := x.GP64()
	x.MOVQ(operand.I32(-1), mask)
	x.BZHIQ(s.size, mask, mask)
	x.KMOVQ(mask, reg.K1)
	x.eachBlock("upto64", s, func(dst, src reg.Register) {
		x.VMOVDQU8_Z(mem(src, nil, 0), reg.K1, x.vec(64, 0))
		x.VMOVDQU8(x.vec(64, 0), reg.K1, mem(dst, nil, 0))
	})
	x.Label("over64")
}

// copyLines copies a block of more than four lines by the lines of dst, with masks for the
// first and the last.
func (x x86) copyLines(size, dst, src reg.Register) {
	at, mask, v := x.GP64(), x.GP64(), x.vec(64, 0)
	masked := func() {
		x.KMOVQ(mask, reg.K1)
		x.VMOVDQU8_Z(mem(src, at, 0), reg.K1, v)
		x.VMOVDQU8(v, reg.K1, mem(dst, at, 0))
	}
	x.MOVQ(dst, at)
	x.ANDQ(imm(63), at)
	x.JZ(to("pairs"))
	x.MOVQ(operand.I32(-1), mask)
	x.SHLXQ(at, mask, mask)
	x.NEGQ(at)
	masked()
	x.ADDQ(imm(64), at)
	x.Label("pairs")
	x.LEAQ(mem(size, nil, -128), mask)
	x.Label("pair")
	for line := range 2 {
		x.copyVectors(1, 64, dst, src, at, 64*line, x.storeVector)
	}
	x.ADDQ(imm(128), at)
	x.CMPQ(at, mask)
	x.JLE(to("pair"))
	x.ADDQ(imm(64), mask)
	x.CMPQ(at, mask)
	x.JG(to("rest"))
	x.copyVectors(1, 64, dst, src, at, 0, x.storeVector)
	x.ADDQ(imm(64), at)
	x.Label("rest")
	left := x.GP64()
	x.MOVQ(size, left)
	x.SUBQ(at, left)
	x.JZ(to("copied"))
	x.MOVQ(operand.I32(-1), mask)
	x.BZHIQ(left, mask, mask)
	masked()
	x.Label("copied")
}

// copyRowsByString is the kernel of strided blocks that uses the string instruction.
func (x x86) copyRowsByString() {
	x.function("copyRowsByString", kernelParams)
	s := x.series()
	x.Label("row")
	x.MOVQ(s.sides[0].first, reg.RDI)
	x.MOVQ(s.sides[1].first, reg.RSI)
	x.MOVQ(s.size, reg.RCX)
	x.repeatMoveByte()
	for _, side := range s.sides {
		x.ADDQ(side.stride, side.first)
	}
	x.DECQ(s.count)
	x.JNZ(to("row"))
	x.RET()
}

// copyList copies blocks of unlike sizes. A mask, not a branch, handles any
// size up to a vector.
func (x x86) copyList() {
	x.function("copyList"+x.isa, listParams)
	dst, src, starts, count := x.arg("dst"), x.arg("src"), x.arg("starts"), x.arg("count")
	dstOffsets, srcOffsets := x.arg("dstOffsets"), x.arg("srcOffsets")
	x.ADDQ(x.arg("dstBias"), dst)
	x.ADDQ(x.arg("srcBias"), src)
	i, d, s, size, ones, v := x.GP64(), x.GP64(), x.GP64(), x.GP64(), x.GP64(), x.vec(64, 0)
	entry := func(table reg.Register, disp int) operand.Mem {
		return operand.Mem{Base: table, Index: i, Scale: 8, Disp: disp}
	}
	x.MOVQ(operand.I32(-1), ones)
	x.XORL(i.As32(), i.As32())
	x.Label("block")
	x.MOVQ(entry(dstOffsets, 0), d)
	x.MOVQ(entry(srcOffsets, 0), s)
	x.MOVQ(entry(starts, 8), size)
	x.SUBQ(entry(starts, 0), size)
	x.CMPQ(size, imm(64))
	x.JBE(to("last"))
	x.Label("loop")
	x.VMOVUPS(mem(src, s, 0), v)
	x.VMOVUPS(v, mem(dst, d, 0))
	x.ADDQ(imm(64), s)
	x.ADDQ(imm(64), d)
	x.SUBQ(imm(64), size)
	x.CMPQ(size, imm(64))
	x.JA(to("loop"))
	x.Label("last")
	x.BZHIQ(size, ones, size)
	x.KMOVQ(size, reg.K1)
	x.VMOVDQU8_Z(mem(src, s, 0), reg.K1, v)
	x.VMOVDQU8(v, reg.K1, mem(dst, d, 0))
	x.INCQ(i)
	x.CMPQ(i, count)
	x.JB(to("block"))
	x.ret()
}

// permute copies records that span at most width bytes on each side, with one
// masked load, one byte shuffle and one masked store each.
func (x x86) permute(width int) {
	x.function(fmt.Sprint("permute", width, x.isa),
		"dst, src unsafe.Pointer, count, dstStride, srcStride int, dstOffsets, srcOffsets *int, dstMask, srcMask uint64, order *[64]byte")
	s := x.unsizedSeries()
	v, order := x.vec(width, 0), x.vec(width, 1)
	x.KMOVQ(x.arg("dstMask"), reg.K1)
	x.KMOVQ(x.arg("srcMask"), reg.K2)
	x.VMOVUPS(mem(x.arg("order"), nil, 0), order)
	x.eachBlock("record", s, func(dst, src reg.Register) {
		x.VMOVDQU8_Z(mem(src, nil, 0), reg.K2, v)
		x.VPERMB(v, order, v)
		x.VMOVDQU8(v, reg.K1, mem(dst, nil, 0))
	})
}
