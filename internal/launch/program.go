package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A program is an executable, or a package that becomes one.
type program struct {
	executable string
	pkg        string
	// scratch is the folder in which pkg is built.
	scratch string
}

// locate takes path for a file or folder, else for a command in PATH, else for an import path.
func locate(path string) (*program, error) {
	info, statErr := os.Stat(path)
	local := path
	if filepath.IsLocal(path) {
		local = "./" + filepath.Clean(path)
	}
	switch {
	case statErr == nil && (info.IsDir() || strings.HasSuffix(path, ".go")):
		return newPackage(local)
	case statErr == nil:
		if _, err := exec.LookPath(local); err != nil {
			return nil, fmt.Errorf("%q is neither an executable file nor Go source", path)
		}
		return &program{executable: local}, nil
	}
	if executable, err := exec.LookPath(path); err == nil {
		return &program{executable: executable}, nil
	}
	if strings.Contains(path, "/") && !strings.ContainsAny(path[:1], "./-") {
		return newPackage(path)
	}
	return nil, fmt.Errorf("found no program or Go package %q", path)
}

func newPackage(pkg string) (*program, error) {
	temp, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	// GOTMPDIR is how Go's users avoid a temporary folder that is mounted noexec.
	if dir := os.Getenv("GOTMPDIR"); filepath.IsAbs(dir) {
		temp = dir
	}
	scratch, err := os.MkdirTemp(temp, "rma-run-")
	return &program{pkg: pkg, scratch: scratch}, err
}

func (p *program) build(ctx context.Context, g *group, stderr io.Writer) error {
	if p.pkg == "" {
		return nil
	}
	// From inside, a folder builds even if it belongs to another module.
	dir, pkg := "", p.pkg
	if info, err := os.Stat(pkg); err == nil && info.IsDir() && !filepath.IsLocal(pkg) {
		dir, pkg = pkg, "."
	}
	bin := filepath.Join(p.scratch, "bin")
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", bin+"/", pkg)
	cmd.Dir, cmd.Stderr = dir, stderr
	cmd.Env = append(cmd.Environ(), "GOTMPDIR="+p.scratch, "TMPDIR="+p.scratch)
	g.enrol(cmd)
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("building %s: %w", p.pkg, errors.Join(context.Cause(ctx), err))
	}
	built, err := os.ReadDir(bin)
	if err != nil || len(built) != 1 {
		return fmt.Errorf("%s holds %d programs, not one", p.pkg, len(built))
	}
	p.executable = filepath.Join(bin, built[0].Name())
	return nil
}

func (p *program) removeScratch() { _ = os.RemoveAll(p.scratch) }
