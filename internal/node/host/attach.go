//go:build unix

package host

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// Attach returns a node whose pods already run at address, for a pod.Runner that
// only observes. Exec probes run on this host.
func Attach(address string) node.Node { return attachedNode(address) }

type attachedNode string

func (attachedNode) Traits() node.Traits { return node.Traits{} }
func (attachedNode) Close() error        { return nil }

func (n attachedNode) NewSandbox(_ context.Context, spec *podspec.Spec) (node.Sandbox, error) {
	return attached{spec, string(n)}, nil
}

type attached struct {
	spec    *podspec.Spec
	address string
}

func (a attached) IP() string { return a.address }

func (a attached) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	// A pod in its node's network, and Knative's queue-proxy, probe at the loopback of
	// the machine that the pod runs on.
	if (a.spec.Pod.Spec.HostNetwork || a.spec.Workload.Knative()) && !manifest.IsLoopback(a.address) {
		if host, port, err := net.SplitHostPort(address); err == nil && manifest.IsLoopback(host) {
			address = net.JoinHostPort(a.address, port)
		}
	}
	return probe.DialFunc(nil).DialContext(ctx, network, address)
}

func (a attached) Start(_ context.Context, c *corev1.Container, _ io.Writer) (pod.Instance, error) {
	return attachedInstance{attached: a, container: c}, nil
}

func (attached) Traits() node.Traits { return node.Traits{} }

func (attached) Listeners(context.Context) ([]netip.AddrPort, error) {
	return nil, errors.ErrUnsupported
}

func (attached) Processes(context.Context, string) ([]proc.Process, error) {
	return nil, errors.ErrUnsupported
}

func (attached) Strays(string) []string               { return nil }
func (attached) HookHolders(string) []string          { return nil }
func (attached) Freeze(context.Context, string) error { return errors.ErrUnsupported }
func (attached) Thaw(context.Context, string) error   { return errors.ErrUnsupported }
func (attached) Close() error                         { return nil }

// An attachedInstance runs exec probes for a container that Sonde did not start.
type attachedInstance struct {
	attached
	container *corev1.Container
}

func (a attachedInstance) Exec(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	inv, _ := a.spec.Invocation(a.container, a.address) // checked before anything started
	return (&spawn.Execer{Env: append(os.Environ(), inv.Env...)}).Exec(ctx, argv, stdout, stderr)
}

func (attachedInstance) ExecHook(context.Context, []string, io.Writer, io.Writer) (func() (int, error), error) {
	return nil, errors.ErrUnsupported
}

func (attachedInstance) Stop()                   {}
func (attachedInstance) Kill()                   {}
func (attachedInstance) Wait() (pod.Exit, error) { return pod.Exit{}, errors.ErrUnsupported }
