package lint

import (
	"cmp"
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
	// longWait and veryLongWait are how long a healthy pod may wait for Ready without a
	// note, and without a warning. People choose such a period for a costly check.
	longWait, veryLongWait = time.Minute, 2 * time.Minute
	// longGrace and veryLongGrace are the grace periods from which the restart of a
	// hung container gets a note and a warning.
	longGrace, veryLongGrace = 2 * time.Minute, 15 * time.Minute
	// longDelay is the initial delay from which the app probably needs it.
	longDelay = 30 * time.Second
	// neverUnready is the time from which a readiness probe is meant only for the start.
	neverUnready = 5 * time.Minute
	// defaultProgressDeadline is the API server's default for a Deployment, in seconds.
	defaultProgressDeadline = 600
)

func (c *container) checkTimings() {
	for _, h := range c.probes {
		if c.pod.rejected(h.at) {
			return
		}
	}
	startup, liveness, readiness := c.probes[health.Startup], c.probes[health.Liveness], c.probes[health.Readiness]
	if readiness != nil && c.pod.Knative() {
		readiness.report(knativeReadiness, readiness.at, "is run by Knative's proxy, on a faster schedule of its own, so the kubelet's timings do not apply to it",
			"judge it by what it checks, and not by its period")
		readiness = nil
	}
	for _, h := range []*handler{startup, liveness, readiness} {
		if h != nil && h.settings.TimeoutSeconds == 1 {
			h.noteShortTimeout()
		}
	}
	if !c.pod.Knative() {
		c.checkFirstReady(startup, readiness)
		c.checkProgressDeadline(startup, liveness, readiness)
	}
	if liveness == nil {
		return
	}
	c.checkStart(startup, liveness)
	c.checkRecovery(liveness)
	if liveness.settings.FailureThreshold == 1 {
		liveness.report(singleFailure, liveness.at.Key("failureThreshold"), "kills the container on its first failure, so one slow answer restarts it",
			"raise failureThreshold to 3, and shorten periodSeconds if the kill must stay as quick")
	}
	if readiness != nil && sameHandler(liveness, readiness) {
		c.checkSharedEndpoint(liveness, readiness)
	}
}

func (h *handler) noteShortTimeout() {
	message := "times out after 1 s, which a busy node or a CPU limit can exceed"
	if h.Exec != nil {
		message = "times out after 1 s, and that includes starting its command"
	}
	if h.kind == health.Liveness {
		message += "; a stall of " + text.Duration(h.container.forecast.KillAfter.Min+time.Second) + " can kill the container"
	}
	h.report(shortTimeout, h.at.Key("timeoutSeconds"), message, "sonde test measures it under load, and suggests a timeout")
}

func (c *container) checkFirstReady(startup, readiness *handler) {
	if c.forecast.ReadyAfter == nil || c.forecast.ReadyAfter.Max <= longWait {
		return
	}
	slow := readiness
	if slow == nil || (startup != nil && startup.settings.PeriodSeconds > slow.settings.PeriodSeconds) {
		slow = startup
	}
	message := fmt.Sprintf("runs every %d s", slow.settings.PeriodSeconds)
	if slow.settings.SuccessThreshold > 1 {
		message += fmt.Sprintf(" and must pass %d times", slow.settings.SuccessThreshold)
	}
	f := slow.report(slowReady, slow.at.Key("periodSeconds"),
		fmt.Sprintf("%s, so a healthy pod can stay unready for %s, at each step of a rollout", message, text.Duration(c.forecast.ReadyAfter.Max)),
		"shorten periodSeconds, and raise failureThreshold so that the probe tolerates failures for as long")
	if c.forecast.ReadyAfter.Max <= veryLongWait {
		f.Severity = Note
	}
}

// checkProgressDeadline compares the time to Ready with how long a Deployment waits for a new pod.
func (c *container) checkProgressDeadline(startup, liveness, readiness *handler) {
	if c.pod.Kind != "Deployment" {
		return
	}
	deadline := time.Duration(*cmp.Or(c.pod.Controller.ProgressDeadlineSeconds, new(int32(defaultProgressDeadline)))) * time.Second
	const effect = "the rollout is then reported as failed (ProgressDeadlineExceeded)"
	for _, h := range []*handler{startup, readiness} {
		if h != nil && c.plan.Checks.Get(h.kind).InitialDelay > deadline {
			h.report(progressDeadline, h.at.Key("initialDelaySeconds"),
				fmt.Sprintf("first runs after %s, and the Deployment waits only %s for a new pod; %s", text.Duration(c.plan.Checks.Get(h.kind).InitialDelay), text.Duration(deadline), effect),
				"shorten the delay, or raise progressDeadlineSeconds")
			return
		}
	}
	if h := cmp.Or(startup, liveness); h != nil && c.forecast.StartBudget.Min > deadline {
		h.report(progressDeadline, h.at,
			fmt.Sprintf("allows a start of %s, and the Deployment waits only %s for a new pod; if a start takes longer, %s", text.Duration(c.forecast.StartBudget.Min), text.Duration(deadline), effect),
			"if the app can need that long, raise progressDeadlineSeconds").Severity = Note
	}
}

func (c *container) checkStart(startup, liveness *handler) {
	budget := *c.forecast.StartBudget
	if startup == nil {
		message := fmt.Sprintf("kills a slow start after %s, so only %s is guaranteed", text.Span(budget), text.Duration(budget.Min))
		if cpu := c.Resources.Limits.Cpu(); !cpu.IsZero() {
			message += fmt.Sprintf(", under a CPU limit of %s", cpu)
		}
		liveness.report(noStartupProbe, liveness.at, message, "sonde test measures the start, and suggests a startupProbe if one is needed")
		return
	}
	delay := c.plan.Checks.Liveness.InitialDelay
	if delay == 0 || delay > budget.Max {
		return
	}
	verb := "can use"
	if delay <= c.plan.Checks.Startup.InitialDelay {
		verb = "always uses"
	}
	f := liveness.report(spentDelay, liveness.at.Key("initialDelaySeconds"),
		fmt.Sprintf("has a delay of %s, which counts from container start and not from when the startup probe passes; the startup probe %s it up", text.Seconds(delay), verb),
		"remove the delay, and let the startup probe pass only when liveness would")
	// The delay matters only if it is long, and if liveness can still fail after the startup probe has passed.
	implied := sameHandler(startup, liveness) || (liveness.TCPSocket != nil && liveness.Port(c.Container) == startup.Port(c.Container))
	if delay < longDelay || delay > c.plan.Checks.Startup.InitialDelay || implied {
		f.Severity = Note
	}
}

func (c *container) checkRecovery(liveness *handler) {
	if c.forecast.RestartAfter == nil || liveness.settings.TerminationGracePeriodSeconds != nil || c.plan.Grace < longGrace {
		return
	}
	f := liveness.report(slowRecovery, liveness.at,
		fmt.Sprintf("kills with the pod's grace period of %s, so a hung container can take %s to restart",
			text.Duration(c.plan.Grace), text.Duration(c.forecast.RestartAfter.Max)),
		"set terminationGracePeriodSeconds on the probe: it applies to these kills alone, and rollouts keep the long one")
	if c.plan.Grace < veryLongGrace {
		f.Severity = Note
	}
}

func (c *container) checkSharedEndpoint(liveness, readiness *handler) {
	kill, unready := *c.forecast.KillAfter, *c.forecast.UnreadyAfter
	// Min is for attempts that fail at once, and Max for attempts that time out.
	if kill.Min-unready.Min < c.plan.Checks.Readiness.Period || kill.Max <= unready.Max {
		hint := fmt.Sprintf("raise its failureThreshold to %d or more", unready.Max/c.plan.Checks.Liveness.Period+2)
		if kill.Max < unready.Min {
			hint = "make readiness fail sooner than liveness, with a lower failureThreshold or period"
		}
		f := liveness.report(killBeforeUnready, liveness.at,
			fmt.Sprintf("has the readiness probe's handler and kills after %s, while traffic stops after %s: a container gets no time out of traffic to recover before it is killed",
				text.Span(kill), text.Span(unready)),
			hint+", or give liveness an endpoint that checks less")
		// Equal settings are very common, and so is a tie that only the timeouts break.
		// Without another pod the traffic has nowhere to go.
		if kill.Min >= unready.Min || kill.Max >= unready.Max || c.pod.single() || unready.Min >= neverUnready {
			f.Severity = Note
		}
	} else {
		liveness.report(sharedEndpoint, liveness.at, "has the readiness probe's handler, so whatever keeps the pod unready for long also restarts it",
			"keep checks of dependencies out of this endpoint")
	}
	if budget, delay := *c.forecast.StartBudget, c.plan.Checks.Readiness.InitialDelay; c.StartupProbe == nil && budget.Max <= delay {
		readiness.report(killBeforeReady, readiness.at.Key("initialDelaySeconds"),
			fmt.Sprintf("gives the app %s to start, but the liveness probe, on the same handler, kills it after %s", text.Duration(delay), text.Span(budget)),
			"add a startupProbe that covers the start")
	}
}

// sameHandler takes a port's name and its number as equal.
func sameHandler(a, b *handler) bool {
	return reflect.DeepEqual(a.numbered(), b.numbered())
}

func (h *handler) numbered() *corev1.ProbeHandler {
	action := h.DeepCopy()
	resolve := func(port *intstr.IntOrString) {
		if number, err := manifest.ResolvePort(h.container.Container, *port); err == nil {
			*port = intstr.FromInt(number)
		}
	}
	if action.HTTPGet != nil {
		resolve(&action.HTTPGet.Port)
	}
	if action.TCPSocket != nil {
		resolve(&action.TCPSocket.Port)
	}
	return action
}
