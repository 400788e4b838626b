package job

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func describeMachine() (machine, error) {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	network, networkErr := os.Readlink("/proc/self/ns/net")
	pids, pidsErr := os.Readlink("/proc/self/ns/pid")
	// Virtual machines restored from one image share a boot id.
	name, nameErr := os.Hostname()
	var cpus unix.CPUSet
	// With more CPUs than a CPUSet holds, all ranks count as sharing them.
	_ = unix.SchedGetaffinity(0, &cpus)
	return machine{
		kernel: string(boot) + name, network: network, processes: fmt.Sprint(pids, os.Geteuid()), cpus: fmt.Sprint(cpus),
	}, errors.Join(bootErr, networkErr, pidsErr, nameErr)
}
