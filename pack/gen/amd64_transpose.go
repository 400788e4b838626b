package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A tile is a square of elements of size bytes, whose rows are one cache line each.
type tile struct {
	size                           int
	dst, src, dstStride, srcStride reg.Register
}

// transpose turns count tiles, which lie side by side in dst, and one below another in src.
func (x x86) transpose(size int) {
	x.function(fmt.Sprint("transpose", size, x.isa), "dst, src unsafe.Pointer, count, dstStride, srcStride int")
	dst, src, count := x.arg("dst"), x.arg("src"), x.arg("count")
	t := tile{size, dst, src, x.arg("dstStride"), x.arg("srcStride")}
	if x.width == 64 {
		x.turnByLines(t)
	} else {
		x.turnByLanes(t)
	}
	x.ADDQ(imm(64), dst)
	x.DECQ(count)
	x.JNZ(to("tile"))
	if x.width == 64 && 64/size+2 >= 16 {
		x.VZEROUPPER()
	}
	x.ret()
}

// interleave transposes the square that n rows hold, by mixing row i with row i+n/2, log2(n)
// times over. Mix puts the low halves of a and b into low, and the high ones into a.
func interleave(rows []reg.Register, spare reg.Register, mix func(a, b, low reg.Register)) []reg.Register {
	n := len(rows)
	for range log2(n) {
		var next []reg.Register
		for i := range n / 2 {
			a, b := rows[i], rows[i+n/2]
			mix(a, b, spare)
			next, spare = append(next, spare, a), b
		}
		rows = next
	}
	return rows
}

// turnByLines starts the loop at "tile", with a vector for each row. It leaves src at the next tile.
func (x x86) turnByLines(t tile) {
	n, words := 64/t.size, t.size/4
	x.StaticGlobal(fmt.Sprint("interleave", t.size))
	table := operand.NewDataAddr(operand.NewStaticSymbol(fmt.Sprint("interleave", t.size)), 0)
	x.DataAttributes(attr.RODATA | attr.NOPTR)
	for word := range 32 {
		lane := word / words
		x.AppendDatum(operand.U32(lane%2*16 + lane/2*words + word%words))
	}
	row, lowOrder, highOrder := x.GP64(), x.vec(64, n), x.vec(64, n+1)
	x.VMOVUPS(table, lowOrder)
	x.VMOVUPS(table.Offset(64), highOrder)
	x.Label("tile")
	rows := make([]reg.Register, n)
	for i := range rows {
		rows[i] = x.vec(64, i)
		x.VMOVUPS(mem(t.src, nil, 0), rows[i])
		x.ADDQ(t.srcStride, t.src)
	}
	rows = interleave(rows, x.vec(64, n+2), func(a, b, low reg.Register) {
		x.VMOVAPS(a, low)
		x.VPERMT2D(b, lowOrder, low)
		x.VPERMT2D(b, highOrder, a)
	})
	x.MOVQ(t.dst, row)
	for _, v := range rows {
		x.VMOVUPS(v, mem(row, nil, 0))
		x.ADDQ(t.dstStride, row)
	}
}

// turnByLanes is turnByLines for AVX2, which shuffles cheaply only within lanes of 16 bytes.
// Each lane of the rows of src becomes n whole rows of dst, in two vectors each.
func (x x86) turnByLanes(t tile) {
	n, from, row := 16/t.size, x.GP64(), x.GP64()
	low, high := x.VUNPCKLPD, x.VUNPCKHPD
	if t.size == 4 {
		low, high = x.VUNPCKLPS, x.VUNPCKHPS
	}
	x.Label("tile")
	x.MOVQ(t.dst, row)
	for lane := 0; lane < 64; lane += 16 {
		x.MOVQ(t.src, from)
		var halves [2][]reg.Register
		for half := range halves {
			first, rows := half*(n+1), make([]reg.Register, n)
			for i := range rows {
				rows[i] = x.vec(32, first+i)
				x.VMOVUPS(mem(from, nil, lane), x.vec(16, first+i))
				x.ADDQ(t.srcStride, from)
			}
			for _, v := range rows {
				x.VINSERTF128(operand.U8(1), mem(from, nil, lane), v, v)
				x.ADDQ(t.srcStride, from)
			}
			halves[half] = interleave(rows, x.vec(32, first+n), func(a, b, spare reg.Register) {
				low(b, a, spare)
				high(b, a, a)
			})
		}
		for i := range n {
			x.VMOVUPS(halves[0][i], mem(row, nil, 0))
			x.VMOVUPS(halves[1][i], mem(row, nil, 32))
			x.ADDQ(t.dstStride, row)
		}
	}
	x.MOVQ(from, t.src)
}
