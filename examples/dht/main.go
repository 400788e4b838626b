// Dht builds a distributed hash table with no locks and no help from the ranks that
// hold it: CompareAndSwap claims a slot, and FetchAndOp adds to its value. Two
// ranks race to insert each key, and a third looks it up.
//
//	rma run -n 256 --nodes 16 ./examples/dht
package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/examples/internal/example"
	"github.com/rma/rma/window"
)

// A table maps keys other than 0 to sums, by linear probing across all ranks. A slot
// is two elements of the window: the key, or 0 while it is free, and the value.
type table struct {
	win     *window.Win[uint64]
	perRank int // slots
}

// probe calls claim on the slots where key may be, until one holds key or is free.
// claim returns the key that was there.
func (t table) probe(key uint64, claim func(rank, disp int) (uint64, error)) (rank, disp int, err error) {
	slots := t.perRank * t.win.Comm().Size()
	home := int(rand.NewPCG(key, 0).Uint64() % uint64(slots))
	for i := range slots {
		slot := (home + i) % slots
		rank, disp = slot/t.perRank, 2*(slot%t.perRank)
		if held, err := claim(rank, disp); err != nil || held == 0 || held == key {
			return rank, disp, err
		}
	}
	return 0, 0, errors.New("the table is full")
}

// add adds amount to the value of key, inserting the key if it is new.
func (t table) add(key, amount uint64) error {
	rank, disp, err := t.probe(key, func(rank, disp int) (uint64, error) {
		return t.win.CompareAndSwap(0, key, rank, disp)
	})
	if err == nil {
		_, err = t.win.FetchAndOp(amount, rank, disp+1, datatype.Sum)
	}
	return err
}

// get returns the value of key, or 0 if it is absent. No rank may be adding.
func (t table) get(key uint64) (uint64, error) {
	var slot [2]uint64
	_, _, err := t.probe(key, func(rank, disp int) (uint64, error) {
		if err := t.win.Get(slot[:], rank, disp); err != nil {
			return 0, err
		}
		err := t.win.FlushLocal(rank)
		return slot[0], err
	})
	return slot[1], err
}

// A problem is a table that gets this many keys for each rank.
type problem struct{ keys int }

func main() {
	p := problem{keys: 100}
	example.IntFlag(&p.keys, "keys", 1, 1<<24, "`number` of keys for each rank")
	example.ParseFlags()
	comm.Main(p.run)
}

func (p problem) run(world *comm.Comm) error {
	start := time.Now()
	t, err := p.fill(world)
	if err != nil {
		return err
	}
	if err := p.verify(world, t); err != nil {
		return err
	}
	if err := t.win.Free(); err != nil {
		return err
	}
	if world.Rank() == 0 {
		fmt.Printf("dht: %d keys, %d ranks, %v: each stored once, with the right value\n",
			p.keys*world.Size(), world.Size(), time.Since(start).Round(time.Millisecond))
	}
	return nil
}

// key returns key i of a rank's share. Shares wrap around the world.
func (p problem) key(world *comm.Comm, share, i int) uint64 {
	return uint64(share%world.Size()*p.keys + i + 1)
}

// fill makes a table that ends up half full, in which each key's value is twice the key.
func (p problem) fill(world *comm.Comm) (t table, err error) {
	t.perRank = 2 * p.keys
	if t.win, err = window.Allocate[uint64](world, 2*t.perRank, window.Name("table")); err != nil {
		return t, err
	}
	if err := t.win.LockAll(); err != nil {
		return t, err
	}
	for i := range p.keys {
		for _, share := range []int{world.Rank(), world.Rank() + 1} {
			key := p.key(world, share, i)
			if err := t.add(key, key); err != nil {
				return t, err
			}
		}
	}
	if err := t.win.UnlockAll(); err != nil {
		return t, err
	}
	return t, world.Barrier()
}

// verify looks up every key, and counts the slots in use to show that there are no others.
func (p problem) verify(world *comm.Comm, t table) error {
	if err := t.win.LockAll(); err != nil {
		return err
	}
	for i := range p.keys {
		key := p.key(world, world.Rank()+2, i)
		value, err := t.get(key)
		if err != nil {
			return err
		}
		if value != 2*key {
			return fmt.Errorf("key %d has the value %d, want %d", key, value, 2*key)
		}
	}
	if err := t.win.UnlockAll(); err != nil {
		return err
	}
	used := []int{0}
	for slot := range t.perRank {
		if t.win.Local()[2*slot] != 0 {
			used[0]++
		}
	}
	if err := comm.Allreduce(world, used, datatype.Sum); err != nil {
		return err
	}
	if want := p.keys * world.Size(); used[0] != want {
		return fmt.Errorf("%d slots are in use, want %d", used[0], want)
	}
	return nil
}
