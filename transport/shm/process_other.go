//go:build !linux

package shm

import (
	"errors"
	"fmt"

	"github.com/rma/rma/transport"
)

// Open fails: processes share memory only on Linux.
func Open(transport.Config, bool) (transport.Transport, error) {
	return nil, fmt.Errorf("%w: shared memory between processes needs Linux", errors.ErrUnsupported)
}
