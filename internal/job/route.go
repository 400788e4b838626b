package job

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/rma/rma/internal/bootstrap"
	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/limits"
	"github.com/rma/rma/internal/settings"
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/shm"
	"github.com/rma/rma/transport/tcp"
	"github.com/rma/rma/transport/verbs"
)

// Open opens one kind of transport.
func Open(kind stats.Transport, cfg transport.Config, s *settings.Settings, opts *Options) (transport.Transport, error) {
	cfg.Interface, cfg.Device, cfg.PeerTimeout = s.Interface, s.Device, s.PeerTimeout
	switch {
	case kind == stats.Shm && opts.Hub != nil:
		return opts.Hub.Open(cfg)
	case kind == stats.Shm:
		return shm.Open(cfg, s.CrossMemory)
	case kind == stats.TCP:
		return tcp.Open(cfg)
	case opts.OpenVerbs != nil:
		return opts.OpenVerbs(cfg)
	}
	return verbs.Open(cfg)
}

// An advert is a rank's address on each transport, and in place of Self, what the
// user should be told about its RDMA device.
type advert [stats.Transports][]byte

func (a *advert) encode() (b []byte) {
	for _, field := range a {
		b = append(binary.AppendUvarint(b, uint64(len(field))), field...)
	}
	return b
}

func (a *advert) decode(b []byte) error {
	for i := range a {
		length, n := binary.Uvarint(b)
		if n <= 0 || length > uint64(len(b)-n) {
			return errors.New("its addresses are cut short")
		}
		a[i], b = b[n:][:length], b[n:][length:]
	}
	return nil
}

// named reports whether the user chose the transports, rather than the default.
func named(s *settings.Settings) bool {
	return slices.ContainsFunc(s.List(), func(e settings.Entry) bool {
		return e.Name == "RMA_TRANSPORT" && e.Source != settings.FromDefault
	})
}

// openTransports opens those that are allowed and can be of use. One that is not
// available is an error, unless TCP is allowed to stand in for it.
func openTransports(p *place, opts *Options, cfg *engine.Config) (mine advert, err error) {
	s := cfg.Settings
	for kind := stats.Shm; kind < stats.Transports; kind++ {
		// Where shared memory serves all, a network is opened only to be checked.
		unneeded := p.oneNode && cfg.Transports[stats.Shm] != nil
		required := kind == stats.TCP || !s.Allows("tcp") || kind == stats.Verbs && s.Device != ""
		if !s.Allows(kind.String()) || unneeded && (kind == stats.TCP || !required) {
			continue
		}
		t, err := Open(kind, transport.Config{
			Rank: cfg.Rank, Size: len(p.nodes), Secret: p.secret, OneHost: p.oneHost, Counters: &cfg.Stats.Transports[kind],
		}, s, opts)
		switch {
		case err == nil:
			cfg.Transports[kind], mine[kind] = t, t.Address()
		case required:
			return mine, fmt.Errorf("the %v transport is not available: %w", kind, limits.Explain(err))
		case named(s) || !errors.Is(err, verbs.ErrNoDevice) && !errors.Is(err, errors.ErrUnsupported):
			mine[stats.Self] = fmt.Appendf(nil, "rank %d uses tcp in place of %v: %.500v", cfg.Rank, kind, limits.Explain(err))
		}
	}
	return mine, nil
}

// connect is collective, and fills in cfg's transports, addresses and routes.
func connect(launcher bootstrap.Launcher, p *place, opts *Options, cfg *engine.Config) error {
	mine, err := openTransports(p, opts, cfg)
	if err == nil {
		// The engine's pipe and timer, and the links of a barrier.
		links := min(2*bits.Len(uint(len(p.nodes))), len(p.nodes)-1)
		err = limits.Descriptors(3 + engine.DescriptorsPerLink*links)
	}
	all, err := gather(launcher, mine.encode(), err)
	if err != nil {
		return err
	}
	adverts := make([]advert, len(all))
	for rank := range adverts {
		if err := adverts[rank].decode(all[rank]); err != nil {
			return fmt.Errorf("rank %d: %w", rank, err)
		}
	}
	if i := slices.IndexFunc(adverts, func(a advert) bool { return len(a[stats.Self]) > 0 }); i == cfg.Rank {
		opts.warn(string(mine[stats.Self]))
	}
	for kind, t := range cfg.Transports {
		if t != nil {
			cfg.Addresses[kind] = make([][]byte, len(adverts))
			for rank := range adverts {
				cfg.Addresses[kind][rank] = adverts[rank][kind]
			}
		}
	}
	if len(mine[stats.Shm]) == 0 {
		cfg.Node = len(adverts) + cfg.Rank // a node of its own
	}

	cfg.Routes = make([]stats.Transport, len(adverts))
	for rank := range adverts {
		if rank == cfg.Rank {
			continue
		}
		cfg.Routes[rank] = route(&mine, &adverts[rank], p.nodes[rank] == p.nodes[cfg.Rank])
		if cfg.Routes[rank] == stats.Self {
			return fmt.Errorf("no transport joins rank %d to rank %d: RMA_TRANSPORT allows %s here, and shm works only within a node",
				cfg.Rank, rank, strings.Join(cfg.Settings.Transports, ","))
		}
	}
	return nil
}

// route returns the best transport that both ranks have, or Self if there is none.
func route(a, b *advert, sameNode bool) stats.Transport {
	for kind := stats.Shm; kind < stats.Transports; kind++ {
		if len(a[kind]) > 0 && len(b[kind]) > 0 && (sameNode || kind != stats.Shm) {
			return kind
		}
	}
	return stats.Self
}
