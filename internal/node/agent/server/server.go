//go:build linux

// Package server is the agent's side of the protocol: all that the agent can do.
// It imports only the standard library, wire and proxy.
package server

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/node/proxy"
)

// allowed lists the operations of each role.
var allowed = map[wire.Role][]wire.Op{
	wire.Node: {wire.Ping, wire.Dial, wire.OpenPort, wire.SetBackend, wire.SetFault, wire.Use, wire.ClosePort},
	wire.Pause: {
		wire.Ping, wire.Dial, wire.Sockets, wire.Machine, wire.AddRoute, wire.MoveHost,
		wire.Isolate, wire.Allow, wire.Disallow, wire.Refused, wire.WatchDNS, wire.Queries,
	},
	wire.Guest: {
		wire.Ping, wire.Dial, wire.OpenPort, wire.SetBackend, wire.SetFault, wire.Use, wire.ClosePort,
		wire.Processes, wire.Signal,
	},
	wire.Copier:  {wire.Ping, wire.Copy},
	wire.Watcher: {wire.Ping, wire.PIDs, wire.Processes, wire.Descriptors, wire.Signal, wire.OpenPipe, wire.DrainPipe, wire.ClosePipe},
}

type server struct {
	role wire.Role

	mu      sync.Mutex // guards the rest
	session *wire.Session
	ports   map[netip.AddrPort]*proxy.Port
	pipes   map[int]bool // the descriptors that openPipe returned
	queries [][]byte
}

// Serve answers the requests that come over conn, until conn ends.
func Serve(role wire.Role, conn io.ReadWriteCloser) *wire.Session {
	s := &server{role: role, ports: map[netip.AddrPort]*proxy.Port{}, pipes: map[int]bool{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.session = wire.NewSession(conn, wire.AgentSide, s.handle)
	return s.session
}

func (s *server) handle(r wire.Request, stream *wire.Stream) {
	var reply wire.Reply
	var err error
	switch {
	case !slices.Contains(allowed[s.role], r.Op):
		err = fmt.Errorf("an agent in the role %q has no operation %q", s.role, r.Op)
	case r.Op == wire.Dial:
		dial(r.Address, stream)
		return
	case r.Op == wire.Sockets:
		reply.Sockets, err = sockets()
	case r.Op == wire.Machine:
		reply.Stat, reply.Meminfo, err = machine()
	case r.Op == wire.AddRoute:
		err = addRoute(r.Address.Addr(), r.Gateway)
	case r.Op == wire.Isolate:
		err = isolate(r.Address.Addr(), r.Isolation)
	case r.Op == wire.Allow:
		err = allow(r.Subnet, syscall.RTM_NEWRULE)
	case r.Op == wire.Disallow:
		err = allow(r.Subnet, syscall.RTM_DELRULE)
	case r.Op == wire.Refused:
		reply.Refused, err = refusedAny()
	case r.Op == wire.WatchDNS:
		err = s.watchDNS(r.Address.Addr())
	case r.Op == wire.Queries:
		reply.Queries = s.seenQueries()
	case r.Op == wire.MoveHost:
		err = moveHost(r.Address.Addr(), r.Gateway)
	case r.Op == wire.Copy:
		reply.Size, err = copySource(r.Name, r.Limit)
	case r.Op == wire.OpenPort:
		err = s.openPort(r.Address)
	case r.Op == wire.SetBackend, r.Op == wire.SetFault, r.Op == wire.ClosePort:
		err = s.changePort(r)
	case r.Op == wire.Use:
		reply.Use = s.use(r.Address)
	case r.Op == wire.PIDs:
		reply.PIDs, err = numbersIn("/proc")
	case r.Op == wire.Processes:
		reply.Processes, err = processes(r.Filter)
	case r.Op == wire.Descriptors:
		reply.Descriptors, err = descriptors(r.PID)
	case r.Op == wire.Signal:
		err = signal(r.PID, r.Signal)
	case r.Op == wire.OpenPipe:
		reply.Pipe, err = s.openPipe(r.PID, r.FD)
	case r.Op == wire.DrainPipe:
		reply.Ended = s.drainPipe(r.Pipe)
	case r.Op == wire.ClosePipe:
		s.closePipe(r.Pipe)
	}
	reply.Error = wire.NewError(err)
	stream.Reply(reply)
}

func dial(to netip.AddrPort, stream *wire.Stream) {
	began := time.Now()
	conn, err := (&net.Dialer{KeepAlive: -1}).DialTCP(stream.Context(), "tcp", netip.AddrPort{}, to)
	reply := wire.Reply{Took: time.Since(began)}
	switch {
	case err == nil:
		reply.Local = conn.LocalAddr().(*net.TCPAddr).AddrPort()
		stream.Reply(reply)
		stream.Carry(conn)
	case errors.Is(err, syscall.ECONNRESET):
		// These two errors come only after a handshake. A kubelet on an idle node
		// has its connection by then, and gets the error when it reads.
		stream.Reply(reply)
		_ = stream.CloseWithError(wire.ErrReset)
	case errors.Is(err, syscall.EPIPE):
		stream.Reply(reply)
	default:
		reply.Error = wire.NewError(err)
		stream.Reply(reply)
	}
}

func machine() (stat, meminfo string, err error) {
	processors, statErr := os.ReadFile("/proc/stat")
	memory, err := os.ReadFile("/proc/meminfo")
	total, _, _ := strings.Cut(string(processors), "\n")
	return total, string(memory), errors.Join(statErr, err)
}

func sockets() (string, error) {
	v4, err := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6") // absent without IPv6
	return string(v4) + string(v6), err
}
