package limits

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func lower(t *testing.T, resource int, value uint64) {
	var old unix.Rlimit
	if err := unix.Getrlimit(resource, &old); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(resource, &unix.Rlimit{Cur: value, Max: old.Max}); err != nil {
		t.Skipf("cannot set the limit: %v", err)
	}
	t.Cleanup(func() { _ = unix.Setrlimit(resource, &old) })
}

func wantExplained(t *testing.T, cause error, limit string) {
	t.Helper()
	err := Explain(cause)
	if err == nil || !errors.Is(err, cause) || !strings.Contains(err.Error(), limit) {
		t.Errorf("%v is explained as %v, without %q", cause, err, limit)
	}
	if again := Explain(fmt.Errorf("wrapped: %w", err)); strings.Count(again.Error(), limit) != 1 {
		t.Errorf("explained twice: %v", again)
	}
}

func TestExplainsDescriptors(t *testing.T) {
	lower(t, unix.RLIMIT_NOFILE, 3)
	_, err := os.Open(os.DevNull)
	wantExplained(t, err, "ulimit -n is 3")
	wantExplained(t, unix.ENFILE, "max")
}

func TestExplainsMemory(t *testing.T) {
	wantExplained(t, unix.ENOMEM, "MiB left of")
	lower(t, unix.RLIMIT_AS, 1<<46)
	wantExplained(t, unix.ENOMEM, fmt.Sprintf("ulimit -v is %d KiB", 1<<36))
}

func TestLeavesOtherErrors(t *testing.T) {
	for _, err := range []error{nil, io.EOF, unix.EPERM} {
		if got := Explain(err); got != err { //nolint:errorlint // it must be the same error, not a wrapper
			t.Errorf("%v became %v", err, got)
		}
	}
}

func TestMemoryOfThisMachine(t *testing.T) {
	if free, limit := Memory(); free <= 0 || free == math.MaxInt64 || limit == "" {
		t.Errorf("%d bytes are left of %q", free, limit)
	}
}

func BenchmarkMemory(b *testing.B) {
	for b.Loop() {
		Memory()
	}
}
