package bench

import (
	"fmt"
	"io"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

// Collectives times the collectives, a message and a fence on any number of ranks. It
// runs the rows whose key, "call,ranks,bytes", holds only. Bytes are what one rank gives to one other.
func Collectives(c *comm.Comm, out io.Writer, t Timer, only string) error {
	// A size at which the job would hold more than this is left out.
	const mostInJob = 256 << 20
	ranks := c.Size()
	key := func(name string, size int) string { return fmt.Sprintf("%s,%d,%d", name, ranks, size) }
	rows := []row{
		{key: key("barrier", 0), run: func(c *comm.Comm, t Timer) (float64, error) { return t.time(c, 1, repeat(c.Barrier), 1) }},
		{key: key("fence", 8), run: fenceTime},
	}
	for _, x := range []struct {
		name   string
		copies int // of the bytes in the whole job
		calls  int // in a step
		build  func(c *comm.Comm, n int) exchange
	}{
		{"bcast", ranks, 1, bcast},
		{"allreduce", ranks, 1, allreduce},
		{"allgather", ranks * ranks, 1, allgather},
		{"alltoall", ranks * ranks, 1, alltoall},
		{"send_recv", ranks, 2, pingPong},
	} {
		for _, size := range []int{8, 512, 8192, 65536, 1 << 20} {
			if x.copies*size <= mostInJob && ranks >= x.calls {
				rows = append(rows, row{key: key(x.name, size), run: func(c *comm.Comm, t Timer) (float64, error) {
					return x.build(c, size/8).time(c, t, x.calls)
				}})
			}
		}
	}
	return printRows(c, out, t, rows, only, false)
}

// An exchange is a step that moves data. It is timed on zeros. Then input is set to
// tag(rank, i), and after one more step verify checks the outcome.
type exchange struct {
	input        []float64
	step, verify func() error
}

func tag(rank, i int) float64 { return float64(rank<<24 + i + 1) }

func (x exchange) time(c *comm.Comm, t Timer, calls int) (float64, error) {
	ns, err := t.time(c, 1, repeat(x.step), calls)
	if err != nil {
		return 0, err
	}
	for i := range x.input {
		x.input[i] = tag(c.Rank(), i)
	}
	return ns, sequence(x.step, x.verify)()
}

// inPlace is an exchange whose outcome replaces its input.
func inPlace(n int, step func(buf []float64) error, want func(i int) float64) exchange {
	buf := touched[float64](n)
	return exchange{buf, func() error { return step(buf) }, func() error { return expect(buf, want) }}
}

func bcast(c *comm.Comm, n int) exchange {
	return inPlace(n, func(buf []float64) error { return comm.Bcast(c, buf, 0) }, func(i int) float64 { return tag(0, i) })
}

func allreduce(c *comm.Comm, n int) exchange {
	return inPlace(n, func(buf []float64) error { return comm.Allreduce(c, buf, datatype.Sum) },
		func(i int) float64 { return (tag(0, i) + tag(c.Size()-1, i)) * float64(c.Size()) / 2 })
}

// pingPong goes from the first rank to the last and back.
func pingPong(c *comm.Comm, n int) exchange {
	rank, last := c.Rank(), c.Size()-1
	return inPlace(n, func(buf []float64) (err error) {
		switch rank {
		case 0:
			if err = comm.Send(c, buf, last, 0); err == nil {
				_, err = comm.Recv(c, buf, last, 0)
			}
		case last:
			if _, err = comm.Recv(c, buf, 0, 0); err == nil {
				err = comm.Send(c, buf, 0, 0)
			}
		}
		return err
	}, func(i int) float64 { return tag(rank%last, i) })
}

func allgather(c *comm.Comm, n int) exchange {
	mine, all := touched[float64](n), []float64(nil)
	return exchange{mine, func() (err error) {
		all, err = comm.Allgather(c, mine)
		return err
	}, func() error {
		if len(all) != n*c.Size() {
			return fmt.Errorf("wrong data: %d elements, want %d", len(all), n*c.Size())
		}
		return expect(all, func(i int) float64 { return tag(i/n, i%n) })
	}}
}

func alltoall(c *comm.Comm, n int) exchange {
	send, recv := touched[float64](n*c.Size()), touched[float64](n*c.Size())
	return exchange{send, func() error { return comm.Alltoall(c, send, recv) }, func() error {
		return expect(recv, func(i int) float64 { return tag(i/n, c.Rank()*n+i%n) })
	}}
}

// fenceTime is that of a fence which completes a put from each rank to the next.
func fenceTime(c *comm.Comm, t Timer) (float64, error) {
	win, err := window.Allocate[float64](c, 1)
	if err != nil {
		return 0, err
	}
	if err := win.Fence(); err != nil {
		return 0, err
	}
	mine, next, previous := make([]float64, 1), (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
	ns, err := exchange{
		mine,
		sequence(func() error { return win.Put(mine, next, 0) }, func() error { return win.Fence() }),
		func() error { return expect(win.Local(), func(i int) float64 { return tag(previous, i) }) },
	}.time(c, t, 1)
	if err != nil {
		return 0, err
	}
	if err := win.Fence(window.NoSucceed); err != nil {
		return 0, err
	}
	return ns, win.Free()
}
