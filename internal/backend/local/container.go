//go:build unix

package local

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// A container is one container of a runningPod, across its instances.
type container struct {
	pod *runningPod
	// spec and checks are the manifest's, whatever the runner was given.
	spec   *corev1.Container
	checks health.Checks
	output redact.Output

	current atomic.Pointer[instance]
	// look is set once the pod is deleted.
	look atomic.Pointer[scenario.Look]
	// retired is true once the container must not be started again.
	retired atomic.Bool

	// The pod's mutex guards these.
	seen                record.Container
	stopping, completed bool
}

// An instance is one run of a container.
type instance struct {
	pod.Instance
	container *container
	alive     context.Context // ends with the instance
	end       context.CancelFunc
	// restart is true if a scenario has killed it in order to see it start again.
	restart atomic.Bool
}

func newContainer(p *runningPod, spec *corev1.Container) *container {
	c := &container{pod: p, spec: spec}
	c.checks = manifest.Checks(spec, manifest.Target{
		IP: p.sandbox.Node.IP(), HostNetwork: p.backend.spec.Pod.Spec.HostNetwork, Dial: p.sandbox.Node.Dial,
		Exec: func(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
			return c.current.Load().Exec(ctx, argv, stdout, stderr)
		},
	})
	return c
}

// running returns the current instance, or nil if that has ended.
func (c *container) running() *instance {
	if inst := c.current.Load(); inst != nil && inst.alive.Err() == nil {
		return inst
	}
	return nil
}

func (c *container) note(change func(*record.Container)) {
	c.pod.mu.Lock()
	defer c.pod.mu.Unlock()
	change(&c.seen)
}

// A runtime keeps hold of the instances that the runner starts.
type runtime struct {
	pod.Runtime
	pod *runningPod
}

func (r runtime) Start(ctx context.Context, spec *corev1.Container, output io.Writer) (pod.Instance, error) {
	c := r.pod.container(spec.Name)
	if c.retired.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	started, err := r.Runtime.Start(ctx, c.spec, output)
	if err != nil {
		return nil, err
	}
	inst := &instance{Instance: started, container: c}
	inst.alive, inst.end = context.WithCancel(context.Background())
	c.current.Store(inst)
	return inst, nil
}

func (i *instance) Wait() (pod.Exit, error) {
	defer i.end()
	exit, err := i.Instance.Wait()
	if c := i.container; !c.pod.deployment.Restarts && !i.restart.Load() {
		i.noteDeath(exit)
		c.retired.Store(true)
	}
	return exit, err
}

func (i *instance) ExecHook(
	ctx context.Context, argv []string, stdout, stderr io.Writer,
) (func() (int, error), error) {
	wait, err := i.Instance.ExecHook(ctx, argv, stdout, stderr)
	i.container.note(func(c *record.Container) { c.Hook = record.Hook{NotStarted: err != nil} })
	if err != nil {
		return nil, err
	}
	return func() (int, error) {
		code, err := wait()
		hook := record.Hook{Code: code, NotStarted: err != nil && ctx.Err() == nil}
		hook.CutOff = errors.Is(ctx.Err(), context.DeadlineExceeded)
		i.container.note(func(c *record.Container) { c.Hook = hook })
		return code, err
	}, nil
}
