//go:build unix

package drill

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/diagnose/pods"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
)

const (
	// recheck is how often a wait looks at what no event announces, such as traffic.
	recheck = 250 * time.Millisecond
	// cleanupGrace is how long an app on the host has to clean up between drills.
	// What it leaves behind there, such as a lock file, is found by its next start.
	cleanupGrace = 2 * time.Second
	// maxStartTurn bounds how long one pod's start holds up the next.
	maxStartTurn = 10 * time.Second
)

// runOptions say how a pod runs.
type runOptions struct {
	drill Name
	// pod is what the runner gets: the pod under test, with its probes changed.
	pod *corev1.Pod
	// traffic is sent while the pod is Ready, unless manualTraffic is true.
	traffic       traffic.Plan
	manualTraffic bool
	// restarts lets a container start again after it has ended. Most drills are
	// over by then, and a new instance would only mix its output with the old.
	restarts bool
	// prepare is called before any container starts.
	prepare func(Pod) error
}

// A podRun is one pod, from its sandbox's creation to its removal.
type podRun struct {
	*session
	options    runOptions
	sandbox    Pod
	runner     *pod.Runner
	clients    *traffic.Clients
	diagnoser  *pods.Diagnoser // nil with diagnosis off
	containers []*containerRun // in the order in which they start
	began      time.Time
	// delete deletes the pod, as kubectl delete does.
	delete context.CancelFunc
	// running ends when the runner has returned runErr.
	running context.Context
	runErr  error
	endTurn func()
	closed  bool

	logMu sync.Mutex // guards the rest
	log   events
	// changed is closed and replaced at each event.
	changed chan struct{}
	// manualTraffic is true once readiness no longer decides about traffic.
	manualTraffic bool
}

// newRun starts a pod. The caller closes it.
func (s *session) newRun(ctx context.Context, options runOptions) (*podRun, error) {
	s.dropSpare()
	if !acquire(ctx, s.podSlots) {
		return nil, ctx.Err()
	}
	r := &podRun{session: s, options: options, changed: make(chan struct{}), manualTraffic: options.manualTraffic}
	if err := r.open(ctx); err != nil {
		<-s.podSlots
		return nil, err
	}
	for _, c := range podspec.Containers(&s.spec.Pod.Spec) {
		r.containers = append(r.containers, newContainerRun(r, c))
	}
	if s.Diagnose {
		r.diagnoser = pods.NewDiagnoser(s.spec, r.sandbox.Sandbox)
	}
	options.pod.Spec.ActiveDeadlineSeconds = nil // a drill lasts as long as it needs
	r.clients = traffic.Start(options.traffic, r.sandbox.IP(), r.sandbox.Dial)
	r.runner = &pod.Runner{
		Pod: options.pod, Runtime: recordingRuntime{r.sandbox.Sandbox, r}, OnEvent: r.record,
		Output: func(container string) io.Writer {
			c := r.containerRun(container)
			if c.retired.Load() {
				return io.Discard
			}
			return r.diagnoser.Output(container, &c.output)
		},
	}
	var wanted context.Context
	wanted, r.delete = context.WithCancel(context.Background())
	running, finish := context.WithCancel(context.Background())
	r.running, r.began = running, time.Now()
	go func() {
		defer finish()
		r.runErr = r.runner.Run(wanted)
	}()
	return r, nil
}

// open creates the sandbox. Pods take turns to start, because a start takes more
// CPU than anything else that they do.
func (r *podRun) open(ctx context.Context) (err error) {
	if !acquire(ctx, r.starting) {
		return ctx.Err()
	}
	release := sync.OnceFunc(func() { <-r.starting })
	if r.sandbox, err = r.target.NewPod(ctx); err == nil && r.options.prepare != nil {
		if err = r.options.prepare(r.sandbox); err != nil {
			err = errors.Join(err, r.sandbox.Remove())
		}
	}
	if err != nil {
		release()
		return err
	}
	turn := maxStartTurn
	if len(r.starts) > 0 {
		turn = min(max(r.starts[0].took, recheck), turn)
	}
	timer := time.AfterFunc(turn, release)
	r.endTurn = func() {
		timer.Stop()
		release()
	}
	return nil
}

func acquire(ctx context.Context, slots chan struct{}) bool {
	select {
	case slots <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (r *podRun) containerRun(name string) *containerRun {
	return r.containers[slices.IndexFunc(r.containers, func(c *containerRun) bool { return c.spec.Name == name })]
}

func (r *podRun) record(e pod.Event) {
	if e.Reason == pod.Probed {
		r.containerRun(e.Container).noteLocalTrouble(e.Attempt.Result)
	}
	// A drill may give the runner a startup probe that the manifest does not have.
	if e.Attempt == nil || e.Attempt.Kind != health.Startup || r.container(e.Container).StartupProbe != nil {
		r.diagnoser.Record(e)
	}
	if e.Reason == pod.Unhealthy || e.Reason == pod.ProbeWarning {
		return // the same attempt came as Probed
	}
	r.logMu.Lock()
	defer r.logMu.Unlock()
	e.Time = time.Now() // events from Sonde's own attempts must be in order with the runner's
	r.log = append(r.log, e)
	if !r.manualTraffic && (e.Reason == pod.Ready || e.Reason == pod.NotReady) {
		r.clients.SetEndpoint(e.Reason == pod.Ready)
	}
	close(r.changed)
	r.changed = make(chan struct{})
}

// setEndpoint takes the decision about traffic away from readiness.
func (r *podRun) setEndpoint(is bool) {
	r.logMu.Lock()
	defer r.logMu.Unlock()
	r.manualTraffic = true
	r.clients.SetEndpoint(is)
}

func (r *podRun) events() events {
	r.logMu.Lock()
	defer r.logMu.Unlock()
	return slices.Clip(r.log)
}

// endSince returns the first crash or kill after t, or nil.
func (r *podRun) endSince(t time.Time) *containerEnd { return r.firstEnd(r.events(), t) }

// completed reports whether each regular container has done its work, as in a Job.
// The pod's phase says so only a moment later.
func (r *podRun) completed() bool {
	seen := r.events()
	return !slices.ContainsFunc(r.containers[len(r.spec.Pod.Spec.InitContainers):], func(c *containerRun) bool {
		exited := seen.last(c.spec.Name, pod.Exited)
		return exited == nil || exited.Exit.Code != 0 || !r.mayComplete(c.spec) || seen.first(c.spec.Name, pod.Killing) != nil
	})
}

// await reports whether done became true within the limit. It also returns when
// ctx ends, or the pod has ended.
func (r *podRun) await(ctx context.Context, limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); ; {
		r.logMu.Lock()
		changed := r.changed
		r.logMu.Unlock()
		over := r.running.Err() != nil || r.localTrouble() != nil
		if done() {
			return true
		}
		left := time.Until(deadline)
		if over || left <= 0 || ctx.Err() != nil {
			return false
		}
		timer := time.NewTimer(min(left, recheck))
		select {
		case <-changed:
		case <-timer.C:
		case <-ctx.Done():
		}
		timer.Stop()
	}
}

// localTrouble returns an error of Sonde's own that an attempt or a request met.
func (r *podRun) localTrouble() error {
	for _, c := range r.containers {
		if err := c.localErr.Load(); err != nil {
			return *err
		}
	}
	return r.clients.Err()
}

// err returns why what was seen of the pod cannot be trusted, or nil.
func (r *podRun) err(ctx context.Context) error {
	if r.running.Err() != nil && r.runErr != nil {
		return r.runErr
	}
	return cmp.Or(r.localTrouble(), ctx.Err())
}

// close ends the pod without its hooks and grace period, and removes the sandbox.
// What was recorded can still be read.
func (r *podRun) close() {
	if r.closed {
		return
	}
	r.closed = true
	r.clients.Stop()
	seen := r.events()
	if !r.sandbox.Traits().Image {
		r.stopPolitely()
	}
	r.runner.Kill()
	<-r.running.Done()
	r.delete()
	r.logMu.Lock()
	r.log = seen // the end that Sonde itself caused is no evidence
	r.logMu.Unlock()
	if err := r.sandbox.Remove(); err != nil {
		r.cleanupFailed(err)
	}
	r.endTurn()
	<-r.podSlots
}

func (r *podRun) stopPolitely() {
	var wg sync.WaitGroup
	for _, c := range r.containers {
		c.retired.Store(true)
		if inst := c.current.Load(); inst != nil && inst.alive.Err() == nil {
			inst.Instance.Stop()
			wg.Go(func() { wait.For(inst.alive, cleanupGrace) })
		}
	}
	wg.Wait()
}

func (s *session) cleanupFailed(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanupErrs = append(s.cleanupErrs, err)
}

// release keeps the pod for the next drill if that can use it, and else closes it.
func (r *podRun) release(fit bool) {
	if !fit || r.Jobs > 1 || r.running.Err() != nil || r.endSince(r.began) != nil {
		r.close()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spare = r
}

func (s *session) takeSpare() *podRun {
	s.mu.Lock()
	defer s.mu.Unlock()
	spare := s.spare
	s.spare = nil
	return spare
}

func (s *session) dropSpare() {
	if spare := s.takeSpare(); spare != nil {
		spare.close()
	}
}
