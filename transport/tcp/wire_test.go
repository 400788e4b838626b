package tcp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"testing"
	"unsafe"

	"github.com/rma/rma/transport"
)

// A transcript is a sink that describes each message. It drops bulk after a frame
// whose first byte is odd.
type transcript struct {
	transport.Sink
	t           *testing.T
	lines       []string
	frame, bulk []byte
}

func describe(frame, bulk []byte) string {
	return fmt.Sprint(len(frame), crc32.ChecksumIEEE(frame), len(bulk), crc32.ChecksumIEEE(bulk))
}

func (s *transcript) Receive(from int, frame []byte) {
	s.Place(from, frame, 0)
	s.Placed(from)
}

func (s *transcript) Place(_ int, frame []byte, n int) []byte {
	if uintptr(unsafe.Pointer(&frame[0]))%8 != 0 {
		s.t.Error("a frame is not aligned")
	}
	if s.frame, s.bulk = bytes.Clone(frame), nil; frame[0]%2 == 0 {
		s.bulk = make([]byte, n)
	}
	return s.bulk
}

func (s *transcript) Placed(int) { s.lines = append(s.lines, describe(s.frame, s.bulk)) }

// parse is the reference for the decoder.
func parse(stream []byte) (lines []string, valid bool) {
	for len(stream) >= headerSize {
		header, rest := stream[:headerSize], stream[headerSize:]
		if bytes.Equal(header, ackRequest[:]) {
			stream = rest
			continue
		}
		frame, n := int(binary.LittleEndian.Uint32(header)), int(binary.LittleEndian.Uint32(header[4:]))
		if frame < 8 || frame > maxFrame || frame%8 != 0 || n > maxBulk {
			return lines, false
		}
		end := (frame + n + 7) / 8 * 8
		if end > len(rest) {
			break
		}
		bulk := rest[end-n : end]
		if rest[0]%2 == 1 {
			bulk = nil
		}
		lines, stream = append(lines, describe(rest[:frame], bulk)), rest[end:]
	}
	return lines, true
}

func encode(first byte, frame, bulk int) []byte {
	var b buffer
	b[headerSize] = first
	message := b.seal(frame, bulk)
	for i := range bulk {
		message = append(message, byte(i%251))
	}
	return message
}

// FuzzDecoder checks that no stream, however it is cut into reads, sets the decoder
// apart from the reference.
func FuzzDecoder(f *testing.F) {
	small := slices.Concat(encode(0, 8, 0), encode(2, 16, 5), ackRequest[:], encode(1, 8, 700), encode(4, 24, 1000), encode(3, 8, 0))
	for _, cut := range []uint16{0, 2, 7, 100, 65535} {
		f.Add(small, cut, uint8(1))
		f.Add(small, cut, uint8(100))
	}
	f.Add(slices.Concat(small, encode(0, maxFrame, 70001), encode(1, maxFrame, 70001)), uint16(65535), uint8(1))
	for _, bad := range [][2]uint64{{0, 0}, {0, 8}, {12, 0}, {maxFrame + 8, 0}, {8, maxBulk + 1}} {
		f.Add(binary.LittleEndian.AppendUint64(slices.Clip(small), bad[0]|bad[1]<<32), uint16(9), uint8(0))
	}
	var pool buffers
	f.Fuzz(func(t *testing.T, piece []byte, cut uint16, repeats uint8) {
		stream := bytes.Repeat(piece, 1+min(int(repeats), (256<<10)/(len(piece)+1)))
		want, valid := parse(stream)
		sink := &transcript{t: t}
		d := decoder{sink: sink, buffers: &pool}
		var err error
		for len(stream) > 0 && err == nil {
			first, second := d.space()
			read := stream[:min(1+int(cut), len(stream))]
			n := copy(first, read)
			n += copy(second, read[n:])
			stream, err = stream[n:], d.advance(n)
			d.rest()
		}
		if (err == nil) != valid || !slices.Equal(sink.lines, want) {
			t.Errorf("decoded %q, %v; want %q, valid: %t", sink.lines, err, want, valid)
		}
	})
}
