// Package transporttest checks that a transport keeps the contract of package transport.
package transporttest

import (
	"os"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/rma/rma/transport"
)

// patience bounds every wait. It is generous, for emulated processors.
const patience = 40 * time.Second

// Run tests the transport that open makes, with several ranks in this process.
// It runs the cases for the capabilities that the transport shows, and skips none.
// No other test may run meanwhile, as it counts descriptors and goroutines.
func Run(t *testing.T, open func(cfg transport.Config) (transport.Transport, error)) {
	// This also makes whatever the process sets up only once, before leaks are counted.
	var networked, bulk, oneSided, signaler, atomics, registrar bool
	if !t.Run("Capabilities", func(t *testing.T) {
		a, b := newJob(t, open).pair()
		networked = a.Name() != "shm" // which the kernel's permissions guard
		_, bulk = a.to(b).(transport.BulkLink)
		one := a.to(b).OneSided()
		oneSided = one != nil
		_, signaler = one.(transport.Signaler)
		_, atomics = one.(transport.Atomics)
		var r transport.Registrar
		if r, registrar = a.Transport.(transport.Registrar); registrar && r.HasAtomics() != atomics {
			t.Errorf("HasAtomics is %t, but the link's OneSided is a %T", r.HasAtomics(), one)
		}
		t.Logf("bulk %t, one-sided %t, signals %t, atomics %t, registration %t", bulk, oneSided, signaler, atomics, registrar)
	}) {
		return
	}

	for _, c := range []struct {
		name    string
		applies bool
		test    func(*job)
	}{
		{"Limits", true, testLimits},
		{"StartConnectsNobody", true, testStartConnectsNobody},
		{"EitherSideConnects", true, testEitherSideConnects},
		{"AllConnectAtOnce", true, testAllConnectAtOnce},
		{"ConnectBeforeStart", true, testConnectBeforeStart},
		{"UnreachablePeersAreLost", true, testUnreachablePeersAreLost},
		{"WrongSecretIsLost", networked, testWrongSecretIsLost},
		{"CloseWhileConnecting", true, testCloseWhileConnecting},
		{"LostAfterLastFrame", true, testLostAfterLastFrame},
		{"LostWhileFull", true, testLostWhileFull},

		{"FrameSizes", true, testFrameSizes},
		{"RandomTraffic", true, testRandomTraffic},
		{"ReservationLasts", true, testReservationLasts},
		{"BackPressure", true, testBackPressure},
		{"SendFromSink", true, testSendFromSink},
		{"NoAllocation", true, testNoAllocation},
		{"BulkSizes", bulk, testBulkSizes},
		{"BulkBackPressure", bulk, testBulkBackPressure},

		{"QuietRankSleeps", true, testQuietRankSleeps},
		{"WakeForConnection", true, testWakeForConnection},
		{"WakeForFrame", true, testWakeForFrame},
		{"WakeForRoom", true, testWakeForRoom},
		{"WakeForIdle", true, testWakeForIdle},
		{"WakeForLoss", true, testWakeForLoss},
		{"NoLostWakeUp", true, testNoLostWakeUp},

		{"WriteAndRead", oneSided, testWriteAndRead},
		{"ManySegments", oneSided, testManySegments},
		{"FrameFollowsWrite", oneSided, testFrameFollowsWrite},
		{"FlushFreesLocalMemory", oneSided, testFlushFreesLocalMemory},
		{"TicketsInOrder", oneSided, testTicketsInOrder},
		{"WakeForTicket", oneSided, testWakeForTicket},
		{"Signals", signaler, testSignals},
		{"Atomics", atomics, testAtomics},
		{"RegisteredMemoryIsNotStaged", registrar && oneSided, testRegisteredMemoryIsNotStaged},
		{"LocalRegionIsPrivate", registrar && oneSided, testLocalRegionIsPrivate},
	} {
		if c.applies {
			t.Run(c.name, func(t *testing.T) {
				checkLeaks(t)
				c.test(newJob(t, open))
			})
		}
	}
}

// startWatchdog ends the process if a method of the transport blocks.
func startWatchdog(t *testing.T) {
	watchdog := time.AfterFunc(3*patience, func() {
		debug.SetTraceback("all")
		panic(t.Name() + " hangs")
	})
	t.Cleanup(func() { watchdog.Stop() })
}

func checkLeaks(t *testing.T) {
	descriptors, goroutines := countDescriptors(t), runtime.NumGoroutine()
	t.Cleanup(func() {
		if n := countDescriptors(t); n > descriptors {
			t.Errorf("%d descriptors are open after Close, and %d were before", n, descriptors)
		}
		// A goroutine that has been joined still takes a moment to end.
		for deadline := time.Now().Add(patience / 8); runtime.NumGoroutine() > goroutines; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				stacks := make([]byte, 1<<16)
				t.Fatalf("goroutines outlive Close:\n%s", stacks[:runtime.Stack(stacks, true)])
			}
		}
	})
}

func countDescriptors(t *testing.T) int {
	dir := "/proc/self/fd"
	if runtime.GOOS != "linux" {
		dir = "/dev/fd"
	}
	f, err := os.Open(dir)
	must(t, err)
	names, err := f.Readdirnames(0)
	must(t, err)
	must(t, f.Close())
	return len(names)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
