package verbs

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/rma/rma/internal/nic"
	"github.com/rma/rma/internal/nic/ibv"
	"github.com/rma/rma/transport/internal/order"
)

// A Port is a port of an RDMA device, or a device whose ports cannot be listed.
type Port struct {
	Name        string // such as "mlx5_0:1"
	Description string // one line; empty if the device cannot be queried
	Chosen      bool   // whether Open would use it
	Unusable    error  // nil if it can be used
}

// Ports tries the host's ports, and lists them in order of preference. device is
// as [transport.Config.Device].
func Ports(device string) ([]Port, error) { return portsOn(ibv.Driver{}, device) }

func portsOn(driver nic.Driver, device string) ([]Port, error) {
	candidates, err := rankPorts(driver, device)
	if err != nil {
		return nil, fmt.Errorf("verbs: %w", err)
	}
	ports, chosen := make([]Port, len(candidates)), false
	for i, c := range candidates {
		a, err := openAdapter(driver, c)
		if err == nil {
			err = a.close()
		}
		ports[i] = Port{Name: c.name, Description: c.describe(), Chosen: err == nil && c.allowed && !chosen, Unusable: err}
		chosen = chosen || ports[i].Chosen
	}
	return ports, nil
}

// openBest opens the first allowed port that works, or says why each does not.
func openBest(driver nic.Driver, device string) (*adapter, error) {
	candidates, err := rankPorts(driver, device)
	if err != nil {
		return nil, err
	}
	for _, c := range candidates {
		if !c.allowed {
			continue
		}
		a, cause := openAdapter(driver, c)
		if cause == nil {
			return a, nil
		}
		if err == nil {
			err = fmt.Errorf("%s is unusable: %w", c.name, cause)
		} else {
			err = fmt.Errorf("%w; %s is unusable: %w", err, c.name, cause)
		}
	}
	return nil, err
}

// A selector is the device setting. Negative numbers and an empty name allow any.
type selector struct {
	device    string
	port, gid int
}

func parseSelector(text string) (selector, error) {
	fields := strings.Split(text, ":")
	s := selector{device: strings.TrimSpace(fields[0]), port: -1, gid: -1}
	if len(fields) > 3 {
		return s, fmt.Errorf("device %q is not of the form name[:port[:gid-index]]", text)
	}
	for i, number := range []*int{&s.port, &s.gid}[:len(fields)-1] {
		field := strings.TrimSpace(fields[i+1])
		if field == "" {
			continue
		}
		n, err := strconv.ParseUint(field, 10, 8)
		if err != nil {
			return s, fmt.Errorf("device %q is not of the form name[:port[:gid-index]]: %q is not a number from 0 to 255", text, field)
		}
		*number = int(n)
	}
	return s, nil
}

// A candidate is a port, with the addresses that it would use.
type candidate struct {
	name      string
	info      nic.DeviceInfo
	port      nic.PortInfo
	gid       nic.GID
	pkeyIndex int
	allowed   bool // by the selector
	unusable  error
}

// rankPorts lists every port, best first. The selector allows at least one.
func rankPorts(driver nic.Driver, device string) ([]candidate, error) {
	s, err := parseSelector(device)
	if err != nil {
		return nil, err
	}
	infos, err := driver.Devices()
	if err != nil {
		return nil, err
	}
	var all []candidate
	for _, info := range infos {
		named := s.device == "" || strings.EqualFold(s.device, info.Name)
		if info.Err != nil {
			all = append(all, candidate{name: info.Name, info: info, allowed: named, unusable: info.Err})
			continue
		}
		for _, port := range info.Ports {
			c := candidate{name: fmt.Sprintf("%s:%d", info.Name, port.Number), info: info, port: port}
			gid := -1
			if c.allowed = named && (s.port < 0 || s.port == port.Number); c.allowed {
				gid = s.gid
			}
			c.unusable = c.examine(gid)
			all = append(all, c)
		}
	}
	if !slices.ContainsFunc(all, func(c candidate) bool { return c.allowed }) {
		names := make([]string, len(all))
		for i, c := range all {
			names[i] = c.name
		}
		return nil, fmt.Errorf("no port matches device %q; this host has %s", strings.TrimSpace(device), strings.Join(names, ", "))
	}
	// Nearness comes last: a slow management adapter may be the only near one, and
	// all ranks must end up on one fabric.
	slices.SortFunc(all, func(a, b candidate) int {
		return cmp.Or(
			order.TrueFirst(a.unusable == nil, b.unusable == nil),
			order.TrueFirst(!a.info.Software, !b.info.Software),
			order.TrueFirst(!a.port.Ethernet, !b.port.Ethernet),
			cmp.Compare(b.port.Gbps, a.port.Gbps),
			order.TrueFirst(a.info.Near, b.info.Near),
			cmp.Compare(a.name, b.name))
	})
	return all, nil
}

const (
	fullMember = 0x8000
	partition  = 0x7fff
)

// examine picks the port's GID (the best, if gidIndex is negative) and partition
// key, or says why the port is unusable.
func (c *candidate) examine(gidIndex int) error {
	switch {
	case !c.port.Active:
		return errors.New("the port is not active (no link, or no subnet manager)")
	case c.info.MaxReceives == 0:
		return errors.New("it has no shared receive queues")
	case c.info.MaxReadsOut == 0 || c.info.MaxReadsIn == 0:
		return errors.New("it has no RDMA reads")
	case !c.port.Ethernet && c.port.LID == 0 && !c.port.NeedsGlobal:
		return errors.New("no subnet manager has given the port a LID")
	case len(c.port.GIDs) == 0:
		return errors.New("the port has no address (its GID table is empty)")
	}
	if gidIndex >= 0 {
		i := slices.IndexFunc(c.port.GIDs, func(g nic.GID) bool { return g.Index == gidIndex })
		if i < 0 {
			return fmt.Errorf("GID index %d is empty", gidIndex)
		}
		c.gid = c.port.GIDs[i]
	} else {
		c.gid = slices.MinFunc(c.port.GIDs, func(a, b nic.GID) int {
			x, y := netip.AddrFrom16(a.Value), netip.AddrFrom16(b.Value)
			return cmp.Or(
				order.TrueFirst(a.RoCEv2, b.RoCEv2),
				order.TrueFirst(!x.IsLinkLocalUnicast(), !y.IsLinkLocalUnicast()),
				order.TrueFirst(x.Is4In6(), y.Is4In6()))
		})
	}
	// Limited members of a partition cannot talk to each other.
	c.pkeyIndex = slices.IndexFunc(c.port.PKeys, func(k uint16) bool { return k&fullMember != 0 && k&partition != 0 })
	if c.pkeyIndex < 0 {
		return errors.New("the port is a full member of no partition")
	}
	return nil
}

func (c *candidate) describe() string {
	if c.info.Err != nil {
		return ""
	}
	parts := []string{"InfiniBand"}
	if c.port.Ethernet {
		parts[0] = "RoCE"
	}
	if c.info.Software {
		parts[0] += " in software"
	} else {
		parts = append(parts, fmt.Sprintf("%g Gb/s", c.port.Gbps))
	}
	if c.unusable != nil {
		return strings.Join(parts, ", ")
	}
	parts = append(parts, fmt.Sprintf("MTU %d", c.port.MTU))
	if c.port.Ethernet {
		version := "v1"
		if c.gid.RoCEv2 {
			version = "v2"
		}
		parts = append(parts, fmt.Sprintf("GID %d (%s, %v)", c.gid.Index, version, netip.AddrFrom16(c.gid.Value).Unmap()))
	} else {
		parts = append(parts, fmt.Sprintf("LID %d, pkey %#x", c.port.LID, c.port.PKeys[c.pkeyIndex]))
	}
	if c.info.Near {
		parts = append(parts, "on this NUMA node")
	}
	return strings.Join(parts, ", ")
}
