package limits

import (
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func files(contents map[string]string) fs.FS {
	root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:  64 kB\nMemAvailable:      8 kB\n")}}
	for name, text := range contents {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return root
}

func TestMemoryTakesTheLeast(t *testing.T) {
	const unified = "30 23 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw"
	for name, c := range map[string]struct {
		files map[string]string
		free  int64
		limit string
	}{
		"no cgroup": {nil, 8192, "available memory"},
		"limit on an ancestor": {map[string]string{
			"proc/self/cgroup": "0::/job/step", "proc/self/mountinfo": unified,
			"cg/job/step/memory.max": "max", "cg/job/step/memory.current": "10",
			"cg/job/memory.max": "5000", "cg/job/memory.current": "4000",
			"cg/job/memory.stat": "file 3000\nshmem 2000\ninactive_file 700\nactive_file 300",
		}, 2000, "/cg/job/memory.max"},
		"limit above the machine": {map[string]string{
			"proc/self/cgroup": "0::/", "proc/self/mountinfo": unified, "cg/memory.max": "100000", "cg/memory.current": "1",
		}, 8192, "available memory"},
		"over the throttle": {map[string]string{
			"proc/self/cgroup": "0::/", "proc/self/mountinfo": unified, "cg/memory.high": "100", "cg/memory.current": "150",
		}, 0, "/cg/memory.high"},
		"version 1 in a container": {map[string]string{
			"proc/self/cgroup":          "5:cpu:/other\n4:memory:/docker/abc\n0::/",
			"proc/self/mountinfo":       "1 0 0:1 / /cpu rw - cgroup cgroup rw,cpu\n2 0 0:2 /docker/abc /mem rw - cgroup cgroup rw,memory",
			"mem/memory.limit_in_bytes": "4096", "mem/memory.usage_in_bytes": "1096",
			"mem/memory.stat": "inactive_file 1\ntotal_inactive_file 500",
		}, 3500, "/mem/memory.limit_in_bytes"},
	} {
		root := files(c.files)
		if free, limit := memory(root, memoryCgroups(root)); free != c.free || !strings.Contains(limit, c.limit) {
			t.Errorf("%s: %d bytes left of %q, want %d of %q", name, free, limit, c.free, c.limit)
		}
	}
}

func TestExplainsMappings(t *testing.T) {
	actual := root
	t.Cleanup(func() { root = actual })
	root = files(map[string]string{"proc/sys/vm/max_map_count": "5000", "proc/self/maps": strings.Repeat("mapping\n", 4999)})
	wantExplained(t, unix.ENOMEM, "vm.max_map_count is 5000")
}
