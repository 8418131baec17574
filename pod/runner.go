// Package pod runs a pod's lifecycle as the kubelet does: init containers,
// sidecars, hooks, probes, kills, restarts, back-off and conditions.
//
// Containers are run by a [Runtime], and all that happens is reported as an [Event].
package pod

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
)

// A Runner runs one pod. Set its fields and call [Runner.Run] once.
//
// Readiness gates are not evaluated, since no controller is there to set them:
// the pod is ready when its containers are.
type Runner struct {
	// Pod is a valid pod. The Runner does not change it.
	Pod     *corev1.Pod
	Runtime Runtime
	// OnEvent is called for each event, one at a time and in order. It may call
	// Status and Kill. The pod waits for it.
	OnEvent func(Event)
	// Output returns the writer for a new instance's output; nil discards it.
	Output func(container string) io.Writer
	// Observe probes containers that someone else runs. No hook or plain init
	// container is run, and a kill is only reported. Runtime.Start is called once
	// for each container, and only Exec is called on its Instance.
	Observe bool
	// Phase and Pacer are given to each container's [health.Monitor].
	Phase float64
	Pacer *health.Pacer

	once       sync.Once
	containers []*container // in the order in which they start
	wake       chan struct{}
	forced     context.Context // ends on Kill or a fatal error, and cancels every wait
	force      context.CancelCauseFunc
	watchers   sync.WaitGroup

	// Locks nest in this order: a monitor's, emitting, mu.
	emitting      sync.Mutex // keeps events in the order of their changes
	mu            sync.Mutex // guards what follows, and the containers' state
	pendingEvents []Event
	state         podState
}

func (r *Runner) init() {
	r.wake = make(chan struct{}, 1)
	r.forced, r.force = context.WithCancelCause(context.Background())
	spec := &r.Pod.Spec
	for i := range spec.InitContainers {
		if c := &spec.InitContainers[i]; manifest.IsSidecar(c) {
			r.add(c, sidecar)
		} else if !r.Observe {
			r.add(c, plainInit)
		}
	}
	for i := range spec.Containers {
		r.add(&spec.Containers[i], regular)
	}
	r.state.startTime = time.Now()
	r.refreshLocked()
}

// Run runs the pod until it has finished by itself, or until ctx ends, which
// deletes it: preStop hooks, the stop signal, and SIGKILL after the grace period.
// When Run returns, every instance has ended. Its error is the Runtime's; the pod's
// own result is in Status.
func (r *Runner) Run(ctx context.Context) error {
	r.once.Do(r.init)
	defer r.force(nil)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.forced, cancel)()

	// The tickers start with the pod, and readiness is still probed during its deletion.
	for _, c := range r.containers {
		c.monitor.Checks = r.checks(c)
		defer c.monitor.Start(r.forced)()
	}
	if r.Observe {
		return r.observe(ctx)
	}
	r.superviseUntilDeadline(ctx)
	r.terminate()
	if err := context.Cause(r.forced); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Kill ends the pod at once, with SIGKILL and no hooks. It does not wait.
func (r *Runner) Kill() {
	r.once.Do(r.init)
	r.force(nil)
}

// supervise syncs the pod whenever something changes, until it is over.
func (r *Runner) supervise(ctx context.Context) {
	// Check forced too: ctx ends slightly later, and a lost container would be restarted meanwhile.
	for ctx.Err() == nil && r.forced.Err() == nil {
		retry, over := r.sync(ctx)
		if over {
			return
		}
		var backedOff <-chan time.Time
		if retry > 0 {
			backedOff = time.After(retry)
		}
		select {
		case <-ctx.Done():
		case <-r.wake:
		case <-backedOff:
		}
	}
}

func (r *Runner) requestSync() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// update changes the state, and then delivers the events that follow from it.
func (r *Runner) update(change func()) {
	r.emitting.Lock()
	defer r.emitting.Unlock()
	r.mu.Lock()
	change()
	r.refreshLocked()
	events := r.pendingEvents
	r.pendingEvents = nil
	r.mu.Unlock()
	for _, e := range events {
		r.deliver(e)
	}
}

// emit delivers an event that changes no state.
func (r *Runner) emit(e Event) {
	r.emitting.Lock()
	defer r.emitting.Unlock()
	r.deliver(e)
}

func (r *Runner) deliver(e Event) {
	if r.OnEvent != nil {
		e.Time = time.Now()
		r.OnEvent(e)
	}
}
