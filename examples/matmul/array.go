package main

import (
	"gonum.org/v1/gonum/mat"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/examples/internal/example"
	"github.com/rma/rma/window"
)

// An array is a square matrix whose rows are dealt to the ranks in blocks. Any rank
// can reach any patch of it.
type array struct {
	*window.Win[float64]
	rows example.Blocks
}

// newArray is collective, and returns an n by n array with the given entries.
func newArray(world *comm.Comm, name string, n int, entry func(i, j int) float64) (array, error) {
	rows := example.Deal(n, world.Size())
	first, count := rows.Of(world.Rank())
	win, err := window.Allocate[float64](world, count*n, window.Name(name))
	if err != nil {
		return array{}, err
	}
	fill(win.Local(), first, n, entry)
	return array{win, rows}, world.Barrier()
}

// fill stores the entries of a matrix of n columns in data, from row first on.
func fill(data []float64, first, n int, entry func(i, j int) float64) {
	for k := range data {
		data[k] = entry(first+k/n, k%n)
	}
}

// get starts to read the patch with its corner at (top, left) into m.
func (a array) get(m *mat.Dense, top, left int) error {
	return a.split(m, top, left, func(part []float64, owner int, place window.Attr) error {
		return a.Get(part, owner, 0, place)
	})
}

// add starts to add m to the patch with its corner at (top, left), atomically.
func (a array) add(m *mat.Dense, top, left int) error {
	return a.split(m, top, left, func(part []float64, owner int, place window.Attr) error {
		return a.Accumulate(part, owner, 0, datatype.Sum, place)
	})
}

// split calls move with each owner's rows of m, and their place in its window.
func (a array) split(m *mat.Dense, top, left int, move func(part []float64, owner int, place window.Attr) error) error {
	raw := m.RawMatrix()
	for row, end := top, top+raw.Rows; row < end; {
		owner := row / a.rows.Size
		first, count := a.rows.Of(owner)
		rows := min(first+count, end) - row
		place := datatype.Subarray([]int{count, a.rows.N}, []int{rows, raw.Cols}, []int{row - first, left}, datatype.RowMajor, datatype.Float64)
		if err := move(raw.Data[(row-top)*raw.Cols:][:rows*raw.Cols], owner, window.TargetType(place)); err != nil {
			return err
		}
		row += rows
	}
	return nil
}
