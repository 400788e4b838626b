//go:build !(linux && cgo)

package ibv

import (
	"errors"

	"github.com/rma/rma/internal/nic"
)

var errAbsent = errors.New("this program was built without cgo, which verbs needs (build with CGO_ENABLED=1)")

// Devices says why this build has none.
func (Driver) Devices() ([]nic.DeviceInfo, error) { return nil, unreachable(errAbsent) }

// Open always fails in this build.
func (Driver) Open(string, int) (nic.Device, error) { return nil, unreachable(errAbsent) }
