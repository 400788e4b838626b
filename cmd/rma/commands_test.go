package main

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// TestMain lets this binary stand in for the command, which starts its ranks by running itself.
func TestMain(m *testing.M) {
	if os.Getenv("TEST_AS_COMMAND") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func rma(t *testing.T, line string, env ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], strings.Fields(line)...)
	cmd.Env = append(append(os.Environ(), "TEST_AS_COMMAND=1", "GORACE=atexit_sleep_ms=0"), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestCommandsPrint(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "profile.toml")
	if err := os.WriteFile(profile, []byte("version = 1\n[tcp]\npack_call = 1234\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ line, env, want string }{
		{"bench all --csv --batch 0 --only fop_latency,create", "", `^fop_latency,create,flush,8,[\d.]+\n$`},
		{"bench put_bw -w Dynamic -s FENCE -m 2:4 -i 2 -x 0 -W 3 --nodes 2", "", `create_dynamic\n.*fence\n(.*\n){2}2 .*\n4 .*\n$`},
		{"bench collectives -n 3 --spawn --batch 0 --only barrier", "", `barrier,3,0`},
		{"tune", "RMA_TRANSPORT=tcp", `nothing to choose`},
		{"info", "RMA_TRANSPORT=tcp", `(?s)Within a node: +tcp\nBetween nodes: +tcp.*RMA_TRANSPORT +"tcp" +environment`},
		{"info", "RMA_TRANSPRT=tcp", `warning: .*RMA_TRANSPORT`},
		{"info", "RMA_DEVICE=absent", `insist on verbs`},
		{"info", "RMA_PROFILE=" + profile, `tcp .* 1234 .*from RMA_PROFILE`},
	} {
		if out, err := rma(t, c.line, c.env); err != nil || !regexp.MustCompile(c.want).MatchString(out) {
			t.Errorf("%s rma %s: %v; no %q in:\n%s", c.env, c.line, err, c.want, out)
		}
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	for line, want := range map[string]string{
		"bench put_latncy":                      "put_latncy",
		"bench put_latency -w shared":           "allocate create dynamic",
		"bench put_latency -m 8:2":              "MIN <= MAX",
		"bench put_latency -i 0":                "at least 1",
		"bench put_bibw -s flush":               "pscw fence",
		"bench put_bw -m 1GiB":                  "limit of 8 GiB",
		"bench all --spawn --only absent":       "no row holds",
		"bench all --batches 0":                 "0 batches",
		"bench forms --max lots":                "not a size",
		"bench scale -n 2 --nodes 3":            "2 ranks on 3 nodes",
		"bench ddt --spawn --nodes 2":           "shared memory",
		"bench compare":                         "--osu DIR",
		"bench compare --osu absent":            "osu_put_latency",
		"bench compare --osu absent -o osu.gif": ".svg or .png",
		"tune -o absent/profile.toml":           "cannot be written",
	} {
		if out, err := rma(t, line); err == nil || !strings.Contains(out, want) {
			t.Errorf("rma %s: %v; no %q in:\n%s", line, err, want, out)
		}
	}
}

func TestTunedProfileLoads(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "profile.toml")
	out, err := rma(t, "tune --max 512 -o "+profile)
	if err == nil && strings.Contains(out, "nothing to choose") {
		t.Skip("this host has no cross-memory attach")
	}
	if err != nil || !strings.Contains(out, "RMA_PROFILE='"+profile) {
		t.Fatalf("%v:\n%s", err, out)
	}
	if out, err := rma(t, "info", "RMA_PROFILE="+profile); err != nil || !strings.Contains(out, "from RMA_PROFILE") {
		t.Errorf("%v:\n%s", err, out)
	}
}

func synthetic(m model) (samples []sample) {
	for segments := 1.0; segments <= 4096; segments *= 4 {
		for size := 8.0; size <= 1<<18; size *= 8 {
			s := sample{segments: segments, bytes: segments * size}
			s.ns = m.predict(s)
			samples = append(samples, s)
		}
	}
	return samples
}

func TestFit(t *testing.T) {
	for _, want := range []model{{900, 150, 0.07}, {300, 0, 0.05}, {30000, 12000, 9.3}} {
		if got := fit(synthetic(want)); fmt.Sprintf("%.4f", got) != fmt.Sprintf("%.4f", want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	if got := fit(synthetic(model{1000, -0.3, 0.1})); got[1] != 0 || got[0] <= 0 || got[2] <= 0 {
		t.Errorf("where a segment seems to save time, got %v", got)
	}
	// In an absolute fit, the largest transfer's noise would swamp the cost of a call.
	noisy := synthetic(model{900, 150, 0.07})
	noisy[len(noisy)-1].ns *= 1.3
	if got := fit(noisy); math.Abs(got[0]/900-1) > 0.02 {
		t.Errorf("with noise, got %v", got)
	}
}
