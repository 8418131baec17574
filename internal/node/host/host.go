//go:build unix

// Package host runs a pod's containers as processes of this machine.
package host

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
)

// A Sandbox runs one pod on this host.
type Sandbox struct {
	spec     *podspec.Spec
	command  []string
	network  network
	services []*service

	mu        sync.Mutex
	instances map[string]*instance // the latest of each container
	// ownPorts are the addresses at which the pod itself was seen to listen.
	ownPorts map[netip.AddrPort]bool
	// portTaken is set once another process has answered in the pod's place.
	portTaken error
}

var _ node.Sandbox = (*Sandbox)(nil)

// IP implements pod.Runtime.
func (s *Sandbox) IP() string { return s.network.pod.String() }

// Dial implements pod.Runtime.
func (s *Sandbox) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := s.network.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if to, err := netip.ParseAddrPort(conn.RemoteAddr().String()); err == nil && s.isPod(to.Addr()) {
		if err := s.checkOwner(to); err != nil {
			_ = conn.Close()
			return nil, err
		}
	}
	return conn, nil
}

// isPod reports whether a probe that dials the address means to reach this pod.
func (s *Sandbox) isPod(addr netip.Addr) bool {
	return addr == s.network.pod || addr.IsLoopback() && (s.spec.Pod.Spec.HostNetwork || s.spec.Workload.Knative())
}

// Traits implements node.Sandbox.
func (s *Sandbox) Traits() node.Traits { return node.Traits{OwnCommand: s.command == nil} }

// resolve returns what to run for a container. The plan has checked that its
// references resolve.
func (s *Sandbox) resolve(c *corev1.Container, names *rewriter) spawn.Command {
	inv, _ := s.spec.Invocation(c, s.IP())
	command := spawn.Command{Argv: s.command}
	if s.command == nil {
		command.Argv, command.Dir = slices.Concat(inv.Command, inv.Args), c.WorkingDir
	}
	command.Env, command.Argv = names.rewrite(inv.Env, command.Argv)
	command.Env = append(os.Environ(), command.Env...)
	if s.command != nil {
		command.Env = append(command.Env, s.marker())
	}
	return command
}

func (s *Sandbox) rewriter() *rewriter { return &rewriter{services: s.services} }

// Start implements pod.Runtime.
func (s *Sandbox) Start(_ context.Context, c *corev1.Container, output io.Writer) (pod.Instance, error) {
	command := s.resolve(c, s.rewriter())
	command.Stdout, command.Stderr = output, output
	main, err := spawn.Start(command)
	if err != nil {
		return nil, err
	}
	inst := newInstance(main, command)
	inst.stopSignal = stopSignal(c)
	if s.command != nil {
		// The user's command is often go run or npm start, which do not forward signals.
		inst.stopScope = spawn.Group
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.instances[c.Name] = inst
	return container{inst, s, c}, nil
}

func stopSignal(c *corev1.Container) syscall.Signal {
	if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil {
		if signal := unix.SignalNum(string(*c.Lifecycle.StopSignal)); signal != 0 {
			return signal
		}
	}
	return syscall.SIGTERM
}

func (s *Sandbox) latest(container string) (*instance, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if inst := s.instances[container]; inst != nil {
		return inst, nil
	}
	return nil, fmt.Errorf("container %q has not started", container)
}

func (s *Sandbox) all() []*instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.instances))
}

// Close kills whatever still runs, and waits for it.
func (s *Sandbox) Close() error {
	for _, inst := range s.all() {
		inst.Kill()
		inst.main.Wait()
	}
	return nil
}
