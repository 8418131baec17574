package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/manifest"
)

// This file works out what ended a container's instance: a probe, or something else.

const (
	exitSIGKILL = 128 + 9
	exitSIGTERM = 128 + 15
	// killDelay allows for a busy kubelet, which starts probing late and kills late.
	killDelay = 10 * time.Second
)

// ended explains the latest instance that has ended or is being killed, unless
// that was as it should be.
func (c *container) ended(cutoff time.Time) *trouble {
	if kind, kill := c.killInProgress(); kill != nil {
		t := c.killed(kind, c.startedAt(), c.now, kill)
		t.logged = currentInstance
		return t
	}
	end := c.lastEnd()
	if waiting := c.status.State.Waiting; end == nil && waiting != nil && waiting.Reason == "CrashLoopBackOff" {
		return newTrouble(c.pod, Unknown, "it keeps restarting, and its status does not say how it ended",
			"run this again after its next restart")
	}
	if end == nil || c.endedNormally(end) || c.restartedOnPurpose(end) {
		return nil
	}
	over := c.running() && c.status.Ready
	finishedJob := c.status.State.Terminated != nil && c.pod.Status.Phase != corev1.PodRunning && c.pod.Status.Phase != corev1.PodPending && len(c.pod.OwnerReferences) > 0
	if (c.running() || finishedJob) && end.FinishedAt.Time.Before(cutoff) {
		return nil
	}
	t := c.explainEnd(end)
	if t == nil {
		return nil
	}
	t.over, t.logged, t.began = over && c.outlivedLast(), previousInstance, cmp.Or(t.began, end.FinishedAt.Time)
	if c.status.State.Terminated != nil {
		t.logged = currentInstance
	}
	if !end.StartedAt.IsZero() && !end.FinishedAt.IsZero() {
		t.Evidence = slices.Insert(t.Evidence, 0, fmt.Sprintf("its last instance ran for %s, and ended %s ago with exit code %d (%s)",
			age(lifetime(end)), age(c.now.Sub(end.FinishedAt.Time)), end.ExitCode, cmp.Or(end.Reason, "no reason given")))
	}
	return t
}

func lifetime(end *corev1.ContainerStateTerminated) time.Duration {
	return end.FinishedAt.Sub(end.StartedAt.Time)
}

// outlivedLast reports whether the running instance has lasted clearly longer than
// the one before it.
func (c *container) outlivedLast() bool {
	end := c.lastEnd()
	return c.running() && (end == nil || c.runningFor() > min(2*lifetime(end), 10*time.Minute)+killDelay)
}

// endedNormally recognises an init container that has done its work, whatever its
// earlier attempts did, and a sidecar that was stopped with its pod.
func (c *container) endedNormally(end *corev1.ContainerStateTerminated) bool {
	podDone := c.pod.Status.Phase == corev1.PodSucceeded || c.pod.Status.Phase == corev1.PodFailed
	return (c.runsOnce && end.ExitCode == 0) || (c.sidecar && podDone)
}

// byRestartRule is the reason of the last state, with exit code 137, that the kubelet's
// convertToAPIContainerStatuses makes up when a rule restarts all the containers of a pod.
const byRestartRule = "RestartingAllContainers"

// restartedOnPurpose recognises a resize and a change of the image, by the messages of the kubelet's
// computePodActions. A restart that a rule asks for counts if the container is ready again.
func (c *container) restartedOnPurpose(end *corev1.ContainerStateTerminated) bool {
	stopped := lastEvent(c.events, func(e kube.Event) bool {
		return e.Reason == "Killing" && containsAny(e.Message, "resize requires restart", "definition changed") &&
			!e.Last.Before(end.StartedAt.Time) && !e.First.After(end.FinishedAt.Time)
	})
	hasRule := slices.ContainsFunc(c.spec.RestartPolicyRules, func(r corev1.ContainerRestartRule) bool {
		return r.ExitCodes != nil && r.ExitCodes.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn &&
			slices.Contains(r.ExitCodes.Values, end.ExitCode)
	})
	return stopped != nil || (c.status.Ready && (hasRule || end.Reason == byRestartRule))
}

func (c *container) explainEnd(end *corev1.ContainerStateTerminated) *trouble {
	start, finish := end.StartedAt.Time, end.FinishedAt.Time
	switch end.Reason {
	case "OOMKilled":
		return c.outOfMemory()
	case byRestartRule:
		t := newTrouble(c.pod, Unknown, "a restart rule restarts it, with all the containers of its pod"+notProbes,
			"read the log of the container that has restartPolicyRules")
		const loop = 3
		t.young = c.status.RestartCount < loop
		return t
	case "Unknown", "ContainerStatusUnknown":
		return newTrouble(c.pod, Unknown, "the node lost track of it, as when a node or its runtime restarts"+notProbes, "look at the node: kubectl describe node "+c.pod.Spec.NodeName)
	}
	during := func(e kube.Event) bool { return !e.Last.Before(start) && !e.First.After(finish) }
	if hook := lastEvent(c.events, withReason("FailedPostStartHook")); hook != nil && during(*hook) {
		t := newTrouble(c.pod, NotStarted, "its postStart hook fails, so the kubelet kills it"+notProbes, "run the hook's command in the image, and see why it fails")
		t.cite(*hook, c.now)
		return t
	}
	for _, kind := range []health.Kind{health.Liveness, health.Startup} {
		// The kill of the instance before can have the same second as this one's start.
		if kill := c.killEvent(kind); kill != nil && during(*kill) && c.couldKill(kind, end) && (kill.Last.After(start) || c.budget(kind).Min == 0) {
			return c.killed(kind, start, finish, kill)
		}
	}
	if kind, ok := c.inferKiller(end); ok {
		t := c.killed(kind, start, finish, nil)
		t.addCaveat("no event records this kill; it is inferred from the probe's earlier failures, the exit code and the time that the instance ran")
		return t
	}
	return c.exited(end)
}

// killEvent returns the latest event that says that the probe killed the container, or nil.
func (c *container) killEvent(kind health.Kind) *kube.Event {
	if c.probe(kind) == nil {
		return nil
	}
	return lastEvent(c.events, func(e kube.Event) bool {
		return e.Reason == "Killing" && strings.Contains(e.Message, " failed "+kind.String()+" probe")
	})
}

// killInProgress finds the kill of an instance that is still in its grace period.
func (c *container) killInProgress() (health.Kind, *kube.Event) {
	for _, kind := range []health.Kind{health.Liveness, health.Startup} {
		if kill := c.killEvent(kind); kill != nil && c.running() && kill.Last.After(c.startedAt()) {
			return kind, kill
		}
	}
	return 0, nil
}

// quickBudget returns when the probe kills an instance whose attempts all fail at once.
func (c *container) quickBudget(kind health.Kind) health.Range {
	budget := *health.Plan{Checks: health.Checks{Startup: c.check(kind)}}.Forecast().StartBudget
	if kind == health.Liveness && c.spec.StartupProbe != nil { // liveness waits for it
		budget.Max = max(budget.Max, budget.Max+c.budget(health.Startup).Max) // the sum may overflow
	}
	return budget
}

// budget is like quickBudget, but each attempt may use its whole timeout.
func (c *container) budget(kind health.Kind) health.Range {
	budget, check := c.quickBudget(kind), c.check(kind)
	overruns := time.Duration(check.FailureThreshold-1) * max(check.Timeout-check.Period, 0)
	budget.Max = max(budget.Max, budget.Max+overruns+check.Timeout)
	return budget
}

// couldKill reports whether the instance ran for long enough for the probe to kill it.
func (c *container) couldKill(kind health.Kind, end *corev1.ContainerStateTerminated) bool {
	return c.probe(kind) != nil && !c.hasUnknownPort(kind) && lifetime(end) >= c.budget(kind).Min-clockSlack
}

// endedAtBudget reports whether the instance ended when the probe would end one
// that never passes it.
func (c *container) endedAtBudget(kind health.Kind, end *corev1.ContainerStateTerminated) bool {
	return c.couldKill(kind, end) && lifetime(end)-c.stopTime(kind)-killDelay <= c.budget(kind).Max
}

func (c *container) stopTime(kind health.Kind) time.Duration {
	return manifest.Grace(&c.pod.Spec, c.probe(kind)) + health.MinGrace
}

// stoppedBySignal reports whether the exit code is one that a stop signal or
// SIGKILL usually gives.
func stoppedBySignal(end *corev1.ContainerStateTerminated) bool {
	return end.ExitCode == 0 || end.ExitCode == exitSIGKILL || end.ExitCode == exitSIGTERM
}

// inferKiller covers for a missing Killing event. The kubelet drops most events
// after about six restarts, and names no probe when it stops a whole pod.
func (c *container) inferKiller(end *corev1.ContainerStateTerminated) (health.Kind, bool) {
	for _, kind := range []health.Kind{health.Liveness, health.Startup} {
		if !c.couldKill(kind, end) {
			continue
		}
		const habit = 3 // kills that make another likely, whatever the exit code
		if kill := c.killEvent(kind); kill != nil && kill.Count >= habit && (stoppedBySignal(end) || c.endedAtBudget(kind, end)) {
			return kind, true
		}
		from := end.FinishedAt.Add(-c.stopTime(kind) - killDelay)
		if c.eventsDropped() {
			from = time.Time{}
		}
		failed := attempts(c.failures(kind, from, end.FinishedAt.Time), func(r record) bool { return !r.errored })
		if stoppedBySignal(end) && failed >= c.check(kind).FailureThreshold {
			return kind, true
		}
	}
	return 0, false
}

// killed describes a kill by a probe. The event may be nil, or of a later instance.
func (c *container) killed(kind health.Kind, start, finish time.Time, kill *kube.Event) *trouble {
	p := &failingProbe{failure: failure{kind: kind}, effect: kills, lasted: finish.Sub(start)}
	t := &trouble{container: c, probe: p}
	// stopping is how much of that time may have passed after the decision to kill.
	stopping := c.stopTime(kind)
	if kill != nil {
		t.cite(*kill, c.now)
		if !kill.Last.After(finish) {
			p.lasted, finish, stopping = kill.Last.Sub(start), kill.Last, 0
		}
	}
	if t.began = finish.Add(-c.timeToFail(kind)); t.began.Before(start) {
		t.began = start
	}
	records := slices.DeleteFunc(c.failures(kind, start, finish), func(r record) bool { return r.errored })
	if len(records) == 0 {
		if records = c.failures(kind, time.Time{}, c.now); len(records) > 0 {
			t.addCaveat("no event gives the failures of the last instance, so the cause is that of another instance")
		}
	}
	latest := c.budget(kind).Max
	if len(records) > 0 && !slices.ContainsFunc(records, func(r record) bool { return r.symptom != refused }) {
		latest = c.quickBudget(kind).Max
	}
	switch {
	case kind == health.Startup:
		p.neverPassed = true
	case c.port(kind) != 0 && c.port(kind) == c.port(health.Readiness) && c.wasReadyAfter(start):
	case c.spec.Lifecycle != nil && c.spec.Lifecycle.PostStart != nil: // it holds the probes back, and nothing records how long
		p.neverPassed = p.lasted-stuckAfter <= latest
	default:
		p.neverPassed = p.lasted-stopping-killDelay <= latest
	}
	if p.neverPassed && stopping > 0 {
		p.lasted = min(p.lasted, latest)
	}
	if len(records) > 0 {
		t.blame(killingFailure(records, p.neverPassed))
	}
	return t
}

// killingFailure picks the failure that best explains a kill. Counts add up over
// all instances, and most apps refuse a connection or two as they start, so other
// symptoms weigh more than that one. A stopping app may hang up once.
func killingFailure(records []record, neverPassed bool) record {
	weight := func(r record) int {
		n := attempts(records, func(other record) bool { return other.symptom == r.symptom })
		switch {
		case r.symptom == hungUp, r.symptom.portClosed() && neverPassed:
			return 2 * n
		case r.symptom.portClosed():
			return n
		}
		return 5 * n
	}
	best := records[0]
	for _, r := range records {
		if weight(r) >= weight(best) {
			best = r
		}
	}
	return best
}

func (c *container) outOfMemory() *trouble {
	limit := c.spec.Resources.Limits.Memory()
	if limit.IsZero() && c.pod.Spec.Resources != nil {
		limit = c.pod.Spec.Resources.Limits.Memory()
	}
	if limit.IsZero() {
		return newTrouble(c.pod, OOM, "the kernel kills it because its node runs out of memory"+notProbes, "set resources.requests.memory to what the app really uses")
	}
	t := newTrouble(c.pod, OOM, fmt.Sprintf("the kernel kills it for lack of memory, with a limit of %s%s", limit, notProbes), "raise resources.limits.memory, or make the app use less")
	if slices.ContainsFunc(kinds(), func(kind health.Kind) bool { return c.probe(kind) != nil && c.probe(kind).Exec != nil }) {
		t.Message = strings.TrimSuffix(t.Message, notProbes) + "; no probe killed it"
		t.Hint += "; the command of an exec probe counts towards that limit"
	}
	return t
}

func kinds() []health.Kind {
	all := health.Kinds()
	return all[:]
}

// exited explains an end that no event blames on a probe.
func (c *container) exited(end *corev1.ContainerStateTerminated) *trouble {
	var suspects []health.Kind
	for _, kind := range []health.Kind{health.Startup, health.Liveness} {
		if c.endedAtBudget(kind, end) ||
			(c.couldKill(kind, end) && (end.ExitCode > 128 || end.ExitCode == 0) && kind == health.Liveness) {
			suspects = append(suspects, kind)
		}
	}
	finished := end.ExitCode == 0 && !c.sidecar && manifest.RestartPolicy(&c.pod.Spec, c.spec) != corev1.RestartPolicyAlways
	switch {
	case finished:
		return nil
	case len(suspects) > 0 && stoppedBySignal(end) && !c.hasAllEvents(end):
		p := &failingProbe{failure: failure{kind: suspects[0]}, effect: mayKill, lasted: lifetime(end), neverPassed: c.endedAtBudget(suspects[0], end)}
		t := &trouble{container: c, probe: p}
		t.addCaveat("no event records a kill; " + eventsAreLost)
		return t
	case stoppedBySignal(end) && c.spec.Lifecycle != nil && c.spec.Lifecycle.PostStart != nil && !c.hasAllEvents(end) &&
		lifetime(end) < stuckAfter:
		t := newTrouble(c.pod, Unknown, fmt.Sprintf("it ends with exit code %d after %s, and Sonde cannot tell why", end.ExitCode, age(lifetime(end))),
			"the kubelet kills a container whose postStart hook fails, so check that hook, and read its log")
		t.addCaveat(eventsAreLost)
		return t
	case stoppedBySignal(end) && c.restartsToResize() && !c.hasAllEvents(end):
		t := newTrouble(c.pod, Unknown,
			fmt.Sprintf("it ended with exit code %d, and may have been restarted for a resize", end.ExitCode),
			"if nobody changed its resources, read its log")
		t.addCaveat(eventsAreLost)
		return t
	case end.ExitCode == exitSIGKILL:
		t := newTrouble(c.pod, Crash, fmt.Sprintf("it ends with SIGKILL after %s%s", age(lifetime(end)), notProbes),
			"SIGKILL usually comes from the kernel when memory runs out, and the runtime does not always report OOMKilled; compare its memory use with its limit")
		t.addCaveat("nothing records who sent the signal")
		if len(suspects) > 0 {
			t.Message = strings.TrimSuffix(t.Message, notProbes) + "; no event blames a probe"
		}
		return t
	}
	t := newTrouble(c.pod, Crash, fmt.Sprintf("it exits by itself with code %d after %s%s", end.ExitCode, age(lifetime(end)), notProbes), exitHint(end.ExitCode))
	if end.Message != "" {
		t.addEvidence("its termination message is: %s", end.Message)
	}
	if len(suspects) > 0 && !c.hasAllEvents(end) && len(c.failures(suspects[0], end.StartedAt.Time, c.now)) == 0 {
		t.Message = fmt.Sprintf("it ends with exit code %d after %s", end.ExitCode, age(lifetime(end)))
		t.addCaveat("no event records a kill, but the timing matches a kill by its %s probe, so that cannot be ruled out", suspects[0])
	}
	return t
}

func (c *container) restartsToResize() bool {
	return slices.ContainsFunc(c.spec.ResizePolicy, func(p corev1.ContainerResizePolicy) bool {
		return p.RestartPolicy == corev1.RestartContainer
	})
}

// hasAllEvents reports whether a kill of the instance would have left an event that is still there.
func (c *container) hasAllEvents(end *corev1.ContainerStateTerminated) bool {
	earliestKill := end.FinishedAt.Add(-min(manifest.Grace(&c.pod.Spec, nil)+killDelay, lifetime(end)))
	return !c.eventsSince.After(earliestKill) && !c.eventsDropped()
}

func exitHint(code int32) string {
	switch code {
	case 0:
		return "the kubelet restarts a container that exits, even with 0; keep the server in the foreground, or use a Job"
	case 126, 127:
		return "a shell exits with this code when it cannot find or run a program; check the command against the image"
	}
	return "check its log for the error"
}
