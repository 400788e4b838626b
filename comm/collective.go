package comm

import (
	"fmt"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/pack"
)

// shape hashes what the ranks of a collective must agree on, and checks T.
func shape[T any](values ...int) (hash uint64, err error) {
	t := datatype.Of[T]()
	hash = engine.Mix(uint64(memory.SizeOf[T]()), uint64(t.Kind()))
	for _, v := range values {
		hash = engine.Mix(hash, uint64(v))
	}
	return hash, t.Err()
}

func failed(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("comm: %s: %w", call, err)
}

// Bcast copies root's buf into every rank's. All give the same length and root.
func Bcast[T any](c *Comm, buf []T, root int) error {
	args, err := shape[T](len(buf), root)
	if root != NoRank && (root < 0 || root >= c.Size()) {
		err = fault.BadRank(root, c.Size())
	}
	return failed("Bcast", c.collective(engine.Bcast, args, err, func() error {
		if root == NoRank {
			return nil
		}
		return c.group().Bcast(memory.Bytes(buf), root)
	}))
}

// Allreduce combines the ranks' bufs element by element, in place. All give the
// same length and operator, and get the same bits. Replace and NoOp are refused.
func Allreduce[T any](c *Comm, buf []T, op datatype.Op) error {
	args, err := shape[T](len(buf), int(op))
	elem := datatype.Of[T]()
	switch {
	case err != nil:
	case op == datatype.Replace || op == datatype.NoOp:
		err = fmt.Errorf("%w: %v is for windows only", datatype.ErrOp, op)
	default:
		err = op.Check(elem.Kind())
	}
	size := memory.SizeOf[T]()
	combine := func(dst, src []byte) {
		if elem.Size() == size && elem.Dense() {
			pack.Apply(dst, src, op, elem.Kind())
			return
		}
		padded := datatype.Contiguous(len(dst)/size, elem)
		pack.Buffer{Mem: dst, Type: padded}.ReduceFrom(pack.Buffer{Mem: src, Type: padded}, 0, padded.Size(), op, elem.Kind())
	}
	return failed("Allreduce", c.collective(engine.Allreduce, args, err, func() error {
		return c.group().Allreduce(memory.Bytes(buf), size, combine)
	}))
}

// Allgather returns every rank's elements, joined in rank order. The lengths may differ.
func Allgather[T any](c *Comm, mine []T) (all []T, err error) {
	args, err := shape[T]()
	err = c.collective(engine.Allgather, args, err, func() error {
		ends := make([]int, 1+c.Size())
		ends[1+c.Rank()] = len(mine)
		if err := c.group().Allgather(memory.Bytes(ends[1:]), engine.Even(memory.SizeOf[int]())); err != nil {
			return err
		}
		for rank := range c.Size() {
			ends[rank+1] += ends[rank]
		}
		all = make([]T, ends[c.Size()])
		copy(all[ends[c.Rank()]:], mine)
		return c.group().Allgather(memory.Bytes(all), func(rank int) int { return ends[rank] * memory.SizeOf[T]() })
	})
	if err != nil {
		return nil, failed("Allgather", err)
	}
	return all, nil
}

// Alltoall splits send and recv into c.Size() equal blocks, and copies block r of
// each rank's send to rank r's recv. All slices have one length; they may overlap.
func Alltoall[T any](c *Comm, send, recv []T) error {
	args, err := shape[T](len(send))
	if len(send) != len(recv) || len(send)%c.Size() != 0 {
		err = fmt.Errorf("%w: send has %d elements and recv %d; they must be the same multiple of %d", ErrRange, len(send), len(recv), c.Size())
	}
	return failed("Alltoall", c.collective(engine.Alltoall, args, err, func() error {
		from, to := memory.Bytes(send), memory.Bytes(recv)
		if memory.Overlap(from, to) {
			from = append([]byte(nil), from...)
		}
		return c.group().Alltoall(from, to)
	}))
}
