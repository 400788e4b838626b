package pack_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/pack"
)

func TestErrorsMoveNothing(t *testing.T) {
	dst, src, stream := make([]float64, 4), []float64{1, 2, 3, 4}, slices.Repeat([]byte{1}, 64)
	unpack := func(typ *datatype.Type, offset int) error {
		_, err := pack.Unpack(dst, typ, stream, offset)
		return err
	}
	for name, c := range map[string]struct{ got, want error }{
		"past the slice":    {unpack(datatype.Vector(3, 1, 2, datatype.Float64), 0), pack.ErrRange},
		"before the slice":  {unpack(datatype.Vector(2, 1, -1, datatype.Float64), 0), pack.ErrRange},
		"offset too high":   {unpack(nil, 33), pack.ErrRange},
		"offset negative":   {unpack(nil, -1), pack.ErrRange},
		"invalid type":      {unpack(datatype.Contiguous(-1, datatype.Float64), 0), datatype.ErrType},
		"pointers":          {pack.Copy(dst, nil, []*int{nil, nil, nil, nil}, datatype.Of[[4]float64]()), datatype.ErrType},
		"other count":       {pack.Copy(dst, nil, src[:3], nil), datatype.ErrType},
		"other kind":        {pack.Copy(dst, nil, []int64{1, 2, 3, 4}, nil), datatype.ErrType},
		"operator for kind": {pack.Reduce(dst, nil, src, nil, datatype.BOr), datatype.ErrOp},
		"zero operator":     {pack.Reduce(dst, nil, src, nil, 0), datatype.ErrOp},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("%s: error = %v, want %v", name, c.got, c.want)
		}
	}
	if slices.Max(dst) != 0 {
		t.Errorf("dst = %v after only errors", dst)
	}
}

func TestEmpty(t *testing.T) {
	var none []float64
	n, err := pack.Pack(make([]byte, 8), none, nil, 0)
	if err = errors.Join(err, pack.Reduce(none, datatype.Indexed(nil, nil, datatype.Float64), none, nil, datatype.Sum)); n != 0 || err != nil {
		t.Fatalf("packed %d bytes, error %v", n, err)
	}
}

func TestSharedMemory(t *testing.T) {
	m := []int32{1, 2, 3, 4, 5, 6, 7, 8, 9}
	byColumns := datatype.Hvector(3, 1, 4, datatype.Vector(3, 1, 3, datatype.Int32))
	if err := pack.Copy(m, nil, m, byColumns); err != nil || !slices.Equal(m, []int32{1, 4, 7, 2, 5, 8, 3, 6, 9}) {
		t.Fatalf("transposed in place: %v, error %v", m, err)
	}
	if err := pack.Reduce(m[1:4], nil, m[:3], nil, datatype.Sum); err != nil || !slices.Equal(m[:4], []int32{1, 5, 11, 9}) {
		t.Fatalf("added to its neighbour: %v, error %v", m[:4], err)
	}
}
