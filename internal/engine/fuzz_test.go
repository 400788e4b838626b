package engine

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/internal/settings"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/transport"
)

const voidFrame = 4 << 10

// A void is a transport that swallows what is sent, and its one link.
type void struct{ transport.Transport }

type voidLink struct {
	transport.Link
	space []byte
}

func (void) Name() string { return "tcp" }
func (void) Limits() transport.Limits {
	return transport.Limits{MaxFrame: voidFrame, InFlight: voidFrame}
}
func (void) Start([][]byte, transport.Sink) error        { return nil }
func (void) Link(int) transport.Link                     { return voidLink{space: memory.Aligned(voidFrame)} }
func (void) Poll() bool                                  { return false }
func (void) Arm(fds []unix.PollFd) ([]unix.PollFd, bool) { return fds, true }
func (void) Disarm([]unix.PollFd)                        {}
func (void) Close() error                                { return nil }
func (l voidLink) Reserve(n int) []byte                  { return l.space[:max(n, voidFrame/2)] }
func (voidLink) Send(int)                                {}
func (voidLink) Idle() bool                              { return true }

// An auditor is a handler that checks what the decoder promises to handlers.
type auditor struct{ t *testing.T }

func (a auditor) Serve(_ *Peer, m *Message) error {
	if m.At > m.Total || uint64(m.Len) > m.Total-m.At || m.Total >= 1<<62 || len(m.Payload) != int(m.Len) && len(m.Payload) != 0 {
		a.t.Errorf("a handler gets %+v, %+v and %d bytes", m.Header, m.Part, len(m.Payload))
	}
	return nil
}

func (a auditor) Place(p *Peer, m *Message) ([]byte, error) {
	return make([]byte, m.Len), a.Serve(p, m)
}
func (auditor) Placed(*Peer, *Message) {}

func encode(h Header, part *Part, payload []byte) []byte {
	var front []byte
	if h.Len += uint32(len(payload)); part != nil {
		h.Flags, front = h.Flags|flagPart, memory.BytesOf(part)
	}
	return slices.Concat(memory.BytesOf(&h), front, payload, make([]byte, -len(payload)&7))
}

// receive gives a frame from rank 1, and any bulk that follows it, to an engine
// that expects letters with tags 0 and 1. It returns the engine's failure.
func receive(t *testing.T, frame []byte, bulk int) error {
	s, err := settings.Load()
	if err != nil {
		t.Fatal(err)
	}
	cfg := Config{Routes: []stats.Transport{stats.Self, stats.TCP}, InProcess: true, Settings: s, Stats: stats.NewRank(0), Warn: func(string) {}}
	cfg.Transports[stats.TCP] = void{}
	e, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	const guard, room = 64, 32
	mem, world := make([]byte, 2*guard+2*room), e.World()
	aligned := memory.Aligned(min(len(frame), voidFrame) &^ 7)
	copy(aligned, frame)

	e.Lock()
	_, ownErr := e.OpenPort(auditor{t})
	_, replyErr := e.Peer(1).OpenPort(auditor{t})
	world.expect(mem[guard:][:room], 1, 1, 0)
	world.expect(mem[guard+room:][:room], 8, 1, 1)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	if bulk == 0 {
		sink{e}.Receive(1, aligned)
	} else if space := (sink{e}).Place(1, aligned, bulk); space != nil {
		if copy(space, bytes.Repeat([]byte{1}, bulk)); len(space) != bulk {
			t.Errorf("%d bytes are given for a bulk of %d", len(space), bulk)
		}
		sink{e}.Placed(1)
	}
	runtime.ReadMemStats(&after)
	failure := e.Err()
	e.Peer(1).left, e.Peer(1).lost = true, true
	e.Unlock()

	// Each message may announce a letter, for which room is made.
	if used, most := after.TotalAlloc-before.TotalAlloc, uint64(1<<20+len(aligned)/HeaderSize*MaxEager); used > most {
		t.Errorf("a frame of %d bytes takes %d", len(aligned), used)
	}
	if slices.Max(mem[:guard]) != 0 || slices.Max(mem[guard+2*room:]) != 0 {
		t.Error("bytes outside the receives' buffers are written")
	}
	if err := errors.Join(ownErr, replyErr, e.Close()); err != nil {
		t.Error(err)
	}
	return failure
}

var (
	eight   = []byte("12345678")
	offered = encode(Header{Kind: kindOffer}, nil, memory.BytesOf(&offer{Number: 5, Length: 16}))

	goodFrames = map[string][]byte{
		"round":   encode(Header{Kind: kindRound, Reply: 3}, nil, eight),
		"letter":  encode(Header{Kind: kindLetter, Port: 1}, nil, eight),
		"parts":   slices.Concat(encode(Header{Kind: kindLetter}, &Part{0, 16}, eight), encode(Header{Kind: kindLetter}, &Part{8, 16}, eight)),
		"chunk":   slices.Concat(offered, encode(Header{Kind: kindChunk, Offset: 5}, &Part{0, 16}, eight)),
		"handled": slices.Concat(encode(Header{Kind: KindUser}, nil, eight[:3]), encode(Header{Kind: KindReply}, nil, nil)),
		"bye":     slices.Concat(encode(Header{Kind: kindPadding}, nil, nil), encode(Header{Kind: kindBye}, nil, nil)),
	}
	badFrames = map[string][]byte{
		"short header":    eight,
		"short payload":   encode(Header{Kind: KindUser, Len: 8}, nil, eight),
		"short part":      encode(Header{Kind: KindUser, Flags: flagPart}, nil, nil),
		"part outside":    encode(Header{Kind: KindUser}, &Part{9, 16}, eight),
		"no kind":         encode(Header{}, nil, nil),
		"no port":         encode(Header{Kind: KindUser, Port: 1}, nil, nil),
		"no bulk":         encode(Header{Kind: kindLetter, Flags: flagBulk, Len: 8}, nil, nil),
		"no such round":   encode(Header{Kind: kindRound, Reply: 2 * maxRounds}, nil, nil),
		"huge letter":     encode(Header{Kind: kindLetter}, &Part{0, 1 << 40}, eight),
		"chunk unasked":   encode(Header{Kind: kindChunk, Offset: 5}, nil, eight),
		"chunk too long":  slices.Concat(offered, encode(Header{Kind: kindChunk, Offset: 5}, &Part{0, 64}, make([]byte, 64))),
		"accept unasked":  encode(Header{Kind: kindAccept, Offset: 1}, nil, nil),
		"negative length": encode(Header{Kind: kindOffer}, nil, memory.BytesOf(&offer{Number: 1, Length: -1})),
		"its own failure": encode(Header{Kind: kindFailure, Offset: 1}, nil, eight),
	}
)

func TestBadFrameFailsTheJobAndNamesItsSender(t *testing.T) {
	for name, frame := range goodFrames {
		if err := receive(t, frame, 0); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	for name, frame := range badFrames {
		err := receive(t, frame, 0)
		if peer, ok := errors.AsType[*fault.PeerError](err); !ok || peer.Rank != 1 {
			t.Errorf("%s: got %v, want rank 1 to be blamed", name, err)
		}
	}
}

func FuzzReceive(f *testing.F) {
	for _, frames := range []map[string][]byte{goodFrames, badFrames} {
		for _, frame := range frames {
			f.Add(frame, uint16(0))
			f.Add(frame, uint16(8))
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte, bulk uint16) {
		if err := receive(t, frame, int(bulk)); err != nil && !errors.Is(err, fault.ErrPeerFailed) {
			t.Errorf("got %v, want ErrPeerFailed", err)
		}
	})
}

func (auditor) ServeShort(_ *Peer, frame []byte) []byte { return frame }
