package bootstrap

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

// MaxContribution is the most bytes that a rank can give to one Allgather.
const MaxContribution = 64 << 10

// A store is a launcher's key-value store, as PMI-1 and PMIx both offer it.
type store interface {
	Rank() int
	Size() int
	Put(key string, value []byte) error
	Fence() error
	Get(rank int, key string, limit int) ([]byte, error)
	Abort(code int)
	Close() error
}

type job struct {
	store
	round int
	left  atomic.Bool
	leave sync.Once // a second caller must not exit before the first has told the launcher
}

func (j *job) Allgather(mine []byte) ([][]byte, error) {
	if j.left.Load() {
		return nil, errors.New("this rank has left the job")
	}
	if len(mine) > MaxContribution {
		return nil, fmt.Errorf("%d bytes are too many to exchange through the launcher; the limit is %d", len(mine), MaxContribution)
	}
	j.round++
	all, err := j.exchange(fmt.Sprintf("rma.one%d", j.round), fmt.Sprintf("rma.all%d", j.round), mine)
	if err != nil {
		return nil, fmt.Errorf("exchanging addresses through the launcher: %w", err)
	}
	return all, nil
}

// exchange has rank 0 gather the parts into one table, which costs a second fence
// and saves each other rank a round trip to the launcher for every peer.
func (j *job) exchange(partKey, tableKey string, mine []byte) ([][]byte, error) {
	if err := j.Put(partKey, mine); err != nil {
		return nil, err
	}
	if err := j.Fence(); err != nil {
		return nil, err
	}
	if j.Rank() == 0 {
		if err := j.publishTable(partKey, tableKey); err != nil {
			return nil, err
		}
	}
	if err := j.Fence(); err != nil {
		return nil, err
	}
	table, err := j.Get(0, tableKey, j.Size()*(binary.MaxVarintLen32+MaxContribution))
	if err != nil {
		return nil, err
	}
	return splitTable(table, j.Size())
}

func (j *job) publishTable(partKey, tableKey string) error {
	var table []byte
	for rank := range j.Size() {
		part, err := j.Get(rank, partKey, MaxContribution)
		if err != nil {
			return fmt.Errorf("rank %d: %w", rank, err)
		}
		table = appendPart(table, part)
	}
	return j.Put(tableKey, table)
}

func appendPart(table, part []byte) []byte {
	return append(binary.AppendUvarint(table, uint64(len(part))), part...)
}

var errDamagedTable = errors.New("the launcher returned a damaged table")

func splitTable(table []byte, ranks int) ([][]byte, error) {
	if ranks > len(table) {
		return nil, errDamagedTable
	}
	parts := make([][]byte, ranks)
	for rank := range parts {
		size, n := binary.Uvarint(table)
		if n <= 0 || size > uint64(min(len(table)-n, MaxContribution)) {
			return nil, errDamagedTable
		}
		end := n + int(size)
		parts[rank], table = table[n:end:end], table[end:]
	}
	if len(table) > 0 {
		return nil, errDamagedTable
	}
	return parts, nil
}

func (j *job) Abort(code int) {
	j.left.Store(true)
	j.leave.Do(func() { j.store.Abort(code) })
}

func (j *job) Close() (err error) {
	j.left.Store(true)
	j.leave.Do(func() { err = j.store.Close() })
	return err
}
