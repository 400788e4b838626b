package datatypetest

import (
	"cmp"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/rma/rma/datatype"
)

// Options restrict the types that are drawn. The zero value allows any.
type Options struct {
	Kind        datatype.Kind // of every element, unless Mixed
	Disjoint    bool          // no byte is named twice, so the type may be written to
	NonNegative bool          // no element lies before the origin
	MaxElements int           // 400 if 0
	// Portable keeps to types on whose bounds MPI libraries agree: aligned,
	// with no empty part, no negative extent and no Loc, and no Struct that
	// has a field with explicit bounds.
	Portable bool
}

// Types returns a generator of nested types that use every constructor.
func Types(o Options) *rapid.Generator[*Sample] {
	return rapid.Custom(func(t *rapid.T) *Sample {
		depth := rapid.IntRange(1, 4).Draw(t, "depth")
		return New(rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), depth, o)
	})
}

// Main is a TestMain for property tests: it gives them a fixed seed and 500
// checks each, unless the -rapid.seed and -rapid.checks flags say otherwise.
func Main(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500")); err != nil {
		panic(err)
	}
	m.Run()
}

// New draws a type of at most depth nested constructors from r. The ranks of a
// job draw the same type from the same seed.
func New(r *rand.Rand, depth int, o Options) *Sample {
	o.MaxElements = cmp.Or(o.MaxElements, 400)
	return drawer{r, o}.draw(depth)
}

// Matching draws a type with the signature of s and, as a rule, another
// layout. It is disjoint, and has no element before its origin.
func Matching(r *rand.Rand, s *Sample) *Sample {
	d := drawer{Rand: r}
	n := len(s.Elements)
	if n > 0 && !slices.ContainsFunc(s.Elements, func(e Element) bool { return e.Kind != s.Elements[0].Kind }) && d.IntN(4) > 0 {
		result := Basic(s.Elements[0].Kind)
		for n > 1 {
			count := d.divisor(n)
			n /= count
			blockLen := d.divisor(n)
			if d.IntN(2) == 0 {
				blockLen = 1
			}
			n /= blockLen
			result = vector("Vector", count, blockLen, blockLen+d.IntN(3), result)
		}
		return result
	}
	lens, disps, types, at := make([]int, n), make([]int, n), make([]*Sample, n), 0
	for i, e := range s.Elements {
		at += d.IntN(4) / 3 * d.IntN(20)
		lens[i], disps[i], types[i] = 1, at, Basic(e.Kind)
		at += types[i].Extent
	}
	return structOf(lens, disps, types)
}

type drawer struct {
	*rand.Rand
	Options
}

// divisor returns a divisor of n, above 1 if there is one.
func (d drawer) divisor(n int) int {
	if n == 1 {
		return 1
	}
	k := 2 + d.IntN(n-1)
	for n%k != 0 {
		k++
	}
	return k
}

func (d drawer) draw(depth int) *Sample {
	if depth == 0 {
		kinds := datatype.NumKinds
		if d.Portable {
			kinds = int(datatype.KindLocInt8)
		}
		return Basic(cmp.Or(d.Kind, datatype.Kind(1+d.IntN(kinds-1))))
	}
	elem := d.draw(depth - 1)
	for range 20 {
		if s := d.wrap(elem, depth); d.accepts(s) {
			return s
		}
	}
	return elem
}

func (d drawer) accepts(s *Sample) bool {
	if len(s.Elements) > d.MaxElements || d.Portable && (len(s.Elements) == 0 || s.Call.Name == "Struct" && s.marked) {
		return false
	}
	lo, hi := s.Span()
	return hi-lo <= 1<<20 && (lo == 0 || !d.NonNegative) && (!d.Disjoint || !s.Overlaps())
}

// count returns a count that is mostly small, and seldom 0.
func (d drawer) count(elem *Sample) int {
	switch roll := d.IntN(32); {
	case roll == 0 && !d.Portable:
		return 0
	case roll < 8:
		return 1 + d.IntN(max(d.MaxElements/max(len(elem.Elements), 1)/4, 1))
	}
	return 1 + d.IntN(4)
}

// step returns the distance from a block of the given length to the next: as a
// rule it leaves a gap, but it may touch, overlap or go backwards.
func (d drawer) step(length, unit int) int {
	switch d.IntN(12) {
	case 0:
		return d.IntN(5) * unit
	case 1:
		return -length - d.IntN(3)*unit
	case 2:
		return length + d.IntN(40)*unit
	}
	return length + d.IntN(4)*unit
}

func (d drawer) byteUnit() int {
	if d.Portable {
		return 16
	}
	return 1 << d.IntN(4)
}

// displace lays out blocks of the given lengths one step after another.
func (d drawer) displace(lengths []int, unit int) []int {
	disps, at := make([]int, len(lengths)), (d.IntN(6)-1)*unit
	for i, length := range lengths {
		disps[i] = at
		at += d.step(roundUp(length, unit), unit)
	}
	if d.IntN(4) == 0 && len(disps) > 0 && slices.Min(lengths) == slices.Max(lengths) {
		d.Shuffle(len(disps), func(i, j int) { disps[i], disps[j] = disps[j], disps[i] })
	}
	return disps
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

func (d drawer) wrap(elem *Sample, depth int) *Sample {
	count, blockLen, unit := d.count(elem), d.count(elem), d.byteUnit()
	if count > 4 && blockLen > 4 || d.IntN(3) == 0 {
		blockLen = 1
	}
	switch choice := d.IntN(13); choice {
	case 0:
		return compose(datatype.Contiguous(count, elem.Type), Call{"Contiguous", [][]int{{count}}, []*Sample{elem}}, elem.block(count, 0))
	case 1, 2:
		return vector("Vector", count, blockLen, d.step(blockLen, 1), elem)
	case 3:
		return vector("Hvector", count, blockLen, d.step(roundUp(blockLen*elem.Extent, unit), unit), elem)
	case 4, 5, 6, 7:
		return d.indexed(count, blockLen, choice&1 != 0, choice&2 != 0, elem)
	case 8, 9:
		n := min(count, 5)
		lens, lengths, types := make([]int, n), make([]int, n), make([]*Sample, n)
		for i := range types {
			if types[i] = elem; i > 0 {
				types[i] = d.draw(d.IntN(min(depth, 3)))
			}
			lens[i] = min(d.count(types[i]), 3)
			lengths[i] = lens[i] * types[i].Extent
		}
		return structOf(lens, d.displace(lengths, unit), types)
	case 10:
		lb, extent := (d.IntN(4)-1)*unit, d.step(roundUp(elem.Extent, unit), unit)
		if d.IntN(3) == 0 && len(elem.Elements) > 0 { // copies interleave, as in a transpose
			extent = roundUp(Basic(elem.Elements[0].Kind).Extent, unit)
		}
		if d.Portable {
			extent = max(extent, unit)
		}
		call := Call{"Resized", [][]int{{lb}, {extent}}, []*Sample{elem}}
		return compose(datatype.Resized(elem.Type, lb, extent), call, elem.block(1, 0)).resize(lb, extent)
	case 11:
		return d.subarray(elem)
	}
	return d.darray(elem)
}

func vector(name string, count, blockLen, stride int, elem *Sample) *Sample {
	build, unit := datatype.Hvector, 1
	if name == "Vector" {
		build, unit = datatype.Vector, elem.Extent
	}
	var copies []placement
	for i := range count {
		copies = append(copies, elem.block(blockLen, i*stride*unit)...)
	}
	return compose(build(count, blockLen, stride, elem.Type), Call{name, [][]int{{count}, {blockLen}, {stride}}, []*Sample{elem}}, copies)
}

func (d drawer) indexed(count, blockLen int, inBytes, equalBlocks bool, elem *Sample) *Sample {
	lens, lengths := make([]int, count), make([]int, count)
	unit, scale := 1, elem.Extent
	if inBytes {
		unit, scale = d.byteUnit(), 1
	}
	for i := range lens {
		if lens[i] = blockLen; !equalBlocks {
			lens[i] = min(d.count(elem), 20)
		}
		if lengths[i] = lens[i]; inBytes {
			lengths[i] *= elem.Extent
		}
	}
	disps := d.displace(lengths, unit)
	var copies []placement
	for i, disp := range disps {
		copies = append(copies, elem.block(lens[i], disp*scale)...)
	}
	call := Call{Args: [][]int{lens, disps}, Types: []*Sample{elem}}
	if equalBlocks {
		call.Args[0] = []int{blockLen}
	}
	var t *datatype.Type
	switch {
	case inBytes && equalBlocks:
		call.Name, t = "HindexedBlock", datatype.HindexedBlock(blockLen, disps, elem.Type)
	case inBytes:
		call.Name, t = "Hindexed", datatype.Hindexed(lens, disps, elem.Type)
	case equalBlocks:
		call.Name, t = "IndexedBlock", datatype.IndexedBlock(blockLen, disps, elem.Type)
	default:
		call.Name, t = "Indexed", datatype.Indexed(lens, disps, elem.Type)
	}
	return compose(t, call, copies)
}

func structOf(lens, disps []int, fields []*Sample) *Sample {
	var copies []placement
	types := make([]*datatype.Type, len(fields))
	for i, field := range fields {
		copies, types[i] = append(copies, field.block(lens[i], disps[i])...), field.Type
	}
	return compose(datatype.Struct(lens, disps, types), Call{"Struct", [][]int{lens, disps}, fields}, copies)
}

func (d drawer) subarray(elem *Sample) *Sample {
	n, order := 1+d.IntN(3), datatype.Order(d.IntN(2))
	sizes, subsizes, starts := make([]int, n), make([]int, n), make([]int, n)
	for i := range sizes {
		subsizes[i], starts[i] = min(d.count(elem), 60/n/n), d.IntN(3)
		sizes[i] = starts[i] + subsizes[i] + d.IntN(3)
	}
	call := Call{"Subarray", [][]int{sizes, subsizes, starts, {int(order)}}, []*Sample{elem}}
	return array(datatype.Subarray(sizes, subsizes, starts, order, elem.Type), call, sizes, order, func(dim, i int) bool {
		return starts[dim] <= i && i < starts[dim]+subsizes[dim]
	})
}

func (d drawer) darray(elem *Sample) *Sample {
	n, order := 1+d.IntN(3), datatype.Order(d.IntN(2))
	sizes, codes, blockLens, grid, coords := make([]int, n), make([]int, n), make([]int, n), make([]int, n), make([]int, n)
	distribs, dealt := make([]datatype.Distribution, n), make([]int, n)
	size, rank := 1, 0
	for i := range sizes {
		sizes[i], codes[i], grid[i] = 1+d.IntN(24/n), d.IntN(3), 1+d.IntN(3)
		switch distribs[i] = datatype.Distribution(codes[i]); distribs[i] {
		case datatype.DistributeNone:
			grid[i], dealt[i] = 1, sizes[i]
		case datatype.DistributeBlock:
			dealt[i] = (sizes[i] + grid[i] - 1) / grid[i]
		default:
			dealt[i] = 1
		}
		if distribs[i] != datatype.DistributeNone && d.IntN(2) == 0 {
			dealt[i] += d.IntN(4)
			blockLens[i] = dealt[i]
		}
		coords[i] = d.IntN(grid[i])
		size, rank = size*grid[i], rank*grid[i]+coords[i]
	}
	call := Call{"Darray", [][]int{{size}, {rank}, sizes, codes, blockLens, grid, {int(order)}}, []*Sample{elem}}
	return array(datatype.Darray(size, rank, sizes, distribs, blockLens, grid, order, elem.Type), call, sizes, order, func(dim, i int) bool {
		return i/dealt[dim]%grid[dim] == coords[dim]
	})
}

// array visits every cell of an array, and keeps those whose indices are all owned.
func array(t *datatype.Type, call Call, sizes []int, order datatype.Order, owned func(dim, i int) bool) *Sample {
	elem, cells := call.Types[0], 1
	for _, size := range sizes {
		cells *= size
	}
	var copies []placement
	for cell := range cells {
		keep, rest := true, cell
		for dim := range sizes {
			if order == datatype.RowMajor {
				dim = len(sizes) - 1 - dim
			}
			keep, rest = keep && owned(dim, rest%sizes[dim]), rest/sizes[dim]
		}
		if keep {
			copies = append(copies, placement{elem, cell * elem.Extent})
		}
	}
	return compose(t, call, copies).resize(0, cells*elem.Extent)
}
