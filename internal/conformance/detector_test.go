package conformance

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/rma/rma/comm"
)

// racyProgram has a rank read its window while a put to it is not synchronized.
func racyProgram(c *comm.Comm) error {
	w := newWorld(c, &config{}, allocated)
	x := open[int64](w, 1)
	x.lockAll(func() {
		if w.me == 0 {
			w.hear(1)
			must(x.PutValue(1, 1, 0))
			return
		}
		w.tell(0)
		// Polling without the detector orders the two in time, but not in its eyes.
		compute(w, &x.mem[0])
		equal(x.mem[0], 1)
	})
	x.free()
	return nil
}

// The cases show that correct programs are clean. This shows that it is not because
// the detector is blind to windows.
func TestRaceIsReported(t *testing.T) {
	const variable = "TEST_RACY_TRANSPORT"
	if !raceDetector {
		t.Skip("it needs -race")
	}
	if transport := os.Getenv(variable); transport != "" {
		if err := comm.Spawn(2, racyProgram, comm.Transport(transport), comm.Check(false)); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, transport := range []string{"shm", "tcp"} {
		child := exec.CommandContext(t.Context(), got(os.Executable()), "-test.run=^TestRaceIsReported$", "-test.timeout="+watchdog.String())
		child.Env = append(os.Environ(), variable+"="+transport, "GORACE=atexit_sleep_ms=0")
		output, err := child.CombinedOutput()
		if text := string(output); err == nil || !strings.Contains(text, "DATA RACE") || !strings.Contains(text, "racyProgram") {
			t.Errorf("over %s the race was not reported (%v):\n%s", transport, err, output)
		}
	}
}
