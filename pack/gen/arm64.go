package main

import (
	"fmt"
	"slices"
)

// A neon emits arm64 kernels. Avo covers only amd64, and Go's assembler lacks
// most vector arithmetic, so those instructions are written as words.
//
// R0 and R1 walk a block of dst and src, R2 walks old, and R3 holds the size.
// V0-V3 and V4-V7 hold the operands, V16 is scratch, and V17 has 1 in each lane.
type neon struct{ source }

const (
	scratchReg = 16
	oneReg     = 17
)

// Encodings of the "three same" instructions on 128 bits, with the register
// and size fields clear (Arm Architecture Reference Manual, Advanced SIMD).
var neonOpcodes = map[string]uint32{
	"add": 0x4e208400, "mul": 0x4e209c00, "smax": 0x4e206400, "smin": 0x4e206c00, "umax": 0x6e206400, "umin": 0x6e206c00,
	"cmgt": 0x4e203400, "cmhi": 0x6e203400, "cmtst": 0x4e208c00,
	"fadd": 0x4e20d400, "fmul": 0x6e20dc00, "fmax": 0x4e20f400, "fmin": 0x4ea0f400,
	"and": 0x4e201c00, "orr": 0x4ea01c00, "eor": 0x6e201c00, "bit": 0x6ea01c00,
}

func writeARM64() {
	// NEON cannot multiply 64-bit lanes.
	list := slices.DeleteFunc(reductions(), func(r reduction) bool { return r.op == "Prod" && r.elem == element{"Uint", 8} })
	var n neon
	n.line(generated + buildTags + `#include "textflag.h"`)
	for _, r := range list {
		n.reduce(r)
		n.fetch(r)
	}
	write("vector_gen_arm64.s", n.Bytes())
	stubs := newStubs()
	stubs.table("NEON", list)
	write("vector_gen_arm64.go", stubs.Bytes())
}

func (n *neon) emit(format string, args ...any) { n.line("\t"+format, args...) }

// text starts a function, and loads its arguments into the given registers.
func (n *neon) text(r reduction, name string, args []string, regs ...int) {
	n.line("\nTEXT ·%s(SB), NOSPLIT, $0-%d", name, 8*len(args))
	for i, arg := range args {
		n.emit("MOVD %s+%d(FP), R%d", arg, 8*i, regs[i])
	}
	if r.logical() {
		n.emit("MOVD $1, R4")
		n.emit("VDUP R4, V%d.%s", oneReg, []string{"B16", "H8", "S4", "D2"}[log2(r.elem.size)])
	}
}

func (n *neon) reduce(r reduction) {
	n.text(r, r.name("NEON"), []string{"dst", "src", "size", "count", "dstStride", "srcStride", "dstOffsets", "srcOffsets"},
		6, 7, 3, 5, 8, 9, 10, 11)
	n.line("block:")
	for side := range 2 {
		n.emit("MOVD R%d, R%d", 6+side, side)
		n.emit("ADD R%d, R%d", 8+side, 6+side)
		n.emit("CBZ R%d, strided%d", 10+side, side)
		n.emit("MOVD.P 8(R%d), R4", 10+side)
		n.emit("ADD R4, R%d", side)
		n.line("strided%d:", side)
	}
	n.reduceBlock(r, false)
	n.emit("SUB $1, R5")
	n.emit("CBNZ R5, block")
	n.emit("RET")
}

func (n *neon) fetch(r reduction) {
	n.text(r, r.fetchName("NEON"), []string{"old", "dst", "src", "size"}, 2, 0, 1, 3)
	n.reduceBlock(r, true)
	n.emit("RET")
}

// reduceBlock emits a loop over 64 bytes, and then a step for each bit that is
// left in the size.
func (n *neon) reduceBlock(r reduction, fetch bool) {
	step := func(size int) {
		n.emit("VLD1 (R0), %s", neonRegisters(size, 0))
		n.emit("VLD1.P %d(R1), %s", size, neonRegisters(size, 4))
		if fetch {
			n.emit("VST1.P %s, %d(R2)", neonRegisters(size, 0), size)
		}
		for i := range max(size/16, 1) {
			n.combine(r, i, 4+i)
		}
		n.emit("VST1.P %s, %d(R0)", neonRegisters(size, 0), size)
	}
	n.emit("LSR $6, R3, R4")
	n.emit("CBZ R4, tail")
	n.line("loop:")
	step(64)
	n.emit("SUB $1, R4")
	n.emit("CBNZ R4, loop")
	n.line("tail:")
	for size := 32; size >= r.elem.size; size /= 2 {
		n.emit("TBZ $%d, R3, no%d", log2(size), size)
		step(size)
		n.line("no%d:", size)
	}
}

// neonRegisters names size bytes of the registers from first on.
func neonRegisters(size, first int) string {
	if size < 16 {
		return fmt.Sprintf("V%d.%c[0]", first, "BHSD"[log2(size)])
	}
	list := fmt.Sprintf("V%d.B16", first)
	for i := 1; i < size/16; i++ {
		list += fmt.Sprintf(", V%d.B16", first+i)
	}
	return "[" + list + "]"
}

// op emits d = a name b on lanes of the given size; 1 for a bitwise instruction.
func (n *neon) op(name string, size, d, a, b int) {
	sizeField := log2(size)
	if name[0] == 'f' {
		sizeField -= 2
	}
	word := neonOpcodes[name] | uint32(sizeField<<22|b<<16|a<<5|d)
	n.emit("WORD $%#x // %s v%[4]d.%[3]s, v%[5]d.%[3]s, v%[6]d.%[3]s", word, name, []string{"16b", "8h", "4s", "2d"}[log2(size)], d, a, b)
}

// combine emits a = a op b.
func (n *neon) combine(r reduction, a, b int) {
	size, class := r.elem.size, r.elem.class
	bitwise := map[string]string{"And": "and", "Or": "orr", "Xor": "eor"}[r.op[1:]]
	name := map[string]string{"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}[r.op]
	switch {
	case r.logical():
		n.op("cmtst", size, a, a, a)
		n.op("cmtst", size, b, b, b)
		n.op(bitwise, 1, a, a, b)
		n.op("and", 1, a, a, oneReg)
	case bitwise != "":
		n.op(bitwise, 1, a, a, b)
	case class == "Float":
		n.op("f"+name, size, a, a, b)
	case r.op == "Sum" || r.op == "Prod":
		n.op(name, size, a, a, b)
	case size == 8: // no maximum or minimum of 64-bit lanes either
		left, right := a, b
		if r.op == "Max" {
			left, right = b, a
		}
		n.op(map[string]string{"Int": "cmgt", "Uint": "cmhi"}[class], size, scratchReg, left, right)
		n.op("bit", 1, a, b, scratchReg)
	default:
		n.op(map[string]string{"Int": "s", "Uint": "u"}[class]+name, size, a, a, b)
	}
}
