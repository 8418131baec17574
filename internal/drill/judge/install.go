package judge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/workload"
	"github.com/sonde/sonde/pod"
)

const mayNeedLonger = "if the app only needs longer, raise --start-limit, so that a fix can be sized"

// installed adds to the start drill what only a cluster shows.
type installed struct {
	subject   *drill.Subject
	records   *record.Set
	container *drill.Container
	result    *drill.Result
}

func ofReplicas(n int) string {
	if n == 1 {
		return "its one replica"
	}
	return fmt.Sprintf("all %d replicas", n)
}

// killedAtStart judges a pod that a probe killed, and that started once it had more time.
func (j installed) killedAtStart() {
	s, c, r, install := j.subject, j.container, j.result, j.records.Install
	if start := j.records.Starts[0]; start.Passed() {
		r.Time("ready", start.Took)
		r.Measure("the slowest replica took about %s from its first container's start to Ready",
			text.Duration(max(start.Took.Round(time.Second), time.Second))) // the kubelet reports no finer
	}
	if once := install.KilledOnce; once != nil && once.Container == c.Name {
		r.Hintf("in a first install, %s; that did not come again, so the node may have been busy", once)
	}
	if install.Killed == nil || install.Killed.End.Container != c.Name {
		return
	}
	end, needed := install.Killed.End, install.Needed
	early := end.Cause == health.Liveness && c.Probe(health.Startup) != nil
	if install.KilledInTime(s) {
		r.Fail(drill.KilledByProbe, "%s", strings.TrimSuffix(end.String()+": "+install.LastAttempt().Message, ": "))
		return
	}
	r.Time("slowest", needed)
	r.Measure("the other drills ran with a startup probe that never gives up")
	reason, target := drill.SlowStart, fix.StartTarget(needed, false)
	suggestion, allowed := fix.LongerStart(c.Plan.Checks, target)
	if r.Computed = describeBudget(c); early {
		reason = drill.EarlyStartupProbe
		suggestion, allowed = fix.LaterLiveness(s.Probe(drill.ProbeID{Container: c.Name, Kind: end.Cause}).Check, target)
	}
	r.Fail(reason, "container %q needs %s to pass its %s probe, which killed it after %s", c.Name, text.Seconds(needed),
		end.Cause, text.Seconds(end.Age))
	suggestLonger(r, suggestion, allowed, needed)
}

// explain adds the causes that were found, and fails the result for a probe that the kubelet cannot run.
func (j installed) explain() {
	s, c, r, install := j.subject, j.container, j.result, j.records.Install
	if r.Reason == drill.SlowStart || r.Reason == drill.EarlyStartupProbe {
		return // the measured start says more
	}
	for _, cause := range install.Causes {
		if cause.Container != "" && !owns(s, c, cause.Container) {
			continue
		}
		if cause.Misconfigured && r.Outcome != drill.Fail {
			r.Fail(drill.ProbeMisconfigured, "container %q: %s", cause.Container, cause.Message)
		}
		if r.Outcome != drill.Fail {
			continue
		}
		if addCause(r, cause); cause.Misconfigured {
			r.Reason = drill.ProbeMisconfigured
			r.Hints = slices.DeleteFunc(r.Hints, func(hint string) bool { return hint == mayNeedLonger })
		}
		if cause.Suggestion != nil && len(timeouts(s, install, c)) == 0 { // else the latency drill has the fix
			r.Suggest(new(*cause.Suggestion))
		}
	}
	service := workload.PeerHidingService(s.Spec.Set, s.Spec.Workload)
	switch ends := install.Replicas.Events(time.Time{}).Ends(); {
	case r.Outcome == drill.Fail && install.ReadyAt.IsZero() && service != nil && j.records.Starts[0].Hook == nil:
		r.Hints = slices.Insert(r.Hints, 0, fmt.Sprintf(
			"the headless Service %q gives a pod its name only once it is Ready, "+
				"so members that wait for one another never start: set publishNotReadyAddresses on it", service.Name))
	case r.Outcome == drill.Pass && len(ends) > 0 && owns(s, c, ends[0].Container):
		r.Hintf("before all replicas were Ready, %s; each restart delays a start by the kubelet's back-off", &ends[0])
	}
	if r.Outcome == drill.Fail && install.ReadyAt.IsZero() && len(install.Replicas.Pods) > 0 {
		r.Measure("%d of %s turned Ready", len(install.Replicas.Where((*record.Replica).Ready)),
			text.Count(install.Replicas.Wanted, "replica"))
	}
}

func addCause(r *drill.Result, cause record.Cause) {
	if !strings.Contains(r.Message, cause.Message) {
		r.Hint("the cause: " + cause.Message)
	}
	if r.Hint(cause.Hint); cause.Log != nil {
		r.Output = cause.Log
	}
}

// timeouts returns the container's attempts that the kubelet reported as timed out. If the
// replicas turned Ready, it leaves out those that met an app that was still starting.
func timeouts(s *drill.Subject, install *record.Install, c *drill.Container) (all record.Attempts) {
	if !s.Options.Selects(drill.Latency) {
		return nil
	}
	for _, replica := range install.Replicas.Pods {
		attempts := replica.Pod.Attempts
		if ready := replica.Pod.Events.First("", pod.Ready); ready != nil && !install.ReadyAt.IsZero() {
			attempts = attempts.Since(ready.Time)
		}
		all = append(all, attempts.Where(func(a record.Attempt) bool {
			return a.TimedOut() && a.Probe.Container == c.Name
		})...)
	}
	return all
}

// LatencyInCluster judges by the timeouts that the kubelet reported, since it does not say how long a pass took.
func LatencyInCluster(s *drill.Subject, all *record.Set, c *drill.Container) *drill.Result {
	r := drill.NewResult(drill.Latency, c)
	if skipUnprobed(r, c) || all.Install == nil || (all.Starts[0].Passed() && all.Watch == nil) {
		return r
	}
	defer excuseMissing(all, r)
	reported := timeouts(s, all.Install, c)
	r.Measurements["timeouts"] = float64(len(reported))
	// One timeout alone may be the node's.
	for _, p := range c.Probes {
		if own := reported.Of(p.ID); len(own) > 0 && len(reported) > 1 {
			r.Fail(drill.SlowProbe, "the kubelet reported %s of %s: %s", text.Count(len(own), "timeout"), p.ID,
				own.Last().Message)
			suggestion := fix.LongerTimeout(p.ID.Kind, p.Check.Timeout, p.Check.Timeout)
			suggestion.Evidence = "that is three times the timeout which was too short; the real time was not measured"
			r.Suggest(suggestion)
		}
	}
	if !r.Open() || !started(s, all.Starts, r, health.Liveness, health.Readiness) {
		return r
	}
	// Without the start drill, no other would tell of it.
	if trouble := watchTrouble(s, all.Watch); trouble != nil && !s.Options.Selects(drill.Start) {
		r.Fail(trouble.reason, "while its probes were watched, %s", trouble.message)
		return r
	}
	how := "no timeout"
	if len(reported) > 0 {
		how = "one timeout, which did not come again"
	}
	r.Conclude(drill.Skipped, drill.NoTimeouts,
		"the kubelet reported %s, and does not say how long a pass takes; to time the probes, test without --context", how)
	return r
}
