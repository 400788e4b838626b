//go:build !cgo || !linux

package pmix

import "errors"

var errUnsupported = errors.New("the launcher offers PMIx, which needs a program built for Linux with CGO_ENABLED=1; " +
	"rebuild it, or start it with srun --mpi=pmi2, Hydra's mpiexec or rma run")

// A Client cannot be had in this build. Its interface only gives it the real one's methods.
type Client interface {
	Rank() int
	Size() int
	Put(key string, value []byte) error
	Fence() error
	Get(rank int, key string, limit int) ([]byte, error)
	Abort(code int)
	Close() error
}

// Connect says why this build cannot use PMIx.
func Connect() (Client, error) { return nil, errUnsupported }
