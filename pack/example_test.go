package pack_test

import (
	"fmt"
	"log"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/pack"
)

// A layout of any size can pass through a small buffer, cut at any byte.
func ExamplePack() {
	src, dst := []int32{1, 2, 3, 4, 5, 6}, make([]int32, 3)
	everyOther := datatype.Vector(3, 1, 2, datatype.Int32)

	chunk := make([]byte, 5)
	for offset := 0; offset < everyOther.Size(); {
		n, err := pack.Pack(chunk, src, everyOther, offset)
		if err != nil {
			log.Fatal(err)
		}
		if _, err := pack.Unpack(dst, nil, chunk[:n], offset); err != nil {
			log.Fatal(err)
		}
		offset += n
	}
	fmt.Println(dst)
	// Output: [1 3 5]
}

func ExampleReduce() {
	best := []datatype.Loc[float64]{{Value: 3, Index: 0}, {Value: 8, Index: 0}}
	mine := []datatype.Loc[float64]{{Value: 5, Index: 1}, {Value: 8, Index: 1}}
	if err := pack.Reduce(best, nil, mine, nil, datatype.MaxLoc); err != nil {
		log.Fatal(err)
	}
	fmt.Println(best)
	// Output: [{5 1} {8 0}]
}

func ExampleRuns() {
	runs := make([]pack.Run, 8)
	n := pack.Runs(datatype.Vector(3, 2, 10, datatype.Float64), 4, runs)
	fmt.Println(runs[:n])
	// Output: [{4 12} {80 16} {160 16}]
}
