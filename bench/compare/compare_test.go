package compare

import (
	"bytes"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rma/rma/bench"
)

func TestParseTable(t *testing.T) {
	got, err := parseTable("3 7 warnings\n# OSU\r\n# Size   Latency (us)\r\n1    0.12\r\n[host] 2 retries\n2 NaN\n4096  10.50  Pass\n")
	if want := map[int]float64{1: 0.12, 4096: 10.5}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := parseTable("This test requires exactly two processes\n"); err == nil {
		t.Error("text with no table was accepted")
	}
}

func TestRunPrintsRatiosAndDraws(t *testing.T) {
	dir := t.TempDir()
	for name, rows := range map[string]string{"osu_put_latency": `1 8.00\n2 8.00`, "osu_put_bw": `1 1.00`, "ours": `1 2.0\n2 8.0\n4 1.0`} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(`printf '# Size\n`+rows+`\n'`), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	all := bench.OSUTests()
	plan := Plan{Dir: dir, Launcher: []string{"sh"}, Ours: []string{filepath.Join(dir, "ours")}, Tests: []bench.OSUTest{all[0], all[6]}}
	var out strings.Builder
	results, err := plan.Run(t.Context(), &out, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(strings.Fields(out.String()), " "); !strings.Contains(got, "put_latency 2.00 1.00 4.00 put_bw 2.00 2.00 2.00") {
		t.Errorf("got\n%s", &out)
	}
	for format, want := range map[string]string{"svg": "put_bw</text>", "png": "\x89PNG"} {
		var picture bytes.Buffer
		if err := Draw(&picture, format, results); err != nil || !strings.Contains(picture.String(), want) {
			t.Errorf("%s: no %q in %d bytes, %v", format, want, picture.Len(), err)
		}
	}
	plan.Tests = all
	if _, err := plan.Run(t.Context(), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), "osu_get_latency") {
		t.Errorf("with a program missing: %v", err)
	}
}
