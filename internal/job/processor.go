package job

import (
	"os"
	"runtime"
)

// AddProcessor raises GOMAXPROCS by one, so that the engine's goroutine need not
// wait for a computing one to be preempted. It leaves alone a value that the user
// chose, and returns how to undo itself.
func AddProcessor() (undo func() error) {
	undo = func() error { return nil }
	if os.Getenv("GOMAXPROCS") != "" {
		return undo
	}
	current := runtime.GOMAXPROCS(0)
	runtime.SetDefaultGOMAXPROCS()
	if runtime.GOMAXPROCS(0) != current {
		runtime.GOMAXPROCS(current)
		return undo
	}
	runtime.GOMAXPROCS(current + 1)
	return func() error {
		if runtime.GOMAXPROCS(0) == current+1 {
			runtime.SetDefaultGOMAXPROCS()
		}
		return nil
	}
}
