package fault

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestEncodingKeepsTextAndClass(t *testing.T) {
	for _, class := range append([]error{errors.New("of no class")}, sentinels...) {
		err := fmt.Errorf("because: %w", class)
		decoded := Decode(Encode(err))
		if decoded.Error() != err.Error() {
			t.Errorf("%q became %q", err, decoded)
		}
		for _, sentinel := range sentinels {
			if errors.Is(decoded, sentinel) != errors.Is(err, sentinel) {
				t.Errorf("%q has changed whether it matches %q", err, sentinel)
			}
		}
	}
}

func TestLongTextIsCut(t *testing.T) {
	encoded := Encode(fmt.Errorf("%w: %s", ErrRange, strings.Repeat("x", 2*MaxEncoded)))
	if len(encoded) != MaxEncoded || !errors.Is(Decode(encoded), ErrRange) {
		t.Errorf("%d bytes decode as %.40q", len(encoded), Decode(encoded))
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range [][]byte{nil, {0}, {255, 'x'}, Encode(BadRank(9, 2)), make([]byte, 2*MaxEncoded)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		err := Decode(encoded)
		if err == nil || len(err.Error()) >= MaxEncoded {
			t.Fatalf("got %v", err)
		}
		if again := Decode(Encode(err)); again.Error() != err.Error() || !errors.Is(errors.Unwrap(again), errors.Unwrap(err)) {
			t.Errorf("passing on %q gives %q", err, again)
		}
	})
}
