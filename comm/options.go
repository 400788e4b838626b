package comm

import (
	"strconv"
	"strings"
	"time"

	"github.com/rma/rma/internal/job"
	"github.com/rma/rma/internal/settings"
)

// An Option configures a job. One that names a variable overrides it.
type Option func(*job.Options)

func collect(opts []Option) (o job.Options) {
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

func set(name, value string) Option {
	return func(o *job.Options) { o.Overrides = append(o.Overrides, settings.Set(name, value)) }
}

// Transport lists the transports allowed, of "shm", "verbs" and "tcp" (RMA_TRANSPORT).
func Transport(names ...string) Option { return set("RMA_TRANSPORT", strings.Join(names, ",")) }

// Interface chooses the network interface, by name or CIDR block (RMA_INTERFACE).
func Interface(name string) Option { return set("RMA_INTERFACE", name) }

// Device chooses the RDMA device, as "name[:port[:gid-index]]" (RMA_DEVICE).
func Device(name string) Option { return set("RMA_DEVICE", name) }

// PeerTimeout is how long a host may be silent before it counts as dead (RMA_PEER_TIMEOUT).
func PeerTimeout(d time.Duration) Option { return set("RMA_PEER_TIMEOUT", d.String()) }

// StallWarning is how long a call waits before it says what for; 0 is never (RMA_STALL_WARNING).
func StallWarning(d time.Duration) Option { return set("RMA_STALL_WARNING", d.String()) }

// Check turns the checking mode on or off (RMA_CHECK).
func Check(on bool) Option { return set("RMA_CHECK", strconv.FormatBool(on)) }

// Report turns the end-of-job report on or off (RMA_REPORT).
func Report(on bool) Option { return set("RMA_REPORT", strconv.FormatBool(on)) }

// CrossMemory allows or forbids cross-memory attach (RMA_CROSS_MEMORY).
func CrossMemory(on bool) Option { return set("RMA_CROSS_MEMORY", strconv.FormatBool(on)) }

// MetricsAddr serves Prometheus metrics from host:port upwards (RMA_METRICS_ADDR).
func MetricsAddr(addr string) Option { return set("RMA_METRICS_ADDR", addr) }

// Profile loads the costs that "rma tune" wrote (RMA_PROFILE).
func Profile(path string) Option { return set("RMA_PROFILE", path) }

// Node labels this process; different labels count as different nodes (RMA_NODE).
func Node(label string) Option { return set("RMA_NODE", label) }

// Nodes has [Spawn] treat its ranks as k nodes, in blocks, to mix transports.
func Nodes(k int) Option { return func(o *job.Options) { o.Nodes = k } }

// Warnings sends the module's warnings to f rather than to standard error. f may
// be called from any goroutine, and must not call this module.
func Warnings(f func(line string)) Option { return func(o *job.Options) { o.Warn = f } }
