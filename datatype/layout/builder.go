package layout

import "slices"

const (
	// A list of unlike parts is flattened into its runs if that gives at most
	// flatPerPart runs for each part, or flatAlways in all.
	flatPerPart = 8
	flatAlways  = 64
	// Runs are cut into equal blocks if that gives at most this many for each
	// run. A loop over equal blocks has no branch to mispredict.
	blocksPerRun = 3
)

// A Builder brings a sequence of parts to normal form. The zero Builder is
// ready to use.
type Builder struct {
	offsets, sizes []int
	children       []*Node // nil while every part is a block
	size           int     // saturates just above MaxBytes
}

// Grow makes room for n more parts.
func (b *Builder) Grow(n int) {
	b.offsets, b.sizes = slices.Grow(b.offsets, n), slices.Grow(b.sizes, n)
}

// Add appends the node n, whose first byte is at offset, which must be within
// [MaxBytes] of 0. The builder keeps n.
func (b *Builder) Add(offset int, n *Node) {
	if n.Size == 0 {
		return
	}
	b.size = min(b.size+n.Size, MaxBytes+1)
	if n.Shape == Block {
		b.addBlock(offset, n.Size)
		return
	}
	if b.children == nil {
		b.children = make([]*Node, len(b.offsets), cap(b.offsets))
	}
	b.offsets, b.sizes, b.children = append(b.offsets, offset), append(b.sizes, n.Size), append(b.children, n)
}

func (b *Builder) addBlock(offset, size int) {
	if i := len(b.offsets) - 1; i >= 0 && b.child(i) == nil && b.offsets[i]+b.sizes[i] == offset {
		b.sizes[i] += size
		return
	}
	b.offsets, b.sizes = append(b.offsets, offset), append(b.sizes, size)
	if b.children != nil {
		b.children = append(b.children, nil)
	}
}

func (b *Builder) child(i int) *Node {
	if b.children == nil {
		return nil
	}
	return b.children[i]
}

// Finish returns the normal form, and the offset of its first byte. The
// builder is spent afterwards.
func (b *Builder) Finish() (n Node, first int, err error) {
	if b.size == 0 {
		return Node{}, 0, nil
	}
	if b.size > MaxBytes {
		return Node{}, 0, ErrOverflow
	}
	first = b.offsets[0]
	for i := range b.offsets {
		b.offsets[i] -= first
	}
	n, err = b.normalize()
	return n, first, err
}

func (b *Builder) normalize() (Node, error) {
	count := len(b.offsets)
	if count == 1 {
		if child := b.child(0); child != nil {
			return *child, nil
		}
		return NewBlock(b.sizes[0]), nil
	}
	if p := b.period(); p < count {
		// Cloning lets go of the long slices.
		head := Builder{offsets: slices.Clone(b.offsets[:p]), sizes: b.sizes[:p]}
		if b.children != nil {
			head.children = slices.Clone(b.children[:p])
		}
		n, err := head.normalize()
		if err == nil {
			err = n.Repeat(count/p, b.offsets[p])
		}
		return n, err
	}
	if b.uniform() {
		return newTabled(&Table{Offsets: b.offsets}, b.sizes[0], b.child(0))
	}
	starts := make([]int, count+1)
	for i, size := range b.sizes {
		starts[i+1] = starts[i] + size
	}
	list, err := newTabled(&Table{b.offsets, starts, b.children}, 0, nil)
	switch {
	case err != nil:
		return Node{}, err
	case b.children == nil:
		return b.cutEvenly(list)
	case list.Segments <= max(flatPerPart*count, flatAlways):
		var flat Builder
		flat.Grow(list.Segments)
		for _, run := range list.allRuns() {
			flat.addBlock(run.Offset, run.Len)
		}
		return flat.normalize()
	}
	return list, nil
}

func (b *Builder) samePart(i, j int) bool {
	return b.sizes[i] == b.sizes[j] && alike(b.child(i), b.child(j))
}

func (b *Builder) uniform() bool {
	for i := range b.sizes {
		if !b.samePart(0, i) {
			return false
		}
	}
	return true
}

// period returns the least p such that the parts are the first p of them,
// repeated at a constant stride.
func (b *Builder) period() int {
	count := len(b.offsets)
	for p := 1; p <= count/2; p++ {
		if count%p != 0 {
			continue
		}
		i := p
		for i < count && b.offsets[i]-b.offsets[i-p] == b.offsets[p] && b.samePart(i, i-p) {
			i++
		}
		if i == count {
			return p
		}
		// By the theorem of Fine and Wilf, a period that fits in the matched
		// prefix beside p would make p a period too. Skipping those keeps
		// nearly regular lists linear.
		p = max(p, i-p-1)
	}
	return count
}

// cutEvenly returns list, a List of b's blocks, as an Indexed node if few cuts
// make the blocks equal: an index list in which some neighbours touch.
func (b *Builder) cutEvenly(list Node) (Node, error) {
	unit := 0
	for _, size := range b.sizes {
		for size != 0 {
			unit, size = size, unit%size
		}
		if list.Size/unit > blocksPerRun*list.Count {
			return list, nil
		}
	}
	offsets := make([]int, 0, list.Size/unit)
	for i, offset := range b.offsets {
		for at := 0; at < b.sizes[i]; at += unit {
			offsets = append(offsets, offset+at)
		}
	}
	return newTabled(&Table{Offsets: offsets}, unit, nil)
}
