// Package exampletest runs the example programs in tests.
package exampletest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rma/rma/comm"
)

// Passes wants the program to succeed at several rank counts, on shared memory,
// TCP and both, with and without the checking mode.
func Passes(t *testing.T, program func(world *comm.Comm) error) {
	for _, ranks := range []int{1, 2, 3, 4, 7, 8} {
		for name, layout := range map[string][]comm.Option{
			"shm":   {comm.Transport("shm")},
			"tcp":   {comm.Transport("tcp")},
			"mixed": {comm.Transport("shm", "tcp"), comm.Nodes(min(2, ranks))},
		} {
			for _, check := range []bool{false, true} {
				t.Run(fmt.Sprintf("ranks=%d/%s/check=%v", ranks, name, check), func(t *testing.T) {
					if err := comm.Spawn(ranks, program, append(layout, comm.Check(check))...); err != nil {
						t.Fatal(err)
					}
				})
			}
		}
	}
}

// Fails wants the program, on three ranks, to fail with an error that has this text.
func Fails(t *testing.T, text string, program func(world *comm.Comm) error) {
	t.Helper()
	if err := comm.Spawn(3, program); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}
