// Package fault defines the errors that the public packages share, and carries
// them between ranks.
package fault

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rma/rma/datatype"
	"github.com/rma/rma/pack"
)

// The public packages alias and document these.
var (
	ErrPeerFailed = errors.New("peer failed")
	ErrMismatch   = errors.New("ranks disagree")
	ErrRange      = pack.ErrRange
	ErrEpoch      = errors.New("wrong epoch")
	ErrRank       = errors.New("no such rank")
	ErrNoMemory   = errors.New("not enough memory")
	ErrFreed      = errors.New("already freed")
	ErrCheck      = errors.New("check failed")
)

var sentinels = []error{
	ErrPeerFailed, ErrMismatch, ErrRange, ErrEpoch, ErrRank, ErrNoMemory, ErrFreed, ErrCheck,
	datatype.ErrType, datatype.ErrOp,
}

// MaxEncoded bounds the result of Encode; longer messages are cut.
const MaxEncoded = 1024

// Encode keeps err's text and which sentinel it matches.
func Encode(err error) []byte {
	class := slices.IndexFunc(sentinels, func(sentinel error) bool { return errors.Is(err, sentinel) })
	encoded := append([]byte{byte(class + 1)}, err.Error()...)
	return encoded[:min(len(encoded), MaxEncoded)]
}

// Decode reverses Encode. Any input gives some error.
func Decode(encoded []byte) error {
	if len(encoded) == 0 {
		return errors.New("unknown error")
	}
	decoded := &remote{text: string(encoded[1:min(len(encoded), MaxEncoded)])}
	if class := int(encoded[0]) - 1; class >= 0 && class < len(sentinels) {
		decoded.class = sentinels[class]
	}
	return decoded
}

type remote struct {
	text  string
	class error
}

func (e *remote) Error() string { return e.text }
func (e *remote) Unwrap() error { return e.class }

// A PeerError says which rank of the world ended the job, and why.
type PeerError struct {
	Rank  int
	Cause string
}

func (e *PeerError) Error() string {
	return fmt.Sprintf("%v: rank %d: %s", ErrPeerFailed, e.Rank, e.Cause)
}

// Unwrap returns ErrPeerFailed.
func (e *PeerError) Unwrap() error { return ErrPeerFailed }

// NoRank is MPI_PROC_NULL.
const NoRank = -1 << 31

// BadRank describes a rank outside a communicator of the given size.
func BadRank(rank, size int) error {
	return fmt.Errorf("%w: %d, in a communicator of %d", ErrRank, rank, size)
}
