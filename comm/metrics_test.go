package comm

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/sourcegraph/conc"

	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/transport/shm"
)

// spawnWithAddrs gives each rank its own RMA_METRICS_ADDR, and returns the warnings
// and what each rank's start-up returned.
func spawnWithAddrs(addrs ...string) (warnings []string, errs []error) {
	errs = make([]error, len(addrs))
	meeting := job.NewMeeting(len(addrs))
	var mu sync.Mutex
	warn := Warnings(func(line string) {
		mu.Lock()
		defer mu.Unlock()
		warnings = append(warnings, line)
	})
	var ranks conc.WaitGroup
	hub := new(shm.Hub)
	for rank, addr := range addrs {
		ranks.Go(func() {
			opts := collect([]Option{MetricsAddr(addr), warn})
			opts.Hub = hub
			world, err := join(meeting.Launcher(rank), opts)
			if err == nil {
				err = world.Close()
			}
			errs[rank] = err
		})
	}
	ranks.Wait()
	return warnings, errs
}

func TestMetricsAddrOnSomeRanks(t *testing.T) {
	warnings, errs := spawnWithAddrs("", "127.0.0.1:0", "")
	if err := errors.Join(errs...); err != nil || len(warnings) != 1 || !strings.HasPrefix(warnings[0], "rank 1's metrics are at http://127.0.0.1:") {
		t.Errorf("got %v, and the warnings %q", err, warnings)
	}
}

func TestMetricsPortInUseFailsEveryRank(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	_, errs := spawnWithAddrs("127.0.0.1:0", "", fmt.Sprint("127.0.0.1:", listener.Addr().(*net.TCPAddr).Port-2))
	for rank, err := range errs {
		if text := fmt.Sprint(err); !strings.Contains(text, "RMA_METRICS_ADDR") || !strings.Contains(text, listener.Addr().String()+": bind") {
			t.Errorf("rank %d got %v", rank, err)
		}
	}
}
