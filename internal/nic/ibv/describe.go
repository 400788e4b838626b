//go:build linux && cgo

package ibv

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/nic"
)

const (
	maxDevices = 1024
	// A table is mostly empty and each slot costs a system call, so a scan that
	// has found something ends after this many empty slots in a row.
	maxGap = 64
)

var load = sync.OnceValue(func() error {
	if why := C.shim_load(); why != nil {
		return errors.New(C.GoString(why))
	}
	return nil
})

// Devices describes the host's devices.
func (Driver) Devices() ([]nic.DeviceInfo, error) {
	if err := load(); err != nil {
		return nil, unreachable(err)
	}
	names, count := make([]C.shim_name, maxDevices), C.int(maxDevices)
	if err := check("ibv_get_device_list", C.shim_list(&names[0], &count)); err != nil {
		return nil, unreachable(err)
	}
	if count == 0 {
		return nil, unreachable(errors.New("libibverbs has no provider for it (install ibverbs-providers), or /dev/infiniband is missing"))
	}
	infos := make([]nic.DeviceInfo, count)
	for i := range infos {
		infos[i].Name = C.GoString(&names[i].text[0])
		infos[i].Err = describe(&infos[i])
	}
	return infos, nil
}

func describe(info *nic.DeviceInfo) (err error) {
	d, err := openContext(info.Name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	var a C.shim_device_info
	if err := check("ibv_query_device", C.shim_query_device(&d.c, &a)); err != nil {
		return err
	}
	switch {
	case bool(a.iwarp):
		return errors.New("it is an iWARP device, which connects only through the RDMA connection manager")
	case !bool(a.infiniband):
		return errors.New("it has no reliable connections")
	}
	dir := filepath.Join(sysfs, info.Name)
	place, _ := os.Readlink(dir) // without sysfs, take it for hardware
	info.Software = strings.Contains(place, "/virtual/") || attribute(dir, "node_desc") == "rxe"
	info.Near = attribute(dir, "device/numa_node") == currentNode()
	info.Atomics = bool(a.atomics)
	info.MaxDepth, info.MaxReceives, info.MaxCompletions = int(a.depth), int(a.receives), int(a.completions)
	info.MaxPieces, info.MaxReadsOut, info.MaxReadsIn = int(a.pieces), int(a.reads_out), int(a.reads_in)
	for number := 1; number <= int(a.ports); number++ {
		port, err := d.describePort(filepath.Join(dir, "ports", strconv.Itoa(number)), number)
		if err != nil {
			return err
		}
		info.Ports = append(info.Ports, port)
	}
	return nil
}

func (d *device) describePort(dir string, number int) (nic.PortInfo, error) {
	var a C.shim_port_info
	if err := check("ibv_query_port", C.shim_query_port(&d.c, C.int(number), &a)); err != nil {
		return nic.PortInfo{}, err
	}
	port := nic.PortInfo{
		Number: number, Active: bool(a.active), Ethernet: bool(a.ethernet), NeedsGlobal: bool(a.needs_global),
		LID: uint16(a.lid), MTU: int(a.mtu), MaxMessage: int(a.max_message),
	}
	_, _ = fmt.Sscan(attribute(dir, "rate"), &port.Gbps) // "100 Gb/sec (4X EDR)"; an unknown rate ranks last
	for i := range int(a.gids) {
		if n := len(port.GIDs); n > 0 && i > port.GIDs[n-1].Index+maxGap {
			break
		}
		gid := nic.GID{Index: i}
		// An empty InfiniBand slot may still show the subnet prefix.
		if C.shim_query_gid(&d.c, C.int(number), C.int(i), mirror[C.uint8_t](gid.Value[:])) == 0 && [8]byte(gid.Value[8:]) != [8]byte{} {
			gid.RoCEv2 = attribute(dir, "gid_attrs/types/"+strconv.Itoa(i)) == "RoCE v2"
			port.GIDs = append(port.GIDs, gid)
		}
	}
	port.PKeys = make([]uint16, a.pkeys)
	for i := range port.PKeys {
		if err := check("ibv_query_pkey", C.shim_query_pkey(&d.c, C.int(number), C.int(i), (*C.uint16_t)(&port.PKeys[i]))); err != nil {
			return port, err
		}
	}
	return port, nil
}

// attribute reads a sysfs file. A missing one is empty.
func attribute(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(text))
}

// currentNode is the NUMA node on which the caller is running.
func currentNode() string {
	var node uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, 0, uintptr(unsafe.Pointer(&node)), 0) // fails only for a bad pointer
	return strconv.Itoa(int(node))
}
