package tcp

import (
	"encoding/binary"
	"fmt"

	"github.com/rma/rma/transport"
)

// A message is a header, a frame, padding and bulk. The header holds the lengths of
// the frame and the bulk, as little-endian uint32s. The padding makes the message a
// multiple of 8 bytes, which keeps the next frame aligned where it is received.
const (
	headerSize = 8
	// maxFrame keeps a message within one offloaded packet, at any common MTU.
	// A second packet costs nearly as much as a second send.
	maxFrame = 61 << 10
	// minBulk is where two more copies begin to cost more than the send that
	// payloads in one frame share.
	minBulk = 48 << 10
	maxBulk = 1 << 20

	// bufferSize is also how much is read before its header is known. Bulk within
	// it is copied once more, which costs less than another system call.
	bufferSize = 64 << 10
	// readAhead is how much is read past bulk, as more bulk is likely to follow.
	readAhead = 512
)

// ackRequest is a header with no message. It asks for a TCP acknowledgement, which
// the peer's kernel would otherwise hold back for 40 ms.
var ackRequest = [headerSize]byte{4: 'a', 'c', 'k', '?'}

// A buffer holds a message up to its bulk. Go aligns so large an object to a page.
type buffer [bufferSize]byte

// seal completes the message whose frame is in b, and returns it up to its bulk.
func (b *buffer) seal(frame, bulk int) []byte {
	binary.LittleEndian.PutUint64(b[:], uint64(frame)|uint64(bulk)<<32)
	end := headerSize + frame
	if bulk%8 != 0 {
		clear(b[end : end+8])
	}
	return b[:end+padding(bulk)]
}

func padding(bulk int) int { return -bulk & 7 }

// buffers is a stack, so that the buffer in use is the one in the cache.
type buffers []*buffer

func (s *buffers) take() *buffer {
	last := len(*s) - 1
	if last < 0 {
		return new(buffer)
	}
	b := (*s)[last]
	*s = (*s)[:last]
	return b
}

func (s *buffers) give(b *buffer) { *s = append(*s, b) }

// A decoder turns a stream into calls of a sink. The caller reads into space, and
// tells advance how much.
type decoder struct {
	from    int
	sink    transport.Sink
	buffers *buffers

	// buf[:held] is the start of a message.
	buf  *buffer
	held int
	// bulkLeft bytes of bulk are still to come. They belong in place, or nowhere if
	// that is nil. Nothing is held meanwhile.
	bulkLeft int
	place    []byte

	ackWanted bool
}

// space returns where the next bytes of the stream belong. second may be empty.
func (d *decoder) space() (first, second []byte) {
	if d.buf == nil {
		d.buf = d.buffers.take()
	}
	switch {
	case d.bulkLeft == 0:
		return d.buf[d.held:], nil
	case d.place == nil:
		return d.buf[:min(d.bulkLeft, bufferSize)], nil
	}
	return d.place, d.buf[:readAhead]
}

// rest returns the buffer if it holds nothing.
func (d *decoder) rest() {
	if d.held == 0 {
		d.buffers.give(d.buf)
		d.buf = nil
	}
}

// advance delivers what the next n bytes complete. An error ends the stream.
func (d *decoder) advance(n int) error {
	if d.bulkLeft > 0 {
		n -= d.tookBulk(n)
	}
	data := d.buf[:d.held+n]
	for len(data) >= headerSize {
		frame, bulk := int(binary.LittleEndian.Uint32(data)), int(binary.LittleEndian.Uint32(data[4:]))
		if frame == 0 || frame%8 != 0 || frame > maxFrame || bulk > maxBulk {
			if [headerSize]byte(data) != ackRequest {
				return fmt.Errorf("the peer sent a frame of %d bytes with %d of bulk; a frame is a multiple of 8 from 8 to %d, with at most %d",
					frame, bulk, maxFrame, maxBulk)
			}
			d.ackWanted, data = true, data[headerSize:]
			continue
		}
		end := headerSize + frame
		need := end + padding(bulk)
		if len(data) < need {
			break
		}
		body := data[headerSize:end:end]
		data = data[need:]
		if bulk == 0 {
			d.sink.Receive(d.from, body)
			continue
		}
		d.bulkLeft = bulk
		if d.place = d.sink.Place(d.from, body, bulk); d.place != nil {
			d.place = d.place[:bulk]
			copy(d.place, data)
		}
		data = data[d.tookBulk(len(data)):]
	}
	if len(data) < d.held+n {
		copy(d.buf[:], data)
	}
	d.held = len(data)
	return nil
}

// tookBulk accounts for as many of n bytes as are bulk, and returns how many.
func (d *decoder) tookBulk(n int) int {
	n = min(n, d.bulkLeft)
	d.bulkLeft -= n
	if d.bulkLeft == 0 {
		d.place = nil
		d.sink.Placed(d.from)
	} else if d.place != nil {
		d.place = d.place[n:]
	}
	return n
}
