package mesh

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// The handshake:
//
//	caller:      hello, signed
//	listener:    nonce, proof
//	caller:      proof
//	higher rank: terms
//	lower rank:  terms
//
// A proof covers the hello, the listener's nonce and the prover's role. The higher
// rank offers terms on one connection at a time, and none after an agreement, so
// both sides keep the same connection however many were dialled.

// hello opens a connection.
type hello struct {
	Protocol [8]byte
	From, To uint32
	Nonce    nonce
}

type signedHello struct {
	Hello     hello
	Signature proof
}

// A challenge is all zero if the listener turns the hello down.
type challenge struct {
	Nonce nonce
	Proof proof
}

type terms struct {
	Timeout time.Duration
	// Refusal is empty, or says why the sender cannot take a connection.
	Refusal [120]byte
}

type (
	nonce [16]byte
	proof [sha256.Size]byte
	role  byte
)

const (
	roleHello role = iota
	roleListener
	roleCaller
)

var (
	protocol = [8]byte{'r', 'm', 'a', 'm', 'e', 's', 'h', 1}

	errStranger = errors.New("the other end did not prove that it is this rank of this job")
	errSettled  = errors.New("another connection was chosen")
)

func newNonce() (n nonce) {
	_, _ = rand.Read(n[:]) // never fails
	return n
}

func (p proof) equal(q proof) bool { return hmac.Equal(p[:], q[:]) }

func (m *Mesh) prove(r role, h hello, n nonce) proof {
	mac := hmac.New(sha256.New, m.cfg.Secret[:])
	_ = send(mac, struct { // a hash takes every write
		Role  role
		Hello hello
		Nonce nonce
	}{r, h, n})
	return proof(mac.Sum(nil))
}

func send[T any](w io.Writer, message T) error {
	return binary.Write(w, binary.BigEndian, message)
}

func receive[T any](r io.Reader) (message T, err error) {
	err = binary.Read(r, binary.BigEndian, &message)
	return message, err
}

// introduce is the caller's half of authentication.
func (m *Mesh) introduce(conn io.ReadWriter, to int) error {
	h := hello{protocol, uint32(m.cfg.Rank), uint32(to), newNonce()}
	if err := send(conn, signedHello{h, m.prove(roleHello, h, nonce{})}); err != nil {
		return err
	}
	c, err := receive[challenge](conn)
	if err != nil {
		return err
	}
	if !c.Proof.equal(m.prove(roleListener, h, c.Nonce)) {
		return errStranger
	}
	return send(conn, m.prove(roleCaller, h, c.Nonce))
}

// readHello begins the listener's half.
func (m *Mesh) readHello(conn io.ReadWriter) (hello, error) {
	s, err := receive[signedHello](conn)
	if err != nil {
		return hello{}, err
	}
	h := s.Hello
	if h.Protocol != protocol || int(h.To) != m.cfg.Rank || int(h.From) >= m.cfg.Size || h.From == h.To ||
		!s.Signature.equal(m.prove(roleHello, h, nonce{})) {
		// An answer stops a caller that reached the wrong rank from trying again.
		return hello{}, errors.Join(errStranger, send(conn, challenge{}))
	}
	return h, nil
}

// verify ends the listener's half.
func (m *Mesh) verify(conn io.ReadWriter, h hello) error {
	n := newNonce()
	if err := send(conn, challenge{n, m.prove(roleListener, h, n)}); err != nil {
		return err
	}
	p, err := receive[proof](conn)
	if err == nil && !p.equal(m.prove(roleCaller, h, n)) {
		return errStranger
	}
	return err
}

// agree settles p with an authenticated connection, or with either side's refusal
// of it. It leaves p as it was if it returns an error. It closes conn or gives it away.
func (m *Mesh) agree(p *peer, conn *net.TCPConn) (err error) {
	kept := false
	stop := interruptWhenDone(m.ctx, conn)
	defer func() {
		if stop(); !kept {
			_ = conn.Close()
		}
	}()

	var theirs terms
	lower := m.cfg.Rank < p.rank
	if lower {
		if theirs, err = receive[terms](conn); err != nil {
			return err
		}
	}
	p.deciding.Lock()
	defer p.deciding.Unlock()
	if p.open.Err() != nil {
		return errSettled
	}
	ours := terms{Timeout: m.cfg.PeerTimeout}
	refusal := m.keepSpare()
	if refusal != nil {
		copy(ours.Refusal[:], refusal.Error())
	}
	if err := send(conn, ours); err != nil {
		return err
	}
	if !lower {
		if theirs, err = receive[terms](conn); err != nil {
			return err
		}
	}
	if reason := bytes.TrimRight(theirs.Refusal[:], "\x00"); refusal == nil && len(reason) > 0 {
		refusal = fmt.Errorf("it reports %q", reason)
	}
	if refusal == nil {
		// A Watch at the other end counts on probes as frequent as its timeout needs.
		refusal = keepAlive(conn, m.cfg.PeerTimeout, min(ours.Timeout, theirs.Timeout))
	}
	if refusal != nil {
		m.report(p, nil, refusal)
	} else if kept = stop(); kept {
		m.report(p, conn, nil)
	}
	return nil
}
