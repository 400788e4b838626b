package stats

import "testing"

func TestShortcutGoesToTheFirstAdderAndThenToABusyOne(t *testing.T) {
	var c Shortcut
	if c.Init(); c.Shard().Mine() {
		t.Fatal("a new shortcut leads to the caller's shard")
	}
	first, second := &Shard{key: 1}, &Shard{key: 2}
	add := func(s *Shard, n int) {
		for range n {
			s.AddWord()
			c.Offer(s)
		}
	}
	add(first, 1)
	if add(second, 1000); c.Shard() != first {
		t.Error("the first adder has not kept the shortcut")
	}
	if add(second, 100_000); c.Shard() != second {
		t.Error("the busy adder has not taken the shortcut over")
	}
}
