package memory

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

func mustMap(t *testing.T, fd int, offset int64, n int) []byte {
	t.Helper()
	mem, err := Map(fd, offset, n)
	if err != nil || len(mem) != n || cap(mem) != n {
		t.Fatalf("mapped %d of %d bytes: %v", len(mem), n, err)
	}
	return mem
}

func faults(mem []byte) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	mem[0]++
	return false
}

// The sizes are such that the mappings fill several reservations.
func TestRetireSparesNeighboursAndNeverReuses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var live, dead [][]byte
	for step := 0; step < 400 || len(live) > 0; step++ {
		if step < 400 && (len(live) == 0 || random.IntN(3) > 0) {
			mem := mustMap(t, -1, 0, 1+random.IntN(1<<random.IntN(26)))
			if mem[0] != 0 || slices.ContainsFunc(slices.Concat(live, dead), func(old []byte) bool { return Overlap(old, mem) }) {
				t.Fatal("an address is used again")
			}
			mem[0], mem[len(mem)-1], live = 1, 1, append(live, mem)
			continue
		}
		i := random.IntN(len(live))
		mem := live[i]
		if err := Retire(mem); err != nil || Retire(mem) == nil {
			t.Fatalf("Retire should succeed just once: %v", err)
		}
		live, dead = slices.Delete(live, i, i+1), append(dead, mem)
		if slices.ContainsFunc(live, func(mem []byte) bool { return mem[0] != 1 || mem[len(mem)-1] != 1 }) {
			t.Fatal("a neighbour has lost its contents")
		}
	}
	for _, mem := range dead {
		if !faults(mem) || !faults(mem[len(mem)-1:]) {
			t.Fatal("retired memory can be used")
		}
	}
}

func TestMappingsOfAFileShare(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "shared"))
	if err != nil {
		t.Fatal(err)
	}
	if err := file.Truncate(int64(2 * PageSize)); err != nil {
		t.Fatal(err)
	}
	whole, tail := mustMap(t, int(file.Fd()), 0, 2*PageSize), mustMap(t, int(file.Fd()), int64(PageSize), 1)
	whole[PageSize] = 7
	if err := errors.Join(file.Close(), Retire(whole)); err != nil || tail[0] != 7 {
		t.Errorf("the other mapping shows %d (%v)", tail[0], err)
	}
	if err := Retire(tail); err != nil {
		t.Error(err)
	}
}
