package mesh

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/rma/rma/transport"
)

func TestAdvertise(t *testing.T) {
	const up = net.FlagUp | net.FlagRunning
	prefix := netip.MustParsePrefix
	host := []hostAddress{
		{"lo", up | net.FlagLoopback, 0, prefix("127.0.0.1/8")},
		{"docker0", up, 10000, prefix("172.17.0.1/16")},
		{"eth0", up, 1000, prefix("fd00::5/64")},
		{"eth0", up, 1000, prefix("10.0.0.5/24")},
		{"eth0", up, 1000, prefix("10.0.7.5/24")},
		{"eth1", net.FlagUp, 0, prefix("10.1.0.5/24")},
		{"eth2", 0, 0, prefix("10.2.0.5/24")},
		{"ib0", up, 100000, prefix("10.3.0.5/16")},
	}
	for ifc, want := range map[string]string{
		"":              "[10.3.0.5 10.0.0.5 fd00::5 172.17.0.1]",
		" ETH0\r\n":     "[10.0.0.5]",
		"10.0.7.1 / 24": "[10.0.7.5]",
		"10.0.0.0/8":    "[10.3.0.5]",
		"10.0.7.5":      "[10.0.7.5]",
		"FD00::/8":      "[fd00::5]",
		"lo":            "[127.0.0.1]",
		"eth2":          "eth2 10.2.0.5/24 (down)",
		"ib1":           `matches "ib1"; this host has lo 127.0.0.1/8, docker0`,
		"10.9.0.0/16":   `matches "10.9.0.0/16"`,
	} {
		addrs, err := advertise(host, transport.Config{Interface: ifc})
		if got := fmt.Sprint(addrs, err); !strings.Contains(got, want) {
			t.Errorf("interface %q gave %s, want %s", ifc, got, want)
		}
	}
}

func TestRoutes(t *testing.T) {
	local := []netip.Prefix{netip.MustParsePrefix("10.0.0.5/24"), netip.MustParsePrefix("172.17.0.1/16")}
	for peer, want := range map[string]string{
		"10.3.0.6:1 172.17.0.1:1 10.0.0.6:1": "[10.0.0.6:1 10.3.0.6:1]",
		"10.0.0.5:1 172.17.0.1:1":            "[10.0.0.5:1 172.17.0.1:1]",
	} {
		var addrs []netip.AddrPort
		for text := range strings.FieldsSeq(peer) {
			addrs = append(addrs, netip.MustParseAddrPort(text))
		}
		if got := fmt.Sprint(routes(addrs, local)); got != want {
			t.Errorf("%s gave %s, want %s", peer, got, want)
		}
	}
}

func FuzzDecodeAddress(f *testing.F) {
	f.Add(encodeAddress(80, []netip.Addr{netip.MustParseAddr("10.0.0.5"), netip.MustParseAddr("fd00::5")}))
	f.Add([]byte{0, 80, 16, 1})
	f.Fuzz(func(t *testing.T, b []byte) {
		decoded, err := decodeAddress(b)
		if err != nil {
			return
		}
		var addrs []netip.Addr
		for _, a := range decoded {
			addrs = append(addrs, a.Addr())
		}
		if again := encodeAddress(decoded[0].Port(), addrs); !bytes.Equal(again, b) || len(addrs) > maxAdvertised {
			t.Errorf("%x decodes to %v, which is %x", b, decoded, again)
		}
	})
}
