package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"github.com/rma/rma/internal/memory"
)

// A Kind says what a message is for.
type Kind uint8

const (
	kindPadding Kind = iota + 1
	kindRound
	kindLetter
	kindOffer
	kindAccept
	kindChunk
	kindBye
	kindFailure
	// KindReply goes to the handler that [Peer.OpenPort] gave Port.
	KindReply
	// KindSignal, and all kinds after it, go to the handler that [Engine.OpenPort]
	// gave Port. A signal may also have come with a one-sided write, and then has
	// only Port and Notify.
	KindSignal
	// KindUser is the first kind that the layers above may define.
	KindUser
)

// Bits of Header.Flags.
const (
	flagPart = 1 << iota // a Part follows the header
	flagBulk             // the payload follows the frame
	// FlagNoPayload says that Len counts bytes asked for, not bytes carried.
	FlagNoPayload
	// FlagUser is the first flag that the layers above may define.
	FlagUser
)

// A Header starts each message of a frame. Headers are in the machine's byte
// order, and 8-aligned. The engine reads Kind, Flags, Port and Len; the rest
// belongs to the kind.
type Header struct {
	Kind           Kind
	Flags          uint8
	Op, Elem       uint8
	Port, Reply    uint16
	Notify, Layout uint16
	Len            uint32
	Offset         uint64
}

// A Part places a message in a transfer of Total bytes. A message without one is
// the whole transfer.
type Part struct{ At, Total uint64 }

const (
	// HeaderSize is the length of a Header.
	HeaderSize = 24
	partSize   = 16
)

// Lead joins the first four fields of a Header, for Set.
func Lead(kind Kind, flags, op, elem uint8) uint32 {
	return uint32(kind) | uint32(flags)<<8 | uint32(op)<<16 | uint32(elem)<<24
}

// Set fills in h, for a whole message with no Notify or Layout. A literal would be made
// aside, and copied with a stall.
func (h *Header) Set(lead uint32, port, reply uint16, n int, offset uint64) {
	binary.LittleEndian.PutUint32((*[4]byte)(unsafe.Pointer(h))[:], lead)
	h.Port, h.Reply, h.Notify, h.Layout, h.Len, h.Offset = port, reply, 0, 0, uint32(n), offset
}

// Footprint is the length in a frame of a whole message that carries n bytes.
func Footprint(n int) int { return (HeaderSize + n + 7) &^ 7 }

// HeaderOf returns the first header of a frame that is long enough for one.
func HeaderOf(frame []byte) *Header { return (*Header)(unsafe.Pointer(unsafe.SliceData(frame))) }

// Payload returns the n bytes that follow h, for a caller that knows its frame to hold them.
func (h *Header) Payload(n int) []byte {
	if n == 0 {
		return nil // a pointer past the frame could belong to another object
	}
	return memory.At(unsafe.Add(unsafe.Pointer(h), HeaderSize), n)
}

// A Message is valid until its handler returns.
type Message struct {
	*Header
	Part
	Payload []byte
}

// Last reports whether m ends its transfer.
func (m *Message) Last() bool { return m.At+uint64(m.Len) == m.Total }

// AppendTo adds a copy of m to a frame, from which Decode reads it again.
func (m *Message) AppendTo(frame []byte) []byte {
	frame = append(frame, memory.BytesOf(m.Header)...)
	if m.Flags&flagPart != 0 {
		frame = append(frame, memory.BytesOf(&m.Part)...)
	}
	var padding [8]byte
	return append(append(frame, m.Payload...), padding[:-len(m.Payload)&7]...)
}

var errTruncated = errors.New("a message runs past its frame")

// Decode reads the first message of a frame, and returns what follows it.
func (m *Message) Decode(frame []byte) (rest []byte, err error) {
	if len(frame) < HeaderSize {
		return nil, errTruncated
	}
	h := memory.As[Header](frame)
	m.Header, m.Part, rest = h, Part{0, uint64(h.Len)}, frame[HeaderSize:]
	if h.Flags&flagPart != 0 {
		if len(rest) < partSize {
			return nil, errTruncated
		}
		m.Part, rest = *memory.As[Part](rest), rest[partSize:]
		if m.At > m.Total || uint64(h.Len) > m.Total-m.At || m.Total >= 1<<62 {
			return nil, fmt.Errorf("%d bytes at %d lie outside a transfer of %d", h.Len, m.At, m.Total)
		}
	}
	carried := int(h.Len)
	if h.Flags&(flagBulk|FlagNoPayload) != 0 {
		carried = 0
	}
	if memory.RoundUp(carried, 8) > len(rest) {
		return nil, errTruncated
	}
	m.Payload = rest[:carried]
	return rest[memory.RoundUp(carried, 8):], nil
}

// The engine's own kinds keep a 48-bit tag in three fields that they do not need.
func (h *Header) setTag(tag uint64) {
	h.Port, h.Notify, h.Layout = uint16(tag), uint16(tag>>16), uint16(tag>>32)
}

func (h *Header) tag() uint64 { return uint64(h.Port) | uint64(h.Notify)<<16 | uint64(h.Layout)<<32 }
