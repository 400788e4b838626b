package engine

import "golang.org/x/sys/unix"

// yieldCore lets another thread have this core. sched_yield cannot fail.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// populate gives mem its pages in one call, on kernels that know how.
func populate(mem []byte) bool { return unix.Madvise(mem, unix.MADV_POPULATE_WRITE) == nil }
