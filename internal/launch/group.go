package launch

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// guardScript leads the job's process group. Its input ends when the launcher does,
// however that happens. It then stops a build, removes its folder, and kills the group.
const guardScript = `trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU
echo
read -r line
if [ -d "$1" ]; then kill -TERM 0; rm -rf -- "$1" || rm -rf -- "$1"; fi
kill -KILL 0`

// A group holds the ranks and their descendants. Being apart from the launcher's
// own, it gets a terminal's signals once, from the launcher.
type group struct{ guard *exec.Cmd }

func startGroup(scratch string) (*group, error) {
	guard := exec.Command("/bin/sh", "-c", guardScript, "guard", scratch)
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := guard.StdinPipe(); err != nil { // open until Wait
		return nil, err
	}
	ready, err := guard.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := guard.Start(); err != nil {
		return nil, fmt.Errorf("starting the job's guard: %w", err)
	}
	g := &group{guard}
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		g.close()
		return nil, fmt.Errorf("starting the job's guard: %w", err)
	}
	return g, nil
}

// id cannot be reused before close has reaped the guard.
func (g *group) id() int { return g.guard.Process.Pid }

func (g *group) enrol(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.id()}
	dieWithParent(cmd.SysProcAttr)
}

// signal reaches the group, and those ranks that have left it, as timeout(1) does.
func (g *group) signal(sig syscall.Signal, ranks []*os.Process) {
	_ = syscall.Kill(-g.id(), sig)
	for _, p := range ranks {
		if id, err := syscall.Getpgid(p.Pid); err == nil && id != g.id() && p.Signal(syscall.Signal(0)) == nil {
			if id == p.Pid {
				_ = syscall.Kill(-id, sig)
			} else {
				_ = p.Signal(sig)
			}
		}
	}
}

func (g *group) close() {
	g.signal(syscall.SIGKILL, nil)
	_ = g.guard.Wait()
}

// catchSignals catches those that are passed on, but not one ignored from the start, as under nohup.
func catchSignals() (_ <-chan os.Signal, stop func()) {
	signals := make(chan os.Signal, 16)
	for _, sig := range []syscall.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT,
	} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals, func() { signal.Stop(signals) }
}
