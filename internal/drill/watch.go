//go:build unix

package drill

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
)

const (
	// longestWatch bounds the wait for a long threshold, unless --watch is longer.
	longestWatch = 2 * time.Minute
	// convincing is how many failures in a row stand for the rest of a long threshold.
	convincing = 3
)

// A watch is a run of the pod under its own probes, with nothing done to it. The
// start drill and the latency drill both judge it.
type watch struct {
	run *podRun
	// readyAt is zero if the pod never became Ready.
	readyAt, until time.Time
	seen           events
	requests       traffic.Records
	// end and unready are what went wrong first, if anything did.
	end     *containerEnd
	unready *pod.Event
	// failing is a probe that was still failing, short of its threshold, at the end.
	failing     *probeID
	completed   bool
	loadFailure *commandError
	inspection
}

// A probeID is one probe of one container.
type probeID struct {
	container *corev1.Container
	kind      health.Kind
}

func (s *session) periodicProbes() (all []probeID) {
	for _, c := range s.longRunning() {
		for _, kind := range periodicKinds(c) {
			all = append(all, probeID{c, kind})
		}
	}
	return all
}

func (w *watch) failed() bool {
	return !w.completed && (w.readyAt.IsZero() || w.end != nil || w.unready != nil || w.failing != nil)
}

// watch gives the verdicts of the start drill and the latency drill.
func (s *session) watch(ctx context.Context) error {
	for _, r := range s.applying[Start] {
		s.judgeTimedStarts(r)
	}
	s.excuseDependencyTrouble(s.applying[Start], s.starts[0].run.began)
	for _, r := range s.applying[Latency] {
		s.judgeLatencyOfStart(r)
	}
	if !slices.ContainsFunc(slices.Concat(s.applying[Start], s.applying[Latency]), (*Result).open) {
		return nil
	}
	if !s.starts[0].allPassed() && !slices.ContainsFunc(s.applying[Latency], (*Result).open) {
		for _, r := range slices.DeleteFunc(slices.Clone(s.applying[Start]), func(r *Result) bool { return !r.open() }) {
			r.block("the pod never became Ready, because of another container")
		}
		return nil
	}
	w, err := s.confirmedWatch(ctx)
	if err != nil {
		return err
	}
	shared := s.Jobs > 1 && slices.ContainsFunc([]Name{Hang, Outage, Shutdown, Rollout}, s.runs)
	if w.failed() && shared && w.mayBeCrowded() {
		s.later(Start, func(ctx context.Context) error {
			s.tell(Progress{Drill: Start, Step: "confirming, with no other pod running"})
			w, err := s.confirmedWatch(ctx)
			if err == nil {
				s.judgeWatch(w)
			}
			return err
		})
		return nil
	}
	s.judgeWatch(w)
	return nil
}

// mayBeCrowded reports whether the other drills' pods may have caused the failure,
// by taking the CPU.
func (w *watch) mayBeCrowded() bool {
	return slices.ContainsFunc(w.seen, func(e pod.Event) bool {
		return e.Reason == pod.Probed && (newAttempt(*e.Attempt).timedOut() || (w.readyAt.IsZero() && newAttempt(*e.Attempt).refused()))
	}) && (w.end == nil || w.end.Reason == pod.Killing)
}

func (s *session) confirmedWatch(ctx context.Context) (*watch, error) {
	podFor := s.podWithSafeStart
	if s.runs(Start) && !slices.ContainsFunc(s.applying[Start], func(r *Result) bool { return !r.open() }) {
		podFor = s.podWithOwnProbes
	}
	return confirm(ctx, s, Start, (*watch).failed, func(ctx context.Context, d delays) (*watch, error) { return s.watchPod(ctx, podFor(d)) })
}

func (s *session) watchPod(ctx context.Context, p *corev1.Pod) (*watch, error) {
	r, err := s.newRun(ctx, runOptions{drill: Start, pod: p, traffic: s.traffic})
	if err != nil {
		return nil, err
	}
	w := &watch{run: r}
	defer func() { r.release(!w.failed() && ctx.Err() == nil) }()
	s.tell(Progress{Drill: Start, Step: "starting the app under its own probes"})
	r.await(ctx, r.readyLimit(), func() bool { return r.events().first("", pod.Ready) != nil || r.endSince(r.began) != nil })
	if ready := r.events().first("", pod.Ready); ready != nil {
		w.readyAt = ready.Time
		w.pastReady(ctx)
	}
	w.until, w.seen, w.requests = time.Now(), r.events(), r.clients.Records()
	w.end, w.completed = r.endSince(r.began), r.completed()
	if unready := w.seen.first("", pod.NotReady); unready != nil && !w.causedByCompletion(unready) {
		w.unready = unready
	}
	w.inspect(ctx)
	return w, r.err(ctx)
}

// causedByCompletion reports whether a container had done its work by then.
func (w *watch) causedByCompletion(unready *pod.Event) bool {
	return slices.ContainsFunc(w.seen.since(w.readyAt), func(e pod.Event) bool {
		return e.Reason == pod.Exited && e.Exit.Code == 0 && !e.Time.After(unready.Time) && w.run.mayComplete(w.run.container(e.Container))
	})
}

func (w *watch) pastReady(ctx context.Context) {
	r := w.run
	r.tell(Progress{Drill: Start, Step: "watching the Ready pod, " + r.underWhat()})
	load := r.startLoad(ctx)
	defer func() {
		load.stop()
		w.loadFailure = load.failure
	}()
	w.countZombies(ctx, &w.zombiesBefore)
	over := func() bool { return r.endSince(r.began) != nil || r.events().first("", pod.NotReady) != nil }
	limit := max(r.Watch, longestWatch) + r.longestDelay(health.Liveness)
	r.await(ctx, limit, func() bool { return over() || (time.Since(w.readyAt) >= r.Watch && w.thresholdsReached()) })
	// A port that has not answered yet gets as long as a client would wait.
	r.await(ctx, traffic.AnswerLimit+time.Second-time.Since(w.readyAt), func() bool { return over() || r.answersSince(w.readyAt, r.traffic.Ports) })
	for _, id := range r.periodicProbes() {
		if r.tooRare(id.container, id.kind) && r.starts[0].probe(id.container, id.kind).state == passed {
			w.tryRareProbe(ctx, id)
		}
	}
	// A probe that has begun to fail is followed until it passes or the verdict is in.
	r.await(ctx, limit, func() bool {
		id, streak := w.failingProbe()
		if id != nil && len(streak) >= convincing && time.Since(streak[0].Began) >= max(r.Watch, DefaultOutageFor) {
			w.failing = id
		}
		return over() || id == nil || w.failing != nil
	})
}

// tryRareProbe makes one attempt after the quiet time of the watch. If that fails,
// a second one after another quiet time tells a lasting failure from a single one.
func (w *watch) tryRareProbe(ctx context.Context, id probeID) {
	r := w.run
	c, timeout := r.containerRun(id.container.Name), r.check(id.container, id.kind).Timeout
	if c.tryOnce(ctx, id.kind, timeout).failed() && wait.For(ctx, r.Watch) && c.tryOnce(ctx, id.kind, timeout).failed() {
		w.failing = &id
	}
}

// thresholdsReached reports whether each probe has had enough attempts since
// Ready to have changed its verdict.
func (w *watch) thresholdsReached() bool {
	r := w.run
	seen := r.events().since(w.readyAt)
	return !slices.ContainsFunc(r.periodicProbes(), func(id probeID) bool {
		made := seen.attempts(id.container.Name, id.kind).begunSince(w.readyAt.Add(time.Nanosecond))
		return r.runnerProbes(id.container.Name, id.kind) && len(made) < r.check(id.container, id.kind).FailureThreshold
	})
}

func (w *watch) failingProbe() (*probeID, attempts) {
	for _, id := range w.run.periodicProbes() {
		if streak := w.run.events().attempts(id.container.Name, id.kind).streak(attempt.failed); len(streak) > 0 && w.run.runnerProbes(id.container.Name, id.kind) {
			return &id, streak
		}
	}
	return nil, nil
}
