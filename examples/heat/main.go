// Heat solves the 2-D heat equation on a grid of ranks, which exchange the edges of
// their tiles by PutNotify. It checks the result against a serial solve.
//
//	rma run -n 4 ./examples/heat -png heat.png
package main

import (
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/examples/internal/example"
	"github.com/rma/rma/window"
)

type problem struct {
	n, steps int
	png      string
}

func main() {
	p := problem{n: 512, steps: 6000}
	example.IntFlag(&p.n, "n", 1, 1<<15, "`cells` along each side of the plate")
	example.IntFlag(&p.steps, "steps", 0, 1<<30, "`number` of time steps")
	flag.StringVar(&p.png, "png", "", "draw the result in this `file`")
	example.ParseFlags()
	comm.Main(p.run)
}

func (p problem) run(world *comm.Comm) error {
	start := time.Now()
	plate, err := p.solve(world)
	if err != nil || world.Rank() != 0 {
		return err
	}
	elapsed := time.Since(start).Round(time.Millisecond)
	if err := p.verify(plate); err != nil {
		return err
	}
	fmt.Printf("heat: %d x %d cells, %d steps, %d ranks, %v: equal to the serial solve\n", p.n, p.n, p.steps, world.Size(), elapsed)
	if p.png == "" {
		return nil
	}
	return draw(p.png, plate, p.n)
}

// An edge is a row or column of a tile, and its place in a neighbour's halo.
type edge struct {
	neighbour int
	from, to  int
	layout    *datatype.Type
}

// place returns a rank's tile in the squarest grid of ranks, and the edges to send.
func place(n, rank, ranks int) (t tile, edges []edge) {
	down := 1
	for d := 2; d*d <= ranks; d++ {
		if ranks%d == 0 {
			down = d
		}
	}
	across := ranks / down
	rows, cols := example.Deal(n, down), example.Deal(n, across)
	t = tile{height: rows.Size + 2, stride: cols.Size + 2}
	t.top, t.rows = rows.Of(rank / across)
	t.left, t.cols = cols.Of(rank % across)
	if t.rows == 0 || t.cols == 0 {
		return t, nil
	}
	row := datatype.Contiguous(t.cols, datatype.Float64)
	column := datatype.Vector(t.rows, 1, t.stride, datatype.Float64)
	if t.top > 0 {
		edges = append(edges, edge{rank - across, t.at(0, 0), t.at(rows.Size, 0), row})
	}
	if t.top+t.rows < n {
		edges = append(edges, edge{rank + across, t.at(t.rows-1, 0), t.at(-1, 0), row})
	}
	if t.left > 0 {
		edges = append(edges, edge{rank - 1, t.at(0, 0), t.at(0, cols.Size), column})
	}
	if t.left+t.cols < n {
		edges = append(edges, edge{rank + 1, t.at(0, t.cols-1), t.at(0, -1), column})
	}
	return t, edges
}

// solve returns the whole plate on rank 0.
//
// The window holds two copies of the tile, for even and odd steps, each with a
// notification slot. A neighbour is never more than one step ahead, so it cannot
// overwrite a halo that is still in use, and the loop needs no barrier.
func (p problem) solve(world *comm.Comm) (plate []float64, err error) {
	t, edges := place(p.n, world.Rank(), world.Size())
	win, err := window.Allocate[float64](world, 2*t.len(), window.Name("grid"))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, win.Free()) }()
	now, next := win.Local()[:t.len()], win.Local()[t.len():]
	t.ignite(now, p.n)

	if err := win.LockAll(); err != nil {
		return nil, err
	}
	for step := range p.steps {
		parity := step % 2
		for _, e := range edges {
			err := win.PutNotify(now[e.from:], e.neighbour, parity*t.len()+e.to, parity,
				window.OriginType(e.layout), window.TargetType(e.layout))
			if err != nil {
				return nil, err
			}
		}
		if err := win.WaitNotify(world.Context(), parity, len(edges)); err != nil {
			return nil, err
		}
		t.diffuse(next, now)
		// The next step overwrites the edges, so the puts must be done with them.
		if err := win.FlushLocalAll(); err != nil {
			return nil, err
		}
		now, next = next, now
	}
	if err := win.UnlockAll(); err != nil {
		return nil, err
	}
	return p.gather(world, t, now)
}

// gather puts every tile, less its halo, in its place in a plate on rank 0.
func (p problem) gather(world *comm.Comm, t tile, cells []float64) (plate []float64, err error) {
	if world.Rank() == 0 {
		plate = make([]float64, p.n*p.n)
	}
	win, err := window.Create(world, plate, window.Name("plate"))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, win.Free()) }()
	shape := []int{t.rows, t.cols}
	inTile := datatype.Subarray([]int{t.height, t.stride}, shape, []int{1, 1}, datatype.RowMajor, datatype.Float64)
	inPlate := datatype.Subarray([]int{p.n, p.n}, shape, []int{t.top, t.left}, datatype.RowMajor, datatype.Float64)
	return plate, win.WithLock(window.Shared, 0, func() error {
		return win.Put(cells, 0, 0, window.OriginType(inTile), window.TargetType(inPlate))
	})
}

// verify solves the problem as one tile. The arithmetic is the same, so every bit is.
func (p problem) verify(plate []float64) error {
	t, _ := place(p.n, 0, 1)
	now, next := make([]float64, t.len()), make([]float64, t.len())
	t.ignite(now, p.n)
	for range p.steps {
		t.diffuse(next, now)
		now, next = next, now
	}
	for i, got := range plate {
		if want := now[t.at(i/p.n, i%p.n)]; got != want {
			return fmt.Errorf("cell (%d, %d) is %g, and %g in the serial solve", i/p.n, i%p.n, got, want)
		}
	}
	return nil
}
