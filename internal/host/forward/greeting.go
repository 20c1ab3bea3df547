package forward

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Agents and other masters' ports begin a connection with a line of their own, which no client of etcd's can be
// mistaken for. The port answers with one byte, and from then on the connection is like any other. Such a caller reaches
// this master's member or nothing, and still has to pass etcd's TLS and authentication.
const (
	// agentLine asks for the member, even while its clients are sent elsewhere.
	agentLine = "\x00agent\n"
	// forwardedPrefix is followed by a token. It asks for the member if that serves the clients of that generation.
	forwardedPrefix = "\x00forwarded "
	accepted        = '+'

	// greetWithin bounds the dialling of a master, and again its answer.
	greetWithin = time.Second
	// tlsHandshake is the first byte that a TLS client sends.
	tlsHandshake = 0x16
)

var errTurnedAway = errors.New("connection refused: its etcd is not running")

// greeting is how a connection began.
type greeting struct {
	agent bool
	// forwarded is the generation's token if another master passes this client on, and otherwise empty.
	forwarded cluster.Token
	// hello is the first record of a TLS client. It changes nothing, so it may be tried on one member after another.
	hello []byte
	// answered is true once a caller with a line of its own has been told that it is accepted.
	answered bool
}

func (g greeting) fromClient() bool { return !g.agent && g.forwarded == "" }

func readGreeting(in *bufio.Reader) (g greeting, err error) {
	first, err := in.Peek(1)
	if err != nil {
		return g, err
	}
	switch first[0] {
	case tlsHandshake:
		header, err := in.Peek(recordHeaderBytes)
		if err != nil {
			return g, err
		}
		g.hello = make([]byte, recordHeaderBytes+int(binary.BigEndian.Uint16(header[3:])))
		_, err = io.ReadFull(in, g.hello)
		return g, err
	case 0:
		line, err := in.ReadSlice('\n')
		if token, ok := strings.CutPrefix(string(line), forwardedPrefix); ok {
			g.forwarded = cluster.Token(strings.TrimSuffix(token, "\n"))
		}
		g.agent = string(line) == agentLine
		if err != nil || g.fromClient() {
			return greeting{}, errors.New("not a greeting")
		}
	}
	return g, nil
}

// DialMember connects to the member behind another master's client port, and never to one that stands in for it.
func DialMember(ctx context.Context, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := greet(conn, agentLine); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func greet(conn net.Conn, line string) error {
	if _, err := io.WriteString(conn, line); err != nil {
		return err
	}
	var answer [1]byte
	if _, err := conn.Read(answer[:]); err != nil || answer[0] != accepted {
		return errTurnedAway
	}
	return nil
}
