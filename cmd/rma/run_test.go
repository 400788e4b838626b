package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/rma/rma/internal/launch"
)

func runLine(args ...string) (string, error) {
	var out strings.Builder
	root := rootCommand()
	root.SetArgs(append([]string{"run"}, args...))
	root.SetIn(strings.NewReader(""))
	root.SetOut(&out)
	err := root.Execute()
	return out.String(), err
}

func TestRunLeavesLaterFlagsToTheProgram(t *testing.T) {
	out, err := runLine("-n", "1", "sh", "-c", `printf '%s|' "$@"; exit 3`, "sh", "-n", "64", "--help", "a b")
	if f, ok := errors.AsType[*launch.Failure](err); !ok || f.Status != 3 || out != "-n|64|--help|a b|" {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestRunWantsRanksAndProgram(t *testing.T) {
	for _, args := range [][]string{{"-n", "2"}, {"true"}, {"true", "-n", "2"}} {
		if _, err := runLine(args...); err == nil || !strings.Contains(err.Error(), "rma run -n 4") {
			t.Errorf("%q: got %v", args, err)
		}
	}
}
