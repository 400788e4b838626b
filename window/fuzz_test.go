package window

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sourcegraph/conc/panics"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/internal/memory"
	rmasync "github.com/rma/rma/sync"
	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/shm"
)

// A tap is a transport of messages alone, through which a test speaks for the peer.
// The engine's lock guards it.
type tap struct {
	transport.Transport
	sink transport.Sink
	// Once void is set, frames are written there and go nowhere.
	void []byte
	full bool
}

type tapLink struct {
	transport.Link
	tap *tap
}

func (t *tap) Start(addresses [][]byte, sink transport.Sink) error {
	t.sink = sink
	return t.Transport.Start(addresses, sink)
}

func (t *tap) Link(peer int) transport.Link { return tapLink{t.Transport.Link(peer), t} }

func (l tapLink) Reserve(n int) []byte {
	if l.tap.full {
		return nil
	} else if l.tap.void != nil {
		return l.tap.void
	}
	return l.Link.Reserve(n)
}

func (l tapLink) Send(n int) {
	if l.tap.void == nil {
		l.Link.Send(n)
	}
}

// Bits of a trial's setting.
const (
	onDynamic = 1 << iota
	// behindLock has the target hold its own lock while the frame arrives.
	behindLock
	linkFull
)

const (
	guardBytes  = 256
	windowBytes = 64 << 10
	resultBytes = 32
	guardByte   = 0xA5
)

// A trial gives rank 0 a frame as if from rank 1. Rank 0 awaits the replies to a
// contiguous and a strided Get.
type trial struct {
	setting uint8
	frame   []byte
	bulk    int

	tap tap
	// arena has the window and both results, with guards around each.
	arena   []byte
	failure error
	used    uint64
}

func (r *trial) part(i int) []byte {
	if i == 0 {
		return r.arena[guardBytes:][:windowBytes]
	}
	return r.arena[windowBytes+(i+1)*guardBytes+(i-1)*resultBytes:][:resultBytes]
}

var errTried = errors.New("the trial is over")

func (r *trial) run(t *testing.T) {
	r.arena = bytes.Repeat([]byte{guardByte}, windowBytes+2*resultBytes+4*guardBytes)
	hub, quiet, over := new(shm.Hub), make(chan struct{}), make(chan struct{})
	err := comm.Spawn(2, func(world *comm.Comm) (err error) {
		var win *Win[byte]
		if r.setting&onDynamic != 0 {
			win, err = CreateDynamic[byte](world)
		} else {
			win, err = Create(world, [][]byte{r.part(0), make([]byte, resultBytes)}[world.Rank()])
		}
		if world.Rank() == 1 {
			close(quiet)
			<-over
			return errors.Join(err, errTried)
		}
		defer close(over)
		if <-quiet; err == nil {
			if recovered := panics.Try(func() { err = r.deliver(win) }); recovered != nil {
				t.Error(recovered)
			}
		}
		if err != nil {
			t.Error(err)
		}
		return errTried
	}, comm.Check(false), comm.Transport("verbs"), func(o *job.Options) {
		o.OpenVerbs = func(cfg transport.Config) (_ transport.Transport, err error) {
			own := []*tap{&r.tap, {}}[cfg.Rank]
			own.Transport, err = hub.Open(cfg)
			return own, err
		}
	})
	if !errors.Is(err, errTried) {
		t.Fatal(err)
	}
	if r.failure != nil && !errors.Is(r.failure, comm.ErrPeerFailed) {
		t.Errorf("got %v, want ErrPeerFailed", r.failure)
	}
	outside := bytes.Count(r.arena, []byte{guardByte})
	for i := range 3 {
		outside -= bytes.Count(r.part(i), []byte{guardByte})
	}
	if outside != 4*guardBytes {
		t.Error("bytes outside the window and the results are written")
	}
	// Replies may queue up to a fixed margin, and each message may announce a letter.
	if r.used > uint64(48<<20+len(r.frame)/memory.SizeOf[engine.Header]()*engine.MaxEager/2) {
		t.Errorf("a frame of %d bytes takes %d", len(r.frame), r.used)
	}
}

func (r *trial) deliver(win *Win[byte]) (err error) {
	e := win.engine
	locked := func(f func()) {
		e.Lock()
		defer e.Unlock()
		f()
	}
	locked(func() { r.tap.void = memory.Aligned(r.tap.Limits().MaxFrame) })
	if r.setting&onDynamic != 0 {
		_, err = win.Attach(r.part(0))
	}
	if r.setting&behindLock != 0 {
		err = errors.Join(err, win.Lock(Exclusive, 0))
	}
	err = errors.Join(err, win.Lock(Shared, 1, NoCheck), win.Get(r.part(1), 1, 0),
		win.Get(r.part(2), 1, 0, OriginType(datatype.Vector(4, 4, 8, datatype.Byte))))
	frame := memory.Aligned(min(len(r.frame), len(r.tap.void)) &^ 7)
	copy(frame, r.frame)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	locked(func() {
		e.PushLocked()
		if r.tap.full = r.setting&linkFull != 0; r.bulk == 0 {
			r.tap.sink.Receive(1, frame)
		} else if space := r.tap.sink.Place(1, frame, r.bulk); space != nil {
			clear(space[:r.bulk:len(space)])
			r.tap.sink.Placed(1)
		}
		// The release and the replay stay in this goroutine, where a panic is seen.
		if r.setting&behindLock != 0 {
			win.self.control.Lock.Release(rmasync.Exclusive)
			win.gate.Admit()
		}
		r.tap.full = false
	})
	runtime.ReadMemStats(&after)
	r.failure, r.used = e.Err(), after.TotalAlloc-before.TotalAlloc
	return err
}

// The engine's flags, as they are on the wire.
const wirePart, wireBulk = 1, 2

func message(h engine.Header, payload []byte) []byte {
	h.Len += uint32(len(payload))
	return slices.Concat(memory.BytesOf(&h), payload, make([]byte, -len(payload)&7))
}

func partOf(h engine.Header, at, total uint64, payload []byte) []byte {
	h.Flags |= wirePart
	return slices.Insert(message(h, payload), memory.SizeOf[engine.Header](), memory.BytesOf(&engine.Part{At: at, Total: total})...)
}

func definition(t *datatype.Type) []byte {
	encoding, _ := t.AppendBinary(nil) // an invalid type gives an invalid definition
	return message(engine.Header{Kind: kindDefine}, encoding)
}

// sampleFrames returns what a target must accept and refuse, for memory at base.
func sampleFrames(base uint64) (good, bad map[string][]byte) {
	type header = engine.Header
	const sum, noOp, int64s = uint8(datatype.Sum), uint8(datatype.NoOp), uint8(datatype.KindInt64)
	const asks = engine.FlagNoPayload
	words, strided := bytes.Repeat([]byte{1}, 16), definition(datatype.Vector(2, 1, 3, datatype.Int64))
	nested := datatype.Vector(2, 1, -2, datatype.Indexed([]int{1, 3}, []int{9, 2}, datatype.Int16))
	mixed := datatype.Struct([]int{1, 2}, []int{0, 16}, []*datatype.Type{datatype.Int64, datatype.Float32})
	pairs := datatype.Vector(2, 1, 2, datatype.Of[datatype.Loc[float32]]())
	epoch := func(kind engine.Kind, a rmasync.Access) []byte { return message(header{Kind: kind, Op: uint8(a)}, nil) }
	put := message(header{Kind: kindPut, Offset: base + windowBytes - 16, Notify: 1}, words)
	good = map[string][]byte{
		"put":        put,
		"part":       partOf(header{Kind: kindPut, Offset: base}, 16, 48, words),
		"get":        message(header{Kind: kindGet, Flags: asks, Len: 64, Offset: base}, nil),
		"accumulate": message(header{Kind: kindAccumulate, Op: sum, Elem: int64s, Offset: base + 1}, words),
		"read":       message(header{Kind: kindGetAccumulate, Flags: asks, Op: noOp, Elem: int64s, Len: 8, Offset: base}, nil),
		"swap":       message(header{Kind: kindCompareAndSwap, Elem: int64s, Offset: base}, words),
		"strided":    slices.Concat(strided, message(header{Kind: kindGetAccumulate, Op: sum, Elem: int64s, Layout: 1, Offset: base}, words)),
		"nested":     slices.Concat(definition(nested), partOf(header{Kind: kindPut, Layout: 1, Offset: base}, 3, 16, words[:9]), message(header{Kind: kindForget}, nil)),
		"mixed":      slices.Concat(definition(mixed), message(header{Kind: kindAccumulate, Op: uint8(datatype.Replace), Layout: 1, Offset: base}, words)),
		"pairs": slices.Concat(definition(pairs),
			message(header{Kind: kindAccumulate, Op: uint8(datatype.MaxLoc), Elem: uint8(datatype.KindLocFloat32), Layout: 1, Offset: base}, words)),
		"epoch":   slices.Concat(epoch(kindEnter, rmasync.Exclusive), put, epoch(kindLeave, rmasync.Exclusive), message(header{Kind: kindFlush}, nil)),
		"replies": slices.Concat(message(header{Kind: engine.KindReply}, make([]byte, resultBytes)), message(header{Kind: engine.KindReply}, words)),
		"refusal": message(header{Kind: engine.KindReply, Op: replyRefusal}, nil),
		"lease":   partOf(header{Kind: kindLease, Offset: base}, 0, 8, nil),
	}
	bad = map[string][]byte{
		"past the end":     message(header{Kind: kindPut, Offset: base + windowBytes - 15}, words),
		"wraps around":     message(header{Kind: kindPut, Offset: 1<<64 - 8}, words),
		"layout past end":  slices.Concat(strided, message(header{Kind: kindPut, Layout: 1, Offset: base + windowBytes - 16}, words)),
		"unknown layout":   message(header{Kind: kindPut, Layout: 1, Offset: base}, words),
		"layout too short": slices.Concat(strided, partOf(header{Kind: kindPut, Layout: 1, Offset: base}, 16, 32, words)),
		"huge layout":      partOf(header{Kind: kindDefine}, 0, 1<<40, words),
		"rubbish layout":   message(header{Kind: kindDefine}, bytes.Repeat([]byte{0xFF}, 16)),
		"put of nothing":   message(header{Kind: kindPut, Flags: asks, Op: noOp, Len: 8, Offset: base}, nil),
		"bulk is missing":  message(header{Kind: kindPut, Flags: wireBulk, Len: 8, Offset: base}, nil),
		"no operator":      message(header{Kind: kindAccumulate, Op: 200, Elem: int64s, Offset: base}, words),
		"no element":       message(header{Kind: kindAccumulate, Op: sum, Elem: 200, Offset: base}, words),
		"half an element":  message(header{Kind: kindAccumulate, Op: sum, Elem: int64s, Offset: base}, words[:12]),
		"wide swap":        message(header{Kind: kindCompareAndSwap, Elem: uint8(datatype.KindComplex128), Offset: base}, words),
		"no such slot":     message(header{Kind: engine.KindSignal, Notify: 64}, nil),
		"unlock unheld":    epoch(kindLeave, rmasync.Shared),
		"return unrevoked": message(header{Kind: kindReturn, Offset: base}, nil),
		"long reply":       message(header{Kind: engine.KindReply}, make([]byte, resultBytes+1)),
		"no such window":   message(header{Kind: kindPut, Port: 1}, words),
	}
	return good, bad
}

func TestTargetChecksEveryMessage(t *testing.T) {
	good, bad := sampleFrames(0)
	for name, frame := range good {
		for _, setting := range []uint8{0, behindLock} {
			r := trial{setting: setting, frame: frame}
			if r.run(t); r.failure != nil {
				t.Errorf("%s: %v", name, r.failure)
			}
		}
	}
	for name, frame := range bad {
		r := trial{frame: frame}
		if r.run(t); r.failure == nil || !strings.Contains(r.failure.Error(), "rank 1: rank 0 refused its message") {
			t.Errorf("%s: got %v, want a refusal", name, r.failure)
		}
		if bytes.Count(r.arena, []byte{guardByte}) != len(r.arena) {
			t.Errorf("%s: data has moved", name)
		}
	}
}

func TestRequestsBeyondCreditAreRefused(t *testing.T) {
	get := message(engine.Header{Kind: kindGet, Flags: engine.FlagNoPayload, Len: 32 << 10}, nil)
	enter := message(engine.Header{Kind: kindEnter, Op: uint8(rmasync.Shared)}, nil)
	for name, setting := range map[string]uint8{"served": linkFull, "replayed": linkFull | behindLock} {
		r := trial{setting: setting, frame: slices.Concat(enter, bytes.Repeat(get, 1300))}
		if r.run(t); r.failure == nil {
			t.Errorf("%s: %d bytes of replies are queued", name, r.used)
		}
	}
}

func FuzzServe(f *testing.F) {
	for setting, base := range map[uint8]uint64{0: 0, behindLock: 0, onDynamic: regionGap} {
		good, bad := sampleFrames(base)
		for _, frame := range good {
			f.Add(setting, frame, uint16(0))
		}
		for _, frame := range bad {
			f.Add(setting, frame, uint16(0))
		}
		for _, kind := range []engine.Kind{kindPut, engine.KindReply} {
			f.Add(setting, message(engine.Header{Kind: kind, Flags: wireBulk, Len: 24, Offset: base}, nil), uint16(24))
		}
	}
	f.Fuzz(func(t *testing.T, setting uint8, frame []byte, bulk uint16) {
		(&trial{setting: setting, frame: frame, bulk: int(bulk)}).run(t)
	})
}
