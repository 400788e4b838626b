//go:build !linux

package engine

import "runtime"

func yieldCore() { runtime.Gosched() }

func populate([]byte) bool { return false }
