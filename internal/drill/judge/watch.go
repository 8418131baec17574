package judge

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// watched judges one container's start by what its pod did when it was left alone.
type watched struct {
	subject   *drill.Subject
	records   *record.Set
	container *drill.Container
	result    *drill.Result
}

func (j watched) judge() {
	s, c, r, w := j.subject, j.container, j.result, j.records.Watch
	failedBefore, trouble := r.Outcome == drill.Fail, watchTrouble(s, w)
	if started := w.Pod.Events.First(c.Name, pod.Started); started != nil {
		draw(&r.Timelines[0], c, started.Time, w.Pod)
	}
	j.describe()
	r.Hint(w.Hints[c.Name]...)
	switch {
	case trouble != nil && owns(s, c, trouble.container):
		j.blame(trouble)
	case trouble == nil && !w.Pod.Completed:
		j.ports()
		j.idleTimeout()
	}
	if !failedBefore {
		excuse(r, w.Pod)
	}
	j.zombies()
	j.knative()
	switch p := c.BudgetProbe(); {
	case !r.Open():
	case trouble != nil:
		r.Conclude(drill.Unjudged, drill.OtherContainer, "the watch ended early, because of container %q", trouble.container)
	case w.Pod.Completed:
		r.Conclude(drill.Pass, drill.Completed,
			"container %q starts, and completes its work after %s", c.Name, text.Seconds(w.Pod.Until.Sub(w.Pod.Began)))
	case s.Env.Cluster:
		r.Conclude(drill.Pass, drill.StaysReady, "container %q turns Ready in %s, and stays so", c.Name,
			ofReplicas(j.records.Install.Replicas.Wanted))
	case p == nil:
		r.Conclude(drill.Pass, drill.StaysReady, "container %q starts and stays Ready, and has no probe that could kill it",
			c.Name)
	default:
		r.Conclude(drill.Pass, drill.StaysReady, "container %q starts in %s, within its budget of %s, and stays Ready",
			c.Name, text.Seconds(j.records.Starts.Slowest(p.ID)), text.Seconds(c.Forecast.StartBudget.Min))
	}
}

// A trouble is the first thing that went wrong in a watch.
type trouble struct {
	container               string
	reason                  drill.Reason
	message, computed, hint string
}

// watchTrouble returns nil if nothing went wrong.
func watchTrouble(s *drill.Subject, w *record.Watch) *trouble {
	if !w.Failed() {
		return nil
	}
	bad, length := w.Pod.Attempts.Where(record.Attempt.NotPassed), text.Seconds(w.Pod.Until.Sub(w.Pod.Began))
	if end := w.Pod.Events.End(); end != nil {
		t := &trouble{container: end.Container, reason: endReason(end), message: end.String(), hint: endHint(s, w.Pod, end)}
		if end.Reason == pod.Killing {
			last := bad.Of(drill.ProbeID{Container: end.Container, Kind: end.Cause}).Last()
			t.message = strings.TrimSuffix(t.message+": "+last.Message, ": ")
		}
		return t
	}
	if id := w.Failing; id != nil {
		streak := w.Pod.Attempts.Of(*id).Streak(record.Attempt.NotPassed)
		return &trouble{
			container: id.Container, reason: drill.ProbeKeepsFailing,
			message: fmt.Sprintf("%s passed at first, and then failed %d times in a row: %s", id, len(streak),
				streak.Last().Message),
			computed: fmt.Sprintf("the kubelet acts on %d failures in a row", s.Probe(*id).Check.FailureThreshold),
		}
	}
	last := bad.Where(func(a record.Attempt) bool { return a.Probe.Kind != health.Liveness }).Last()
	t := &trouble{container: last.Probe.Container, reason: drill.ProbeNeverPasses}
	switch {
	case t.container == "" && !w.ReadyAt.IsZero(): // the kubelet has dropped the events
		t.container, t.reason = s.Server().Name, drill.TurnedUnready
		t.message = "the pod turned unready " + text.Seconds(w.Unready().Time.Sub(w.ReadyAt)) + " after it was Ready"
	case t.container == "":
		t.container, t.message = s.Server().Name, "the pod was not Ready after "+length+" under its own probes"
	case w.ReadyAt.IsZero():
		t.message = fmt.Sprintf("at its own period, %s did not pass in %s: %s", last.Probe, length, last.Message)
	default:
		t.reason, t.message = drill.TurnedUnready, fmt.Sprintf("container %q turned unready %s after the pod was Ready: %s",
			t.container, text.Seconds(w.Unready().Time.Sub(w.ReadyAt)), last.Message)
	}
	return t
}

func (j watched) blame(t *trouble) {
	s, c, r, w := j.subject, j.container, j.result, j.records.Watch
	r.Fail(t.reason, "%s", t.message)
	r.Hint(t.hint, skipHint(s, c, t.container))
	if r.Output = w.Pod.Containers[t.container].Output; t.computed != "" {
		r.Computed = t.computed
	}
	for _, port := range s.Traffic.Ports {
		if requests := w.Pod.Requests.To(port.Number); len(requests) > 0 && requests[0].Outcome == traffic.Refused {
			r.Hintf("the pod was Ready before its Service's port %d opened", port.Number)
		}
	}
	for _, p := range c.PeriodicProbes() {
		slow := confirmSlow(s, j.records, p)
		if slow != nil && slow.queues {
			r.Hints = []string{queueHint} // in place of the guesses about a timeout
		}
		if slow != nil && !s.Options.Selects(drill.Latency) { // else that drill has the fix
			slow.advise(r)
		}
	}
}

// describe states the evidence, and tells of failures that had no effect.
func (j watched) describe() {
	s, r, w := j.subject, j.result, j.records.Watch
	if w.ReadyAt.IsZero() {
		return
	}
	var counts []string
	for _, p := range j.container.PeriodicProbes() {
		made := w.Pod.Attempts.Of(p.ID)
		if !s.Env.Attempts {
			if len(made) > 0 && !w.Failed() {
				r.Hintf("the kubelet reported %s, though too few in a row to have an effect: %s",
					text.Count(len(made), "failed "+p.ID.Kind.String()+" attempt"), made[0].Message)
			}
			continue
		}
		count := text.Count(len(made), p.ID.Kind.String()+" attempt")
		bad := made.Since(w.ReadyAt).Where(func(a record.Attempt) bool { return !a.Passed() && !a.TimedOut() })
		if len(bad) > 0 && !w.Failed() {
			r.Hintf("%d of %s did not pass, though too few in a row to have an effect: %s", len(bad), count, bad[0].Message)
		}
		if p.Rare {
			count += " after a quiet gap, since its period is " + text.Seconds(p.Check.Period)
		}
		counts = append(counts, count)
	}
	length := w.Pod.Until.Sub(w.ReadyAt)
	r.Time("watched", length)
	if r.Measure("watched for %s after Ready", text.Seconds(length.Round(time.Second/10))); len(counts) > 0 {
		r.Measured += " (" + text.List(counts) + ")"
	}
	if r.Measured += ", " + s.Under(); s.Traffic.Active() {
		r.Measurements["requests"] = float64(w.Pod.Requests.Count())
	}
}

// ports fails the start if the Ready pod does not serve a port of its Services.
func (j watched) ports() {
	s, r, w := j.subject, j.result, j.records.Watch
	// The rollout drill judges requests that are lost only at first.
	lately := w.Pod.Until.Add(-w.Pod.Until.Sub(w.ReadyAt) / 2)
	for _, port := range s.Traffic.Ports {
		requests := w.Pod.Requests.To(port.Number)
		failed := requests.Where(func(q traffic.Record) bool { return q.Failed() && !q.GotAnswer() })
		answers := requests.Where(traffic.Record.GotAnswer)
		ipv6Only := slices.IndexFunc(port.Services, isIPv6Only)
		switch {
		case !owns(s, j.container, s.OwnerOf(port.Number).Name):
		case w.Pod.Dead(port.Number) && !s.Traffic.Needs(port, w.Pod.Dead):
			r.Measure("port %d gets no answer, but no route leads to it", port.Number)
		case len(failed) > 0 && (len(answers) == 0 || (answers.LastEnd().Before(lately) && failed.LastEnd().After(lately))):
			r.Fail(drill.PortUnserved, "the pod is Ready, but requests to port %d get no answer: %s", port.Number,
				failed.Where(func(q traffic.Record) bool { return q.End().After(answers.LastEnd()) }).Endings())
			r.Hint(deadPortHint(port, failed, w.Listeners))
		case ipv6Only >= 0 && onlyIPv4(listenersOn(port.Number, w.Listeners)):
			r.Fail(drill.PortUnserved, "Service %q is IPv6 only, and the app listens on port %d with IPv4 only",
				port.Services[ipv6Only].Name, port.Number)
			r.Hint("listen on [::], which takes both families; in such a cluster the kubelet's probes use IPv6 too")
		case len(answers) > 0 && len(failed.Since(answers[0].End())) > 0:
			r.Hintf("of %s to port %d, some were lost while the pod was Ready: %s",
				text.Count(requests.Count(), "request"), port.Number, failed.Endings())
		}
	}
}

// idleTimeout tells of an app that closes idle connections sooner than a proxy before it would.
func (j watched) idleTimeout() {
	// That is the default of ingress-nginx and of AWS's load balancers. An app that closes at once keeps no connection.
	const proxyTimeout, atOnce = time.Minute, time.Second
	for _, idle := range j.records.Watch.Pod.Idle {
		if after := idle.Closed.Sub(idle.From); after >= atOnce && after < proxyTimeout &&
			owns(j.subject, j.container, j.subject.OwnerOf(idle.Port).Name) {
			j.result.Hintf("the app closes an idle connection on port %d after %s, and an ingress usually keeps one for 60 s; "+
				"a request that meets such a close gets a 502, so raise the app's keep-alive timeout above the ingress's",
				idle.Port, text.Seconds(after.Round(time.Second)))
		}
	}
}

func deadPortHint(port traffic.Port, failed traffic.Records, listeners []netip.AddrPort) string {
	const wayOut = "; --request none turns traffic off"
	if len(failed.With(traffic.Refused)) < len(failed) {
		return fmt.Sprintf("no probe notices that; point the readiness probe at port %d, where the clients go",
			port.Number) + wayOut
	}
	var others []string
	for _, l := range listeners {
		if int(l.Port()) == port.Number && l.Addr().IsLoopback() {
			return fmt.Sprintf("the app listens on port %d on loopback only; make it listen on 0.0.0.0", port.Number) + wayOut
		}
		others = append(others, fmt.Sprint(l.Port()))
	}
	hint := fmt.Sprintf("nothing listens on port %d", port.Number)
	if listeners == nil {
		hint += " at the pod's address"
	}
	if slices.Sort(others); len(others) > 0 {
		hint += ", and the app listens on " + text.List(slices.Compact(others))
	}
	if port.Services != nil {
		hint += fmt.Sprintf("; correct the targetPort of Service %q, or remove that port from it", port.Services[0].Name)
	}
	return hint + wayOut
}

func isIPv6Only(service *corev1.Service) bool {
	policy := service.Spec.IPFamilyPolicy
	return slices.Equal(service.Spec.IPFamilies, []corev1.IPFamily{corev1.IPv6Protocol}) &&
		(policy == nil || *policy == corev1.IPFamilyPolicySingleStack)
}

func onlyIPv4(listeners []netip.AddrPort) bool {
	return len(listeners) > 0 && !slices.ContainsFunc(listeners, func(l netip.AddrPort) bool { return l.Addr().Is6() })
}

func listenersOn(port int, listeners []netip.AddrPort) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(listeners), func(l netip.AddrPort) bool { return int(l.Port()) != port })
}

// zombies finds in a minute what would take a cluster hours to show.
func (j watched) zombies() {
	c, w, made := j.container, j.records.Watch, 0
	for _, p := range c.PeriodicProbes() {
		if p.IsExec() {
			made += len(w.Pod.Attempts.Of(p.ID).Since(w.ReadyAt))
		}
	}
	// One zombie may be a child that is about to be reaped.
	if grown := w.Zombies[c.Name]; grown >= 2 && grown >= made/4 {
		j.result.Measurements["zombies"] = float64(grown)
		j.result.Fail(drill.Zombies, "the exec probes of container %q leave zombies behind: %d in %s",
			c.Name, grown, text.Count(made, "attempt"))
		j.result.Hint("the command starts a process and does not wait for it, and PID 1 does not reap orphans, " +
			"so the pod runs out of PIDs in the end; " +
			"make the command wait for its children, or run the app under an init such as tini")
	}
}

// knative holds the container to Knative's queue-proxy, which does not run here, and
// can keep a pod unready that the kubelet's rules find Ready.
func (j watched) knative() {
	s, c, r, w := j.subject, j.container, j.result, j.records.Watch
	readiness := c.Probe(health.Readiness)
	if !s.Spec.Workload.Knative() || readiness == nil || w.Failed() {
		return
	}
	// applyReadinessProbeDefaults adds a check of this port to an exec probe.
	port := knativeServingPort(&s.Spec.Pod.Spec, c.Spec)
	if readiness.IsExec() && port != 0 && w.Listeners != nil && len(listenersOn(port, w.Listeners)) == 0 {
		r.Fail(drill.KnativeNotReady,
			"on Knative the pod is never Ready, because the serving port %d of container %q does not open", port, c.Name)
		r.Hint("beside an exec probe, Knative's proxy connects to the port in PORT; make the app listen on it")
	}
	if w.TooSlowForKnative[c.Name] {
		slowest := w.Pod.Attempts.Of(readiness.ID).Where(record.Attempt.Passed).Slowest()
		r.Fail(drill.KnativeNotReady,
			"on Knative the pod is never Ready: %s takes up to %s, and without periodSeconds Knative allows it %s",
			readiness.ID, text.Seconds(slowest), text.Seconds(quirk.QueueProxyTimeout))
		suggestion := fix.LongerTimeout(health.Readiness, quirk.QueueProxyTimeout, slowest)
		suggestion.Summary = fmt.Sprintf("set readinessProbe.timeoutSeconds to %d, and periodSeconds to 1",
			suggestion.Changes[0].To)
		suggestion.Changes = append(suggestion.Changes, fix.Change{Probe: health.Readiness, Field: fix.Period, To: 1})
		r.Suggest(suggestion)
	}
}

// knativeServingPort returns 0 for a sidecar, and on Cloud Run, which has no queue-proxy.
func knativeServingPort(pod *corev1.PodSpec, c *corev1.Container) int {
	const defaultPort = 8080
	switch {
	case !slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == "K_REVISION" }):
	case len(c.Ports) > 0:
		return int(c.Ports[0].ContainerPort)
	case len(pod.Containers) == 1:
		return defaultPort
	}
	return 0
}
