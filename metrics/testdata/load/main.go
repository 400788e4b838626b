// Load keeps every counter of shared memory and TCP moving for a while, for .ci/metrics.
package main

import (
	"errors"
	"flag"
	"time"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

var lifetime = flag.Duration("for", time.Minute, "how long to run")

func main() {
	flag.Parse()
	comm.Main(load)
}

func load(world *comm.Comm) error {
	const n = 128
	grid, errGrid := window.Allocate[float64](world, n*n, window.Name("grid"))
	odd, errOdd := window.Allocate[int](world, 1, window.Name("a \"b\"\\\n\x1b\xff"))
	if err := errors.Join(errGrid, errOdd); err != nil {
		return err
	}
	column, data := datatype.Vector(n, 1, n, datatype.Float64), make([]float64, n)
	next := (world.Rank() + 1) % world.Size()
	for start, stop := time.Now(), []bool{false}; !stop[0]; {
		stop[0] = time.Since(start) > *lifetime
		err := errors.Join(
			grid.Fence(), grid.Put(data, next, 0, window.TargetType(column)), grid.Fence(window.NoSucceed),
			odd.WithLock(window.Exclusive, 0, func() error {
				_, err := odd.FetchAndOp(1, 0, 0, datatype.Sum)
				time.Sleep(time.Millisecond)
				return err
			}),
			comm.Bcast(world, stop, 0),
		)
		if err != nil {
			return err
		}
	}
	return errors.Join(grid.Free(), odd.Free())
}
