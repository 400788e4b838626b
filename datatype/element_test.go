package datatype_test

import (
	"testing"

	"github.com/rma/rma/datatype"
)

func TestElementStart(t *testing.T) {
	record := datatype.Struct([]int{1, 3, 1}, []int{0, 8, 32}, []*datatype.Type{datatype.Int8, datatype.Float64, datatype.Int16})
	nested := datatype.Struct([]int{1, 2, 1}, []int{0, 8, 96}, []*datatype.Type{datatype.Int32, record, datatype.Of[datatype.Loc[float64]]()})
	for _, c := range []struct {
		typ   *datatype.Type
		sizes []int
	}{
		{datatype.Vector(3, 1, 2, datatype.Int32), []int{4, 4, 4}},
		{datatype.Of[datatype.Loc[int8]](), []int{5}},
		{record, []int{1, 8, 8, 8, 2}},
		{nested, []int{4, 1, 8, 8, 8, 2, 1, 8, 8, 8, 2, 12}},
	} {
		start := 0
		for range 3 {
			for _, size := range c.sizes {
				for offset := start; offset < start+size; offset++ {
					if got := c.typ.ElementStart(offset); got != start {
						t.Fatalf("%v: byte %d lies in the element at %d, want %d", c.typ, offset, got, start)
					}
				}
				start += size
			}
		}
	}
}
