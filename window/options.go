package window

import (
	"fmt"
	"math"
	"strings"
)

// A Flavor says how a window was made.
type Flavor uint8

// The flavors, one for each function that makes a window.
const (
	FlavorAllocate Flavor = iota
	FlavorShared
	FlavorCreate
	FlavorDynamic
)

func (f Flavor) String() string {
	return [...]string{"allocate", "shared", "create", "dynamic", "unknown"}[min(f, FlavorDynamic+1)]
}

// Info describes a window at this rank.
type Info struct {
	Name   string
	Flavor Flavor
	// Size is the bytes that this rank exposes, and DispUnit those of an element.
	Size, DispUnit int
	Notifications  int
	// These report the options of the same names.
	NoLocks, SameSize, Noncontiguous, UnorderedAccumulates bool
	AccumulateOps                                          AccumulateRule
	// NICAtomics says that the option is set and that a device applies them.
	NICAtomics bool
}

// An Option configures a window. Those that restate MPI's info keys must be the
// same on every rank.
type Option func(*config)

type config struct {
	Info
	// integerAtomics is the NICAtomics option, whether or not a device serves it.
	integerAtomics bool
}

// MaxNotifications is the most counters that a rank can have in one window.
const MaxNotifications = math.MaxUint16

func configure(flavor Flavor, opts []Option) (config, error) {
	cfg := config{Info: Info{Flavor: flavor, Notifications: 64}}
	for _, opt := range opts {
		opt(&cfg)
	}
	if cfg.Notifications < 0 || cfg.Notifications > MaxNotifications {
		return cfg, fmt.Errorf("%w: Notifications(%d) is not from 0 to %d", ErrRange, cfg.Notifications, MaxNotifications)
	}
	if cfg.AccumulateOps > SameOp {
		return cfg, fmt.Errorf("%w: AccumulateOps(%d) is no rule", ErrOp, cfg.AccumulateOps)
	}
	return cfg, nil
}

// shared packs what must be the same on every rank.
func (c *config) shared() (bits uint64) {
	for _, set := range []bool{c.NoLocks, c.SameSize, c.Noncontiguous, c.UnorderedAccumulates, c.integerAtomics} {
		if bits <<= 1; set {
			bits++
		}
	}
	return bits<<8 | uint64(c.AccumulateOps)
}

// subject is how errors and warnings refer to the window.
func (c *config) subject() string {
	if c.Name == "" {
		return " on an unnamed window"
	}
	if quoted := fmt.Sprintf("%q", c.Name); len(quoted) != len(c.Name)+2 || strings.ContainsAny(c.Name, " ,:") {
		return " on window " + quoted
	}
	return " on window " + c.Name
}

// Name labels the window in errors and metrics.
func Name(name string) Option { return func(c *config) { c.Name = name } }

// Notifications gives this rank n notification counters, rather than 64.
func Notifications(n int) Option { return func(c *config) { c.Notifications = n } }

// NoLocks rules out passive epochs: Lock and LockAll are [ErrEpoch] (no_locks).
func NoLocks() Option { return func(c *config) { c.NoLocks = true } }

// SameSize makes creation fail unless all ranks expose as much (same_size).
func SameSize() Option { return func(c *config) { c.SameSize = true } }

// Noncontiguous starts each rank's part of a shared window on a page of its own
// (alloc_shared_noncontig).
func Noncontiguous() Option { return func(c *config) { c.Noncontiguous = true } }

// UnorderedAccumulates gives up the order of accumulates from one origin
// (accumulate_ordering=none). The checking mode then applies them in reverse.
func UnorderedAccumulates() Option { return func(c *config) { c.UnorderedAccumulates = true } }

// An AccumulateRule says which operators a program applies to one element at once.
type AccumulateRule uint8

// The rules. Accumulates are atomic under all of them.
const (
	AnyOps AccumulateRule = iota
	SameOpNoOp
	SameOp
)

// AccumulateOps states a rule, which the checking mode enforces (accumulate_ops).
func AccumulateOps(rule AccumulateRule) Option { return func(c *config) { c.AccumulateOps = rule } }

// NICAtomics has the RDMA device apply the window's atomics, for every rank, so
// that they need no CPU at the target. The window then allows only Sum, NoOp and
// CompareAndSwap on aligned, contiguous 8-byte integers; other accumulates are
// [ErrOp]. If some rank uses no such device, or the window is dynamic, the same
// rules hold and CPUs do the work.
func NICAtomics() Option { return func(c *config) { c.integerAtomics = true } }
