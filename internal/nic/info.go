package nic

import "fmt"

// DeviceInfo describes a device.
type DeviceInfo struct {
	Name string
	// Err says why the device cannot be used. The rest may then be unset.
	Err error
	// Software says that the host's CPUs emulate the device.
	Software bool
	// Near says that the device is on the caller's NUMA node.
	Near    bool
	Atomics bool

	MaxDepth, MaxReceives, MaxCompletions int // entries of each kind of queue
	MaxPieces                             int // of any request
	MaxReadsOut, MaxReadsIn               int
	Ports                                 []PortInfo
}

// PortInfo describes a port.
type PortInfo struct {
	Number          int
	Active          bool
	Ethernet        bool // RoCE, rather than InfiniBand
	NeedsGlobal     bool // every packet must have a global routing header
	LID             uint16
	MTU, MaxMessage int
	Gbps            float64
	GIDs            []GID    // without the table's empty slots
	PKeys           []uint16 // in host byte order
}

// A GID is an entry of a port's address table.
type GID struct {
	Index  int
	Value  [16]byte
	RoCEv2 bool
}

// A Status is the outcome of a request. The values are those of ibv_wc_status.
type Status uint8

// The outcomes that a reliable connection can have.
const (
	Success         Status = 0
	LocalLength     Status = 1
	LocalProtection Status = 4
	Flushed         Status = 5
	RemoteInvalid   Status = 9
	RemoteAccess    Status = 10
	RemoteOperation Status = 11
	RetriesExceeded Status = 12
	NotReady        Status = 13
)

var statusText = map[Status]string{
	Success:         "success",
	LocalLength:     "local length error",
	LocalProtection: "local protection error",
	Flushed:         "the queue pair is in the error state",
	RemoteInvalid:   "the peer's device found the request invalid",
	RemoteAccess:    "the peer's device refused access to its memory",
	RemoteOperation: "the peer's device could not complete the request",
	RetriesExceeded: "the peer's device does not answer",
	NotReady:        "the peer has no receive buffer",
}

func (s Status) String() string {
	if text, ok := statusText[s]; ok {
		return text
	}
	return fmt.Sprintf("ibv_wc_status %d", uint8(s))
}
