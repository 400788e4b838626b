//go:build !cgo || !linux

package bootstrap

import "errors"

func connectPMIx() (store, error) {
	return nil, errors.New("the launcher offers PMIx, which needs a program built for Linux with CGO_ENABLED=1; " +
		"rebuild it, or start it with srun --mpi=pmi2, Hydra's mpiexec or rma run")
}
