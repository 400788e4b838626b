package datatype

import "math/bits"

// A Signature identifies the sequence of basic elements in a type, whatever
// their places in memory. Two types match in a transfer if their signatures
// are ==. The comparison is exact for types of one [Kind]; for the others it
// compares the size and a 61-bit hash.
//
// See MPI-3.1 §4.1.11.
type Signature struct {
	size int
	// code is the kind of all elements, or mixedFlag and a hash: the sum over
	// the elements of kind·base^offset, with offset in the packed stream. That
	// is the same however the sequence was put together. It is 0 if size is.
	code uint64
}

const (
	modulus   = 1<<61 - 1
	base      = 0x1b873593cc9e2d51 % modulus
	mixedFlag = 1 << 63
)

func (s Signature) mixed() bool { return s.code >= mixedFlag }

func (s Signature) hash() uint64 {
	if s.mixed() {
		return s.code - mixedFlag
	}
	size := Kind(s.code).Size()
	sum, _ := geometric(shift(size), s.size/size)
	return mulMod(s.code, sum)
}

// times returns the signature of n copies of s. The size must not overflow.
func (s Signature) times(n int) Signature {
	switch {
	case n == 0:
		return Signature{}
	case s.mixed() && n > 1:
		sum, _ := geometric(shift(s.size), n)
		s.code = mixedFlag | mulMod(s.hash(), sum)
	}
	s.size *= n
	return s
}

// then returns the signature of s followed by next.
func (s Signature) then(next Signature) Signature {
	switch {
	case s.size == 0:
		return next
	case next.size != 0 && (s.mixed() || s.code != next.code):
		s.code = mixedFlag | addMod(s.hash(), mulMod(shift(s.size), next.hash()))
	}
	s.size += next.size
	return s
}

// shift returns base^n.
func shift(n int) uint64 {
	_, power := geometric(base, n)
	return power
}

// geometric returns 1 + x + … + x^(n-1), and x^n.
func geometric(x uint64, n int) (sum, power uint64) {
	power = 1
	for bit := bits.Len(uint(n)) - 1; bit >= 0; bit-- {
		sum, power = addMod(sum, mulMod(sum, power)), mulMod(power, power)
		if n>>bit&1 != 0 {
			sum, power = addMod(sum, power), mulMod(power, x)
		}
	}
	return sum, power
}

func addMod(a, b uint64) uint64 { return min(a+b, a+b-modulus) }

func mulMod(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a, b)
	return addMod(hi<<3|lo>>61, lo&modulus)
}

// Signature returns t's signature.
func (t *Type) Signature() Signature { return t.signature }

// Repeats reports whether t has the signature of n elements of type elem, and
// returns that n. An empty t repeats any type 0 times.
func (t *Type) Repeats(elem *Type) (n int, ok bool) {
	if elem == nil || t.err != nil || elem.err != nil {
		return 0, false
	}
	size, unit := t.signature.size, elem.signature.size
	switch {
	case size == 0 || unit == 0:
		return 0, size == 0
	case unit&(unit-1) == 0:
		n = size >> bits.TrailingZeros(uint(unit))
	default:
		n = size / unit
	}
	if n*unit == size && t.kind == elem.kind && (t.kind != Mixed || t.signature == elem.signature.times(n)) {
		return n, true
	}
	return 0, false
}
