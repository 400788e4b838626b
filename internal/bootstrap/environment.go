package bootstrap

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A starter is known by the variables that it gives each task, with or without PMI.
type starter struct {
	size, rank string
	advice     string
}

// SLURM_NTASKS would be wrong here: it is also set in a batch script, which is a single process.
var starters = []starter{
	{"PALS_LOCAL_SIZE", "PALS_RANKID", "add --pmi=pmix to mpiexec"},
	{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "let mpirun's PMIX_* variables reach the program"},
	{"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "add --mpi=pmi2 or --mpi=pmix to srun"},
	{"MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK", "start it with Hydra's mpiexec"},
	{"PMI_SIZE", "PMI_RANK", "turn on the launcher's PMI-1 or PMIx, and let its variables reach the program"},
}

// checkAlone refuses to let several tasks run as as many worlds of one.
func checkAlone() error {
	if os.Getenv(joinedVariable) == task() {
		return nil
	}
	for _, s := range starters {
		for _, limit := range []struct {
			name string
			most int
		}{{s.size, 1}, {s.rank, 0}} {
			if n, _ := strconv.Atoi(os.Getenv(limit.name)); n > limit.most {
				return fmt.Errorf("this is one of several tasks (%s=%d), but the launcher gives them no way to meet: %s",
					limit.name, n, s.advice)
			}
		}
	}
	return nil
}

// joinedVariable tells a rank's descendants that the task described by their
// environment is taken. Tasks of a launcher that they start have other descriptions.
const joinedVariable = "_RMA_JOINED"

func task() string {
	values := []string{os.Getenv("SLURM_JOB_ID"), os.Getenv("SLURM_STEP_ID"), os.Getenv("PALS_APID")}
	for _, s := range starters {
		values = append(values, os.Getenv(s.size), os.Getenv(s.rank))
	}
	return strings.Join(values, ":")
}

// markTaskJoined runs before libpmix starts its thread, since adding a variable
// can move the environment under a reader in C. Removing one does not.
func markTaskJoined() { _ = os.Setenv(joinedVariable, task()) }

// hideLauncher removes the variables through which a child process would claim this rank.
func hideLauncher() {
	for _, name := range []string{"PMI_FD", "PMI_PORT", "PMI_ID", "PMIX_NAMESPACE", "PMIX_RANK"} {
		_ = os.Unsetenv(name)
	}
}
