//go:build cgo

package bootstrap

import "github.com/rma/rma/internal/pmix"

func connectPMIx() (store, error) { return pmix.Connect() }
