package datatype_test

import (
	"fmt"
	"log"

	"gonum.org/v1/gonum/mat"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/pack"
)

// counting returns 0, 1, …, n-1.
func counting(n int) []float64 {
	s := make([]float64, n)
	for i := range s {
		s[i] = float64(i)
	}
	return s
}

func Example_column() {
	const rows, cols = 3, 4
	matrix, out := counting(rows*cols), make([]float64, rows)

	column := datatype.Vector(rows, 1, cols, datatype.Float64)
	err := pack.Copy(out, nil, matrix[2:], column) // column 2

	fmt.Println(out, err)
	// Output: [2 6 10] <nil>
}

func Example_face() {
	const n = 2 // interior cells on each axis, inside a halo one cell thick
	grid, out := counting((n+2)*(n+2)*(n+2)), make([]float64, n*n)

	sizes := []int{n + 2, n + 2, n + 2}
	face := datatype.Subarray(sizes, []int{n, n, 1}, []int{1, 1, n}, datatype.RowMajor, datatype.Float64)
	err := pack.Copy(out, nil, grid, face) // the last interior layer of the fastest axis

	fmt.Println(out, err)
	// Output: [22 26 38 42] <nil>
}

func Example_fields() {
	type Particle struct {
		Position, Velocity [3]float64
		ID                 int32
	}
	particles := []Particle{{[3]float64{1, 2, 3}, [3]float64{9, 9, 9}, 7}, {[3]float64{4, 5, 6}, [3]float64{9, 9, 9}, 8}}
	ghosts := make([]Particle, len(particles))

	visible := datatype.Contiguous(len(particles), datatype.Fields[Particle]("Position", "ID"))
	err := pack.Copy(ghosts, visible, particles, visible) // leaves Velocity alone

	fmt.Println(ghosts, err)
	// Output: [{[1 2 3] [0 0 0] 7} {[4 5 6] [0 0 0] 8}] <nil>
}

func Example_indexList() {
	forces, received := make([][3]float64, 4), [][3]float64{{1, 1, 1}, {2, 2, 2}}

	boundary := datatype.IndexedBlock(1, []int{3, 0}, datatype.Of[[3]float64]())
	err := pack.Reduce(forces, boundary, received, nil, datatype.Sum) // into atoms 3 and 0

	fmt.Println(forces, err)
	// Output: [[2 2 2] [0 0 0] [0 0 0] [1 1 1]] <nil>
}

func Example_transpose() {
	const rows, cols = 2, 3
	matrix, out := counting(rows*cols), make([]float64, cols*rows)

	column := datatype.Vector(rows, 1, cols, datatype.Float64)
	byColumns := datatype.Hvector(cols, 1, datatype.Float64.Size(), column)
	err := pack.Copy(out, nil, matrix, byColumns)

	fmt.Println(out, err)
	// Output: [0 3 1 4 2 5] <nil>
}

func Example_gonum() {
	matrix, out := mat.NewDense(4, 4, counting(16)), make([]float64, 4)

	view := matrix.Slice(1, 3, 2, 4).(*mat.Dense).RawMatrix()
	block := datatype.Vector(view.Rows, view.Cols, view.Stride, datatype.Float64)
	err := pack.Copy(out, nil, view.Data, block)

	fmt.Println(out, err)
	// Output: [6 7 10 11] <nil>
}

// Ten elements, dealt to two processes in blocks of two.
func ExampleDarray() {
	for rank := range 2 {
		share := datatype.Darray(2, rank, []int{10}, []datatype.Distribution{datatype.DistributeCyclic},
			[]int{2}, []int{2}, datatype.RowMajor, datatype.Float64)
		out := make([]float64, share.Size()/8)
		if err := pack.Copy(out, nil, counting(10), share); err != nil {
			log.Fatal(err)
		}
		fmt.Println(out)
	}
	// Output:
	// [0 1 4 5 8 9]
	// [2 3 6 7]
}

func ExampleType_String() {
	fmt.Println(datatype.IndexedBlock(2, []int{5, 15, 25}, datatype.Int32))
	fmt.Println(datatype.Contiguous(2, datatype.Vector(-1, 1, 1, datatype.Int32)))
	// Output:
	// int32{3 every 40 B of 8 B at 20, lb 20, extent 88}
	// invalid datatype: Vector: negative count -1
}
