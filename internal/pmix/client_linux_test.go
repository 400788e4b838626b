//go:build cgo

package pmix

import (
	"strings"
	"testing"
)

// The calls themselves need a launcher, and are tested by .ci/launchers.

func TestUnusableLibrary(t *testing.T) {
	if _, err := load([]string{"/absent/" + soname}); err == nil || !strings.Contains(err.Error(), "/absent/") ||
		!strings.Contains(err.Error(), "LD_LIBRARY_PATH") {
		t.Errorf("with no library: %v", err)
	}
	if _, err := load([]string{"/absent/" + soname, "libm.so.6"}); err == nil || !strings.Contains(err.Error(), "lacks PMIx_") {
		t.Errorf("with the wrong library: %v", err)
	}
}

func TestFindsMappedLibrary(t *testing.T) {
	const maps = `7f00-7f01 rw-p 00000000 00:00 0
7f01-7f02 r--p 00000000 fe:00 11     /opt/lib/libpmix_helper.so.2
7f02-7f03 r--p 00000000 fe:00 12     /opt/open mpi/lib/libpmix.so.2.13.8
`
	if got := mappedLibrary(maps); got != "/opt/open mpi/lib/libpmix.so.2.13.8" {
		t.Errorf("found %q", got)
	}
}
