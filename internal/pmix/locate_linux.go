//go:build cgo

package pmix

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	soname = "libpmix.so.2"
	// maxWrappers is how many shells and the like may stand between a rank and its launcher.
	maxWrappers = 8
)

// libraryPaths lists where to try, best first. The launcher's own copy is sure to
// match its server, and is often in no folder that the loader searches.
func libraryPaths() (paths []string) {
	if path := launchersLibrary(); path != "" {
		paths = append(paths, path)
	}
	paths = append(paths, soname)
	if mpirun, err := exec.LookPath("mpirun"); err == nil {
		for _, lib := range []string{"lib", "lib64"} {
			paths = append(paths, filepath.Join(filepath.Dir(mpirun), "..", lib, soname))
		}
	}
	return paths
}

// launchersLibrary returns the libpmix that the nearest ancestor has loaded.
// It finds none where that daemon belongs to another user, as with Slurm.
func launchersLibrary() string {
	pid := os.Getppid()
	for range maxWrappers {
		maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
		if path := mappedLibrary(string(maps)); path != "" {
			return path
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, parent, _ := strings.Cut(string(status), "\nPPid:")
		if _, err := fmt.Sscan(parent, &pid); err != nil {
			break
		}
	}
	return ""
}

func mappedLibrary(maps string) string {
	for line := range strings.Lines(maps) {
		if _, path, ok := strings.Cut(strings.TrimSpace(line), " /"); ok && strings.HasPrefix(filepath.Base(path), soname) {
			return "/" + path
		}
	}
	return ""
}
