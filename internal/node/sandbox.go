package node

import (
	"context"
	"net/netip"
	"syscall"

	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/pod"
)

// A Sandbox is the place where one pod runs. A method that takes a container's
// name acts on that container's current instance. A method that this runtime or
// platform cannot offer returns errors.ErrUnsupported.
type Sandbox interface {
	pod.Runtime
	Traits() Traits
	// Listeners returns the TCP addresses that the pod listens on.
	Listeners(ctx context.Context) ([]netip.AddrPort, error)
	// Processes returns the container's processes, the main one first.
	Processes(ctx context.Context, container string) ([]proc.Process, error)
	// Strays returns the names of the processes that the container's latest exec
	// probe left running, and that were killed for it.
	Strays(container string) []string
	// HookHolders returns the names of the processes that keep the output of the
	// container's latest exec hook open after its command has ended. The hook waits for them.
	HookHolders(container string) []string
	// Freeze stops the container's processes with SIGSTOP. Exec still works.
	Freeze(ctx context.Context, container string) error
	// Thaw undoes Freeze.
	Thaw(ctx context.Context, container string) error
	// Close removes everything that the sandbox made.
	Close() error
}

// An Isolated is a Sandbox that can keep its pod from the network outside the run.
type Isolated interface {
	// TriedOutside reports whether the pod was refused a connection or a DNS query.
	// It also answers after Close.
	TriedOutside() bool
	// Lookups returns what the pod has asked of its DNS server, which does not answer.
	Lookups() []Lookup
}

// A Lookup is a DNS query for an IPv4 address, or for SRV records.
type Lookup struct {
	Name string
	SRV  bool
	// OfService is true for the name of a Service that the pod's /etc/hosts has.
	OfService bool
}

// APIHostVariable tells an app that it runs in Kubernetes, and where the API is.
const APIHostVariable = "KUBERNETES_SERVICE_HOST"

// A Signaller is a pod.Instance that knows which signal its Stop sends.
type Signaller interface {
	// StopSignal returns 0 for a signal that has no number here.
	StopSignal() syscall.Signal
}

// Traits say in which ways a sandbox is like a pod on a cluster.
type Traits struct {
	// Image is true if the app runs from its image, with its CPU and memory
	// limits and with its main process as PID 1.
	Image bool
	// OwnCommand is true if the main process is the manifest's or the image's
	// command, and not one that the user put in its place.
	OwnCommand bool
	// OwnAddress is true if each pod has its own IP address, so that several
	// pods of one workload can run at the same time.
	OwnAddress bool
	// NoCPULimit is true once the engine has said that it runs an image without its CPU limit.
	NoCPULimit bool
}
