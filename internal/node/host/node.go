//go:build unix

package host

import (
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"sync"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
)

// Options say how pods run on this host.
type Options struct {
	// Command runs in place of the one container of the pod under test. If it is
	// nil, each container runs its own command.
	Command []string
	// IP is the pods' address. If it is empty, one is chosen.
	IP string
	// PodPorts are the ports that the pods will listen on. Services leave them free.
	PodPorts []int
	// Note, if set, is told which names are replaced by addresses.
	Note func(string)
}

// A Node is this machine.
type Node struct {
	options Options
	// firstServiceIP is random, so that two runs on one machine do not meet.
	firstServiceIP netip.Addr

	mu         sync.Mutex // guards the rest
	serviceIPs map[netip.Addr]bool
	// movedPorts remembers the port that a Service got when it could not have its own.
	movedPorts map[netip.AddrPort]netip.AddrPort
}

var _ node.ServiceNode = (*Node)(nil)

// NewNode returns this machine as a node.
func NewNode(options Options) *Node {
	ip := [4]byte{127, 0, 0, 1}
	rand.Read(ip[1:3])
	ip[1] = 1 + ip[1]%200 // 127.0/16 has the pods, and addresses that systems use
	return &Node{
		options: options, firstServiceIP: netip.AddrFrom4(ip),
		serviceIPs: map[netip.Addr]bool{}, movedPorts: map[netip.AddrPort]netip.AddrPort{},
	}
}

// Traits implements [node.Node].
func (n *Node) Traits() node.Traits { return node.Traits{OwnCommand: n.options.Command == nil} }

// NewSandbox implements [node.Node].
func (n *Node) NewSandbox(ctx context.Context, spec *podspec.Spec) (node.Sandbox, error) {
	return n.newSandbox(ctx, spec, nil)
}

// newSandbox checks that the pod can run here. It starts nothing.
func (n *Node) newSandbox(ctx context.Context, spec *podspec.Spec, services []*service) (node.Sandbox, error) {
	network, err := newNetwork(n.options.IP)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{spec: spec, network: network, services: services, instances: map[string]*instance{}, ownPorts: map[netip.AddrPort]bool{}}
	if !spec.Dependency {
		s.command = n.options.Command
	}
	names := &rewriter{services: services}
	for _, c := range podspec.Containers(&spec.Pod.Spec) {
		s.resolve(c, names)
	}
	if err := errors.Join(s.checkCommands(), s.checkPorts(ctx), errors.Join(names.errs...)); err != nil {
		return nil, err
	}
	if n.options.Note != nil {
		for _, note := range names.notes(spec.Workload.Name) {
			n.options.Note(note)
		}
	}
	return s, nil
}

// Close implements [node.Node].
func (*Node) Close() error { return nil }
