//go:build unix

package drill

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// An inspection is what a look at the pod shows at the end of the watch: faults
// that would take a cluster hours to show, or that this network cannot.
type inspection struct {
	listeners []netip.AddrPort
	// These are by container.
	zombiesBefore, zombiesAfter map[string]int
	hints                       map[string][]string
	refusals                    map[string]*attempt
}

func (w *watch) inspect(ctx context.Context) {
	r := w.run
	w.hints, w.refusals = map[string][]string{}, map[string]*attempt{}
	if r.traffic.Active() {
		w.listeners, _ = r.sandbox.Listeners(ctx) // where they cannot be seen, they are not judged
	}
	w.countZombies(ctx, &w.zombiesAfter)
	for _, c := range r.containers {
		for _, kind := range kindsOf(c.spec) {
			made := w.seen.attempts(c.spec.Name, kind)
			if kind == health.Startup {
				made = r.starts[0].probe(c.spec, kind).attempts
			}
			// For an attempt that passed, this gives the warnings of sonde run.
			w.hints[c.spec.Name] = append(w.hints[c.spec.Name], c.diagnoseAttempt(ctx, made.last()).Hint)
		}
		w.hints[c.spec.Name] = append(w.hints[c.spec.Name], c.rateLimitHint(ctx))
		w.refusals[c.spec.Name] = w.queueProxyRefusal(ctx, c)
	}
}

func (w *watch) execAttempts(c *corev1.Container) (n int) {
	for _, kind := range periodicKinds(c) {
		if manifest.ProbeOf(c, kind).Exec != nil {
			n += len(w.seen.attempts(c.Name, kind).begunSince(w.readyAt))
		}
	}
	return n
}

func (w *watch) countZombies(ctx context.Context, counts *map[string]int) {
	*counts = map[string]int{}
	inspector, ok := w.run.sandbox.Sandbox.(node.Inspector)
	for _, c := range w.run.containers {
		runsCommands := slices.ContainsFunc(periodicKinds(c.spec), func(kind health.Kind) bool { return manifest.ProbeOf(c.spec, kind).Exec != nil })
		if ok && runsCommands && c.isRunning() {
			if zombies, err := inspector.Zombies(ctx, c.spec.Name); err == nil {
				(*counts)[c.spec.Name] = len(zombies)
			}
		}
	}
}

// rateLimitHint repeats each HTTP probe once, to read the headers of its answer.
func (c *containerRun) rateLimitHint(ctx context.Context) string {
	if !c.run.Diagnose || !c.isRunning() {
		return ""
	}
	var limit traffic.RateLimit
	var perHour float64
	for _, kind := range periodicKinds(c.spec) {
		if get, ok := c.checks.Get(kind).Prober.(*probe.HTTP); ok && get.Scheme == probe.Plain {
			if announced, ok := traffic.RateLimitOf(headersOf(ctx, get)); ok {
				limit, perHour = announced, perHour+c.run.plan(c.spec).Forecast().AttemptsPerHour[kind]
			}
		}
	}
	// A limit that has been refilled meanwhile is for a short time, such as a second.
	if made := float64(time.Since(c.run.began)) / float64(time.Hour) * perHour; perHour <= float64(limit.Limit) || float64(limit.Limit-limit.Remaining) < made/2 {
		return ""
	}
	return fmt.Sprintf("the answers to the probes announce a rate limit of %d requests, and the probes make %.0f attempts an hour; "+
		"unless that limit is renewed within %s, they use it up and get 429, so exempt the health paths from it",
		limit.Limit, perHour, text.Duration(time.Duration(float64(limit.Limit)/perHour*float64(time.Hour)).Round(time.Second)))
}

func headersOf(ctx context.Context, get *probe.HTTP) http.Header {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, get.URL().String(), nil)
	if err != nil {
		return nil
	}
	request.Header = http.Header{"User-Agent": {probe.UserAgent}}
	maps.Copy(request.Header, get.Header)
	request.Host = get.Header.Get("Host")
	response, err := (&http.Transport{DialContext: get.Dial.DialContext, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	return response.Header
}

func (s *session) judgeInspection(r *Result, c *corev1.Container, w *watch) {
	for _, hint := range w.hints[c.Name] {
		r.hint(hint)
	}
	s.judgeQueueProxyRefusal(r, c, w)
	before, counted := w.zombiesBefore[c.Name]
	grown, made := w.zombiesAfter[c.Name]-before, w.execAttempts(c)
	// One zombie may be a child that is about to be reaped.
	if counted && grown >= 2 && grown >= made/4 {
		r.Measurements["zombies"] = float64(grown)
		r.addFailure("the exec probes of container %q leave zombies behind: %d in %s", c.Name, grown, text.Count(made, "attempt"))
		r.hint("the command starts a process and does not wait for it, and PID 1 does not reap orphans, so the pod runs out of PIDs in the end; " +
			"make the command wait for its children, or run the app under an init such as tini")
	}
}

// judgePorts fails the start if the Ready pod does not serve a port of its Services.
func (s *session) judgePorts(w *watch) {
	for _, undeclared := range s.traffic.Undeclared {
		r := s.applying[Start][0]
		r.addFailure("%s, so it has no endpoints", undeclared)
		r.hint("give a container's port that name, or put the number in targetPort")
	}
	for _, port := range s.traffic.Ports {
		r, requests := s.startResultFor(s.ownerOf(port.Number).Name), w.requests.To(port.Number)
		failed := requests.Where(func(r traffic.Record) bool { return r.Failed() && !isAnswer(r) })
		answers := requests.Where(isAnswer)
		// The rollout drill judges requests that are lost only at first.
		lately := w.until.Add(-w.until.Sub(w.readyAt) / 2)
		switch {
		case len(failed) > 0 && (len(answers) == 0 || (answers[len(answers)-1].End().Before(lately) && failed[len(failed)-1].End().After(lately))):
			r.addFailure("the pod is Ready, but requests to port %d get no answer: %s", port.Number, failed.Since(lastAnswer(answers)).Failures())
			r.hint(s.deadPortHint(port, failed, w.listeners))
		case s.onlyIPv4ForIPv6Service(port, w.listeners):
			r.addFailure("Service %q is IPv6 only, and the app listens on port %d with IPv4 only", port.Service.Name, port.Number)
			r.hint("listen on [::], which takes both families; in such a cluster the kubelet's probes use IPv6 too")
		case len(answers) > 0 && len(failed.Since(answers[0].End())) > 0:
			r.hint(fmt.Sprintf("of %s to port %d, some were lost while the pod was Ready: %s", text.Count(len(requests), "request"), port.Number, failed.Failures()))
		}
	}
}

func lastAnswer(answers traffic.Records) time.Time {
	if len(answers) == 0 {
		return time.Time{}
	}
	return answers[len(answers)-1].Began
}

func (s *session) deadPortHint(port traffic.Port, failed traffic.Records, listeners []netip.AddrPort) string {
	const wayOut = "; --request none turns traffic off"
	if len(failed.With(traffic.Refused)) < len(failed) {
		return fmt.Sprintf("no probe notices that; point the readiness probe at port %d, where the clients go", port.Number) + wayOut
	}
	var others []string
	for _, l := range listeners {
		if int(l.Port()) == port.Number && l.Addr().IsLoopback() {
			return fmt.Sprintf("the app listens on port %d on loopback only; make it listen on 0.0.0.0", port.Number) + wayOut
		}
		others = append(others, fmt.Sprint(l.Port()))
	}
	slices.Sort(others)
	hint := fmt.Sprintf("nothing listens on port %d", port.Number)
	if len(others) > 0 {
		hint += ", and the app listens on " + text.List(slices.Compact(others))
	}
	if port.Service != nil {
		hint += fmt.Sprintf("; correct the targetPort of Service %q, or remove that port from it", port.Service.Name)
	}
	return hint + wayOut
}

func (s *session) onlyIPv4ForIPv6Service(port traffic.Port, listeners []netip.AddrPort) bool {
	if port.Service == nil || !slices.Equal(port.Service.Spec.IPFamilies, []corev1.IPFamily{corev1.IPv6Protocol}) {
		return false
	}
	if policy := port.Service.Spec.IPFamilyPolicy; policy != nil && *policy != corev1.IPFamilyPolicySingleStack {
		return false
	}
	on := slices.DeleteFunc(slices.Clone(listeners), func(l netip.AddrPort) bool { return int(l.Port()) != port.Number })
	return len(on) > 0 && !slices.ContainsFunc(on, func(l netip.AddrPort) bool { return l.Addr().Is6() })
}
