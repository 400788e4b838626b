package bench

import (
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rma/rma/comm"
)

func named(name string) OSUTest {
	return OSUTests()[slices.IndexFunc(OSUTests(), func(t OSUTest) bool { return t.Name == name })]
}

func few(test OSUTest) OSUOptions {
	o := test.Defaults()
	o.Sizes, o.Iterations, o.Warmup = Sizes{4, 4, 2}, Counts{{math.MaxInt, 3}}, Counts{{math.MaxInt, 1}}
	return o
}

// The sample is what OSU's programs printed, each after its command line.
func TestTablesMatchOSU(t *testing.T) {
	sample, err := os.ReadFile("testdata/osu-7.5.txt")
	if err != nil {
		t.Fatal(err)
	}
	blank := func(table string) string {
		return regexp.MustCompile(`(?m) +\d+\.\d\d$`).ReplaceAllStringFunc(table, func(s string) string { return strings.Repeat("_", len(s)) })
	}
	for _, run := range strings.Split(string(sample), "$ ")[1:] {
		line, want, _ := strings.Cut(run, "\n")
		args := strings.Fields(line)
		test := named(args[0])
		o := few(test)
		set := map[string]func(string) error{"-m": o.Sizes.Set, "-w": o.Flavor.Set, "-s": o.Sync.Set, "-T": o.Type.Set}
		for option := range slices.Chunk(args[1:], 2) {
			if err := set[option[0]](option[1]); err != nil {
				t.Fatal(err)
			}
		}
		if got := output(t, 2, func(c *comm.Comm, w io.Writer) error { return test.Run(c, w, o) }); blank(got) != blank(want) {
			t.Errorf("%s: got\n%swant\n%s", line, got, want)
		}
	}
}

func TestEveryOSULoopMovesTheRightData(t *testing.T) {
	for _, transport := range []string{"shm", "tcp"} {
		output(t, 2, func(c *comm.Comm, w io.Writer) error {
			for _, test := range OSUTests() {
				for i, s := range test.Syncs() {
					o := few(test)
					o.Sync, o.Flavor = s, flavors[i%len(flavors)]
					if err := test.Run(c, w, o); err != nil {
						return err
					}
				}
			}
			return nil
		}, comm.Transport("tcp", transport))
	}
}

func TestOSUArithmetic(t *testing.T) {
	for _, c := range []struct {
		name string
		sync Sync
		want float64
	}{{"put_latency", Flush, 100}, {"get_latency", Fence, 50}, {"put_bw", PSCW, 6.4}, {"put_bibw", PSCW, 12.8}} {
		o := named(c.name).Defaults()
		o.Sync = c.sync
		if got := named(c.name).result(o, 1000, time.Second); math.Abs(got-c.want) > 1e-9 {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}

func TestSizesAndCounts(t *testing.T) {
	for text, want := range map[string]Sizes{
		"128": {1, 128, 2}, "2:": {2, 4096, 2}, "0:8": {1, 8, 2}, "2^4:2^27": {16, 1 << 27, 2}, " 2 : 1 MiB : 4": {2, 1 << 20, 4}, ":1g": {1, 1 << 30, 2},
	} {
		if got := (Sizes{1, 4096, 2}); got.Set(text) != nil || got != want {
			t.Errorf("-m %q: got %v, want %v", text, got, want)
		}
	}
	for text, want := range map[string][3]int{"7": {7, 7, 7}, "8192:5:3": {5, 3, 3}, "8192:100,1048576:10,1:2": {100, 10, 2}} {
		var c Counts
		if err := c.Set(text); err != nil || c.Set(c.String()) != nil || [3]int{c.at(8192), c.at(8193), c.at(2 << 20)} != want {
			t.Errorf("-i %q: got %v, %v", text, c, err)
		}
	}
	for _, text := range []string{"", "x", "-1", "1:2:3:4", "2^999", "1,2"} {
		if new(Sizes).Set(text) == nil || new(Counts).Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
