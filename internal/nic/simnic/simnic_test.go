package simnic

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/rma/rma/internal/nic"
)

// A loop is a queue pair connected to itself, and a few words that it can reach.
type loop struct {
	*testing.T
	fabric *Fabric
	queue  nic.CompletionQueue
	pair   nic.QueuePair
	mem    []byte
	region nic.Region
}

const depth = 4

func newLoop(t *testing.T, seed uint64) *loop {
	l := &loop{T: t, fabric: NewFabric(seed), mem: make([]byte, 64)}
	// Only calls move things along, so that the test sees every delay.
	l.fabric.run.pending, l.fabric.land.pending = true, true
	device, err := l.fabric.Driver().Open("sim0", 1)
	l.must(err)
	l.region, err = device.Register(l.mem, nic.LocalWrite|nic.RemoteWrite|nic.RemoteRead|nic.RemoteAtomic)
	l.must(err)
	l.queue, err = device.NewCompletionQueue(depth + 1)
	l.must(err)
	l.pair, err = device.NewQueuePair(nic.QueuePairConfig{
		Sends: l.queue, Receives: l.queue, Depth: depth, MaxPieces: 1, Port: 1, PKeyIndex: pkeyIndex, Atomics: true,
	})
	l.must(err)
	l.must(l.pair.Connect(nic.Path{QueuePair: l.pair.Number(), LID: 1, MTU: mtu, ReadsOut: 16, ReadsIn: 16, Timeout: 14}))
	t.Cleanup(func() {
		l.must(l.pair.Close())
		l.must(device.Deregister(l.region))
		l.must(device.Close())
	})
	return l
}

func (l *loop) must(err error) {
	if err != nil {
		l.Helper()
		l.Fatal(err)
	}
}

func (l *loop) word(i int) uint64   { return binary.NativeEndian.Uint64(l.mem[8*i:]) }
func (l *loop) set(i int, v uint64) { binary.NativeEndian.PutUint64(l.mem[8*i:], v) }

// post takes the indexes of two words. An atomic adds 1.
func (l *loop) post(op nic.Op, flags nic.Flags, local, remote uint64) error {
	base := nic.Address(l.mem)
	return l.pair.Post(
		[]nic.Request{{Op: op, Flags: flags, Remote: base + 8*remote, Key: l.region.RemoteKey, Operand: 1, Length: 8, Pieces: 1}},
		[]nic.Piece{{Address: base + 8*local, Length: 8, Key: l.region.LocalKey}})
}

func (l *loop) complete(op nic.Op, flags nic.Flags, local, remote uint64) nic.Status {
	l.must(l.post(op, flags|nic.Signaled, local, remote))
	var c [1]nic.Completion
	for n := 0; n == 0; {
		var err error
		n, err = l.queue.Poll(c[:])
		l.must(err)
	}
	return c[0].Status
}

func TestWriteIsInvisibleUntilRead(t *testing.T) {
	l := newLoop(t, 1)
	l.set(0, 7)
	if l.complete(nic.Write, 0, 0, 1); l.word(1) != 0 {
		t.Error("a write was visible at its completion")
	}
	if l.complete(nic.Read, 0, 2, 3); l.word(1) != 7 {
		t.Error("a write was invisible after a read")
	}
}

func TestOnlyFenceKeepsWriteBehindRead(t *testing.T) {
	for _, flags := range []nic.Flags{0, nic.Fenced} {
		overtaken := false
		for seed := range uint64(32) {
			l := newLoop(t, seed)
			l.set(0, 7)
			l.must(l.post(nic.Read, 0, 2, 1))
			l.complete(nic.Write, flags, 0, 1)
			overtaken = overtaken || l.word(2) == 7
		}
		if overtaken != (flags == 0) {
			t.Errorf("with flags %d, overtaken is %t", flags, overtaken)
		}
	}
}

func TestAtomicsExcludeEachOtherButNotTheCPU(t *testing.T) {
	l := newLoop(t, 1)
	l.complete(nic.FetchAdd, 0, 0, 1)
	l.set(1, l.word(1)+100)
	l.complete(nic.FetchAdd, 0, 0, 1)
	if l.complete(nic.Read, 0, 2, 1); l.word(2) != 2 {
		t.Errorf("the word is %d, want 2", l.word(2))
	}
}

func TestUnsignaledRequestsJamTheQueue(t *testing.T) {
	l := newLoop(t, 1)
	for range depth {
		l.must(l.post(nic.Write, 0, 0, 1))
	}
	l.must(l.queue.Arm()) // runs them all
	if l.post(nic.Write, 0, 0, 1) == nil || l.fabric.Err() == nil {
		t.Error("a full queue took a request")
	}
}

func TestRemoteBounds(t *testing.T) {
	l := newLoop(t, 1)
	if status := l.complete(nic.Write, 0, 0, 8); status != nic.RemoteAccess || !strings.Contains(l.fabric.Err().Error(), "refused") {
		t.Errorf("a write past the region ended with %v, %v", status, l.fabric.Err())
	}
	if status := l.complete(nic.Write, 0, 0, 1); status != nic.Flushed {
		t.Errorf("the next write ended with %v", status)
	}
}
