//go:build unix

package drill

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// resultFor returns the result that tells of a container: its own, or else the first.
func (o *outageRun) resultFor(container string) *Result {
	i := slices.IndexFunc(o.trial.results, func(r *Result) bool { return r.Container == container })
	return o.trial.results[max(i, 0)]
}

func (o *outageRun) judge() {
	t, seen, requests := o.trial, o.events(), o.clients.Records()
	during := seen.since(o.from)
	t.turnedUnready = during.first("", pod.NotReady) != nil
	t.noticed = slices.ContainsFunc(during, func(e pod.Event) bool { return e.Reason == pod.Probed && !e.Attempt.Result.Outcome.Passed() && !t.cold }) ||
		(!t.cold && len(requests.Since(o.from).Where(traffic.Record.Failed)) > 0 && len(requests.With(traffic.Answered)) > 0)
	culprit := o.blame(during)
	for _, r := range t.results {
		c := o.container(r.Container)
		o.draw(&r.Timeline, c, o.from, seen, requests)
		r.Timeline.Bands = []Band{{0, t.lasted, "outage"}}
		r.time("outage", t.lasted)
		r.LivenessFailed = !t.cold && slices.ContainsFunc(during.attempts(c.Name, health.Liveness), attempt.failed)
		r.Measured = fmt.Sprintf("%s for %s, %s", t.scenario, text.Seconds(t.lasted.Round(time.Second/10)), o.describe(r, c, during))
		switch failure := cmp.Or(o.beginFailure, o.endFailure); {
		case !r.open():
		case failure != nil:
			r.block("%s", failure)
			r.Measured, r.Output = "", failure.output
		case o.completed():
			r.skip("the pod completed its work during the outage")
		case culprit != nil:
			r.block("the outage ended early, because of container %q", culprit.Container)
		default:
			r.Outcome = Pass // the message depends on all scenarios
		}
	}
}

// blame fails the result that the outage's harm falls on, and returns it, or nil.
func (o *outageRun) blame(during events) (r *Result) {
	t, end := o.trial, o.endSince(o.from)
	switch {
	case o.beginFailure != nil, o.completed():
		return nil
	case t.cold && o.recovered:
		if end != nil {
			o.resultFor(end.Container).hint(fmt.Sprintf("%s, %s; it recovered, but in a long outage the kubelet's back-off delays that by up to five minutes, so let the app wait for its dependencies",
				t.scenario, end))
		}
		return nil
	case !t.cold && end != nil && end.Cause == health.Liveness:
		r = o.blameLiveness(during, o.container(end.Container), true)
	case !t.cold && end != nil:
		r = o.resultFor(end.Container)
		r.fail("%s, container %q %s", t.scenario, end.Container, end.what(end.Time.Sub(o.from)))
		r.hint("the app ends when it loses the dependency, and every replica with it: handle the error, and reconnect")
		r.Output = o.lastLines(&o.containerRun(end.Container).output)
	case o.failing != nil:
		r = o.blameLiveness(during, o.failing.container, false)
	case o.endFailure == nil && !o.recovered:
		r = o.resultFor(o.unreadyContainer(during))
		r.fail("the app does not recover from an outage (%s): %s after its end, %s", t.scenario, text.Seconds(time.Since(o.restored).Round(time.Second)), cmp.Or(o.unrecovered(), "a probe still failed"))
		if t.cold {
			r.hint("the app never tries again if a dependency is down when it starts: make it keep trying, or exit, so that it is restarted")
		} else {
			r.hint("the app never reconnects, and only a restart would cure it: make it reconnect by itself; if it only needs longer, raise --recover-limit")
		}
		r.Output = o.lastLines(&o.containerRun(r.Container).output)
	}
	return r
}

func (o *outageRun) unreadyContainer(during events) string {
	for _, e := range slices.Backward(during) {
		if e.Reason == pod.Probed && !e.Attempt.Result.Outcome.Passed() {
			return e.Container
		}
	}
	return ""
}

func (o *outageRun) blameLiveness(during events, c *corev1.Container, killed bool) *Result {
	r := o.resultFor(c.Name)
	bad := during.attempts(c.Name, health.Liveness).where(func(a attempt) bool { return !a.passed() })
	if bad.last().errored() {
		r.fail("%s, the liveness probe of container %q errors: %s", o.trial.scenario, c.Name, o.quote(bad.last()))
		r.Computed = "the kubelet discards an error, so the probe detects nothing during the outage"
		return r
	}
	o.trial.livenessFailure = c.Name
	o.trial.timeouts = len(bad.where(attempt.timedOut)) == len(bad)
	kill := *o.plan(c).Forecast().KillAfter
	r.time("killAfter", kill.Min)
	r.Computed = fmt.Sprintf("the kubelet kills the container %s after liveness begins to fail, and every replica with it", text.Span(kill))
	if killed {
		r.fail("%s, the liveness probe restarts container %q: %s", o.trial.scenario, c.Name, o.quote(bad.last()))
	} else {
		r.fail("%s, the liveness probe of container %q keeps failing, so a longer outage restarts it: %s", o.trial.scenario, c.Name, o.quote(bad.last()))
	}
	return r
}

func (o *outageRun) describe(r *Result, c *corev1.Container, during events) string {
	if o.trial.cold {
		if ready := during.last("", pod.Ready); ready != nil && o.recovered && ready.Time.After(o.to) {
			return "the pod was Ready " + text.Seconds(ready.Time.Sub(o.to)) + " after the outage"
		} else if o.recovered {
			return "the pod became Ready during the outage"
		}
		return "the pod did not recover"
	}
	var parts []string
	for _, kind := range periodicKinds(c) {
		made := during.attempts(c.Name, kind)
		bad := made.where(func(a attempt) bool { return !a.passed() })
		if len(bad) == 0 {
			parts = append(parts, fmt.Sprintf("%s passed %s", kind, text.Count(len(made), "time")))
			continue
		}
		failedAfter := max(bad[0].Began.Sub(o.from), 0)
		r.time(kind.String()+"Failed", failedAfter)
		part := fmt.Sprintf("%s failed %d of %s, first after %s", kind, len(bad), text.Count(len(made), "time"), text.Seconds(failedAfter))
		if back := made.streak(attempt.passed); len(back) > 0 && back[0].end().After(o.to) {
			r.time(kind.String()+"Recovery", back[0].end().Sub(o.to))
			part += fmt.Sprintf(" (back %s after the outage)", text.Seconds(back[0].end().Sub(o.to)))
		}
		parts = append(parts, part)
	}
	return text.List(parts)
}
