package verbs

import (
	"fmt"
	"math"
	"testing"

	"github.com/rma/rma/transport"
)

// The figures of a device class come from these benchmarks.

func devicePair(b *testing.B) (*testJob, transport.Link) {
	needDevice(b)
	j := newJob(b, Open, 2)
	return j, j.ranks[0].Link(1)
}

// BenchmarkFrames sends n bytes in frames, and waits for a short reply.
func BenchmarkFrames(b *testing.B) {
	j, there := devicePair(b)
	origin, target := j.ranks[0], j.ranks[1]
	var data [bufferSize]byte
	target.onFrame = func(_ int, frame []byte) { copy(data[:], frame) }
	for _, n := range []int{8, 512, 2048, 8 << 10, 64 << 10, 1 << 20} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				origin.frames, target.frames = 0, 0
				for left := n; left > 0; left -= bufferSize {
					j.until(func() bool { return there.Reserve(bufferSize) != nil })
					there.Send(copy(there.Reserve(bufferSize), data[:min(left, bufferSize)]))
				}
				j.until(func() bool { return target.frames*bufferSize >= n })
				j.send(target.Link(0), 8)
				j.until(func() bool { return origin.frames == 1 })
			}
		})
	}
}

// BenchmarkOneSided moves segments with gaps between them, and flushes.
func BenchmarkOneSided(b *testing.B) {
	j, there := devicePair(b)
	const span = 2 << 20
	one, remote, registered, heap := there.OneSided(), j.expose(1, span), j.expose(0, span).mem, make([]byte, span)
	for _, shape := range []struct{ count, size int }{
		{1, 8}, {1, 8 << 10}, {1, 64 << 10}, {1, 128 << 10}, {1, 256 << 10}, {1, 1 << 20}, {64, 8}, {64, 8 << 10}, {16, 64 << 10},
	} {
		for _, op := range []struct {
			name string
			call func(uint32, []transport.Segment) int
		}{{"write", one.Write}, {"read", one.Read}} {
			for _, way := range []struct {
				name    string
				local   []byte
				pinFrom int
			}{{"registered", registered, 0}, {"staged", heap, math.MaxInt}, {"pinned", heap, 0}} {
				segments := make([]transport.Segment, shape.count)
				for i := range segments {
					segments[i] = remote.at(2*i*shape.size, way.local[i*shape.size:][:shape.size])
				}
				j.ranks[0].class.pinFrom = way.pinFrom
				b.Run(fmt.Sprintf("%dx%d/%s/%s", shape.count, shape.size, op.name, way.name), func(b *testing.B) {
					for b.Loop() {
						j.start(op.call, remote, segments...)
						j.flush(one, true)
					}
				})
			}
		}
	}
}

// BenchmarkSignal writes 8 bytes, until the target has heard of them.
func BenchmarkSignal(b *testing.B) {
	j, there := devicePair(b)
	target, remote, signaler := j.ranks[1], j.expose(1, 8), there.OneSided().(transport.Signaler)
	segment := remote.at(0, make([]byte, 8))
	for b.Loop() {
		target.frames = 0
		j.until(func() bool { return signaler.WriteSignal(remote.Key(), segment, 0) })
		j.until(func() bool { return target.frames == 1 })
	}
}
