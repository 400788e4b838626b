package engine

import (
	"fmt"
	"time"
)

// A Stall tracks one call's way to its warning. The zero Stall has not begun.
type Stall struct {
	since  time.Duration
	halves int // of the time to the warning, that have passed
}

// An Inquirer finds out what a stall warning should say.
type Inquirer interface {
	// Inquire is called with the engine locked, and does not wait.
	Inquire()
}

// NoteStall is for loops that wait outside the engine. It warns once, when due.
func (e *Engine) NoteStall(s *Stall, what func() string) { e.noteStall(s, now(), what) }

func (e *Engine) noteStall(s *Stall, t time.Duration, what func() string) (halfway bool) {
	if s.since == 0 {
		s.since = t
	}
	if due := e.nextHalf(s); due == 0 || t < due {
		return false
	}
	if s.halves++; s.halves == 2 {
		e.Warn(fmt.Sprintf("rank %d: %s: still waiting after %v", e.Rank, what(), e.Settings.StallWarning))
	}
	return s.halves == 1
}

// nextHalf returns when to inquire or warn, or 0 for never.
func (e *Engine) nextHalf(s *Stall) time.Duration {
	if limit := e.Settings.StallWarning; limit > 0 && s.halves < 2 {
		return s.since + limit>>(1-s.halves)
	}
	return 0
}
