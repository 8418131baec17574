//go:build unix

package drill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// A stage is one run of the pod, in which no probe can kill.
type stage struct {
	box      node.Sandbox
	original *corev1.PodSpec
	runner   *pod.Runner
	actors   []*actor // every container, in the order in which they start
	// remove deletes the pod, as kubectl delete does.
	remove context.CancelFunc
	// over ends when the runner has returned err.
	over context.Context
	err  error
	// spoilt is true once a drill has left the app in a state that would mislead the next.
	spoilt bool
}

// An actor is the first instance of a container.
type actor struct {
	stage  *stage
	spec   *corev1.Container
	init   bool
	checks health.Checks
	output tail
	boot   *boot // nil unless it is a subject
	// stuck is how long its postStart hook was waited for in vain, or 0.
	stuck time.Duration

	started   chan struct{} // closed once startedAt and instance are set
	startedAt time.Time
	instance  pod.Instance
	alive     context.Context // ends with the instance
	end       context.CancelFunc

	mu     sync.Mutex
	events []pod.Event
	onStop func() // takes the place of the stop signal
}

func newStage(box node.Sandbox, original *corev1.Pod) *stage {
	st := &stage{box: box, original: &original.Spec}
	for i, c := range podspec.Containers(&original.Spec) {
		a := &actor{stage: st, spec: c, init: i < len(original.Spec.InitContainers), started: make(chan struct{})}
		a.alive, a.end = context.WithCancel(context.Background())
		a.checks = manifest.Checks(c, manifest.Target{
			IP: box.IP(), HostNetwork: original.Spec.HostNetwork, Dial: box.Dial,
			Exec: func(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
				return a.instance.Exec(ctx, argv, stdout, stderr)
			},
		})
		st.actors = append(st.actors, a)
	}
	st.runner = &pod.Runner{
		Pod: disarm(original), Runtime: watchedRuntime{box, st}, OnEvent: st.record,
		Output: func(container string) io.Writer { return &st.actor(container).output },
	}
	var wanted context.Context
	wanted, st.remove = context.WithCancel(context.Background())
	over, finish := context.WithCancel(context.Background())
	st.over = over
	go func() {
		defer finish()
		st.err = st.runner.Run(wanted)
	}()
	return st
}

// disarm returns a copy of the pod that is neither killed nor restarted. A sidecar
// keeps its startup probe, for which the containers after it wait.
func disarm(original *corev1.Pod) *corev1.Pod {
	p := original.DeepCopy()
	p.Spec.RestartPolicy = corev1.RestartPolicyNever
	for i, c := range podspec.Containers(&p.Spec) {
		c.LivenessProbe, c.ReadinessProbe, c.RestartPolicyRules = nil, nil, nil
		if i >= len(p.Spec.InitContainers) || !manifest.IsSidecar(c) {
			c.StartupProbe, c.RestartPolicy = nil, nil
		} else if gate := c.StartupProbe; gate != nil {
			gate.InitialDelaySeconds, gate.PeriodSeconds, gate.FailureThreshold = 0, 1, math.MaxInt32
			gate.TimeoutSeconds = max(gate.TimeoutSeconds, seconds(leastPatience))
		}
	}
	return p
}

func (st *stage) actor(name string) *actor {
	return st.actors[slices.IndexFunc(st.actors, func(a *actor) bool { return a.spec.Name == name })]
}

// cast returns the actors that have a result to fill in.
func (st *stage) cast(open verdicts) []*actor {
	return slices.DeleteFunc(slices.Clone(st.actors), func(a *actor) bool { return open[a.spec.Name] == nil })
}

// lost returns the runtime's error, if that has ended the pod.
func (st *stage) lost() error {
	if st.over.Err() == nil {
		return nil
	}
	return st.err
}

// A watchedRuntime keeps hold of the instances that the runner starts.
type watchedRuntime struct {
	pod.Runtime
	stage *stage
}

func (w watchedRuntime) Start(ctx context.Context, c *corev1.Container, output io.Writer) (pod.Instance, error) {
	a := w.stage.actor(c.Name)
	instance, err := w.Runtime.Start(ctx, a.spec, output)
	if err != nil || a.alive.Err() != nil {
		return instance, err
	}
	a.instance, a.startedAt = instance, time.Now()
	close(a.started)
	return watchedInstance{instance, a}, nil
}

type watchedInstance struct {
	pod.Instance
	actor *actor
}

func (w watchedInstance) Stop() {
	w.actor.mu.Lock()
	stop := w.actor.onStop
	w.actor.mu.Unlock()
	if stop == nil {
		stop = w.Instance.Stop
	}
	stop()
}

func (st *stage) record(e pod.Event) {
	if e.Container == "" || e.Attempt != nil {
		return
	}
	a := st.actor(e.Container)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.alive.Err() == nil {
		a.events = append(a.events, e)
	}
	if e.Reason == pod.Exited || e.Reason == pod.Failed || e.Reason == pod.FailedPostStartHook {
		a.end()
	}
}

// event returns the actor's first event with that reason, or nil.
func (a *actor) event(reason pod.Reason) *pod.Event {
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.IndexFunc(a.events, func(e pod.Event) bool { return e.Reason == reason }); i >= 0 {
		return new(a.events[i])
	}
	return nil
}

func (a *actor) hasStarted() bool {
	select {
	case <-a.started:
		return true
	default:
		return false
	}
}

func (a *actor) running() bool { return a.hasStarted() && a.alive.Err() == nil }

// during returns a context that also ends with the instance.
func (a *actor) during(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unwatch := context.AfterFunc(a.alive, cancel)
	return ctx, func() {
		unwatch()
		cancel()
	}
}

// mishap says how the container ended of its own accord, or returns "".
func (a *actor) mishap() string {
	if e := a.event(pod.Failed); e != nil {
		return "could not be started: " + e.Err.Error()
	}
	if e := a.event(pod.FailedPostStartHook); e != nil {
		return "was killed because its postStart hook failed: " + e.Err.Error()
	}
	if a.stuck > 0 {
		return "was still in its postStart hook after " + text.Seconds(a.stuck)
	}
	e := a.event(pod.Exited)
	switch {
	case e == nil, a.event(pod.Killing) != nil:
		return ""
	case e.Exit.OOMKilled:
		return "went past its memory limit and was killed after " + text.Seconds(e.Time.Sub(a.startedAt))
	case e.Exit.Code == 0 && a.init && !manifest.IsSidecar(a.spec):
		return ""
	}
	return fmt.Sprintf("exited with code %d after %s", e.Exit.Code, text.Seconds(e.Time.Sub(a.startedAt)))
}

// courtesy is how long an app has to clean up between drills. On a host, what it
// leaves behind, such as a lock file, is still there at its next start.
const courtesy = 2 * time.Second

// close ends the pod without its hooks and grace period, and removes the sandbox.
func (st *stage) close() error {
	if !st.box.Traits().Image {
		each(st.actors, func(a *actor) {
			if a.running() {
				a.instance.Stop()
				sleep(a.alive, courtesy)
			}
		})
	}
	st.runner.Kill()
	<-st.over.Done()
	st.remove()
	return st.box.Close()
}

// strike ends the current stage, if there is one.
func (s *session) strike() {
	if s.stage != nil {
		s.noteBystanders()
		s.errs = append(s.errs, s.stage.close())
		s.stage = nil
	}
}

// raise starts the pod anew, and returns when each subject is up or never will be.
func (s *session) raise(ctx context.Context, step string) error {
	s.strike()
	box, err := s.Open(ctx)
	if err != nil {
		return err
	}
	s.step(step)
	s.stage = newStage(box, s.spec.Pod)
	s.awaitBoot(ctx)
	return errors.Join(s.stage.lost(), ctx.Err())
}

// perform returns the actors for a drill, and starts the pod if none is fit for it.
func (s *session) perform(ctx context.Context, open verdicts) ([]*actor, error) {
	died := func(a *actor) bool { return a.boot != nil && a.boot.absent == "" && !a.running() }
	if s.stage == nil || s.stage.spoilt || slices.ContainsFunc(s.stage.actors, died) {
		if err := s.raise(ctx, "starting the app"); err != nil {
			return nil, err
		}
	}
	return s.stage.cast(open), nil
}
