package pack

import "testing"

// EachInstructionSet runs test once with each family of kernels that this
// machine and build have, from plain Go up.
func EachInstructionSet(t *testing.T, test func(*testing.T)) {
	defer use(active)
	for _, set := range instructionSets() {
		use(set)
		t.Run(set.String(), test)
	}
}
