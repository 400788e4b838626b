package verbs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/nic"
)

const (
	// maxDepth is the length of a send queue, where the device allows it.
	maxDepth = 256
	// The first completion queue serves this many links, and each later one four
	// times as many up to 512, so that memory follows the peers in use and Poll visits few.
	firstQueueLinks = 8
	selfTestTimeout = 5 * time.Second
)

// The adapter's page of small things.
const (
	pageSize    = 4096
	readBackAt  = 0  // the word that peers read to flush their writes
	discardAt   = 64 // where this rank's own read-backs land
	selfTestAt  = 128
	inlineAt    = 1024 // a frame on its way into a send queue
	controlWord = 8
)

// An adapter is an open port, with what its links share.
type adapter struct {
	candidate
	class  class // cut down to what the device gives
	device nic.Device
	queues []*completionQueue // the first also takes all receives
	memory

	depth, maxRequest int
	atomics           bool
	page              buffer
	readBackKey       uint32
}

type completionQueue struct {
	nic.CompletionQueue
	entries int
	vacant  int // links that it can still take
}

func openAdapter(driver nic.Driver, c candidate) (*adapter, error) {
	if c.unusable != nil {
		return nil, c.unusable
	}
	a := &adapter{candidate: c, class: hardware, maxRequest: min(c.port.MaxMessage, 1<<30)}
	if c.info.Software {
		a.class = software
	}
	a.class.pieces = min(a.class.pieces, c.info.MaxPieces)
	a.depth = min(maxDepth, c.info.MaxDepth, c.info.MaxCompletions/2)
	a.receiveLimit = min(maxReceives, c.info.MaxReceives, c.info.MaxCompletions/2)
	var err error
	if a.device, err = driver.Open(c.info.Name, a.receiveLimit); err != nil {
		return nil, explain(err)
	}
	if err := a.prepare(); err != nil {
		return nil, errors.Join(explain(err), a.close())
	}
	return a, nil
}

func (a *adapter) prepare() error {
	page, err := a.allocate(1, pageSize)
	if err != nil {
		return err
	}
	a.page = page[0]
	word, err := a.register(a.page.mem[readBackAt:][:controlWord], nic.RemoteRead)
	if err != nil {
		return err
	}
	a.readBackKey = word.RemoteKey
	if err := a.addQueue(); err != nil {
		return err
	}
	if err := a.selfTest(); err != nil {
		return err
	}
	return a.provide(1)
}

// addQueue makes a completion queue with an entry for every slot of every queue
// that will feed it, since a failing link completes them all and an overrun is fatal.
func (a *adapter) addQueue() error {
	receives := 0
	if len(a.queues) == 0 {
		receives = a.receiveLimit
	}
	// One link's worth is left out: devices round up to a power of two.
	links := max(1, min(firstQueueLinks<<(2*min(len(a.queues), 3))-1, (a.info.MaxCompletions-receives)/a.depth))
	entries := receives + links*a.depth
	q, err := a.device.NewCompletionQueue(entries)
	if err != nil {
		return err
	}
	a.queues = append(a.queues, &completionQueue{q, entries, links})
	return nil
}

// newPair makes a queue pair on the newest completion queue.
func (a *adapter) newPair() (nic.QueuePair, error) {
	return a.device.NewQueuePair(nic.QueuePairConfig{
		Sends: a.queues[len(a.queues)-1].CompletionQueue, Receives: a.queues[0].CompletionQueue,
		Depth: a.depth, MaxPieces: a.class.pieces, Inline: a.class.inline,
		Port: a.port.Number, PKeyIndex: a.pkeyIndex, Atomics: a.atomics,
	})
}

// selfTest finds the inline limit, which no attribute reports, and proves on a
// loopback connection that the port works and whether its atomics do.
func (a *adapter) selfTest() (err error) {
	a.atomics = a.info.Atomics
	pair, err := a.newPair()
	for err != nil && a.class.inline > 0 {
		a.class.inline = a.class.inline / 32 * 16
		pair, err = a.newPair()
	}
	if err != nil {
		return fmt.Errorf("it makes no reliable connection: %w", err)
	}
	defer func() {
		err = errors.Join(err, pair.Close())
		// An atomic that timed out may have left a completion that no link expects.
		_, pollErr := a.queues[0].Poll(make([]nic.Completion, 1))
		err = errors.Join(err, pollErr)
	}()
	self := a.greeting(pair)
	if err := a.connect(pair, self, self, selfTestTimeout/2); err != nil {
		return err
	}
	result := a.page.mem[discardAt:][:controlWord]
	run := func(r nic.Request) (uint64, error) {
		r.Length, r.Pieces, r.Flags = controlWord, 1, nic.Signaled
		if err := pair.Post([]nic.Request{r}, []nic.Piece{a.page.piece(result)}); err != nil {
			return 0, err
		}
		err := a.awaitOne()
		return binary.NativeEndian.Uint64(result), err
	}
	if _, err := run(nic.Request{Op: nic.Read, Remote: self.ReadBack, Key: self.ReadBackKey}); err != nil {
		return fmt.Errorf("a loopback read failed: %w", err)
	}
	if !a.atomics {
		return nil
	}

	// Some adapters do atomics in the other byte order.
	const start, addend = 0x01020304050607ff, 0x1001
	a.atomics = false
	word := a.page.mem[selfTestAt:][:controlWord]
	binary.NativeEndian.PutUint64(word, start)
	region, refused := a.device.Register(word, nic.LocalWrite|nic.RemoteAtomic)
	if refused != nil {
		return nil
	}
	add := nic.Request{Op: nic.FetchAdd, Remote: nic.Address(word), Key: region.RemoteKey, Operand: addend}
	if old, err := run(add); err == nil && old == start {
		old, err = run(add)
		a.atomics = err == nil && old == start+addend
	}
	return a.device.Deregister(region)
}

func (a *adapter) awaitOne() error {
	var c [1]nic.Completion
	for deadline := time.Now().Add(selfTestTimeout); ; runtime.Gosched() {
		late := time.Now().After(deadline)
		n, err := a.queues[0].Poll(c[:])
		switch {
		case err != nil:
			return err
		case n == 1 && c[0].Status == nic.Success:
			return nil
		case n == 1:
			return errors.New(c[0].Status.String())
		case late:
			return fmt.Errorf("no completion in %v", selfTestTimeout)
		}
	}
}

// close follows that of every queue pair and caller's region.
func (a *adapter) close() error {
	var errs []error
	for _, r := range a.registered {
		errs = append(errs, a.device.Deregister(r))
	}
	errs = append(errs, a.device.Close())
	for _, mem := range a.mapped {
		errs = append(errs, unix.Munmap(mem))
	}
	return errors.Join(errs...)
}

// explain names the limit behind a device's refusal of memory. The kernel says
// EPERM in place of ENOMEM when that limit is 0.
func explain(err error) error {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only for a bad argument
	switch {
	case errors.Is(err, unix.EPERM) && limit.Cur == 0:
		err = unix.ENOMEM
	case !errors.Is(err, unix.ENOMEM):
		return err
	}
	value := fmt.Sprintf("%d KiB", limit.Cur>>10)
	if limit.Cur == unix.RLIM_INFINITY {
		value = "unlimited"
	}
	return fmt.Errorf("%w; the locked-memory limit (RLIMIT_MEMLOCK, ulimit -l) is %s", err, value)
}
