package verbs

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/nic"
	"github.com/rma/rma/internal/nic/simnic"
)

// A testHost lists any devices, and opens the simulator for each.
type testHost struct {
	nic.Driver
	devices []nic.DeviceInfo
}

func (h testHost) Devices() ([]nic.DeviceInfo, error) { return h.devices, nil }

func (h testHost) Open(name string, receives int) (nic.Device, error) {
	d, err := h.Driver.Open(name, receives)
	return quirkyDevice{d, name}, err
}

// A quirkyDevice lacks what its name says.
type quirkyDevice struct {
	nic.Device
	name string
}

func (d quirkyDevice) NewQueuePair(cfg nic.QueuePairConfig) (nic.QueuePair, error) {
	if d.name == "datagrams" || d.name == "inline48" && cfg.Inline > 48 {
		return nil, unix.EOPNOTSUPP
	}
	p, err := d.Device.NewQueuePair(cfg)
	if d.name == "swapped" {
		p = swappedAtomics{p}
	}
	return p, err
}

type swappedAtomics struct{ nic.QueuePair }

func (p swappedAtomics) Post(chain []nic.Request, pieces []nic.Piece) error {
	chain[0].Operand <<= 48
	return p.QueuePair.Post(chain, pieces)
}

type change = func(*nic.DeviceInfo, *nic.PortInfo)

// hostWith has a device for each name, which differs from the simulator's as changes say.
func hostWith(names string, changes map[string]change) testHost {
	h := testHost{Driver: simnic.NewFabric(1).Driver()}
	for name := range strings.FieldsSeq(names) {
		infos, _ := h.Driver.Devices() // the simulator never fails
		if infos[0].Name = name; changes[name] != nil {
			changes[name](&infos[0], &infos[0].Ports[0])
		}
		h.devices = append(h.devices, infos[0])
	}
	return h
}

var kinds = map[string]change{
	"near":     func(d *nic.DeviceInfo, _ *nic.PortInfo) { d.Near = true },
	"nearslow": func(d *nic.DeviceInfo, p *nic.PortInfo) { d.Near, p.Gbps = true, 25 },
	"roce":     func(_ *nic.DeviceInfo, p *nic.PortInfo) { p.Ethernet, p.Gbps = true, 400 },
	"emulated": func(d *nic.DeviceInfo, p *nic.PortInfo) { d.Software, p.Ethernet, p.Gbps = true, true, 800 },
	"down":     func(_ *nic.DeviceInfo, p *nic.PortInfo) { p.Active = false },
	"nolid":    func(_ *nic.DeviceInfo, p *nic.PortInfo) { p.LID = 0 },
	"nogid":    func(_ *nic.DeviceInfo, p *nic.PortInfo) { p.GIDs = nil },
	"limited":  func(_ *nic.DeviceInfo, p *nic.PortInfo) { p.PKeys = []uint16{0x7fff, 0x8000} },
	"nosrq":    func(d *nic.DeviceInfo, _ *nic.PortInfo) { d.MaxReceives = 0 },
	"efa":      func(d *nic.DeviceInfo, _ *nic.PortInfo) { d.Err = errors.New("it has no reliable connections") },
	"plain":    func(d *nic.DeviceInfo, _ *nic.PortInfo) { d.Atomics = false },
}

func TestDeviceChoice(t *testing.T) {
	for _, c := range []struct{ devices, setting, want, problem string }{
		{"b a", "", "a:1", ""},
		{"a near", "", "near:1", ""},
		{"nearslow z", "", "z:1", ""},
		{"roce z", "", "z:1", ""},
		{"emulated roce", "", "roce:1", ""},
		{"datagrams down efa emulated", "", "emulated:1", ""},
		{"a mlx5_1", "mlx5_1", "mlx5_1:1", ""},
		{"a mlx5_1", " MLX5_1 : 1 : 0\r\n", "mlx5_1:1", ""},
		{"a mlx5_1", "mlx5_1:", "mlx5_1:1", ""},
		{"b a", "::0", "a:1", ""},
		{"a b", "c", "", `no port matches device "c"; this host has a:1, b:1`},
		{"a", "a:2", "", "no port matches"},
		{"a", "a:x", "", `"x" is not a number`},
		{"a", "a:1:0:0", "", "name[:port[:gid-index]]"},
		{"a", "a:1:3", "", "a:1 is unusable: GID index 3 is empty"},
		{"a down", "down", "", "down:1 is unusable: the port is not active"},
		{"datagrams efa", "", "", "it makes no reliable connection: operation not supported"},
		{"datagrams efa", "", "", "efa is unusable: it has no reliable connections"},
		{"nolid", "", "", "LID"},
		{"nogid", "", "", "no address"},
		{"limited", "", "", "partition"},
		{"nosrq", "", "", "shared receive queues"},
	} {
		h := hostWith(c.devices, kinds)
		var got, listed string
		a, err := openBest(h, c.setting)
		if err == nil {
			got = a.name
			must(t, a.close())
		}
		if got != c.want || err != nil && (!strings.Contains(err.Error(), c.problem) || errors.Is(err, ErrNoDevice)) {
			t.Errorf("%q among %s: got %q, %v; want %q, %q", c.setting, c.devices, got, err, c.want, c.problem)
		}
		ports, _ := portsOn(h, c.setting)
		for _, p := range ports {
			if p.Chosen {
				listed += p.Name
			}
		}
		if listed != got {
			t.Errorf("%q among %s: Ports chooses %q, and Open %q", c.setting, c.devices, listed, got)
		}
	}
}

func TestSelfTest(t *testing.T) {
	for _, c := range []struct {
		device  string
		inline  int
		atomics bool
	}{{"a", hardware.inline, true}, {"inline48", 48, true}, {"swapped", hardware.inline, false}, {"plain", hardware.inline, false}} {
		a, err := openBest(hostWith(c.device, kinds), "")
		must(t, err)
		if a.class.inline != c.inline || a.atomics != c.atomics {
			t.Errorf("%s: inline %d and atomics %t, want %d and %t", c.device, a.class.inline, a.atomics, c.inline, c.atomics)
		}
		must(t, a.close())
	}
}

func TestGIDChoice(t *testing.T) {
	gid := func(index int, address string, v2 bool) nic.GID {
		return nic.GID{Index: index, Value: netip.MustParseAddr(address).As16(), RoCEv2: v2}
	}
	best := []nic.GID{gid(7, "192.0.2.1", true), gid(5, "2001:db8::1", true), gid(1, "fe80::1", true), gid(6, "192.0.2.1", false), gid(0, "fe80::1", false)}
	info := hostWith("roce", kinds).devices[0]
	for i, want := range best {
		c := candidate{info: info, port: info.Ports[0]}
		c.port.GIDs = slices.SortedFunc(slices.Values(best[i:]), func(a, b nic.GID) int { return a.Index - b.Index })
		if err := c.examine(-1); err != nil || c.gid != want {
			t.Errorf("chose GID %d (%v), want %d", c.gid.Index, err, want.Index)
		}
		if err := c.examine(0); err != nil || c.gid.Index != 0 {
			t.Errorf("asked for GID 0, and got %d (%v)", c.gid.Index, err)
		}
	}
}

type pathRecorder struct {
	nic.QueuePair
	path nic.Path
}

func (p *pathRecorder) Connect(path nic.Path) error { p.path = path; return nil }

var sampleGreeting = greeting{Version: protocolVersion, ReadsIn: 16, QueuePair: 17, LID: 3, MTU: 4096, PKey: 0xffff, GID: [16]byte{0xfe, 0x80, 15: 1}}

func TestPath(t *testing.T) {
	a := &adapter{candidate: candidate{info: nic.DeviceInfo{MaxReadsOut: 128}}}
	for name, c := range map[string]struct {
		change func(mine, peer *greeting)
		good   func(nic.Path) bool // nil if there is no path
	}{
		"one subnet":     {func(_, p *greeting) { p.LID, p.GID[15] = 9, 9 }, func(p nic.Path) bool { return !p.Global && p.LID == 9 }},
		"two subnets":    {func(_, p *greeting) { p.GID[7] = 1 }, func(p nic.Path) bool { return p.Global && p.GID[7] == 1 }},
		"header needed":  {func(_, p *greeting) { p.NeedsGlobal = true }, func(p nic.Path) bool { return p.Global }},
		"RoCE":           {func(m, p *greeting) { m.Ethernet, p.Ethernet = true, true }, func(p nic.Path) bool { return p.Global }},
		"lesser peer":    {func(_, p *greeting) { p.MTU, p.ReadsIn = 1024, 4 }, func(p nic.Path) bool { return p.MTU == 1024 && p.ReadsOut == 4 }},
		"patience":       {func(_, _ *greeting) {}, func(p nic.Path) bool { return p.Timeout == 18 && p.Retries == 6 }},
		"two fabrics":    {func(_, p *greeting) { p.Ethernet = true }, nil},
		"two partitions": {func(_, p *greeting) { p.PKey = 0x8001 }, nil},
	} {
		mine, peer, pair := sampleGreeting, sampleGreeting, new(pathRecorder)
		c.change(&mine, &peer)
		if err := a.connect(pair, mine, peer, 5*time.Second); (err != nil) != (c.good == nil) || err == nil && !c.good(pair.path) {
			t.Errorf("%s: %+v, %v", name, pair.path, err)
		}
	}
}

func TestPortsOnDevice(t *testing.T) {
	needDevice(t)
	ports, err := Ports("")
	must(t, err)
	t.Logf("%+v", ports)
	if !slices.ContainsFunc(ports, func(p Port) bool { return p.Chosen && strings.Contains(p.Description, "MTU") }) {
		t.Error("no port is chosen and described")
	}
}

func FuzzDecodeGreeting(f *testing.F) {
	f.Add(sampleGreeting.encode())
	f.Add(sampleGreeting.encode()[1:])
	f.Add(make([]byte, greetingSize))
	f.Add(append([]byte{protocolVersion}, make([]byte, greetingSize-1)...))
	f.Fuzz(func(t *testing.T, wire []byte) {
		g, err := decodeGreeting(wire)
		if err != nil {
			return
		}
		if again, err := decodeGreeting(g.encode()); err != nil || again != g {
			t.Errorf("%+v came back as %+v, %v", g, again, err)
		}
		if !slices.Contains([]uint16{256, 512, 1024, 2048, 4096}, g.MTU) || g.ReadsIn == 0 || (g.QueuePair|g.PSN)>>24 != 0 {
			t.Errorf("accepted %+v", g)
		}
	})
}
