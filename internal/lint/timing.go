package lint

import (
	"fmt"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

const (
	// longWait is how long a healthy pod may wait for Ready without a warning.
	longWait = time.Minute
	// longGrace is the grace period from which a hung container's restart is slow.
	longGrace = 2 * time.Minute
	// countedDelay is the initial delay from which its author is counting on it.
	countedDelay = 30 * time.Second
)

func (c *container) checkTimings() {
	for _, s := range c.probes {
		if c.pod.rejected(s.at) {
			return
		}
	}
	startup, liveness, readiness := c.probes[health.Startup], c.probes[health.Liveness], c.probes[health.Readiness]
	if readiness != nil && c.pod.Knative() {
		readiness.flag(knativeReadiness, readiness.at, "is run by Knative's proxy, on a faster schedule of its own, so the kubelet's timings do not apply to it",
			"judge it by what it checks, and not by its period")
		readiness = nil
	}
	for _, s := range []*subject{startup, liveness, readiness} {
		if s != nil && s.TimeoutSeconds == 1 {
			s.noteShortTimeout()
		}
	}
	if !c.pod.Knative() {
		c.checkFirstReady(startup, readiness)
	}
	if liveness == nil {
		return
	}
	c.checkStart(startup, liveness)
	c.checkRecovery(liveness)
	if readiness != nil && sameHandler(liveness, readiness) {
		c.checkSharedEndpoint(liveness, readiness)
	}
}

func (s *subject) noteShortTimeout() {
	message := "times out after 1 s, which a busy node or a CPU limit can exceed"
	if s.Exec != nil {
		message = "times out after 1 s, and that includes starting its command"
	}
	if s.kind == health.Liveness {
		message += "; a stall of " + text.Duration(s.container.forecast.KillAfter.Min+time.Second) + " can kill the container"
	}
	s.flag(shortTimeout, s.at.Key("timeoutSeconds"), message, "sonde test measures it under load, and suggests a timeout")
}

func (c *container) checkFirstReady(startup, readiness *subject) {
	if c.forecast.ReadyAfter == nil || c.forecast.ReadyAfter.Max <= longWait {
		return
	}
	slow := readiness
	if slow == nil || (startup != nil && startup.PeriodSeconds > slow.PeriodSeconds) {
		slow = startup
	}
	message := fmt.Sprintf("runs every %d s", slow.PeriodSeconds)
	if slow.SuccessThreshold > 1 {
		message += fmt.Sprintf(" and must pass %d times", slow.SuccessThreshold)
	}
	slow.flag(slowReady, slow.at.Key("periodSeconds"),
		fmt.Sprintf("%s, so a healthy pod can stay unready for %s, at each step of a rollout", message, text.Duration(c.forecast.ReadyAfter.Max)),
		"shorten periodSeconds, and raise failureThreshold to stay as patient")
}

func (c *container) checkStart(startup, liveness *subject) {
	budget := *c.forecast.StartBudget
	if startup == nil {
		message := fmt.Sprintf("kills a slow start after %s, so only %s is guaranteed", text.Span(budget), text.Duration(budget.Min))
		if cpu := c.Resources.Limits.Cpu(); !cpu.IsZero() {
			message += fmt.Sprintf(", under a CPU limit of %s", cpu)
		}
		liveness.flag(noStartupProbe, liveness.at, message, "sonde test measures the start, and suggests a startupProbe if one is needed")
		return
	}
	delay := c.plan.Checks.Liveness.InitialDelay
	if delay == 0 || delay > budget.Max {
		return
	}
	// A short delay is a leftover, and one that only a slow start uses up is a risk.
	severity, verb := Note, "can use"
	if delay <= c.plan.Checks.Startup.InitialDelay {
		if verb = "always uses"; delay >= countedDelay {
			severity = spentDelay.Severity
		}
	}
	c.pod.record(Finding{
		Rule: spentDelay, Severity: severity, Field: liveness.at.Key("initialDelaySeconds"),
		Message: fmt.Sprintf("the liveness probe's delay of %s counts from container start, not from when the startup probe passes, which %s it up",
			text.Seconds(delay), verb),
		Hint: "remove the delay, and let the startup probe pass only when liveness would",
	})
}

func (c *container) checkRecovery(liveness *subject) {
	if c.forecast.RestartAfter == nil || liveness.TerminationGracePeriodSeconds != nil || c.plan.Grace < longGrace {
		return
	}
	liveness.flag(slowRecovery, liveness.at,
		fmt.Sprintf("kills with the pod's grace period of %s, so a hung container can take %s to restart",
			text.Duration(c.plan.Grace), text.Duration(c.forecast.RestartAfter.Max)),
		"set terminationGracePeriodSeconds on the probe: it applies to these kills alone, and rollouts keep the long one")
}

func (c *container) checkSharedEndpoint(liveness, readiness *subject) {
	kill, unready := *c.forecast.KillAfter, *c.forecast.UnreadyAfter
	// Compare like with like: attempts that fail at once, or attempts that time out.
	if kill.Min-unready.Min < c.plan.Checks.Readiness.Period || kill.Max <= unready.Max {
		hint := fmt.Sprintf("raise its failureThreshold to %d or more", unready.Max/c.plan.Checks.Liveness.Period+2)
		if kill.Max < unready.Min {
			hint = "make readiness fail sooner than liveness, with a lower failureThreshold or period"
		}
		liveness.flag(killBeforeUnready, liveness.at,
			fmt.Sprintf("has the readiness probe's handler and kills after %s, while traffic stops after %s: a container gets no time out of traffic to recover before it is killed",
				text.Span(kill), text.Span(unready)),
			hint+", or give liveness an endpoint that checks less")
	} else {
		liveness.flag(sharedEndpoint, liveness.at, "has the readiness probe's handler, so whatever keeps the pod unready for long also restarts it",
			"keep checks of dependencies out of this endpoint")
	}
	if budget, delay := *c.forecast.StartBudget, c.plan.Checks.Readiness.InitialDelay; c.StartupProbe == nil && budget.Max <= delay {
		readiness.flag(killBeforeReady, readiness.at.Key("initialDelaySeconds"),
			fmt.Sprintf("gives the app %s to start, but the liveness probe, on the same handler, kills it after %s", text.Duration(delay), text.Span(budget)),
			"add a startupProbe that covers the start")
	}
}

// sameHandler sees through a port's name.
func sameHandler(a, b *subject) bool {
	return reflect.DeepEqual(a.numbered(), b.numbered())
}

func (s *subject) numbered() *corev1.ProbeHandler {
	h := s.ProbeHandler.DeepCopy()
	resolve := func(port *intstr.IntOrString) {
		if number, err := manifest.ResolvePort(s.container.Container, *port); err == nil {
			*port = intstr.FromInt(number)
		}
	}
	if h.HTTPGet != nil {
		resolve(&h.HTTPGet.Port)
	}
	if h.TCPSocket != nil {
		resolve(&h.TCPSocket.Port)
	}
	return h
}
