package window

import (
	"github.com/rma/rma/pack"
	"github.com/rma/rma/transport"
)

// A segmentBuffer pairs the runs of a local and a remote layout, a batch at a time.
type segmentBuffer struct {
	local, remote runCursor
	address       uint64
	rest, longest int
	segments      [256]transport.Segment
	used          int
}

type runCursor struct {
	pack.Buffer
	at     int // in the stream, of the first run that is not in runs
	runs   []pack.Run
	buffer [128]pack.Run
}

func (c *runCursor) start(b pack.Buffer, size int) {
	if c.Buffer, c.at, c.runs = b, 0, nil; b.Type == nil {
		c.buffer[0] = pack.Run{Len: size}
		c.runs = c.buffer[:1]
	}
}

func (c *runCursor) run() *pack.Run {
	if len(c.runs) == 0 {
		c.runs = c.buffer[:pack.Runs(c.Type, c.at, c.buffer[:])]
		for _, r := range c.runs {
			c.at += r.Len
		}
	}
	return &c.runs[0]
}

// take returns where the next n bytes, all within the current run, are in Mem.
func (c *runCursor) take(n int) int {
	r := &c.runs[0]
	at := c.Base + r.Offset
	if r.Offset, r.Len = r.Offset+n, r.Len-n; r.Len == 0 {
		c.runs = c.runs[1:]
	}
	return at
}

func (b *segmentBuffer) start(local, remote pack.Buffer, address uint64, size, longest int) {
	b.local.start(local, size)
	b.remote.start(remote, size)
	b.address, b.rest, b.longest = address, size, longest
}

func (b *segmentBuffer) next() (batch []transport.Segment, last bool) {
	batch = b.segments[:0]
	const maxBytes = 4 << 20 // between two chances for the engine to do other work
	for enough := max(b.rest-maxBytes, 0); b.rest > enough && len(batch) < len(b.segments); {
		n := min(b.local.run().Len, b.remote.run().Len, b.longest)
		batch = append(batch, transport.Segment{Local: b.local.Mem[b.local.take(n):][:n], Remote: b.address + uint64(b.remote.take(n))})
		b.rest -= n
	}
	b.used = max(b.used, len(batch))
	return batch, b.rest == 0
}

func (s *service) takeSegments() *segmentBuffer {
	if n := len(s.spareSegments); n > 0 {
		b := s.spareSegments[n-1]
		s.spareSegments = s.spareSegments[:n-1]
		return b
	}
	return new(segmentBuffer)
}

func (s *service) returnSegments(b *segmentBuffer) {
	const maxSpare = 8
	if len(s.spareSegments) < maxSpare {
		clear(b.segments[:b.used])
		b.used, b.local.Buffer, b.remote.Buffer = 0, pack.Buffer{}, pack.Buffer{}
		s.spareSegments = append(s.spareSegments, b)
	}
}
