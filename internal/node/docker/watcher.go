package docker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/moby/moby/api/types/container"

	"github.com/sonde/sonde/internal/node/agent"
	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/node/proc"
)

var errNotRunning = errors.New("the container is not running")

// A watcher is a helper in an instance's PID namespace.
type watcher struct {
	*helper
	// cgroup is part of the name of the instance's control group. It is set only if
	// other containers share the PID namespace.
	cgroup string
}

// watch returns the instance's watcher, and starts one if none runs. An app can
// kill its watcher, with `kill -9 -1`.
func (i *instance) watch() (*watcher, error) {
	s, pod := i.sandbox, &i.sandbox.spec.Pod.Spec
	i.watcherMu.Lock()
	defer i.watcherMu.Unlock()
	if i.hasEnded() {
		return nil, errNotRunning
	}
	if s.alive.Err() != nil {
		return nil, context.Cause(s.alive)
	}
	if i.watcher != nil {
		if i.watcher.Ping() == nil {
			return i.watcher, nil
		}
		i.dropWatcherLocked()
	}
	host := &container.HostConfig{
		PidMode: container.PidMode("container:" + i.id), NetworkMode: container.NetworkMode("container:" + s.pause.id),
		// To signal the processes of any user, and to read their environment.
		CapAdd: []string{"KILL", "SYS_PTRACE", "DAC_OVERRIDE"},
	}
	if i.privileged { // AppArmor's default profile cannot signal an unconfined process
		host.SecurityOpt = []string{"apparmor=unconfined"}
	}
	h, err := s.runHelper(wire.Watcher, &container.Config{}, host)
	if err != nil {
		return nil, err
	}
	i.watcher = &watcher{helper: h}
	if pod.HostPID || isTrue(pod.ShareProcessNamespace) {
		i.watcher.cgroup = i.id
	}
	return i.watcher, nil
}

func (i *instance) dropWatcherLocked() {
	if i.watcher != nil {
		i.watcher.Close()
		i.sandbox.discard(i.watcher.id)
		i.watcher = nil
	}
}

// list returns the instance's living processes, lowest PID first.
func (w *watcher) list(filter wire.Filter) ([]agent.Process, error) {
	filter.Cgroup = w.cgroup
	all, err := w.Processes(filter)
	return slices.DeleteFunc(all, func(p agent.Process) bool { return p.Zombie }), err
}

// processes is list without the PIDs in skip.
func (w *watcher) processes(skip []int) ([]proc.Process, error) {
	all, err := w.list(wire.Filter{Skip: skip})
	return withoutDetails(all), err
}

func withoutDetails(all []agent.Process) (processes []proc.Process) {
	for _, p := range all {
		processes = append(processes, p.Process)
	}
	return processes
}

func (w *watcher) signal(processes []proc.Process, signal agent.Signal) error {
	for _, p := range processes {
		if err := w.Kill(p.PID, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
			return fmt.Errorf("cannot signal %s: %w", p.Name, err)
		}
	}
	return nil
}

// appProcesses returns the main process and then the others, without the execs that are under way.
func appProcesses(all []proc.Process) []proc.Process {
	if len(all) == 0 {
		return nil
	}
	// The engine starts the main process first, and each exec under the same parent.
	main, app := all[0], slices.Clone(all)
	for _, p := range all[1:] {
		if p.Parent == main.Parent {
			exec := append(proc.Descendants(all, p.PID, 0), p)
			app = slices.DeleteFunc(app, func(p proc.Process) bool { return slices.Contains(exec, p) })
		}
	}
	return app
}

func (s *Sandbox) current(container string) *instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.instances[container]
}

func (s *Sandbox) watchCurrent(container string) (*instance, *watcher, error) {
	i := s.current(container)
	if i == nil {
		return nil, nil, errNotRunning
	}
	w, err := i.watch()
	return i, w, err
}

// Processes implements [node.Sandbox]. PIDs are those inside the container.
func (s *Sandbox) Processes(_ context.Context, container string) ([]proc.Process, error) {
	_, w, err := s.watchCurrent(container)
	if err != nil {
		return nil, err
	}
	all, err := w.processes(nil)
	return appProcesses(all), err
}

// Freeze implements [node.Sandbox]. It does not use the engine's pause, which refuses execs.
func (s *Sandbox) Freeze(ctx context.Context, container string) error {
	i, w, err := s.watchCurrent(container)
	if err != nil {
		return err
	}
	if err := i.signal(ctx, "SIGSTOP"); err != nil {
		return s.failure(err, "stop the container's main process")
	}
	// A process can fork between the listing and the signal.
	for stopped := map[int]bool{}; ctx.Err() == nil; {
		all, err := w.processes(nil)
		running := slices.DeleteFunc(appProcesses(all), func(p proc.Process) bool { return stopped[p.PID] })
		if err != nil || len(running) == 0 {
			return err
		}
		if err := w.signal(running, agent.SIGSTOP); err != nil {
			return err
		}
		for _, p := range running {
			stopped[p.PID] = true
		}
	}
	return ctx.Err()
}

// Thaw implements [node.Sandbox].
func (s *Sandbox) Thaw(_ context.Context, container string) error {
	_, w, err := s.watchCurrent(container)
	if errors.Is(err, errNotRunning) {
		return nil
	} else if err != nil {
		return err
	}
	all, err := w.processes(nil)
	// Children go first, so that no parent continues and finds a child stopped.
	slices.Reverse(all)
	return errors.Join(err, w.signal(all, agent.SIGCONT))
}

// Strays implements [node.Sandbox].
func (s *Sandbox) Strays(container string) []string {
	if i := s.current(container); i != nil {
		if names := i.strays.Load(); names != nil {
			return *names
		}
	}
	return nil
}

// HookHolders implements [node.Sandbox].
func (s *Sandbox) HookHolders(container string) []string {
	if i := s.current(container); i != nil {
		if names := i.hookHolders.Load(); names != nil {
			return *names
		}
	}
	return nil
}
