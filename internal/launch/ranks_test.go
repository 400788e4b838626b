package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rma/rma/internal/bootstrap"
)

// TestMain lets the test binary play a rank or a launcher.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 2 && os.Args[1] == "rank":
		rank, _ := strconv.Atoi(os.Getenv("PMI_RANK"))
		playRank(os.Args[2+rank])
	case len(os.Args) > 2 && os.Args[1] == "launcher":
		err := Run(context.Background(), Job{Path: os.Args[2], Args: os.Args[3:], Ranks: 2, Stdout: os.Stdout, Stderr: os.Stderr})
		fmt.Println("result:", err)
	default:
		_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
		os.Exit(m.Run())
	}
}

// playRank takes steps such as "join gather exit=3".
func playRank(steps string) {
	var l bootstrap.Launcher
	for step := range strings.FieldsSeq(steps) {
		verb, operand, _ := strings.Cut(step, "=")
		n, _ := strconv.Atoi(operand)
		var err error
		switch verb {
		case "join":
			l, err = bootstrap.Join()
		case "gather":
			_, err = l.Allgather(nil)
		case "close":
			err = l.Close()
		case "abort":
			l.Abort(n)
		case "sleep":
			time.Sleep(time.Duration(n) * time.Millisecond)
		case "signal":
			_ = syscall.Kill(os.Getpid(), syscall.Signal(n))
			time.Sleep(time.Minute)
		case "exit":
			os.Exit(n)
		}
		if peer, ok := errors.AsType[*bootstrap.PeerError](err); ok {
			fmt.Println("lost", peer.Rank)
			l.Abort(1)
		}
		if err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	}
}
