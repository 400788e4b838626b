// Package compare runs the OSU one-sided tests of an MPI library and this module's
// in turn, and prints and draws the results.
package compare

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rma/rma/bench"
)

// A Plan says what to run.
type Plan struct {
	// Dir holds OSU's programs, itself or in mpi/one-sided.
	Dir string
	// Launcher is the command that starts two ranks, and Ours the one that takes a test's name.
	Launcher, Ours []string
	Tests          []bench.OSUTest
	// Args are OSU options for both sides.
	Args []string
}

// A Point is the two sides' figures for one message size.
type Point struct {
	Size      int
	MPI, Ours float64
}

// A Result is one test's points, by rising size.
type Result struct {
	Test   bench.OSUTest
	Points []Point
}

// Run runs each test on both sides. It writes the test's table to out, and says on
// progress what is running.
func (p Plan) Run(ctx context.Context, out, progress io.Writer) ([]Result, error) {
	programs := make([]string, len(p.Tests))
	for i, test := range p.Tests {
		var err error
		if programs[i], err = p.find("osu_" + test.Name); err != nil {
			return nil, err
		}
	}
	var results []Result
	for i, test := range p.Tests {
		var tables [2]map[int]float64
		for side, command := range [][]string{{programs[i]}, slices.Concat(p.Ours, []string{test.Name, "--precision", "4"})} {
			_, _ = fmt.Fprintf(progress, "[%d/%d] %s, %s\n", 2*i+side+1, 2*len(p.Tests), test.Name, []string{"MPI", "rma"}[side])
			var err error
			if tables[side], err = runTable(ctx, slices.Concat(p.Launcher, command, p.Args)); err != nil {
				return nil, err
			}
		}
		r := Result{Test: test}
		for size, theirs := range tables[0] {
			if ours := tables[1][size]; ours > 0 && theirs > 0 {
				r.Points = append(r.Points, Point{size, theirs, ours})
			}
		}
		if len(r.Points) == 0 {
			return nil, fmt.Errorf("%s: no size has a figure above zero on both sides", test.Name)
		}
		slices.SortFunc(r.Points, func(a, b Point) int { return a.Size - b.Size })
		if _, err := io.WriteString(out, r.table()); err != nil {
			return nil, err
		}
		results = append(results, r)
	}
	_, err := io.WriteString(out, summary(results))
	return results, err
}

func (p Plan) find(name string) (string, error) {
	for _, within := range []string{".", "one-sided", "mpi/one-sided"} {
		path := filepath.Join(p.Dir, within, name)
		if _, err := os.Stat(path); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf("%s is neither in %q nor in its mpi/one-sided", name, p.Dir)
}

func runTable(ctx context.Context, command []string) (map[int]float64, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	// A launcher that is killed outright leaves its ranks behind.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	output, err := cmd.CombinedOutput()
	var table map[int]float64
	if err == nil {
		table, err = parseTable(string(output))
	}
	if err != nil {
		return nil, fmt.Errorf("%q: %w\n%s", command, err, output[max(len(output)-2000, 0):])
	}
	return table, nil
}

// parseTable reads the sizes and figures that follow OSU's heading. It passes over
// other lines, such as a launcher's warnings.
func parseTable(text string) (map[int]float64, error) {
	_, body, _ := strings.Cut(text, "# Size")
	table := map[int]float64{}
	for line := range strings.Lines(body) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			size, sizeErr := strconv.Atoi(fields[0])
			figure, err := strconv.ParseFloat(fields[1], 64)
			if sizeErr == nil && err == nil && size > 0 && figure >= 0 && !math.IsInf(figure, 0) {
				table[size] = figure
			}
		}
	}
	if len(table) == 0 {
		return nil, errors.New("it printed no table")
	}
	return table, nil
}

// ratio is above 1 where this module is ahead.
func (r Result) ratio(p Point) float64 {
	if r.Test.Bandwidth {
		return p.Ours / p.MPI
	}
	return p.MPI / p.Ours
}

func (r Result) table() string {
	text := fmt.Sprintf("# %s: %s\n%-10s%14s%14s%9s\n", r.Test.Name, r.Test.Column(), "# Size", "MPI", "rma", "ratio")
	for _, p := range r.Points {
		text += fmt.Sprintf("%-10d%14.2f%14.3f%9.2f\n", p.Size, p.MPI, p.Ours, r.ratio(p))
	}
	return text + "\n"
}

func summary(results []Result) string {
	text := fmt.Sprintf("%-18s%16s%9s%9s\n", "test", "geometric mean", "worst", "best")
	for _, r := range results {
		logs, worst, best := 0.0, math.Inf(1), 0.0
		for _, p := range r.Points {
			logs, worst, best = logs+math.Log(r.ratio(p)), min(worst, r.ratio(p)), max(best, r.ratio(p))
		}
		text += fmt.Sprintf("%-18s%16.2f%9.2f%9.2f\n", r.Test.Name, math.Exp(logs/float64(len(r.Points))), worst, best)
	}
	return text + `
A ratio above 1 is rma ahead. OSU prints two decimals and reads the clock twice in each
iteration, which flatters rma on the smallest sizes. "rma bench all" and
bench/peers/rows.c have like-for-like loops.
`
}
