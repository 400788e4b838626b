package engine

import (
	"math/bits"
	"slices"

	"github.com/rma/rma/internal/stats"
)

// The data movement of collectives. Each is called between Begin and End, after
// the ranks have agreed on its arguments.

// collectiveTag is outside the tags of programs.
const collectiveTag = 1 << 47

// nobody leaves out one half of an exchange.
const nobody = -1

// exchange sends and receives at once.
func (g *Group) exchange(send []byte, to int, recv []byte, from int) error {
	e := g.engine
	e.Lock()
	defer e.Unlock()
	if err := e.Err(); err != nil {
		return err
	}
	wait := g.account(stats.Collective)
	var r *receipt
	if from != nobody {
		r = g.expect(recv, 1, from, collectiveTag)
	}
	if to != nobody {
		if err := g.post(send, to, collectiveTag, wait); err != nil {
			return err
		}
	}
	if r == nil {
		return nil
	}
	_, err := g.collect(r, wait)
	return err
}

// Bcast copies root's buf to every rank's, down a binomial tree.
func (g *Group) Bcast(buf []byte, root int) error {
	place := (g.rank - root + g.size) % g.size
	span := 1 << bits.Len(uint(g.size-1))
	if place != 0 {
		span = place & -place
		if err := g.exchange(nil, nobody, buf, g.around(g.size-span)); err != nil {
			return err
		}
	}
	for span /= 2; span > 0; span /= 2 {
		if place+span < g.size {
			if err := g.exchange(buf, g.around(span), nil, nobody); err != nil {
				return err
			}
		}
	}
	return nil
}

// Offsets gives where each rank's block starts, and at the group's size the end.
type Offsets func(rank int) int

// Even is the offsets of blocks of n bytes.
func Even(n int) Offsets { return func(rank int) int { return rank * n } }

// Allgather fills every rank's block of all from that rank's own, by Bruck's
// algorithm: the run of blocks that a rank holds doubles each round.
func (g *Group) Allgather(all []byte, offset Offsets) error {
	// A run that passes the last rank goes on at the first.
	run := func(first, blocks int) (front, back []byte) {
		return all[offset(first):offset(min(first+blocks, g.size))], all[:offset(max(first+blocks-g.size, 0))]
	}
	for held := 1; held < g.size; held *= 2 {
		blocks := min(held, g.size-held)
		to, from := g.around(g.size-held), g.around(held)
		sendFront, sendBack := run(g.rank, blocks)
		recvFront, recvBack := run(from, blocks)
		if err := g.exchange(sendFront, to, recvFront, from); err != nil {
			return err
		}
		if err := g.exchange(sendBack, unlessEmpty(sendBack, to), recvBack, unlessEmpty(recvBack, from)); err != nil {
			return err
		}
	}
	return nil
}

func unlessEmpty(data []byte, rank int) int {
	if len(data) == 0 {
		return nobody
	}
	return rank
}

// Alltoall sends block r of send to rank r, and receives block r of recv from it.
func (g *Group) Alltoall(send, recv []byte) error {
	n := len(send) / g.size
	copy(recv[g.rank*n:][:n], send[g.rank*n:])
	for distance := 1; distance < g.size; distance++ {
		to, from := g.around(distance), g.around(g.size-distance)
		if err := g.exchange(send[to*n:][:n], to, recv[from*n:][:n], from); err != nil {
			return err
		}
	}
	return nil
}

// From this many bytes, each rank reduces only its share of an Allreduce.
const minScattered = 32 << 10

// Allreduce combines every rank's buf, of elements of unit bytes, in place.
// combine(dst, src) must be commutative; all ranks then get the same bits.
func (g *Group) Allreduce(buf []byte, unit int, combine func(dst, src []byte)) error {
	// Ranks beyond the greatest power of two hand their data to a proxy.
	core := 1 << (bits.Len(uint(g.size)) - 1)
	if g.rank >= core {
		if err := g.exchange(buf, g.rank-core, nil, nobody); err != nil {
			return err
		}
		return g.exchange(nil, nobody, buf, g.rank-core)
	}
	g.scratch = slices.Grow(g.scratch[:0], len(buf))
	defer g.trimScratch()
	fold := func(send []byte, to int, keep []byte, from int) error {
		theirs := g.scratch[:len(keep)]
		err := g.exchange(send, to, theirs, from)
		if err == nil {
			combine(keep, theirs)
		}
		return err
	}

	var reduce func(part []byte, distance int) error
	reduce = func(part []byte, distance int) error {
		if distance == core {
			return nil
		}
		partner := g.rank ^ distance
		if len(part) < minScattered {
			if err := fold(part, partner, part, partner); err != nil {
				return err
			}
			return reduce(part, 2*distance)
		}
		half := len(part) / unit / 2 * unit
		keep, give := part[:half], part[half:]
		if g.rank > partner {
			keep, give = give, keep
		}
		if err := fold(give, partner, keep, partner); err != nil {
			return err
		}
		if err := reduce(keep, 2*distance); err != nil {
			return err
		}
		return g.exchange(keep, partner, give, partner)
	}

	if g.rank+core >= g.size {
		return reduce(buf, 1)
	}
	if err := fold(nil, nobody, buf, g.rank+core); err != nil {
		return err
	}
	if err := reduce(buf, 1); err != nil {
		return err
	}
	return g.exchange(buf, g.rank+core, nil, nobody)
}

func (g *Group) trimScratch() {
	const maxKept = 4 << 20
	if cap(g.scratch) > maxKept {
		g.scratch = nil
	}
}
