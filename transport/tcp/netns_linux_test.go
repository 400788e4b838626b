package tcp

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/transport"
)

const hostTimeout = 2 * time.Second

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == "host" {
		serveHost(int(os.Args[2][0]-'0'), os.Args[3])
		return
	}
	m.Run()
}

// serveHost is one of two ranks. It obeys lines of input until they end, and
// prints what happens.
func serveHost(id int, ifc string) {
	tr, err := Open(transport.Config{Rank: id, Size: 2, Interface: ifc, PeerTimeout: hostTimeout, Counters: new(transport.Counters)})
	if err != nil {
		fmt.Println("failed", err)
		return
	}
	r, peer := &rank{Transport: tr, lost: make(map[int]error)}, 1-id
	fmt.Printf("address %x\n", r.Address())
	commands := make(chan string)
	go forwardLines(os.Stdin, commands)
	addresses := make([][]byte, 2)
	addresses[peer], _ = hex.DecodeString(<-commands)
	if err := r.Start(addresses, r); err != nil {
		panic(err)
	}
	l := r.Transport.(*endpoint).link(peer)
	for ready, sent, due := false, 0, -1; r.lost[peer] == nil; r.turn() {
		if !ready && l.Ready() {
			ready = true
			name, _ := unix.Getpeername(l.socket.fd)
			switch name := name.(type) {
			case *unix.SockaddrInet4:
				fmt.Println("ready", netip.AddrFrom4(name.Addr))
			case *unix.SockaddrInet6:
				fmt.Println("ready", netip.AddrFrom16(name.Addr).Unmap())
			}
		}
		if r.received == due {
			due = -1
			fmt.Println("received")
		}
		select {
		case command := <-commands:
			switch command {
			case "":
				return
			case "connect":
				r.Transport.(*endpoint).mesh.Connect(peer)
			case "send":
				r.send(peer, make([]byte, 8))
			case "fill":
				for last := time.Now(); time.Since(last) < hostTimeout/8; r.turn() {
					if l.Reserve(maxFrame) != nil {
						l.Send(maxFrame)
						sent, last = sent+1, time.Now()
					}
				}
				fmt.Println("full", sent)
			default:
				_, _ = fmt.Sscanf(command, "await %d", &due)
			}
		default:
		}
	}
	fmt.Println("lost", r.lost[peer])
}

func forwardLines(r io.Reader, lines chan<- string) {
	for s := bufio.NewScanner(r); s.Scan(); {
		lines <- s.Text()
	}
	close(lines)
}

// A host is a network namespace, and the rank that runs in it.
type host struct {
	t      *testing.T
	name   string
	rank   *exec.Cmd
	input  io.Writer
	output chan string
}

var hostsMade atomic.Int32

func newHosts(t *testing.T) (a, b *host) {
	if os.Getenv("TEST_NETNS") != "1" {
		t.Skip("needs root, ip and nft: set TEST_NETNS=1")
	}
	t.Parallel()
	var hosts [2]*host
	for i := range hosts {
		h := &host{t: t, name: fmt.Sprintf("rma-%d-%d", os.Getpid(), hostsMade.Add(1)), output: make(chan string, 16)}
		h.run("", "ip", "netns", "add", h.name)
		t.Cleanup(func() { h.run("", "ip", "netns", "delete", h.name) })
		h.ip("link set lo up")
		hosts[i] = h
	}
	return hosts[0], hosts[1]
}

func (h *host) run(input string, argv ...string) string {
	h.t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		h.t.Fatalf("%v with %q: %v\n%s", argv, input, err, out)
	}
	return string(out)
}

func (h *host) ip(commands ...string) string {
	h.t.Helper()
	return h.run(strings.Join(commands, "\n"), "ip", "-n", h.name, "-batch", "-")
}

func (h *host) raise(device, address string) {
	if strings.Contains(address, ":") {
		address += " nodad"
	}
	h.ip("address add "+address+" dev "+device, "link set "+device+" up")
}

// deadEnd adds an interface that leads nowhere.
func (h *host) deadEnd(device, address string) {
	h.ip("link add "+device+" type veth peer name x"+device, "link set x"+device+" up")
	h.raise(device, address)
}

func wire(a, b *host, device, addressA, addressB string) {
	a.ip("link add " + device + " type veth peer name " + device + " netns " + b.name)
	a.raise(device, addressA)
	b.raise(device, addressB)
}

func (h *host) goSilent() {
	h.run(`table inet silence {
		chain in { type filter hook input priority 0; policy drop; }
		chain out { type filter hook output priority 0; policy drop; }
	}`, "ip", "netns", "exec", h.name, "nft", "-f", "-")
}

func (h *host) launch(id int, ifc string) {
	// The kernel takes up to a second to notice a carrier.
	for deadline := time.Now().Add(patience); strings.Contains(h.ip("link show up"), "NO-CARRIER"); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.t.Fatal("an interface has no carrier")
		}
	}
	h.rank = exec.Command("ip", "netns", "exec", h.name, os.Args[0], "host", fmt.Sprint(id), ifc)
	h.rank.SysProcAttr, h.rank.Stderr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}, os.Stderr
	var err error
	h.input, err = h.rank.StdinPipe()
	must(h.t, err)
	output, err := h.rank.StdoutPipe()
	must(h.t, err)
	must(h.t, h.rank.Start())
	go forwardLines(output, h.output)
	h.t.Cleanup(func() {
		_ = h.rank.Process.Kill()
		_ = h.rank.Wait()
	})
}

func (h *host) tell(command string) {
	h.t.Helper()
	_, err := fmt.Fprintln(h.input, command)
	must(h.t, err)
}

func (h *host) signal(s os.Signal) { must(h.t, h.rank.Process.Signal(s)) }

// expect returns the rest of the rank's next line, which must begin with prefix.
func (h *host) expect(prefix string) string {
	h.t.Helper()
	var line string
	select {
	case line = <-h.output:
	case <-time.After(patience):
	}
	rest, ok := strings.CutPrefix(line, prefix)
	if !ok {
		h.t.Fatalf("the rank said %q, want %q", line, prefix)
	}
	return strings.TrimSpace(rest)
}

func launchBoth(a, b *host, ifc string) {
	a.launch(0, ifc)
	b.launch(1, ifc)
	a.tell(b.expect("address"))
	b.tell(a.expect("address"))
}

func connect(a, b *host, wantAddress string) {
	a.t.Helper()
	a.tell("connect")
	a.expect("ready " + wantAddress)
	b.expect("ready")
}

func wiredHosts(t *testing.T) (a, b *host) {
	a, b = newHosts(t)
	wire(a, b, "net0", "10.1.0.1/24", "10.1.0.2/24")
	launchBoth(a, b, "")
	return a, b
}

func TestNetnsInterfaceChoice(t *testing.T) {
	for ifc, want := range map[string]string{"": "10.1.0.2", " NET1\n": "10.2.0.2", "10.2.0.9/16": "10.2.0.2", "fd00:3::/64": "fd00:3::2"} {
		t.Run(ifc, func(t *testing.T) {
			a, b := newHosts(t)
			for i, h := range []*host{a, b} {
				h.deadEnd("docker0", "172.17.0.1/16")
				h.deadEnd("private", "192.168.122.1/24")
				h.deadEnd("island", fmt.Sprintf("10.%d.0.1/24", 10+i))
				h.deadEnd("unplugged", fmt.Sprintf("10.9.0.%d/24", 1+i))
				h.ip("route add default dev island")
			}
			wire(a, b, "net0", "10.1.0.1/24", "10.1.0.2/24")
			wire(a, b, "net1", "10.2.0.1/24", "10.2.0.2/24")
			wire(a, b, "net2", "fd00:3::1/64", "fd00:3::2/64")
			launchBoth(a, b, ifc)
			connect(a, b, want)
		})
	}
}

func TestNetnsNoInterface(t *testing.T) {
	a, _ := newHosts(t)
	a.launch(0, "")
	a.expect("failed tcp: no network interface can reach other hosts; this host has lo")
}

func TestNetnsSilentHostIsLost(t *testing.T) {
	for _, state := range []string{"dialling", "greeting", "idle", "unacknowledged", "window closed"} {
		t.Run(state, func(t *testing.T) {
			a, b := wiredHosts(t)
			switch state {
			case "greeting":
				b.signal(unix.SIGSTOP)
				a.tell("connect")
				time.Sleep(hostTimeout / 4)
			case "idle", "unacknowledged":
				connect(a, b, "10.1.0.2")
			case "window closed":
				connect(a, b, "10.1.0.2")
				b.signal(unix.SIGSTOP)
				a.tell("fill")
				a.expect("full")
			}
			b.goSilent()
			switch state {
			case "dialling":
				a.tell("connect")
			case "unacknowledged":
				a.tell("send")
			}
			// The kernel's defaults would outlast the patience of expect many times.
			since := time.Now()
			cause := a.expect("lost")
			t.Logf("lost after %v: %s", time.Since(since), cause)
			if !strings.Contains(cause, "timed out") && !strings.Contains(cause, "timeout") {
				t.Error("the cause is no timeout")
			}
		})
	}
}

func TestNetnsStoppedRankIsNotLost(t *testing.T) {
	// Long enough for the gap between window probes to exceed the timeout.
	const pause = 4 * hostTimeout
	t.Run("full", func(t *testing.T) {
		a, b := wiredHosts(t)
		connect(a, b, "10.1.0.2")
		b.signal(unix.SIGSTOP)
		a.tell("fill")
		sent := a.expect("full")
		time.Sleep(pause)
		b.signal(unix.SIGCONT)
		b.tell("await " + sent)
		b.expect("received")
		b.tell("send")
		a.tell("await 1")
		a.expect("received")
	})
	t.Run("greeting", func(t *testing.T) {
		a, b := wiredHosts(t)
		b.signal(unix.SIGSTOP)
		a.tell("connect")
		time.Sleep(2 * hostTimeout)
		b.signal(unix.SIGCONT)
		a.expect("ready")
		b.expect("ready")
	})
}
