package layout

import (
	"encoding/binary"
	"errors"
)

// An encoding is a sequence of records, children first, each of signed varints:
//
//	Block    part                                the root, and the last record
//	Strided  count  part  stride
//	Indexed  count  part  (count-1) × step
//	List     count  count × part  (count-1) × step
//
// A step is the distance from the previous part. A part is the size of a block,
// or minus the number, from 1, of an earlier record. Equal subtrees share one
// record, so an encoding grows with the calls that built the tree.

// Upper bounds on the encoded bytes of a record, and of each entry in its table.
const (
	nodeWeight = 4 * binary.MaxVarintLen64
	partWeight = 2 * binary.MaxVarintLen64
)

// ErrEncoding reports bytes that are no encoded layout.
var ErrEncoding = errors.New("malformed layout encoding")

// EncodesWithin reports whether n's encoding takes at most limit bytes.
func (n *Node) EncodesWithin(limit int) bool {
	return int(n.weight)+nodeWeight <= limit || len(n.Append(nil)) <= limit
}

// Append appends n's encoding to b.
func (n *Node) Append(b []byte) []byte {
	e := encoder{out: b}
	root := n.Size
	if n.Shape != Block {
		e.byNode, e.byRecord = map[Node]int{}, map[string]int{}
		root = e.part(n, n.Size)
	}
	e.put(int(Block), root)
	return e.out
}

type encoder struct {
	out      []byte
	byNode   map[Node]int
	byRecord map[string]int
}

func (e *encoder) put(values ...int) {
	for _, v := range values {
		e.out = binary.AppendVarint(e.out, int64(v))
	}
}

// part writes whatever records n still needs, and returns its reference.
func (e *encoder) part(n *Node, size int) int {
	if n == nil {
		return size
	}
	if ref, ok := e.byNode[*n]; ok {
		return ref
	}
	parts := make([]int, 1)
	if n.Shape == List {
		parts = make([]int, n.Count)
	}
	for i := range parts {
		p := n.Part(i)
		parts[i] = e.part(p.Child, p.Size)
	}
	start := len(e.out)
	e.put(int(n.Shape), n.Count)
	e.put(parts...)
	if n.Shape == Strided {
		e.put(n.Stride)
	} else {
		for i, offset := range n.Table.Offsets[1:] {
			e.put(offset - n.Table.Offsets[i])
		}
	}
	ref, ok := e.byRecord[string(e.out[start:])]
	if ok {
		e.out = e.out[:start]
	} else {
		ref = -1 - len(e.byRecord)
		e.byRecord[string(e.out[start:])] = ref
	}
	e.byNode[*n] = ref
	return ref
}

// A Reader takes varints off the front of Rest. After a failure it yields
// each field's least value, and Err is set.
type Reader struct {
	Rest []byte
	Err  error
}

// Int reads a signed varint, which must lie in [lo, hi].
func (r *Reader) Int(lo, hi int) int {
	v, n := binary.Varint(r.Rest)
	if r.Err != nil || n <= 0 || int(v) < lo || int(v) > hi {
		r.Rest, r.Err = nil, ErrEncoding
		return lo
	}
	r.Rest = r.Rest[n:]
	return int(v)
}

// Decode rebuilds the node that b encodes, computing every size and bound anew.
// Time and memory are linear in len(b).
func Decode(b []byte) (Node, error) {
	d := decoder{Reader: Reader{Rest: b}}
	for {
		var n Node
		var err error
		switch shape := Shape(d.Int(int(Block), int(List))); shape {
		case Block:
			if n = d.part(); d.Err != nil || len(d.Rest) > 0 {
				return Node{}, ErrEncoding
			}
			return n, nil
		case Strided:
			count := d.Int(2, MaxBytes)
			n = d.part()
			err = n.Repeat(count, d.Int(-MaxBytes, MaxBytes))
		default:
			n, err = d.tabled(shape)
		}
		if err != nil {
			return Node{}, err
		}
		if n.Segments < 2 {
			return Node{}, ErrEncoding // normal form makes it a block
		}
		d.nodes = append(d.nodes, &n)
	}
}

type decoder struct {
	Reader
	nodes []*Node
}

// child reads a part that is not empty.
func (d *decoder) child() (_ *Node, size int) {
	ref := d.Int(-len(d.nodes), MaxBytes)
	if ref < 0 {
		n := d.nodes[-1-ref]
		return n, n.Size
	}
	if ref == 0 {
		d.Err = ErrEncoding
	}
	return nil, ref
}

func (d *decoder) part() Node {
	ref := d.Int(-len(d.nodes), MaxBytes)
	if ref < 0 {
		return *d.nodes[-1-ref]
	}
	return NewBlock(ref)
}

func (d *decoder) tabled(shape Shape) (Node, error) {
	count := d.Int(2, len(d.Rest)) // every entry takes a byte
	table := &Table{Offsets: make([]int, count)}
	var child *Node
	var unit int
	if shape == Indexed {
		child, unit = d.child()
	} else {
		table.Starts = make([]int, count+1)
		for i := range count {
			c, size := d.child()
			if table.Starts[i+1] = table.Starts[i] + size; table.Starts[i+1] > MaxBytes {
				return Node{}, ErrOverflow
			}
			if c != nil {
				if table.Children == nil {
					table.Children = make([]*Node, count)
				}
				table.Children[i] = c
			}
		}
	}
	for i := 1; i < count && d.Err == nil; i++ {
		if table.Offsets[i] = table.Offsets[i-1] + d.Int(-MaxBytes, MaxBytes); !InRange(table.Offsets[i]) {
			return Node{}, ErrOverflow
		}
	}
	if d.Err != nil {
		return Node{}, d.Err
	}
	return newTabled(table, unit, child)
}
