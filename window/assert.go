package window

import (
	"fmt"
	"strings"
)

// An Assert tells a synchronization what the program guarantees. Asserts may be
// listed or joined with |. One that the call does not accept is [ErrEpoch].
// See MPI-3.1 §11.5.5.
type Assert uint8

// The asserts.
const (
	// NoCheck says that no lock conflicts, or that the matching Post has returned.
	NoCheck Assert = 1 << iota
	// NoStore says that this rank has not stored to its window since the last
	// synchronization.
	NoStore
	// NoPut says that no put or accumulate will reach this rank in the epoch.
	NoPut
	// NoPrecede says that the Fence completes no operation.
	NoPrecede
	// NoSucceed says that the Fence opens no epoch.
	NoSucceed
)

func (a Assert) String() string {
	var names []string
	for bit, name := range [...]string{"NoCheck", "NoStore", "NoPut", "NoPrecede", "NoSucceed", "32", "64", "128"} {
		if a&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, "|")
}

func combine(asserts []Assert, accepted Assert) (given Assert, err error) {
	for _, a := range asserts {
		given |= a
	}
	if given&^accepted != 0 {
		return 0, fmt.Errorf("%w: this call does not accept %v", ErrEpoch, given&^accepted)
	}
	return given, nil
}
