package pack_test

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/sourcegraph/conc"
	"golang.org/x/sys/unix"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/pack"
)

// fenced returns size bytes, a whole number of pages, between pages that fault.
func fenced(t *testing.T, size int) []byte {
	page := os.Getpagesize()
	mem, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(mem) })
	if err := unix.Mprotect(mem[page:page+size], unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	return mem[page : page+size]
}

// Guard bytes show stray writes. This shows stray reads too.
func TestKernelsStayInside(t *testing.T) {
	const size = 2 << 20
	a, b, c := fenced(t, size), fenced(t, size), fenced(t, size)
	r := rand.New(rand.NewPCG(7, 8))
	copy(a, noise(r, size))
	pack.EachInstructionSet(t, func(t *testing.T) {
		for _, typ := range shapes(r) {
			lb, extent := typ.TrueExtent()
			n := typ.Size()
			for _, end := range []int{0, 1} { // against the first page, and then the last
				src := pack.Buffer{Mem: a[end*(size-extent):][:extent], Base: -lb, Type: typ}
				dst := pack.Buffer{Mem: b[end*(size-extent):][:extent], Base: -lb, Type: typ}
				chunk, want := c[end*(size-n):][:n], make([]byte, n)
				src.Pack(chunk, 0)
				dst.Unpack(chunk, 0)
				dst.ReduceFrom(src, 0, n, datatype.BXor, typ.Kind())
				dst.ReduceChunk(chunk, 0, datatype.Sum, typ.Kind())
				dst.Pack(want, 0)
				same(t, typ.String(), chunk, want)
			}
		}
	})
}

// The stack moves when it grows, and hidden pointers into it must follow. Each
// depth makes it grow at another point of the calls.
func TestStackMoves(t *testing.T) {
	record := datatype.Of[datatype.Loc[int16]]()
	to, from := datatype.Vector(4, 3, 4, record), datatype.Vector(3, 4, 5, record)
	stream := noise(rand.New(rand.NewPCG(9, 10)), to.Size())
	var descend func(depth int) [72]byte
	descend = func(depth int) (out [72]byte) {
		if depth > 0 {
			return descend(depth - 1)
		}
		var a, b [128]byte
		dst, src := pack.Buffer{Mem: a[:], Type: to}, pack.Buffer{Mem: b[:], Type: from}
		src.Unpack(stream, 0)
		dst.CopyFrom(src, 0, len(out))
		dst.ReduceFrom(src, 0, len(out), datatype.MaxLoc, record.Kind())
		dst.Pack(out[:], 0)
		return out
	}
	for depth := range 200 {
		var got [72]byte
		var fresh conc.WaitGroup
		fresh.Go(func() { got = descend(depth) })
		fresh.Wait()
		same(t, "stream", got[:], stream)
	}
}

func TestOffsetsPast4GiB(t *testing.T) {
	mem := []byte{1, 0, 2, 0, 3}
	b := pack.Buffer{Mem: mem, Type: datatype.Hvector(1<<40, 1, 0, datatype.Vector(3, 1, 2, datatype.Byte))}
	got := make([]byte, 60)
	b.Pack(got, 3<<39+1)
	same(t, "stream", got, slices.Repeat([]byte{2, 3, 1}, 20))
}

// This size bypasses the cache.
func TestHugeMove(t *testing.T) {
	const size = 17<<20 + 77
	src := slices.Repeat(noise(rand.New(rand.NewPCG(11, 12)), 1009), size/1009+1)[:size]
	pack.EachInstructionSet(t, func(t *testing.T) {
		dst := make([]byte, size+2*guard+1)
		pack.Move(dst[guard+1:][:size], src)
		same(t, "memory", dst, slices.Concat(make([]byte, guard+1), src, make([]byte, guard)))
	})
}
