package launch

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// dieWithParent covers a rank that leaves the group, and a guard that is killed with the launcher.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// bindThread pins the calling thread to the rank's CPU.
func bindThread(rank int) (unbind func(), err error) {
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, fmt.Errorf("finding the allowed CPUs: %w", err)
	}
	cpu := -1
	for skip := rank % allowed.Count(); skip >= 0; {
		if cpu++; allowed.IsSet(cpu) {
			skip--
		}
	}
	one.Set(cpu)
	if err := unix.SchedSetaffinity(0, &one); err != nil {
		return nil, fmt.Errorf("binding to CPU %d: %w", cpu, err)
	}
	return func() { _ = unix.SchedSetaffinity(0, &allowed) }, nil
}
