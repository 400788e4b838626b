package sync

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rma/rma/internal/engine"
)

// The model runs three origins against the real Lock and Gate of two targets, in
// every order. A waiter may look again at any time, but need not unless it is nudged.

const origins, targets = 3, 2

type verb uint8

const (
	// An origin that maps the lock acquires and releases it.
	acquire verb = iota
	release
	// Any other sends enter, which carries an operation, and leave; it awaits replies.
	enter
	leave
	await
)

type action struct {
	verb   verb
	access Access
	target int
}

// An epoch is the locks that an origin holds together, in the order of taking.
type epoch []action

var programs = map[string][]epoch{
	"shared":        {{{access: Shared}}},
	"writer twice":  {{{access: Exclusive}}, {{access: Exclusive}}},
	"both":          {{{access: Exclusive}, {access: Exclusive, target: 1}}},
	"read to write": {{{access: Shared}, {access: Exclusive, target: 1}}},
	"write to read": {{{access: Exclusive}, {access: Shared, target: 1}}},
	"LockAll":       {{{access: All}, {access: All, target: 1}}},
}

// compile gives the steps that package window takes, for an origin that maps the
// locks of the targets below mapped.
func compile(program []epoch, mapped int) (script []action) {
	for _, locks := range program {
		var ends, awaits []action
		for i, l := range locks {
			if i > 0 && l.access != All && locks[i-1].target >= mapped {
				script = append(script, action{verb: await, target: locks[i-1].target})
			}
			begin, end := acquire, release
			if l.target >= mapped {
				begin, end = enter, leave
				// Unlock waits for its target at once, and UnlockAll when it has told all.
				if reply := (action{verb: await, target: l.target}); l.access == All {
					awaits = append(awaits, reply)
				} else {
					ends = append(ends, reply)
				}
			}
			script, ends = append(script, action{begin, l.access, l.target}), append(ends, action{end, l.access, l.target})
		}
		slices.Reverse(ends)
		script = slices.Concat(script, ends, awaits)
	}
	return script
}

type origin struct {
	next  int // in its script
	claim Claim
	// A waiting origin sleeps until the word of awaited differs from seen.
	waiting, nudged bool
	awaited         int
	seen            uint64
	// retreating says that LockAll must give back the first lock before it waits.
	retreating bool
}

type target struct {
	world    *world
	lock     Lock
	gate     Gate
	nudged   bool
	inFlight [origins][]action
	holders  [origins]Access
	// queue has the Shared and Exclusive claims that wait, oldest first.
	queue []int
}

type world struct {
	scripts *[origins][]action
	peers   *[origins]engine.Peer
	origins [origins]origin
	targets [targets]target
	fault   string
}

func (w *world) clone() *world {
	c := &world{scripts: w.scripts, peers: w.peers, origins: w.origins}
	for i := range w.targets {
		from, to := &w.targets[i], &c.targets[i]
		to.world, to.nudged, to.inFlight, to.holders, to.queue = c, from.nudged, from.inFlight, from.holders, slices.Clone(from.queue)
		to.lock.Word.Store(from.lock.Word.Load())
		to.gate = Gate{Engine: from.gate.Engine, Control: Control{Lock: &to.lock}, Host: to, watching: from.gate.watching}
		if len(from.gate.waiting) > 0 {
			to.gate.byPeer = map[*engine.Peer]*visitor{}
		}
		for _, v := range from.gate.waiting {
			twin := *v
			twin.backlog = slices.Clone(v.backlog)
			to.gate.waiting, to.gate.byPeer[v.peer] = append(to.gate.waiting, &twin), &twin
		}
	}
	return c
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

func (w *world) fingerprint() string {
	b := make([]byte, 0, 128)
	add := func(values ...int) {
		for _, v := range values {
			b = binary.AppendUvarint(b, uint64(v))
		}
	}
	for _, o := range w.origins {
		add(o.next, int(o.claim.ticket), bit(o.claim.queued), bit(o.waiting), bit(o.nudged), bit(o.retreating), o.awaited, int(o.seen))
	}
	for i := range w.targets {
		t := &w.targets[i]
		add(int(t.lock.Word.Load()), bit(t.nudged), bit(t.gate.watching), len(t.gate.waiting), len(t.queue))
		add(t.queue...)
		for rank := range origins {
			add(len(t.inFlight[rank]), int(t.holders[rank]))
		}
		for _, v := range t.gate.waiting {
			add(v.peer.Rank, int(v.claim.ticket), len(v.backlog))
		}
	}
	return string(b)
}

// granted checks mutual exclusion, and that no Lock is overtaken by a later one.
func (t *target) granted(rank int, a Access) {
	for other, held := range t.holders {
		if held == Exclusive || held != None && a == Exclusive {
			t.world.fault = fmt.Sprintf("origin %d gets %v while origin %d has %v", rank, a, other, held)
		}
	}
	if t.holders[rank] = a; a != All && len(t.queue) > 0 {
		if t.queue[0] != rank {
			t.world.fault = fmt.Sprintf("origin %d overtakes origin %d", rank, t.queue[0])
		}
		t.queue = t.queue[1:]
	}
}

func (t *target) refused(rank int, a Access) {
	if a == All && !slices.Contains(t.holders[:], Exclusive) {
		t.world.fault = "LockAll waits although no writer holds the lock"
	} else if a != All && !slices.Contains(t.queue, rank) {
		t.queue = append(t.queue, rank)
	}
}

func (t *target) WakeClaimants() {
	for rank := range t.world.origins {
		if o := &t.world.origins[rank]; o.waiting && t == &t.world.targets[o.awaited] {
			o.nudged = true
		}
	}
}

// wake is the nudge of an origin, which reaches the target's gate too.
func (t *target) wake(needed bool) {
	if needed {
		t.WakeClaimants()
		t.nudged = t.gate.watching
	}
}

func (*target) Contended() {}

// An operation travels as the verb acquire.
func (t *target) Replay(p *engine.Peer, m *engine.Message) (err error) {
	switch a := Access(m.Op); verb(m.Kind) {
	case enter:
		before := t.lock.Word.Load()
		if err = t.gate.Enter(p, a); t.gate.Blocks(p) && t.gate.byPeer[p].blocked {
			t.refused(p.Rank, a)
		} else if t.lock.Word.Load() == before {
			t.world.fault = "the gate lets an origin in without the lock"
		}
	case acquire:
		t.granted(p.Rank, a)
	case leave:
		t.holders[p.Rank] = None
		err = t.gate.Leave(p, a)
	}
	if err != nil {
		t.world.fault = err.Error()
	}
	return nil
}

// deliver serves an origin's next frame. The engine reviews its watchers after each.
func (t *target) deliver(rank int) {
	sent, p := t.inFlight[rank][0], &t.world.peers[rank]
	t.inFlight[rank] = t.inFlight[rank][1:]
	verbs := []verb{sent.verb, acquire}
	if sent.verb == leave {
		verbs = verbs[:1]
	}
	for _, v := range verbs {
		serve := t.Replay
		if t.gate.Blocks(p) {
			serve = t.gate.SetAside
		}
		if err := serve(p, &engine.Message{Header: &engine.Header{Kind: engine.Kind(v), Op: uint8(sent.access)}}); err != nil {
			t.world.fault = err.Error()
		}
	}
	t.nudged = t.gate.watching
}

func (t *target) release(rank int, a Access) {
	t.holders[rank] = None
	t.wake(t.lock.Release(a))
}

// step has an origin take its next step, if it can.
func (w *world) step(rank int) {
	o := &w.origins[rank]
	do := w.scripts[rank][o.next]
	t := &w.targets[do.target]
	switch {
	case o.retreating:
		w.targets[0].release(rank, All)
		o.retreating, o.nudged, o.next = false, true, o.next-1
	case o.waiting:
		if o.nudged = false; w.targets[o.awaited].lock.Word.Load() != o.seen {
			*o = origin{next: o.next, claim: o.claim}
		}
	case do.verb == acquire:
		o.claim.Access, o.claim.Rank = do.access, rank
		if attempt := t.lock.Try(&o.claim); attempt.Granted {
			*o = origin{next: o.next + 1}
			t.granted(rank, do.access)
			t.wake(attempt.Wake)
		} else {
			t.refused(rank, do.access)
			o.waiting, o.awaited, o.seen, o.retreating = true, do.target, attempt.Seen, do.access == All && do.target > 0
		}
	case do.verb == release:
		t.release(rank, do.access)
		o.next++
	case do.verb != await:
		t.inFlight[rank] = append(slices.Clip(t.inFlight[rank]), do)
		o.next++
	case len(t.inFlight[rank]) == 0 && !t.gate.Blocks(&w.peers[rank]):
		o.next++
	}
}

// overslept reports whether a claim could be granted, and nobody has been told to try it.
func (w *world) overslept() bool {
	grantable := func(c Claim, t *target) bool {
		_, granted := c.step(lockWord(t.lock.Word.Load()))
		return granted
	}
	for _, o := range w.origins {
		if o.waiting && !o.nudged && !o.retreating && grantable(o.claim, &w.targets[o.awaited]) {
			return true
		}
	}
	for i := range w.targets {
		if t := &w.targets[i]; !t.nudged && slices.ContainsFunc(t.gate.waiting, func(v *visitor) bool { return grantable(v.claim, t) }) {
			return true
		}
	}
	return false
}

// A move is something that may happen next. One that is sure will, in the end.
type move struct {
	name  string
	index int
	sure  bool
	apply func(w *world, index int)
}

func (w *world) moves() (all []move) {
	for rank, o := range w.origins {
		if o.next < len(w.scripts[rank]) {
			all = append(all, move{"origin", rank, !o.waiting || o.nudged || o.retreating, (*world).step})
		}
	}
	for i := range w.targets {
		if t := &w.targets[i]; t.gate.watching {
			all = append(all, move{"gate", i, t.nudged, func(w *world, i int) { w.targets[i].nudged = false; w.targets[i].gate.watch() }})
		}
		for rank, sent := range w.targets[i].inFlight {
			if len(sent) > 0 {
				all = append(all, move{"delivery", i*origins + rank, true, func(w *world, i int) { w.targets[i/origins].deliver(i % origins) }})
			}
		}
	}
	return all
}

// explore returns the first fault below w, and the moves that lead to it. onPath
// has every state seen, and is true for those on the way to w.
func explore(w *world, key string, onPath map[string]bool) error {
	onPath[key] = true
	moves, progress := w.moves(), false
	for _, m := range moves {
		next := w.clone()
		m.apply(next, m.index)
		nextKey := next.fingerprint()
		progress = progress || m.sure && nextKey != key
		var err error
		switch cycle, seen := onPath[nextKey]; {
		case next.fault != "":
			err = errors.New(next.fault)
		case next.overslept():
			err = errors.New("a wake-up is lost")
		case cycle && nextKey != key:
			err = errors.New("the origins can go round for ever")
		case !seen:
			err = explore(next, nextKey, onPath)
		}
		if err != nil {
			return fmt.Errorf("%s %d, %w", m.name, m.index, err)
		}
	}
	onPath[key] = false
	if len(moves) > 0 && !progress {
		return errors.New("deadlock")
	}
	for i := range w.targets {
		if word := lockWord(w.targets[i].lock.Word.Load()); len(moves) == 0 && (word.queued() || word&(holders|writer|allWaits) != 0) {
			return fmt.Errorf("the lock is left as %#x", word)
		}
	}
	return nil
}

func check(scripts [origins][]action) (states int, err error) {
	w := &world{scripts: &scripts, peers: &[origins]engine.Peer{{Rank: 0}, {Rank: 1}, {Rank: 2}}}
	for i := range w.targets {
		w.targets[i].gate.Engine = new(engine.Engine)
		// The second ticket wraps around.
		w.targets[i].lock.Word.Store(MaxRanks<<servingShift | MaxRanks<<nextShift)
	}
	seen := map[string]bool{}
	err = explore(w.clone(), w.fingerprint(), seen)
	return len(seen), err
}

func TestLockProtocolInEveryOrder(t *testing.T) {
	var names []string
	var scripts [][]action
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		for mapped := range targets + 1 {
			script := compile(programs[name], mapped)
			if !slices.ContainsFunc(scripts, func(other []action) bool { return slices.Equal(script, other) }) {
				names, scripts = append(names, fmt.Sprintf("%s (%d mapped)", name, mapped)), append(scripts, script)
			}
		}
	}
	// All the casts together take half a minute; TEST_MODEL=1 asks for them.
	const sample = 13
	everyCast, listed, casts, total := os.Getenv("TEST_MODEL") == "1", 0, 0, 0
	for a := range scripts {
		for b := range a + 1 {
			for c := range b + 1 {
				if listed++; !everyCast && listed%sample != 0 {
					continue
				}
				states, err := check([origins][]action{scripts[a], scripts[b], scripts[c]})
				if err != nil {
					t.Fatalf("%s, %s and %s: %v", names[a], names[b], names[c], err)
				}
				casts, total = casts+1, total+states
			}
		}
	}
	t.Logf("%d states, in %d of the %d casts of three programs", total, casts, listed)
}

// The model must be able to fail.
func TestModelFindsOppositeOrders(t *testing.T) {
	backwards := []epoch{{{access: Exclusive, target: 1}, {access: Exclusive}}}
	for _, mapped := range []int{0, targets} {
		_, err := check([origins][]action{compile(programs["both"], mapped), compile(backwards, targets)})
		if err == nil || !strings.HasSuffix(err.Error(), "deadlock") {
			t.Errorf("with %d mapped: got %v, want a deadlock", mapped, err)
		}
	}
}
