package mesh

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/rma/rma/transport"
	"github.com/rma/rma/transport/internal/order"
)

// maxAdvertised bounds an address at 104 bytes, and at 32 with IPv4 alone.
const maxAdvertised = 6

// A hostAddress is one address of one interface.
type hostAddress struct {
	name   string
	flags  net.Flags
	speed  int // Mbit/s; 0 if unknown
	prefix netip.Prefix
}

func hostAddresses() ([]hostAddress, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var host []hostAddress
	for _, ifc := range interfaces {
		addrs, err := ifc.Addrs()
		if err != nil {
			return nil, err
		}
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil && !prefix.Addr().IsLinkLocalUnicast() {
				host = append(host, hostAddress{ifc.Name, ifc.Flags, linkSpeed(ifc.Name), prefix})
			}
		}
	}
	return host, nil
}

func linkSpeed(name string) int {
	text, _ := os.ReadFile("/sys/class/net/" + name + "/speed")
	speed, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return max(speed, 0)
}

// virtual reports whether the interface is by its name a tunnel, or a bridge for
// containers or virtual machines. Such devices claim speeds that mean nothing.
func (a hostAddress) virtual() bool {
	return slices.ContainsFunc([]string{
		"docker", "br-", "virbr", "lxcbr", "lxdbr", "podman", "cni", "flannel", "cali", "cilium", "kube-",
		"veth", "vboxnet", "vmnet", "tun", "utun", "tap", "tailscale", "wg",
	}, func(prefix string) bool { return strings.HasPrefix(a.name, prefix) })
}

// matches reports whether want is the interface's name, its address, or a block that holds it.
func (a hostAddress) matches(want string) bool {
	if block, err := netip.ParsePrefix(strings.ReplaceAll(want, " ", "")); err == nil {
		return block.Contains(a.prefix.Addr())
	}
	if addr, err := netip.ParseAddr(want); err == nil {
		return addr == a.prefix.Addr()
	}
	return strings.EqualFold(want, a.name)
}

// advertise chooses the addresses at which peers should call, best first.
func advertise(host []hostAddress, cfg transport.Config) ([]netip.Addr, error) {
	want := strings.TrimSpace(cfg.Interface)
	usable := slices.DeleteFunc(slices.Clone(host), func(a hostAddress) bool {
		switch {
		case a.flags&net.FlagUp == 0:
			return true
		case want != "":
			return !a.matches(want)
		}
		return a.flags&net.FlagRunning == 0 || a.flags&net.FlagLoopback != 0
	})
	switch {
	case len(usable) == 0 && want != "":
		return nil, fmt.Errorf("no network interface that is up and has an address matches %q; this host has %s", want, describe(host))
	case cfg.OneHost:
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, nil
	case len(usable) == 0:
		return nil, fmt.Errorf("no network interface can reach other hosts; this host has %s", describe(host))
	}
	slices.SortStableFunc(usable, func(a, b hostAddress) int {
		return cmp.Or(
			order.TrueFirst(!a.virtual(), !b.virtual()),
			cmp.Compare(b.speed, a.speed),
			order.TrueFirst(a.prefix.Addr().Is4(), b.prefix.Addr().Is4()),
		)
	})
	if want != "" {
		usable = usable[:1]
	}
	// One address of each family stands for an interface, so that its aliases
	// cannot crowd out the other interfaces.
	var addrs []netip.Addr
	for i, a := range usable {
		alias := slices.ContainsFunc(usable[:i], func(b hostAddress) bool {
			return a.name == b.name && a.prefix.Addr().Is4() == b.prefix.Addr().Is4()
		})
		if !alias && len(addrs) < maxAdvertised {
			addrs = append(addrs, a.prefix.Addr())
		}
	}
	return addrs, nil
}

func describe(host []hostAddress) string {
	var parts []string
	for _, a := range host {
		part := a.name + " " + a.prefix.String()
		if a.flags&net.FlagRunning == 0 {
			part += " (down)"
		}
		parts = append(parts, part)
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// routes orders a peer's addresses for dialling from a host with the local ones.
func routes(peer []netip.AddrPort, local []netip.Prefix) []netip.AddrPort {
	// An address that both hosts have, such as a container bridge's, leads back
	// here. If all do, the peer is on this host.
	foreign := slices.DeleteFunc(slices.Clone(peer), func(a netip.AddrPort) bool {
		return slices.ContainsFunc(local, func(p netip.Prefix) bool { return p.Addr() == a.Addr() })
	})
	if len(foreign) == 0 {
		return peer
	}
	onLink := func(a netip.AddrPort) bool {
		return slices.ContainsFunc(local, func(p netip.Prefix) bool { return p.Contains(a.Addr()) })
	}
	slices.SortStableFunc(foreign, func(a, b netip.AddrPort) int { return order.TrueFirst(onLink(a), onLink(b)) })
	return foreign
}

// encodeAddress gives the port, then each IP address after its length.
func encodeAddress(port uint16, addrs []netip.Addr) []byte {
	b := binary.BigEndian.AppendUint16(nil, port)
	for _, addr := range addrs {
		b = append(append(b, byte(addr.BitLen()/8)), addr.AsSlice()...)
	}
	return b
}

var errAddress = errors.New("it has no valid TCP address")

func decodeAddress(b []byte) ([]netip.AddrPort, error) {
	if len(b) < 3 {
		return nil, errAddress
	}
	port := binary.BigEndian.Uint16(b)
	var addrs []netip.AddrPort
	for b = b[2:]; len(b) > 0; {
		end := 1 + int(b[0])
		if end > len(b) || len(addrs) == maxAdvertised {
			return nil, errAddress
		}
		addr, ok := netip.AddrFromSlice(b[1:end])
		if !ok {
			return nil, errAddress
		}
		addrs = append(addrs, netip.AddrPortFrom(addr, port))
		b = b[end:]
	}
	return addrs, nil
}
