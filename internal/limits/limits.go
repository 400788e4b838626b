// Package limits finds out which limit of the system a process is near or has met.
package limits

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Explain adds the name and value of the limit behind EMFILE, ENFILE or ENOMEM.
// It returns other errors, and those it has explained before, as they are.
func Explain(err error) error {
	if _, done := errors.AsType[*limitError](err); done {
		return err
	}
	switch {
	case errors.Is(err, unix.EMFILE):
		files, _ := softLimit(unix.RLIMIT_NOFILE)
		return &limitError{err, fmt.Sprintf("ulimit -n is %d", files)}
	case errors.Is(err, unix.ENFILE):
		return &limitError{err, systemFileLimit()}
	case errors.Is(err, unix.ENOMEM):
		return &limitError{err, memoryLimit()}
	}
	return err
}

type limitError struct {
	cause error
	limit string
}

func (e *limitError) Error() string { return fmt.Sprintf("%v (%s)", e.cause, e.limit) }
func (e *limitError) Unwrap() error { return e.cause }

// memoryLimit names the likeliest reason why the kernel refused memory.
func memoryLimit() string {
	if limit, reached := mappingLimit(); reached {
		return limit
	}
	if bytes, set := softLimit(unix.RLIMIT_AS); set {
		return fmt.Sprintf("ulimit -v is %d KiB", bytes>>10)
	}
	if bytes, set := softLimit(unix.RLIMIT_DATA); set {
		return fmt.Sprintf("ulimit -d is %d KiB", bytes>>10)
	}
	free, limit := Memory()
	return fmt.Sprintf("%d MiB left of %s", free>>20, limit)
}

func softLimit(resource int) (value uint64, set bool) {
	var limit unix.Rlimit
	err := unix.Getrlimit(resource, &limit)
	return limit.Cur, err == nil && limit.Cur != unix.RLIM_INFINITY
}

// Met reports whether err says that this process is out of descriptors or memory.
func Met(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
}

// Descriptors reports, by trying, whether n more descriptors can be opened.
func Descriptors(n int) error {
	for range n {
		fd, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("%d more descriptors are needed: %w", n, Explain(err))
		}
		defer unix.Close(fd) //nolint:errcheck // nothing was written
	}
	return nil
}
