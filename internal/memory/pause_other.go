//go:build !amd64 || purego

package memory

// Pause is a hint about spinning, which this build does not give.
func Pause() {}
