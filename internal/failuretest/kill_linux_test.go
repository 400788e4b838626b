package failuretest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/launch"
	"github.com/rma/rma/window"
)

// A plot is one seeded kill. The test and every rank draw the same one.
type plot struct {
	moment moment
	victim int
	delay  time.Duration
	// heap makes the window over a slice, and viaMain ends the survivors by comm.Main.
	heap, viaMain bool
}

// A moment is what the ranks are doing. They go on until a call fails.
type moment struct {
	name string
	work func(s *scene) error
}

var moments = []moment{
	{"window lock", holdLock}, {"stripe lock", holdStripes}, {"transfer", transfer},
	{"collective", collectives}, {"active target", activeTarget}, {"start-up", nil},
}

func drawPlot(seed, ranks int) plot {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	return plot{
		moment: moments[seed%len(moments)], victim: random.IntN(ranks),
		// From 50 µs to 50 ms, with each order of magnitude as likely.
		delay: time.Duration(50e3 * math.Pow(1000, random.Float64())),
		heap:  random.IntN(3) == 0, viaMain: random.IntN(2) == 0,
	}
}

func (p plot) strike() {
	if ownRank != p.victim {
		return
	}
	go func() {
		// Go's timers would round the delay to a millisecond.
		for left := unix.NsecToTimespec(int64(p.delay)); unix.Nanosleep(&left, &left) != nil; {
			continue
		}
		say(event{Kind: "dying"})
		_ = unix.Kill(os.Getpid(), unix.SIGKILL)
	}()
}

type scene struct {
	world *comm.Comm
	win   *window.Win[int64]
	// host shares the victim's node, and is the target that everyone wants.
	victim, host int
	buffer       []int64
}

func (p plot) play(world *comm.Comm) (err error) {
	if p.moment.work == nil {
		return forever(func() error { return exercise(world) })
	}
	s := &scene{world: world, victim: p.victim, host: p.victim ^ 1}
	elements := 256 << 10 // as many bytes as all the stripes cover
	if world.Size() > 8 {
		elements /= 16
	}
	if s.buffer = make([]int64, elements); p.heap {
		s.win, err = window.Create(world, make([]int64, elements))
	} else {
		s.win, err = window.Allocate[int64](world, elements)
	}
	if err == nil {
		err = world.Barrier()
	}
	if err != nil {
		return err
	}
	p.strike()
	return p.moment.work(s)
}

func holdLock(s *scene) error {
	return forever(func() error {
		return s.win.WithLock(window.Exclusive, s.host, func() error {
			err := errors.Join(s.win.PutValue(1, s.host, 0), s.win.Flush(s.host))
			if s.world.Rank() == s.victim {
				time.Sleep(5 * time.Millisecond)
			}
			return err
		})
	})
}

// holdStripes has the victim hold one stripe, the host want all of them, and the
// others want each in turn.
func holdStripes(s *scene) error {
	const stripes = 16
	stripe, turn := len(s.buffer)/stripes, 0
	sparse := window.TargetType(datatype.Vector(stripes, 1, stripe, datatype.Int64))
	accumulate := func() error {
		switch turn++; s.world.Rank() {
		case s.victim:
			return s.win.Accumulate(s.buffer[:stripe], s.host, turn%stripes*stripe, datatype.Prod)
		case s.host:
			return s.win.Accumulate(s.buffer[:stripes], s.host, 0, datatype.Sum, sparse)
		}
		return s.win.Accumulate(s.buffer[:1], s.host, turn%stripes*stripe, datatype.Sum)
	}
	if err := s.win.LockAll(); err != nil {
		return err
	}
	return forever(accumulate, func() error { return s.win.Flush(s.host) })
}

func transfer(s *scene) error {
	target, half := s.victim, len(s.buffer)/2
	if s.world.Rank() == s.victim {
		target = (s.victim + s.world.Size()/2) % s.world.Size()
	}
	strided := window.TargetType(datatype.Vector(half/64, 32, 64, datatype.Int64))
	if err := s.win.LockAll(); err != nil {
		return err
	}
	return forever(
		func() error { return s.win.Put(s.buffer[:half], target, 0) },
		func() error { return s.win.Get(s.buffer[half:], target, half) },
		s.win.FlushAll,
		func() error { return s.win.Put(s.buffer[:half/2], target, 0, strided) },
		s.win.FlushAll,
	)
}

func collectives(s *scene) error {
	return forever(
		s.world.Barrier,
		func() error { return comm.Allreduce(s.world, s.buffer[:len(s.buffer)/8], datatype.Sum) },
		func() error { return comm.Bcast(s.world, s.buffer[:100], s.victim) },
		func() error { return exercise(s.world) },
		func() error {
			half, err := s.world.Split(s.world.Rank()%2, 0)
			if err != nil {
				return err
			}
			return steps(half.Barrier, half.Close)
		},
	)
}

func activeTarget(s *scene) error {
	rank, size := s.world.Rank(), s.world.Size()
	left, right := (rank+size-1)%size, (rank+1)%size
	return forever(
		func() error { return s.win.Post([]int{left}) },
		func() error { return s.win.Start([]int{right}) },
		func() error { return s.win.PutNotify(s.buffer[:512], right, 0, 0) },
		s.win.Complete,
		func() error { return s.win.WaitNotify(context.Background(), 0, 1) },
		s.win.Wait,
	)
}

var killed = register("killed", func(args []string) {
	p := drawPlot(number(args[0]), number(os.Getenv("PMI_SIZE")))
	survive := func(world *comm.Comm) error {
		err := p.play(world)
		sayFailure(err)
		// On a busy machine, so many exits could starve a survivor until the launcher
		// ends it. The soak takes that risk.
		if world.Size() > 8 && os.Getenv("TEST_KILLS") == "" {
			time.Sleep(time.Second / 2)
		}
		return err
	}
	if p.moment.work == nil {
		p.strike()
	} else if p.viaMain {
		comm.Main(survive)
	}
	world, err := comm.Init()
	if err != nil {
		sayFailure(err)
	} else {
		_ = survive(world)
		_ = world.Close() // it repeats the cause
	}
	say(event{Kind: "closed"})
	os.Exit(1)
})

// kill returns how long the slowest survivor took to notice. The launcher ends
// those that take over 2 s, which fails the test.
func kill(t *testing.T, where placement, ranks, seed int) (slowest time.Duration) {
	p := drawPlot(seed, ranks)
	t.Run(fmt.Sprint(p.moment.name, " ", seed), func(t *testing.T) {
		r := start(t, killed.job(where, ranks, fmt.Sprint(seed)))
		death := r.await("dying", 1)[0].Time
		if f, ok := errors.AsType[*launch.Failure](r.wait()); !ok || f.Rank != p.victim || f.Status != 128+int(unix.SIGKILL) {
			t.Errorf("the launcher says %q, want that rank %d was killed", r.err, p.victim)
		}
		for _, e := range r.await("failed", ranks-1) {
			if slowest = max(slowest, e.Time.Sub(death)); e.N != p.victim {
				t.Errorf("rank %d got %q, want ErrPeerFailed for rank %d", e.Rank, e.Text, p.victim)
			}
		}
		if !p.viaMain && ranks <= 8 {
			r.await("closed", ranks-1)
		}
	})
	return slowest
}

func TestKilledRankIsNamed(t *testing.T) {
	kills := cmp.Or(number(os.Getenv("TEST_KILLS")), 2*len(moments))
	everywhere(t, func(t *testing.T, where placement) {
		var slowest time.Duration
		for seed := range kills {
			slowest = max(slowest, kill(t, where, 4, seed))
		}
		t.Logf("%d kills: the slowest survivor noticed after %v", kills, slowest)
	})
}

// Above 64 ranks most survivors have no link to the victim.
func TestKilledRankIsNamedWhereLinksAreLazy(t *testing.T) {
	kills := max(number(os.Getenv("TEST_KILLS"))/10, 2)
	var slowest time.Duration
	for seed := range kills {
		slowest = max(slowest, kill(t, placement{"mixed", "shm,tcp", 11}, 66, seed))
	}
	t.Logf("%d kills: the slowest survivor noticed after %v", kills, slowest)
}
