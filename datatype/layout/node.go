// Package layout holds the normal form of a datatype: a small tree that says
// which bytes a type names and in what order, and nothing about their meaning.
//
// Package datatype builds the tree and package pack walks it. Programs need
// neither this package nor its types, and must not modify a node that a
// datatype hands out.
package layout

import (
	"errors"
	"math/bits"
	"sort"
)

const (
	// MaxBytes bounds the magnitude of every size and displacement. A sum of a
	// few such values cannot overflow, so only products need care.
	MaxBytes = 1 << 60
	// MaxDepth bounds the nesting of a tree.
	MaxDepth = 1024
)

var (
	// ErrOverflow reports a size or displacement beyond [MaxBytes].
	ErrOverflow = errors.New("size or displacement exceeds 2^60 bytes")
	// ErrDepth reports a tree deeper than [MaxDepth].
	ErrDepth = errors.New("layout nests more than 1024 levels deep")
)

// A Shape says how a node arranges its parts.
type Shape uint8

const (
	// Block is Size contiguous bytes. It has no parts.
	Block Shape = iota
	// Strided is Count copies of Child, Stride bytes apart.
	Strided
	// Indexed is Count copies of Child, at Table.Offsets.
	Indexed
	// List is Count parts that differ, all described by Table.
	List
)

// A Node is a sequence of bytes in memory. Offsets count from the first byte
// of the sequence, so a layout has the same node wherever it lies. A nil
// child is a block. The zero Node is empty, and no part of a node is.
type Node struct {
	Size   int    // bytes in the packed stream
	Count  int    // parts: at least 2, except in a Block
	Unit   int    // size of each part of a Strided or Indexed node, else 0
	Stride int    // distance between the parts of a Strided node, else 0
	Child  *Node  // each part of a Strided or Indexed node
	Table  *Table // nil in a Block or Strided node
	Lo, Hi int    // the bytes lie in [Lo, Hi)
	Shape  Shape
	Grain  uint8 // low bits of all block sizes, ORed: shows which element sizes divide them

	depth    uint16
	weight   uint32 // an upper bound on the bytes that the parts add to an encoding
	Segments int    // maximal contiguous runs
	end      int    // offset just past the last byte of the stream
}

// A Table locates the parts of an Indexed or List node.
type Table struct {
	Offsets  []int   // of each part; the first is 0
	Starts   []int   // List only: stream offset of each part, and then Size
	Children []*Node // List only: nil if every part is a block
}

// A Part is one of the pieces of a node.
type Part struct {
	Offset int   // in memory
	Start  int   // in the packed stream
	Size   int   // in the packed stream
	Child  *Node // nil for a block
}

// NewBlock returns the node of size contiguous bytes.
func NewBlock(size int) Node {
	return Node{Size: size, Hi: size, end: size, Grain: uint8(size), Segments: min(size, 1)}
}

// Part returns part i.
func (n *Node) Part(i int) Part {
	switch n.Shape {
	case Strided:
		return Part{i * n.Stride, i * n.Unit, n.Unit, n.Child}
	case Indexed:
		return Part{n.Table.Offsets[i], i * n.Unit, n.Unit, n.Child}
	}
	t := n.Table
	p := Part{t.Offsets[i], t.Starts[i], t.Starts[i+1] - t.Starts[i], nil}
	if t.Children != nil {
		p.Child = t.Children[i]
	}
	return p
}

// Find returns the index of the part that holds stream byte at, or Count if
// at is Size.
func (n *Node) Find(at int) int {
	switch {
	case at == 0:
		return 0
	case at == n.Size:
		return n.Count
	case n.Shape == List:
		return sort.SearchInts(n.Table.Starts, at+1) - 1
	}
	return at / n.Unit
}

// Repeat turns n into count copies of itself, stride bytes apart.
func (n *Node) Repeat(count, stride int) error {
	if count == 0 || n.Size == 0 {
		*n = Node{}
		return nil
	}
	if count == 1 {
		return nil
	}
	size, sizeOK := Mul(count, n.Size)
	reach, reachOK := Mul(count-1, stride)
	if !sizeOK || !reachOK {
		return ErrOverflow
	}
	switch {
	case n.Shape == Block && stride == n.Size:
		*n = NewBlock(size)
		return nil
	case n.Shape == Strided && stride == n.Count*n.Stride:
		n.Count *= count
	default:
		n.Child = n.asChild()
		n.Shape, n.Count, n.Unit, n.Stride, n.Table = Strided, count, n.Size, stride, nil
		n.depth++
		n.addWeight(nodeWeight)
	}
	n.Size = size
	n.Segments *= count
	if n.end == stride {
		n.Segments -= count - 1
	}
	n.Lo += min(reach, 0)
	n.Hi += max(reach, 0)
	n.end += reach
	return n.check()
}

// asChild returns a copy of n for a parent to keep.
func (n *Node) asChild() *Node {
	if n.Shape == Block {
		return nil
	}
	child := *n
	return &child
}

// newTabled returns the Indexed node of table and parts of size unit, or the
// List node of table if unit is 0. The offsets must be within 2*MaxBytes of 0.
func newTabled(table *Table, unit int, child *Node) (Node, error) {
	n := Node{Shape: List, Count: len(table.Offsets), Table: table, Unit: unit, Child: child}
	if unit > 0 {
		n.Shape = Indexed
	}
	n.addWeight(nodeWeight + partWeight*n.Count)
	var previous *Node
	for i := range n.Count {
		part := n.Part(i)
		lo, hi, end, segments, grain := 0, part.Size, part.Size, 1, uint8(part.Size)
		if c := part.Child; c != nil {
			lo, hi, end, segments, grain = c.Lo, c.Hi, c.end, c.Segments, c.Grain
			if c != previous {
				n.depth = max(n.depth, c.depth)
				n.addWeight(int(c.weight))
				previous = c
			}
		}
		if n.Size += part.Size; n.Size > MaxBytes {
			return Node{}, ErrOverflow
		}
		if i > 0 && part.Offset == n.end {
			segments--
		}
		n.Lo, n.Hi = min(n.Lo, part.Offset+lo), max(n.Hi, part.Offset+hi)
		n.end = part.Offset + end
		n.Segments += segments
		n.Grain |= grain
	}
	n.depth++
	return n, n.check()
}

func (n *Node) addWeight(w int) { n.weight = uint32(min(int(n.weight)+w, 1<<31)) }

func (n *Node) check() error {
	if n.Hi-n.Lo > MaxBytes {
		return ErrOverflow
	}
	if n.depth > MaxDepth {
		return ErrDepth
	}
	return nil
}

// alike reports whether two children are known to be the same layout. It does
// not compare the contents of tables.
func alike(a, b *Node) bool {
	for ; a != b; a, b = a.Child, b.Child {
		if a == nil || b == nil || a.Count != b.Count || a.Unit != b.Unit || a.Stride != b.Stride || a.Table != b.Table {
			return false
		}
	}
	return true
}

// Mul returns a*b, and whether its magnitude is at most [MaxBytes].
func Mul(a, b int) (int, bool) {
	hi, lo := bits.Mul64(uint64(max(a, -a)), uint64(max(b, -b)))
	return a * b, hi == 0 && lo <= MaxBytes
}

// InRange reports whether the magnitude of x is at most [MaxBytes].
func InRange(x int) bool { return -MaxBytes <= x && x <= MaxBytes }
