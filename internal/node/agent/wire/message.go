// Package wire is the protocol between Sonde and its agent. It imports only the
// standard library and package proxy, as the agent must.
//
// A [Session] carries many streams over the agent's standard input and output.
// Each stream starts with one [Request], which gets one [Reply]. After the reply
// to a dial, the stream carries the bytes of that TCP connection.
package wire

import (
	"errors"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/sonde/sonde/internal/node/proxy"
)

// A Role is the job of one agent. It decides which operations the agent accepts.
type Role string

const (
	// Node stands for the Kubernetes node: it sends the probes and serves the Services.
	Node Role = "node"
	// Pause holds the namespaces of one pod.
	Pause Role = "pause"
	// Watcher is in the PID namespace of one container.
	Watcher Role = "watcher"
	// Copier has some of the user's files below CopyFrom, read-only, and a volume at CopyTo.
	Copier Role = "copier"
	// Guest is in a pod of a cluster, with no privilege.
	Guest Role = "guest"
)

// The folders of a Copier.
const (
	CopyFrom = "/from"
	CopyTo   = "/to"
)

// RoleVariable gives the agent its role. An argument would show in the app's
// process list, where a probe's pgrep could match it.
const RoleVariable = "SONDE_ROLE"

// An Op is an operation. Each comment names the fields of Request that it reads.
type Op string

const (
	// Ping does nothing.
	Ping Op = "ping"
	// Dial opens a TCP connection to Address.
	Dial Op = "dial"
	// Sockets returns the kernel's tables of TCP sockets.
	Sockets Op = "sockets"
	// Machine returns the kernel's figures for the processors and the memory.
	Machine Op = "machine"

	// Isolate leaves the pod, whose IP is that of Address, no way out but those in Isolation.
	Isolate Op = "isolate"
	// Allow lets an isolated pod reach Subnet.
	Allow Op = "allow"
	// Disallow undoes Allow for Subnet.
	Disallow Op = "disallow"
	// Refused tells whether the isolation has stopped a connection or a DNS query.
	Refused Op = "refused"
	// WatchDNS begins to note the DNS queries that go to the IP of Address.
	WatchDNS Op = "watchDNS"
	// Queries returns those queries.
	Queries Op = "queries"
	// MoveHost replaces the IP of Address with Gateway in the pod's /etc/hosts.
	MoveHost Op = "moveHost"

	// Copy copies Name from CopyFrom to CopyTo, unless it is larger than Limit. It returns the size.
	Copy Op = "copy"

	// AddRoute sends packets for the IP of Address through Gateway.
	AddRoute Op = "addRoute"
	// OpenPort makes Address a Service port that has no backend.
	OpenPort Op = "openPort"
	// SetBackend sends the connections of the port at Address to Backend, or with
	// ThroughSonde to Sonde. With neither, the port refuses them.
	SetBackend Op = "setBackend"
	// SetFault applies Fault to the port at Address.
	SetFault Op = "setFault"
	// Use returns what clients have done at the port at Address.
	Use Op = "use"
	// ClosePort removes the port at Address.
	ClosePort Op = "closePort"
	// DialBackend is the one request that the agent sends: it asks Sonde for a
	// connection to the backend of the port at Address.
	DialBackend Op = "dialBackend"

	// PIDs lists the process IDs.
	PIDs Op = "pids"
	// Processes describes the processes that Filter selects.
	Processes Op = "processes"
	// Descriptors lists the pipes and sockets that PID has open.
	Descriptors Op = "descriptors"
	// Signal sends Signal to PID.
	Signal Op = "signal"
	// OpenPipe opens, for reading, the pipe that PID has at FD.
	OpenPipe Op = "openPipe"
	// DrainPipe discards what is in Pipe, and reports whether its last writer is gone.
	DrainPipe Op = "drainPipe"
	// ClosePipe closes Pipe.
	ClosePipe Op = "closePipe"
)

// A Request asks for one operation.
type Request struct {
	Op           Op
	Address      netip.AddrPort `json:",omitzero"`
	Gateway      netip.Addr     `json:",omitzero"`
	Backend      string         `json:",omitzero"`
	ThroughSonde bool           `json:",omitzero"`
	Fault        proxy.Fault    `json:",omitzero"`
	Filter       Filter         `json:",omitzero"`
	Isolation    Isolation      `json:",omitzero"`
	Subnet       netip.Prefix   `json:",omitzero"`
	Name         string         `json:",omitzero"`
	Limit        int64          `json:",omitzero"`
	// Signal is Linux's number.
	PID, FD, Signal, Pipe int `json:",omitzero"`
}

// An Isolation holds the details of a pod's isolation.
type Isolation struct {
	// Published are the pod's TCP ports that answer any client.
	Published []uint16 `json:",omitzero"`
	// Gateways are the addresses of the engine's host. They stay closed if their subnet is allowed.
	Gateways []netip.Addr `json:",omitzero"`
	// GatewayDNS opens port 53 of the gateways, where Podman answers for the names of containers.
	GatewayDNS bool `json:",omitzero"`
}

// A Filter selects processes. The agent's own is never selected.
type Filter struct {
	// Cgroup, if set, is part of the name of their control group.
	Cgroup string `json:",omitzero"`
	// OwnCgroup selects those in the agent's own control group, which is its container.
	OwnCgroup bool `json:",omitzero"`
	// Skip lists PIDs to leave out.
	Skip []int `json:",omitzero"`
	// Variable, if set, is a NAME=VALUE to look for in each environment.
	Variable string `json:",omitzero"`
}

// A Reply has an error, or the fields that its operation fills.
type Reply struct {
	Error *Error `json:",omitzero"`
	// Took is the time that the agent needed. The rest of the round trip is the engine's.
	Took          time.Duration  `json:",omitzero"`
	Local         netip.AddrPort `json:",omitzero"`
	Sockets       string         `json:",omitzero"`
	Use           proxy.Use      `json:",omitzero"`
	Stat, Meminfo string         `json:",omitzero"`
	PIDs          []int          `json:",omitzero"`
	Processes     []Process      `json:",omitzero"`
	Descriptors   []Descriptor   `json:",omitzero"`
	Pipe          int            `json:",omitzero"`
	Ended         bool           `json:",omitzero"`
	Refused       bool           `json:",omitzero"`
	Queries       [][]byte       `json:",omitzero"`
	Size          int64          `json:",omitzero"`
}

// A Process is what the agent tells of one. Its environment stays in the container.
type Process struct {
	// Status is the text of /proc/PID/status.
	Status  string
	Session int
	// HasVariable is true if the filter's Variable is in its environment.
	HasVariable bool
}

// A Descriptor is an open pipe or socket.
type Descriptor struct {
	FD int
	// Name is the kernel's, such as pipe:[123] or socket:[456].
	Name      string
	WriteOnly bool
}

// An Error is an error on its way to the other side.
type Error struct {
	// Syscall and Errno are set for one of the kernel's errors.
	Syscall, Errno string `json:",omitzero"`
	Text           string
}

// errnos travel by name, because macOS numbers them differently.
var errnos = map[string]syscall.Errno{
	"EPERM": syscall.EPERM, "ENOENT": syscall.ENOENT, "ESRCH": syscall.ESRCH, "ENOMEM": syscall.ENOMEM,
	"EACCES": syscall.EACCES, "ENFILE": syscall.ENFILE, "EMFILE": syscall.EMFILE, "EPIPE": syscall.EPIPE,
	"EADDRNOTAVAIL": syscall.EADDRNOTAVAIL, "ENETUNREACH": syscall.ENETUNREACH, "ECONNABORTED": syscall.ECONNABORTED,
	"ECONNRESET": syscall.ECONNRESET, "ENOBUFS": syscall.ENOBUFS, "ETIMEDOUT": syscall.ETIMEDOUT,
	"ECONNREFUSED": syscall.ECONNREFUSED, "EHOSTUNREACH": syscall.EHOSTUNREACH,
}

// NewError encodes err. It returns nil for nil.
func NewError(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{Text: err.Error()}
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		e.Syscall = call.Syscall
	}
	for name, errno := range errnos {
		if errors.Is(err, errno) {
			e.Errno = name
		}
	}
	return e
}

// Err decodes e. It returns nil for nil.
func (e *Error) Err() error {
	if e == nil {
		return nil
	}
	switch errno, known := errnos[e.Errno]; {
	case !known:
		return errors.New(e.Text)
	case e.Syscall == "":
		return errno
	default:
		return os.NewSyscallError(e.Syscall, errno)
	}
}
