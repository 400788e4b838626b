package launch

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rma/rma/internal/pmi"
)

// A Failure names the rank that failed first.
type Failure struct {
	Rank int
	// Status is the job's exit status, from 1 to 255: the rank's own, the code with
	// which it aborted, or 128 plus the signal that killed it.
	Status int

	what     string
	evidence evidence
	order    int
}

func (f *Failure) Error() string {
	return fmt.Sprintf("rank %d %s", f.Rank, cmp.Or(f.what, fmt.Sprint("failed with status ", f.Status)))
}

// evidence says how surely a failure is the cause, strongest first. The order of exits
// cannot say so alone: survivors may be gone before the kernel reports the first death.
type evidence int

const (
	missed evidence = iota // the launcher itself failed the others for want of this rank
	killed
	ownFault
	// A survivor exits with status 1, and finalizes first if it can.
	vanishedLikeSurvivor
	failedAfterFinalize
	survivor
)

// judge returns nil unless the rank has failed. status is nil while it runs.
func judge(rank int, seen pmi.Record, status *syscall.WaitStatus) *Failure {
	f := &Failure{Rank: rank, order: seen.Left}
	switch {
	case seen.Aborted:
		f.Status, f.evidence = seen.AbortCode&0xff, ownFault
		f.what = fmt.Sprint("aborted the job with status ", seen.AbortCode)
	case status != nil && status.Signaled():
		f.Status, f.evidence = 128+int(status.Signal()), killed
		f.what = "was killed by " + cmp.Or(unix.SignalName(status.Signal()), status.Signal().String())
	case status != nil && status.ExitStatus() != 0:
		f.Status, f.evidence = status.ExitStatus(), exitEvidence(status.ExitStatus(), seen.Finalized)
		f.what = fmt.Sprint("exited with status ", f.Status)
	case seen.Missed:
		f.what = "left while the others were starting up"
	case status != nil && seen.Initialized && !seen.Finalized:
		f.evidence, f.what = ownFault, "exited without closing its world"
	default:
		return nil
	}
	f.Status = max(f.Status, 1)
	if seen.Missed {
		f.evidence = missed
	}
	return f
}

func exitEvidence(status int, finalized bool) evidence {
	switch {
	case !finalized && status != 1:
		return ownFault
	case !finalized:
		return vanishedLikeSurvivor
	case status != 1:
		return failedAfterFinalize
	}
	return survivor
}

// blame returns the failure with the strongest evidence, the earliest among equals, or nil.
func blame(server *pmi.Server, statuses []*syscall.WaitStatus) error {
	var failures []*Failure
	for rank, status := range statuses {
		if f := judge(rank, server.Record(rank), status); f != nil {
			failures = append(failures, f)
		}
	}
	if len(failures) == 0 {
		return nil
	}
	return slices.MinFunc(failures, func(a, b *Failure) int {
		return cmp.Or(cmp.Compare(a.evidence, b.evidence), cmp.Compare(a.order, b.order))
	})
}
