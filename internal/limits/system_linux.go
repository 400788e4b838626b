package limits

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// The kernel's files are read through root, so that tests can supply their own.
var (
	root       = os.DirFS("/")
	ownCgroups = sync.OnceValue(func() []cgroup { return memoryCgroups(root) })

	// Reading a limit takes a descriptor, and after ENFILE there is none.
	fileMax = number(root, "proc/sys/fs/file-max")
)

// unlimited stands for a number that is missing, or is given as "max".
const unlimited = math.MaxInt64

// Memory returns how many more bytes this process can take without swapping or
// being killed, and a name for the limit that decides it, such as "the machine's
// available memory". Other processes draw on the same bytes. It reads several of
// the kernel's files, which is too slow for small allocations.
func Memory() (free int64, limit string) {
	// Without a descriptor no limit can be read, which must not pass for having none.
	if _, err := fs.ReadFile(root, "proc/self/cgroup"); errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		return 0, fmt.Sprintf("a memory limit that cannot be read (%v)", Explain(err))
	}
	return memory(root, ownCgroups())
}

func memory(root fs.FS, groups []cgroup) (free int64, limit string) {
	free, limit = unlimited, "the machine's available memory"
	if kib, ok := field(read(root, "proc/meminfo"), "MemAvailable:"); ok {
		free = kib << 10
	}
	for _, g := range groups {
		for _, name := range g.limits {
			file := path.Join(g.dir, name)
			ceiling := number(root, file)
			if ceiling >= unlimited/2 { // version 1 rounds "unlimited" to a page
				continue
			}
			if left := max(ceiling-g.unreclaimable(root), 0); left < free {
				free, limit = left, fmt.Sprintf("the cgroup's memory limit (/%s is %d MiB)", file, ceiling>>20)
			}
		}
	}
	return free, limit
}

// A cgroup is one level of the hierarchy that holds this process.
type cgroup struct {
	dir string
	cgroupFiles
}

type cgroupFiles struct {
	limits     []string
	usage      string
	statPrefix string
}

var (
	cgroupV1 = cgroupFiles{[]string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", "total_"}
	// Past memory.high a process is throttled almost to a halt.
	cgroupV2 = cgroupFiles{[]string{"memory.max", "memory.high"}, "memory.current", ""}
)

// unreclaimable is the usage less the file cache. Shared memory is on the
// anonymous lists, so it stays counted.
func (g cgroup) unreclaimable(root fs.FS) int64 {
	used := number(root, path.Join(g.dir, g.usage))
	if used == unlimited {
		return 0
	}
	stat := read(root, path.Join(g.dir, "memory.stat"))
	for _, key := range []string{"active_file", "inactive_file", "slab_reclaimable"} {
		n, _ := field(stat, g.statPrefix+key)
		used -= n
	}
	return max(used, 0)
}

// memoryCgroups lists this process's memory cgroup and its visible ancestors.
func memoryCgroups(root fs.FS) (groups []cgroup) {
	mounts := read(root, "proc/self/mountinfo")
	for line := range strings.Lines(read(root, "proc/self/cgroup")) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, own, _ := strings.Cut(line, ":")
		files, fsType := cgroupV2, "cgroup2"
		if hasMemory(controllers) {
			files, fsType = cgroupV1, "cgroup"
		} else if controllers != "" {
			continue
		}
		for mount := range strings.Lines(mounts) {
			// ID parent device subtree directory ... - type source options
			f := strings.Fields(mount)
			if len(f) < 10 || f[len(f)-3] != fsType || fsType == "cgroup" && !hasMemory(f[len(f)-1]) {
				continue
			}
			below, visible := strings.CutPrefix(own+"/", strings.TrimSuffix(f[3], "/")+"/")
			if !visible {
				continue
			}
			for dir := path.Clean("/" + below); ; dir = path.Dir(dir) {
				groups = append(groups, cgroup{path.Join(f[4], dir)[1:], files})
				if dir == "/" {
					break
				}
			}
		}
	}
	return groups
}

func hasMemory(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }

func systemFileLimit() string { return fmt.Sprintf("fs.file-max is %d", fileMax) }

// mappingLimit reports whether the process has about as many mappings as it may.
func mappingLimit() (limit string, reached bool) {
	const slack = 64 // a failed call's mappings may have been undone since
	most := number(root, "proc/sys/vm/max_map_count")
	return fmt.Sprintf("vm.max_map_count is %d", most), countLines(root, "proc/self/maps")+slack >= most
}

// countLines allocates little, since the heap may be unable to grow.
func countLines(root fs.FS, name string) (lines int64) {
	f, err := root.Open(name)
	if err != nil {
		return 0
	}
	defer func() { _ = f.Close() }()
	buf := make([]byte, 4096)
	for err == nil {
		var n int
		n, err = f.Read(buf)
		lines += int64(bytes.Count(buf[:n], []byte("\n")))
	}
	return lines
}

// read returns nothing for a file that this kernel or container lacks.
func read(root fs.FS, name string) string {
	text, _ := fs.ReadFile(root, name)
	return string(text)
}

func number(root fs.FS, name string) int64 {
	n, err := strconv.ParseInt(strings.TrimSpace(read(root, name)), 10, 64)
	if err != nil {
		return unlimited
	}
	return n
}

// field finds the number on the line that starts with key.
func field(text, key string) (int64, bool) {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, key+" "); ok {
			var n int64
			_, err := fmt.Sscan(rest, &n)
			return n, err == nil
		}
	}
	return 0, false
}
