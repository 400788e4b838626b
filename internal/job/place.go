package job

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"runtime"
	"strconv"

	"golang.org/x/sys/cpu"

	"github.com/rma/rma/internal/bootstrap"
	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/settings"
)

// An identity says where a rank runs, as digests that are equal for equal places.
type identity struct {
	// Host covers the kernel and the network namespace: who shares loopback.
	Host uint64
	// Node adds whatever else would keep two processes from sharing memory.
	Node uint64
	// Cores covers the kernel and the set of CPUs that the rank may use.
	Cores uint64
	// Build covers what all ranks must have in common.
	Build uint64
}

// protocolVersion changes with any change to what ranks send each other.
const protocolVersion = 1

// A place is what a rank knows of the job's layout.
type place struct {
	nodes        []int // for each rank, the first rank of its node
	oneNode      bool
	oneHost      bool
	hostRank     int
	ranksPerCore int
	secret       [32]byte
}

func digest(parts ...string) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return binary.LittleEndian.Uint64(sum[:])
}

func identify(rank, size int, s *settings.Settings, opts *Options) (identity, error) {
	m, err := describeMachine()
	label := s.Node
	if opts.Hub != nil {
		label = strconv.Itoa(rank * max(opts.Nodes, 1) / size)
	}
	return identity{
		Host:  digest(m.kernel, m.network),
		Node:  digest(m.kernel, m.network, m.processes, label),
		Cores: digest(m.kernel, m.cpus),
		Build: digest(strconv.Itoa(protocolVersion), strconv.Itoa(strconv.IntSize), fmt.Sprint(cpu.IsBigEndian), strconv.FormatBool(s.Report)),
	}, err
}

// A machine describes this process's surroundings.
type machine struct{ kernel, network, processes, cpus string }

// locate is collective. Rank 0 makes the job's secret, and the launcher carries it.
func locate(launcher bootstrap.Launcher, s *settings.Settings, opts *Options, local error) (*place, error) {
	rank, size := launcher.Rank(), launcher.Size()
	var me identity
	if local == nil {
		me, local = identify(rank, size, s, opts)
	}
	p := &place{nodes: make([]int, size), oneNode: true, oneHost: true}
	mine, _ := binary.Append(nil, binary.LittleEndian, me) // an identity has a fixed size
	if rank == 0 {
		_, _ = rand.Read(p.secret[:]) // documented never to fail
		mine = append(mine, p.secret[:]...)
	}
	all, err := gather(launcher, mine, local)
	if err != nil {
		return nil, err
	}

	firstOn, sharingCores := map[uint64]int{}, 0
	for r, encoded := range all {
		var other identity
		n, err := binary.Decode(encoded, binary.LittleEndian, &other)
		if err != nil || other.Build != me.Build || r == 0 && copy(p.secret[:], encoded[n:]) != len(p.secret) {
			return nil, fmt.Errorf("%w: ranks %d and %d differ in their version of this module or in RMA_REPORT", fault.ErrMismatch, rank, r)
		}
		if _, seen := firstOn[other.Node]; !seen {
			firstOn[other.Node] = r
		}
		p.nodes[r] = firstOn[other.Node]
		p.oneNode = p.oneNode && other.Node == me.Node
		p.oneHost = p.oneHost && other.Host == me.Host
		if other.Host == me.Host && r < rank {
			p.hostRank++
		}
		if other.Cores == me.Cores {
			sharingCores++
		}
	}
	cores := runtime.NumCPU()
	if opts.Hub != nil {
		cores = min(cores, runtime.GOMAXPROCS(0))
	}
	p.ranksPerCore = (sharingCores + cores - 1) / cores
	return p, nil
}
