//go:build verbs && !(linux && cgo)

package ibv

const _ int = "-tags verbs needs Linux and CGO_ENABLED=1"
