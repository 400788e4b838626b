//go:build !purego

package memory

// Own asks for b's cache lines, so that stores to them need not wait for another core.
func Own(b []byte) {
	if len(b) > 0 {
		own(&b[0], len(b))
	}
}

//go:noescape
func own(p *byte, n int)

// Pause goes between looks at a word that another core will write. Without it the
// processor runs many looks ahead, and must undo them all when the word changes.
func Pause()
