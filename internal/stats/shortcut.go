package stats

import "sync/atomic"

// A Shortcut leads to the shard of a histogram's busiest adder, without its table.
type Shortcut struct{ recent atomic.Pointer[Shard] }

// unowned has no stack's key.
var unowned Shard

// Init makes c lead to a shard that is nobody's.
func (c *Shortcut) Init() { c.recent.Store(&unowned) }

// Shard returns the shard that may be the caller's.
func (c *Shortcut) Shard() *Shard { return c.recent.Load() }

// Offer follows an AddWord to s that c did not lead to. A shortcut that is in use seldom
// changes hands, since other adders read its line.
func (c *Shortcut) Offer(s *Shard) {
	const takeOverEvery = 1 << 16
	if c.recent.Load() == &unowned || s.words.Load()%takeOverEvery == 0 {
		c.recent.Store(s)
	}
}
