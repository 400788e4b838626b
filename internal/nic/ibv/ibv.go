// Package ibv implements package nic on libibverbs, which it opens at run time.
//
// Verbs is built in on Linux with cgo, where <infiniband/verbs.h> exists. The
// build tag "verbs" turns its absence into a compile error.
package ibv

import (
	"fmt"
	"os"

	"github.com/rma/rma/internal/nic"
)

const sysfs = "/sys/class/infiniband"

// Driver is the host's libibverbs.
type Driver struct{}

// unreachable explains why libibverbs offers no device. That is a fault only if
// the kernel has one.
func unreachable(cause error) error {
	devices, _ := os.ReadDir(sysfs) // absent without RDMA modules
	if len(devices) == 0 {
		return nic.ErrNoDevice
	}
	return fmt.Errorf("%s is unusable: %w", devices[0].Name(), cause)
}
