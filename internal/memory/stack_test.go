package memory_test

import (
	"sync"
	"testing"

	"github.com/sourcegraph/conc"

	"github.com/rma/rma/internal/memory"
)

// A compiler that gave variables of no size one shared address would break this.
func TestGoroutinesHaveDistinctStackKeys(t *testing.T) {
	var keys [64]uintptr
	var all conc.WaitGroup
	var taken sync.WaitGroup
	taken.Add(len(keys))
	for i := range keys {
		all.Go(func() {
			memory.Barrier()
			keys[i] = memory.StackKey()
			taken.Done()
			taken.Wait()
		})
	}
	all.Wait()
	distinct := map[uintptr]bool{}
	for _, key := range keys {
		distinct[key] = true
	}
	// A stack that grows leaves its place to another, so a few keys may recur.
	if distinct[0] || len(distinct) < len(keys)/2 {
		t.Errorf("%d goroutines have %d keys: %x", len(keys), len(distinct), keys)
	}
}
