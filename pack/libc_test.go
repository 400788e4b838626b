//go:build cgo

package pack_test

import (
	"fmt"
	"testing"

	"github.com/rma/rma/pack"
	"github.com/rma/rma/pack/internal/libc"
)

// BenchmarkMove copies one block, or 64 different ones in turn, beside the C
// library's memcpy called from a C loop.
func BenchmarkMove(b *testing.B) {
	for _, c := range []struct{ size, blocks int }{
		{512, 1}, {2 << 10, 1}, {8 << 10, 1}, {64 << 10, 1}, {1 << 20, 1}, {4 << 20, 1}, {64 << 20, 1}, {1 << 30, 1},
		{512, 64}, {8 << 10, 64}, {64 << 10, 64}, {1 << 20, 64},
	} {
		b.Run(fmt.Sprintf("%dx%d", c.blocks, c.size), func(b *testing.B) {
			total := c.size * c.blocks
			to, from := touched[byte](total+2048), touched[byte](total+2048)
			for _, skew := range []int{0, 1043} {
				dst, src := to[skew%64:][:total], from[skew:][:total]
				race(b, fmt.Sprint("skew", skew), total, func(rounds int) {
					for range rounds {
						for at := 0; at < total; at += c.size {
							pack.Move(dst[at:at+c.size], src[at:at+c.size])
						}
					}
				}, func(rounds int) { libc.CopyBlocks(dst, src, c.size, rounds) })
			}
		})
	}
}
