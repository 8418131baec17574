package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/probe"
)

// lateAnswer is the round trip to the agent above which a timeout may be the
// engine's fault, and so says nothing about the app.
const lateAnswer = 500 * time.Millisecond

var errLate = fmt.Errorf("%w: Sonde's agent answered too late", probe.ErrLocal)

// Dial opens a TCP connection from the agent's network namespace. Its errors, and
// those of the connection, have the types and the text that package net gives.
func (a *Agent) Dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	began := time.Now()
	c := &conn{Stream: a.session.Open(wire.Request{Op: wire.Dial, Address: to}), agent: a, remote: net.TCPAddrFromAddrPort(to)}
	reply, err := c.AwaitReply(ctx)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		err = c.unlessLate(dialTimeout{})
	case err == nil:
		err = reply.Error.Err()
	}
	if err != nil {
		_ = c.Stream.Close()
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: c.remote, Err: markLocal(err)}
	}
	roundTrip := time.Since(began) - reply.Took
	a.roundTrip.Store(int64(roundTrip))
	c.local, c.late = net.TCPAddrFromAddrPort(reply.Local), roundTrip > lateAnswer
	return c, nil
}

// RoundTrip returns how long the way to the agent and back took in the latest Dial.
func (a *Agent) RoundTrip() time.Duration { return time.Duration(a.roundTrip.Load()) }

// dialTimeout is the error of package net for a dial whose deadline has passed.
type dialTimeout struct{}

func (dialTimeout) Error() string     { return os.ErrDeadlineExceeded.Error() }
func (dialTimeout) Timeout() bool     { return true }
func (dialTimeout) Is(err error) bool { return err == context.DeadlineExceeded }

// A conn is a connection that the agent opened.
type conn struct {
	*wire.Stream
	agent         *Agent
	local, remote *net.TCPAddr
	// late is true if the engine was slow during the dial.
	late bool
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }
func (c *conn) Close() error         { return c.opError("close", c.Stream.Close()) }

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Stream.Read(p)
	return n, c.opError("read", err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Stream.Write(p)
	return n, c.opError("write", err)
}

func (c *conn) opError(op string, err error) error {
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = c.unlessLate(err)
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.local, Addr: c.remote, Err: markLocal(err)}
}

// unlessLate returns the timeout only if the engine answers promptly. Otherwise
// the silence may be the engine's.
func (c *conn) unlessLate(timeout error) error {
	began := time.Now()
	if err := c.agent.Ping(); err != nil {
		return err
	}
	if c.late || time.Since(began) > lateAnswer {
		return errLate
	}
	return timeout
}
