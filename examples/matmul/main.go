// Matmul multiplies distributed matrices in the style of Global Arrays. Each rank
// draws a task from a shared counter, gets a patch of A and one of B, multiplies
// them with gonum, and accumulates the product into C. Faster ranks draw more tasks.
//
//	rma run -n 4 ./examples/matmul
package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"gonum.org/v1/gonum/mat"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/examples/internal/example"
	"github.com/rma/rma/window"
)

type problem struct{ n, patch int }

// The entries are small integers, so sums are exact in whatever order they are made.
func entryA(i, j int) float64 { return float64(1 + (3*i+5*j+i*j)%17) }
func entryB(i, j int) float64 { return float64(1 + (7*i+2*j+i*j)%19) }
func zero(_, _ int) float64   { return 0 }

func main() {
	p := problem{n: 1024, patch: 128}
	example.IntFlag(&p.n, "n", 1, 1<<15, "`rows` and columns of each matrix")
	example.IntFlag(&p.patch, "patch", 1, 1<<15, "`rows` and columns of a patch")
	example.ParseFlags()
	comm.Main(p.run)
}

func (p problem) run(world *comm.Comm) error {
	start := time.Now()
	c, done, err := p.multiply(world)
	if err != nil {
		return err
	}
	elapsed := time.Since(start).Round(time.Millisecond)
	if err := p.verify(world, c); err != nil {
		return err
	}
	tasks, err := comm.Allgather(world, []int{done})
	if err != nil {
		return err
	}
	if world.Rank() == 0 {
		fmt.Printf("matmul: %d x %d, %d ranks with %d to %d tasks each, %v: equal to the serial product\n",
			p.n, p.n, world.Size(), slices.Min(tasks), slices.Max(tasks), elapsed)
	}
	return c.Free()
}

// multiply returns the product, and how many tasks this rank did.
func (p problem) multiply(world *comm.Comm) (c array, done int, err error) {
	a, errA := newArray(world, "A", p.n, entryA)
	b, errB := newArray(world, "B", p.n, entryB)
	c, errC := newArray(world, "C", p.n, zero)
	counter, err := window.Allocate[int](world, 1, window.Name("counter"))
	if err := errors.Join(errA, errB, errC, err); err != nil {
		return c, 0, err
	}
	if err := errors.Join(a.LockAll(), b.LockAll(), c.LockAll(), counter.LockAll()); err != nil {
		return c, 0, err
	}

	var fromA, fromB, product mat.Dense
	side := (p.n + p.patch - 1) / p.patch
	for ; ; done++ {
		task, err := counter.FetchAndOp(1, 0, 0, datatype.Sum)
		if err != nil {
			return c, 0, err
		}
		if task >= side*side*side {
			break
		}
		i, j, k := task/side/side*p.patch, task/side%side*p.patch, task%side*p.patch
		p.shape(&fromA, i, k)
		p.shape(&fromB, k, j)
		// The flushes complete both gets, and the last task's accumulate of product.
		err = errors.Join(a.get(&fromA, i, k), b.get(&fromB, k, j), a.FlushLocalAll(), b.FlushLocalAll(), c.FlushLocalAll())
		if err != nil {
			return c, 0, err
		}
		product.Reset()
		product.Mul(&fromA, &fromB)
		if err := c.add(&product, i, j); err != nil {
			return c, 0, err
		}
	}

	if err := errors.Join(a.UnlockAll(), b.UnlockAll(), c.UnlockAll(), counter.UnlockAll()); err != nil {
		return c, 0, err
	}
	// After the barrier, every rank's accumulates are in c.
	return c, done, errors.Join(world.Barrier(), a.Free(), b.Free(), counter.Free())
}

// shape gives m the size of the patch with its corner at (top, left).
func (p problem) shape(m *mat.Dense, top, left int) {
	m.Reset()
	m.ReuseAs(min(p.patch, p.n-top), min(p.patch, p.n-left))
}

// verify computes this rank's rows of the product without communication.
func (p problem) verify(world *comm.Comm, c array) error {
	first, count := c.rows.Of(world.Rank())
	if count == 0 {
		return nil
	}
	a, b := mat.NewDense(count, p.n, nil), mat.NewDense(p.n, p.n, nil)
	fill(a.RawMatrix().Data, first, p.n, entryA)
	fill(b.RawMatrix().Data, 0, p.n, entryB)
	var serial mat.Dense
	serial.Mul(a, b)
	for k, got := range c.Local() {
		if want := serial.At(k/p.n, k%p.n); got != want {
			return fmt.Errorf("entry (%d, %d) is %g, and %g in the serial product", first+k/p.n, k%p.n, got, want)
		}
	}
	return nil
}
