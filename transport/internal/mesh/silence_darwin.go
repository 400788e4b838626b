package mesh

import (
	"time"

	"golang.org/x/sys/unix"
)

// limitRetransmission bounds how long data may stay unacknowledged.
func limitRetransmission(fd int, limit time.Duration) error {
	return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_RXT_CONNDROPTIME, int(limit.Seconds()))
}

// limitConnect bounds how long a call may go unanswered.
func limitConnect(fd int, limit time.Duration) error {
	return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_CONNECTIONTIMEOUT, int(limit.Seconds()))
}

// segmentsReceived is unknown, which leaves the timeout to the kernel. Its limit
// on retransmission spares a connection whose window is closed.
func segmentsReceived(int) uint32 { return 0 }
