package verbs

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/rma/rma/internal/nic/simnic"
	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/transporttest"
)

type opener = func(transport.Config) (transport.Transport, error)

// needDevice skips on a host without RDMA, unless TEST_VERBS=1 says that it has it.
func needDevice(t testing.TB) {
	t.Helper()
	_, err := Ports("")
	if errors.Is(err, ErrNoDevice) && os.Getenv("TEST_VERBS") != "1" {
		t.Skipf("%v; run this test under scripts/softroce-vm", err)
	}
	must(t, err)
}

// simulate makes a fabric whose rules must hold until the test ends.
func simulate(t testing.TB, seed uint64) (*simnic.Fabric, opener) {
	fabric := simnic.NewFabric(seed)
	t.Cleanup(func() {
		if err := fabric.Err(); err != nil {
			t.Error(err)
		}
		if locked := fabric.Stats().Locked; locked != 0 {
			t.Errorf("%d bytes are still registered", locked)
		}
	})
	return fabric, func(cfg transport.Config) (transport.Transport, error) { return OpenOn(fabric.Driver(), cfg) }
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestContractOnDevice(t *testing.T) {
	needDevice(t)
	transporttest.Run(t, Open)
}

func TestContractOnSimulator(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			fabric, open := simulate(t, seed)
			fabric.AllowRefusals(1) // the suite writes once where it may not
			transporttest.Run(t, open)
		})
	}
}
