package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rma/rma/comm"
)

// A row is one measurement. run returns nanoseconds per operation.
type row struct {
	key string
	run func(c *comm.Comm, t Timer) (float64, error)
	// Rows of one series differ only in size, and follow each other in rising order.
	series string
	size   int
}

func rowKey(test string, flavor Flavor, s Sync, size int) string {
	return fmt.Sprintf("%s,%s,%s,%d", test, flavor, s, size)
}

// printRows measures the rows whose key holds only, and prints each as it finishes.
func printRows(c *comm.Comm, out io.Writer, t Timer, rows []row, only string, csv bool) error {
	rows, err := choose(rows, only)
	if err != nil {
		return err
	}
	p, format := newPrinter(c, out), "%s,%.1f%s\n"
	if !csv {
		p.printf("%-44s%14s\n", "row", "ns")
		format = "%-44s%14.1f%s\n"
	}
	var before float64
	for i, r := range rows {
		ns, err := r.run(c, t)
		remark := ""
		if err == nil && i > 0 && r.series != "" && r.series == rows[i-1].series {
			remark, err = r.remark(c, t, rows[i-1], before, ns)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", r.key, err)
		}
		p.printf(format, r.key, ns, remark)
		before = ns
	}
	return p.err
}

// remark flags a step from the previous size that is amiss, and is amiss in the same
// direction each time that both are measured again.
func (r row) remark(c *comm.Comm, t Timer, previous row, before, after float64) (remark string, err error) {
	const repeats = 2
	falls := after < before
	for again := repeats; ; again-- {
		if remark = oddity(previous.size, r.size, before, after); remark == "" || falls != (after < before) {
			return "", nil
		}
		if again == 0 {
			return "  ! " + remark, nil
		}
		if before, err = previous.run(c, t); err != nil {
			return "", err
		}
		if after, err = r.run(c, t); err != nil {
			return "", err
		}
	}
}

func choose(rows []row, only string) ([]row, error) {
	example, part := rows[0].key, strings.ToLower(strings.TrimSpace(only))
	rows = slices.DeleteFunc(rows, func(r row) bool { return !strings.Contains(r.key, part) })
	if len(rows) == 0 {
		return nil, fmt.Errorf("no row holds %q; the first is %s", only, example)
	}
	return rows, nil
}

// loopRow measures a loop over o whose iterations each count as so many operations.
func loopRow[T number](test string, flavor Flavor, s Sync, size int, o operation[T], operations int, build func(*pair[T]) loop) row {
	return row{key: rowKey(test, flavor, s, size), run: func(c *comm.Comm, t Timer) (ns float64, err error) {
		least := 1
		if s.active() {
			least = 2
		}
		err = o.with(c, flavor, func(p *pair[T]) error {
			ns, err = t.time(c, least, build(p), operations)
			return err
		})
		return ns, err
	}}
}

func syncedRow[T number](test string, flavor Flavor, s Sync, size int, o operation[T], operations int) row {
	return loopRow(test, flavor, s, size, o, operations, func(p *pair[T]) loop { return p.synced(s, o.bind(p)) })
}

// oddity says what is amiss, if anything, when size and time go from one row to the next.
// The margins are above the usual noise.
func oddity(smaller, larger int, before, after float64) string {
	const noise = 3 // ns
	switch {
	case after < 0.8*before-noise:
		return fmt.Sprintf("falls to %.2f of the time for %d B", after/before, smaller)
	case after > 1.5*before*float64(larger)/float64(smaller)+noise:
		return fmt.Sprintf("jumps to %.2f times the time for %d B", after/before, smaller)
	}
	return ""
}
