package pack_test

import (
	"fmt"
	"math"
	"testing"
	"time"
	"unsafe"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/pack"
)

// touched returns n elements whose pages are all mapped.
func touched[T any](n int) []T {
	s := make([]T, n)
	clear(bytesOf(s))
	return s
}

func bytesOf[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&s[0])), len(s)*int(unsafe.Sizeof(s[0])))
}

// race times ours and a rival in alternate batches, and reports the best batch
// of each, so that their ratio holds on a busy machine.
func race(b *testing.B, name string, size int, ours, rival func(rounds int)) {
	b.Run(name, func(b *testing.B) {
		rounds := min(max((2<<20)/size, 1), 4096)
		best := [2]float64{math.Inf(1), math.Inf(1)}
		for b.Loop() {
			for i, f := range []func(int){ours, rival} {
				f(1)
				start := time.Now()
				f(rounds)
				best[i] = min(best[i], float64(time.Since(start))/float64(rounds))
			}
		}
		b.ReportMetric(best[0], "ns/op")
		b.ReportMetric(best[1], "rival-ns/op")
		b.ReportMetric(best[1]/best[0], "speedup")
	})
}

func repeat(f func()) func(int) {
	return func(rounds int) {
		for range rounds {
			f()
		}
	}
}

// A shape is a layout in an array of T, and the loops that a careful
// programmer would write for it.
type shape[T any] struct {
	typ          *datatype.Type
	pack, unpack func(array, packed []T)
	copy, add    func(dst, src []T)
}

func (s shape[T]) run(b *testing.B, name string) {
	var elem T
	lb, extent := s.typ.TrueExtent()
	n, size, k := (lb+extent)/int(unsafe.Sizeof(elem))+1, s.typ.Size(), s.typ.Kind()
	to, from, packed := touched[T](n), touched[T](n), touched[T](size/int(unsafe.Sizeof(elem)))
	dst, src, chunk := pack.Buffer{Mem: bytesOf(to), Type: s.typ}, pack.Buffer{Mem: bytesOf(from), Type: s.typ}, bytesOf(packed)
	race(b, name+"/pack", size, repeat(func() { src.Pack(chunk, 0) }), repeat(func() { s.pack(from, packed) }))
	race(b, name+"/unpack", size, repeat(func() { dst.Unpack(chunk, 0) }), repeat(func() { s.unpack(to, packed) }))
	if s.copy != nil {
		race(b, name+"/copy", size, repeat(func() { dst.CopyFrom(src, 0, size) }), repeat(func() { s.copy(to, from) }))
	}
	if s.add != nil {
		race(b, name+"/add", size, repeat(func() { dst.ReduceFrom(src, 0, size, datatype.Sum, k) }), repeat(func() { s.add(to, from) }))
	}
}

type float interface{ float32 | float64 }

// points is planes of count single elements.
func points[T float](planes, planeStride, count, stride int) shape[T] {
	elem := datatype.Of[T]()
	return shape[T]{
		datatype.Hvector(planes, 1, planeStride*elem.Size(), datatype.Vector(count, 1, stride, elem)),
		func(array, packed []T) {
			for p := range planes {
				plane, out := array[p*planeStride:], packed[p*count:][:count]
				for i := range out {
					out[i] = plane[i*stride]
				}
			}
		},
		func(array, packed []T) {
			for p := range planes {
				plane := array[p*planeStride:]
				for i, v := range packed[p*count:][:count] {
					plane[i*stride] = v
				}
			}
		},
		func(dst, src []T) {
			for p := range planes {
				for i := p * planeStride; i < p*planeStride+count*stride; i += stride {
					dst[i] = src[i]
				}
			}
		},
		func(dst, src []T) {
			for p := range planes {
				for i := p * planeStride; i < p*planeStride+count*stride; i += stride {
					dst[i] += src[i]
				}
			}
		},
	}
}

// box is a block of rows in an array, as in a halo.
type box struct{ first, planes, planeStride, rows, rowStride, width int }

// halo is some boxes, one after another.
func halo[T float](boxes ...box) shape[T] {
	elem := datatype.Of[T]()
	var lens, disps []int
	var types []*datatype.Type
	for _, b := range boxes {
		plane := datatype.Vector(b.rows, b.width, b.rowStride, elem)
		lens, disps = append(lens, 1), append(disps, b.first*elem.Size())
		types = append(types, datatype.Hvector(b.planes, 1, b.planeStride*elem.Size(), plane))
	}
	each := func(b box, row func(at int)) {
		for p := range b.planes {
			for r := range b.rows {
				row(b.first + p*b.planeStride + r*b.rowStride)
			}
		}
	}
	return shape[T]{
		datatype.Struct(lens, disps, types),
		func(array, packed []T) {
			for _, b := range boxes {
				each(b, func(at int) { packed = packed[copy(packed, array[at:at+b.width]):] })
			}
		},
		func(array, packed []T) {
			for _, b := range boxes {
				each(b, func(at int) { packed = packed[copy(array[at:at+b.width], packed):] })
			}
		},
		func(dst, src []T) {
			for _, b := range boxes {
				each(b, func(at int) { copy(dst[at:at+b.width], src[at:]) })
			}
		},
		func(dst, src []T) {
			for _, b := range boxes {
				each(b, func(at int) {
					for i, v := range src[at : at+b.width] {
						dst[at+i] += v
					}
				})
			}
		},
	}
}

// scattered returns n rising indices with irregular gaps.
func scattered(n int) []int {
	indices := make([]int, n)
	for i := 1; i < n; i++ {
		indices[i] = indices[i-1] + 1 + int(uint32(i-1)*2654435761>>29)
	}
	return indices
}

// picked is the listed elements of an array.
func picked[T any](indices []int, add func(dst, src []T)) shape[T] {
	return shape[T]{
		datatype.IndexedBlock(1, indices, datatype.Of[T]()),
		func(array, packed []T) {
			for i, at := range indices {
				packed[i] = array[at]
			}
		},
		func(array, packed []T) {
			for i, at := range indices {
				array[at] = packed[i]
			}
		},
		func(dst, src []T) {
			for _, at := range indices {
				dst[at] = src[at]
			}
		},
		add,
	}
}

type xyz[T float] struct{ x, y, z T }

func triples[T float](indices []int) shape[xyz[T]] {
	return picked(indices, func(dst, src []xyz[T]) {
		for _, at := range indices {
			d, s := &dst[at], &src[at]
			d.x, d.y, d.z = d.x+s.x, d.y+s.y, d.z+s.z
		}
	})
}

// lammps is the listed atoms' positions, and then five more properties of
// each, from arrays that lie one after another.
func lammps(indices []int) shape[float64] {
	n := indices[len(indices)-1] + 1
	positions := datatype.IndexedBlock(1, indices, datatype.Of[[3]float64]())
	properties := datatype.Hvector(5, 1, 8*n, datatype.IndexedBlock(1, indices, datatype.Float64))
	return shape[float64]{
		typ: datatype.Struct([]int{1, 1}, []int{0, 24 * n}, []*datatype.Type{positions, properties}),
		pack: func(array, packed []float64) {
			for i, at := range indices {
				out, in := packed[3*i:][:3], array[3*at:][:3]
				out[0], out[1], out[2] = in[0], in[1], in[2]
			}
			for p := 3; p < 8; p++ {
				out, in := packed[p*len(indices):][:len(indices)], array[p*n:]
				for i, at := range indices {
					out[i] = in[at]
				}
			}
		},
		unpack: func(array, packed []float64) {
			for i, at := range indices {
				in, out := packed[3*i:][:3], array[3*at:][:3]
				out[0], out[1], out[2] = in[0], in[1], in[2]
			}
			for p := 3; p < 8; p++ {
				in, out := packed[p*len(indices):][:len(indices)], array[p*n:]
				for i, at := range indices {
					out[at] = in[i]
				}
			}
		},
	}
}

// transposed is a square matrix read by columns. The loops work in tiles.
func transposed[T any](n int) shape[T] {
	const tile = 16
	elem := datatype.Of[T]()
	turn := func(dst, src []T) {
		for top := 0; top < n; top += tile {
			for left := 0; left < n; left += tile {
				for i := top; i < top+tile; i++ {
					row := dst[i*n+left:][:tile]
					for j := range row {
						row[j] = src[(left+j)*n+i]
					}
				}
			}
		}
	}
	return shape[T]{
		typ:  datatype.Hvector(n, 1, elem.Size(), datatype.Vector(n, 1, n, elem)),
		pack: func(array, packed []T) { turn(packed, array) }, unpack: turn,
	}
}

// fields is words [0, 6) and one more from each record of the given length.
func fields(count, length, last int) shape[uint32] {
	move := func(dst, src []uint32, dstLength, srcLength, dstLast, srcLast int) {
		for i := range count {
			d, s := dst[i*dstLength:], src[i*srcLength:]
			*(*[4]uint32)(d), *(*[2]uint32)(d[4:]), d[dstLast] = [4]uint32(s), [2]uint32(s[4:]), s[srcLast]
		}
	}
	record := datatype.Struct([]int{3, 1}, []int{0, 4 * last}, []*datatype.Type{datatype.Float64, datatype.Int32})
	return shape[uint32]{
		typ:    datatype.Contiguous(count, datatype.Resized(record, 0, 4*length)),
		pack:   func(array, packed []uint32) { move(packed, array, 7, length, 6, last) },
		unpack: func(array, packed []uint32) { move(array, packed, length, 7, last, 6) },
		copy:   func(dst, src []uint32) { move(dst, src, length, length, last, last) },
	}
}

// ragged is blocks of 1 to 8 elements.
func ragged(count int) shape[float64] {
	disps, lens := scattered(count+1), make([]int, count)
	for i := range lens {
		lens[i], disps[i] = disps[i+1]-disps[i], disps[i]+i
	}
	return shape[float64]{
		datatype.Indexed(lens, disps[:count], datatype.Float64),
		func(array, packed []float64) {
			for i, n := range lens {
				packed = packed[copy(packed, array[disps[i]:][:n]):]
			}
		},
		func(array, packed []float64) {
			for i, n := range lens {
				packed = packed[copy(array[disps[i]:][:n], packed):]
			}
		},
		func(dst, src []float64) {
			for i, n := range lens {
				copy(dst[disps[i]:][:n], src[disps[i]:])
			}
		},
		func(dst, src []float64) {
			for i, n := range lens {
				for at := disps[i]; at < disps[i]+n; at++ {
					dst[at] += src[at]
				}
			}
		},
	}
}

// BenchmarkDDT has the access patterns of the DDTBench applications. The rival
// is a hand-written loop.
func BenchmarkDDT(b *testing.B) {
	const nx, nz, ny, field = 46, 36, 46, 46 * 36 * 46
	wrf := func(width, planes int) shape[float32] {
		surface, volume := box{0, 1, 0, planes, nx, width}, box{0, planes, nx * nz, nz - 1, nx, width}
		boxes := []box{surface, surface, volume, volume, volume}
		for i := range boxes {
			boxes[i].first = i*field + 3
		}
		return halo[float32](boxes...)
	}
	wrf(3, ny-6).run(b, "WRF_x")
	wrf(nx-6, 3).run(b, "WRF_y")
	halo[float32](box{0, 2, 1 << 16, 8, 6 * 1024, 6 * 32}).run(b, "MILC_su3_zd")
	halo[float64](box{0, 1, 0, 1, 0, 5 * 102}).run(b, "NAS_LU_x")
	halo[float64](box{0, 1, 0, 102, 5 * 106, 5}).run(b, "NAS_LU_y")
	points[float64](64, 66*66, 64, 66).run(b, "NAS_MG_x")
	halo[float64](box{1, 1, 0, 64, 66 * 66, 64}).run(b, "NAS_MG_y")
	halo[float64](box{1, 1, 0, 64, 66, 64}).run(b, "NAS_MG_z")
	lammps(scattered(2048)).run(b, "LAMMPS_full")
	triples[float64](scattered(2048)).run(b, "LAMMPS_atomic")
	picked[float32](scattered(3000), nil).run(b, "SPECFEM3D_oc")
	triples[float32](scattered(3000)).run(b, "SPECFEM3D_cm")
	transposed[complex128](256).run(b, "FFT")
}

// BenchmarkLayouts has other common layouts, beside hand-written loops.
func BenchmarkLayouts(b *testing.B) {
	points[float64](1, 0, 16, 100).run(b, "short_column")
	points[float64](1, 0, 2048, 100).run(b, "column")
	halo[float64](box{0, 1, 0, 64, 1000, 64}).run(b, "patch")
	halo[float64](box{0, 1, 0, 8, 10000, 8192}).run(b, "slabs")
	fields(2048, 16, 12).run(b, "particles")
	fields(2048, 40, 30).run(b, "wide_records")
	ragged(2048).run(b, "ragged")
	transposed[float32](512).run(b, "transpose32")
	transposed[float64](400).run(b, "transpose64")
}

// BenchmarkApply sums float64s, beside a plain loop.
func BenchmarkApply(b *testing.B) {
	for _, n := range []int{1, 4, 64, 1 << 10, 8 << 10, 128 << 10} {
		to, from, saved := touched[float64](n), touched[float64](n), touched[float64](n)
		dst, src, old := bytesOf(to), bytesOf(from), bytesOf(saved)
		race(b, fmt.Sprint("Apply/", 8*n), 8*n, func(rounds int) {
			for range rounds {
				pack.Apply(dst, src, datatype.Sum, datatype.KindFloat64)
			}
		}, repeat(func() {
			for i, v := range from {
				to[i] += v
			}
		}))
		race(b, fmt.Sprint("FetchApply/", 8*n), 8*n, func(rounds int) {
			for range rounds {
				pack.FetchApply(old, dst, src, datatype.Sum, datatype.KindFloat64)
			}
		}, repeat(func() {
			for i, v := range from {
				saved[i], to[i] = to[i], to[i]+v
			}
		}))
	}
}
