package launch

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const probe = "../bootstrap/testdata/probe"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func output(t *testing.T, job Job) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var out bytes.Buffer
	job.Stdout, job.Stderr = &out, &out
	err := Run(ctx, job)
	return out.String(), err
}

func wantLines(t *testing.T, job Job, want ...string) {
	t.Helper()
	out, err := output(t, job)
	must(t, err)
	if got := slices.Sorted(slices.Values(strings.Split(strings.TrimSpace(out), "\n"))); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func shell(ranks int, script string) Job {
	return Job{Path: "sh", Args: []string{"-c", script}, Ranks: ranks}
}

func TestEnvironmentAndInput(t *testing.T) {
	job := shell(5, `echo "$PMI_RANK/$PMI_SIZE $RMA_NODE $EXTRA [$(cat)]"`)
	job.Nodes, job.Env, job.Stdin = 2, []string{"EXTRA=x"}, strings.NewReader("input")
	wantLines(t, job, "0/5 node0 x [input]", "1/5 node0 x []", "2/5 node0 x []", "3/5 node1 x []", "4/5 node1 x []")
}

func TestBind(t *testing.T) {
	if runtime.GOOS != "linux" || runtime.NumCPU() < 2 {
		t.Skip("needs Linux and two CPUs")
	}
	job := shell(2, "grep Cpus_allowed_list /proc/self/status")
	job.Bind = true
	out, err := output(t, job)
	must(t, err)
	if f := strings.Fields(out); len(f) != 4 || f[1] == f[3] || strings.ContainsAny(out, ",-") {
		t.Errorf("the ranks may use %q", out)
	}
}

func TestRanksMeet(t *testing.T) {
	program := filepath.Join(t.TempDir(), "probe")
	must(t, exec.Command("go", "build", "-o", program, probe).Run())
	// The table is longer than one line of the protocol.
	out, err := output(t, Job{Path: program, Args: []string{"-bytes", "30000", "-child"}, Ranks: 32})
	if err != nil || !strings.Contains(out, "32 ranks") {
		t.Errorf("%v: %s", err, out)
	}
}

func useScratch(t *testing.T) (leftOver func() []os.DirEntry) {
	dir := t.TempDir()
	t.Setenv("GOTMPDIR", dir)
	return func() []os.DirEntry {
		entries, err := os.ReadDir(dir)
		must(t, err)
		return entries
	}
}

func TestBuildsAndLeavesNoFile(t *testing.T) {
	leftOver := useScratch(t)
	for _, path := range []string{probe, probe + "/main.go", "github.com/rma/rma/internal/bootstrap/testdata/probe"} {
		if out, err := output(t, Job{Path: path, Ranks: 2}); err != nil || !strings.Contains(out, "2 ranks") {
			t.Errorf("%s: %v: %s", path, err, out)
		}
	}
	if out, err := output(t, Job{Path: ".", Ranks: 2}); err == nil || !strings.Contains(out, "no main packages") {
		t.Errorf("a library: %v: %s", err, out)
	}
	if files := leftOver(); len(files) > 0 {
		t.Errorf("left behind: %v", files)
	}
}

func TestBadJobs(t *testing.T) {
	for want, job := range map[string]Job{
		"0 ranks":           {Path: "true"},
		"1 to 4096":         {Path: "true", Ranks: MaxRanks + 1},
		"into 3 nodes":      {Path: "true", Ranks: 2, Nodes: 3},
		`package "./typo"`:  {Path: "./typo", Ranks: 1},
		`package ""`:        {Ranks: 1},
		"neither an execut": {Path: "../../go.mod", Ranks: 1},
	} {
		if err := Run(t.Context(), job); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Where a culprit sleeps, its failure is seen after its survivor's.
func TestBlame(t *testing.T) {
	const met = "join gather "
	for name, c := range map[string]struct {
		other, culprit string
		status         int
		output         string
	}{
		"signal":                {met + "exit=1", met + "sleep=100 signal=9", 137, ""},
		"signal, abort":         {met + "abort=1 exit=1", met + "sleep=100 signal=15", 143, ""},
		"abort":                 {met + "exit=1", met + "sleep=100 abort=5 exit=1", 5, ""},
		"abort with status 0":   {met + "close", met + "abort=0", 1, ""},
		"abort, then nothing":   {met + "sleep=600000", met + "abort=6 sleep=600000", 6, ""},
		"panic":                 {met + "exit=1", met + "sleep=100 exit=2", 2, ""},
		"log.Fatal":             {met + "close exit=1", met + "sleep=100 exit=1", 1, ""},
		"world left open":       {met + "exit=1", met + "sleep=100", 1, ""},
		"failure after Close":   {met + "close exit=1", met + "sleep=100 close exit=4", 4, ""},
		"others hang":           {met + "sleep=600000", met + "exit=3", 3, ""},
		"never joins":           {met, "", 1, "lost 1"},
		"exits before joining":  {met, "sleep=100 exit=1", 1, "lost 1"},
		"dies between barriers": {met + "gather", met + "signal=9", 137, "lost 1"},
		"closes too soon":       {met, "join close exit=1", 1, "lost 1"},
		"joins twice":           {met + "close", met + "join", 1, "only once"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, err := output(t, Job{Path: os.Args[0], Args: []string{"rank", c.other, c.culprit, c.other}, Ranks: 3})
			if f, ok := errors.AsType[*Failure](err); !ok || f.Rank != 1 || f.Status != c.status || !strings.Contains(out, c.output) {
				t.Errorf("got %#v and %q, want rank 1 with status %d and %q", err, out, c.status, c.output)
			}
		})
	}
}

func TestCancel(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := Run(ctx, shell(2, "sleep 600")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

// startLauncher returns once the job has printed as many lines. Its output
// ends only when no process of the job is left to hold the pipe.
func startLauncher(t *testing.T, lines int, argv ...string) (launcher *os.Process, out *bufio.Reader) {
	r, w, err := os.Pipe()
	must(t, err)
	cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{"launcher"}, argv...)...)
	cmd.Stdout, cmd.Stderr = w, w
	must(t, errors.Join(cmd.Start(), w.Close(), r.SetReadDeadline(time.Now().Add(time.Minute))))
	t.Cleanup(func() { _, _ = cmd.Wait(), r.Close() })
	out = bufio.NewReader(r)
	for range lines {
		_, err := out.ReadString('\n')
		must(t, err)
	}
	return cmd.Process, out
}

func wantRest(t *testing.T, out io.Reader, want string) {
	t.Helper()
	if rest, err := io.ReadAll(out); err != nil || !strings.Contains(string(rest), want) {
		t.Errorf("got %q, %v; want %q", rest, err, want)
	}
}

func TestSignalsArePassedOn(t *testing.T) {
	launcher, out := startLauncher(t, 2, "sh", "-c", `trap 'echo saved; exit 0' TERM; sleep 600 & echo; wait`)
	must(t, launcher.Signal(syscall.SIGTERM))
	wantRest(t, out, "saved\nsaved\nresult: <nil>")
}

func TestKilledLauncherLeavesNoProcess(t *testing.T) {
	launcher, out := startLauncher(t, 2, "sh", "-c", `trap '' TERM HUP; sleep 600 & echo; wait`)
	must(t, launcher.Kill())
	wantRest(t, out, "")
}

func TestKilledBuildLeavesNoFile(t *testing.T) {
	leftOver := useScratch(t)
	t.Setenv("GOFLAGS", "-x") // prints once the build has a folder
	launcher, out := startLauncher(t, 1, probe)
	must(t, launcher.Kill())
	wantRest(t, out, "")
	for deadline := time.Now().Add(time.Minute); len(leftOver()) > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("left behind: %v", leftOver())
		}
	}
}
