package pmi

import (
	"fmt"
	"io"
	"math"
	"sync"
)

const (
	maxKey = 64
	// maxValue lets a table of all ranks' addresses travel in one reply.
	maxValue = maxLine / 2
	// maxStored bounds the keys and values of a job.
	maxStored = 256 << 20
)

// A Server is the launcher's side of a job. It is safe for concurrent use.
type Server struct {
	aborts chan int

	mu      sync.Mutex
	ranks   []Record
	values  map[string]string
	stored  int
	waiting map[int]io.Writer // the ranks in the barrier
	left    []int             // in order of leaving
}

// A Record is what the server has seen of one rank.
type Record struct {
	Initialized, Finalized, Aborted bool
	// AbortCode is the exit code that came with the abort.
	AbortCode int
	// Left is 1 for the first rank to finalize, abort, hang up or exit, 2 for the
	// next, and so on. It is 0 while the rank is present.
	Left int
	// Missed says that a barrier failed for want of this rank.
	Missed bool
}

// NewServer returns a server for a job of size ranks.
func NewServer(size int) *Server {
	return &Server{
		aborts:  make(chan int, size),
		ranks:   make([]Record, size),
		values:  map[string]string{},
		waiting: map[int]io.Writer{},
	}
}

// Aborts delivers each rank that asks for the job to end.
func (s *Server) Aborts() <-chan int { return s.aborts }

// Record returns what has been seen of rank. A request is on record before it is answered.
func (s *Server) Record(rank int) Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ranks[rank]
}

// Serve answers rank until it leaves or breaks the protocol, then closes conn.
// It is called once for each rank.
func (s *Server) Serve(rank int, conn io.ReadWriteCloser) {
	defer func() {
		s.Leave(rank)
		_ = conn.Close()
	}()
	requests := newReader(conn)
	for {
		m, err := requests.next()
		if err != nil {
			return
		}
		if m["cmd"] == "barrier_in" {
			s.changeBarrier(func() { s.waiting[rank] = conn })
			continue
		}
		reply, stay := s.answer(rank, m)
		if reply != "" {
			send(conn, reply)
		}
		if !stay {
			return
		}
	}
}

// send ignores errors, since the reader of the connection meets them too.
func send(w io.Writer, reply string) { _, _ = io.WriteString(w, "cmd="+reply+"\n") }

func (s *Server) answer(rank int, m message) (reply string, stay bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &s.ranks[rank]
	switch m["cmd"] {
	case "init":
		if m["pmi_version"] != "1" {
			return "response_to_init rc=-1 pmi_version=1 pmi_subversion=1", true
		}
		r.Initialized = true
		return "response_to_init rc=0 pmi_version=1 pmi_subversion=1 abort_ack=1", true
	case "get_maxes":
		return fmt.Sprintf("maxes rc=0 kvsname_max=256 keylen_max=%d vallen_max=%d", maxKey, maxValue), true
	case "get_my_kvsname":
		return "my_kvsname rc=0 kvsname=rma", true
	case "put":
		key, value := m["key"], m["value"]
		if len(key) > maxKey || len(value) > maxValue || s.stored+maxKey+len(value) > maxStored {
			return "put_result rc=-1 msg=too_large", true
		}
		s.values[key] = value
		s.stored += maxKey + len(value)
		return "put_result rc=0", true
	case "get":
		value, ok := s.values[m["key"]]
		if !ok {
			return "get_result rc=-1 msg=key_not_found", true
		}
		return "get_result rc=0 value=" + value, true
	case "finalize":
		r.Finalized = true
		return "finalize_ack rc=0", false
	case "abort":
		r.Aborted = true
		r.AbortCode, _ = m.number("exitcode", math.MinInt, math.MaxInt)
		s.aborts <- rank
	}
	return "", false
}

// Leave records that rank is gone, which fails every barrier that is not yet complete.
// The launcher calls it when the process ends, since a descendant may hold the connection open.
func (s *Server) Leave(rank int) {
	s.changeBarrier(func() {
		if s.ranks[rank].Left == 0 {
			s.left = append(s.left, rank)
			s.ranks[rank].Left = len(s.left)
			delete(s.waiting, rank)
		}
	})
}

// changeBarrier makes a change, and releases the waiters if that decides the barrier.
func (s *Server) changeBarrier(change func()) {
	s.mu.Lock()
	change()
	reply := "barrier_out rc=0"
	switch {
	case len(s.waiting) > 0 && len(s.left) > 0:
		s.ranks[s.left[0]].Missed = true
		reply = fmt.Sprintf("barrier_out rc=-1 missing=%d", s.left[0])
	case len(s.waiting) < len(s.ranks):
		s.mu.Unlock()
		return
	}
	released := s.waiting
	s.waiting = map[int]io.Writer{}
	s.mu.Unlock()
	for _, w := range released {
		send(w, reply)
	}
}
