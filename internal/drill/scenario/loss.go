//go:build unix

package scenario

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
)

const (
	// longestRecovery covers the kubelet's longest back-off, of five minutes.
	longestRecovery = 7 * time.Minute
	// useWindow is how long before an outage Sonde looks whether the app is busy with its dependencies.
	useWindow = 1500 * time.Millisecond
	// firstUseLimit is the age until which a pod may still make its first use of a dependency.
	firstUseLimit = 10 * time.Second
)

// outage takes one pod through one loss: steady, then the fault, then the recovery.
func (t *trial) outage(ctx context.Context, loss record.Loss) *record.Outage {
	o := &record.Outage{Pod: t.seen, Loss: loss}
	if (!loss.Cold || t.seen.Obstacle != nil) && !t.awaitSteady(ctx, t.subject.PeriodicProbes()...) {
		return o
	}
	defer t.startLoad(ctx)()
	if !loss.Cold && len(loss.Dependencies) > 0 {
		t.awaitFirstUse(ctx, loss.Dependencies)
		o.Samples = append(o.Samples, t.sample(ctx))
		t.await(ctx, useWindow, t.crashed)
		o.Samples = append(o.Samples, t.sample(ctx))
	}
	t.holdOutage(ctx, o)
	if o.BeginFailure == nil && o.EndFailure == nil && (loss.Cold || (!t.crashed() && o.Failing == nil)) {
		t.step("waiting for the app to recover")
		t.awaitRecovery(ctx, o)
	}
	return o
}

// awaitFirstUse gives time to an app that connects only a while after it is Ready.
func (t *trial) awaitFirstUse(ctx context.Context, dependencies []string) {
	t.await(ctx, firstUseLimit-t.age(t.subject.Server()), func() bool {
		uses := t.sample(ctx).Uses
		return t.crashed() || !slices.ContainsFunc(dependencies, func(name string) bool {
			return uses[name].Total() == 0 && !slices.Contains(t.subject.Env.Indirect, name)
		})
	})
}

func (t *trial) setFault(ctx context.Context, dependencies []string, fault node.Fault) {
	for _, name := range dependencies {
		t.err = cmp.Or(t.err, t.pod.SetFault(ctx, name, fault))
	}
}

// holdOutage begins the outage, waits, and ends the outage even if ctx has ended.
func (t *trial) holdOutage(ctx context.Context, o *record.Outage) {
	byCommands, options := len(o.Loss.Dependencies) == 0, t.subject.Options
	defer func() {
		if o.To = time.Now(); o.Samples != nil {
			o.Samples = append(o.Samples, t.sample(ctx))
		}
		if o.Loss.Removed && t.err == nil {
			t.step("bringing %s back", text.QuotedList(o.Loss.Dependencies))
			t.failed(ctx, t.recorder.cluster.RestoreDependencies(ctx, o.Loss.Dependencies))
		}
		if t.setFault(ctx, o.Loss.Dependencies, node.Fault{}); byCommands {
			if o.EndFailure = t.switchOutage(context.WithoutCancel(ctx), "--outage-end",
				options.OutageEnd); o.EndFailure != nil {
				t.recorder.cleanupFailed(text.Hint(o.EndFailure, "the dependency may still be down"))
			}
		}
		o.Restored = time.Now()
	}()
	o.From = time.Now()
	if o.Loss.Removed {
		t.step("deleting the pods of %s", text.QuotedList(o.Loss.Dependencies))
		t.failed(ctx, t.recorder.cluster.RemoveDependencies(ctx, o.Loss.Dependencies))
	}
	if t.setFault(ctx, o.Loss.Dependencies, o.Loss.Fault); byCommands {
		t.step("running --outage-begin")
		if o.BeginFailure = t.switchOutage(ctx, "--outage-begin", options.OutageBegin); o.BeginFailure != nil {
			return
		}
	}
	length := t.recorder.outageLength()
	if o.Loss.Cold { // the app may ask for its dependency only at the end of its start
		length += t.recorder.Records.Starts[0].Took
	}
	t.step("watching for %s %s", text.Seconds(length), o.Loss)
	triedUnready := o.Loss.Cold
	t.await(ctx, length, func() bool {
		if !triedUnready && !t.seen.Events.Ready() { // to see whether the pod could still serve
			triedUnready = true
			t.pod.Clients().SendExtra()
		}
		return !o.Loss.Cold && t.crashed()
	})
	if !o.Loss.Cold {
		for _, p := range t.subject.PeriodicProbes() {
			if !t.crashed() && o.Failing == nil && t.passedAtStart(p) && t.keepsFailing(ctx, o, p, length) {
				o.Failing = &p.ID
			}
		}
	}
}

// keepsFailing holds the outage until a liveness probe has shown what it does: it has
// passed late in the outage, or killed, or failed often enough to stand for its threshold.
func (t *trial) keepsFailing(
	ctx context.Context, o *record.Outage, p *drill.Probe, length time.Duration,
) (failing bool) {
	check, liveness := p.Check, p.ID.Kind == health.Liveness
	if p.Rare {
		return !t.tryOnce(ctx, p, check.Timeout).Passed() && liveness
	}
	t.await(ctx, (enoughFailures+1)*(check.Period+check.Timeout), func() bool {
		last, failures := t.seen.Attempts.Of(p.ID).Since(o.From).Last(), t.seen.Failures(t.subject, p).Since(o.From)
		failing = len(failures.Streak(record.Attempt.Errored)) >= enoughFailures ||
			(len(failures) >= enoughFailures && check.FailureThreshold > enoughFailures)
		passedLate := last.Passed() && time.Since(last.Began) <= min(check.Period+check.Timeout, length)
		if !t.subject.Env.Attempts {
			passedLate = len(failures) == 0 && time.Since(o.From) > check.Period+check.Timeout
		}
		return !liveness || passedLate || failing || t.crashed()
	})
	return failing && liveness
}

func (t *trial) awaitRecovery(ctx context.Context, o *record.Outage) {
	s, working := t.subject, new(record.Outages).Working(o)
	// A request that was stuck in the outage must end before its client sends the next.
	limit := s.Options.RecoverLimit + longestPeriod(s) + 2*working.Slowest()
	if o.Loss.Cold {
		limit += 2*t.recorder.Records.Starts[0].Took + t.longestDelay()
	}
	if len(s.Env.Headless) > 0 { // a client may keep the old address for a while, as a JVM does
		limit += drill.DNSTTL
	}
	recovered := func() bool {
		if o.Samples != nil && time.Since(o.Samples[len(o.Samples)-1].Time) >= recheck {
			o.Samples = append(o.Samples, t.sample(ctx))
		}
		unused := func(name string) bool { return o.MustUseAgain(name) && !o.UsedAgain(name) }
		// A cold pod is given time for every request. The judge knows which of them a healthy pod serves.
		after := t.seen.Requests.Since(o.Restored)
		unserved := func(port traffic.Port) bool { return !after.AnyTo(port.Number, traffic.Record.Served) }
		waits := o.Loss.Cold && (!t.deployment.Traffic.EachWorks(after) || slices.ContainsFunc(s.Traffic.Ports, unserved))
		return o.Unrecovered(s, working) == "" && !waits && !slices.ContainsFunc(o.Loss.Dependencies, unused)
	}
	t.await(ctx, longestRecovery+limit, func() bool {
		if recovered := recovered(); recovered || !o.Loss.Cold {
			return recovered || t.crashed() || time.Since(o.Restored) >= limit
		}
		latest, restarts := o.Restored, 0
		for _, e := range t.seen.Events.Since(o.Restored) {
			if e.Reason == pod.Started && s.Container(e.Container).Role != drill.Init {
				latest, restarts = e.Time, restarts+1
			}
		}
		// After a cold start, a restart may yet cure the app, so one that is due is waited for.
		return restarts > 2*len(s.Containers) ||
			(time.Since(latest) >= limit && !slices.ContainsFunc(s.Containers, t.restartIsDue))
	})
	for _, p := range s.PeriodicProbes() {
		passes := func() bool { return t.tryOnce(ctx, p, p.Check.Timeout).Passed() }
		if p.Rare && t.passedAtStart(p) && !passes() && wait.For(ctx, s.Options.RecoverLimit-time.Since(o.Restored)) {
			passes()
		}
	}
	if o.Samples != nil { // the probe that has just passed may be the only use of the dependency
		o.Samples = append(o.Samples, t.sample(ctx))
	}
}

// restartIsDue reports whether the container is in back-off, or on its way to a kill.
func (t *trial) restartIsDue(c *drill.Container) bool {
	last := t.seen.Events.Last(c.Name, pod.Started, pod.Exited)
	switch {
	case last == nil:
		return false
	case last.Reason == pod.Exited:
		return last.Code != 0 || !c.MayComplete
	}
	return slices.ContainsFunc(c.Probes, func(p *drill.Probe) bool {
		return p.ID.Kind != health.Readiness && t.seen.Failures(t.subject, p).Since(last.Time).Last().Failed()
	})
}
