package tcp

import (
	"fmt"
	"testing"

	"github.com/sourcegraph/conc"
)

// benchmarkBursts times bursts of payloads, each answered by one small frame.
// Both ranks spin, so it needs two free cores.
func benchmarkBursts(b *testing.B, ranks, size, burst int) {
	all := star(b, ranks)
	origin, target := all[0], all[1]
	payload := make([]byte, size)
	for i := range payload {
		payload[i] = byte(i) // untouched pages would all be the one zero page
	}
	target.landing = make([]byte, maxBulk)
	var group conc.WaitGroup
	defer group.Wait()
	group.Go(func() {
		for range b.N {
			target.await(burst)
			target.send(0, payload[:8])
		}
	})
	b.SetBytes(int64(size * burst))
	b.ReportAllocs()
	b.ResetTimer()
	for range b.N {
		for range burst {
			origin.send(1, payload)
		}
		origin.await(1)
	}
}

func BenchmarkPingPong(b *testing.B) {
	for _, size := range []int{8, 8 << 10, 64 << 10, 1 << 20} {
		b.Run(fmt.Sprint("bytes=", size), func(b *testing.B) { benchmarkBursts(b, 2, size, 1) })
	}
	for _, links := range []int{maxScanned, 64} {
		b.Run(fmt.Sprint("links=", links), func(b *testing.B) { benchmarkBursts(b, 1+links, 8, 1) })
	}
}

func BenchmarkBandwidth(b *testing.B) {
	for _, size := range []int{8 << 10, 64 << 10, 1 << 20} {
		b.Run(fmt.Sprint("bytes=", size), func(b *testing.B) { benchmarkBursts(b, 2, size, 64) })
	}
}
