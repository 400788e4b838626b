package comm_test

import (
	"errors"
	"fmt"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
)

// Without a launcher, a program is a world of one rank.
func ExampleMain() {
	comm.Main(func(world *comm.Comm) error {
		fmt.Println("rank", world.Rank(), "of", world.Size())
		return nil
	})
	// Output: rank 0 of 1
}

// A test runs its ranks as goroutines. These four count as two nodes, so they use
// both shared memory and TCP.
func ExampleSpawn() {
	err := comm.Spawn(4, func(world *comm.Comm) error {
		sum := []int{world.Rank()}
		if err := comm.Allreduce(world, sum, datatype.Sum); err != nil {
			return err
		}
		if sum[0] != 6 {
			return fmt.Errorf("the sum is %d", sum[0])
		}
		return nil
	}, comm.Nodes(2), comm.Transport("shm", "tcp"), comm.Check(true))
	fmt.Println(err)
	// Output: <nil>
}

// When one rank fails, the others stop waiting for it.
func ExampleSpawn_failure() {
	err := comm.Spawn(2, func(world *comm.Comm) error {
		if world.Rank() == 1 {
			return errors.New("no input")
		}
		_, err := comm.Recv(world, []byte{}, 1, 0)
		if peer, ok := errors.AsType[*comm.PeerError](err); ok {
			fmt.Printf("rank %d of the world failed: %s\n", peer.Rank, peer.Cause)
		}
		return err
	})
	fmt.Println(err)
	// Output:
	// rank 1 of the world failed: no input
	// rank 1: no input
}

func ExampleAllgather() {
	err := comm.Spawn(3, func(world *comm.Comm) error {
		all, err := comm.Allgather(world, []byte("abc")[:world.Rank()+1])
		if world.Rank() == 0 {
			fmt.Println(string(all))
		}
		return err
	})
	fmt.Println(err)
	// Output:
	// aababc
	// <nil>
}

func ExampleComm_Split() {
	err := comm.Spawn(5, func(world *comm.Comm) error {
		half, err := world.Split(world.Rank()%2, 0)
		if err != nil {
			return err
		}
		if world.Rank() == 4 {
			fmt.Println("rank", half.Rank(), "of", half.Size())
		}
		return half.Close()
	})
	fmt.Println(err)
	// Output:
	// rank 2 of 3
	// <nil>
}
