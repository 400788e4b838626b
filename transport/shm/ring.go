package shm

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/pack"
)

// A ring carries frames from one rank to one other. Each frame takes a cell,
// which is one cache line; a frame that does not fit there lies in data. A short
// frame thus costs one line transfer, and the word that the reader polls never
// holds stale payload.
//
// A writer that will wait for the reader may send a short frame as a question. The reader then
// gives the cell back, empty or with a short frame of its own: an answer. One line that goes to
// and fro takes a quarter less time than two, between cores that share no cache.
type ring struct {
	// Go tests a pointer for nil by reading through it, so nobody writes the first line.
	_ [memory.Line]byte
	// taken is the reader's count of frames (high half) and of data bytes.
	taken atomic.Uint64
	_     [memory.Line - 8]byte
	// starved is set by a writer that sleeps for want of room.
	starved atomic.Uint32
	// oneSided is set by a writer that can reach the reader's memory.
	oneSided atomic.Uint32
	_        [4096 - 2*memory.Line - 8]byte
	cells    [ringCells]cell
	data     [ringData]byte
}

type cell struct {
	// word is the cell's ordinal, or an answer's as a frame (high half), and then flags, the
	// indent and the length.
	word   atomic.Uint64
	inline [inlineSize]byte
}

const (
	ringCells  = 256
	ringData   = 256 << 10
	inlineSize = 56
	maxFrame   = 32<<10 + 64
	cacheLine  = 64
	smallStage = 8 << 10
	// wrapped says that the frame skipped the rest of data and starts it afresh.
	wrapped = 1 << 31
	// gathered says that the frame is mostly one payload.
	gathered = 1 << 30
	// A frame in data starts this many bytes into its first line.
	indentShift = 24
	question    = 1 << 17
	answer      = 1 << 16
	lengthMask  = 1<<16 - 1
)

// A cursor counts frames and data bytes, modulo 2^32.
type cursor struct{ frames, bytes uint32 }

func (c cursor) word() uint64 { return uint64(c.frames)<<32 | uint64(c.bytes) }

func (c cursor) untilWrap() uint32 { return ringData - c.bytes%ringData }

type writer struct {
	ring    *ring
	at      cursor
	taken   cursor // as last read
	cells   uint32 // used so far, which answers are not
	skipped uint32 // by the open reservation
	// asks makes the next frame a question, if it is short. asked is the cell of one that has yet to come
	// back, and askedAt its end. served is the end of the latest that came back empty.
	asks    bool
	asked   *cell
	askedAt cursor
	served  atomic.Uint64
	// lent is the cell of the peer's question, while that is being delivered.
	lent *cell
	// A frame is made in stage, and copied at once. Stores to the ring one by one
	// would each wait for a cache line that the reader had last.
	stage    []byte
	slowness int
	filler   filler
}

func (w *writer) reserve(n int) []byte {
	space := w.space(uint32(n))
	if space == 0 {
		taken := w.ring.taken.Load()
		w.taken = cursor{uint32(taken >> 32), uint32(taken)}
		if w.asked != nil && int32(w.taken.frames-w.askedAt.frames) >= 0 {
			w.taken.frames = w.askedAt.frames - 1 // its cell is still in use
		}
		if space = w.space(uint32(n)); space == 0 {
			return nil
		}
	}
	if len(w.stage) < n {
		size := smallStage
		if n > smallStage {
			size = maxFrame
		}
		w.stage = memory.Aligned(size)
	}
	return w.stage[:min(space, len(w.stage))]
}

// space returns how long the next frame can be, or 0 if that is less than n.
func (w *writer) space(n uint32) int {
	free := ringData - (w.at.bytes - w.taken.bytes)
	need := max(n, smallStage) + cacheLine // which allows for any indent
	w.skipped = 0
	if w.at.untilWrap() < need {
		w.skipped = w.at.untilWrap()
	}
	if w.at.frames-w.taken.frames >= ringCells || free < w.skipped+need {
		return 0
	}
	return int(min(free-w.skipped, ringData-(w.at.bytes+w.skipped)%ringData) - cacheLine)
}

// sendShort sends a frame that fits in a cell.
func (w *writer) sendShort(n int) {
	var word uint64
	c := w.lent
	if w.at.frames++; c != nil {
		word, w.lent = uint64(w.at.frames)<<32|answer, nil
	} else if c, word = w.nextCell(); w.asks && w.asked == nil {
		word |= question
		w.asked, w.askedAt = c, w.at
	}
	// Wider loads would wait for the narrow stores that made the frame.
	to, from := memory.As[inlineWords](c.inline[:]), memory.As[inlineWords](w.stage)
	to[0], to[1], to[2], to[3] = from[0], from[1], from[2], from[3]
	if n > 32 {
		to[4], to[5], to[6] = from[4], from[5], from[6]
	}
	w.announce(c, word|uint64(n))
}

type inlineWords [inlineSize / 8]uint64

// nextCell takes a cell of the ring, and returns it with the start of its word.
func (w *writer) nextCell() (*cell, uint64) {
	w.cells++
	return &w.ring.cells[(w.cells-1)%ringCells], uint64(w.cells) << 32
}

// announce ends with a barrier.
func (w *writer) announce(c *cell, word uint64) {
	// An atomic store would let the reader's polling take the line back first.
	memory.StoreRelease64(&c.word, word)
	w.asks = false
	memory.Barrier()
}

// send sends n bytes: the stage up to at, and then tail.
func (w *writer) send(n, at int, tail []byte) {
	if n <= inlineSize {
		copy(w.stage[at:n], tail)
		w.sendShort(n)
		return
	}
	// Long copies are quicker from line to line.
	indent, length := 0, uint32(n)
	if len(tail) > 0 {
		indent = -at & (cacheLine - 1)
		length |= gathered | uint32(indent)<<indentShift
	}
	frame := w.ring.data[(w.at.bytes+w.skipped)%ringData:][indent:][:n]
	w.filler.fill(frame[:at], w.stage[:at])
	w.filler.fill(frame[at:][:len(tail)], tail)
	w.at.bytes += w.skipped + uint32(memory.RoundUp(indent+n, cacheLine))
	if w.skipped > 0 {
		length |= wrapped
	}
	w.at.frames++
	c, word := w.nextCell()
	w.announce(c, word|uint64(length))
}

// One send or copy in timeEvery is timed. It is a prime, so that no pattern of frames hides one kind.
const timeEvery = 61

// The barrier of a short frame waits for one cache line, so timing it tells how far
// away the reader's core is. That changes as threads and virtual CPUs move.
const (
	distantLine = 95 * time.Nanosecond // with a look at the clock; about 45 is near and 150 far
	// votes is the most that slow sends may outnumber quick ones by, or the reverse.
	votes = 3
)

var epoch = time.Now()

func (w *writer) sendAndTime(n int) {
	start := time.Since(epoch)
	if w.sendShort(n); time.Since(epoch)-start > distantLine {
		w.slowness = min(w.slowness+1, votes)
	} else {
		w.slowness = max(w.slowness-1, -votes)
	}
}

// progressed reports whether the reader has taken anything since reserve looked.
func (w *writer) progressed() bool { return uint32(w.ring.taken.Load()>>32) != w.taken.frames }

type reader struct {
	ring  *ring
	at    cursor
	cells uint32
	// question is a copy, since an answer may take its cell before all is read.
	question inlineWords
	stage    []byte
	fenced   uint32 // at.bytes at the latest barrier
}

var errBadCell = errors.New("shm: a frame lies outside its ring")

// ready returns the ring's next cell, if that holds a frame.
func (r *reader) ready() *cell {
	c := &r.ring.cells[r.cells%ringCells]
	if c.word.Load()&(1<<64-1<<32|answer) == uint64(r.cells+1)<<32 {
		return c
	}
	return nil
}

// read returns a frame that lies in data, given its cell's word. It is valid until release.
func (r *reader) read(word uint32) ([]byte, error) {
	n, indent := word&lengthMask, word>>indentShift%cacheLine
	if word&wrapped != 0 {
		r.at.bytes += r.at.untilWrap()
	}
	if n > maxFrame || indent%8 != 0 || indent+n > r.at.untilWrap() {
		return nil, errBadCell
	}
	frame := r.ring.data[r.at.bytes%ringData+indent:][:n]
	r.at.bytes += uint32(memory.RoundUp(int(indent+n), cacheLine))
	if n <= smallStage && word&gathered == 0 {
		// A copy fetches all its lines at once, where parsing would miss on each in turn.
		if r.stage == nil {
			r.stage = memory.Aligned(smallStage)
		}
		pack.Move(r.stage[:n], frame)
		frame = r.stage[:n]
	}
	return frame, nil
}

// release frees what was read, and reports whether the writer must be woken.
func (r *reader) release() (wakeWriter bool) {
	memory.StoreRelease64(&r.ring.taken, r.at.word())
	// A starved writer has filled the ring, so a release with a barrier is sure to come.
	if r.at.frames%(ringCells/4) != 0 && r.at.bytes-r.fenced < ringData/4 {
		return false
	}
	memory.Barrier()
	r.fenced = r.at.bytes
	return r.ring.starved.Load() != 0 && r.ring.starved.Swap(0) != 0
}
