package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Registers 0 and 1 hold the operands, and 2 and 3 are scratch.
const (
	constantReg = 4
	zeroReg     = 5
)

// A block this long is often one slice of many, which outgrow the second cache together.
const prefetchFrom, prefetchAhead = 128 << 10, 1024

func (x x86) reduce(r reduction) {
	x.text(r.name(x.isa), kernelParams)
	s := x.series()
	x.constants(r)
	x.eachBlock("block", s, func(dst, src reg.Register) { x.reduceBlock(r, s.size, nil, dst, src) })
}

func (x x86) fetch(r reduction) {
	x.text(r.fetchName(x.isa), fetchParams)
	x.constants(r)
	x.reduceBlock(r, x.arg("size"), x.arg("old"), x.arg("dst"), x.arg("src"))
	x.ret()
}

// reduceBlock emits a loop over pairs of cache lines, and then a step for each bit
// that is left in size. Steps never overlap, and need no masks.
func (x x86) reduceBlock(r reduction, size, old, dst, src reg.Register) {
	at, end := x.GP64(), x.GP64()
	step := func(n, disp int) {
		a, b := x.vec(n, 0), x.vec(n, 1)
		x.load(n, mem(dst, at, disp), a)
		x.load(n, mem(src, at, disp), b)
		if old != nil {
			x.store(n, a, mem(old, at, disp))
		}
		x.combine(r, n)
		x.store(n, a, mem(dst, at, disp))
	}
	steps := func(n int) {
		for disp := 0; disp < n; disp += x.width {
			step(min(n, x.width), disp)
		}
	}
	x.XORL(at.As32(), at.As32())
	x.MOVQ(size, end)
	x.ANDQ(operand.I32(-128), end)
	x.JZ(to("tail"))
	loop := func(label string) {
		steps(128)
		x.ADDQ(imm(128), at)
		x.CMPQ(at, end)
		x.JB(to(label))
	}
	prefetches := x.width == 64 // it gains nothing on Zen 3, which has only AVX2
	if prefetches {
		x.CMPQ(size, imm(prefetchFrom))
		x.JAE(to("prefetch"))
	}
	x.Label("loop")
	loop("loop")
	x.Label("rest")
	x.CMPQ(at, size)
	x.JE(to("done"))
	x.Label("tail")
	for n := 64; n >= r.elem.size; n /= 2 {
		skip := fmt.Sprint("no", n)
		x.TESTQ(imm(n), size)
		x.JZ(to(skip))
		steps(n)
		x.ADDQ(imm(n), at)
		x.Label(skip)
	}
	if prefetches {
		x.JMP(to("done"))
		x.Label("prefetch")
		x.PREFETCHT0(mem(src, at, prefetchAhead))
		x.PREFETCHT0(mem(src, at, prefetchAhead+64))
		loop("prefetch")
		x.JMP(to("rest"))
	}
	x.Label("done")
}

type instruction = func(...operand.Op)

// lanes picks the instruction for the lane size: they are listed from the
// smallest lanes up, and end with 8 bytes.
func lanes(e element, list ...instruction) instruction { return list[len(list)-4+log2(e.size)] }

// constants loads what combine needs for r.
func (x x86) constants(r reduction) {
	var pattern uint64
	switch bits := 8 * r.elem.size; {
	case r.logical():
		pattern = 1
		x.VXORPS(x.vec(16, zeroReg), x.vec(16, zeroReg), x.vec(16, zeroReg))
	case r.op == "Max" && r.elem.class == "Float":
		pattern = 1<<(bits-1) - 1
	case r.op == "Prod" && bits == 8:
		pattern = 0x00ff00ff00ff00ff
	case (r.op == "Max" || r.op == "Min") && r.elem == element{"Uint", 8} && x.width == 32:
		pattern = 1 << 63
	default:
		return
	}
	if r.op != "Prod" {
		for n := 8 * r.elem.size; n < 64; n *= 2 {
			pattern |= pattern << n
		}
	}
	word := x.GP64()
	x.MOVQ(operand.U64(pattern), word)
	x.VMOVQ(word, x.vec(16, constantReg))
	x.VPBROADCASTQ(x.vec(16, constantReg), x.vec(x.width, constantReg))
}

// combine emits a = a op b on registers of size bytes.
func (x x86) combine(r reduction, size int) {
	a, b, t, u := x.vec(size, 0), x.vec(size, 1), x.vec(size, 2), x.vec(size, 3)
	constant, zero := x.vec(size, constantReg), x.vec(size, zeroReg)
	e, avx2 := r.elem, x.width == 32
	bitwise := map[string]instruction{"And": x.VANDPS, "Or": x.VORPS, "Xor": x.VXORPS}[r.op[1:]]
	unsignedMin := lanes(e, x.VPMINUB, x.VPMINUW, x.VPMINUD, x.VPMINUQ)
	switch {
	case e.class == "Float":
		x.combineFloats(r, a, b, t, constant)
	case bitwise != nil:
		for _, v := range []reg.Register{a, b} {
			switch {
			case !r.logical():
			case avx2 && e.size == 8:
				x.VPCMPEQQ(zero, v, v)
				x.VANDNPS(constant, v, v)
			default:
				unsignedMin(constant, v, v)
			}
		}
		bitwise(b, a, a)
	case r.op == "Sum":
		lanes(e, x.VPADDB, x.VPADDW, x.VPADDD, x.VPADDQ)(b, a, a)
	case r.op == "Prod" && e.size == 1: // even and odd bytes, each in 16-bit lanes
		x.VPMULLW(b, a, t)
		x.VANDPS(constant, t, t)
		x.VPSRLW(operand.U8(8), a, a)
		x.VANDNPS(b, constant, b)
		x.VPMULLW(b, a, a)
		x.VORPS(t, a, a)
	case r.op == "Prod" && e.size == 8 && avx2: // from 32-bit halves
		x.VPSRLQ(operand.U8(32), a, t)
		x.VPMULUDQ(b, t, t)
		x.VPSRLQ(operand.U8(32), b, u)
		x.VPMULUDQ(a, u, u)
		x.VPADDQ(u, t, t)
		x.VPSLLQ(operand.U8(32), t, t)
		x.VPMULUDQ(b, a, a)
		x.VPADDQ(t, a, a)
	case r.op == "Prod":
		lanes(e, x.VPMULLW, x.VPMULLD, x.VPMULLQ)(b, a, a)
	case e.size == 8 && avx2: // Max or Min, by a signed comparison
		left, right := a, b
		if e.class == "Uint" {
			x.VXORPS(constant, a, t)
			x.VXORPS(constant, b, u)
			left, right = t, u
		}
		if r.op == "Max" {
			left, right = right, left
		}
		x.VPCMPGTQ(right, left, t)
		x.VBLENDVPD(t, b, a, a)
	default:
		map[string]instruction{
			"MaxInt":  lanes(e, x.VPMAXSB, x.VPMAXSW, x.VPMAXSD, x.VPMAXSQ),
			"MinInt":  lanes(e, x.VPMINSB, x.VPMINSW, x.VPMINSD, x.VPMINSQ),
			"MaxUint": lanes(e, x.VPMAXUB, x.VPMAXUW, x.VPMAXUD, x.VPMAXUQ),
			"MinUint": unsignedMin,
		}[r.op+e.class](b, a, a)
	}
}

// The machine's maximum and minimum give their second operand for NaNs and for
// zeros. Taking both orders yields both operands then: their OR is a NaN or the
// lesser zero, and the AND of their signs is that of the greater zero.
func (x x86) combineFloats(r reduction, a, b, t, magnitude reg.Register) {
	switch e := r.elem; r.op {
	case "Sum":
		lanes(e, x.VADDPS, x.VADDPD)(b, a, a)
	case "Prod":
		lanes(e, x.VMULPS, x.VMULPD)(b, a, a)
	case "Min":
		lanes(e, x.VMINPS, x.VMINPD)(a, b, t)
		lanes(e, x.VMINPS, x.VMINPD)(b, a, a)
		x.VORPS(t, a, a)
	case "Max":
		lanes(e, x.VMAXPS, x.VMAXPD)(a, b, t)
		lanes(e, x.VMAXPS, x.VMAXPD)(b, a, a)
		x.VANDPS(t, a, b)
		x.VORPS(t, a, a)
		x.VORPS(magnitude, b, b)
		x.VANDPS(b, a, a)
	}
}
