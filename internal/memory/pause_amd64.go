//go:build !purego

package memory

// Pause goes between looks at a word that another core will write. Without it the
// processor runs many looks ahead, and must undo them all when the word changes.
func Pause()
