//go:build unix

package drill

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// A containerRun is one container of a podRun, across its instances.
type containerRun struct {
	run *podRun
	// spec and checks are the manifest's, whatever the runner was given.
	spec   *corev1.Container
	checks health.Checks
	output redact.Output

	current atomic.Pointer[instance]
	// onStop, if set, takes the place of the stop signal.
	onStop atomic.Pointer[func(*instance)]
	// retired is true once the container must not be started again.
	retired  atomic.Bool
	localErr atomic.Pointer[error]
}

// An instance is one run of a container.
type instance struct {
	pod.Instance
	container *containerRun
	startedAt time.Time
	alive     context.Context // ends with the instance
	end       context.CancelFunc
	// restart is true if a drill has killed it in order to see it start again.
	restart atomic.Bool
	// hook is how its latest exec hook went.
	hook atomic.Pointer[hookRun]
}

// A hookRun is how an exec hook went.
type hookRun struct {
	startErr error
	code     int
	// cutOff is true if the hook still ran when its time was up.
	cutOff bool
}

func newContainerRun(r *podRun, spec *corev1.Container) *containerRun {
	c := &containerRun{run: r, spec: spec}
	c.checks = manifest.Checks(spec, manifest.Target{
		IP: r.sandbox.IP(), HostNetwork: r.spec.Pod.Spec.HostNetwork, Dial: r.sandbox.Dial,
		Exec: func(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
			return c.current.Load().Exec(ctx, argv, stdout, stderr)
		},
	})
	return c
}

func (c *containerRun) isRunning() bool {
	inst := c.current.Load()
	return inst != nil && inst.alive.Err() == nil
}

// inPostStart reports whether the container runs, and its postStart hook has not ended.
func (c *containerRun) inPostStart() bool {
	status := c.run.runner.Status()
	return c.isRunning() && slices.ContainsFunc(slices.Concat(status.InitContainerStatuses, status.ContainerStatuses), func(s corev1.ContainerStatus) bool {
		return s.Name == c.spec.Name && s.State.Waiting != nil
	})
}

// try makes an attempt of Sonde's own at a container that has started. It reports
// false if ctx ended, in which case the attempt says nothing.
func (c *containerRun) try(ctx context.Context, kind health.Kind, prober probe.Prober, timeout time.Duration) (attempt, bool) {
	began := time.Now()
	result := prober.Probe(ctx, timeout)
	c.noteLocalTrouble(result)
	return newAttempt(health.Attempt{Kind: kind, Result: result, Began: began, Elapsed: time.Since(began)}), ctx.Err() == nil
}

// tryOnce stands in for the runner where a probe's period is too long to wait for.
// The attempt goes into the pod's events.
func (c *containerRun) tryOnce(ctx context.Context, kind health.Kind, timeout time.Duration) attempt {
	if !c.isRunning() {
		return attempt{}
	}
	a, ok := c.try(ctx, kind, c.checks.Get(kind).Prober, timeout)
	if ok {
		c.run.record(pod.Event{Container: c.spec.Name, Reason: pod.Probed, Attempt: &a.Attempt})
	}
	return a
}

func (c *containerRun) noteLocalTrouble(result probe.Result) {
	if errors.Is(result.Err, probe.ErrLocal) {
		c.localErr.CompareAndSwap(nil, &result.Err)
	}
}

// A recordingRuntime keeps hold of the instances that the runner starts.
type recordingRuntime struct {
	pod.Runtime
	run *podRun
}

func (rr recordingRuntime) Start(ctx context.Context, spec *corev1.Container, output io.Writer) (pod.Instance, error) {
	c := rr.run.containerRun(spec.Name)
	if c.retired.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	started, err := rr.Runtime.Start(ctx, c.spec, output)
	if err != nil {
		return nil, err
	}
	inst := &instance{Instance: started, container: c, startedAt: time.Now()}
	inst.alive, inst.end = context.WithCancel(context.Background())
	c.current.Store(inst)
	return inst, nil
}

func (i *instance) Stop() {
	if stop := i.container.onStop.Load(); stop != nil {
		(*stop)(i)
	} else {
		i.Instance.Stop()
	}
}

func (i *instance) Wait() (pod.Exit, error) {
	defer i.end()
	exit, err := i.Instance.Wait()
	if c := i.container; !c.run.options.restarts && !i.restart.Load() {
		c.retired.Store(true)
	}
	return exit, err
}

func (i *instance) ExecHook(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	i.hook.Store(nil)
	wait, err := i.Instance.ExecHook(ctx, argv, stdout, stderr)
	if err != nil {
		i.hook.Store(&hookRun{startErr: err})
		return nil, err
	}
	return func() (int, error) {
		code, err := wait()
		run := &hookRun{code: code, cutOff: errors.Is(ctx.Err(), context.DeadlineExceeded)}
		if ctx.Err() == nil {
			run.startErr = err
		}
		i.hook.Store(run)
		return code, err
	}, nil
}
