package bench

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/window"
)

// DDT times the access patterns of the DDTBench applications through Put, beside a
// hand-written loop that stores into the same window. It needs two ranks that share memory.
func DDT(c *comm.Comm, out io.Writer, t Timer) error {
	if err := needTwo(c); err != nil {
		return err
	}
	if way := c.Transport(1 - c.Rank()); way != "shm" {
		return fmt.Errorf("the hand-written loops need shared memory, and these ranks use %s", way)
	}
	p := newPrinter(c, out)
	p.printf("# ns for a transfer and a flush, on a mapped window. A speedup above 1 is Put ahead.\n")
	p.printf("%-16s%10s%10s%12s%12s%9s\n", "shape", "bytes", "segments", "put", "loop", "speedup")
	for _, s := range ddtShapes() {
		ns, err := s.time(c, t)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		p.printf("%-16s%10d%10d%12.1f%12.1f%9.2f\n", s.name, s.typ.Size(), s.typ.Segments(), ns[0], ns[1], ns[1]/ns[0])
	}
	return p.err
}

// A shape is a target's layout. time returns the nanoseconds of Put and of the loop.
type shape struct {
	name string
	typ  *datatype.Type
	time func(c *comm.Comm, t Timer) ([]float64, error)
}

func newShape[T any](name string, from, to *datatype.Type, byHand func(dst, src []T)) shape {
	return shape{name, to, func(c *comm.Comm, t Timer) ([]float64, error) {
		lb, extent := to.TrueExtent()
		n := (lb + extent) / sizeOf[T]()
		win, err := window.AllocateShared[T](c, n, window.Noncontiguous())
		if err != nil {
			return nil, err
		}
		dst, err := win.SharedQuery(target)
		if err := cmp.Or(err, win.LockAll()); err != nil {
			return nil, err
		}
		src, want := touched[T](n), touched[T](n)
		newPattern[byte](origin, false, 1).fill(asBytes(src))
		byHand(want, src)
		attrs := []window.Attr{window.OriginType(from), window.TargetType(to)}
		byPut := onOrigin(c, repeat(func() error {
			if err := win.Put(src, target, 0, attrs...); err != nil {
				return err
			}
			return win.Flush(target)
		}))
		byLoop := onOrigin(c, repeat(func() error { byHand(dst, src); return win.Flush(target) }))
		if _, err := batch(c, byPut, 1); err != nil {
			return nil, err
		}
		if !bytes.Equal(asBytes(dst), asBytes(want)) {
			return nil, errors.New("wrong data: Put and the loop disagree")
		}
		times, err := t.measure(c, 1, byPut, byLoop)
		if err != nil {
			return nil, err
		}
		return times, sequence(win.UnlockAll, win.Free)()
	}}
}

func ddtShapes() []shape {
	const nx, nz, ny, halo = 46, 36, 46, 3
	// WRF exchanges a halo of two surface fields and three volume fields.
	wrf := func(name string, width, planes int) shape {
		surface, volume := box{0, 1, 0, planes, nx, width}, box{0, planes, nx * nz, nz - 1, nx, width}
		fields := []box{surface, surface, volume, volume, volume}
		for i := range fields {
			fields[i].first = i*nx*nz*ny + halo
		}
		return boxes[float32](name, fields...)
	}
	atoms, nodes := irregular(2048), irregular(3000)
	shapes := []shape{wrf("WRF_x", halo, ny-2*halo), wrf("WRF_y", nx-2*halo, halo)}
	// The lattices of MILC and the grids of NAS are DDTBench's own, but for its largest of MG.
	for _, n := range [][4]int{{8, 8, 8, 8}, {8, 8, 8, 16}, {8, 16, 16, 16}, {16, 16, 16, 16}} {
		row := 6 * n[0] * n[1] / 2
		shapes = append(shapes, boxes[float32]("MILC_su3_zd", box{0, 2, row * n[2] * n[3], n[3], row * n[2], row}))
	}
	grids := []int{12, 33, 64, 102, 162, 408, 1020}
	for _, n := range grids {
		shapes = append(shapes, boxes[float64]("NAS_LU_x", box{0, 1, 0, 1, 0, 5 * n}))
	}
	for _, n := range grids {
		shapes = append(shapes, spaced[[5]float64]("NAS_LU_y", n, n+2))
	}
	for _, n := range [][3]int{{34, 18, 18}, {130, 66, 66}, {258, 130, 130}} {
		row, plane := n[0], n[0]*n[1]
		shapes = append(shapes,
			points("NAS_MG_x", box{1 + row + plane, n[2] - 2, plane, n[1] - 2, row, 1}),
			boxes[float64]("NAS_MG_y", box{1 + row + plane, 1, 0, n[2] - 2, plane, row - 2}),
			boxes[float64]("NAS_MG_z", box{1 + row + plane, 1, 0, n[1] - 2, row, row - 2}))
	}
	return append(shapes,
		lammps("LAMMPS_full", atoms),
		indexed[struct{ x, y, z float64 }]("LAMMPS_atomic", atoms),
		indexed[float32]("SPECFEM3D_oc", nodes),
		indexed[struct{ x, y, z float32 }]("SPECFEM3D_cm", nodes),
		transpose("FFT", 256))
}

// A box is planes of rows of width elements.
type box struct{ first, planes, planeStride, rows, rowStride, width int }

func typeOfBoxes(element *datatype.Type, all ...box) *datatype.Type {
	ones, starts, types := []int{}, []int{}, []*datatype.Type{}
	for _, b := range all {
		ones, starts = append(ones, 1), append(starts, b.first*element.Size())
		types = append(types, datatype.Hvector(b.planes, 1, b.planeStride*element.Size(), datatype.Vector(b.rows, b.width, b.rowStride, element)))
	}
	return datatype.Struct(ones, starts, types)
}

// points is a box whose rows are single elements.
func points(name string, b box) shape {
	t := typeOfBoxes(datatype.Float64, b)
	return newShape(name, t, t, func(dst, src []float64) {
		for plane := range b.planes {
			for row, at := 0, b.first+plane*b.planeStride; row < b.rows; row, at = row+1, at+b.rowStride {
				dst[at] = src[at]
			}
		}
	})
}

func boxes[T any](name string, all ...box) shape {
	t := typeOfBoxes(datatype.Of[T](), all...)
	return newShape(name, t, t, func(dst, src []T) {
		for _, b := range all {
			for plane := range b.planes {
				for row, at := 0, b.first+plane*b.planeStride; row < b.rows; row, at = row+1, at+b.rowStride {
					copy(dst[at:at+b.width], src[at:])
				}
			}
		}
	})
}

// spaced is count single elements, stride apart.
func spaced[T any](name string, count, stride int) shape {
	t := datatype.Vector(count, 1, stride, datatype.Of[T]())
	return newShape(name, t, t, func(dst, src []T) {
		for at := 0; at < len(dst); at += stride {
			dst[at] = src[at]
		}
	})
}

func indexed[T any](name string, indices []int) shape {
	t := datatype.IndexedBlock(1, indices, datatype.Of[T]())
	return newShape(name, t, t, func(dst, src []T) {
		for _, at := range indices {
			dst[at] = src[at]
		}
	})
}

// lammps is some atoms' positions and five more properties, in arrays that follow each other.
func lammps(name string, atoms []int) shape {
	const properties = 5
	n := atoms[len(atoms)-1] + 1
	t := datatype.Struct([]int{1, 1}, []int{0, 24 * n}, []*datatype.Type{
		datatype.IndexedBlock(1, atoms, datatype.Of[[3]float64]()),
		datatype.Hvector(properties, 1, 8*n, datatype.IndexedBlock(1, atoms, datatype.Float64)),
	})
	return newShape(name, t, t, func(dst, src []float64) {
		for _, atom := range atoms {
			to, from := dst[3*atom:][:3], src[3*atom:][:3]
			to[0], to[1], to[2] = from[0], from[1], from[2]
		}
		for start := 3 * n; start < (3+properties)*n; start += n {
			to, from := dst[start:], src[start:]
			for _, atom := range atoms {
				to[atom] = from[atom]
			}
		}
	})
}

// transpose turns the rows of a square matrix into columns. The loop works in tiles.
func transpose(name string, n int) shape {
	const tile = 16
	element := datatype.Complex128
	columns := datatype.Hvector(n, 1, element.Size(), datatype.Vector(n, 1, n, element))
	return newShape(name, datatype.Contiguous(n*n, element), columns, func(dst, src []complex128) {
		for corner := range n * n / (tile * tile) {
			top, left := corner/(n/tile)*tile, corner%(n/tile)*tile
			for i := top; i < top+tile; i++ {
				row := dst[i*n+left:][:tile]
				for j := range row {
					row[j] = src[(left+j)*n+i]
				}
			}
		}
	})
}
