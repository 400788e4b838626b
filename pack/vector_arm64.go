//go:build !purego && !race

package pack

// An instructionSet is a family of kernels.
type instructionSet uint8

const (
	plainGo instructionSet = iota
	neon
)

func (set instructionSet) String() string { return [...]string{"Go", "NEON"}[set] }

// instructionSets lists those that this machine can run, the best last.
func instructionSets() []instructionSet { return []instructionSet{plainGo, neon} }

// install returns the set's reductions.
func (set instructionSet) install() []reduction {
	if set == neon {
		return reductionsNEON
	}
	return nil
}
