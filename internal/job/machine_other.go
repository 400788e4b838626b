//go:build !linux

package job

import "os"

func describeMachine() (machine, error) {
	name, err := os.Hostname()
	return machine{kernel: name}, err
}
