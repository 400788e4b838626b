package bootstrap

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

// Jobs of several processes are tested in internal/launch, and by .ci/launchers.

func setEnvironment(t *testing.T, pairs string) {
	for _, name := range []string{"PMI_FD", "PMI_PORT", "PMIX_NAMESPACE", joinedVariable} {
		t.Setenv(name, "")
	}
	for _, s := range starters {
		t.Setenv(s.size, "")
		t.Setenv(s.rank, "")
	}
	for pair := range strings.FieldsSeq(pairs) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

func TestWorldOfOne(t *testing.T) {
	for _, env := range []string{"", "SLURM_NTASKS=4 SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0"} {
		setEnvironment(t, env)
		l, err := Join()
		if err != nil {
			t.Fatalf("%s: %v", env, err)
		}
		all, err := l.Allgather([]byte("mine"))
		if l.Rank() != 0 || l.Size() != 1 || err != nil || len(all) != 1 || string(all[0]) != "mine" || l.Close() != nil {
			t.Errorf("%s: rank %d of %d gathered %q, %v", env, l.Rank(), l.Size(), all, err)
		}
	}
}

func TestTasksThatCannotMeet(t *testing.T) {
	for env, advice := range map[string]string{
		"SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0": "--mpi=pmi2",
		"PALS_RANKID=3 PMI_RANK=3":              "--pmi=pmix",
		"OMPI_COMM_WORLD_SIZE=2":                "PMIX_",
		"PMI_SIZE=2 PMI_RANK=0":                 "PMI-1 or PMIx",
	} {
		setEnvironment(t, env)
		if _, err := Join(); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("%s: got %v, want %q", env, err, advice)
		}
	}
}

func TestOnlyTheJoinedTaskIsExcused(t *testing.T) {
	setEnvironment(t, "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_STEP_ID=0")
	markTaskJoined()
	if err := checkAlone(); err != nil {
		t.Errorf("a rank's child: %v", err)
	}
	t.Setenv("SLURM_STEP_ID", "1")
	if checkAlone() == nil {
		t.Error("a task of a plain srun that a rank started may run alone")
	}
}

func FuzzTable(f *testing.F) {
	f.Add(appendPart(appendPart(nil, nil), []byte("address")), uint8(2))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1}, uint8(1))
	f.Fuzz(func(t *testing.T, table []byte, ranks uint8) {
		parts, err := splitTable(table, int(ranks))
		if err != nil {
			return
		}
		var rebuilt []byte
		for _, part := range parts {
			rebuilt = appendPart(rebuilt, part)
		}
		again, err := splitTable(rebuilt, int(ranks))
		if err != nil || len(parts) != int(ranks) || !slices.EqualFunc(parts, again, bytes.Equal) {
			t.Fatalf("%q became %q, %v", parts, again, err)
		}
	})
}
