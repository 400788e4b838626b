package bench

import (
	"fmt"
	"io"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rma/rma/comm"
)

// brief runs each loop just a few times.
var brief = Timer{Batches: 2}

func output(t *testing.T, ranks int, run func(*comm.Comm, io.Writer) error, opts ...comm.Option) string {
	t.Helper()
	var out strings.Builder
	if err := comm.Spawn(ranks, func(c *comm.Comm) error { return run(c, &out) }, opts...); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestEveryRowMovesTheRightData(t *testing.T) {
	rows := slices.Concat(osuRows(), layoutRows(), patternRows())
	if len(rows) != 185 {
		t.Errorf("%d rows, and peers/rows.c has 185", len(rows))
	}
	// These have the code of the smaller bursts, and 64 MiB buffers.
	rows = slices.DeleteFunc(rows, func(r row) bool { return strings.Contains(r.key, "_bw,") && strings.HasSuffix(r.key, ",1048576") })
	for _, transport := range []string{"shm", "tcp"} {
		got := output(t, 2, func(c *comm.Comm, out io.Writer) error {
			return printRows(c, out, brief, slices.Clone(rows), "", true)
		}, comm.Transport("tcp", transport))
		if n := len(regexp.MustCompile(`(?m)^\w+,\w+,\w+,\d+,\d+\.\d$`).FindAllString(got, -1)); n != len(rows) {
			t.Errorf("%s: %d rows of CSV, want %d:\n%s", transport, n, len(rows), got)
		}
	}
}

func TestOtherBenchmarks(t *testing.T) {
	for _, test := range []struct {
		ranks int
		want  string
		run   func(*comm.Comm, io.Writer) error
	}{
		{2, "cas_latency,dynamic", func(c *comm.Comm, w io.Writer) error {
			return All(c, w, Timer{Batch: 20 * time.Microsecond, Batches: 1}, " CAS_", false)
		}},
		{2, "worst ratio", func(c *comm.Comm, w io.Writer) error { return Sweep(c, w, brief, 2048) }},
		{2, "acc,dynamic,lock,65536", func(c *comm.Comm, w io.Writer) error { return First(c, w, Timer{Batches: 1}) }},
		{2, "FFT", func(c *comm.Comm, w io.Writer) error { return DDT(c, w, brief) }},
		{2, "acc_odd,create,flush,20 ", func(c *comm.Comm, w io.Writer) error { return Forms(c, w, brief, "", 20) }},
		{1, "alltoall,1,8 ", func(c *comm.Comm, w io.Writer) error { return Collectives(c, w, brief, "") }},
		{3, "send_recv,3,1048576", func(c *comm.Comm, w io.Writer) error { return Collectives(c, w, brief, "") }},
	} {
		if got := output(t, test.ranks, test.run); !strings.Contains(got, test.want) {
			t.Errorf("no %q in:\n%s", test.want, got)
		}
	}
}

func TestScale(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it reads /proc")
	}
	got := output(t, 4, func(c *comm.Comm, w io.Writer) error { return Scale(c, w, brief, 2*time.Millisecond, true) }, comm.Nodes(2))
	for _, want := range []string{`start-up \(ms\) +2.0 +2.0 +2.0`, `proportional memory`, `for each peer`, `fence`} {
		if !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestCheckSeesWrongData(t *testing.T) {
	for name, spoil := range map[string]func(p *pair[float64]){
		"lost accumulate": func(p *pair[float64]) { p.issued++ },
		"wrong element":   func(p *pair[float64]) { p.base[100]++ },
		"written gap":     func(p *pair[float64]) { p.base[1] = 1 },
	} {
		o := typed(adds, strided("", 4, 1, 100, false))
		err := comm.Spawn(2, func(c *comm.Comm) error {
			return o.with(c, Create, func(p *pair[float64]) error {
				_, err := batch(c, p.synced(Flush, o.bind(p)), 3)
				spoil(p)
				return err
			})
		})
		if !strings.Contains(fmt.Sprint(err), "wrong data") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOddity(t *testing.T) {
	for after, want := range map[float64]string{70: "falls", 95: "", 140: "", 200: "jumps"} {
		if got, _, _ := strings.Cut(oddity(1023, 1025, 100, after), " "); got != want {
			t.Errorf("100 ns to %v: got %q, want %q", after, got, want)
		}
	}
}
