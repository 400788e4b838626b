package bench

import (
	"fmt"
	"io"
	"slices"

	"github.com/rma/rma/comm"
)

// First times the first operation on a new window beside the steady state. It needs two ranks.
func First(c *comm.Comm, out io.Writer, t Timer) error {
	if err := needTwo(c); err != nil {
		return err
	}
	p := newPrinter(c, out)
	p.printf("# ns for one lock, operation and unlock, with a clock read. Medians over %d new windows.\n", max(t.Batches, 1))
	p.printf("%-28s%12s%14s%12s%8s\n", "test,window,sync,bytes", "first", "slowest first", "steady", "ratio")
	for _, flavor := range flavors {
		for _, size := range []int{8, 64 << 10, 1 << 20} {
			for _, test := range []struct {
				name string
				operation[float64]
			}{{"put", put[float64](size)}, {"get", get[float64](size)}, {"acc", accumulate[float64](size)}} {
				key := rowKey(test.name, flavor, Lock, size)
				firsts, steadies, err := firstAndSteady(c, flavor, test.operation, max(t.Batches, 1))
				if err != nil {
					return fmt.Errorf("%s: %w", key, err)
				}
				first, steady := median(firsts), median(steadies)
				p.printf("%-28s%12.0f%14.0f%12.0f%8.2f\n", key, first, slices.Max(firsts), steady, first/steady)
			}
		}
	}
	return p.err
}

// firstAndSteady times one operation at a time, so that both figures carry the same
// barrier and clock read.
func firstAndSteady(c *comm.Comm, flavor Flavor, o operation[float64], windows int) (firsts, steadies []float64, err error) {
	const warmup = 16
	for range windows {
		err := o.with(c, flavor, func(p *pair[float64]) error {
			l, times := p.synced(Lock, o.bind(p)), make([]float64, 2*warmup)
			for i := range times {
				elapsed, err := batch(c, l, 1)
				if err != nil {
					return err
				}
				times[i] = float64(elapsed)
			}
			firsts, steadies = append(firsts, times[0]), append(steadies, median(times[warmup:]))
			return nil
		})
		if err != nil {
			return nil, nil, err
		}
	}
	return firsts, steadies, nil
}
