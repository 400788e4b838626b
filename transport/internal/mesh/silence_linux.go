package mesh

import (
	"time"

	"golang.org/x/sys/unix"
)

// limitRetransmission bounds how long data may stay unacknowledged, or unsent
// behind a closed window. Zero restores the default of about 15 minutes for the
// first, and no bound for the second.
func limitRetransmission(fd int, limit time.Duration) error {
	return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
}

// limitConnect bounds how long a call may go unanswered.
func limitConnect(fd int, limit time.Duration) error { return limitRetransmission(fd, limit) }

// segmentsReceived counts probes and acknowledgements too. It is 0 if unknown.
func segmentsReceived(fd int) uint32 {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0
	}
	return info.Segs_in
}
