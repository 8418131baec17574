package docker

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/client"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/node/agent"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// An instance is one run of a container. Each is a new container in the engine,
// so that it has a fresh file system, as in Kubernetes.
type instance struct {
	sandbox                    *Sandbox
	id                         string
	stopSignal                 string
	privileged, hasMemoryLimit bool
	oomKilled                  atomic.Bool

	ended chan struct{} // closed when exit and err are set
	exit  pod.Exit
	err   error

	strays, hookHolders atomic.Pointer[[]string]

	execMu sync.Mutex // held while an exec starts, so that only one new process can be that exec

	watcherMu sync.Mutex
	watcher   *watcher
}

// Start implements [pod.Runtime].
func (s *Sandbox) Start(ctx context.Context, c *corev1.Container, output io.Writer) (pod.Instance, error) {
	if s.alive.Err() != nil {
		return nil, context.Cause(s.alive)
	}
	i, err := s.createInstance(ctx, c)
	if err != nil {
		return nil, err
	}
	if err := i.start(output); err != nil {
		s.spawn(i.remove)
		return nil, err
	}
	s.mu.Lock()
	s.instances[c.Name] = i
	s.mu.Unlock()
	if usesExec(c) {
		s.spawn(func() { _, _ = i.watch() }) // saves time; after an error, the first exec tries again
	}
	return i, nil
}

func usesExec(c *corev1.Container) bool {
	if slices.ContainsFunc([]*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe}, func(p *corev1.Probe) bool { return p != nil && p.Exec != nil }) {
		return true
	}
	return c.Lifecycle != nil && c.Lifecycle.PreStop != nil && c.Lifecycle.PreStop.Exec != nil
}

func (s *Sandbox) createInstance(ctx context.Context, c *corev1.Container) (*instance, error) {
	img := s.images[c.Name]
	if err := checkNonRoot(&s.spec.Pod.Spec, c, img); err != nil {
		return nil, err
	}
	invocation, errs := s.spec.Invocation(c, s.IP())
	if len(errs) > 0 {
		return nil, text.Join(errs)
	}
	config, host := containerConfig(&s.spec.Pod.Spec, c, invocation, img, s.pause.id)
	if err := s.mount(ctx, c, invocation.Env, host); err != nil {
		return nil, err
	}
	i := &instance{
		sandbox: s, stopSignal: stopSignal(c, img), privileged: host.Privileged, hasMemoryLimit: host.Memory > 0, ended: make(chan struct{}),
	}
	if s.engine.podman {
		for _, note := range adaptToPodman(config, host) {
			s.node.note(note)
		}
	}
	options := containerOptions(config, host)
	options.Platform = img.platform
	var err error
	i.id, err = s.create(roleApp, c.Name, options)
	return i, err
}

func (i *instance) start(output io.Writer) error {
	s := i.sandbox
	ctx, cancel := s.uninterrupted()
	defer cancel()
	attached, err := s.attach(ctx, i.id, client.ContainerAttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		return s.failure(err, "start the container")
	}
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		copyOutput(output, output, attached.Reader)
	}()
	stopOOMWatch := i.killOnOOM()
	detach := func() {
		stopOOMWatch()
		attached.Close()
		<-copied
	}
	if _, err := s.engine.ContainerStart(ctx, i.id, client.ContainerStartOptions{}); err != nil {
		detach()
		return s.failure(err, "start the container")
	}
	supervised := s.spawn(func() {
		if i.exit, i.err = i.await(); i.err == nil {
			select {
			case <-copied:
			case <-s.alive.Done():
			}
		}
		detach()
		close(i.ended)
		i.remove()
	})
	if !supervised {
		detach()
		return context.Cause(s.alive)
	}
	return nil
}

// killOnOOM kills the container when the kernel kills any of its processes for lack
// of memory. The kubelet gets that effect with memory.oom.group (calculateLinuxResources),
// which no engine can set. Podman sends no such event.
func (i *instance) killOnOOM() (stop func()) {
	s := i.sandbox
	ctx, cancel := context.WithCancel(s.alive)
	if !i.hasMemoryLimit || s.engine.podman {
		return cancel
	}
	oom := s.engine.Events(ctx, client.EventsListOptions{Filters: client.Filters{}.Add("container", i.id).Add("event", string(events.ActionOOM))})
	s.spawn(func() {
		select {
		case <-oom.Messages:
			i.oomKilled.Store(true)
			i.Kill()
		case <-oom.Err:
		}
	})
	return cancel
}

// copyOutput reads to the end even if a writer fails, or the process would block.
func copyOutput(stdout, stderr io.Writer, framed io.Reader) {
	if _, err := stdcopy.StdCopy(stdout, stderr, framed); err != nil {
		_, _ = io.Copy(io.Discard, framed)
	}
}

func (i *instance) await() (pod.Exit, error) {
	s := i.sandbox
	waiting := s.engine.ContainerWait(s.alive, i.id, client.ContainerWaitOptions{Condition: container.WaitConditionNotRunning})
	var exit pod.Exit
	select {
	case result := <-waiting.Result:
		exit.Code = int(result.StatusCode)
	case err := <-waiting.Error:
		return exit, s.lose("cannot wait for the container: " + engineMessage(err))
	}
	found, err := s.engine.ContainerInspect(s.alive, i.id, client.ContainerInspectOptions{})
	if unlessGone(err) != nil {
		return exit, s.lose("cannot inspect the container: " + engineMessage(err))
	}
	// An engine that shuts down stops the app too, which is not the app's fault.
	if s.pause.Ping() != nil {
		return exit, s.lose(helperStopped)
	}
	if i.oomKilled.Load() || (found.Container.State != nil && found.Container.State.OOMKilled) {
		// On a node the main process dies together with its child, and cannot choose its exit code.
		exit = pod.Exit{Code: 128 + int(agent.SIGKILL), OOMKilled: true}
	}
	return exit, nil
}

// remove removes the instance and its watcher from the engine.
func (i *instance) remove() {
	i.watcherMu.Lock()
	defer i.watcherMu.Unlock()
	i.dropWatcherLocked()
	i.sandbox.discard(i.id)
}

func (i *instance) Wait() (pod.Exit, error) {
	<-i.ended
	return i.exit, i.err
}

func (i *instance) hasEnded() bool {
	select {
	case <-i.ended:
		return true
	default:
		return false
	}
}

func (i *instance) Stop() { i.signalLater(i.stopSignal) }
func (i *instance) Kill() { i.signalLater("SIGKILL") }

func (i *instance) signalLater(signal string) {
	s := i.sandbox
	s.spawn(func() {
		ctx, cancel := context.WithTimeout(s.alive, connectLimit)
		defer cancel()
		// Any other error means that the container has ended. An engine that hangs must not hang Wait.
		if err := i.signal(ctx, signal); err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			_ = s.lose("the engine does not deliver " + signal)
		}
	})
}

// signal reaches the main process from outside its PID namespace, as SIGKILL and SIGSTOP must.
func (i *instance) signal(ctx context.Context, signal string) error {
	_, err := i.sandbox.engine.ContainerKill(ctx, i.id, client.ContainerKillOptions{Signal: signal})
	return err
}
