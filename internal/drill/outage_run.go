//go:build unix

package drill

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// longestRecovery covers the kubelet's longest back-off, of five minutes.
const longestRecovery = 7 * time.Minute

// An outageRun is one pod's way through one outage.
type outageRun struct {
	*podRun
	trial *outageTrial
	// from is when the outage began, and to when it began to end. The user's
	// command may take a while, so the dependency is back only at restored.
	from, to, restored time.Time
	// failing is a liveness probe that was failing, short of its threshold, at the end.
	failing                  *probeID
	recovered                bool
	beginFailure, endFailure *commandError
}

func (s *session) tryScenario(ctx context.Context, containers []string, sc scenario, d delays) (t *outageTrial, err error) {
	t = &outageTrial{scenario: sc}
	for _, name := range containers {
		t.results = append(t.results, newResult(Outage, name))
	}
	o := &outageRun{trial: t}
	if sc.cold {
		o.podRun, err = s.newRun(ctx, runOptions{
			drill: Outage, pod: s.podWithRoomToStart(d), traffic: s.traffic, restarts: true,
			prepare: func(p Pod) error { return setFault(ctx, p, sc.dependencies, sc.fault) },
		})
	} else {
		o.podRun, err = s.steadyRun(ctx, Outage, d)
	}
	if err != nil {
		return t, err
	}
	defer func() { o.release(o.recovered && ctx.Err() == nil) }()
	if !sc.cold && !o.awaitSteady(ctx, t.results, health.Liveness, health.Readiness) {
		return t, o.err(ctx)
	}
	o.noteHealthyAnswers()
	defer o.startLoad(ctx).stop()
	if err := o.hold(ctx); err != nil {
		return t, err
	}
	if o.beginFailure == nil && o.endFailure == nil && (sc.cold || (o.endSince(o.from) == nil && o.failing == nil)) {
		s.tell(Progress{Drill: Outage, Step: "waiting for the app to recover"})
		o.awaitRecovery(ctx)
	}
	o.judge()
	return t, o.err(ctx)
}

// noteHealthyAnswers records which ports have answered without a 5xx before the outage. A
// pod that starts during an outage has no such time, so it is held to what the others did.
func (o *outageRun) noteHealthyAnswers() {
	answered := o.clients.Records().With(traffic.Answered)
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range answered {
		o.findings.answering[r.Port] = true
	}
}

func (s *session) answersWhenHealthy(port int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.findings.answering[port]
}

// podWithRoomToStart is the pod for a start during an outage. Its probes can kill,
// since a restart may be what cures it, but not for a start that is slow anyway.
func (s *session) podWithRoomToStart(d delays) *corev1.Pod {
	p := s.podWithOwnProbes(d)
	for _, original := range s.longRunning() {
		for _, kind := range []health.Kind{health.Startup, health.Liveness} {
			probe := manifest.ProbeOf(podspec.Container(&p.Spec, original.Name), kind)
			if probe != nil && 2*s.slowestStart(original, kind) > s.plan(original).Forecast().StartBudget.Min {
				probe.InitialDelaySeconds = max(probe.InitialDelaySeconds, fix.WholeSeconds(2*s.slowestStart(original, kind)))
			}
		}
	}
	return p
}

// hold begins the outage, waits, and ends the outage even if ctx has ended.
func (o *outageRun) hold(ctx context.Context) (err error) {
	sc := o.trial.scenario
	defer func() {
		o.to = time.Now()
		o.trial.lasted = o.to.Sub(o.from)
		if len(sc.dependencies) > 0 {
			err = cmp.Or(err, setFault(ctx, o.sandbox, sc.dependencies, node.Fault{}))
		} else if o.endFailure = o.switchOutage(context.WithoutCancel(ctx), "--outage-end", o.OutageEnd); o.endFailure != nil {
			o.cleanupFailed(text.Hint(o.endFailure, "the dependency may still be down"))
		}
		o.restored = time.Now()
	}()
	o.from = time.Now()
	if len(sc.dependencies) == 0 {
		o.tell(Progress{Drill: Outage, Step: "running --outage-begin"})
		o.beginFailure = o.switchOutage(ctx, "--outage-begin", o.OutageBegin)
	} else {
		err = setFault(ctx, o.sandbox, sc.dependencies, sc.fault)
	}
	if err != nil || o.beginFailure != nil {
		return err
	}
	length := o.OutageFor
	for _, c := range o.longRunning() {
		if o.OutageFor == 0 {
			length = max(length, DefaultOutageFor, heartbeatAge(c)+o.longestPeriod())
		}
	}
	o.tell(Progress{Drill: Outage, Step: fmt.Sprintf("watching for %s %s", text.Seconds(length), sc)})
	if o.await(ctx, length, func() bool { return !sc.cold && o.endSince(o.from) != nil }); !sc.cold {
		o.followLiveness(ctx, length)
	}
	return nil
}

func (o *outageRun) longestPeriod() (longest time.Duration) {
	for _, id := range o.periodicProbes() {
		if check := o.check(id.container, id.kind); !o.tooRare(id.container, id.kind) {
			longest = max(longest, check.Period*time.Duration(check.SuccessThreshold)+check.Timeout)
		}
	}
	return longest
}

// followLiveness holds the outage until each liveness probe has shown what it does:
// it has passed late in the outage, or killed, or failed often enough to stand for
// its threshold.
func (o *outageRun) followLiveness(ctx context.Context, length time.Duration) {
	for _, id := range o.periodicProbes() {
		if o.endSince(o.from) != nil || o.failing != nil || o.starts[0].probe(id.container, id.kind).state != passed {
			continue
		}
		check := o.check(id.container, id.kind)
		if o.tooRare(id.container, id.kind) {
			if !o.containerRun(id.container.Name).tryOnce(ctx, id.kind, check.Timeout).passed() && id.kind == health.Liveness && ctx.Err() == nil {
				o.failing = &id
			}
			continue
		}
		if id.kind != health.Liveness {
			continue
		}
		o.await(ctx, (convincing+1)*(check.Period+check.Timeout), func() bool {
			made := o.events().attempts(id.container.Name, id.kind).begunSince(o.from)
			if len(made.streak(func(a attempt) bool { return !a.passed() })) >= convincing && o.endSince(o.from) == nil && check.FailureThreshold > convincing {
				o.failing = &id
			}
			if len(made.streak(attempt.errored)) >= convincing {
				o.failing = &id
			}
			late := made.last().passed() && time.Since(made.last().Began) <= min(check.Period+check.Timeout, length)
			return late || o.failing != nil || o.endSince(o.from) != nil
		})
	}
}

func (o *outageRun) awaitRecovery(ctx context.Context) {
	limit := o.RecoverLimit + o.longestPeriod()
	if o.trial.cold {
		limit += 2*o.starts[0].took + max(o.longestDelay(health.Startup), o.longestDelay(health.Readiness), o.longestDelay(health.Liveness))
	}
	o.await(ctx, longestRecovery+limit, func() bool {
		if o.recovered = o.unrecovered() == ""; o.recovered || !o.trial.cold {
			return o.recovered || o.endSince(o.from) != nil || time.Since(o.restored) >= limit
		}
		latest, restarts := o.restored, 0
		for _, e := range o.events().since(o.restored) {
			if e.Reason == pod.Started && !o.isPlainInit(o.container(e.Container)) {
				latest, restarts = e.Time, restarts+1
			}
		}
		// After a cold start, a restart may yet cure the app, so one that is due is waited for.
		return restarts > 2*len(o.containers) || (time.Since(latest) >= limit && !o.restartIsDue())
	})
	for _, id := range o.periodicProbes() {
		if o.recovered && o.tooRare(id.container, id.kind) && o.starts[0].probe(id.container, id.kind).state == passed {
			c, timeout := o.containerRun(id.container.Name), o.check(id.container, id.kind).Timeout
			if !c.tryOnce(ctx, id.kind, timeout).passed() && wait.For(ctx, o.RecoverLimit-time.Since(o.restored)) {
				o.recovered = c.tryOnce(ctx, id.kind, timeout).passed()
			}
		}
	}
}

// restartIsDue reports whether a container is in back-off, or on its way to a kill.
func (o *outageRun) restartIsDue() bool {
	seen := o.events()
	return slices.ContainsFunc(o.containers, func(c *containerRun) bool {
		exited, started := seen.last(c.spec.Name, pod.Exited), seen.last(c.spec.Name, pod.Started)
		if started == nil {
			return false
		}
		if !c.isRunning() {
			return exited == nil || exited.Exit.Code != 0 || !o.mayComplete(c.spec)
		}
		since := seen.since(started.Time)
		return since.attempts(c.spec.Name, health.Liveness).last().failed() || since.attempts(c.spec.Name, health.Startup).last().failed()
	})
}

// unrecovered says what is not back to normal since the outage, or returns "".
func (o *outageRun) unrecovered() string {
	seen := o.events()
	for _, id := range slices.Backward(o.periodicProbes()) {
		made := seen.attempts(id.container.Name, id.kind).begunSince(o.restored)
		if !made.last().passed() && (len(made) > 0 || o.runnerProbes(id.container.Name, id.kind)) {
			problem := fmt.Sprintf("the %s probe of container %q had not passed again", id.kind, id.container.Name)
			if len(made) > 0 {
				problem += " (" + o.quote(made.last()) + ")"
			}
			return problem
		}
	}
	if !seen.ready() {
		return "the pod was not Ready"
	}
	requests := o.clients.Records()
	for _, port := range o.traffic.Ports {
		after := requests.Where(func(r traffic.Record) bool { return r.Port == port.Number && r.End().After(o.restored) })
		if o.answersWhenHealthy(port.Number) && len(after.With(traffic.Answered)) == 0 {
			return fmt.Sprintf("the pod was Ready, but requests to port %d still failed (%s)", port.Number, cmp.Or(after.Failures(), "no answer yet"))
		}
	}
	return ""
}
