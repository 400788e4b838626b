//go:build purego || race || !(amd64 || arm64)

package pack

// An instructionSet is a family of kernels. This build has only plain Go, all
// of whose accesses the race detector sees.
type instructionSet uint8

func (instructionSet) String() string { return "Go" }

func instructionSets() []instructionSet { return []instructionSet{0} }

func (instructionSet) install() []reduction { return nil }
