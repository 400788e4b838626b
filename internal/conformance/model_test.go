package conformance

import (
	"math/rand/v2"
	"slices"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

var modelCases = []testCase{{name: "RandomPrograms", run: randomPrograms, flavors: everyFlavor}}

var integerRules = func() rules[int64] {
	r := integerRulesOf[int64]()
	r[datatype.Replace] = func(_, b int64) int64 { return b }
	r[datatype.NoOp] = func(a, _ int64) int64 { return a }
	return r
}()

// reduce is the model of an accumulate.
func reduce(dst, src []int64, op datatype.Op) {
	f := integerRules[op]
	for i, v := range src {
		dst[i] = f(dst[i], v)
	}
}

// A program is a series of phases, in each of which the ranks open epochs of one
// kind. Every rank draws all ranks' steps and applies them to a sequential model,
// and carries out its own.
//
// The outcome is determined because in a phase each lane of a window belongs to one
// origin, which flushes between operations that conflict. Lanes change hands between
// phases. One more element, the tally, takes sums from everyone.
type program struct {
	*world
	x      *win[int64]
	r      *rand.Rand
	model  [][]int64
	phase  int
	notes  []int    // the notifications due to each rank
	checks []func() // of this rank's results, once they are complete
}

const laneLength = 1500

func randomPrograms(w *world) {
	n := w.ranks*laneLength + 1
	p := &program{world: w, x: open[int64](w, n), r: w.random(0), notes: make([]int, w.ranks)}
	p.model = series(w.ranks, func(int) []int64 { return make([]int64, n) })
	for p.phase = range max(w.scaled(24), 3) {
		kind := p.r.IntN(4)
		w.step("seed %d, phase %d of kind %d", *seed, p.phase, kind)
		[]func(){p.fencePhase, p.startPhase, p.lockPhase, p.lockAllPhase}[kind]()
		for _, check := range p.checks {
			check()
		}
		same(p.x.mem, p.model[w.me])
		must(p.x.WaitNotify(w.Context(), 0, p.notes[w.me]))
		equal(got(p.x.TestNotify(0, 1)), false)
		p.checks, p.notes = nil, make([]int, w.ranks)

		i, v := p.r.IntN(n), p.r.Int64()
		for _, mem := range append(slices.Clone(p.model), p.x.mem) {
			mem[i] = v
		}
		w.barrier()
	}
	p.x.free()
}

// by runs f if this rank is the origin.
func (p *program) by(origin int, f func() error) {
	if origin == p.me {
		must(f())
	}
}

func (p *program) someRanks() []int { return p.r.Perm(p.ranks)[:p.r.IntN(min(p.ranks, 3)+1)] }

func (p *program) fencePhase() {
	must(p.x.Fence(window.NoPrecede))
	for range 1 + p.r.IntN(3) {
		for origin := range p.ranks {
			p.operate(origin, p.someRanks(), false)
		}
		must(p.x.Fence())
		p.phase++
	}
}

func (p *program) startPhase() {
	for range 1 + p.r.IntN(3) {
		targets := series(p.ranks, func(int) []int { return p.someRanks() })
		must(p.x.Post(slices.DeleteFunc(p.everyone(), func(origin int) bool { return !slices.Contains(targets[origin], p.me) })))
		must(p.x.Start(targets[p.me]))
		for origin := range p.ranks {
			p.operate(origin, targets[origin], false)
		}
		must(p.x.Complete())
		must(p.x.Wait())
		p.phase++
	}
}

func (p *program) lockPhase() {
	for turn := range 2 * p.ranks {
		origin, targets := turn/2, slices.Sorted(slices.Values(p.someRanks()))
		for _, target := range targets {
			kind := []window.LockKind{window.Shared, window.Exclusive}[p.r.IntN(2)]
			p.by(origin, func() error { return p.x.Lock(kind, target) })
		}
		p.operate(origin, targets, true)
		for _, i := range p.r.Perm(len(targets)) {
			p.by(origin, func() error { return p.x.Unlock(targets[i]) })
		}
	}
	p.barrier()
}

func (p *program) lockAllPhase() {
	p.x.lockAll(func() {
		for origin := range p.ranks {
			p.operate(origin, p.someRanks(), true)
		}
	})
}

// A use is what incomplete operations do to an element.
type use uint8

const (
	read use = 1 << iota
	written
	accumulated
)

// operate draws an origin's operations in one epoch.
func (p *program) operate(origin int, targets []int, passive bool) {
	if len(targets) == 0 {
		return
	}
	uses := series(len(targets), func(int) []use { return make([]use, laneLength) })
	for range p.r.IntN(16) {
		which := p.r.IntN(len(targets))
		target, s := targets[which], p.draw(passive)
		conflicts := slices.ContainsFunc(s.cells, func(i int) bool { return uses[which][i]&(written|^s.use()) != 0 })
		switch {
		case conflicts && !passive:
			continue
		case conflicts && p.r.IntN(2) == 0:
			p.by(origin, func() error { return p.x.Flush(target) })
			clear(uses[which])
		case conflicts:
			p.by(origin, p.x.FlushAll)
			for _, u := range uses {
				clear(u)
			}
		case passive && p.r.IntN(8) == 0:
			p.by(origin, func() error { return p.x.FlushLocal(target) })
		}
		for _, i := range s.cells {
			uses[which][i] |= s.use()
		}
		p.perform(origin, target, s)
		if tally := len(p.model[target]) - 1; p.r.IntN(4) == 0 {
			p.model[target][tally] += int64(p.phase)
			p.by(origin, func() error {
				return p.x.Accumulate([]int64{int64(p.phase)}, target, p.x.at(target, tally), datatype.Sum)
			})
		}
	}
}

type stepKind uint8

const (
	putStep stepKind = iota
	getStep
	accumulateStep
	getAccumulateStep
	swapStep
	stepKinds
)

// A step is one operation within a lane.
type step struct {
	kind                       stepKind
	op                         datatype.Op
	cells                      []int
	src                        []int64
	byValue, request, notifies bool
	attrs                      []window.Attr
}

func (s *step) use() use {
	return [...]use{written, read, accumulated, accumulated, accumulated}[s.kind]
}

func (p *program) draw(passive bool) *step {
	r := p.r
	s := &step{kind: stepKind(r.IntN(int(stepKinds))), request: passive && r.IntN(4) == 0, notifies: r.IntN(5) == 0}
	for integerRules[s.op] == nil {
		s.op = datatype.Op(r.IntN(datatype.NumOps))
	}
	switch s.kind {
	case putStep, swapStep:
		s.op = datatype.Replace
	case getStep:
		s.op = datatype.NoOp
	}
	n, stride := []int{1, 1, r.IntN(8), r.IntN(laneLength / 3), r.IntN(laneLength)}[r.IntN(5)], 1
	if s.kind == swapStep {
		n = 1
	} else if n < laneLength/3 && r.IntN(3) == 0 {
		stride = 2 + r.IntN(2)
		s.attrs = append(s.attrs, window.TargetType(datatype.Vector(n, 1, stride, datatype.Int64)))
	}
	first := r.IntN(min(laneLength-n*stride, 20) + 1) // so that steps often meet
	s.cells, s.src = series(n, func(i int) int { return first + i*stride }), series(n, func(int) int64 { return r.Int64() })
	s.byValue = n == 1 && r.IntN(2) == 0
	if path := r.IntN(6); path < len(paths) {
		s.attrs = append(s.attrs, window.Via(paths[path]))
	}
	if s.notifies {
		s.attrs = append(s.attrs, window.Notify(0))
	}
	return s
}

func (p *program) perform(origin, target int, s *step) {
	start := (origin + p.phase) % p.ranks * laneLength
	lane := p.model[target][start:]
	old := series(len(s.cells), func(i int) int64 { return lane[s.cells[i]] })
	var compare int64
	if s.kind == swapStep {
		if compare = old[0] + int64(p.r.IntN(2)); compare != old[0] {
			s.op = datatype.NoOp
		}
	}
	for i, cell := range s.cells {
		lane[cell] = integerRules[s.op](old[i], s.src[i])
	}
	if s.notifies {
		p.notes[target]++
	}
	if origin != p.me {
		return
	}
	if len(s.cells) > 0 {
		start += s.cells[0]
	}
	result := make([]int64, len(old))
	must(s.call(access{p.x.Win, s.src, result, compare, target, p.x.at(target, start), s.attrs}))
	if s.kind == putStep || s.kind == accumulateStep {
		return
	}
	check := func() { same(result, old) }
	if p.checks = append(p.checks, check); s.request {
		check()
	}
}

func (s *step) call(a access) error {
	x := a.x
	switch {
	case s.kind == swapStep && s.request:
		return awaited(x.RcompareAndSwap(a.compare, a.src[0], &a.result[0], a.target, a.disp, a.attrs...))
	case s.kind == swapStep:
		return a.keep(x.CompareAndSwap(a.compare, a.src[0], a.target, a.disp, a.attrs...))
	case s.kind == putStep && s.request:
		return awaited(x.Rput(a.src, a.target, a.disp, a.attrs...))
	case s.kind == putStep && s.byValue:
		return x.PutValue(a.src[0], a.target, a.disp, a.attrs...)
	case s.kind == putStep:
		return x.Put(a.src, a.target, a.disp, a.attrs...)
	case s.kind == getStep && s.request:
		return awaited(x.Rget(a.result, a.target, a.disp, a.attrs...))
	case s.kind == getStep && s.byValue:
		return a.keep(x.GetValue(a.target, a.disp, a.attrs...))
	case s.kind == getStep:
		return x.Get(a.result, a.target, a.disp, a.attrs...)
	case s.kind == accumulateStep && s.request:
		return awaited(x.Raccumulate(a.src, a.target, a.disp, s.op, a.attrs...))
	case s.kind == accumulateStep:
		return x.Accumulate(a.src, a.target, a.disp, s.op, a.attrs...)
	case s.request:
		return awaited(x.RgetAccumulate(a.src, a.result, a.target, a.disp, s.op, a.attrs...))
	case s.byValue:
		return a.keep(x.FetchAndOp(a.src[0], a.target, a.disp, s.op, a.attrs...))
	}
	return x.GetAccumulate(a.src, a.result, a.target, a.disp, s.op, a.attrs...)
}
