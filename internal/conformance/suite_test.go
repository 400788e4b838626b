package conformance

import (
	"errors"
	"flag"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rma/rma/transport/verbs"
)

var (
	seed     = flag.Uint64("seed", 1, "seed of the random cases and the simulated adapter")
	watchdog = flag.Duration("watchdog", time.Minute, "time after which a case counts as hung")
	rankOf   = flag.String("rank-of", "", "run as a rank of this configuration (set by the suite)")
)

func TestMain(m *testing.M) {
	if flag.Parse(); *rankOf != "" {
		runRank(*rankOf)
		return
	}
	os.Exit(m.Run())
}

// A config is a way to start a job and join its ranks.
type config struct {
	name       string
	processes  bool // rather than Spawn
	transports string
	nodes      int
	simulated  bool // verbs runs on simulated adapters
	check      bool
	env        []string // for processes
	bind       bool
	// starved says that a rank has one P or one core. Only cases on progress run.
	starved bool
}

const noCrossMemory = "RMA_CROSS_MEMORY=0"

var configs = []config{
	{name: "spawn-shm", transports: "shm"},
	{name: "spawn-tcp", transports: "tcp"},
	{name: "spawn-mixed", transports: "shm,tcp", nodes: 2},
	{name: "processes-shm", processes: true, transports: "shm"},
	{name: "processes-messages", processes: true, transports: "shm", env: []string{noCrossMemory}},
	{name: "processes-tcp", processes: true, transports: "tcp"},
	{name: "processes-mixed", processes: true, transports: "shm,tcp", nodes: 2},
	{name: "simnic-alone", transports: "verbs", simulated: true},
	{name: "simnic-mixed", transports: "shm,verbs", simulated: true, nodes: 2},
	{name: "verbs-alone", processes: true, transports: "verbs"},
	{name: "verbs-mixed", processes: true, transports: "shm,verbs", nodes: 2},
	{name: "check-shm", transports: "shm", check: true},
	{name: "check-mixed", processes: true, transports: "shm,tcp", nodes: 2, check: true},
	{name: "onep-shm", processes: true, transports: "shm", env: []string{noCrossMemory, "GOMAXPROCS=1"}, starved: true},
	{name: "onep-tcp", processes: true, transports: "tcp", env: []string{"GOMAXPROCS=1"}, starved: true},
	{name: "bound-shm", processes: true, transports: "shm", env: []string{noCrossMemory}, bind: true, starved: true},
	{name: "bound-tcp", processes: true, transports: "tcp", bind: true, starved: true},
}

func (c *config) hasVerbs() bool { return c.transports == "verbs" || c.transports == "shm,verbs" }

// A setup is a configuration with a number of ranks.
type setup struct {
	*config
	ranks int
}

// oneNode reports whether all ranks can map each other's memory.
func (s setup) oneNode() bool { return s.ranks == 1 || s.transports == "shm" }

// A testCase is run by every rank. It fails by panicking, and leaves nothing open.
type testCase struct {
	name string
	run  func(*world)
	// ranks lists the sizes of world; nil is 1, 2, 3 and 8. A configuration of
	// several nodes has 3 in place of 2.
	ranks []int
	// flavors lists those of the windows that open makes; nil is allocated alone.
	flavors []flavor
	// only, if set, says where the case has a meaning.
	only    func(setup) bool
	starved bool // it also runs on starved configurations
	huge    bool // it runs only if TEST_HUGE=1
}

var (
	pair    = []int{2}
	trio    = []int{3}
	upTo2   = []int{1, 2}
	upTo3   = []int{1, 2, 3}
	from2   = []int{2, 3, 8}
	from3   = []int{3, 8}
	anySize = []int{1, 2, 3, 8}
)

func allCases() []testCase {
	return slices.Concat(commCases, operationCases, operatorCases, windowCases, dynamicCases, epochCases, misuseCases,
		visibilityCases, atomicCases, progressCases, counterCases, datatypeCases, modelCases, warmCases)
}

func (c *testCase) appliesTo(s setup) bool {
	sizes := c.ranks
	if sizes == nil {
		sizes = anySize
	}
	fits := slices.Contains(sizes, s.ranks) || s.nodes > 1 && s.ranks == 3 && slices.Contains(sizes, 2)
	return fits && (c.starved || !s.starved) && (c.only == nil || c.only(s))
}

// unchecked leaves out the checking mode, which holds operations back until a flush.
func unchecked(s setup) bool { return !s.check }

func TestConformance(t *testing.T) {
	for i := range configs {
		c := &configs[i]
		t.Run(c.name, func(t *testing.T) {
			c.skipIfAbsent(t)
			for _, ranks := range c.sizes() {
				t.Run(strconv.Itoa(ranks), func(t *testing.T) { runCases(t, setup{c, ranks}) })
			}
		})
	}
}

func (c *config) sizes() []int {
	sizes := anySize
	if c.nodes > 1 {
		sizes = from3 // two nodes mix transports only from three ranks on
	} else if c.starved {
		sizes = pair
	}
	// The race detector sees nothing between processes, so one size is enough for it.
	if raceDetector && c.processes {
		return []int{max(sizes[0], 2)}
	}
	return sizes
}

func (c *config) skipIfAbsent(t *testing.T) {
	if c.processes && runtime.GOOS != "linux" && (c.transports != "tcp" || c.bind) {
		t.Skip("processes share memory, and bind to cores, only on Linux")
	}
	if !c.hasVerbs() || c.simulated {
		return
	}
	_, err := verbs.Ports("")
	if errors.Is(err, verbs.ErrNoDevice) && os.Getenv("TEST_VERBS") != "1" {
		t.Skipf("%v; run this test under scripts/softroce-vm", err)
	} else if err != nil {
		t.Fatal(err)
	}
}

// runCases shares one job among the cases, and starts another after a failure.
func runCases(t *testing.T, s setup) {
	var j *runningJob
	run := func(t *testing.T, index int, f flavor) {
		if j == nil {
			j = startJob(s)
		}
		if err := j.run(index, f); err != nil {
			j = nil
			t.Fatal(err)
		}
	}
	for index, c := range allCases() {
		if !c.appliesTo(s) {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			if c.huge && (os.Getenv("TEST_HUGE") != "1" || raceDetector) {
				t.Skip("it needs 9 GiB of memory: set TEST_HUGE=1, and leave out -race")
			}
			if c.flavors == nil {
				run(t, index, allocated)
			}
			flavors := slices.DeleteFunc(slices.Clone(c.flavors), func(f flavor) bool { return f == shared && !s.oneNode() })
			// Where all is slow, the cases of the largest world take turns at the flavors.
			if len(flavors) > 0 && s.ranks > 3 && (testing.Short() || raceDetector) {
				flavors = flavors[index%len(flavors):][:1]
			}
			for _, f := range flavors {
				t.Run(f.String(), func(t *testing.T) { run(t, index, f) })
			}
		})
	}
	if j != nil {
		if err := j.stop(); err != nil {
			t.Error(err)
		}
	}
}
