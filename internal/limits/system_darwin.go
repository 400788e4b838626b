package limits

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// Memory returns the size of physical memory, and its name for an error message.
func Memory() (free int64, limit string) {
	size, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		size = math.MaxInt64
	}
	return int64(size), "the machine's physical memory"
}

func systemFileLimit() string {
	files, _ := unix.SysctlUint32("kern.maxfiles")
	return fmt.Sprintf("kern.maxfiles is %d", files)
}

func mappingLimit() (limit string, reached bool) { return "", false }
