//go:build !linux

package shm

import (
	"errors"

	"github.com/rma/rma/transport"
)

// Open fails: processes share memory only on Linux.
func Open(transport.Config, bool) (transport.Transport, error) {
	return nil, errors.New("shared memory between processes needs Linux")
}
