package main

import (
	"bytes"
	"log"
	"math/bits"
	"strings"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// An x86 emits kernels for one vector width.
type x86 struct {
	*build.Context
	isa   string
	width int
	stubs *source
}

func writeAMD64() {
	ctx, stubs := build.NewContext(), newStubs()
	for _, x := range []x86{{ctx, "AVX2", 32, stubs}, {ctx, "AVX512", 64, stubs}} {
		stubs.table(x.isa, reductions())
		for _, r := range reductions() {
			x.reduce(r)
			x.fetch(r)
		}
		x.copies()
	}
	file := must(ctx.Result())
	if err := pass.Compile.Execute(file); err != nil {
		log.Fatal(err)
	}
	text := must(printer.NewGoAsm(printer.Config{Name: "gen"}).Print(file))
	write("vector_gen_amd64.s", bytes.Replace(text, []byte(generated), []byte(generated+buildTags), 1))
	write("vector_gen_amd64.go", stubs.Bytes())
}

// text starts a function. Avo needs only the sizes of the parameters.
func (x x86) text(name, params string) {
	x.Function(name)
	x.Attributes(attr.NOSPLIT)
	x.SignatureExpr("func(" + strings.ReplaceAll(params, "unsafe.Pointer", "uintptr") + ")")
}

// function starts a function, and declares it in Go.
func (x x86) function(name, params string) {
	x.stubs.declare(name, params)
	x.text(name, params)
}

func (x x86) arg(name string) reg.Register { return x.Load(x.Param(name), x.GP64()) }

func (x x86) ret() {
	if x.width == 32 {
		x.VZEROUPPER()
	}
	x.RET()
}

// vec returns vector register i, wide enough for size bytes. AVX-512 starts with
// the upper 16, which need no VZEROUPPER.
func (x x86) vec(size, i int) reg.Register {
	if x.width == 64 {
		i ^= 16
	}
	spec := map[int]reg.Spec{64: reg.S512, 32: reg.S256}[size]
	if size <= 16 {
		spec = reg.S128
	}
	return reg.LookupPhysical(reg.KindVector, reg.Index(i), spec)
}

func mem(base, index reg.Register, disp int) operand.Mem {
	if index == nil {
		return operand.Mem{Base: base, Disp: disp}
	}
	return operand.Mem{Base: base, Index: index, Scale: 1, Disp: disp}
}

func imm(n int) operand.Op       { return operand.U32(n) }
func to(label string) operand.Op { return operand.LabelRef(label) }

// load and store move size bytes: any power of two up to the vector width.
func (x x86) load(size int, from operand.Mem, v reg.Register) {
	switch size {
	case 1:
		x.VPBROADCASTB(from, v)
	case 2:
		x.VPBROADCASTW(from, v)
	case 4:
		x.VMOVD(from, v)
	case 8:
		x.VMOVQ(from, v)
	default:
		x.VMOVUPS(from, v)
	}
}

func (x x86) store(size int, v reg.Register, to operand.Mem) {
	switch size {
	case 1:
		x.VPEXTRB(operand.U8(0), v, to)
	case 2:
		x.VPEXTRW(operand.U8(0), v, to)
	case 4:
		x.VMOVD(v, to)
	case 8:
		x.VMOVQ(v, to)
	default:
		x.VMOVUPS(v, to)
	}
}

// A series holds the arguments of a kernel.
type series struct {
	size, count reg.Register
	sides       [2]struct{ first, stride, offsets reg.Register } // dst, src
}

func (x x86) series() series {
	s := x.unsizedSeries()
	s.size = x.arg("size")
	return s
}

func (x x86) unsizedSeries() series {
	s := series{count: x.arg("count")}
	for i, name := range []string{"dst", "src"} {
		s.sides[i].first, s.sides[i].stride, s.sides[i].offsets = x.arg(name), x.arg(name+"Stride"), x.arg(name+"Offsets")
	}
	return s
}

// eachBlock emits the rest of a kernel: body for each block, and the return. Offsets are
// added out of line, so that a strided loop takes one jump for each block.
func (x x86) eachBlock(label string, s series, body func(dst, src reg.Register)) {
	indexed, block := x.GP64(), [2]reg.Register{x.GP64(), x.GP64()}
	x.MOVQ(s.sides[0].offsets, indexed)
	x.ORQ(s.sides[1].offsets, indexed)
	next := func() {
		for i, side := range s.sides {
			x.MOVQ(side.first, block[i])
			x.ADDQ(side.stride, side.first)
		}
	}
	x.JZ(to(label + "_strided"))
	x.Label(label + "_indexed")
	next()
	for i, side := range s.sides {
		strided := label + []string{"_dst", "_src"}[i]
		x.TESTQ(side.offsets, side.offsets)
		x.JZ(to(strided))
		x.ADDQ(mem(side.offsets, nil, 0), block[i])
		x.ADDQ(operand.U8(8), side.offsets)
		x.Label(strided)
	}
	x.JMP(to(label))
	x.Label(label + "_next")
	x.TESTQ(indexed, indexed)
	x.JNZ(to(label + "_indexed"))
	x.Label(label + "_strided")
	next()
	x.Label(label)
	body(block[0], block[1])
	x.DECQ(s.count)
	x.JNZ(to(label + "_next"))
	x.ret()
}

// log2 returns the exponent of a power of two.
func log2(n int) int { return bits.TrailingZeros(uint(n)) }
