// Package comm joins a job, and has its communicators and the few collectives
// that one-sided programs need.
//
// A program calls [Main] and runs under a launcher. Tests call [Spawn].
//
// Every rank of a communicator calls its collectives in the same order. Creating,
// fencing and freeing a window on it count among them. A collective that fails
// does so on every rank, and ranks that are in different collectives get
// [ErrMismatch] rather than a hang. For collectives from several goroutines at
// once, give each its own communicator from [Comm.Dup].
package comm

import (
	"context"

	"github.com/rma/rma/internal/engine"
	"github.com/rma/rma/internal/fault"
	"github.com/rma/rma/internal/job"
)

// Errors, to be matched with errors.Is.
var (
	// ErrPeerFailed says that a rank died, failed or aborted. The error is a
	// *[PeerError]. The job is over: every later call that needs a peer returns it.
	ErrPeerFailed = fault.ErrPeerFailed
	// ErrMismatch says that ranks met in different collectives, or gave one
	// different arguments.
	ErrMismatch = fault.ErrMismatch
	// ErrRank says that a rank lies outside the communicator.
	ErrRank = fault.ErrRank
	// ErrRange says that a buffer or tag does not suit the call.
	ErrRange = fault.ErrRange
	// ErrFreed says that the communicator is closed.
	ErrFreed = fault.ErrFreed
)

// A PeerError names the rank of the world that ended the job.
type PeerError = fault.PeerError

// NoRank is MPI_PROC_NULL. Sending to it and receiving from it do nothing.
const NoRank = fault.NoRank

// A Comm is an ordered group of ranks. Its methods are safe for concurrent use.
type Comm job.Comm

func (c *Comm) group() *engine.Group { return (*job.Comm)(c).Group() }
func (c *Comm) member() *job.Rank    { return (*job.Comm)(c).Member() }

// Rank returns the caller's number in c, from 0.
func (c *Comm) Rank() int { return c.group().Rank() }

// Size returns the number of ranks in c.
func (c *Comm) Size() int { return c.group().Size() }

// Transport says how a rank of c is reached: "self", "shm", "verbs" or "tcp". It
// returns "" for a rank outside c.
func (c *Comm) Transport(rank int) string {
	g := c.group()
	if rank < 0 || rank >= g.Size() {
		return ""
	}
	return g.Engine().Routes[g.WorldRank(rank)].String()
}

// Context is cancelled when the job fails or the world closes.
func (c *Comm) Context() context.Context { return c.group().Engine().Context() }

// Barrier returns once every rank of c has called it. It completes no one-sided
// operation.
func (c *Comm) Barrier() error { return c.collective(engine.Barrier, 0, nil, nil) }

func (c *Comm) collective(call engine.Call, args uint64, local error, body func() error) error {
	if err := c.group().Err(); err != nil {
		return err
	}
	return c.group().Do(call, args, local, body)
}

// Split is collective, and returns a communicator of the ranks that give the same
// color, ordered by key and then by rank. A negative color gives nil.
func (c *Comm) Split(color, key int) (part *Comm, err error) {
	err = c.collective(engine.Split, 0, nil, func() error {
		g, err := c.group().Split(color, key)
		if g != nil {
			part = (*Comm)(c.member().Comm(g))
		}
		return err
	})
	return part, err
}

// SplitShared is Split by who can map each other's memory: by node, or into
// single ranks where the shm transport is not allowed.
func (c *Comm) SplitShared() (*Comm, error) { return c.Split(c.group().Engine().Node, 0) }

// Dup is collective, and returns a communicator of the same ranks with its own
// collectives and messages.
func (c *Comm) Dup() (*Comm, error) { return c.Split(0, 0) }

// Close is collective. Windows on c outlive it, unless c is the world: closing
// the world ends open epochs, and frees all windows, memory and communicators.
func (c *Comm) Close() error {
	if !c.group().IsWorld() {
		return c.group().Close()
	}
	err := c.member().Close()
	if closeErr := c.member().Launcher.Close(); err == nil {
		err = closeErr
	}
	return err
}
