package shm

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/transport"
)

// crossMemory is one-sided access by process_vm_writev and process_vm_readv.
// Each request is complete when it returns, so every ticket is done.
type crossMemory struct {
	pid    int
	link   *link
	local  []unix.Iovec
	remote []unix.RemoteIovec
}

const (
	maxIovecs = 1024 // IOV_MAX
	// maxCall keeps a call short, and far below the 2 GiB at which it is cut.
	maxCall = 4 << 20
)

// Seccomp and Yama can each deny the calls, so only a real read can tell.
func (s *sibling) crossMemory(l *link) transport.OneSided {
	if !s.self.crossMemory {
		return nil
	}
	c := &crossMemory{pid: int(s.card.Pid), link: l}
	token := make([]uint64, 1)
	_, err := c.copy(unix.SYS_PROCESS_VM_READV, []transport.Segment{{Local: memory.Bytes(token), Remote: s.card.TokenAddress}})
	if err != nil || token[0] != s.card.Token {
		return nil
	}
	return c
}

func (c *crossMemory) Write(_ uint32, segments []transport.Segment) int {
	return c.transfer("process_vm_writev", unix.SYS_PROCESS_VM_WRITEV, segments)
}

func (c *crossMemory) Read(_ uint32, segments []transport.Segment) int {
	return c.transfer("process_vm_readv", unix.SYS_PROCESS_VM_READV, segments)
}

func (c *crossMemory) transfer(name string, call uintptr, segments []transport.Segment) int {
	if c.link.failure != nil || len(segments) == 0 {
		return 0
	}
	n, err := c.copy(call, segments)
	if err != nil {
		c.link.fail(os.NewSyscallError(name, err))
		return 0
	}
	return n
}

func (c *crossMemory) copy(call uintptr, segments []transport.Segment) (int, error) {
	local, remote, total := c.local[:0], c.remote[:0], 0
	for _, s := range segments {
		if len(local) == maxIovecs || total >= maxCall {
			break
		}
		local = append(local, unix.Iovec{Base: &s.Local[0], Len: uint64(len(s.Local))})
		// The kernel pins the pages of each remote run separately.
		if last := len(remote) - 1; last >= 0 && uint64(remote[last].Base)+uint64(remote[last].Len) == s.Remote {
			remote[last].Len += len(s.Local)
		} else {
			remote = append(remote, unix.RemoteIovec{Base: uintptr(s.Remote), Len: len(s.Local)})
		}
		total += len(s.Local)
	}
	c.local, c.remote = local, remote
	// The call is a bounded copy, not a wait, so the scheduler need not know of it.
	moved, _, errno := syscall.RawSyscall6(call, uintptr(c.pid),
		uintptr(unsafe.Pointer(&local[0])), uintptr(len(local)), uintptr(unsafe.Pointer(&remote[0])), uintptr(len(remote)), 0)
	clear(local)
	switch {
	case errno != 0:
		return 0, errno
	case int(moved) != total:
		return 0, unix.EFAULT
	}
	return len(local), nil
}

func (*crossMemory) Push() {}

func (c *crossMemory) Flush(visible bool) (uint64, bool) {
	if visible {
		memory.Barrier()
	}
	return 0, c.link.failure == nil
}

func (*crossMemory) Done() uint64 { return 0 }
