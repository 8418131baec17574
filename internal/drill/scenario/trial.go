//go:build unix

package scenario

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

const (
	// recheck is how often a wait looks at what no event announces, such as traffic.
	recheck = 250 * time.Millisecond
	forever = 100 * 365 * 24 * time.Hour
	// leastAge lets an app set up its signal handlers.
	leastAge = 2 * time.Second
	// firstAnswerLimit is how long a scenario waits for a Ready pod to answer traffic.
	firstAnswerLimit = 10 * time.Second
	// enoughFailures is how many failures in a row stand for the rest of a long threshold.
	enoughFailures = 3
)

// A trial is one run of a script.
type trial struct {
	recorder   *Recorder
	subject    *drill.Subject
	drill      drill.Name
	avoid      record.Doubts
	variants   variants
	deployment Deployment
	// pod and local are the target, if it is of that kind, and otherwise nil.
	target target
	pod    Pod
	local  LocalPod
	// seen is brought up to date by refresh and await. Only the script's goroutine uses it.
	seen        *record.Pod
	changed     chan struct{}
	unsteady    string
	loadFailure *record.CommandFailure
	// err is trouble of Sonde's own, which ends the trial.
	err             error
	askedMissing    time.Time
	pauseMark       int
	paused, crowded bool
}

func (t *trial) attach(to target) {
	t.target = to
	t.pod, _ = to.(Pod)
	t.local, _ = to.(LocalPod)
}

func (t *trial) step(format string, args ...any) {
	t.recorder.Tell(drill.Progress{Drill: t.drill, Step: fmt.Sprintf(format, args...)})
}

func (t *trial) wake() {
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

func (t *trial) refresh() {
	seen, err := t.target.Record()
	*t.seen, t.err = seen, cmp.Or(t.err, err)
}

// await reports whether done became true within the limit. It also returns when
// ctx or the pod has ended, or the trial is spoilt.
func (t *trial) await(ctx context.Context, limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); ; {
		if t.refresh(); done() {
			return true
		}
		left := time.Until(deadline)
		if left <= 0 || ctx.Err() != nil || t.seen.Ended || t.err != nil || t.recorder.pauses.Since(t.pauseMark) {
			return false
		}
		select {
		case <-t.changed:
		case <-time.After(min(left, recheck)):
		case <-ctx.Done():
		}
	}
}

// crashed reports whether a container has had an unplanned end.
func (t *trial) crashed() bool { return t.seen.Events.End() != nil }

// tryOnce stands in for the kubelet where a probe's period is too long to wait for.
func (t *trial) tryOnce(ctx context.Context, p *drill.Probe, timeout time.Duration) record.Attempt {
	defer t.refresh()
	return t.pod.Probe(ctx, p.ID, timeout)
}

// sample returns how much the pod has used its dependencies.
func (t *trial) sample(ctx context.Context) record.Sample {
	uses, err := t.target.Uses(ctx)
	t.err = cmp.Or(t.err, err)
	return record.Sample{Time: time.Now(), Uses: uses}
}

// passedAtStart reports whether the probe passed in the first timed start.
func (t *trial) passedAtStart(p *drill.Probe) bool {
	return t.recorder.Records.Starts[0].Poll(p.ID).State == record.Passed
}

// doubts returns those of the suspects that this trial did raise, and any about memory.
func (t *trial) doubts(suspects record.Doubts) record.Doubts {
	if t.unsteady != "" {
		// Pods that share a dependency can meet there, as over a lock.
		met, timeouts := t.crashed() && len(t.subject.Env.Dependencies) > 0, t.seen.Attempts.Where(record.Attempt.TimedOut)
		suspects |= record.ShortDelays | record.Crowded.If(met || timeouts != nil || !t.crashed())
		suspects |= record.Busy.If(starved(t.subject, t.seen, timeouts))
	}
	if end := t.seen.Events.End(); end != nil && end.OOMKilled {
		limit := t.subject.Container(end.Container).Spec.Resources.Limits.Memory().Value()
		// The kernel reports a kill for the machine's lack of memory as it does one for the limit.
		lacking := limit == 0 || (len(t.seen.Load) > 0 && t.seen.Load[0].FreeMemory < limit)
		suspects |= record.Crowded | record.NoMemory.If(lacking)
	}
	suspects |= record.Crowded.If(suspects.Has(record.Busy)) // the other programs may be Sonde's own pods
	absent := record.ShortDelays.If(!t.variants.shortens()) | record.Crowded.If(!t.crowded)
	return suspects &^ absent &^ (t.avoid &^ (record.Busy | record.NoMemory))
}

// starved reports whether a busy machine can explain each of the attempts.
func starved(s *drill.Subject, p *record.Pod, attempts record.Attempts) bool {
	return len(attempts) > 0 && !attempts.Any(func(a record.Attempt) bool {
		if s.Env.Image && s.Probe(a.Probe).IsExec() {
			return !p.Starved(a.Began, a.End(), record.AnyUse)
		}
		return !p.Starved(a.Began, a.End(), record.Computing)
	})
}

// readyLimit is how long the pod may take to become Ready under the probes that it was given.
func (t *trial) readyLimit() time.Duration {
	var longest time.Duration
	for _, c := range podspec.Containers(&t.deployment.Pod.Spec) {
		var seconds int64
		for _, kind := range []health.Kind{health.Startup, health.Readiness} {
			if p := manifest.ProbeOf(c, kind); p != nil {
				seconds += int64(p.InitialDelaySeconds) + int64(p.SuccessThreshold+2)*int64(p.PeriodSeconds)
			}
		}
		longest = max(longest, time.Duration(seconds)*time.Second)
	}
	return 3*t.recorder.Records.Starts[0].Took + longest + cmp.Or(t.subject.Options.StartLimit, 30*time.Second)
}

// longestDelay returns the longest initial delay of the probes that the pod was given.
func (t *trial) longestDelay() (longest time.Duration) {
	for _, p := range t.subject.Probes() {
		longest = max(longest, t.initialDelay(p))
	}
	return longest
}

// initialDelay returns the delay that this pod was given for the probe, which can differ from the
// manifest's. It is 0 if the pod runs without that probe.
func (t *trial) initialDelay(p *drill.Probe) time.Duration {
	if given := probeIn(t.deployment.Pod, p); given != nil {
		return time.Duration(given.InitialDelaySeconds) * time.Second
	}
	return 0
}

// awaitSteady reports whether the pod became Ready, and each of these probes has
// passed. It also gives the pod some time to answer its traffic.
func (t *trial) awaitSteady(ctx context.Context, probes ...*drill.Probe) bool {
	t.step("starting the app")
	limit := t.readyLimit() + t.longestDelay() + 2*max(drill.LongPeriod, t.subject.Options.Watch)
	ready := t.await(ctx, limit, func() bool { return t.lacks(nil) == "" || t.crashed() })
	if ready {
		t.tryDue(ctx, probes)
	}
	if ready && t.await(ctx, limit, func() bool { return t.lacks(probes) == "" || t.crashed() }) {
		plan, since := t.deployment.Traffic, time.Now()
		works := func() bool { return plan.EachWorks(t.seen.Requests) || t.crashed() }
		t.await(ctx, firstAnswerLimit,
			func() bool { return t.crashed() || (works() && t.seen.AnswersSince(t.seen.Began, plan.Ports)) })
		// A slow request gets its time, once.
		slow := func(q traffic.Record) bool { return !q.IsStream() && q.Began.Before(since.Add(firstAnswerLimit/2)) }
		t.await(ctx, traffic.JobLimit, func() bool { return works() || !t.seen.Requests.With(traffic.InFlight).Any(slow) })
	} else {
		t.unsteady = t.lacks(probes)
	}
	if end := t.seen.Events.End(); end != nil {
		t.unsteady = end.String()
	}
	return t.unsteady == ""
}

// tryDue tries each of the probes that is past its initial delay, and has had no attempt. Behind
// a startup probe, the kubelet's first attempt can be a whole period away.
func (t *trial) tryDue(ctx context.Context, probes []*drill.Probe) {
	for _, p := range probes {
		if !t.seen.Runs(p.ID) || len(t.seen.Attempts.Of(p.ID)) > 0 {
			continue
		}
		if t.age(t.subject.Container(p.ID.Container)) >= t.initialDelay(p) {
			t.tryOnce(ctx, p, p.Check.Timeout)
		}
	}
}

// lacks says why the pod is not yet steady, or returns "".
func (t *trial) lacks(probes []*drill.Probe) string {
	if !t.seen.Events.Ready() {
		return "the pod did not become Ready"
	}
	if slices.ContainsFunc(t.subject.LongRunning(), func(c *drill.Container) bool { return t.age(c) < leastAge }) {
		return "the pod had only just started"
	}
	for _, p := range probes {
		if t.seen.Runs(p.ID) && !t.seen.Attempts.Of(p.ID).Last().Passed() {
			return p.ID.String() + " was not passing"
		}
	}
	return ""
}

// age returns how long ago the container last started, or 0.
func (t *trial) age(c *drill.Container) time.Duration {
	if started := t.seen.Events.Last(c.Name, pod.Started); started != nil {
		return time.Since(started.Time)
	}
	return 0
}
