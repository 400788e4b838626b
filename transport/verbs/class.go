package verbs

import "github.com/rma/rma/transport"

// A class holds the tuning that depends on what kind of device does the work.
type class struct {
	inline, pieces int // the most to ask a queue pair for
	// pinFrom is the length from which registering a segment beats staging it.
	pinFrom int
	// pipeline is how many buffers a long segment fills before they are posted.
	pipeline int
	// batch and chain are those of transport.Limits.
	batch, chain int
	costs        transport.Costs
}

// hardware is estimated for a 100 Gb/s adapter, not measured. A request of 192
// inline bytes or 12 pieces fits a 256-byte mlx5 queue entry. Registration costs
// about 16 µs and then half as much as copying, which overlaps with the transfer.
var hardware = class{
	inline: 192, pieces: 12, pinFrom: 1 << 20, pipeline: 2, batch: 4 << 10,
	costs: transport.Costs{
		InjectCall: 2000, InjectSegment: 100, InjectByte: 0.08,
		PackCall: 3000, PackSegment: 4, PackByte: 0.15,
	},
}

// software is fitted to "rma bench sweep" on Soft-RoCE, on emulated CPUs.
// The kernel moves the data during the post, so nothing overlaps, and every packet
// is dear. Registration costs as much as copying some 200 KiB.
var software = class{
	inline: 512, pieces: 32, pinFrom: 256 << 10, pipeline: 16, batch: bufferSize, chain: 64 << 10,
	costs: transport.Costs{
		InjectCall: 26000, InjectSegment: 12000, InjectByte: 9.3,
		PackCall: 28000, PackSegment: 10, PackByte: 11.2,
	},
}
