package tcp

import (
	"bytes"
	"testing"

	"golang.org/x/sys/unix"
)

func TestHeldBulkLeaves(t *testing.T) {
	ranks := star(t, 2)
	a, b := ranks[0], ranks[1]
	b.landing = make([]byte, 1001)
	l := a.Link(1).(*link)
	for i, release := range []func(){l.Push, func() { l.Idle() }, func() { l.Reserve(8); l.Send(8) }} {
		want := bytes.Repeat([]byte{byte(1 + i)}, len(b.landing))
		l.Reserve(8)
		l.HoldBulk(8, want)
		release()
		unsent, err := unix.IoctlGetUint32(l.socket.fd, unix.SIOCOUTQNSD)
		must(t, err)
		b.until(t, "the bulk", func() bool { return b.received > i })
		if unsent > 0 || !bytes.Equal(b.landing, want) {
			t.Errorf("release %d left %d bytes unsent, or the bulk is wrong", i, unsent)
		}
	}
}
