//go:build unix

package scenario

import (
	"context"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
)

const (
	// longestWatch bounds the wait for a long threshold, unless --watch is longer.
	longestWatch = 2 * time.Minute
	// leastRetimed is the least number of attempts that a slow probe gets in its second run.
	leastRetimed = 2
)

// Watch leaves a pod alone under its own probes, and times the slow probes again.
// The start drill and the latency drill both call it, and share its records.
func (r *Recorder) Watch(ctx context.Context, _ []*drill.Container) error {
	if r.watched.Swap(true) {
		return nil
	}
	s, starts, variant := r.subject, r.Records.Starts, variants.safeStart
	killable := slices.ContainsFunc(starts, func(start *record.Start) bool { return start.Killable(s) })
	if s.Options.Selects(drill.Start) && starts.Last().Passed() && !killable {
		variant = variants.ownProbes
	}
	w, err := repeat(ctx, r, script[*record.Watch]{
		drill: drill.Start, pod: variant, deployment: Deployment{Traffic: r.traffic}, act: watch,
		suspects: func(w *record.Watch) record.Doubts { return watchSuspects(s, w) },
	})
	if err != nil {
		return err
	}
	r.Records.Watch = w
	slow := slices.DeleteFunc(s.PeriodicProbes(), func(p *drill.Probe) bool {
		return len(starts.Settled(w.Pod, p.ID).Slow(p)) == 0
	})
	// Without the latency drill, a failed start still wants a timeout that would do.
	if len(slow) == 0 || (!s.Options.Selects(drill.Latency) && !w.Failed()) {
		return nil
	}
	return r.retime(ctx, slow)
}

func watchSuspects(s *drill.Subject, w *record.Watch) record.Doubts {
	if !w.Failed() {
		return 0
	}
	timeouts := w.Pod.Attempts.Where(record.Attempt.TimedOut)
	late := w.ReadyAt.IsZero() && w.Pod.Attempts.Any(func(a record.Attempt) bool { return a.Fault == record.Refused })
	end := w.Pod.Events.End()
	slow := (len(timeouts) > 0 || late) && (end == nil || end.Reason == pod.Killing)
	busy := starved(s, w.Pod, timeouts) || (late && w.Pod.Starved(w.Pod.Began, w.Pod.Until, record.Computing))
	return record.ShortDelays | record.Crowded.If(slow || len(s.Env.Dependencies) > 0) | record.Busy.If(slow && busy)
}

func watch(ctx context.Context, t *trial) *record.Watch {
	w := &record.Watch{
		Pod: t.seen, Zombies: map[string]int{}, Hints: map[string][]string{}, TooSlowForKnative: map[string]bool{},
	}
	t.step("starting the app under its own probes")
	t.await(ctx, t.readyLimit(), func() bool { return t.seen.Events.First("", pod.Ready) != nil || t.crashed() })
	if ready := t.seen.Events.First("", pod.Ready); ready != nil {
		w.ReadyAt = ready.Time
		t.step("watching the Ready pod, %s", t.subject.Under())
		before, stopLoad := t.countZombies(ctx), t.startLoad(ctx)
		// Behind a proxy, it matters how long the app keeps an idle connection.
		t.pod.Clients().HoldIdle(func(port traffic.Port) bool { return port.Routes != nil })
		t.watchReady(ctx, w)
		stopLoad()
		for name, count := range t.countZombies(ctx) {
			if earlier, counted := before[name]; counted {
				w.Zombies[name] = count - earlier
			}
		}
	}
	// The record is complete, so these extra requests cannot change a verdict.
	w.Listeners = t.local.Listeners(ctx)
	for _, p := range t.subject.Probes() {
		name := p.ID.Container
		// For an attempt that passed, this gives the warnings of sonde run.
		w.Hints[name] = append(w.Hints[name], t.local.Diagnose(ctx, t.seen.Attempts.Of(p.ID).Last()).Hint)
		if p.ID.Kind == health.Readiness && t.subject.Spec.Workload.Knative() && !w.Failed() {
			w.TooSlowForKnative[name] = t.tooSlowForKnative(ctx, p)
		}
	}
	return w
}

func (t *trial) watchReady(ctx context.Context, w *record.Watch) {
	s, least := t.subject, t.subject.Options.Watch
	over := func() bool { return t.crashed() || t.seen.Events.First("", pod.NotReady) != nil }
	// Each probe must have had enough attempts since Ready to have changed its verdict.
	tooFew := func(p *drill.Probe) bool {
		made := t.seen.Attempts.Of(p.ID).Since(w.ReadyAt.Add(time.Nanosecond))
		return t.seen.Runs(p.ID) && len(made) < p.Check.FailureThreshold
	}
	limit := max(least, longestWatch) + t.longestDelay()
	t.await(ctx, limit, func() bool {
		return over() || (time.Since(w.ReadyAt) >= least && !slices.ContainsFunc(s.PeriodicProbes(), tooFew))
	})
	// A port that has not answered yet gets as long as a client would wait.
	t.await(ctx, traffic.AnswerLimit+time.Second-time.Since(w.ReadyAt), func() bool {
		return over() || t.seen.AnswersSince(w.ReadyAt, s.Traffic.Ports)
	})
	for _, p := range s.PeriodicProbes() {
		// A second attempt after another quiet time tells a lasting failure from a single one.
		fails := func() bool { return t.tryOnce(ctx, p, p.Check.Timeout).Failed() }
		if p.Rare && t.passedAtStart(p) && fails() && wait.For(ctx, least) && fails() {
			w.Failing = &p.ID
		}
	}
	// A probe that has begun to fail is followed until it passes or the rest is certain.
	t.await(ctx, limit, func() bool {
		following := false
		for _, p := range s.PeriodicProbes() {
			streak := t.seen.Attempts.Of(p.ID).Streak(record.Attempt.Failed)
			following = following || (len(streak) > 0 && t.seen.Runs(p.ID))
			if len(streak) >= enoughFailures && time.Since(streak[0].Began) >= max(least, drill.DefaultOutageFor) {
				w.Failing = &p.ID
			}
		}
		return over() || !following || w.Failing != nil
	})
}

// countZombies leaves out the containers without exec probes, and those that cannot be seen.
func (t *trial) countZombies(ctx context.Context) map[string]int {
	counts := map[string]int{}
	for _, c := range t.subject.Containers {
		if slices.ContainsFunc(c.PeriodicProbes(), (*drill.Probe).IsExec) {
			if count, err := t.local.Zombies(ctx, c.Name); err == nil {
				counts[c.Name] = count
			}
		}
	}
	return counts
}

// tooSlowForKnative tries a readiness probe as Knative's queue-proxy does when the probe has no period.
func (t *trial) tooSlowForKnative(ctx context.Context, p *drill.Probe) bool {
	quick := func(a record.Attempt) bool { return a.Passed() && a.Elapsed < quirk.QueueProxyTimeout }
	if p.IsExec() || p.Spec.TimeoutSeconds != 0 || t.seen.Attempts.Of(p.ID).Any(quick) {
		return false
	}
	for began := time.Now(); time.Since(began) < quirk.QueueProxyLimit; {
		if t.pod.Probe(ctx, p.ID, quirk.QueueProxyTimeout).Passed() || !wait.For(ctx, quirk.QueueProxyRetry) {
			return false
		}
	}
	return true
}

// retime confirms the slow probes, and sizes a fix.
func (r *Recorder) retime(ctx context.Context, slow []*drill.Probe) error {
	s, starts, first := r.subject, r.Records.Starts, r.Records.Watch.Pod
	timeout := func(p *drill.Probe) time.Duration { return max(longTimeout, 2*p.Check.Timeout) }
	// The run is twice as long as the watch, so that a probe that is slow only now and then shows it again.
	wanted := func(p *drill.Probe) int { return max(2*len(starts.Settled(first, p.ID)), leastRetimed) }
	again, err := repeat(ctx, r, script[*record.Retiming]{
		drill: drill.Latency, deployment: Deployment{Traffic: r.traffic}, avoid: record.Crowded,
		pod: func(v variants) *corev1.Pod {
			pod := v.safeStart()
			for _, p := range slow {
				if changed := probeIn(pod, p); changed != nil {
					changed.TimeoutSeconds, changed.FailureThreshold = fix.WholeSeconds(timeout(p)), math.MaxInt32
				}
			}
			return pod
		},
		act: func(ctx context.Context, t *trial) *record.Retiming {
			t.step("timing the slow probes again")
			t.await(ctx, t.readyLimit(), func() bool { return t.seen.Events.Ready() || t.crashed() })
			readyAt, again := time.Now(), &record.Retiming{Pod: t.seen, Hints: map[string]string{}}
			defer t.startLoad(ctx)()
			for _, p := range slow {
				limit := time.Duration(wanted(p)+leastRetimed)*p.Check.Period + timeout(p) + t.longestDelay()
				t.await(ctx, limit, func() bool {
					made := starts.Settled(t.seen, p.ID).Since(readyAt.Add(time.Nanosecond))
					enough := len(made) >= wanted(p) || (len(made) >= leastRetimed && len(made.Slow(p)) > 0)
					return enough || t.crashed() || !t.seen.Runs(p.ID)
				})
				if p.Rare && wait.For(ctx, s.Options.Watch-time.Since(readyAt)) {
					t.tryOnce(ctx, p, timeout(p))
				}
			}
			for _, p := range slow {
				again.Hints[p.ID.String()] = t.local.Diagnose(ctx, starts.Settled(t.seen, p.ID).Slow(p).Last()).Hint
			}
			return again
		},
		suspects: func(again *record.Retiming) record.Doubts {
			var attempts record.Attempts
			for _, p := range slow {
				attempts = append(attempts, starts.Settled(again.Pod, p.ID).Slow(p)...)
			}
			return record.Busy.If(starved(s, again.Pod, attempts))
		},
	})
	if err == nil {
		r.Records.Retiming = again
	}
	return err
}
