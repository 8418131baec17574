package judge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// Start judges whether the container starts within its budget, and then stays Ready.
func Start(s *drill.Subject, all *record.Set, c *drill.Container) *drill.Result {
	r := drill.NewResult(drill.Start, c)
	if all.Starts == nil || (all.Install != nil && all.Install.Replicas.Obstacle != nil) { // ForWholeApp tells of that
		return r
	}
	j, last := timedStarts{s, all.Starts, c, r}, all.Starts.Last()
	if j.judge(); all.Install != nil {
		installed{s, all, c, r}.killedAtStart()
	}
	for _, start := range all.Starts {
		excuse(r, start.Pod)
	}
	switch {
	case all.Watch != nil && all.Starts[0].Passed():
		watched{s, all, c, r}.judge()
	case r.Open() && !all.Starts[0].Passed():
		r.Conclude(drill.Unjudged, drill.OtherContainer, "the pod never became Ready, because of another container")
	}
	if all.Install != nil {
		installed{s, all, c, r}.explain()
	}
	if excuseMissing(all, r); !last.Passed() && r.Outcome != drill.Pass {
		r.Hint(s.Env.StartHint)
	}
	for _, undeclared := range s.Traffic.Undeclared {
		if c == s.Probed()[0] && (!r.Open() || all.Watch != nil) {
			r.Fail(drill.PortUndeclared, "%s, so it has no endpoints", undeclared)
			r.Hint("give a container's port that name, or put the number in targetPort")
		}
	}
	if warnOfCopiedHandler(s, all, c, r); all.Watch != nil {
		underTraffic(r, all.Watch.Pod)
	}
	return r
}

// timedStarts judges one container by the timed starts alone. It leaves the result
// open if they show no fault.
type timedStarts struct {
	subject   *drill.Subject
	starts    record.Starts
	container *drill.Container
	result    *drill.Result
}

func (j timedStarts) judge() {
	s, c, r, last := j.subject, j.container, j.result, j.starts.Last()
	r.LowerBound, r.Measurements["starts"] = !s.Env.Image || last.Pod.NoCPULimit, float64(len(j.starts))
	r.Timelines = []drill.Timeline{drawStarts(j.starts, c)}
	switch reason, message, hint := startTrouble(s, last); {
	case reason != "" && !owns(s, c, last.Culprit()):
		r.Conclude(drill.Unjudged, drill.OtherContainer, "the pod did not start, because of container %q", last.Culprit())
	case reason != "":
		r.Fail(reason, "%s", message)
		r.Hint(hint, skipHint(s, c, last.Culprit()))
		if r.Output = last.Pod.Containers[last.Culprit()].Output; last.Hook != nil {
			r.Output = last.Hook.Output
		}
	case last.Pod.Completed && !last.Passed():
		r.Conclude(drill.Pass, drill.Completed,
			"container %q completed its work in %s, before its probes passed", c.Name, text.Seconds(last.Took))
	case last.Pod.Events.First(c.Name, pod.Started) == nil:
		r.Conclude(drill.Unjudged, drill.OtherContainer,
			"container %q never started, because the startup probe of a sidecar does not pass", c.Name)
	default:
		if j.probes(last); r.Open() && s.Env.Attempts {
			j.budget()
			j.progressDeadline()
		}
	}
	if r.Outcome == drill.Fail && last.AfterKill && !last.Passed() {
		r.Message = "after a SIGKILL, " + r.Message
		r.Hint(j.killHint())
	}
	if s.Options.Compiles {
		r.Hint("your command compiles the app, and that counts as start time: " +
			"compile with --build CMD, and give the binary after --")
	}
}

func (j timedStarts) killHint() string {
	const why = "a failed liveness probe, the memory limit or a node's crash can end the app with SIGKILL, " +
		"and the restart finds what it left"
	if j.subject.Env.Image {
		return why + " in its volumes"
	}
	return why + "; on this host all its files stay, and in a container only those in volumes"
}

func skipHint(s *drill.Subject, c *drill.Container, culprit string) string {
	if culprit == c.Name || s.Container(culprit).Role == drill.Init {
		return ""
	}
	return fmt.Sprintf("a pod is Ready only if all its containers are; "+
		"if container %q cannot run here, leave it out with --skip %[1]s", culprit)
}

// probes fails the result if a probe never passed.
func (j timedStarts) probes(start *record.Start) {
	s, c, r := j.subject, j.container, j.result
	toldOfClosedPort, onlySlow := false, true
	for _, p := range c.Probes {
		poll := start.Poll(p.ID)
		reason, message := pollTrouble(s, poll)
		// A closed port is one fault, however many probes meet it.
		closed := poll.Attempts.Last().Fault == record.Refused
		if reason == "" || (closed && toldOfClosedPort) {
			continue
		}
		toldOfClosedPort, onlySlow = toldOfClosedPort || closed, onlySlow && poll.State == record.TooSlow
		if r.Fail(reason, "%s", message); reason == drill.ProbeMisconfigured {
			r.Reason = reason // no other trouble explains this one away
		}
		r.Hint(poll.Cause.Hint)
		switch poll.State {
		case record.TooSlow:
			r.Suggest(fix.LongerTimeout(p.ID.Kind, p.Check.Timeout, poll.Takes))
		case record.Holding:
			r.Computed = "containerd waits for that child, and the kubelet fails the attempt two minutes after its timeout"
		case record.Erroring:
			r.Computed = "the kubelet discards an error, so that probe neither passes nor fails"
		default:
			r.Time("limit", s.StartLimit(c))
			if r.Output = start.Pod.Containers[c.Name].Output; p == c.BudgetProbe() {
				r.Computed = describeBudget(c)
			}
			if poll.Cause.Class == diagnose.Unknown {
				r.Hint(mayNeedLonger)
			}
		}
	}
	if !r.Open() && onlySlow && start == j.starts[0] && s.Options.Selects(drill.Latency) { // one fault fails one drill
		r.Conclude(drill.Unjudged, drill.SlowProbe,
			"container %q cannot be timed while a probe outlasts its timeout: see the latency drill", c.Name)
		r.Suggestion, r.Hints = nil, nil
	}
}

func describeBudget(c *drill.Container) string {
	return fmt.Sprintf("a failing %s probe kills the container %s after it starts",
		c.BudgetProbe().ID.Kind, text.Span(*c.Forecast.StartBudget))
}

// budget holds the slowest start against the least start budget.
func (j timedStarts) budget() {
	c, r := j.container, j.result
	if c.Probes == nil {
		return
	}
	var firsts []string
	for _, p := range c.Probes {
		r.Time(p.ID.Kind.String(), j.starts.Slowest(p.ID))
		firsts = append(firsts, fmt.Sprintf("%s after %s", p.ID.Kind, text.Seconds(j.starts.Slowest(p.ID))))
	}
	if r.Measured = "first passes: " + strings.Join(firsts, ", "); j.starts.Last().AfterKill {
		r.Measured += fmt.Sprintf(" (slowest of %d starts, one of them after SIGKILL)", len(j.starts))
	} else if len(j.starts) > 1 {
		r.Measured += fmt.Sprintf(" (slowest of %d starts)", len(j.starts))
	}
	if j.starts.Last().Paced {
		r.Measure("each probe ran at its own period, since faster polling may have slowed the start")
	}
	p := c.BudgetProbe()
	if p == nil {
		r.Time("slowest", j.starts.Slowest(c.Probes[0].ID))
		return
	}
	slowest, budget := j.starts.Slowest(p.ID), c.Forecast.StartBudget.Min
	r.Time("slowest", slowest)
	r.Time("budget", budget)
	r.Computed = describeBudget(c)
	if i := slices.IndexFunc(j.starts, func(s *record.Start) bool { return s.Overran(c) }); i >= 0 {
		when := ""
		if j.starts[i].AfterKill {
			when = " after a SIGKILL"
			r.Hint(j.killHint())
		}
		r.Fail(drill.SlowStart, "container %q needs %s to start%s, and its %s probe can kill it after %s",
			c.Name, text.Seconds(slowest), when, p.ID.Kind, text.Seconds(budget))
		suggestion, allowed := fix.LongerStart(c.Plan.Checks, fix.StartTarget(slowest, r.LowerBound))
		suggestLonger(r, suggestion, allowed, slowest)
	} else if slowest > budget/4*3 && j.starts.Last().Poll(p.ID).Late() {
		r.Hint("that start leaves little of the budget to spare on a busy node")
	}
	if slices.ContainsFunc(j.starts, func(s *record.Start) bool { return s.EarlyStartup(c) }) {
		liveness := c.Probe(health.Liveness)
		until := j.starts.Slowest(liveness.ID)
		r.Time("slowest", until)
		r.Fail(drill.EarlyStartupProbe,
			"%s passes too soon: liveness fails until %s, which is long enough to kill the container",
			p.ID, text.Seconds(until))
		r.Computed += "; after that, " + text.Seconds(c.Forecast.KillAfter.Min) + " of failing liveness can be enough"
		r.Hint("a startup probe protects the app best if it asks what the liveness probe asks")
		suggestion, allowed := fix.LaterLiveness(liveness.Check, fix.StartTarget(until, r.LowerBound))
		suggestLonger(r, suggestion, allowed, until)
	}
}

func suggestLonger(r *drill.Result, s *fix.Suggestion, allowed, slowest time.Duration) {
	s.Evidence = fmt.Sprintf("that allows at least %s, %.1f times the slowest start of %s",
		text.Seconds(allowed), float64(allowed)/float64(max(slowest, time.Millisecond)), text.Seconds(slowest))
	r.Suggest(s)
}

func (j timedStarts) progressDeadline() {
	c, deadline := j.container, j.subject.ProgressDeadline()
	var ready time.Duration // the earliest, from the pod's start
	for _, start := range j.starts {
		var age time.Duration
		for _, p := range c.Probes {
			if p.ID.Kind != health.Liveness && !start.AfterKill {
				rest := time.Duration(p.Check.SuccessThreshold-1) * p.Check.Period
				age = max(age, max(start.Poll(p.ID).After, p.Check.InitialDelay)+rest)
			}
		}
		ready = max(ready, start.Pod.Events.First(c.Name, pod.Started).Time.Sub(start.Pod.Began)+age)
	}
	if deadline > 0 && ready > deadline {
		j.result.Fail(drill.ProgressDeadlineExceeded,
			"container %q cannot be ready until %s after the pod starts, past the progressDeadlineSeconds of %d",
			c.Name, text.Seconds(ready), fix.WholeSeconds(deadline))
		j.result.Hintf("the rollout is then reported as failed, and tools that wait for it stop or roll back; "+
			"raise progressDeadlineSeconds to at least %d, which leaves time to pull the image",
			fix.WholeSeconds(2*ready+time.Minute))
	}
}

// warnOfCopiedHandler says so if a new startup probe would need a dependency.
func warnOfCopiedHandler(s *drill.Subject, all *record.Set, c *drill.Container, r *drill.Result) {
	switch {
	case r.Suggestion == nil || !r.Suggestion.NewStartup:
	case all.Outages != nil && livenessCause(s, all.Outages, c) == asksDependency:
		r.Suggestion.Summary += "; this copies a handler that needs a dependency (see the outage drill), " +
			"so change both probes when you change liveness"
	case all.Outages == nil && len(s.Env.Dependencies) > 0:
		r.Suggestion.Summary += "; if that handler needs a dependency, so does the new probe, " +
			"and the outage drill would show that"
	}
}
