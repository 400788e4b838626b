package bench

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// MaxBytes is the most that a benchmark's window may hold.
const MaxBytes = 8 << 30

// An Element is a datatype, by OSU's name for it.
type Element string

// The elements: byte, int32 and float32.
const (
	Char  Element = "mpi_char"
	Int   Element = "mpi_int"
	Float Element = "mpi_float"
)

// OSUOptions are OSU's command-line options. Pointers to its fields are flag values.
type OSUOptions struct {
	Flavor             Flavor  // -w
	Sync               Sync    // -s
	Sizes              Sizes   // -m
	Iterations, Warmup Counts  // -i and -x
	Burst              int     // -W: the messages between synchronizations in a bandwidth test
	Type               Element // -T
	Precision          int     // the decimals printed; OSU always has 2
}

// Defaults returns OSU's defaults for the test.
func (t OSUTest) Defaults() OSUOptions {
	const small = 8192
	o := OSUOptions{
		Flavor: Allocate, Sync: t.Syncs()[0], Sizes: Sizes{1, 4 << 20, 2}, Burst: burstLength, Type: Char, Precision: 2,
		Iterations: Counts{{small, 10000}, {math.MaxInt, 1000}}, Warmup: Counts{{small, 100}, {math.MaxInt, 10}},
	}
	if t.Bandwidth {
		o.Iterations, o.Warmup = Counts{{small, 100}, {math.MaxInt, 20}}, Counts{{small, 10}, {math.MaxInt, 2}}
	}
	if t.older {
		o.Flavor, o.Sync = Create, Lock
	}
	return o
}

// Check says what is wrong with o for this test, if anything.
func (t OSUTest) Check(o OSUOptions) error {
	messages := 1
	if t.Bandwidth {
		messages = o.Burst
	}
	switch {
	case !slices.Contains(flavors, o.Flavor):
		return fmt.Errorf("the window is %q; want one of %v", o.Flavor, flavors)
	case !slices.Contains(t.Syncs(), o.Sync):
		return fmt.Errorf("%s cannot synchronize by %q; want one of %v", t.Name, o.Sync, t.Syncs())
	case o.Type != Char && (!t.Typed || o.Type != Int && o.Type != Float):
		return fmt.Errorf("%s cannot use the type %q", t.Name, o.Type)
	case o.Sizes.Min < 1 || o.Sizes.Max < o.Sizes.Min || o.Sizes.Factor < 2 || o.Sizes.Factor > 1<<20:
		return fmt.Errorf("the sizes are %v; want MIN <= MAX, and a factor from 2 to 2^20", &o.Sizes)
	case messages < 1:
		return fmt.Errorf("%d messages between synchronizations; want at least 1", messages)
	case o.Sizes.Max > MaxBytes/messages:
		return fmt.Errorf("%d × %d bytes is more than the limit of %d GiB", messages, o.Sizes.Max, MaxBytes>>30)
	case len(t.sizes(o)) == 0:
		return fmt.Errorf("none of the sizes %v is whole elements of %s", &o.Sizes, o.Type)
	case slices.ContainsFunc(t.sizes(o), func(size int) bool { return o.Iterations.at(size) < 1 }):
		return fmt.Errorf("the iterations are %v; want at least 1 for each size", &o.Iterations)
	case o.Precision < 0 || o.Precision > 9:
		return fmt.Errorf("%d decimals; want 0 to 9", o.Precision)
	}
	return nil
}

func setChoice[S ~string](s *S, text string, choices ...S) error {
	choice := S(strings.ToLower(strings.TrimSpace(text)))
	if !slices.Contains(choices, choice) {
		return fmt.Errorf("want one of %v", choices)
	}
	*s = choice
	return nil
}

// Set parses a flag.
func (f *Flavor) Set(text string) error { return setChoice(f, text, flavors...) }
func (f *Flavor) String() string        { return string(*f) }

// Set parses a flag.
func (s *Sync) Set(text string) error { return setChoice(s, text, syncs...) }
func (s *Sync) String() string        { return string(*s) }

// Set parses a flag.
func (e *Element) Set(text string) error { return setChoice(e, text, Char, Int, Float) }
func (e *Element) String() string        { return string(*e) }

// ParseSize reads a number of bytes up to [MaxBytes], such as 4096, 2^12, 4K or 4KiB.
func ParseSize(text string) (int, error) {
	digits, shift := strings.ToLower(strings.TrimSpace(text)), 0
	digits = strings.TrimSuffix(strings.TrimSuffix(digits, "ib"), "b")
	for i, unit := range []string{"k", "m", "g"} {
		if rest, ok := strings.CutSuffix(digits, unit); ok && shift == 0 {
			digits, shift = rest, 10*(i+1)
		}
	}
	base, exponent, isPower := strings.Cut(digits, "^")
	if !isPower {
		exponent = "1"
	}
	b, baseErr := strconv.ParseUint(strings.TrimSpace(base), 10, 64)
	e, exponentErr := strconv.ParseUint(strings.TrimSpace(exponent), 10, 64)
	n := math.Ldexp(math.Pow(float64(b), float64(e)), shift)
	if baseErr != nil || exponentErr != nil || n > MaxBytes {
		return 0, fmt.Errorf("%q is not a size up to %d GiB, such as 4096, 2^12 or 4KiB", text, MaxBytes>>30)
	}
	return int(n), nil
}

// Sizes are the bytes from Min to Max, each Factor times the one before.
type Sizes struct{ Min, Max, Factor int }

// Set parses OSU's [MIN:]MAX[:FACTOR]. A part that is left out keeps its value.
func (s *Sizes) Set(text string) (err error) {
	parts, fields := strings.Split(text, ":"), []*int{&s.Min, &s.Max, &s.Factor}
	if len(parts) > len(fields) {
		return errors.New("want [MIN:]MAX[:FACTOR]")
	}
	if len(parts) == 1 {
		fields = fields[1:]
	}
	for i, part := range parts {
		if len(parts) == 1 || strings.TrimSpace(part) != "" {
			if *fields[i], err = ParseSize(part); err != nil {
				return err
			}
		}
	}
	s.Min = max(s.Min, 1)
	return nil
}

func (s *Sizes) String() string { return fmt.Sprintf("%d:%d:%d", s.Min, s.Max, s.Factor) }

// Counts give a number of iterations by message size. The first that covers a size applies.
type Counts []struct{ UpTo, N int }

func (c Counts) at(size int) int {
	for _, step := range c {
		if size <= step.UpTo {
			return step.N
		}
	}
	return 0
}

// Set parses OSU's N, SIZE:SMALL:LARGE or SIZE:N,SIZE:N,... in which the last size is ignored.
func (c *Counts) Set(text string) error {
	if parts := strings.Split(text, ":"); len(parts) == 1 {
		text = "0:" + text
	} else if len(parts) == 3 && !strings.Contains(text, ",") {
		text = fmt.Sprintf("%s:%s,0:%s", parts[0], parts[1], parts[2])
	}
	steps := strings.Split(text, ",")
	counts := make(Counts, len(steps))
	for i, step := range steps {
		size, count, _ := strings.Cut(step, ":")
		upTo, sizeErr := ParseSize(size)
		n, err := strconv.ParseUint(strings.TrimSpace(count), 10, 31)
		if sizeErr != nil || err != nil {
			return errors.New("want N, SIZE:SMALL:LARGE or SIZE:N,SIZE:N,... with counts below 2^31")
		}
		counts[i].UpTo, counts[i].N = upTo, int(n)
	}
	counts[len(counts)-1].UpTo = math.MaxInt
	*c = counts
	return nil
}

func (c *Counts) String() string {
	switch steps := *c; len(steps) {
	case 1:
		return strconv.Itoa(steps[0].N)
	case 2:
		return fmt.Sprintf("%d:%d:%d", steps[0].UpTo, steps[0].N, steps[1].N)
	}
	var parts []string
	for _, step := range *c {
		parts = append(parts, fmt.Sprintf("%d:%d", min(step.UpTo, MaxBytes), step.N))
	}
	return strings.Join(parts, ",")
}
