package verbs

import (
	"errors"
	"net"

	"github.com/rma/rma/internal/nic"
	"github.com/rma/rma/transport"
)

type linkState uint8

const (
	connecting linkState = iota
	ready
	dead
)

// A link is a reliable connection to one peer.
//
// Every frame and signal takes one of the link's credits, which stand for the
// peer's receive buffers. Credits come back in the immediate value of any send.
//
// A frame or a staged segment that has been accepted but cannot start is the
// link's backlog. The link takes nothing new until Poll has worked that off.
type link struct {
	e     *endpoint
	peer  int
	state linkState
	sendQueue

	credits int // frames and signals that may be sent
	owed    int // credits to return to the peer
	buffers int // pool buffers that this link's requests hold

	frame       []byte  // reserved, or parked; nil if neither
	frameBuffer *buffer // nil if frame is an unregistered spare
	parked      int     // the length of a frame that follows rest
	rest        transfer
	waiting     bool // listed in endpoint.waiting

	readBack nic.Request
	mine     greeting
	conn     *net.TCPConn
	cause    error
}

func (e *endpoint) newLink(peer int) *link {
	// Numbering starts past 0, so that no ticket is 0.
	l := &link{e: e, peer: peer, credits: frameWindow, sendQueue: sendQueue{last: 1, done: 1, signaled: 1, ticket: 1}}
	e.links[peer] = l
	if e.broken != nil {
		l.fail(e.broken)
	}
	return l
}

func (l *link) Ready() bool { return l.state == ready }

func (l *link) OneSided() transport.OneSided {
	if l.e.atomics {
		return atomicLink{l}
	}
	return l
}

// accepting reports whether the link is connected and has no backlog.
func (l *link) accepting() bool {
	return l.state == ready && l.parked == 0 && !l.rest.pending()
}

func (l *link) Reserve(n int) []byte {
	switch {
	case n > bufferSize || l.state != ready || l.parked > 0:
		return nil
	case l.frame != nil:
		return l.frame
	case l.credits == 0 || l.rest.pending():
		return nil
	}
	l.credits--
	// A reservation may last for long, so all of them get a quarter of the pool.
	e := l.e
	if e.reserved < e.poolSize/4 {
		l.frameBuffer = l.takeBuffer()
	}
	switch last := len(e.spares) - 1; {
	case l.frameBuffer != nil:
		e.reserved++
		l.buffers-- // until it is sent
		l.frame = l.frameBuffer.mem
	case last >= 0:
		l.frame, e.spares = e.spares[last], e.spares[:last]
	default:
		l.frame = make([]byte, bufferSize)
	}
	return l.frame
}

func (l *link) Send(n int) {
	if l.state != ready {
		l.dropFrame()
		return
	}
	l.parked = n
	l.advance()
}

// advance starts what it can of the backlog, and leaves the remainder to Poll.
func (l *link) advance() {
	if !l.workOff() && !l.waiting {
		l.waiting = true
		l.e.waiting = append(l.e.waiting, l)
	}
}

// workOff starts what it can, and reports whether that was everything.
func (l *link) workOff() bool {
	if l.state != ready {
		return true
	}
	if l.rest.pending() {
		if l.stage(&l.rest) {
			l.rest = transfer{}
		}
		l.Push()
	}
	if l.parked > 0 && !l.rest.pending() && l.hasSlot() {
		l.sendParked()
	}
	if l.owed >= frameWindow/2 && l.hasSlot() {
		l.addSend(nic.Piece{})
		l.Push()
	}
	return l.accepting() && l.owed < frameWindow/2
}

// sendParked posts the parked frame, unless that takes a buffer and there is none.
func (l *link) sendParked() {
	e, data := l.e, l.frame[:l.parked]
	switch b := l.frameBuffer; {
	case b != nil:
		e.reserved--
		l.buffers++
		l.frame, l.frameBuffer = nil, nil
		l.addSend(b.piece(data))
		l.addChore(chore{buffer: b})
	case len(data) <= e.class.inline:
		l.addSend(e.page.piece(fill(e.page.mem[inlineAt:], data)))
	default:
		if b = l.takeBuffer(); b == nil {
			l.Push()
			return
		}
		l.addSend(b.piece(fill(b.mem, data)))
		l.addChore(chore{buffer: b})
	}
	l.dropFrame()
	l.Push()
}

// fill copies data to the start of mem, and returns that part.
func fill(mem, data []byte) []byte { return mem[:copy(mem, data)] }

func (l *link) addSend(data nic.Piece) {
	l.add(nic.Request{Op: nic.Send, Immediate: uint32(l.owed)}, data)
	l.owed = 0
}

// dropFrame gives up the frame's space.
func (l *link) dropFrame() {
	if e := l.e; l.frameBuffer != nil {
		e.reserved--
		e.free = append(e.free, l.frameBuffer)
	} else if l.frame != nil {
		e.spares = append(e.spares, l.frame)
	}
	l.frame, l.frameBuffer, l.parked = nil, nil, 0
}

func (l *link) Idle() bool {
	if l.state != ready {
		return true
	}
	// Only a completion shows that an unsignaled request has arrived.
	if l.signaled < l.last && l.accepting() && l.hasSlot() {
		l.addReadBack()
		l.Push()
	}
	return l.accepting() && l.done == l.last
}

// receive delivers what has come into a receive buffer, and recycles the buffer.
func (e *endpoint) receive(c *nic.Completion) {
	b := e.receives[c.ID&^receiveBit]
	l := e.byPair[c.QueuePair]
	switch {
	case l == nil:
	case c.Status != nic.Success:
		l.fail(errors.New(c.Status.String()))
	case c.IsSignal:
		l.becomeReady() // the peer's ready byte may still be on its way
		e.sink.Signal(l.peer, c.Immediate)
		l.owed++
	default:
		l.becomeReady()
		l.credits += int(c.Immediate)
		if c.Length > 0 {
			e.sink.Receive(l.peer, b.mem[:c.Length:c.Length])
			l.owed++
		}
	}
	e.unposted = append(e.unposted, nic.Receive{ID: c.ID, Piece: b.piece(b.mem)})
	if len(e.unposted) >= repostBatch {
		e.must(e.repost())
	}
	if l != nil && l.owed >= frameWindow/2 {
		l.advance()
	}
}

// fail stops the link at once. Poll then buries it.
func (l *link) fail(cause error) {
	if l.state == dead {
		return
	}
	l.state, l.cause = dead, cause
	l.e.failed = append(l.e.failed, l)
	l.e.sink.Wake()
}

// release destroys a dead link's queue pair, and frees what its requests held.
// A reservation stays valid until its Send.
func (l *link) release() error {
	if l.pair == nil {
		return nil
	}
	err := l.pair.Close()
	l.closeStage()
	for i := l.firstChore; i < len(l.chores); i++ {
		l.chores[i].into = nil
		l.perform(&l.chores[i])
	}
	if l.parked > 0 {
		l.dropFrame()
	}
	l.sendQueue, l.rest = sendQueue{last: l.last, done: l.done}, transfer{}
	return err
}
