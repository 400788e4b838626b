package window_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

// spawn runs f on n ranks. A program would call comm.Main and use a launcher.
func spawn(n int, f func(world *comm.Comm) error) {
	if err := comm.Spawn(n, f); err != nil {
		log.Fatal(err)
	}
}

// Each rank puts its number into rank 0's window.
func ExampleWin_Fence() {
	spawn(4, func(world *comm.Comm) error {
		win, err := window.Allocate[int](world, world.Size())
		if err != nil {
			return err
		}
		if err := win.Fence(); err != nil {
			return err
		}
		if err := win.PutValue(10*world.Rank(), 0, world.Rank()); err != nil {
			return err
		}
		if err := win.Fence(window.NoSucceed); err != nil {
			return err
		}
		if world.Rank() == 0 {
			fmt.Println(win.Local())
		}
		return win.Free()
	})
	// Output: [0 10 20 30]
}

// The ranks share out 100 tasks by a counter at rank 0, which does not take part
// in serving it.
func ExampleWin_FetchAndOp() {
	spawn(4, func(world *comm.Comm) error {
		counter, err := window.Allocate[int64](world, 1)
		if err != nil {
			return err
		}
		if err := counter.LockAll(); err != nil {
			return err
		}
		sum := []int64{0}
		for {
			task, err := counter.FetchAndOp(1, 0, 0, datatype.Sum)
			if err != nil {
				return err
			}
			if task >= 100 {
				break
			}
			sum[0] += task
		}
		if err := errors.Join(counter.UnlockAll(), comm.Allreduce(world, sum, datatype.Sum)); err != nil {
			return err
		}
		if world.Rank() == 0 {
			fmt.Println(sum[0])
		}
		return counter.Free()
	})
	// Output: 4950
}

// Rank 0 sends a column of its 3×3 matrix, and rank 1 waits for just that.
func ExampleWin_PutNotify() {
	spawn(2, func(world *comm.Comm) error {
		const n, arrived = 3, 0
		win, err := window.Allocate[float64](world, n*n)
		if err != nil {
			return err
		}
		if err := win.LockAll(); err != nil {
			return err
		}
		column := datatype.Vector(n, 1, n, datatype.Float64)
		if world.Rank() == 0 {
			err = win.PutNotify([]float64{1, 2, 3}, 1, 0, arrived, window.TargetType(column))
		} else if err = win.WaitNotify(world.Context(), arrived, 1); err == nil {
			fmt.Println(win.Local())
		}
		if err := errors.Join(err, win.UnlockAll()); err != nil {
			return err
		}
		return win.Free()
	})
	// Output: [1 0 0 2 0 0 3 0 0]
}

// A read, a decision and a write that no other rank can come between.
func ExampleWin_WithLock() {
	spawn(3, func(world *comm.Comm) error {
		balance := []int{100}
		win, err := window.Create(world, balance)
		if err != nil {
			return err
		}
		err = win.WithLock(window.Exclusive, 0, func() error {
			left, err := win.GetValue(0, 0)
			if err != nil || left < 40 {
				return err
			}
			return win.PutValue(left-40, 0, 0)
		})
		if err := errors.Join(err, win.Free()); err != nil {
			return err
		}
		if world.Rank() == 0 {
			fmt.Println(balance[0])
		}
		return nil
	})
	// Output: 20
}

// Each rank synchronizes with its two neighbours only.
func ExampleWin_Post() {
	spawn(3, func(world *comm.Comm) error {
		win, err := window.Allocate[int](world, 1)
		if err != nil {
			return err
		}
		right := (world.Rank() + 1) % world.Size()
		left := (world.Rank() + world.Size() - 1) % world.Size()
		err = errors.Join(
			win.Post([]int{left}),
			win.Start([]int{right}),
			win.PutValue(world.Rank(), right, 0),
			win.Complete(),
			win.Wait(),
		)
		if err != nil {
			return err
		}
		if world.Rank() == 0 {
			fmt.Println(win.Local()[0])
		}
		return win.Free()
	})
	// Output: 2
}

// A request completes one get, whatever else is pending.
func ExampleWin_Rget() {
	spawn(2, func(world *comm.Comm) error {
		win, err := window.Create(world, []int32{int32(world.Rank()), 7})
		if err != nil {
			return err
		}
		if world.Rank() == 0 {
			err = win.WithLock(window.Shared, 1, func() error {
				got := make([]int32, 2)
				request, err := win.Rget(got, 1, 0)
				if err == nil {
					err = request.Wait(world.Context())
				}
				fmt.Println(got)
				return err
			})
		}
		return errors.Join(err, win.Free())
	})
	// Output: [1 7]
}

// The ranks of a node fill one array with ordinary stores.
func ExampleAllocateShared() {
	spawn(3, func(world *comm.Comm) error {
		node, err := world.SplitShared()
		if err != nil {
			return err
		}
		win, err := window.AllocateShared[int](node, 1)
		if err != nil {
			return err
		}
		win.Local()[0] = node.Rank() + 1
		if err := win.Fence(window.NoSucceed); err != nil {
			return err
		}
		whole, err := win.SharedQuery(window.NoRank)
		if world.Rank() == 0 {
			fmt.Println(whole)
		}
		return errors.Join(err, win.Free())
	})
	// Output: [1 2 3]
}

// Rank 1 attaches memory and tells rank 0 where it is.
func ExampleCreateDynamic() {
	spawn(2, func(world *comm.Comm) error {
		win, err := window.CreateDynamic[int](world)
		if err != nil {
			return err
		}
		disp := []int{0}
		if world.Rank() == 1 {
			disp[0], err = win.Attach([]int{5, 6, 7})
		}
		if err := errors.Join(err, comm.Bcast(world, disp, 1)); err != nil {
			return err
		}
		if world.Rank() == 0 {
			err = win.WithLock(window.Shared, 1, func() error {
				third, err := win.GetValue(1, disp[0]+2)
				fmt.Println(third)
				return err
			})
		}
		return errors.Join(err, win.Free())
	})
	// Output: 7
}

// Misuse is an error that says what is wrong.
func Example_errors() {
	spawn(1, func(world *comm.Comm) error {
		win, err := window.Allocate[float64](world, 8, window.Name("grid"))
		if err != nil {
			return err
		}
		err = win.Put([]float64{1}, 0, 0)
		fmt.Println(errors.Is(err, window.ErrEpoch), err)
		return win.Free()
	})
	// Output: true Put on window grid: wrong epoch: no epoch covers rank 0; no access epoch is open
}
