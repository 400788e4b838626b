package launch

import (
	"errors"
	"syscall"
)

func dieWithParent(*syscall.SysProcAttr) {}

func bindThread(int) (unbind func(), err error) {
	return nil, errors.New("macOS cannot bind a process to a CPU")
}
