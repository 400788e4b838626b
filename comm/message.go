package comm

import (
	"fmt"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/memory"
)

func checkMessage[T any](c *Comm, peer, tag int) error {
	if peer != NoRank && (peer < 0 || peer >= c.Size()) {
		return fault.BadRank(peer, c.Size())
	}
	if tag < 0 || tag > engine.MaxTag {
		return fmt.Errorf("%w: tag %d is not from 0 to %d", ErrRange, tag, engine.MaxTag)
	}
	return datatype.Of[T]().Err()
}

// Send sends buf to a rank, and returns when buf can be reused. Up to 64 KiB it
// does not wait for the Recv. Messages with one sender and tag arrive in order.
func Send[T any](c *Comm, buf []T, to, tag int) error {
	if err := checkMessage[T](c, to, tag); err != nil || to == NoRank {
		return failed("Send", err)
	}
	return failed("Send", c.group().Send(memory.Bytes(buf), to, tag))
}

// Recv waits for the next message from a rank with this tag, and returns how many
// elements it stored in buf. A message that does not fit is [ErrRange], and stays
// for the next Recv.
func Recv[T any](c *Comm, buf []T, from, tag int) (n int, err error) {
	if err := checkMessage[T](c, from, tag); err != nil || from == NoRank {
		return 0, failed("Recv", err)
	}
	unit := max(memory.SizeOf[T](), 1)
	n, err = c.group().Recv(memory.Bytes(buf), unit, from, tag)
	return n / unit, failed("Recv", err)
}
