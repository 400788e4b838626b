// Package pmi speaks PMI-1, by which a launcher tells ranks who they are and lets
// them exchange addresses. It has the client for any launcher, and the server of rma run.
//
// Each message is one line of key=value fields, and each request has one reply.
// The server adds two fields, which other clients ignore: abort_ack, to say that it
// hangs up once it has recorded an abort, and missing, to name the rank that a
// barrier waits for in vain.
package pmi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

const (
	maxLine   = 1 << 20
	maxFields = 64
	// maxRanks is far above the largest machine.
	maxRanks = 1 << 24
)

// A PeerError says that a rank ended before the job had started up.
type PeerError struct{ Rank int }

func (e *PeerError) Error() string { return fmt.Sprintf("rank %d ended during start-up", e.Rank) }

// A message may carry the job's secret, so errors never quote one.
type message map[string]string

func (m message) number(key string, least, most int) (int, error) {
	n, err := strconv.Atoi(m[key])
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%s is %.20q, not a number from %d to %d", key, m[key], least, most)
	}
	return n, nil
}

type reader struct{ lines *bufio.Scanner }

func newReader(r io.Reader) reader {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	return reader{lines}
}

func (r reader) next() (message, error) {
	if !r.lines.Scan() {
		if err := r.lines.Err(); err != nil {
			return nil, err
		}
		return nil, errors.New("the connection was closed")
	}
	m, fields := message{}, 0
	for field := range strings.FieldsSeq(r.lines.Text()) {
		if fields++; fields > maxFields {
			return nil, fmt.Errorf("a message has more than %d fields", maxFields)
		}
		// A word without "=" continues some launcher's error text.
		if key, value, ok := strings.Cut(field, "="); ok {
			m[key] = value
		}
	}
	if m["cmd"] == "" {
		return nil, errors.New("a message has no command")
	}
	return m, nil
}
