package node

import (
	"context"
	"net"
	"net/netip"

	"github.com/sonde/sonde/internal/node/proxy"
	"github.com/sonde/sonde/internal/podspec"
)

// A Fault is what is wrong with a Service. The zero value is no fault.
type Fault = proxy.Fault

// A FaultKind is a way in which a Service fails.
type FaultKind = proxy.Kind

// Use counts what a pod has done with a Service.
type Use = proxy.Use

// The kinds of fault. Package proxy describes them.
const (
	FaultNone = proxy.None
	FaultDown = proxy.Down
	FaultHang = proxy.Hang
	FaultSlow = proxy.Slow
)

// A Service is a Kubernetes Service as one pod sees it.
type Service struct {
	// Name identifies the Service in calls to [Services].
	Name string
	// Hosts are all the DNS names under which the pod finds it.
	Hosts []string
	// Ports are the TCP ports that the pod connects to.
	Ports []int
	// Headless is true if the names lead to a pod's own address. In an engine they then
	// lead to another address after FaultDown, as they do when that pod is replaced.
	Headless bool
}

// A DialFunc connects as [net.Dialer.DialContext] does.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// A Backend is where a Service port sends its connections. The zero value is no
// backend: new connections are refused, and open ones stay.
type Backend struct {
	// Address is HOST:PORT. If Dial is nil it is dialled inside the node, so it
	// is that of a pod on the same node, or one on a network that the node joined.
	Address string
	// Dial, if set, is called in Sonde's own process, which then carries the bytes.
	// It serves for what the user's machine reaches, and for a pod on another node.
	Dial DialFunc
}

// A ServiceNode is a Node whose pods can reach Services.
type ServiceNode interface {
	Node
	// NewServices gives each Service an address for one pod. Every port starts
	// with no backend and no fault. It is safe for concurrent use.
	NewServices(ctx context.Context, services []Service) (Services, error)
}

// Services are the Services of one pod. They exist before the pod does, so that
// their addresses can go into its environment. Changes touch no other pod, may be
// made at any time and concurrently, and are in force when the method returns.
type Services interface {
	// Address returns where the pod reaches that port of the Service. In an engine
	// each Service has its own IP address, and keeps its port numbers.
	Address(service string, port int) netip.AddrPort
	SetBackend(ctx context.Context, service string, port int, backend Backend) error
	// SetFault applies to all ports of the Service.
	SetFault(ctx context.Context, service string, fault Fault) error
	// Use counts over all ports of the Service.
	Use(ctx context.Context, service string) (Use, error)
	// NewSandbox is [Node.NewSandbox] for the pod that uses these Services. The
	// error wraps errors.ErrUnsupported if this pod cannot reach Services here.
	NewSandbox(ctx context.Context, spec *podspec.Spec) (Sandbox, error)
	// Close resets the open connections. Close the sandbox first.
	Close() error
}

// An Engine is a node whose addresses the user's machine may have no route to.
type Engine interface {
	ServiceNode
	// Dial connects from inside the node to IP:PORT of any of its pods, or of a
	// container on a network that it joined. It fits [Backend.Dial].
	Dial(ctx context.Context, network, address string) (net.Conn, error)
	// Join lets backends and Dial reach the containers on one of the engine's
	// networks. That network cannot be removed until leave or Close is called.
	Join(ctx context.Context, network string, forwards Forwards) (leave func() error, err error)
	// Copy copies files and folders of the engine's host, with their owners and modes, and
	// returns the path of each copy on that host. The copies last until Close,
	// and together may have MaxCopied bytes.
	Copy(ctx context.Context, paths []string) (copies map[string]string, err error)
}

// MaxCopied is how many bytes of a Compose file's bind mounts a run copies.
const MaxCopied = 1 << 30

// Forwards are what an Engine serves to the containers on a network that it joins.
type Forwards struct {
	// Hosts all resolve to one address, which has the Ports. Each backend has a Dial.
	Hosts []string
	Ports map[int]Backend
}

// NoDNS is an address at which no DNS server listens. An engine answers for the names
// of containers itself, and passes other queries on from its host. With this as a
// container's server, those queries go nowhere.
const NoDNS = "127.0.0.254"
