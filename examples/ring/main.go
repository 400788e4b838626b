// Ring has each rank put a number in the window of the next.
package main

import (
	"fmt"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/window"
)

func main() { comm.Main(ring) }

func ring(world *comm.Comm) error {
	rank, size := world.Rank(), world.Size()
	win, err := window.Allocate[int](world, 1) // one int on each rank
	if err != nil {
		return err
	}
	if err := win.Fence(); err != nil { // opens an epoch
		return err
	}
	if err := win.Put([]int{rank + 100}, (rank+1)%size, 0); err != nil {
		return err
	}
	if err := win.Fence(); err != nil { // completes every rank's put
		return err
	}
	got, want := win.Local()[0], (rank+size-1)%size+100
	if got != want {
		return fmt.Errorf("got %d, want %d", got, want)
	}
	fmt.Printf("rank %d of %d got %d\n", rank, size, got)
	return win.Free()
}
