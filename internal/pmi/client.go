package pmi

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// answerTimeout bounds the waits that involve no other rank.
	answerTimeout = time.Minute
	// putOverhead is the most that a put's line holds beside the store's name and the piece.
	putOverhead = 96
	minPiece    = 32
)

// The alphabet has no space and no "=".
var encoding = base64.RawURLEncoding

// A Client is a rank's connection to its launcher. Only Abort may overlap other calls.
type Client struct {
	conn       net.Conn
	replies    reader
	rank, size int
	store      string
	piece      int // the most characters that one put carries
	abortAck   bool
}

// Offered reports whether the environment names a PMI-1 server.
func Offered() bool { return os.Getenv("PMI_FD") != "" || os.Getenv("PMI_PORT") != "" }

// Connect joins the server that the environment names. It takes over PMI_FD,
// which child processes then do not inherit.
func Connect() (*Client, error) {
	env := message{}
	for _, name := range []string{"PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK", "PMI_SIZE"} {
		env[name] = os.Getenv(name)
	}
	conn, err := dial(env)
	if err != nil {
		return nil, fmt.Errorf("PMI: %w", err)
	}
	c, err := newClient(conn, env)
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("PMI: %w", err)
	}
	return c, nil
}

func dial(env message) (net.Conn, error) {
	if env["PMI_FD"] == "" {
		return net.DialTimeout("tcp", env["PMI_PORT"], answerTimeout)
	}
	fd, err := env.number("PMI_FD", 0, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	// If the launcher's socket was closed on the way, the number may now belong to someone else.
	flags, flagsErr := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	if _, err := unix.Getpeername(fd); err != nil || flagsErr != nil || flags&unix.FD_CLOEXEC != 0 {
		return nil, fmt.Errorf("PMI_FD is %d, which is no socket inherited from a launcher; a wrapper such as sudo may have closed it", fd)
	}
	inherited := os.NewFile(uintptr(fd), "PMI_FD")
	defer func() { _ = inherited.Close() }()
	return net.FileConn(inherited)
}

func newClient(conn net.Conn, env message) (*Client, error) {
	c := &Client{conn: conn, replies: newReader(conn)}
	_ = conn.SetDeadline(time.Now().Add(answerTimeout))
	if err := c.identify(env); err != nil {
		return nil, err
	}
	hello, err := c.call("init", " pmi_version=1 pmi_subversion=1", "response_to_init")
	if err != nil {
		return nil, err
	}
	c.abortAck = hello["abort_ack"] == "1"
	name, err := c.call("get_my_kvsname", "", "my_kvsname")
	if err != nil {
		return nil, err
	}
	c.store = name["kvsname"]
	maxes, err := c.call("get_maxes", "", "maxes")
	if err != nil {
		return nil, err
	}
	// Slurm's limit on a value is really its limit on the whole line.
	overhead := putOverhead + len(c.store)
	longest, err := maxes.number("vallen_max", overhead+minPiece, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	c.piece = max(min(longest, maxLine)-overhead, minPiece)
	_ = conn.SetDeadline(time.Time{})
	return c, nil
}

// identify learns the rank and size: from the environment, or in port mode from the server.
func (c *Client) identify(env message) (err error) {
	if env["PMI_FD"] == "" {
		id, err := env.number("PMI_ID", 0, math.MaxInt32)
		if err != nil {
			return err
		}
		if _, err := c.call("initack", " pmiid="+strconv.Itoa(id), "initack"); err != nil {
			return err
		}
		for _, key := range []string{"size", "rank", "debug"} {
			m, err := c.await("initack", "set")
			if err != nil {
				return err
			}
			env["PMI_"+strings.ToUpper(key)] = m[key]
		}
	}
	if c.size, err = env.number("PMI_SIZE", 1, maxRanks); err != nil {
		return err
	}
	c.rank, err = env.number("PMI_RANK", 0, c.size-1)
	return err
}

// call writes a request whole, since Slurm takes one read for one command.
func (c *Client) call(command, fields, reply string) (message, error) {
	if _, err := io.WriteString(c.conn, "cmd="+command+fields+"\n"); err != nil {
		return nil, fmt.Errorf("cannot send %s to the launcher: %w", command, err)
	}
	return c.await(command, reply)
}

func (c *Client) await(command, reply string) (message, error) {
	m, err := c.replies.next()
	switch {
	case err != nil:
		return nil, fmt.Errorf("no answer from the launcher to %s: %w", command, err)
	case m["cmd"] != reply:
		return nil, fmt.Errorf("the launcher answered %s with %.40q", command, m["cmd"])
	case m["rc"] == "" || m["rc"] == "0":
		return m, nil
	}
	if rank, err := m.number("missing", 0, c.size-1); err == nil {
		return nil, &PeerError{rank}
	}
	return nil, fmt.Errorf("the launcher refused %s (rc %.20q, %.80q)", command, m["rc"], m["msg"])
}

// Rank returns this process's rank.
func (c *Client) Rank() int { return c.rank }

// Size returns the number of ranks.
func (c *Client) Size() int { return c.size }

// Put publishes value under this rank's key, a short word that is used once.
// It goes in as many pieces as the launcher needs, each but the last marked with "+".
func (c *Client) Put(key string, value []byte) error {
	text := encoding.EncodeToString(value)
	for i := 0; ; i++ {
		n, mark := c.piece, "+"
		if len(text) <= n {
			n, mark = len(text), "."
		}
		if _, err := c.call("put", c.address(c.rank, key, i)+" value="+text[:n]+mark, "put_result"); err != nil || mark == "." {
			return err
		}
		text = text[n:]
	}
}

// Fence waits for all ranks. What they put before it can then be read.
func (c *Client) Fence() error {
	_, err := c.call("barrier_in", "", "barrier_out")
	return err
}

// Get returns the value, of at most limit bytes, that rank put under key.
func (c *Client) Get(rank int, key string, limit int) ([]byte, error) {
	var text []byte
	for i := 0; len(text) <= encoding.EncodedLen(limit); i++ {
		m, err := c.call("get", c.address(rank, key, i), "get_result")
		if err != nil {
			return nil, err
		}
		if piece, more := strings.CutSuffix(m["value"], "+"); more && len(piece) >= minPiece {
			text = append(text, piece...)
			continue
		}
		piece, whole := strings.CutSuffix(m["value"], ".")
		value, err := encoding.AppendDecode(nil, append(text, piece...))
		if !whole || err != nil {
			return nil, errors.New("the launcher returned a damaged value")
		}
		if len(value) > limit {
			break
		}
		return value, nil
	}
	return nil, fmt.Errorf("the launcher returned a value of more than %d bytes", limit)
}

func (c *Client) address(rank int, key string, piece int) string {
	return fmt.Sprintf(" kvsname=%s key=%s-%d-%d", c.store, key, rank, piece)
}

// Abort asks the launcher to end the job. Under rma run it returns once the
// request is on record, so that it is seen before any failure that follows from it.
func (c *Client) Abort(code int) {
	_ = c.conn.SetDeadline(time.Now().Add(time.Second))
	if _, err := fmt.Fprintf(c.conn, "cmd=abort exitcode=%d\n", code); err == nil && c.abortAck {
		_, _ = io.Copy(io.Discard, c.conn)
	}
}

// Close tells the launcher that this rank is leaving in good order.
func (c *Client) Close() error {
	_ = c.conn.SetDeadline(time.Now().Add(answerTimeout))
	_, err := c.call("finalize", "", "finalize_ack")
	return errors.Join(err, c.conn.Close())
}
