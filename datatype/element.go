package datatype

// A pattern says where the elements of a packed stream begin. It stands for any
// number of repeats of one element, or of a pair of shorter streams.
type pattern struct {
	unit int // the bytes that repeat
	pair *patternPair
}

type patternPair struct {
	first, second pattern
	split         int // the length of first's stream
}

// then returns the pattern of size bytes of p, followed by nextSize bytes of next.
func (p pattern) then(size int, next pattern, nextSize int) pattern {
	switch {
	case size == 0 || p == next:
		return next
	case nextSize == 0:
		return p
	}
	return pattern{size + nextSize, &patternPair{p, next, size}}
}

// ElementStart returns where the element that holds byte offset >= 0 begins, in
// the packed stream of t repeated without end. A decoded type of [Mixed] kind
// counts as bytes.
func (t *Type) ElementStart(offset int) int {
	p, start := t.pattern, 0
	for p.pair != nil {
		start += (offset - start) / p.unit * p.unit
		if offset-start < p.pair.split {
			p = p.pair.first
		} else {
			start, p = start+p.pair.split, p.pair.second
		}
	}
	return offset - (offset-start)%max(p.unit, 1)
}
