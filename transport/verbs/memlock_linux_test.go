package verbs

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/transport"
)

// Root is exempt from the limit, so the test runs in an unprivileged child process.
func TestLockedMemoryLimit(t *testing.T) {
	needDevice(t)
	if os.Getenv("TEST_MEMLOCK_CHILD") == "" {
		child := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "TEST_MEMLOCK_CHILD=1")
		if os.Getuid() == 0 {
			const nobody = 65534
			child.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	limit := func(bytes uint64) { must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: bytes})) }
	wantRefusal := func(err error, value string) {
		t.Helper()
		if !errors.Is(err, unix.ENOMEM) || !strings.Contains(err.Error(), "(RLIMIT_MEMLOCK, ulimit -l) is "+value) {
			t.Errorf("with a limit of %s the error is %v", value, err)
		}
	}
	limit(8 << 20)

	// Two ranks' buffers and this region leave no room to register as much again.
	const n = 3 << 20
	j := newJob(t, Open, 2)
	roundTrip(j, j.expose(1, n), n)
	j.ranks[0].want(t, 0, 2*n)
	mem := make([]byte, n)
	j.pinner.Pin(&mem[0])
	_, err := j.ranks[0].Register(mem, true)
	wantRefusal(err, "8192 KiB")

	for _, c := range []struct {
		bytes uint64
		value string
	}{{64 << 10, "64 KiB"}, {0, "0 KiB"}} {
		limit(c.bytes)
		_, err = Open(transport.Config{Size: 1, OneHost: true, Counters: new(transport.Counters)})
		wantRefusal(err, c.value)
	}
}
