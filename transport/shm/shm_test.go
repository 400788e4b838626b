package shm_test

import (
	"runtime"
	"testing"

	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/shm"
	"github.com/rma/rma/transport/transporttest"
)

func TestContractBetweenProcesses(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("processes share memory only on Linux")
	}
	for name, crossMemory := range map[string]bool{"with cross-memory attach": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			transporttest.Run(t, func(cfg transport.Config) (transport.Transport, error) { return shm.Open(cfg, crossMemory) })
		})
	}
}

func TestContractBetweenGoroutines(t *testing.T) {
	hubs := map[[32]byte]*shm.Hub{} // a job's ranks share a secret
	transporttest.Run(t, func(cfg transport.Config) (transport.Transport, error) {
		if cfg.Rank == 0 {
			hubs[cfg.Secret] = new(shm.Hub)
		}
		return hubs[cfg.Secret].Open(cfg)
	})
}
