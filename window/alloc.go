package window

import (
	"fmt"

	"github.com/rma/rma/comm"
	"github.com/rma/rma/datatype"
	"github.com/rma/rma/internal/memory"
)

// Alloc returns n zeroed elements that transfers use without staging, and that
// this node's ranks map when a window is made over them (MPI_Alloc_mem). It is not
// collective. The memory lasts until [Release] or until the world closes.
func Alloc[T any](c *comm.Comm, n int) ([]T, error) {
	size, err := sizeOf[T](n)
	if err == nil {
		err = datatype.Of[T]().Err()
	}
	if err == nil {
		err = groupOf(c).Err()
	}
	if err == nil && size == 0 {
		return make([]T, n), nil
	}
	var mem []byte
	if err == nil {
		mem, err = groupOf(c).Engine().Lend(size)
	}
	if err != nil {
		return nil, fmt.Errorf("window: Alloc: %w", err)
	}
	return memory.Slice[T](mem), nil
}

// Release frees what [Alloc] returned (MPI_Free_mem). While a window exposes the
// memory it is [ErrEpoch]. Operations that use the memory must be complete.
func Release[T any](c *comm.Comm, mem []T) error {
	whole := memory.Bytes(mem[:cap(mem)])
	if len(whole) == 0 {
		return nil
	}
	if err := groupOf(c).Engine().Reclaim(whole); err != nil {
		return fmt.Errorf("window: Release: %w", err)
	}
	return nil
}
