package datatype_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	. "github.com/rma/rma/datatype"
	"github.com/rma/rma/datatype/datatypetest"
	"github.com/rma/rma/pack"
)

// roundTrip returns the encoding of typ, and its decoding, which must agree with typ.
func roundTrip(t rapid.TB, typ *Type) ([]byte, *Type) {
	encoded, err := typ.AppendBinary([]byte("x"))
	if err != nil {
		t.Fatal(err)
	}
	got, err := Decode(encoded[1:])
	if err != nil {
		t.Fatal(err)
	}
	if summarize(got) != summarize(typ) || got.Kind() != typ.Kind() || got.Signature() != typ.Signature() ||
		got.Segments() != typ.Segments() || got.ID() != typ.ID() {
		t.Fatalf("decoded %v, want %v", got, typ)
	}
	return encoded[1:], got
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		typ := datatypetest.Types(datatypetest.Options{}).Draw(t, "type").Type
		encoded, got := roundTrip(t, typ)
		if !slices.Equal(runs(got), runs(typ)) {
			t.Fatalf("decoded runs %v, want %v", runs(got), runs(typ))
		}
		for _, bad := range [][]byte{encoded[:rapid.IntRange(0, len(encoded)-1).Draw(t, "cut")], append(encoded, 0)} {
			if _, err := Decode(bad); !errors.Is(err, ErrType) {
				t.Fatalf("%d of %d bytes: error = %v", len(bad), len(encoded), err)
			}
		}
	})
}

// A tree with 2^40 leaves, but two distinct nodes on each level.
func TestSharedPartsEncodeOnce(t *testing.T) {
	typ := Vector(100, 1, 2, Byte)
	for range 40 {
		_, extent := typ.Extent()
		typ = Struct([]int{1, 1, 1}, []int{0, extent + 1, extent + 3}, []*Type{typ, Byte, typ})
	}
	if encoded, _ := roundTrip(t, typ); len(encoded) > 2000 || typ.Overlaps() {
		t.Fatalf("%d bytes, Overlaps %v", len(encoded), typ.Overlaps())
	}
}

func TestLimitsRoundTrip(t *testing.T) {
	deep := Vector(100, 1, 2, Byte)
	for i := range MaxDepth - 1 {
		deep = Struct([]int{1, 1}, []int{0, 1000 + 2*i}, []*Type{deep, Byte})
	}
	for _, typ := range []*Type{
		deep, Contiguous(MaxBytes, Byte), Hvector(2, 1, 1-MaxBytes, Byte), Resized(Byte, -MaxBytes, MaxBytes),
		IndexedBlock(1, rand.New(rand.NewPCG(1, 2)).Perm(200_000), Float64),
	} {
		roundTrip(t, typ)
	}
}

func varints(values ...int) (b []byte) {
	for _, v := range values {
		b = binary.AppendVarint(b, int64(v))
	}
	return b
}

func TestDecodeRefuses(t *testing.T) {
	header := varints(1, int(KindInt64), 0, 0, 0, 8, 8, 0)
	body := func(values ...int) []byte { return slices.Concat(header, varints(values...)) }
	deep := body(2, 2, 8, 16)
	for i := 1; i <= MaxDepth; i++ {
		deep = append(deep, varints(3, 2, -i, 8, -8)...)
	}
	for want, inputs := range map[string][][]byte{
		"version 2":       {varints(2)},
		"no whole number": {body(0, 12)},
		"exceeds 2^60":    {body(1, 1<<40, 8, 1<<40, 0, -1), body(3, 2, 1<<60, 8, 0, 0, -1)},
		"levels deep":     {deep},
		"malformed": {
			nil, header,
			body(2, 1<<40, 8),        // a table longer than the input
			body(0, -1),              // a record that does not exist
			body(2, 2, 0, 16, 0, -1), // empty parts
			body(2, 2, 8, 8, 0, -1),  // not in normal form
			slices.Concat(varints(1, NumKinds), header[2:], varints(0, 8)),
		},
	} {
		for i, input := range inputs {
			if _, err := Decode(input); !errors.Is(err, ErrType) || !strings.Contains(err.Error(), want) {
				t.Errorf("input %d: error = %v, want ErrType with %q", i, err, want)
			}
		}
	}
	if _, err := Decode(make([]byte, MaxEncoded+1)); err == nil || !strings.Contains(err.Error(), "more than") {
		t.Errorf("oversized input: error = %v", err)
	}
}

// Whatever decodes must keep within the bounds that it declares.
func FuzzDecode(f *testing.F) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 60 {
		encoded, _ := datatypetest.New(r, 3, datatypetest.Options{MaxElements: 150}).Type.AppendBinary(nil)
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		typ, err := Decode(data)
		if err != nil {
			return
		}
		roundTrip(t, typ)
		lb, extent := typ.TrueExtent()
		if typ.Size() > 1<<16 || extent > 1<<16 {
			return
		}
		const guard = 128
		mem := make([]byte, extent+2*guard)
		want, size := slices.Clone(mem), 0
		for _, run := range runs(typ) {
			copy(want[guard : guard+extent : guard+extent][run.Offset-lb:][:run.Len], bytes.Repeat([]byte{1}, run.Len))
			size += run.Len
		}
		if size != typ.Size() {
			t.Fatalf("runs hold %d bytes, want %d", size, typ.Size())
		}
		b, ones := pack.Buffer{Mem: mem[guard : guard+extent], Base: -lb, Type: typ}, bytes.Repeat([]byte{1}, size)
		b.Unpack(ones, 0)
		for _, op := range []Op{Max, MaxLoc} {
			if op.Check(typ.Kind()) == nil {
				b.ReduceChunk(ones, 0, op, typ.Kind())
			}
		}
		if !bytes.Equal(mem, want) {
			t.Fatalf("%v wrote outside its runs", typ)
		}
	})
}
