package failuretest

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/transport"
)

func command(t *testing.T, input string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v with %q: %v\n%s", argv, input, err, out)
	}
	return string(out)
}

// twoHosts makes the network namespaces prefix0 and prefix1. Of the interfaces of
// each, only the last leads to the other.
func twoHosts(t *testing.T) (prefix string) {
	only(t, "TEST_NETNS", "root, ip and nft")
	prefix = "rma-" + rand.Text()[:8] + "-"
	for _, host := range []string{prefix + "0", prefix + "1"} {
		command(t, "", "ip", "netns", "add", host)
		t.Cleanup(func() { command(t, "", "ip", "netns", "delete", host) })
	}
	for i := range 2 {
		script := "link set lo up\n"
		for device, address := range map[string]string{"docker0": "172.17.0.1/16", "island": fmt.Sprintf("10.%d.0.1/24", 10+i)} {
			script += fmt.Sprintf("link add %[1]s type veth peer name x%[1]s\nlink set x%[1]s up\naddress add %s dev %[1]s\nlink set %[1]s up\n", device, address)
		}
		if i == 0 {
			script += "link add net0 type veth peer name net0 netns " + prefix + "1\n"
		}
		script += fmt.Sprintf("address add 10.1.0.%d/24 dev net0\nlink set net0 up\nroute add default dev island\n", 1+i)
		command(t, script, "ip", "-n", fmt.Sprint(prefix, i), "-batch", "-")
	}
	// The kernel takes up to a second to notice a carrier.
	for deadline, i := time.Now().Add(patience), 0; i < 2 && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if !strings.Contains(command(t, "", "ip", "-n", fmt.Sprint(prefix, i), "link", "show", "up"), "NO-CARRIER") {
			i++
		}
	}
	return prefix
}

// startOnHosts runs ranks 0 and 1 on one host, and ranks 2 and 3 on the other.
func startOnHosts(t *testing.T, prefix string, p program, env ...string) *run {
	job := p.job(placement{transports: "shm,tcp"}, 4)
	return start(t, wrapped(job, `exec ip netns exec `+prefix+`$((PMI_RANK / 2)) "$@"`), env...)
}

var routed = registerMain("routed", func(world *comm.Comm, _ []string) error {
	if near, far := world.Transport(world.Rank()^1), world.Transport(world.Rank()^2); near != "shm" || far != "tcp" {
		return fmt.Errorf("its neighbour is reached by %s, and the other host by %s", near, far)
	}
	return errors.Join(exercise(world), leaveEpochsOpen(world))
})

func TestNetnsJobSpansHosts(t *testing.T) {
	prefix := twoHosts(t)
	for _, setting := range []string{"", "net0", "10.1.0.0/16"} {
		startOnHosts(t, prefix, routed, "RMA_INTERFACE="+setting).succeed()
	}
}

func watched(work func(world *comm.Comm) error) func(*comm.Comm, []string) error {
	return func(world *comm.Comm, _ []string) error {
		if err := exercise(world); err != nil {
			return err
		}
		say(event{Kind: "ready"})
		sayFailure(work(world))
		time.Sleep(patience) // an exit would have the launcher end the other host
		return nil
	}
}

var (
	chatty = registerMain("chatty", watched(func(world *comm.Comm) error { return forever(func() error { return exercise(world) }) }))
	quiet  = registerMain("quiet", watched(func(world *comm.Comm) error {
		_, err := comm.Recv(world, []int{0}, world.Rank()^2, 0)
		return err
	}))
)

func TestNetnsSilentHostIsFoundOut(t *testing.T) {
	for _, p := range []program{chatty, quiet} {
		t.Run(string(p), func(t *testing.T) {
			const timeout = 2 * time.Second
			t.Parallel()
			prefix := twoHosts(t)
			r := startOnHosts(t, prefix, p, "RMA_PEER_TIMEOUT="+timeout.String())
			r.await("ready", 4)
			command(t, `table inet silence {
				chain in { type filter hook input priority 0; policy drop; }
				chain out { type filter hook output priority 0; policy drop; }
			}`, "ip", "netns", "exec", prefix+"1", "nft", "-f", "-")
			since := time.Now()
			for _, e := range r.await("failed", 4) {
				t.Logf("rank %d after %v: %s", e.Rank, e.Time.Sub(since), e.Text)
				if e.N < 0 || e.N/2 == e.Rank/2 || e.Time.Sub(since) > 5*timeout {
					t.Errorf("rank %d should soon have named a rank of the other host", e.Rank)
				}
			}
		})
	}
}

// listeners returns the TCP addresses on which a process listens.
func listeners(t *testing.T, pid int) (found []*net.TCPAddr) {
	sockets := descriptors(pid)
	for _, table := range []string{"tcp", "tcp6"} {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, table)) // IPv6 may be off
		for line := range strings.Lines(string(text)) {
			const listening = "0A"
			if f := strings.Fields(line); f[3] == listening && slices.Contains(sockets, "socket:["+f[9]+"]") {
				var address net.TCPAddr
				_, err := fmt.Sscanf(f[1], "%X:%X", (*[]byte)(&address.IP), &address.Port)
				must(t, err)
				for word := range slices.Chunk(address.IP, 4) {
					binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
				}
				found = append(found, &address)
			}
		}
	}
	return found
}

// pestered connects ranks that have no link yet, once the test has signalled each.
var pestered = registerMain("pestered", func(world *comm.Comm, _ []string) error {
	resume := make(chan os.Signal, 1)
	signal.Notify(resume, unix.SIGUSR1)
	say(event{Kind: "ready"})
	<-resume
	return exercise(world)
})

func TestStrangersDoNotDisturbAJob(t *testing.T) {
	r := start(t, pestered.job(onTCP, 8))
	r.await("ready", 8)
	rubbish := make([]byte, 4<<10)
	_, _ = rand.Read(rubbish)
	var rejected []net.Conn
	for _, pid := range r.pids() {
		addresses := listeners(t, pid)
		if len(addresses) != 1 || !addresses[0].IP.IsLoopback() {
			t.Fatalf("a rank listens on %v, want loopback alone", addresses)
		}
		// More than a rank keeps waiting: silent ones, ones that stall, and babblers.
		for i := range 60 {
			conn, err := net.DialTCP("tcp", nil, addresses[0])
			must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			says := [][]byte{nil, []byte("rmamesh\x01"), rubbish}[i%3]
			if _, _ = conn.Write(says); len(says) == len(rubbish) { // it may be put out already
				rejected = append(rejected, conn)
			}
		}
	}
	for _, conn := range rejected {
		must(t, conn.SetReadDeadline(time.Now().Add(patience)))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("a rank keeps a stranger that sent rubbish")
		}
	}
	since := time.Now()
	for _, pid := range r.pids() {
		must(t, unix.Kill(pid, unix.SIGUSR1))
	}
	r.succeed()
	t.Logf("the job finished in %v", time.Since(since))
}

func TestSharedMemoryJobDoesNotListen(t *testing.T) {
	r := start(t, pestered.job(placement{transports: "shm,verbs,tcp"}, 2))
	r.await("ready", 2)
	for _, pid := range r.pids() {
		if addresses := listeners(t, pid); len(addresses) > 0 {
			t.Errorf("a rank listens on %v", addresses)
		}
	}
}

// discreet learns its job's secret as a transport would, and writes it to a file.
var discreet = register("discreet", func(args []string) {
	comm.Main(func(world *comm.Comm) error {
		say(event{Kind: "ready", Text: strings.Join(os.Environ(), "\n")})
		return world.Barrier()
	}, comm.Report(true), func(o *job.Options) {
		o.OpenVerbs = func(cfg transport.Config) (transport.Transport, error) {
			for _, name := range []string{"cmdline", "environ"} {
				text, err := os.ReadFile("/proc/self/" + name)
				say(event{Kind: "shown", Text: fmt.Sprint(string(text), err)})
			}
			return nil, errors.Join(errors.ErrUnsupported, os.WriteFile(fmt.Sprint(args[0], cfg.Rank), cfg.Secret[:], 0o600))
		}
	})
})

func TestSecretIsFreshAndNeverShown(t *testing.T) {
	var secrets [2][]byte
	for i := range secrets {
		path := filepath.Join(t.TempDir(), "secret")
		r := start(t, discreet.job(placement{transports: "verbs,tcp"}, 2, path))
		must(t, r.wait())
		secret, err := os.ReadFile(path + "1")
		must(t, err)
		shown := r.text()
		for _, e := range r.await("shown", 4) {
			shown += e.Text
		}
		for _, form := range []string{
			string(secret), hex.EncodeToString(secret), fmt.Sprintf("%X", secret), fmt.Sprintf("%d", secret),
			base64.RawStdEncoding.EncodeToString(secret[:30]), base64.RawURLEncoding.EncodeToString(secret[:30]),
		} {
			if strings.Contains(shown, form) {
				t.Error("the secret is in a command line, an environment or the output")
			}
		}
		secrets[i] = secret
	}
	if bytes.Equal(secrets[0], secrets[1]) {
		t.Error("two jobs have the same secret")
	}
}

func TestUnavailableTransportSaysWhy(t *testing.T) {
	for _, c := range []struct {
		options []comm.Option
		want    []string
	}{
		{[]comm.Option{comm.Transport("verbs"), comm.Device("absent0")}, []string{"verbs transport is not available: verbs: "}},
		{[]comm.Option{comm.Transport("tcp"), comm.Interface("absent0")}, []string{"tcp transport is not available", "absent0"}},
		{[]comm.Option{comm.Transport("shm"), comm.Nodes(2)}, []string{"shm works only within a node"}},
		{[]comm.Option{comm.Transport("pigeon")}, []string{"pigeon", "shm, verbs and tcp"}},
	} {
		err := spawn(2, func(*comm.Comm) error { return nil }, c.options...)
		if t.Log(err); err == nil || slices.ContainsFunc(c.want, func(want string) bool { return !strings.Contains(err.Error(), want) }) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
