package engine

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/stats"
)

// A Group is an ordered set of ranks with its own sequence of collectives and its
// own mail. Its methods take the engine's lock unless they are marked locked.
type Group struct {
	engine *Engine
	id     uint64
	ranks  []int32 // in the world; nil for the world itself
	rank   int
	size   int

	turn     lock // held from Begin to End
	inbox    *inbox
	partners []partner // by round; under the engine's lock
	rounds   uint64    // of agreement so far
	scratch  []byte
	closed   atomic.Bool
	// holds counts the program's use of the group, and each window on it.
	holds atomic.Int32
}

// World returns the group of all ranks. It is called once.
func (e *Engine) World() *Group { return e.newGroup(0, nil, e.Rank, len(e.Routes)) }

func (e *Engine) newGroup(id uint64, ranks []int32, rank, size int) *Group {
	e.Lock()
	defer e.Unlock()
	g := &Group{engine: e, id: id, ranks: ranks, rank: rank, size: size, inbox: e.inbox(id)}
	g.turn.init()
	g.holds.Store(1)
	return g
}

// Engine returns the engine of this rank.
func (g *Group) Engine() *Engine { return g.engine }

// Rank returns this rank's number in the group.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks.
func (g *Group) Size() int { return g.size }

// IsWorld reports whether g came from [Engine.World].
func (g *Group) IsWorld() bool { return g.ranks == nil }

// WorldRank returns the number in the world of one of the group's ranks.
func (g *Group) WorldRank(rank int) int {
	if g.ranks == nil {
		return rank
	}
	return int(g.ranks[rank])
}

// Peer returns one of the group's ranks. Locked.
func (g *Group) Peer(rank int) *Peer { return g.engine.Peer(g.WorldRank(rank)) }

// Err returns why the program can no longer use the group, or nil.
func (g *Group) Err() error {
	if err := g.engine.Err(); err != nil || !g.closed.Load() {
		return err
	}
	return fmt.Errorf("communicator %w", fault.ErrFreed)
}

// Hold keeps the group's collectives working until [Group.Drop], even if it closes.
func (g *Group) Hold() { g.holds.Add(1) }

// Drop undoes Hold.
func (g *Group) Drop() {
	if e := g.engine; g.holds.Add(-1) == 0 {
		e.Lock()
		defer e.Unlock()
		delete(e.inboxes, g.id)
		e.mailbox.discard(g.id)
	}
}

// Close is collective, and not for the world.
func (g *Group) Close() error {
	if err := g.Err(); err != nil {
		return err
	}
	err := g.Do(Close, 0, nil, nil)
	if err == nil && !g.closed.Swap(true) {
		g.Drop()
	}
	return err
}

// Split returns the group of the ranks that give the same color, ordered by key
// and then by rank, or nil for a negative color. It is called between Begin and End.
func (g *Group) Split(color, key int) (*Group, error) {
	type member struct{ color, key, rank int }
	members := make([]member, g.size)
	members[g.rank] = member{color, key, g.rank}
	if err := g.Allgather(memory.Bytes(members), Even(memory.SizeOf[member]())); err != nil || color < 0 {
		return nil, err
	}
	members = slices.DeleteFunc(members, func(m member) bool { return m.color != color })
	slices.SortStableFunc(members, func(a, b member) int { return cmp.Compare(a.key, b.key) })
	ranks, mine := make([]int32, len(members)), 0
	for i, m := range members {
		if ranks[i] = int32(g.WorldRank(m.rank)); m.rank == g.rank {
			mine = i
		}
	}
	return g.engine.newGroup(Mix(Mix(g.id, g.rounds), uint64(color)), ranks, mine, len(ranks)), nil
}

// Mix folds v into a hash that is the same on every rank.
func Mix(hash, v uint64) uint64 {
	const golden = 0x9e3779b97f4a7c15
	hash = (hash*golden + v + 1) * golden
	hash = (hash ^ hash>>32) * golden
	return hash ^ hash>>29
}

// Serial returns a number that differs for each collective of the group, and is
// the same on all its ranks. It is called between Begin and End.
func (g *Group) Serial() uint64 { return g.rounds }

func (g *Group) account(reason stats.Sync) Wait { return Wait{Account: &g.engine.Stats.Waits[reason]} }
