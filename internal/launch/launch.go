// Package launch runs a job on this machine, and speaks PMI-1 to its ranks.
package launch

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/rma/rma/internal/limits"
	"github.com/rma/rma/internal/pmi"
)

const (
	// MaxRanks is the most ranks in a job. Each costs the launcher a thread.
	MaxRanks = 4096
	// grace is how long the other ranks have, after a failure, to report their own errors.
	grace = 2 * time.Second
)

// A Job describes the ranks to start.
type Job struct {
	// Path is a program, or a Go package or file to build.
	Path string
	Args []string
	// Ranks is at least 1. Nodes, if above 1, splits them into that many blocks,
	// which treat each other as different nodes.
	Ranks, Nodes int
	// Env holds NAME=value pairs to add to this process's environment.
	Env []string
	// Stdin goes to rank 0. Stdout and Stderr are shared by all ranks, and are
	// written by one goroutine at a time. Nil stands for the null device.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Bind pins rank i to the i-th CPU that this process may use, wrapping around.
	Bind bool
}

// Run runs job to its end, passing on the signals that this process receives meanwhile.
// If a rank fails, the error is a [*Failure]. If ctx ends first, the ranks are killed.
//
// No process or file of the job outlasts Run, or this process if it is killed.
func Run(ctx context.Context, job Job) error {
	if job.Ranks < 1 || job.Ranks > MaxRanks {
		return fmt.Errorf("cannot run %d ranks: want 1 to %d", job.Ranks, MaxRanks)
	}
	if job.Nodes < 0 || job.Nodes > job.Ranks {
		return fmt.Errorf("cannot split %d ranks into %d nodes: want 1 to %d", job.Ranks, job.Nodes, job.Ranks)
	}
	// A rank inherits the CPUs of the thread that starts it, and dies with that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	p, err := locate(job.Path)
	if err != nil {
		return err
	}
	defer p.removeScratch()
	streams, err := openStreams(job)
	if err != nil {
		return limits.Explain(err)
	}
	defer streams.close()
	g, err := startGroup(p.scratch)
	if err != nil {
		return limits.Explain(err)
	}
	defer g.close()
	if err := p.build(ctx, g, streams.stderr); err != nil {
		return err
	}

	r := &run{job: job, group: g, streams: streams, server: pmi.NewServer(job.Ranks), exits: make(chan exit, job.Ranks)}
	signals, stop := catchSignals()
	defer stop()
	defer r.end()
	for rank := range job.Ranks {
		if err := r.start(rank, p.executable); err != nil {
			return fmt.Errorf("starting rank %d: %w", rank, limits.Explain(err))
		}
	}
	p.removeScratch() // the ranks hold the executable now
	return r.supervise(ctx, signals)
}

// A run is a job in progress.
type run struct {
	job     Job
	group   *group
	streams *streams
	server  *pmi.Server
	exits   chan exit

	processes []*os.Process
	conns     []net.Conn
	tasks     conc.WaitGroup
}

type exit struct {
	rank   int
	status syscall.WaitStatus
}

func (r *run) start(rank int, executable string) error {
	conn, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer func() { _ = theirs.Close() }()
	r.conns = append(r.conns, conn)

	cmd := exec.Command(executable, r.job.Args...)
	cmd.Env = r.environment(rank)
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.Stdout, cmd.Stderr = r.streams.stdout, r.streams.stderr
	if rank == 0 {
		cmd.Stdin = r.streams.stdin
	}
	r.group.enrol(cmd)
	if r.job.Bind {
		unbind, err := bindThread(rank)
		if err != nil {
			return err
		}
		defer unbind()
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	r.processes = append(r.processes, cmd.Process)
	r.tasks.Go(func() { r.server.Serve(rank, conn) })
	r.tasks.Go(func() {
		_ = cmd.Wait() // the streams are files, so the status says it all
		r.server.Leave(rank)
		r.exits <- exit{rank, cmd.ProcessState.Sys().(syscall.WaitStatus)}
	})
	return nil
}

func (r *run) environment(rank int) []string {
	own := []string{"PMI_FD=3", fmt.Sprint("PMI_RANK=", rank), fmt.Sprint("PMI_SIZE=", r.job.Ranks)}
	if r.job.Nodes > 1 {
		own = append(own, fmt.Sprint("RMA_NODE=node", rank*r.job.Nodes/r.job.Ranks))
	}
	return slices.Concat(os.Environ(), r.job.Env, own)
}

func socketPair() (ours net.Conn, theirs *os.File, err error) {
	// Not every system can set close-on-exec atomically.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "pmi"), os.NewFile(uintptr(fds[1]), "pmi")
	defer func() { _ = file.Close() }()
	if ours, err = net.FileConn(file); err != nil {
		_ = theirs.Close()
		return nil, nil, err
	}
	return ours, theirs, nil
}

// supervise returns when every rank has exited, or it is time to kill the rest.
func (r *run) supervise(ctx context.Context, signals <-chan os.Signal) error {
	statuses := make([]*syscall.WaitStatus, r.job.Ranks) // nil while a rank runs
	var deadline <-chan time.Time
	failed := func() {
		if deadline == nil {
			deadline = time.After(grace)
		}
	}
	interrupts := 0
	for running := r.job.Ranks; running > 0; {
		select {
		case e := <-r.exits:
			running--
			statuses[e.rank] = &e.status
			if judge(e.rank, r.server.Record(e.rank), &e.status) != nil {
				failed()
			}
		case <-r.server.Aborts():
			failed()
		case sig := <-signals:
			if sig == syscall.SIGINT {
				if interrupts++; interrupts > 1 {
					sig = syscall.SIGKILL
				}
			}
			r.group.signal(sig.(syscall.Signal), r.processes)
			if sig == syscall.SIGTSTP {
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
			}
		case <-deadline:
			return blame(r.server, statuses)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return blame(r.server, statuses)
}

// end kills what is left of the job, and waits for the ranks.
func (r *run) end() {
	r.group.signal(syscall.SIGKILL, r.processes)
	for _, conn := range r.conns {
		_ = conn.Close()
	}
	r.tasks.Wait()
}
