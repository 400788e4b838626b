//go:build !amd64 || purego

package memory

// Own is a hint about cache lines, which this build does not give.
func Own([]byte) {}

// Pause is a hint about spinning, which this build does not give.
func Pause() {}
