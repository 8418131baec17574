//go:build unix

// Package host runs a pod's containers as processes of this machine.
package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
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

// Options say how a pod runs on this host.
type Options struct {
	// Command runs in place of the pod's one container; nil runs each container's own.
	Command []string
	// IP is the pod's address; empty picks one.
	IP string
}

// A Sandbox runs one pod on this host.
type Sandbox struct {
	spec    *podspec.Spec
	command []string
	network network

	mu        sync.Mutex
	instances map[string]*instance // the latest of each container
}

var _ node.Sandbox = (*Sandbox)(nil)

// Open checks that the pod can run here. It starts nothing.
func Open(ctx context.Context, spec *podspec.Spec, options Options) (*Sandbox, error) {
	network, err := newNetwork(options.IP)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{spec: spec, command: options.Command, network: network, instances: map[string]*instance{}}
	if err := errors.Join(s.checkCommands(), s.checkPorts(ctx)); err != nil {
		return nil, err
	}
	return s, nil
}

// IP implements pod.Runtime.
func (s *Sandbox) IP() string { return s.network.pod.String() }

// Dial implements pod.Runtime.
func (s *Sandbox) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return s.network.dial(ctx, network, address)
}

// Traits implements node.Sandbox.
func (s *Sandbox) Traits() node.Traits { return node.Traits{OwnCommand: s.command == nil} }

// resolve returns what to run for a container. Its references were checked
// before the sandbox was opened.
func (s *Sandbox) resolve(c *corev1.Container) spawn.Command {
	inv, _ := s.spec.Invocation(c, s.IP())
	command := spawn.Command{Argv: s.command, Env: append(os.Environ(), inv.Env...)}
	if s.command == nil {
		command.Argv, command.Dir = slices.Concat(inv.Command, inv.Args), c.WorkingDir
	}
	return command
}

// Start implements pod.Runtime.
func (s *Sandbox) Start(_ context.Context, c *corev1.Container, output io.Writer) (pod.Instance, error) {
	command := s.resolve(c)
	command.Stdout, command.Stderr = output, output
	main, err := spawn.Start(command)
	if err != nil {
		return nil, err
	}
	inst := newInstance(main, command)
	inst.stopSignal = stopSignal(c)
	if s.command != nil {
		// The user's command is often go run or npm start, which pass on no signal.
		inst.stopScope = spawn.Group
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.instances[c.Name] = inst
	return inst, nil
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
