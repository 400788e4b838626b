package shm

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestFillerStreamsOnlyWhereItPays(t *testing.T) {
	for _, c := range []struct {
		name             string
		cached, streamed []float32
		want             bool
	}{
		{"slow caches", []float32{0.16, 0.17}, []float32{0.06, 0.06}, true},
		{"quick caches", []float32{0.05, 0.05}, []float32{0.02, 0.02}, false},
		{"slow memory too", []float32{0.16, 0.17}, []float32{0.13, 0.14}, false},
		{"memory not tried", []float32{0.16, 0.17}, nil, false},
		{"one interrupted trial", []float32{0.05, 0.05, 9}, []float32{0.06, 0.06}, false},
		{"one interrupted stream", []float32{0.16, 0.17}, []float32{0.06, 0.06, 9}, true},
		{"the ranks have moved closer", []float32{0.16, 0.17, 0.16, 0.04, 0.04}, []float32{0.06, 0.06}, false},
	} {
		var f filler
		for _, cost := range c.streamed {
			f.record(&f.streamed, cost)
		}
		for _, cost := range c.cached {
			f.record(&f.cached, cost)
		}
		if f.streams != c.want {
			t.Errorf("%s: streams is %v", c.name, f.streams)
		}
	}
}

func TestFillerCopiesEitherWayAndInTrials(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	r, src := rand.New(source), make([]byte, maxFrame)
	for _, streams := range []bool{false, true} {
		var f filler
		for range 4 * timeEvery {
			f.cached, f.streams = recentCosts{1, 1, 1}, streams
			at, n := r.IntN(cacheLine), r.IntN(maxFrame-cacheLine)
			_, _ = source.Read(src[:n])
			got, want := make([]byte, maxFrame), make([]byte, maxFrame)
			copy(want[at:], src[:n])
			if f.fill(got[at:][:n], src[:n]); !bytes.Equal(got, want) {
				t.Fatalf("%d bytes at %d differ, with streams %v", n, at, streams)
			}
		}
		if f.streamed.median() <= 0 {
			t.Errorf("streaming was not timed, with streams %v", streams)
		}
	}
}
