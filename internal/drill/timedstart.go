//go:build unix

package drill

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

const (
	// settle is how long a container must stay up for its start to count.
	settle = 500 * time.Millisecond
	// defaultProgressDeadline is that of a Deployment.
	defaultProgressDeadline = 10 * time.Minute
)

// A timedStart is what fast polling saw of one start of the pod.
type timedStart struct {
	run *podRun
	// afterKill is true for a start that follows a SIGKILL, on the same volumes.
	afterKill  bool
	containers map[string]*containerStart
	// took runs from the pod's start to the last first pass.
	took time.Duration
	// trouble says what kept the pod from starting, other than a probe, or is "".
	trouble string
	// culprit is the container that trouble is about, and hint goes with it.
	culprit, hint string
	// completed is true if the pod ended with success, as a Job does.
	completed bool
}

type containerStart struct {
	// startedAt is zero if the container never started.
	startedAt time.Time
	probes    [health.Readiness + 1]probeProgress
	// stuck says what the container was still doing at the limit, or is "".
	stuck string
}

func (t *timedStart) probe(c *corev1.Container, kind health.Kind) *probeProgress {
	return &t.containers[c.Name].probes[kind]
}

// allPassed reports whether the pod started, and each of its probes passed.
func (t *timedStart) allPassed() bool {
	for _, c := range t.run.longRunning() {
		if slices.ContainsFunc(kindsOf(c), func(kind health.Kind) bool { return t.probe(c, kind).state != passed }) {
			return false
		}
	}
	return t.trouble == ""
}

// slowestStart returns the latest first pass of the probe in any timed start.
func (s *session) slowestStart(c *corev1.Container, kind health.Kind) (slowest time.Duration) {
	for _, t := range s.starts {
		slowest = max(slowest, t.probe(c, kind).after)
	}
	return slowest
}

// timeStarts makes the timed starts: one for any drill, and more for the start drill.
func (s *session) timeStarts(ctx context.Context) error {
	count, withKill := 1, false
	if s.runs(Start) {
		count = s.Starts
		withKill = !slices.ContainsFunc(s.longRunning(), s.mayComplete)
	}
	for n := 1; n <= count; n++ {
		starts, err := measure(ctx, s, Start, func(ctx context.Context) ([]*timedStart, error) {
			return s.coldStart(ctx, fmt.Sprintf("timing cold start %d of %d", n, count), withKill && n == count)
		})
		if err != nil {
			return err
		}
		s.starts = append(s.starts, starts...)
		if last := s.starts[len(s.starts)-1]; !last.allPassed() {
			break // more starts cannot change the verdict
		}
	}
	return nil
}

func (s *session) coldStart(ctx context.Context, step string, thenKill bool) ([]*timedStart, error) {
	r, err := s.newRun(ctx, runOptions{drill: Start, pod: s.podWithoutProbes()})
	if err != nil {
		return nil, err
	}
	defer r.close()
	s.tell(Progress{Drill: Start, Step: step})
	starts := []*timedStart{r.timeStart(ctx, r.containers, r.began)}
	if thenKill && starts[0].allPassed() && r.err(ctx) == nil {
		s.tell(Progress{Drill: Start, Step: "timing a start after SIGKILL"})
		starts = append(starts, r.timeStartAfterKill(ctx, starts[0]))
	}
	return starts, r.err(ctx)
}

// timeStartAfterKill kills the regular containers. The runner restarts them at
// once, as the kubelet does after a first crash.
func (r *podRun) timeStartAfterKill(ctx context.Context, before *timedStart) *timedStart {
	regular := r.containers[len(r.spec.Pod.Spec.InitContainers):]
	killedAt := time.Now()
	for _, c := range regular {
		// With this event on record, the exit that follows is not taken for a crash.
		r.record(pod.Event{Container: c.spec.Name, Reason: pod.Killing})
	}
	for _, c := range regular {
		inst := c.current.Load()
		inst.restart.Store(true)
		inst.Kill()
		wait.For(inst.alive, time.Minute)
	}
	t := r.timeStart(ctx, regular, killedAt)
	t.afterKill = true
	for _, c := range r.containers[:len(r.spec.Pod.Spec.InitContainers)] {
		t.containers[c.spec.Name] = before.containers[c.spec.Name] // sidecars kept running
	}
	return t
}

// timeStart returns when each of the containers has started after that time and
// passed its probes, or one never will.
func (r *podRun) timeStart(ctx context.Context, containers []*containerRun, since time.Time) *timedStart {
	t := r.followStart(ctx, containers, since, func(ctx context.Context, c *containerRun, inst *instance, seen *containerStart) {
		c.pollProbes(ctx, inst, seen, kindsOf(c.spec), nil)
	})
	if t.trouble == "" {
		r.await(ctx, settle, func() bool { return r.endSince(since) != nil })
		t.explainEnd(since)
	}
	return t
}

// followStart calls poll for each container once it has started. It returns when
// all calls have, or when the pod cannot get any further.
func (r *podRun) followStart(outer context.Context, containers []*containerRun, since time.Time, poll func(context.Context, *containerRun, *instance, *containerStart)) *timedStart {
	t := &timedStart{run: r, containers: map[string]*containerStart{}}
	for _, c := range r.containers {
		t.containers[c.spec.Name] = &containerStart{}
	}
	ctx, giveUp := context.WithCancel(outer)
	defer giveUp()
	var following, watching sync.WaitGroup
	for _, c := range containers {
		following.Go(func() {
			if !c.follow(ctx, since, t.containers[c.spec.Name], poll) {
				giveUp()
			}
		})
	}
	watching.Go(func() {
		defer giveUp()
		r.await(ctx, forever, func() bool { return r.endSince(since) != nil })
	})
	following.Wait()
	giveUp()
	watching.Wait()
	t.took = time.Since(since)
	for _, c := range containers {
		if stuck := t.containers[c.spec.Name].stuck; stuck != "" && t.trouble == "" {
			t.trouble, t.culprit = fmt.Sprintf("container %q %s", c.spec.Name, stuck), c.spec.Name
			t.hint = cmp.Or(r.diagnoser.Hook(c.spec.Name).Hint, "if it only needs longer, raise --start-limit")
		}
	}
	t.explainEnd(since)
	return t
}

const forever = 100 * 365 * 24 * time.Hour

func (t *timedStart) explainEnd(since time.Time) {
	t.completed = t.run.completed()
	if end := t.run.endSince(since); end != nil {
		t.trouble, t.culprit, t.hint = end.String(), end.Container, t.run.endHint(end)
	}
}

// follow follows one container's start, and reports whether those after it can start.
func (c *containerRun) follow(ctx context.Context, since time.Time, seen *containerStart, poll func(context.Context, *containerRun, *instance, *containerStart)) bool {
	r := c.run
	var inst *instance
	if !r.await(ctx, forever, func() bool {
		inst = c.current.Load()
		return inst != nil && !inst.startedAt.Before(since)
	}) {
		return false
	}
	seen.startedAt = inst.startedAt
	limit := r.startLimit(c.spec)
	stuckIn := func(what string, still func() bool) bool {
		if !r.await(ctx, limit-time.Since(inst.startedAt), func() bool { return !still() }) && ctx.Err() == nil {
			seen.stuck = fmt.Sprintf("%s after %s", what, text.Seconds(limit))
		}
		return seen.stuck != ""
	}
	if r.isPlainInit(c.spec) {
		return !stuckIn("had not finished", c.isRunning)
	}
	polling, cancel := context.WithDeadline(ctx, inst.startedAt.Add(limit))
	defer cancel()
	defer context.AfterFunc(inst.alive, cancel)()
	poll(polling, c, inst, seen)
	// The kubelet probes none of the containers that it has just started until the hook ends.
	if stuckIn("was still in its postStart hook", c.inPostStart) {
		return false
	}
	return !r.isInit(c.spec) || c.spec.StartupProbe == nil || seen.probes[health.Startup].state >= tooSlow
}

// pollProbes polls in the kubelet's order: the startup probe, and then the others.
// delayOf, if not nil, gives the age before which a probe is not tried.
func (c *containerRun) pollProbes(ctx context.Context, inst *instance, seen *containerStart, kinds []health.Kind, delayOf func(health.Kind) time.Duration) {
	poll := func(kind health.Kind) {
		p := &poller{probeProgress: &seen.probes[kind], c: c, inst: inst, kind: kind, check: c.checks.Get(kind).WithDefaults()}
		if delayOf == nil || wait.For(ctx, delayOf(kind)-p.age()) {
			p.pollUntilPass(ctx)
		}
	}
	var wg sync.WaitGroup
	for _, kind := range kinds {
		if kind != health.Startup {
			wg.Go(func() { poll(kind) })
		} else if poll(kind); seen.probes[kind].state < tooSlow {
			return
		}
	}
	wg.Wait()
}

// startLimit leaves room to measure a start that is well past its budget.
func (s *session) startLimit(c *corev1.Container) time.Duration {
	const least, most = time.Minute, 30 * time.Minute
	switch {
	case s.StartLimit > 0:
		return s.StartLimit
	case s.isPlainInit(c):
		return max(s.progressDeadline(), defaultProgressDeadline)
	}
	var allowed time.Duration
	if budget := s.plan(c).Forecast().StartBudget; budget != nil {
		allowed = budget.Min
	}
	if manifest.ProbeOf(c, health.Readiness) != nil {
		allowed = max(allowed, s.check(c, health.Readiness).InitialDelay)
	}
	return min(max(min(allowed, most)*3/2, least), most)
}

// progressDeadline returns 0 for a workload that has none.
func (s *session) progressDeadline() time.Duration {
	switch w := s.spec.Workload; {
	case w.Controller.ProgressDeadlineSeconds != nil:
		return time.Duration(*w.Controller.ProgressDeadlineSeconds) * time.Second
	case w.Kind == "Deployment":
		return defaultProgressDeadline
	}
	return 0
}

// blockUnlessStarts blocks the result, and reports true, if the pod does not start
// or one of these probes of the container does not pass.
func (s *session) blockUnlessStarts(r *Result, kinds ...health.Kind) bool {
	t, c := s.starts[0], s.container(r.Container)
	reason, hint, culprit := t.trouble, t.hint, t.culprit
	for _, other := range s.longRunning() {
		for _, kind := range kindsOf(other) {
			p := t.probe(other, kind)
			needed := (other == c && slices.Contains(kinds, kind)) || (kind == health.Startup && p.state < tooSlow && (other == c || s.isInit(other)))
			if needed && reason == "" && !t.completed {
				reason, hint, culprit = s.trouble(other.Name, kind, p), p.cause.Hint, other.Name
			}
		}
	}
	switch {
	case reason == "" && t.completed && !t.allPassed():
		r.skip("the pod completed its work before its probes passed")
	case reason == "":
		return false
	case s.runs(Start) && t.trouble != "":
		r.block("the pod did not start: see the start drill")
	case s.runs(Start):
		r.block("a probe of container %q does not pass to begin with: see the start drill", culprit)
	default:
		r.block("%s", reason)
		r.hint(hint)
		r.Output = s.lastLines(&t.run.containerRun(culprit).output)
	}
	return true
}
