//go:build race

package tcp

import "sync/atomic"

// traffic shows the race detector that a send happens before its receive, which
// raw system calls hide.
var traffic atomic.Uint64

func beforeSend()   { traffic.Add(1) }
func afterReceive() { traffic.Load() }
