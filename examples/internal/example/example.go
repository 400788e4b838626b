// Package example has the few lines that the example programs share.
package example

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// IntFlag defines a flag for *p that takes a number from least to most. The
// default is what *p holds.
func IntFlag(p *int, name string, least, most int, usage string) {
	flag.Func(name, fmt.Sprintf("%s (default %d)", usage, *p), func(text string) (err error) {
		if *p, err = strconv.Atoi(strings.TrimSpace(text)); err != nil || *p < least || *p > most {
			return fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return nil
	})
}

// ParseFlags is flag.Parse for a program that takes no other arguments.
func ParseFlags() {
	if flag.Parse(); flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
}

// Blocks deals N items to its owners, Size to each. The last owners may get
// fewer, or none.
type Blocks struct{ N, Size int }

// Deal returns the most even Blocks of n items for this many owners.
func Deal(n, owners int) Blocks { return Blocks{n, (n + owners - 1) / owners} }

// Of returns an owner's first item, and how many it has.
func (b Blocks) Of(owner int) (first, count int) {
	first = min(owner*b.Size, b.N)
	return first, min(b.Size, b.N-first)
}
