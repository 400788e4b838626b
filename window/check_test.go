package window_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

// A checked is rank 0's window in the checking mode, within LockAll.
type checked struct {
	*window.Win[int64]
	t *testing.T
	// sites are the calls that an error must point to.
	sites []string
}

// culprit passes on the result of a call made on the same line.
func (c *checked) culprit(err error) error {
	_, file, line, _ := runtime.Caller(1)
	c.sites = append(c.sites, fmt.Sprintf("%s:%d", file, line))
	return err
}

// holds checks what rank 1 sees at the start of its part.
func (c *checked) holds(want ...int64) {
	c.t.Helper()
	got := make([]int64, c.Info().Size/8)
	err := comm.Send(c.Comm(), []bool{true}, 1, 0)
	if _, recvErr := comm.Recv(c.Comm(), got, 1, 0); err != nil || recvErr != nil || !slices.Equal(got[:len(want)], want) {
		c.t.Errorf("the target holds %v, want %v (%v)", got[:len(want)], want, errors.Join(err, recvErr))
	}
}

func showOnRequest(win *window.Win[int64]) error {
	for more := []bool{true}; ; {
		if _, err := comm.Recv(win.Comm(), more, 0, 0); err != nil || !more[0] {
			return err
		}
		if err := comm.Send(win.Comm(), win.Local(), 0, 0); err != nil {
			return err
		}
	}
}

type checkCase struct {
	options []window.Option
	program func(c *checked) error
}

// runChecked expects ErrCheck from just the programs that name a culprit.
func runChecked(t *testing.T, cases map[string]checkCase) {
	for name, each := range cases {
		for _, transport := range []string{"shm", "tcp"} {
			t.Run(name+"/"+transport, func(t *testing.T) {
				err := comm.Spawn(2, func(world *comm.Comm) error {
					win, err := window.Allocate[int64](world, 8, each.options...)
					if err != nil {
						return err
					}
					if world.Rank() == 1 {
						return showOnRequest(win)
					}
					c := &checked{Win: win, t: t}
					if err := win.LockAll(); err != nil {
						return err
					}
					c.judge(errors.Join(each.program(c), win.UnlockAll()))
					return comm.Send(world, []bool{false}, 1, 0)
				}, comm.Check(true), comm.Transport(transport))
				if err != nil {
					t.Error(err)
				}
			})
		}
	}
}

func (c *checked) judge(err error) {
	if len(c.sites) == 0 && err != nil {
		c.t.Errorf("a false alarm: %v", err)
	}
	for _, site := range c.sites {
		if !errors.Is(err, window.ErrCheck) || !strings.Contains(err.Error(), site) {
			c.t.Errorf("got %v, want ErrCheck at %s", err, site)
		}
	}
}

func ints(values ...int64) []int64 { return values }

var (
	everyOther  = window.TargetType(datatype.Vector(2, 1, 2, datatype.Int64))
	overlapping = datatype.Indexed([]int{2, 1}, []int{0, 1}, datatype.Int64)
)

func changedSource(complete func(c *checked) error) checkCase {
	return checkCase{program: func(c *checked) error {
		src := ints(1, 2)
		err := c.culprit(c.Put(src, 1, 0))
		src[1]++
		return errors.Join(err, complete(c))
	}}
}

func twoOperators(rule window.AccumulateRule, second datatype.Op, refused bool) checkCase {
	return checkCase{[]window.Option{window.AccumulateOps(rule)}, func(c *checked) error {
		err := errors.Join(
			c.culprit(c.Accumulate(ints(1), 1, 0, datatype.Sum)),
			c.culprit(c.GetAccumulate(ints(1), ints(0), 1, 0, second)))
		if !refused {
			c.sites = nil
		}
		return err
	}}
}

func TestCheckNamesTheCallsOfAMisuse(t *testing.T) {
	runChecked(t, map[string]checkCase{
		"source changed before Flush":      changedSource(func(c *checked) error { return c.Flush(1) }),
		"source changed before FlushLocal": changedSource(func(c *checked) error { return c.FlushLocal(1) }),
		"source changed before FlushAll":   changedSource(func(c *checked) error { return c.FlushAll() }),
		"source changed before UnlockAll":  changedSource(func(*checked) error { return nil }),
		"source changed before Wait": {program: func(c *checked) error {
			src, request := ints(1), (*window.Request)(nil)
			keep := func(r *window.Request, err error) error { request = r; return err }
			err := c.culprit(keep(c.Raccumulate(src, 1, 0, datatype.Sum)))
			src[0]++
			return errors.Join(err, request.Wait(context.Background()))
		}},
		"source changed after a notification": {program: func(c *checked) error {
			src := ints(1)
			err := c.culprit(c.PutNotify(src, 1, 0, 0))
			src[0]++
			return err
		}},
		"target layout overlaps": {program: func(c *checked) error {
			return c.culprit(c.Put(ints(1, 2, 3), 1, 0, window.TargetType(overlapping)))
		}},
		"result layout overlaps": {program: func(c *checked) error {
			return c.culprit(c.Get(ints(0, 0), 1, 0, window.OriginType(overlapping)))
		}},
		"put and put": {program: func(c *checked) error {
			return errors.Join(
				c.culprit(c.Put(ints(1, 2), 1, 0, everyOther)),
				c.culprit(c.PutValue(3, 1, 2)))
		}},
		"put and get, with only FlushLocal": {program: func(c *checked) error {
			return errors.Join(
				c.culprit(c.Put(ints(1), 1, 0)), c.FlushLocal(1),
				c.culprit(c.Get(ints(0), 1, 0)))
		}},
		"get and accumulate": {program: func(c *checked) error {
			return errors.Join(
				c.culprit(c.Get(ints(0, 0), 1, 0)),
				c.culprit(c.Accumulate(ints(1), 1, 1, datatype.Sum)))
		}},
		"SameOp and NoOp":        twoOperators(window.SameOp, datatype.NoOp, true),
		"SameOpNoOp and another": twoOperators(window.SameOpNoOp, datatype.Max, true),
	})
}

func TestCheckFindsAChangedSourceInEveryEpoch(t *testing.T) {
	type win = *window.Win[int64]
	self := []int{0}
	for name, epoch := range map[string][2]func(win) error{
		"Fence":    {func(w win) error { return w.Fence() }, func(w win) error { return w.Fence() }},
		"Lock":     {func(w win) error { return w.Lock(window.Exclusive, 0) }, func(w win) error { return w.Unlock(0) }},
		"Complete": {func(w win) error { return errors.Join(w.Post(self), w.Start(self)) }, win.Complete},
	} {
		err := comm.Spawn(1, func(world *comm.Comm) error {
			w, err := window.Allocate[int64](world, 1)
			if err != nil {
				return err
			}
			c, src := &checked{Win: w, t: t}, ints(1)
			err = errors.Join(epoch[0](w), c.culprit(w.Put(src, 0, 0)))
			src[0]++
			c.judge(epoch[1](w))
			return err
		}, comm.Check(true))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func replaceTwice(want int64, options ...window.Option) checkCase {
	return checkCase{options, func(c *checked) error {
		defer c.holds(want)
		return errors.Join(c.Accumulate(ints(1), 1, 0, datatype.Replace), c.Accumulate(ints(2), 1, 0, datatype.Replace), c.Flush(1))
	}}
}

func TestCheckTakesEveryFreedom(t *testing.T) {
	runChecked(t, map[string]checkCase{
		"a put waits for Flush": {program: func(c *checked) error {
			err := errors.Join(c.Put(ints(7), 1, 0), c.FlushLocal(1), c.Flush(0))
			c.holds(0)
			err = errors.Join(err, c.Flush(1))
			c.holds(7)
			return err
		}},
		"a pending get is poisoned": {program: func(c *checked) error {
			dst := ints(5, 5, 5)
			err := c.Get(dst, 1, 0, window.OriginType(datatype.Vector(2, 1, 2, datatype.Int64)))
			if !math.IsNaN(math.Float64frombits(uint64(dst[0]))) || !slices.Equal(dst, ints(-1, 5, -1)) {
				c.t.Errorf("before the flush the slice holds %v", dst)
			}
			if err = errors.Join(err, c.FlushLocal(1)); !slices.Equal(dst, ints(0, 5, 0)) {
				c.t.Errorf("after the flush the slice holds %v", dst)
			}
			return err
		}},
		"a put from a pending get carries the poison": {program: func(c *checked) error {
			defer c.holds(0, -1)
			dst := ints(5)
			return errors.Join(c.Get(dst, 0, 0), c.Put(dst, 1, 1), c.Flush(1))
		}},
		"a refused call moves nothing": {program: func(c *checked) error {
			defer c.holds(1, 0)
			return errors.Join(c.PutValue(1, 1, 0), c.culprit(c.Put(ints(2, 2), 1, 0)), c.Flush(1))
		}},
		"accumulates keep their order": replaceTwice(2),
		"unless they are unordered":    replaceTwice(1, window.UnorderedAccumulates()),
	})
}

func TestCheckAllowsCorrectPrograms(t *testing.T) {
	runChecked(t, map[string]checkCase{
		"layouts interleave": {program: func(c *checked) error {
			defer c.holds(1, 3, 2, 4)
			return errors.Join(c.Put(ints(1, 2), 1, 0, everyOther), c.Put(ints(3, 4), 1, 1, everyOther), c.Flush(1))
		}},
		"a layout that is read overlaps": {program: func(c *checked) error {
			return errors.Join(c.Put(ints(1, 2), 1, 4, window.OriginType(overlapping)), c.Get(ints(0, 0, 0), 1, 0, window.TargetType(overlapping)))
		}},
		"a flush lies between": {program: func(c *checked) error {
			defer c.holds(2)
			return errors.Join(c.PutValue(1, 1, 0), c.Flush(1), c.PutValue(2, 1, 0), c.Flush(1))
		}},
		"a source is reused after FlushLocal": {program: func(c *checked) error {
			defer c.holds(1, 2)
			src := ints(1)
			err := errors.Join(c.Put(src, 1, 0), c.FlushLocal(1))
			src[0]++
			return errors.Join(err, c.Put(src, 1, 1), c.Flush(1))
		}},
		"one source serves two targets": {program: func(c *checked) error {
			src := ints(1)
			return errors.Join(c.Put(src, 0, 0), c.Put(src, 1, 0), c.Get(ints(0), 1, 1), c.Get(ints(0), 1, 1))
		}},
		"a put follows a finished get": {program: func(c *checked) error {
			v, err := c.GetValue(1, 0)
			return errors.Join(err, c.PutValue(v+1, 1, 0))
		}},
		"a fetch follows accumulates": {program: func(c *checked) error {
			err := c.Accumulate(ints(3), 1, 0, datatype.Sum)
			old, fetchErr := c.FetchAndOp(0, 1, 0, datatype.NoOp)
			if old != 3 {
				c.t.Errorf("fetched %d, want 3", old)
			}
			return errors.Join(err, fetchErr)
		}},
		"a notification needs no flush": {program: func(c *checked) error {
			err := errors.Join(c.PutValue(1, 0, 0), c.PutNotify(ints(2), 0, 1, 0), c.WaitNotify(context.Background(), 0, 1))
			if got := c.Local()[:2]; !slices.Equal(got, ints(1, 2)) {
				c.t.Errorf("the window holds %v", got)
			}
			return errors.Join(err, c.PutValue(3, 0, 0))
		}},
		"more operations than it keeps": {program: func(c *checked) (err error) {
			const n = 5000
			defer c.holds(n)
			for range n {
				err = errors.Join(err, c.Accumulate(ints(1), 1, 0, datatype.Sum))
			}
			return errors.Join(err, c.Flush(1))
		}},
		"AnyOps":              twoOperators(window.AnyOps, datatype.Max, false),
		"SameOp":              twoOperators(window.SameOp, datatype.Sum, false),
		"SameOpNoOp and NoOp": twoOperators(window.SameOpNoOp, datatype.NoOp, false),
	})
}
