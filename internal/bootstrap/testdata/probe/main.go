// Probe joins a job and checks what the launcher carries, with no transport involved.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/rma/rma/internal/bootstrap"
)

var (
	size  = flag.Int("bytes", 100, "about how much each rank contributes")
	abort = flag.Int("abort", 0, "have the last rank abort with this status")
	child = flag.Bool("child", false, "have each rank start a copy, which must be a world of one")
	alone = flag.Bool("alone", false, "insist on a world of one, and print nothing")
)

func main() {
	flag.Parse()
	if err := probe(); err != nil {
		log.Fatal(err)
	}
}

func contribution(rank, round int) []byte {
	b := make([]byte, (rank+round)%3*(*size))
	for i := range b {
		b[i] = byte(i*7 + rank + round)
	}
	return b
}

func probe() error {
	start := time.Now()
	l, err := bootstrap.Join()
	if err != nil {
		return err
	}
	if *alone {
		if l.Size() != 1 {
			return fmt.Errorf("a child joined a job of %d", l.Size())
		}
		return l.Close()
	}
	var last time.Duration
	for round := range 2 {
		began := time.Now()
		all, err := l.Allgather(contribution(l.Rank(), round))
		if err != nil {
			return err
		}
		last = time.Since(began)
		for rank := range l.Size() {
			if !bytes.Equal(all[rank], contribution(rank, round)) {
				return fmt.Errorf("rank %d has the wrong bytes from rank %d", l.Rank(), rank)
			}
		}
	}
	if *abort != 0 {
		if l.Rank() == l.Size()-1 {
			l.Abort(*abort)
			os.Exit(*abort)
		}
		time.Sleep(time.Hour)
	}
	if *child {
		if out, err := exec.Command(os.Args[0], "-alone").CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
	}
	if l.Rank() == 0 {
		fmt.Printf("%d ranks met in %v; the last exchange took %v\n", l.Size(), time.Since(start), last)
	}
	return l.Close()
}
