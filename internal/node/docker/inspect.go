package docker

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"syscall"

	"github.com/sonde/sonde/internal/node/agent"
	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/node/proc"
)

// Servers implements [node.Inspector].
func (s *Sandbox) Servers(_ context.Context, container string) ([]proc.Process, error) {
	_, w, err := s.watchCurrent(container)
	if err != nil {
		return nil, err
	}
	listeners, err := s.pause.Listeners()
	if err != nil {
		return nil, err
	}
	isListener := func(d wire.Descriptor) bool {
		return slices.ContainsFunc(listeners, func(l proc.Listener) bool { return d.Name == "socket:["+l.Inode+"]" })
	}
	all, err := w.processes(nil)
	return slices.DeleteFunc(appProcesses(all), func(p proc.Process) bool {
		open, _ := w.Descriptors(p.PID) // it has none once it has ended
		return !slices.ContainsFunc(open, isListener)
	}), err
}

// Zombies implements [node.Inspector].
func (s *Sandbox) Zombies(_ context.Context, container string) (zombies []proc.Process, err error) {
	_, w, err := s.watchCurrent(container)
	if err != nil {
		return nil, err
	}
	living, err := w.processes(nil)
	if err != nil {
		return nil, err
	}
	// With cgroup v1 a zombie is in no control group, so its parent tells whose it is.
	all, err := w.Processes(wire.Filter{})
	for _, p := range all {
		if p.Zombie && slices.ContainsFunc(living, func(parent proc.Process) bool { return parent.PID == p.Parent }) {
			zombies = append(zombies, p.Process)
		}
	}
	return zombies, err
}

// SignalProcess implements [node.Inspector]. The signal has Linux's number, as
// that of [node.Signaller] has.
func (s *Sandbox) SignalProcess(ctx context.Context, container string, pid int, signal syscall.Signal) error {
	i, w, err := s.watchCurrent(container)
	if err != nil {
		return err
	}
	all, err := w.processes(nil)
	switch index := slices.IndexFunc(all, func(p proc.Process) bool { return p.PID == pid }); {
	case index < 0:
		return errors.Join(err, syscall.ESRCH)
	case index == 0:
		return s.failure(i.signal(ctx, strconv.Itoa(int(signal))), "signal the container's main process")
	}
	return w.Kill(pid, agent.Signal(signal))
}
