package shm

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/memory"
	"github.com/rma/rma/transport"
)

// A process keeps all that it shares in one sparse memfd: its door, a slab of
// control words, a slab of small windows, a ring from each rank, and then its larger
// allocations. Neighbours
// open that file and its bell, a pipe, through /proc, which the kernel allows
// only to the same user. A handle is an offset in the file.
type process struct {
	cfg         transport.Config
	crossMemory bool
	card        card
	file        int
	pipe        [2]int
	front       []byte // door and slabs

	mu           sync.Mutex
	words, pages slab
	// idle has the lengths, by offset, of freed windows whose pages are kept for the next.
	idle      map[int]int
	idleBytes int
	end       int64 // of the file; offsets are not reused
}

// A card is a process's address.
type card struct {
	Pid, File, Bell uint32
	// Token is also at tokenOffset in the file, and so at TokenAddress in the
	// process. It guards against a recycled pid.
	Token, TokenAddress uint64
}

const (
	tokenOffset = 64
	slabSize    = 64 << 20
	maxSmall    = 1 << 20
	maxIdle     = 4 << 20
)

func slabOffset(ranks int) int { return memory.RoundUp(doorSize(ranks), memory.PageSize) }
func frontSize(ranks int) int  { return slabOffset(ranks) + 2*slabSize }
func ringSize() int            { return memory.RoundUp(memory.SizeOf[ring](), memory.PageSize) }

func ringOffset(ranks, from int) int64 { return int64(frontSize(ranks) + from*ringSize()) }

// Open returns the transport between the processes of a node. If crossMemory is
// set, its links are one-sided wherever the kernel allows cross-memory attach.
func Open(cfg transport.Config, crossMemory bool) (transport.Transport, error) {
	p := &process{cfg: cfg, crossMemory: crossMemory, file: -1, pipe: [2]int{-1, -1}, end: ringOffset(cfg.Size, cfg.Size)}
	if err := p.create(); err != nil {
		return nil, errors.Join(err, p.close())
	}
	memory.ExpectEdges()
	if crossMemory && os.Getppid() > 1 {
		// Yama then admits the launcher's descendants. Without Yama this fails, and is not needed.
		_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(os.Getppid()), 0, 0, 0)
	}
	return newEndpoint(p, doorAt(p.front, cfg.Size), cfg), nil
}

func (p *process) create() (err error) {
	if p.file, err = unix.MemfdCreate("rma", unix.MFD_CLOEXEC); err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	if err := unix.Ftruncate(p.file, p.end); err != nil {
		return os.NewSyscallError("ftruncate", err)
	}
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return os.NewSyscallError("pipe2", err)
	}
	p.pipe = pipe
	if p.front, err = mapFile(p.file, 0, frontSize(p.cfg.Size), 0); err != nil {
		return err
	}
	p.words = slab{next: slabOffset(p.cfg.Size), end: len(p.front) - slabSize}
	p.pages, p.idle = slab{next: p.words.end, end: len(p.front)}, map[int]int{}
	token := p.front[tokenOffset:][:8]
	_, _ = rand.Read(token) // documented never to fail
	p.card = card{uint32(os.Getpid()), uint32(p.file), uint32(p.pipe[0]), *memory.As[uint64](token), memory.Address(token)}
	return nil
}

func mapFile(fd int, offset int64, n, flags int) ([]byte, error) {
	mem, err := unix.Mmap(fd, offset, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|flags)
	return mem, os.NewSyscallError("mmap", err)
}

func (p *process) Address() []byte {
	address, _ := binary.Append(nil, binary.LittleEndian, p.card) // a card has a fixed size
	return address
}

func (p *process) Allocate(n int, use transport.Use) ([]byte, transport.Handle, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if use == transport.Internal {
		if at, ok := p.words.take(n); ok {
			mem := p.front[at : at+n : at+n]
			clear(mem)
			return mem, transport.Handle(at), nil
		}
	}
	if span := memory.RoundUp(n, memory.PageSize); n <= maxSmall {
		if at, ok := p.pages.take(span); ok {
			clear(p.front[at:][:p.idle[at]])
			p.idleBytes -= p.idle[at]
			delete(p.idle, at)
			// Only the program's view needs an address of its own.
			mem, err := memory.Map(p.file, int64(at), n)
			if err != nil {
				err = errors.Join(err, p.punch(at, 1<<sizeClass(span)))
				p.pages.give(at, span)
			}
			return mem, transport.Handle(at), err
		}
	}
	at, end := p.end, p.end+int64(memory.RoundUp(n, memory.PageSize))
	if err := unix.Ftruncate(p.file, end); err != nil {
		return nil, 0, os.NewSyscallError("ftruncate", err)
	}
	p.end = end
	mem, err := memory.Map(p.file, at, n)
	return mem, transport.Handle(at), err
}

func (*process) Adopt([]byte) transport.Handle { return 0 }

func (p *process) Free(mem []byte, h transport.Handle) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	at, span := int(h), memory.RoundUp(len(mem), memory.PageSize)
	if at < p.words.end {
		p.words.give(at, len(mem))
		return nil
	}
	if err := memory.Retire(mem); err != nil || p.file < 0 {
		return err
	}
	if at < p.pages.end {
		p.pages.give(at, span)
		if p.idleBytes+span <= maxIdle {
			p.idle[at], p.idleBytes = span, p.idleBytes+span
			return nil
		}
		span = 1 << sizeClass(span) // an earlier use may have been longer
	}
	return p.punch(at, span)
}

// punch gives pages back to the system. They read as zeros afterwards.
func (p *process) punch(at, n int) error {
	return os.NewSyscallError("fallocate", unix.Fallocate(p.file, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(at), int64(n)))
}

func (*process) start(transport.Sink) {}
func (p *process) bell() int          { return p.pipe[0] }

func (p *process) silence() {
	var rung [64]byte
	_, _ = unix.Read(p.pipe[0], rung[:]) // what is left only causes another wake-up
}

func (p *process) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := release([][]byte{p.front}, p.file, p.pipe[0], p.pipe[1])
	p.file = -1
	return err
}

func release(mappings [][]byte, fds ...int) error {
	var errs []error
	for _, mem := range mappings {
		if mem != nil {
			errs = append(errs, unix.Munmap(mem))
		}
	}
	for _, fd := range fds {
		if fd >= 0 {
			errs = append(errs, unix.Close(fd))
		}
	}
	return errors.Join(errs...)
}

// A sibling is another process of the node.
type sibling struct {
	self           *process
	card           card
	file, bell     int
	front, in, out []byte
}

func (p *process) attach(rank int, address []byte) (neighbour, error) {
	s := &sibling{self: p, file: -1, bell: -1}
	if _, err := binary.Decode(address, binary.LittleEndian, &s.card); err != nil {
		return nil, fmt.Errorf("the address of rank %d: %w", rank, err)
	}
	if err := s.open(rank); err != nil {
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENXIO) {
			err = errGone
		}
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *sibling) open(rank int) (err error) {
	cfg := s.self.cfg
	if s.file, err = s.reopen(s.card.File, unix.O_RDWR); err != nil {
		return err
	}
	var token [8]byte
	if n, _ := unix.Pread(s.file, token[:], tokenOffset); n != len(token) || binary.NativeEndian.Uint64(token[:]) != s.card.Token {
		return errGone
	}
	if s.bell, err = s.reopen(s.card.Bell, unix.O_WRONLY); err != nil {
		return err
	}
	if s.front, err = mapFile(s.file, 0, frontSize(cfg.Size), 0); err != nil {
		return err
	}
	if s.out, err = mapFile(s.file, ringOffset(cfg.Size, cfg.Rank), ringSize(), 0); err != nil {
		return err
	}
	s.in, err = mapFile(s.self.file, ringOffset(cfg.Size, rank), ringSize(), 0)
	return err
}

func (s *sibling) reopen(fd uint32, mode int) (int, error) {
	path := fmt.Sprintf("/proc/%d/fd/%d", s.card.Pid, fd)
	mine, err := unix.Open(path, mode|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return mine, nil
}

// Mappings up to this size get their page tables at once. Beyond it, tables for
// every neighbour's memory would rival the memory itself.
const maxPrefault = 16 << 20

func (s *sibling) Map(h transport.Handle, n int, use transport.Use) ([]byte, func() error, error) {
	at := int(h)
	if at+n <= len(s.front) && use == transport.Internal {
		return s.front[at : at+n : at+n], nil, nil
	}
	skip := at % memory.PageSize
	var (
		pages []byte
		err   error
		unmap = memory.Retire
	)
	if use == transport.Visible {
		pages, err = memory.Map(s.file, int64(at-skip), skip+n)
	} else {
		flags := 0
		if n <= maxPrefault {
			flags = unix.MAP_POPULATE
		}
		pages, err = mapFile(s.file, int64(at-skip), skip+n, flags)
		unmap = unix.Munmap
	}
	if err != nil {
		return nil, nil, err
	}
	return pages[skip : skip+n : skip+n], func() error { return unmap(pages) }, nil
}

func (s *sibling) door() door             { return doorAt(s.front, s.self.cfg.Size) }
func (s *sibling) rings() (in, out *ring) { return memory.As[ring](s.in), memory.As[ring](s.out) }

// A full pipe is already ringing, and a broken one shows in the lifeline.
func (s *sibling) ring() { _, _ = unix.Write(s.bell, []byte{0}) }

// The write end of a pipe reports POLLERR once nobody can read it.
func (s *sibling) lifeline() int        { return s.bell }
func (*sibling) gone(events int16) bool { return events&unix.POLLERR != 0 }

func (s *sibling) close() error { return release([][]byte{s.front, s.in, s.out}, s.file, s.bell) }
