package pmi

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sourcegraph/conc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startJob(t *testing.T, size int) (*Server, []*Client) {
	server := NewServer(size)
	var serving conc.WaitGroup
	t.Cleanup(serving.Wait)
	var clients []*Client
	for rank := range size {
		ours, theirs := net.Pipe()
		t.Cleanup(func() { _ = ours.Close() })
		serving.Go(func() { server.Serve(rank, theirs) })
		c, err := newClient(ours, message{"PMI_FD": "3", "PMI_RANK": strconv.Itoa(rank), "PMI_SIZE": strconv.Itoa(size)})
		must(t, err)
		clients = append(clients, c)
	}
	return server, clients
}

func TestValuesOfEveryLength(t *testing.T) {
	_, clients := startJob(t, 1)
	c := clients[0]
	c.piece = minPiece + 1
	for n := range 110 {
		key, want := fmt.Sprint("k", n), bytes.Repeat([]byte{0, ' ', '\n', '=', 0xff}, n)[:n]
		must(t, c.Put(key, want))
		if got, err := c.Get(0, key, n); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
		if _, err := c.Get(0, key, n/2); err == nil && n > 0 {
			t.Fatalf("%d bytes passed a limit of %d", n, n/2)
		}
	}
	if _, err := c.Get(0, "absent", 10); err == nil {
		t.Error("got a key that was never put")
	}
}

func TestFenceNamesTheRankThatLeft(t *testing.T) {
	server, clients := startJob(t, 3)
	result := make(chan error)
	go func() { result <- clients[0].Fence() }()
	must(t, clients[2].conn.Close())
	first := <-result
	must(t, clients[0].Close())
	for _, err := range []error{first, clients[1].Fence()} {
		if peer, ok := errors.AsType[*PeerError](err); !ok || peer.Rank != 2 {
			t.Errorf("got %v, want rank 2's failure", err)
		}
	}
	if !server.Record(2).Missed || server.Record(0).Missed {
		t.Errorf("records are %+v", server.ranks)
	}
}

func TestAbortIsOnRecordWhenItReturns(t *testing.T) {
	server, clients := startJob(t, 2)
	clients[1].Abort(7)
	if r := server.Record(1); !r.Aborted || r.AbortCode != 7 || r.Left != 1 || <-server.Aborts() != 1 {
		t.Errorf("record is %+v", r)
	}
}

// A script is a connection whose other end has said all that it will.
type script struct {
	net.Conn
	says  io.Reader
	heard []string
}

func (s *script) Read(p []byte) (int, error)  { return s.says.Read(p) }
func (s *script) Close() error                { return nil }
func (s *script) SetDeadline(time.Time) error { return nil }
func (s *script) Write(p []byte) (int, error) {
	s.heard = append(s.heard, string(p))
	return len(p), nil
}

// Hydra greets a client in port mode like this, and leaves rc out of some replies.
const portGreeting = `cmd=initack
cmd=set size=4
cmd=set rank=2
cmd=set debug=0
cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0
cmd=my_kvsname kvsname=kvs_1_0
cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024
`

func TestPortModeAndShortLines(t *testing.T) {
	conn := &script{says: strings.NewReader(portGreeting + strings.Repeat("cmd=put_result rc=0 msg=success\n", 9))}
	c, err := newClient(conn, message{"PMI_ID": "2"})
	must(t, err)
	if c.Rank() != 2 || c.Size() != 4 || conn.heard[0] != "cmd=initack pmiid=2\n" {
		t.Errorf("rank %d of %d, after %q", c.Rank(), c.Size(), conn.heard)
	}
	must(t, c.Put("rma.all1", make([]byte, 5000)))
	for _, line := range conn.heard {
		if len(line) >= 1024 || strings.Index(line, "\n") != len(line)-1 {
			t.Errorf("Slurm would not take a write of %d bytes: %.40q", len(line), line)
		}
	}
}

func TestStaleDescriptorIsLeftAlone(t *testing.T) {
	f, err := os.Open(os.DevNull)
	must(t, err)
	t.Setenv("PMI_FD", fmt.Sprint(f.Fd()))
	if _, err := Connect(); err == nil || !strings.Contains(err.Error(), "PMI_FD") {
		t.Errorf("got %v", err)
	}
	must(t, f.Close())
}

func TestMessageLimits(t *testing.T) {
	for _, text := range []string{"cmd=" + strings.Repeat("x", maxLine), "cmd=get" + strings.Repeat(" a=b", maxFields), "value=secret", ""} {
		if _, err := newReader(strings.NewReader(text + "\n")).next(); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.20q gives %v", text, err)
		}
	}
}

func FuzzClient(f *testing.F) {
	f.Add(portGreeting + "cmd=barrier_out\ncmd=get_result rc=0 value=" + strings.Repeat("A", 40) + "+\ncmd=get_result value=AA.\n")
	f.Add(portGreeting + "cmd=barrier_out rc=-1 missing=3\ncmd=get_result rc=-1 msg=not found value=unknown\n")
	f.Fuzz(func(t *testing.T, replies string) {
		c, err := newClient(&script{says: strings.NewReader(replies)}, message{"PMI_ID": "0"})
		if err != nil {
			return
		}
		if c.Rank() < 0 || c.Rank() >= c.Size() || c.piece < minPiece {
			t.Fatalf("rank %d of %d, with pieces of %d", c.Rank(), c.Size(), c.piece)
		}
		if peer, ok := errors.AsType[*PeerError](c.Fence()); ok && peer.Rank >= c.Size() {
			t.Fatalf("%v, in a job of %d", peer, c.Size())
		}
		if value, _ := c.Get(0, "k", 50); len(value) > 50 {
			t.Fatalf("%d bytes passed the limit", len(value))
		}
	})
}

func FuzzServer(f *testing.F) {
	f.Add("cmd=init pmi_version=1\ncmd=get_maxes\ncmd=put key=a value=b\ncmd=barrier_in\ncmd=get key=a\ncmd=finalize\n")
	f.Add("cmd=init pmi_version=2\ncmd=abort exitcode=x\ncmd=abort\n")
	f.Fuzz(func(t *testing.T, requests string) {
		server, conn := NewServer(1), &script{says: strings.NewReader(requests)}
		server.Serve(0, conn)
		if server.Record(0).Left != 1 {
			t.Fatal("the rank did not leave")
		}
		for _, reply := range conn.heard {
			if _, err := newReader(strings.NewReader(reply)).next(); err != nil || strings.Count(reply, "\n") != 1 {
				t.Fatalf("reply %q: %v", reply, err)
			}
		}
	})
}
