package pod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

type role uint8

const (
	plainInit role = iota
	sidecar
	regular
)

// startErrorCode is the exit code that containerd gives a container that it could not start.
const startErrorCode = 128

// A container is one entry of the pod spec, across its instances.
type container struct {
	spec    *corev1.Container
	role    role
	monitor health.Monitor
	// execRunning is true, by health.Kind, from the start of an exec probe's attempt
	// until that attempt is reported.
	execRunning [health.Readiness + 1]atomic.Bool

	// The Runner's mu guards the rest.
	current      *instance // nil unless one runs
	last, before *corev1.ContainerStateTerminated
	starts       int
	// due is true until its first start, and again when the whole pod restarts.
	due bool
	// initialized is true once an init container no longer blocks those after it.
	initialized bool
	verdicts    health.Status
	backoff     backoff
	// inBackOff is true while back-off delays its restart.
	inBackOff bool
}

type instance struct {
	Instance
	startedAt time.Time
	// alive ends once the instance has exited and its exit is recorded.
	alive  context.Context
	killed sync.Once

	// creating is true until its postStart hook has ended. The Runner's mu guards it.
	creating bool

	// Only the sync uses these.
	stopping bool        // a kill is under way
	killedBy health.Kind // the probe that caused the pod to be stopped

	mu    sync.Mutex // makes sure that the monitor's Up never follows its Down
	ended bool
}

func (r *Runner) add(spec *corev1.Container, role role) {
	c := &container{spec: spec, role: role, due: true}
	c.monitor.Phase, c.monitor.Pacer = r.Phase, r.Pacer
	c.monitor.OnAttempt = func(a health.Attempt) { r.report(c, &a) }
	c.monitor.OnChange = func(s health.Status) {
		r.update(func() { c.verdicts = s })
		r.requestSync()
	}
	r.containers = append(r.containers, c)
}

// checks returns the container's probes.
func (r *Runner) checks(c *container) health.Checks {
	checks := manifest.Checks(c.spec, r.target(c))
	for _, kind := range health.Kinds() {
		if spec := manifest.ProbeOf(c.spec, kind); spec != nil && spec.Exec != nil {
			check := checks.Get(kind)
			exec := check.Prober
			check.Prober = probe.Func(func(ctx context.Context, timeout time.Duration) probe.Result {
				c.execRunning[kind].Store(true)
				return exec.Probe(ctx, timeout)
			})
		}
	}
	return checks
}

// runningExecProbe returns the kind of an exec probe that is running, or 0.
func (c *container) runningExecProbe() health.Kind {
	for _, kind := range health.Kinds() {
		if c.execRunning[kind].Load() {
			return kind
		}
	}
	return 0
}

func (r *Runner) target(c *container) manifest.Target {
	return manifest.Target{
		IP: r.Runtime.IP(), HostNetwork: r.Pod.Spec.HostNetwork, Dial: r.Runtime.Dial,
		Exec: func(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
			if inst := r.running(c); inst != nil {
				return inst.Exec(ctx, argv, stdout, stderr)
			}
			return nil, errors.New("container is not running")
		},
	}
}

func (r *Runner) running(c *container) *instance {
	r.mu.Lock()
	defer r.mu.Unlock()
	return c.current
}

// report emits an attempt's events, with the messages of prober.probe in pkg/kubelet/prober.
func (r *Runner) report(c *container, a *health.Attempt) {
	e := Event{Container: c.spec.Name, Reason: Probed, Attempt: a}
	r.emit(e)
	c.execRunning[a.Kind].Store(false)
	var what string
	switch a.Result.Outcome {
	case probe.Success:
		return
	case probe.Warning:
		e.Reason, what = ProbeWarning, "warning"
	case probe.Failure:
		e.Reason, what = Unhealthy, "failed"
	case probe.Error:
		e.Reason, what = Unhealthy, "errored and resulted in unknown state"
		if a.Result.Code != 0 { // a status came, and then the body broke
			what = "errored and resulted in failure state"
		}
	}
	e.Message = fmt.Sprintf("%s probe %s: %s", a.Kind.Title(), what, a.Result.Message)
	r.emit(e)
}

// start runs a new instance. It returns nil if that failed, which counts as a crash.
func (r *Runner) start(ctx context.Context, c *container) *instance {
	name := c.spec.Name
	r.emit(Event{Container: name, Reason: Created, Message: "Created container: " + name})
	output := io.Discard
	if r.Output != nil {
		output = r.Output(name)
	}
	started, err := r.Runtime.Start(ctx, c.spec, output)
	if err != nil {
		r.startFailed(ctx, c, err)
		return nil
	}
	alive, ended := context.WithCancel(context.Background())
	inst := &instance{Instance: started, startedAt: time.Now(), alive: alive, creating: c.postStart() != nil}
	r.update(func() {
		c.begin(inst)
		r.pendingEvents = append(r.pendingEvents, Event{Container: name, Reason: Started, Message: "Started container " + name})
	})
	r.watchers.Go(func() {
		defer r.requestSync()
		defer ended()
		r.watch(c, inst)
	})
	return inst
}

func (c *container) postStart() *corev1.LifecycleHandler {
	if c.spec.Lifecycle == nil {
		return nil
	}
	return c.spec.Lifecycle.PostStart
}

func (c *container) begin(inst *instance) {
	c.current, c.due, c.inBackOff = inst, false, false
	c.starts++
}

func (r *Runner) startFailed(ctx context.Context, c *container, err error) {
	if r.abortOnLocalError(err) || ctx.Err() != nil {
		return
	}
	r.update(func() {
		c.begin(nil)
		c.end(corev1.ContainerStateTerminated{ExitCode: startErrorCode, Reason: "StartError", Message: err.Error()})
		r.pendingEvents = append(r.pendingEvents, Event{Container: c.spec.Name, Reason: Failed, Message: "Error: " + err.Error(), Err: err})
	})
	r.requestSync()
}

// abortOnLocalError ends the run if err comes from Sonde or its runtime, so that the pod
// is not blamed.
func (r *Runner) abortOnLocalError(err error) bool {
	ours := errors.Is(err, ErrRuntimeLost) || errors.Is(err, probe.ErrLocal)
	if ours {
		r.force(err)
	}
	return ours
}

func (r *Runner) watch(c *container, inst *instance) {
	exit, err := inst.Wait()
	if err != nil {
		r.force(err)
	}
	inst.mu.Lock()
	defer inst.mu.Unlock()
	inst.ended = true
	state := corev1.ContainerStateTerminated{ExitCode: int32(exit.Code), Reason: "Error", StartedAt: metav1.NewTime(inst.startedAt)}
	switch {
	case err != nil:
		state.ExitCode, state.Reason = 137, "ContainerStatusUnknown" // as the kubelet reports a container that it lost
	case exit.OOMKilled:
		state.Reason = "OOMKilled"
	case exit.Code == 0:
		state.Reason = "Completed"
	}
	if err == nil {
		message := fmt.Sprintf("Container %s exited with code %d (%s)", c.spec.Name, exit.Code, state.Reason)
		r.emit(Event{Container: c.spec.Name, Reason: Exited, Message: message, Exit: &exit, ExecProbe: c.runningExecProbe()})
	}
	// The monitor forgets its verdicts before the sync can start a successor.
	c.monitor.Down()
	for kind := range c.execRunning {
		c.execRunning[kind].Store(false) // the monitor drops those attempts
	}
	r.update(func() { c.end(state) })
}

func (c *container) end(state corev1.ContainerStateTerminated) {
	state.FinishedAt = metav1.Now()
	c.current, c.last, c.before = nil, &state, c.last
}

// startProbes starts probing the instance, unless it has exited.
func (c *container) startProbes(inst *instance) {
	inst.mu.Lock()
	defer inst.mu.Unlock()
	if !inst.ended && c.role != plainInit {
		c.monitor.Up(inst.startedAt)
	}
}
