package memory

import "sync/atomic"

var (
	wordsMapped atomic.Bool
	edge        atomic.Uint32
)

// ExpectEdges turns on Edge, in a process that maps words of other processes.
func ExpectEdges() { wordsMapped.Store(true) }

// Edge goes before a release, and after an acquire, of a word that may be mapped.
// The race detector ignores atomics outside the Go heap, and would otherwise miss
// the order that they give. In other builds Edge is nothing.
func Edge() {
	if raceDetector && wordsMapped.Load() {
		edge.Add(1)
	}
}
