package datatype_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rma/rma/datatype/datatypetest"
	"github.com/rma/rma/pack"
)

// writeCall writes s in the input form of testdata/oracle.c.
func writeCall(w *bytes.Buffer, s *datatypetest.Sample) {
	fmt.Fprintln(w, s.Call.Name, len(s.Call.Args))
	for _, list := range s.Call.Args {
		fmt.Fprintln(w, len(list), strings.Trim(fmt.Sprint(list), "[]"))
	}
	fmt.Fprintln(w, len(s.Call.Types))
	for _, arg := range s.Call.Types {
		writeCall(w, arg)
	}
}

func TestAgreesWithMPI(t *testing.T) {
	prefix := os.Getenv("TEST_MPI_PREFIX")
	if prefix == "" {
		t.Skip("set TEST_MPI_PREFIX to the folder that holds an MPI library's include/ and lib/")
	}
	oracle, lib := filepath.Join(t.TempDir(), "oracle"), filepath.Join(prefix, "lib")
	build := exec.Command("cc", "-o", oracle, "testdata/oracle.c", "-I", filepath.Join(prefix, "include"), "-L", lib, "-Wl,-rpath,"+lib, "-lmpi")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", build, err, out)
	}

	r := rand.New(rand.NewPCG(1, 2))
	samples := make([]*datatypetest.Sample, 5000)
	var input bytes.Buffer
	for i := range samples {
		samples[i] = datatypetest.New(r, 1+i%4, datatypetest.Options{Portable: true})
		writeCall(&input, samples[i])
	}
	run := exec.CommandContext(t.Context(), oracle)
	run.Stdin, run.Stderr = &input, t.Output()
	out, err := run.Output()
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	if err != nil || len(lines) != len(samples) {
		t.Fatalf("oracle printed %d lines for %d types: %v", len(lines), len(samples), err)
	}

	const reach = 1 << 20
	mem := make([]byte, 2*reach)
	for i := range mem {
		mem[i] = byte(uint32(i-reach) * 2654435761 >> 24)
	}
	for i, s := range samples {
		stream, b := make([]byte, s.Type.Size()), summarize(s.Type)
		pack.Buffer{Mem: mem, Base: reach, Type: s.Type}.Pack(stream, 0)
		// MPICH 5 counts some empty parts of a cyclic Darray in its true bounds.
		var theirs summary
		if _, err := fmt.Sscan(lines[i], &theirs.size, &theirs.lb, &theirs.extent, &theirs.trueLB, &theirs.trueExtent); err != nil {
			t.Fatal(err)
		}
		if strings.Contains(s.String(), "Darray") && theirs.trueLB <= b.trueLB && theirs.trueLB+theirs.trueExtent >= b.trueLB+b.trueExtent {
			b.trueLB, b.trueExtent = theirs.trueLB, theirs.trueExtent
		}
		if got := fmt.Sprintf("%d %d %d %d %d %x", b.size, b.lb, b.extent, b.trueLB, b.trueExtent, stream); got != lines[i] {
			t.Errorf("%v:\n ours %.70s\n MPI  %.70s", s, got, lines[i])
		}
	}
}
