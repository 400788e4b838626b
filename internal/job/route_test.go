package job

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"testing"
)

func FuzzAdvert(f *testing.F) {
	whole := (&advert{[]byte("a warning"), {1}, nil, bytes.Repeat([]byte{7}, 200)}).encode()
	for _, seed := range [][]byte{nil, whole, whole[:len(whole)-1], binary.AppendUvarint(nil, math.MaxUint64), bytes.Repeat([]byte{0xFF}, 11)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var first, second advert
		if first.decode(encoded) != nil {
			return
		}
		again := first.encode()
		if err := second.decode(again); err != nil || len(again) > len(encoded) || !slices.EqualFunc(first[:], second[:], bytes.Equal) {
			t.Errorf("%q became %q (%v)", first, second, err)
		}
		if second.decode(again[:len(again)-1]) == nil {
			t.Error("an advert that is cut short is accepted")
		}
	})
}
