//go:build unix

package host

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"syscall"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/node/spawn"
)

// Listeners implements node.Sandbox.
func (s *Sandbox) Listeners(context.Context) ([]netip.AddrPort, error) {
	var processes []proc.Process
	for _, inst := range s.all() {
		some, err := inst.processes()
		if err != nil {
			return nil, err
		}
		processes = append(processes, some...)
	}
	return proc.Listeners(processes)
}

// Processes implements node.Sandbox.
func (s *Sandbox) Processes(_ context.Context, container string) ([]proc.Process, error) {
	inst, err := s.latest(container)
	if err != nil {
		return nil, err
	}
	return inst.processes()
}

// Strays implements node.Sandbox.
func (s *Sandbox) Strays(container string) []string {
	if inst, err := s.latest(container); err == nil {
		return inst.execer.Strays()
	}
	return nil
}

// HookHolders implements node.Sandbox.
func (s *Sandbox) HookHolders(container string) []string {
	if inst, err := s.latest(container); err == nil {
		if names := inst.holders.Load(); names != nil {
			return *names
		}
	}
	return nil
}

// Freeze implements node.Sandbox.
func (s *Sandbox) Freeze(_ context.Context, container string) error {
	return s.signalAll(container, syscall.SIGSTOP)
}

// Thaw implements node.Sandbox.
func (s *Sandbox) Thaw(_ context.Context, container string) error {
	return s.signalAll(container, syscall.SIGCONT)
}

func (s *Sandbox) signalAll(container string, signal syscall.Signal) error {
	inst, err := s.latest(container)
	if err != nil {
		return err
	}
	for _, p := range inst.trees() {
		p.Signal(signal, spawn.Tree)
	}
	return nil
}

var _ node.Inspector = (*Sandbox)(nil)

// Servers implements node.Inspector.
func (s *Sandbox) Servers(ctx context.Context, container string) ([]proc.Process, error) {
	processes, err := s.Processes(ctx, container)
	if err != nil {
		return nil, err
	}
	return proc.Servers(processes)
}

// Zombies implements node.Inspector. On the host, Sonde itself reaps what the PID 1
// of a container would have to, so the count would say nothing.
func (s *Sandbox) Zombies(context.Context, string) ([]proc.Process, error) {
	return nil, errors.ErrUnsupported
}

// SignalProcess implements node.Inspector.
func (s *Sandbox) SignalProcess(ctx context.Context, container string, pid int, signal syscall.Signal) error {
	processes, err := s.Processes(ctx, container)
	if err != nil {
		return err
	}
	// Once the process has ended, its PID may be someone else's.
	if !slices.ContainsFunc(processes, func(p proc.Process) bool { return p.PID == pid }) {
		return syscall.ESRCH
	}
	return syscall.Kill(pid, signal)
}
