package datatype_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	. "github.com/rma/rma/datatype"
	"github.com/rma/rma/datatype/datatypetest"
	"github.com/rma/rma/pack"
)

func TestMain(m *testing.M) { datatypetest.Main(m) }

// A summary is all that a type's methods say about its place in memory.
type summary struct{ size, lb, extent, trueLB, trueExtent int }

func summarize(t *Type) (s summary) {
	s.size = t.Size()
	s.lb, s.extent = t.Extent()
	s.trueLB, s.trueExtent = t.TrueExtent()
	return s
}

func runs(t *Type) []pack.Run {
	out := make([]pack.Run, t.Segments()+1)
	return out[:pack.Runs(t, 0, out)]
}

func TestAgainstDefinition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := datatypetest.Types(datatypetest.Options{}).Draw(t, "type")
		if err := s.Type.Err(); err != nil {
			t.Fatal(err)
		}
		offsets := s.Bytes()
		want, segments := summary{size: len(offsets), lb: s.LB, extent: s.Extent}, 0
		for i, offset := range offsets {
			if i == 0 || offset != offsets[i-1]+1 {
				segments++
			}
		}
		if len(offsets) > 0 {
			want.trueLB = slices.Min(offsets)
			want.trueExtent = slices.Max(offsets) + 1 - want.trueLB
			kind := s.Elements[0].Kind
			if slices.ContainsFunc(s.Elements, func(e datatypetest.Element) bool { return e.Kind != kind }) {
				kind = Mixed
			}
			if s.Type.Kind() != kind {
				t.Fatalf("Kind = %v, want %v", s.Type.Kind(), kind)
			}
		}
		if got := summarize(s.Type); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		if s.Type.Segments() != segments || s.Type.Dense() != (segments <= 1) {
			t.Fatalf("Segments = %d and Dense = %v, want %d segments", s.Type.Segments(), s.Type.Dense(), segments)
		}
		if got := s.Type.Overlaps(); got != s.Overlaps() {
			t.Fatalf("Overlaps = %v", got)
		}
	})
}

func TestSignatures(t *testing.T) {
	kinds := func(s *datatypetest.Sample) (kinds []Kind) {
		for _, e := range s.Elements {
			kinds = append(kinds, e.Kind)
		}
		return kinds
	}
	rapid.Check(t, func(t *rapid.T) {
		types := datatypetest.Types(datatypetest.Options{MaxElements: rapid.SampledFrom([]int{3, 200}).Draw(t, "max")})
		a, b, n := types.Draw(t, "a"), types.Draw(t, "b"), rapid.IntRange(0, 9).Draw(t, "n")
		if got, want := a.Type.Signature() == b.Type.Signature(), slices.Equal(kinds(a), kinds(b)); got != want {
			t.Fatalf("signatures equal = %v, want %v", got, want)
		}
		like := datatypetest.Matching(rand.New(rand.NewPCG(uint64(n), 0)), a)
		if a.Type.Signature() != like.Type.Signature() {
			t.Fatalf("signature differs from that of %v", like)
		}
		if got, ok := Vector(n, 2, 3, like.Type).Repeats(a.Type); !ok || got != 2*n*min(len(a.Elements), 1) {
			t.Fatalf("%d copies: Repeats = %d, %v", 2*n, got, ok)
		}
		count := len(a.Elements) / max(len(b.Elements), 1)
		if _, ok := a.Type.Repeats(b.Type); ok != slices.Equal(kinds(a), slices.Repeat(kinds(b), count)) {
			t.Fatalf("Repeats = %v", ok)
		}
	})
}

func TestSignatureKeepsOrder(t *testing.T) {
	pair := func(a, b *Type) *Type { return Struct([]int{1, 1}, []int{0, 8}, []*Type{a, b}) }
	if pair(Int64, Float64).Signature() == pair(Float64, Int64).Signature() {
		t.Error("int64, float64 matches float64, int64")
	}
	if _, ok := Contiguous(4, pair(Int64, Float64)).Repeats(pair(Float64, Int64)); ok {
		t.Error("Repeats ignores order")
	}
	if Byte.Signature() != Uint8.Signature() || Int.Signature() != Int64.Signature() || Int8.Signature() == Uint8.Signature() {
		t.Error("predefined types match wrongly")
	}
}

func TestEdgeCases(t *testing.T) {
	for name, c := range map[string]struct {
		typ  *Type
		want summary
		runs [][2]int
	}{
		"one element, displaced": {IndexedBlock(1, []int{1}, Int32), summary{4, 4, 4, 4, 4}, [][2]int{{4, 4}}},
		"overlapping copies":     {Contiguous(2, Resized(Contiguous(8, Int32), 0, 4)), summary{64, 0, 8, 0, 36}, [][2]int{{0, 32}, {4, 32}}},
		"two blocks and a gap":   {Vector(2, 20, 21, Float64), summary{320, 0, 328, 0, 328}, [][2]int{{0, 160}, {168, 160}}},
		"past 2^32":              {Vector(2, 1<<30, 1<<31, Int64), summary{1 << 34, 0, 3 << 33, 0, 3 << 33}, [][2]int{{0, 1 << 33}, {1 << 34, 1 << 33}}},
		"negative stride":        {Vector(2, 1, -2, Int32), summary{8, -8, 12, -8, 12}, [][2]int{{0, 4}, {-8, 4}}},
		"negative extent":        {Contiguous(2, Resized(Int32, 6, -9)), summary{8, -3, 0, -9, 13}, [][2]int{{0, 4}, {-9, 4}}},
		"padding":                {Struct([]int{1, 1}, []int{0, 8}, []*Type{Float64, Byte}), summary{9, 0, 16, 0, 9}, [][2]int{{0, 9}}},
		"explicit bounds win":    {Struct([]int{1, 1}, []int{0, 16}, []*Type{Resized(Int32, 0, 6), Int64}), summary{12, 0, 6, 0, 24}, [][2]int{{0, 4}, {16, 8}}},
		"empty block":            {Indexed([]int{0, 1}, []int{-5, 2}, Int16), summary{2, 4, 2, 4, 2}, [][2]int{{4, 2}}},
		"empty subarray":         {Subarray([]int{4, 4}, []int{0, 2}, []int{4, 1}, RowMajor, Int16), summary{extent: 32}, nil},
		"empty Indexed block":    {typ: Indexed([]int{0}, []int{7}, Int32)},
		"empty Contiguous":       {typ: Contiguous(0, Resized(Int32, 3, 9))},
		"empty Vector":           {typ: Vector(0, 3, 5, Int32)},
		"empty Hvector":          {typ: Hvector(3, 0, 5, Int32)},
		"empty Indexed":          {typ: Indexed(nil, nil, Int32)},
		"empty Hindexed":         {typ: Hindexed(nil, nil, Int32)},
		"empty IndexedBlock":     {typ: IndexedBlock(2, nil, Int32)},
		"empty HindexedBlock":    {typ: HindexedBlock(2, nil, Int32)},
		"empty Struct":           {typ: Struct(nil, nil, nil)},
	} {
		var got [][2]int
		for _, run := range runs(c.typ) {
			got = append(got, [2]int{run.Offset, run.Len})
		}
		if c.typ.Err() != nil || summarize(c.typ) != c.want || !slices.Equal(got, c.runs) {
			t.Errorf("%s: %v: %+v in runs %v, want %+v in %v", name, c.typ, summarize(c.typ), got, c.want, c.runs)
		}
	}
	if err := Sum.Check(Indexed(nil, nil, Float64).Kind()); err != nil {
		t.Errorf("an empty type lost its kind: %v", err)
	}
}

func TestBadArguments(t *testing.T) {
	one, huge := []int{1}, Contiguous(1<<57, Int64)
	darray := func(size, rank int, d Distribution, blockLen, grid int) *Type {
		return Darray(size, rank, []int{10}, []Distribution{d}, []int{blockLen}, []int{grid}, RowMajor, Int32)
	}
	deep := Vector(100, 1, 2, Byte)
	for i := range MaxDepth {
		deep = Struct([]int{1, 1}, []int{0, 1000 + 2*i}, []*Type{deep, Byte})
	}
	for want, types := range map[string][]*Type{
		"negative count -1":   {Contiguous(-1, Byte), Vector(-1, 1, 1, Byte), Resized(Hvector(2, 1, 1, Contiguous(-1, Byte)), 0, 1)},
		"negative":            {Vector(1, -1, 1, Byte), Indexed([]int{-1}, one, Byte), IndexedBlock(-1, nil, Byte), darray(1, 0, DistributeCyclic, -1, 1)},
		"nil element type":    {Contiguous(1, nil), Resized(nil, 0, 1), Struct(one, one, []*Type{nil}), Indexed(nil, nil, nil), Subarray(one, one, []int{0}, RowMajor, nil)},
		"nil *Type":           {nil},
		"1 block lengths":     {Indexed(one, nil, Byte), Struct(one, one, nil)},
		"do not fit":          {Subarray([]int{4}, []int{3}, []int{2}, RowMajor, Byte), Subarray(one, one, []int{math.MaxInt}, RowMajor, Byte), Subarray([]int{math.MinInt}, one, one, RowMajor, Byte)},
		"no dimensions":       {Subarray(nil, nil, nil, RowMajor, Byte)},
		"order 7":             {Subarray(one, one, []int{0}, 7, Byte)},
		"rank 2":              {darray(2, 2, DistributeBlock, 0, 2)},
		"does not hold 4":     {darray(4, 0, DistributeBlock, 0, 2), darray(4, 0, DistributeBlock, 0, 0)},
		"do not cover":        {darray(2, 0, DistributeBlock, 4, 2)},
		"is not distributed":  {darray(2, 0, DistributeNone, 0, 2)},
		"holds a pointer":     {Of[*int](), Of[string](), Of[[2][]byte](), Of[struct{ _ any }](), Fields[struct{ p *int }]()},
		`has no field "Nope"`: {Fields[Loc[int]]("Nope")},
		"is not a struct":     {Fields[int]()},
		"levels deep":         {deep},
		"exceeds 2^60": {
			Contiguous(2, huge), Contiguous(math.MaxInt, Int64), Vector(3, 1, math.MinInt, Int64), Hvector(1<<40, 1, 1<<40, Byte),
			Hvector(1<<40, 1, 0, Hvector(1<<40, 1, 0, Byte)), Indexed(one, []int{1 << 61}, Int64), Hindexed(one, []int{math.MaxInt}, Byte),
			HindexedBlock(1, make([]int, 16), huge), Resized(Byte, math.MaxInt, math.MaxInt), Resized(Byte, 1<<60, 1),
			Subarray([]int{1 << 32, 1 << 32}, []int{1, 1}, []int{0, 0}, RowMajor, Byte),
		},
	} {
		for i, typ := range types {
			if err := typ.Err(); !errors.Is(err, ErrType) || !strings.Contains(err.Error(), want) {
				t.Errorf("case %d: Err = %v, want ErrType with %q", i, err, want)
			}
		}
	}
}

// Equal IDs mean equal normal forms, and so equal speed.
func TestNormalForm(t *testing.T) {
	var cells, ones, rows []int
	for i := range 6 {
		for j := range 5 {
			rows = append(rows, 100*i+10*j)
			for k := range 3 {
				cells, ones = append(cells, 100*i+10*j+k), append(ones, 1)
			}
		}
	}
	id := func(t *Type) ID { return Resized(t, 0, 1).ID() }
	want := Subarray([]int{6, 10, 10}, []int{6, 5, 3}, []int{0, 0, 0}, RowMajor, Float64)
	for _, typ := range []*Type{
		Subarray([]int{10, 10, 6}, []int{3, 5, 6}, []int{0, 0, 0}, ColumnMajor, Float64),
		Hvector(6, 1, 800, Vector(5, 3, 10, Float64)),
		Hvector(2, 3, 2400, Resized(Hvector(5, 1, 80, Of[[3]float64]()), 0, 800)),
		Indexed(ones, cells, Float64),
		IndexedBlock(3, rows, Float64),
		Struct([]int{2, 4}, []int{0, 1600}, slices.Repeat([]*Type{Resized(Vector(5, 3, 10, Float64), 0, 800)}, 2)),
		Darray(8, 0, []int{6, 10, 10}, []Distribution{DistributeNone, DistributeBlock, DistributeBlock}, []int{0, 0, 0}, []int{1, 2, 4}, RowMajor, Float64),
	} {
		if id(typ) != id(want) {
			t.Errorf("%v, want %v", typ, want)
		}
	}
	if id(want) == id(Hvector(6, 1, 808, Vector(5, 3, 10, Float64))) {
		t.Error("different layouts have one ID")
	}
}

func TestRegularLayoutsStaySmall(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	n := []int{1 << 18, 1 << 18, 1 << 18}
	for _, typ := range []*Type{
		Subarray(n, []int{1 << 17, 1 << 17, 1 << 17}, []int{1, 2, 3}, RowMajor, Of[Loc[float64]]()),
		Darray(27, 13, n, slices.Repeat([]Distribution{DistributeCyclic}, 3), []int{7, 5, 3}, []int{3, 3, 3}, ColumnMajor, Int32),
		Hvector(1<<20, 1, 8, Vector(1<<20, 1, 1<<20, Float64)),
	} {
		if b, err := typ.AppendBinary(nil); err != nil || len(b) > 300 || typ.Overlaps() {
			t.Errorf("%v: %d bytes encoded, error %v, Overlaps %v", typ, len(b), err, typ.Overlaps())
		}
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 1<<20 {
		t.Errorf("allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}

func TestOf(t *testing.T) {
	type celsius float64
	type best Loc[celsius]
	type Inner struct {
		Flag bool
		N    int16
	}
	type record struct {
		Tag byte
		Inner
		_   int32
		Pos [2]celsius
		End int8
	}
	for _, c := range []struct {
		typ  *Type
		kind Kind
		want summary
	}{
		{Of[celsius](), KindFloat64, summary{8, 0, 8, 0, 8}},
		{Of[[2][3]uint](), KindUint64, summary{48, 0, 48, 0, 48}},
		{Of[struct{}](), Mixed, summary{}},
		{Of[best](), KindLocFloat64, summary{12, 0, 16, 0, 12}},
		{Of[[2]Loc[int8]](), KindLocInt8, summary{10, 0, 16, 0, 16}},
		{Of[Loc[bool]](), Mixed, summary{5, 0, 8, 0, 8}},
		{Of[record](), Mixed, summary{21, 0, 40, 0, 33}},
		{Fields[record]("Pos"), KindFloat64, summary{16, 0, 40, 16, 16}},
		{Fields[record]("N"), KindInt16, summary{2, 0, 40, 4, 2}},
		// Unlike Resized, Of does not override its neighbours' bounds.
		{Struct([]int{1, 1}, []int{0, 40}, []*Type{Of[record](), Int8}), Mixed, summary{22, 0, 48, 0, 41}},
	} {
		if c.typ.Err() != nil || c.typ.Kind() != c.kind || summarize(c.typ) != c.want {
			t.Errorf("%v: %+v, want %v %+v", c.typ, summarize(c.typ), c.kind, c.want)
		}
	}
	if allocs := testing.AllocsPerRun(10, func() { Contiguous(0, Byte).Repeats(Of[record]()) }); allocs > 1 {
		t.Errorf("%v allocations", allocs)
	}
}

func TestOpCheck(t *testing.T) {
	const integers = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
	const reals = integers + " float32 float64"
	pairs := "Loc[" + strings.ReplaceAll(reals, " ", "] Loc[") + "]"
	want := map[Op]string{}
	for kinds, ops := range map[string][]Op{
		reals + " complex64 complex128": {Sum, Prod},
		reals:                           {Max, Min},
		pairs:                           {MaxLoc, MinLoc},
		"bool " + integers:              {LAnd, LOr, LXor},
		integers:                        {BAnd, BOr, BXor},
		"mixed bool " + reals + " complex64 complex128 " + pairs: {Replace, NoOp},
	} {
		for _, op := range ops {
			want[op] = kinds
		}
	}
	for op := range 256 {
		var got []string
		for k := range 256 {
			if err := Op(op).Check(Kind(k)); err == nil {
				got = append(got, Kind(k).String())
			} else if !errors.Is(err, ErrOp) {
				t.Fatalf("error %v is not ErrOp", err)
			}
		}
		if strings.Join(got, " ") != want[Op(op)] {
			t.Errorf("%v is defined on %v, want %v", Op(op), got, want[Op(op)])
		}
	}
}

var sink *Type

func BenchmarkSubarray2D(b *testing.B) {
	for b.Loop() {
		sink = Subarray([]int{1000, 1000}, []int{64, 64}, []int{3, 5}, RowMajor, Float64)
	}
}

func BenchmarkIndexedBlock(b *testing.B) {
	disps := rand.New(rand.NewPCG(1, 2)).Perm(2048)
	for b.Loop() {
		sink = IndexedBlock(1, disps, Float64)
	}
}

func BenchmarkOf(b *testing.B) {
	for b.Loop() {
		sink = Of[Loc[float64]]()
	}
}

func BenchmarkRepeats(b *testing.B) {
	column := Vector(16, 1, 100, Float64)
	for b.Loop() {
		column.Repeats(Float64)
	}
}
