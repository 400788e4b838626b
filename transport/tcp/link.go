package tcp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/internal/mesh"
)

// readsPerPoll keeps one busy link from starving the others.
const readsPerPoll = 8

var errClosed = fmt.Errorf("the peer closed the connection: %w", io.EOF)

// backlogs is a pool so that the memory of a burst is given back.
var backlogs = sync.Pool{New: func() any { return new(bytes.Buffer) }}

type link struct {
	endpoint *endpoint
	peer     int
	socket   *socket // nil until connected, and once lost
	slot     int     // in the poller

	reserved *buffer
	// backlog is nil, or the rest of a message that the socket had no room for.
	// The link refuses until it has left.
	backlog *bytes.Buffer
	held    bool // the kernel may be holding back a last packet
	// sendErr stops sending. The link is lost once what had arrived is delivered.
	sendErr  error
	ackAsked bool // since the last frame

	in decoder
}

func (l *link) Ready() bool                  { return l.socket != nil }
func (l *link) OneSided() transport.OneSided { return nil }
func (l *link) canSend() bool                { return l.socket != nil && l.sendErr == nil }

func (l *link) Reserve(n int) []byte {
	if !l.canSend() || l.backlog != nil || n > maxFrame {
		return nil
	}
	if l.reserved == nil {
		l.reserved = l.endpoint.buffers.take()
	}
	return l.reserved[headerSize : headerSize+maxFrame : headerSize+maxFrame]
}

func (l *link) Send(n int)                  { l.send(n, nil, false) }
func (l *link) SendBulk(n int, bulk []byte) { l.send(n, bulk, false) }
func (l *link) HoldBulk(n int, bulk []byte) { l.send(n, bulk, true) }

func (l *link) Push() {
	if l.held && l.canSend() {
		l.held = false
		push(l.socket.fd)
	}
}

func (l *link) send(n int, bulk []byte, hold bool) {
	l.write(l.reserved.seal(n, len(bulk)), bulk, hold)
	l.endpoint.buffers.give(l.reserved)
	l.reserved, l.ackAsked = nil, false
}

// write sends head and then bulk, and copies what does not fit to the backlog.
func (l *link) write(head, bulk []byte, hold bool) {
	if !l.canSend() {
		return
	}
	if l.backlog == nil {
		n := l.transmit(head, bulk, hold)
		if n == len(head)+len(bulk) || l.sendErr != nil {
			return
		}
		head, bulk = head[min(n, len(head)):], bulk[max(n-len(head), 0):]
		l.backlog = backlogs.Get().(*bytes.Buffer)
		l.endpoint.poller.wantRoom(l, true)
		l.endpoint.rearm()
	}
	l.backlog.Write(head)
	l.backlog.Write(bulk)
}

// transmit returns how many bytes the socket took.
func (l *link) transmit(head, bulk []byte, hold bool) int {
	l.held = hold
	beforeSend()
	n, err := l.endpoint.vectors.send(l.socket.fd, head, bulk, hold)
	if err != nil {
		l.sendErr = err
		l.socket.shut()
	}
	return n
}

// resume sends more of the backlog, and reports whether that was all.
func (l *link) resume() bool {
	l.backlog.Next(l.transmit(l.backlog.Bytes(), nil, false))
	if l.backlog.Len() > 0 && l.sendErr == nil {
		return false
	}
	l.backlog.Reset()
	backlogs.Put(l.backlog)
	l.backlog = nil
	l.endpoint.poller.wantRoom(l, false)
	return true
}

// Idle waits for the peer's kernel to hold everything: a socket that is closed
// while data arrives is reset, and drops what it has yet to send.
func (l *link) Idle() bool {
	if l.acknowledged() {
		return true
	}
	if !l.ackAsked {
		l.ackAsked = true
		l.write(ackRequest[:], nil, false)
	}
	if e := l.endpoint; !slices.Contains(e.draining, l) {
		e.draining = append(e.draining, l)
		e.rearm()
	}
	return false
}

func (l *link) acknowledged() bool {
	return !l.canSend() || l.backlog == nil && unacknowledged(l.socket.fd) == 0
}

// receive delivers what has arrived, and reports whether anything had.
func (l *link) receive() (active bool) {
	for range readsPerPoll {
		first, second := l.in.space()
		n, err := l.endpoint.vectors.receive(l.socket.fd, first, second)
		if n > 0 {
			afterReceive()
			active = true
			err = l.in.advance(n)
		}
		if err != nil {
			l.lose(err)
			return true
		}
		if n < len(first)+len(second) {
			break
		}
	}
	l.in.rest()
	if l.in.ackWanted {
		l.in.ackWanted = false
		acknowledgeNow(l.socket.fd)
	}
	return active
}

func (l *link) lose(cause error) {
	e := l.endpoint
	if errors.Is(cause, errClosed) && l.sendErr != nil {
		cause = l.sendErr
	}
	if l.socket.silent.Load() || errors.Is(cause, unix.ETIMEDOUT) {
		cause = fmt.Errorf("its host has been silent for %v: %w", mesh.Timeout(e.cfg), unix.ETIMEDOUT)
	}
	e.poller.remove(l)
	cause = errors.Join(cause, e.release(l.socket))
	l.socket, l.backlog, l.in = nil, nil, decoder{}
	e.sink.Lost(l.peer, fmt.Errorf("tcp: %w", cause))
}
