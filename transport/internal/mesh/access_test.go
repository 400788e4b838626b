package mesh

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func startedPair(t *testing.T) (a, b *rank) {
	ranks, addresses := listenAll(t, 2)
	ranks[0].start(addresses)
	ranks[1].start(addresses)
	return ranks[0], ranks[1]
}

// knock connects to r as any process on its host could.
func knock(t *testing.T, r *rank) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", r.listener.Addr().String())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(watchdog)))
	return conn
}

func wantHangUp(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, conn); err != nil && !hungUp(err) {
		t.Fatalf("a stranger was not put out: %v", err)
	}
}

func wantFailure(t *testing.T, r *rank, text string) error {
	t.Helper()
	o := r.next(t)
	if o.err == nil || o.conn != nil || !strings.Contains(o.err.Error(), text) {
		t.Fatalf("the outcome is %+v, want an error with %q", o, text)
	}
	return o.err
}

func TestOneHostListensOnLoopback(t *testing.T) {
	if addr := listen(t, config(0, 2)).listener.Addr().(*net.TCPAddr); !addr.IP.IsLoopback() {
		t.Errorf("listening on %v", addr)
	}
}

func TestStrangersDoNotHoldUpTheJob(t *testing.T) {
	a, b := startedPair(t)
	var stalled []net.Conn
	for i := range 3 * maxAnonymous {
		conn := knock(t, b)
		_, err := conn.Write(protocol[:i%len(protocol)])
		must(t, err)
		stalled = append(stalled, conn)
	}
	rubbish := knock(t, b)
	_, err := rubbish.Write(bytes.Repeat([]byte("GET / HTTP/1.1\r\n"), 20))
	must(t, err)
	wantHangUp(t, rubbish)
	a.Connect(1)
	expectAll(t, a, b)
	for _, conn := range stalled[:2*maxAnonymous] {
		wantHangUp(t, conn)
	}
	must(t, b.Close())
	wantHangUp(t, stalled[len(stalled)-1])
}

func TestRecordedHandshakeIsUseless(t *testing.T) {
	a, b := startedPair(t)
	var said, heard bytes.Buffer
	conn := knock(t, a)
	must(t, b.introduce(struct {
		io.Reader
		io.Writer
	}{io.TeeReader(conn, &heard), io.MultiWriter(conn, &said)}, 0))
	if secret := a.cfg.Secret[:8]; bytes.Contains(said.Bytes(), secret) || bytes.Contains(heard.Bytes(), secret) {
		t.Error("the secret crossed the wire")
	}

	replay := knock(t, a)
	must(t, send(&said, terms{Timeout: time.Minute}))
	_, err := replay.Write(said.Bytes())
	must(t, err)
	wantHangUp(t, replay)

	reflection := knock(t, a)
	first, err := receive[signedHello](&said)
	must(t, err)
	must(t, send(reflection, first))
	c, err := receive[challenge](reflection)
	must(t, err)
	must(t, send(reflection, c.Proof))
	wantHangUp(t, reflection)

	if err := b.introduce(struct {
		io.Reader
		io.Writer
	}{&heard, io.Discard}, 0); !errors.Is(err, errStranger) {
		t.Errorf("a recorded listener gave %v", err)
	}
	a.Connect(1)
	expectAll(t, a, b)
}

func TestWrongListenerFails(t *testing.T) {
	ranks, addresses := listenAll(t, 4)
	foreign := config(3, 4)
	foreign.Secret[0]++
	addresses[1], addresses[3] = addresses[2], listen(t, foreign).Address()
	ranks[0].start(addresses)
	for _, peer := range []int{1, 3} {
		ranks[0].Connect(peer)
		if err := wantFailure(t, ranks[0], "127.0.0.1"); !errors.Is(err, errStranger) {
			t.Error(err)
		}
	}
	ranks[0].Connect(0)
	_ = wantFailure(t, ranks[0], "not another rank")
}

func TestDeadPeerFails(t *testing.T) {
	a, b := startedPair(t)
	must(t, b.Close())
	a.Connect(1)
	if err := wantFailure(t, a, "rank 1"); !errors.Is(err, unix.ECONNREFUSED) {
		t.Error(err)
	}
}

func TestEvictedCallerCallsAgain(t *testing.T) {
	ranks, addresses := listenAll(t, 2)
	door, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer func() { must(t, door.Close()) }()
	must(t, door.SetDeadline(time.Now().Add(watchdog)))
	at := door.Addr().(*net.TCPAddr).AddrPort()
	addresses[1] = encodeAddress(at.Port(), []netip.Addr{at.Addr()})
	a, b := ranks[0], ranks[1]
	a.start(addresses)
	b.start(addresses)
	a.Connect(1)
	for range 3 {
		conn, err := door.AcceptTCP()
		must(t, err)
		must(t, conn.Close())
	}
	conn, err := door.AcceptTCP()
	must(t, err)
	b.anonymous.enter(conn)
	b.answer(conn)
	expectAll(t, a, b)
}

func TestOutOfDescriptorsNamesTheLimit(t *testing.T) {
	// Both ranks draw on this process's descriptors: none is left for the caller,
	// or one for the caller and none for the listener.
	for left := range 2 {
		a, b := startedPair(t)
		var old unix.Rlimit
		must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
		must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 200, Max: old.Max}))
		var hoard []*os.File
		for f, err := os.Open(os.DevNull); err == nil; f, err = os.Open(os.DevNull) {
			hoard = append(hoard, f)
		}
		func() {
			defer func() {
				for _, f := range hoard[left:] {
					must(t, f.Close())
				}
				must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &old))
			}()
			for _, f := range hoard[:left] {
				must(t, f.Close())
			}
			a.Connect(1)
			for _, r := range []*rank{a, b}[:1+left] {
				_ = wantFailure(t, r, "ulimit -n is 200")
			}
		}()
	}
}
