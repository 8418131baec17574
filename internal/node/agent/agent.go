// Package agent builds and talks to Sonde's helper inside a container engine or a cluster.
//
// Sonde may reach only the engine's socket or the API server, and needs a process of its own there:
// to hold a pod's namespaces, to open the connections of probes, to serve
// Services, and to see and signal processes. An image may have no tools, Sonde's
// own binary may be for macOS, and a published port accepts connections that the
// app would refuse.
//
// The agent is a small static Go program. Package wire lists its operations, and
// package server implements them. It takes requests only from its standard input,
// and exits when that closes.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/node/proxy"
	"github.com/sonde/sonde/probe"
)

// answerLimit is how long the agent may take for any operation but a dial or a copy.
const answerLimit = 30 * time.Second

// An Agent is Sonde's end of one running agent. It is safe for concurrent use.
type Agent struct {
	roundTrip atomic.Int64
	session   *wire.Session

	mu       sync.Mutex
	backends map[netip.AddrPort]proxy.DialFunc // of the ports whose connections Sonde carries
}

// New talks to the agent whose standard input and output are conn.
func New(conn io.ReadWriteCloser) *Agent {
	a := &Agent{backends: map[netip.AddrPort]proxy.DialFunc{}}
	a.session = wire.NewSession(conn, wire.SondeSide, a.dialBackend)
	return a
}

// Done is closed once the agent cannot be reached. From then on, every error
// wraps [probe.ErrLocal].
func (a *Agent) Done() <-chan struct{} { return a.session.Done() }

// Close closes the connection, which ends the agent.
func (a *Agent) Close() { a.session.Close() }

func (a *Agent) call(request wire.Request) (wire.Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
	defer cancel()
	stream := a.session.Open(request)
	defer stream.Close()
	reply, err := stream.AwaitReply(ctx)
	if err != nil {
		a.session.Fail(errors.New("the agent does not answer"))
		return reply, markLocal(a.session.Err())
	}
	return reply, reply.Error.Err()
}

func (a *Agent) do(request wire.Request) error {
	_, err := a.call(request)
	return err
}

// markLocal keeps a broken session from counting against the app.
func markLocal(err error) error {
	if errors.Is(err, wire.ErrBroken) {
		return fmt.Errorf("%w: %w", probe.ErrLocal, err)
	}
	return err
}

// Ping returns nil if the agent answers.
func (a *Agent) Ping() error { return a.do(wire.Request{Op: wire.Ping}) }

// Machine returns the use of the engine's machine.
func (a *Agent) Machine() (proc.Machine, error) {
	reply, err := a.call(wire.Request{Op: wire.Machine})
	if err != nil {
		return proc.Machine{}, err
	}
	return proc.ParseMachine(reply.Stat, reply.Meminfo)
}

// Listeners returns the listening TCP sockets in the agent's network namespace.
func (a *Agent) Listeners() ([]proc.Listener, error) {
	reply, err := a.call(wire.Request{Op: wire.Sockets})
	return proc.ParseListeners(reply.Sockets), err
}

// Copy copies a file or folder in a [wire.Copier], unless its size is past the limit.
func (a *Agent) Copy(ctx context.Context, name string, limit int64) (size int64, err error) {
	stream := a.session.Open(wire.Request{Op: wire.Copy, Name: name, Limit: limit})
	defer stream.Close()
	reply, err := stream.AwaitReply(ctx)
	return reply.Size, cmp.Or(err, reply.Error.Err())
}
