package metrics_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/window"
)

// putToNext has rank r make r+1 puts of 16 bytes to the next rank.
func putToNext(world *comm.Comm) error {
	win, err := window.Allocate[int64](world, 2*world.Size(), window.Name("grid"))
	if err != nil {
		return err
	}
	err = win.Fence()
	for i := range world.Rank() + 1 {
		err = errors.Join(err, win.Put([]int64{1, 2}, (world.Rank()+1)%world.Size(), 2*i))
	}
	return errors.Join(err, win.Fence(), win.Free())
}

func scrape(url string) (string, error) {
	response, err := http.Get(url)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	return string(body), errors.Join(err, response.Body.Close())
}

func TestCollectorsShareARegistry(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	err := comm.Spawn(3, func(world *comm.Comm) error {
		return errors.Join(registry.Register(world.Collector()), putToNext(world))
	}, comm.Nodes(2), comm.Transport("shm", "tcp"))
	if err != nil {
		t.Fatal(err)
	}
	err = testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP rma_operations_total Operations that this rank issued.
# TYPE rma_operations_total counter
rma_operations_total{op="put",path="direct",rank="0",transport="shm",window="grid"} 1
rma_operations_total{op="put",path="remote_pack",rank="1",transport="tcp",window="grid"} 2
rma_operations_total{op="put",path="remote_pack",rank="2",transport="tcp",window="grid"} 3
`), "rma_operations_total")
	if err != nil {
		t.Error(err)
	}
}

func TestMetricsEndpoints(t *testing.T) {
	var discovery string
	var groups []struct{ Targets []string }
	scrapeAll := func(world *comm.Comm) error {
		// A scrape must not need the engine.
		engine := (*job.Comm)(world).Member().Engine
		engine.Lock()
		defer engine.Unlock()
		list, err := scrape(discovery)
		if err := errors.Join(err, json.Unmarshal([]byte(list), &groups)); err != nil || len(groups) != 1 || len(groups[0].Targets) != world.Size() {
			return errors.Join(err, fmt.Errorf("the targets are %q", list))
		}
		for rank, target := range groups[0].Targets {
			want := fmt.Sprintf(`rma_transfer_size_bytes_sum{op="put",rank="%d",window="grid"} %d`, rank, 16*(rank+1))
			if page, err := scrape("http://" + target + "/metrics"); !strings.Contains(page, want) {
				return errors.Join(err, fmt.Errorf("no %s in %s", want, page))
			}
		}
		return nil
	}
	err := comm.Spawn(3, func(world *comm.Comm) error {
		if err := putToNext(world); err != nil || world.Rank() != 0 {
			return err
		}
		return scrapeAll(world)
	}, comm.MetricsAddr("127.0.0.1:0"), comm.Warnings(func(line string) {
		discovery = strings.TrimPrefix(line, "metrics targets are listed at ")
	}))
	if err != nil {
		t.Fatal(err)
	}
	for _, target := range groups[0].Targets {
		if _, err := scrape("http://" + target + "/metrics"); err == nil {
			t.Errorf("%s outlives the job", target)
		}
	}
}

func TestReportCoversTheJob(t *testing.T) {
	defer func(was *os.File) { os.Stderr = was }(os.Stderr)
	for _, ranks := range []int{2, 3, 7, 8} {
		path := filepath.Join(t.TempDir(), "stderr")
		file, err := os.Create(path)
		if err != nil {
			t.Fatal(err)
		}
		os.Stderr = file
		err = comm.Spawn(ranks, putToNext, comm.Report(true), comm.Transport("tcp"))
		page, readErr := os.ReadFile(path)
		if err := errors.Join(err, readErr, file.Close()); err != nil {
			t.Fatal(err)
		}
		for _, want := range []string{
			fmt.Sprintf("rma report: %d ranks", ranks),
			fmt.Sprintf(`"grid" tcp remote_pack %d `, ranks*(ranks+1)/2),
			fmt.Sprintf("bytes issued 16 B (rank 0) %d B %d B (rank %d)", 8*(ranks+1), 16*ranks, ranks-1),
		} {
			if strings.Count(strings.Join(strings.Fields(string(page)), " "), want) != 1 {
				t.Errorf("want %q once in:\n%s", want, page)
			}
		}
	}
}
