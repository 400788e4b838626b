package launch

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/sourcegraph/conc"
	"golang.org/x/sys/unix"
)

// streams are the job's standard streams, each nil or a file. Ranks write straight
// to the caller's files; other readers and writers get one pipe for the whole job.
type streams struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	input   *os.File // rank 0's end of the pipe, if there is one
	outputs []pipe
	writing sync.Mutex
	copiers conc.WaitGroup
}

type pipe struct{ r, w *os.File }

func openStreams(job Job) (*streams, error) {
	s := new(streams)
	var errs [3]error
	s.stdin, errs[0] = s.openInput(job.Stdin)
	s.stdout, errs[1] = s.openOutput(job.Stdout)
	s.stderr, errs[2] = s.openOutput(job.Stderr)
	if err := errors.Join(errs[:]...); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *streams) openInput(from io.Reader) (io.Reader, error) {
	if from == nil {
		return nil, nil
	}
	if f, ok := from.(*os.File); ok {
		if _, err := unix.IoctlGetInt(int(f.Fd()), unix.TIOCGPGRP); err != nil {
			return f, nil
		}
		// The ranks' group is never in the terminal's foreground, so it cannot read there itself.
		signal.Ignore(syscall.SIGTTIN)
		from = terminal{f}
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	s.input = r
	go func() { // not joined: nothing can interrupt its read
		_, _ = io.Copy(w, from)
		_ = w.Close()
	}()
	return r, nil
}

// A terminal waits while this process is in the background, where a plain read would stop it.
type terminal struct{ file *os.File }

func (t terminal) Read(p []byte) (int, error) {
	for {
		if n, err := t.file.Read(p); !errors.Is(err, syscall.EIO) {
			return n, err
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func (s *streams) openOutput(to io.Writer) (io.Writer, error) {
	if _, isFile := to.(*os.File); isFile || to == nil {
		return to, nil
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	s.outputs = append(s.outputs, pipe{r, w})
	s.copiers.Go(func() {
		_, _ = io.Copy(lockedWriter{&s.writing, to}, r)
		_ = r.Close()
	})
	return w, nil
}

type lockedWriter struct {
	mu *sync.Mutex
	w  io.Writer
}

func (l lockedWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(p)
}

// close waits for the last output, but not for a descendant that has left the job's group.
func (s *streams) close() {
	if s.input != nil {
		_ = s.input.Close()
	}
	for _, p := range s.outputs {
		_ = p.w.Close()
		_ = p.r.SetReadDeadline(time.Now().Add(grace))
	}
	s.copiers.Wait()
}
