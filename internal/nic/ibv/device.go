//go:build linux && cgo

package ibv

/*
#cgo LDFLAGS: -ldl
#cgo verbs CFLAGS: -DRMA_NEED_VERBS
#cgo noescape shim_post
#cgo nocallback shim_post
#cgo noescape shim_poll
#cgo nocallback shim_poll
#cgo noescape shim_post_receives
#cgo nocallback shim_post_receives
#cgo noescape shim_register
#cgo nocallback shim_register
#include "shim.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/nic"
)

// The structures that cross unconverted must have one size in both languages.
var (
	_ [C.sizeof_shim_piece]byte      = [unsafe.Sizeof(nic.Piece{})]byte{}
	_ [C.sizeof_shim_receive]byte    = [unsafe.Sizeof(nic.Receive{})]byte{}
	_ [C.sizeof_shim_region]byte     = [unsafe.Sizeof(nic.Region{})]byte{}
	_ [C.sizeof_shim_request]byte    = [unsafe.Sizeof(nic.Request{})]byte{}
	_ [C.sizeof_shim_completion]byte = [unsafe.Sizeof(nic.Completion{})]byte{}
	_ [C.sizeof_shim_path]byte       = [unsafe.Sizeof(nic.Path{})]byte{}
)

// mirror points to the first element of s as the C type that mirrors it.
func mirror[To, From any](s []From) *To { return (*To)(unsafe.Pointer(unsafe.SliceData(s))) }

// check names the call that returned errno. Providers disagree about its sign.
func check(call string, errno C.int) error {
	if errno == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", call, unix.Errno(max(errno, -errno)))
}

type device struct {
	c      C.shim_device
	queues []completionQueue
}

// Open opens a device that [Driver.Devices] has listed.
func (Driver) Open(name string, receives int) (nic.Device, error) {
	d, err := openContext(name)
	if err != nil {
		return nil, err
	}
	if err := check("creating a shared receive queue", C.shim_prepare(&d.c, C.int(receives))); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func openContext(name string) (*device, error) {
	if err := load(); err != nil {
		return nil, err
	}
	d := new(device)
	return d, check("ibv_open_device", C.shim_open(mirror[C.char]([]byte(name+"\x00")), &d.c))
}

func (d *device) Close() error {
	var errs []error
	for _, q := range d.queues {
		errs = append(errs, check("ibv_destroy_cq", C.shim_destroy_cq(q.handle)))
	}
	return errors.Join(append(errs, check("ibv_close_device", C.shim_close(&d.c)))...)
}

func (d *device) Register(mem []byte, access nic.Access) (nic.Region, error) {
	var r C.shim_region
	errno := C.shim_register(&d.c, C.uint64_t(nic.Address(mem)), C.uint64_t(len(mem)), C.int(access), &r)
	return nic.Region{Handle: uintptr(r.handle), LocalKey: uint32(r.local_key), RemoteKey: uint32(r.remote_key)},
		check("ibv_reg_mr", errno)
}

func (d *device) Deregister(r nic.Region) error {
	return check("ibv_dereg_mr", C.shim_deregister(C.shim_handle(r.Handle)))
}

func (d *device) PostReceives(receives []nic.Receive) error {
	return check("ibv_post_srq_recv", C.shim_post_receives(&d.c, mirror[C.shim_receive](receives), C.int(len(receives))))
}

func (d *device) Descriptors() (notices, faults int) { return int(d.c.notices), int(d.c.faults) }

func (d *device) ClearNotices() { C.shim_clear_notices(&d.c) }

func (d *device) NextFault() (nic.Fault, bool) {
	var pair C.uint32_t
	cause := C.shim_next_fault(&d.c, &pair)
	return nic.Fault{QueuePair: uint32(pair), Cause: C.GoString(cause)}, cause != nil
}

type completionQueue struct{ handle C.shim_handle }

func (d *device) NewCompletionQueue(entries int) (nic.CompletionQueue, error) {
	q := new(completionQueue)
	if err := check("ibv_create_cq", C.shim_create_cq(&d.c, C.int(entries), &q.handle)); err != nil {
		return nil, err
	}
	d.queues = append(d.queues, *q)
	return q, nil
}

var errPoll = errors.New("ibv_poll_cq failed")

func (q *completionQueue) Poll(into []nic.Completion) (int, error) {
	n := C.shim_poll(q.handle, mirror[C.shim_completion](into), C.int(len(into)))
	if n < 0 {
		return 0, errPoll
	}
	return int(n), nil
}

func (q *completionQueue) Arm() error { return check("ibv_req_notify_cq", C.shim_arm(q.handle)) }

type queuePair struct {
	handle C.shim_handle
	number C.uint32_t
	port   C.int
}

func (d *device) NewQueuePair(cfg nic.QueuePairConfig) (nic.QueuePair, error) {
	p := &queuePair{port: C.int(cfg.Port)}
	c := C.shim_pair_config{
		sends: cfg.Sends.(*completionQueue).handle, receives: cfg.Receives.(*completionQueue).handle,
		depth: C.int(cfg.Depth), pieces: C.int(cfg.MaxPieces), inline_bytes: C.int(cfg.Inline),
		port: p.port, pkey_index: C.int(cfg.PKeyIndex), atomics: C.bool(cfg.Atomics),
	}
	if err := check("ibv_create_qp", C.shim_create_pair(&d.c, &c, &p.handle, &p.number)); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *queuePair) Number() uint32 { return uint32(p.number) }

func (p *queuePair) Connect(path nic.Path) error {
	return check("ibv_modify_qp", C.shim_connect(p.handle, p.port, (*C.shim_path)(unsafe.Pointer(&path))))
}

func (p *queuePair) Post(chain []nic.Request, pieces []nic.Piece) error {
	return check("ibv_post_send",
		C.shim_post(p.handle, mirror[C.shim_request](chain), C.int(len(chain)), mirror[C.shim_piece](pieces)))
}

func (p *queuePair) Halt() error { return check("ibv_modify_qp", C.shim_halt(p.handle)) }

func (p *queuePair) Close() error { return check("ibv_destroy_qp", C.shim_destroy_pair(p.handle)) }
