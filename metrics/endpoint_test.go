package metrics

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/rma/rma/internal/stats"
)

func serve(t *testing.T, r *stats.Rank) *Endpoint {
	t.Helper()
	e, err := Serve("127.0.0.1:0", 5, NewCollector(r))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
	})
	return e
}

// fetch returns the status, the content type and the body.
func fetch(t *testing.T, e *Endpoint, path string) string {
	t.Helper()
	response, err := http.Get("http://" + e.Target() + path)
	if err != nil {
		t.Fatal(err)
	}
	body, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		t.Fatal(err)
	}
	return response.Status + "\n" + response.Header.Get("Content-Type") + "\n" + string(body)
}

func TestTargets(t *testing.T) {
	e := serve(t, sample())
	wantAll(t, fetch(t, e, "/targets"), "404")
	e.Publish([]string{"a:1", "[::1]:2"})
	wantAll(t, fetch(t, e, "/targets"), "200 OK\napplication/json\n"+`[{"targets":["a:1","[::1]:2"]}]`)
}

func TestOffsetChoosesThePort(t *testing.T) {
	taken := netip.MustParseAddrPort(serve(t, sample()).Target())
	_, err := Serve(netip.AddrPortFrom(taken.Addr(), taken.Port()-3).String(), 3, NewCollector(sample()))
	if !errors.Is(err, syscall.EADDRINUSE) {
		t.Fatalf("got %v, want a port in use", err)
	}
	wantAll(t, err.Error(), taken.String(), "free range")

	if _, err = Serve("127.0.0.1:65534", 2, NewCollector(sample())); err == nil {
		t.Fatal("listening past the last port")
	}
	wantAll(t, err.Error(), "65536 is past the last")
}

func TestWildcardBecomesHostName(t *testing.T) {
	host, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	for addr, want := range map[string]string{"[::]:7": host + ":7", "0.0.0.0:7": host + ":7", "[::1]:7": "[::1]:7"} {
		if got, err := reachable(net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr))); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", addr, got, err, want)
		}
	}
}

func TestCloseDropsAClientInMidRequest(t *testing.T) {
	e := serve(t, sample())
	conn, err := net.Dial("tcp", e.Target())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	if _, err := io.WriteString(conn, "GET /metrics HT"); err != nil {
		t.Fatal(err)
	}
	wantAll(t, fetch(t, e, "/metrics"), "200 OK") // so the first has been accepted too
	if err := e.Close(); err != nil {
		t.Fatal(err)
	}
	if n, err := conn.Read(make([]byte, 1)); err == nil {
		t.Errorf("read %d bytes after Close", n)
	}
}
