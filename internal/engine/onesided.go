package engine

import (
	"github.com/rma/rma/internal/stats"
	"github.com/rma/rma/transport"
)

// OneSided returns nil unless p's memory can be reached without its help. Locked.
func (p *Peer) OneSided() transport.OneSided {
	if p.oneSided == nil && p.link != nil {
		p.oneSided = p.link.OneSided()
	}
	return p.oneSided
}

// HasNICAtomics reports whether this rank has a device for [Peer.NIC].
func (e *Engine) HasNICAtomics() bool { return e.registrar != nil && e.registrar.HasAtomics() }

// NIC connects to p through the RDMA device, even if p is on this node or is this
// rank. The result implements [transport.Atomics]. Locked.
func (p *Peer) NIC() (transport.OneSided, error) {
	if p.nic == nil {
		if err := p.engine.Err(); err != nil {
			return nil, err
		}
		link := p.engine.Transports[stats.Verbs].Link(p.Rank)
		if err := p.until(stats.Collective, "the connection to", link.Ready); err != nil {
			return nil, err
		}
		p.nic = link.OneSided()
	}
	return p.nic, nil
}

// Post calls try, which starts one-sided requests to p, until it reports that all
// are started. Locked.
func (p *Peer) Post(try func() bool) error {
	if err := p.engine.Err(); err != nil {
		return err
	}
	attempt := func() bool {
		started := try()
		p.held = true
		p.Mark()
		return started
	}
	if attempt() {
		return nil
	}
	return p.until(stats.Credit, "room on the link to", attempt)
}

// Posted follows the Post of n bytes, and pushes the requests if they are long enough to be worth it.
func (p *Peer) Posted(n int) {
	if p.chained += n; p.chained >= p.Limits.Chain {
		p.Push()
	}
}
