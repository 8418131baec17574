package judge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

const (
	asksDependency = "the liveness probe needs the dependency, and a restart does not bring that back: " +
		"let liveness check the app alone, and leave dependencies to readiness"
	blocksWorkers = "the liveness probe does not ask the dependency, but requests and readiness attempts wait for it " +
		"in every worker, so liveness gets no answer: " +
		"give calls to the dependency a short timeout, or answer probes on a thread of their own"
)

// Outage judges whether the container lives through the loss of its dependencies, and recovers.
func Outage(s *drill.Subject, all *record.Set, c *drill.Container) *drill.Result {
	r := drill.NewResult(drill.Outage, c)
	switch {
	case s.Options.OutageBegin == "" && len(s.Env.Dependencies) == 0:
		flags := "--with or --dependency"
		if s.Env.Cluster {
			flags = "--with"
		}
		r.Conclude(drill.Skipped, drill.NoDependency,
			"no dependency runs here: name one with %s, or give --outage-begin and --outage-end", flags)
	case started(s, all.Starts, r, health.Liveness, health.Readiness) && all.Outages != nil:
		outages{s, all.Outages, c, r}.judge()
		var pods []*record.Pod
		for _, o := range all.Outages.Each {
			pods = append(pods, o.Pod)
		}
		underTraffic(r, pods...)
	}
	return r
}

// outages judges one container by all outages.
type outages struct {
	subject   *drill.Subject
	all       *record.Outages
	container *drill.Container
	result    *drill.Result
}

func (j outages) judge() {
	s, c, r := j.subject, j.container, j.result
	harmed := j.all.Harmed(s)
	for _, o := range j.all.Each {
		if !o.From.IsZero() && o.BeginFailure == nil {
			if j.describe(o); o != harmed && j.all.Harm(s, o) != record.NoHarm {
				r.Measured += " (also a failure)"
			}
		}
	}
	if harmed != nil {
		j.blame(harmed)
		return
	}
	turnedUnready := false
	for _, o := range j.all.Each {
		switch failure := cmp.Or(o.BeginFailure, o.EndFailure); {
		case !steady(o.Pod, r):
			return
		case failure != nil:
			r.Conclude(drill.Unjudged, drill.CommandFailed, "%s", failure)
			r.Measured, r.Output = "", failure.Output
			return
		case o.Pod.Completed:
			r.Conclude(drill.Skipped, drill.Completed, "the pod completed its work during the outage")
			return
		case !o.Loss.Cold:
			j.servesWhileUnready(o)
			turnedUnready = turnedUnready || o.Pod.Events.Since(o.From).First("", pod.NotReady) != nil
		case o.Pod.Events.End() != nil && owns(s, c, o.Pod.Events.End().Container):
			r.Hintf("%s, %s; it recovered, but in a long outage the kubelet's back-off delays that by up to five minutes, "+
				"so let the app wait for its dependencies", o.Loss, o.Pod.Events.End())
		}
	}
	r.Measure("all %s", s.Under())
	if j.all.Emptied != nil {
		r.Hintf("with no claim, %s lost all data when the pod was deleted, and the app did not work after that; "+
			"this verdict is for outages that keep the data", text.QuotedList(j.all.Emptied))
	}
	stays := "stays Ready"
	if turnedUnready {
		stays = "is Ready again afterwards"
	}
	r.Conclude(drill.Pass, drill.Recovers, "container %q is not restarted in an outage, and the pod %s", c.Name, stays)
	if untried := j.untried(); untried != nil {
		r.Conclude(drill.Unjudged, drill.DependencyUnused, "nothing shows that the app recovers: %s",
			strings.Join(untried, "; "))
		if s.Options.OutageBegin != "" {
			r.Hint("name a request that uses the dependency; if there is one, check --outage-begin, or raise --outage-for")
		} else {
			r.Hint("name a request that uses the dependency; if the app has no use for it, leave it out with --without")
		}
		r.Hint(s.Env.StartHint)
		r.Settings = requestSettings(s)
	}
	// A request may fail because of the outage, so only the failures before it count against the request.
	var undisturbed traffic.Records
	for _, o := range j.all.Each {
		undisturbed = append(undisturbed, o.Pod.Requests.Where(func(q traffic.Record) bool {
			return q.Worked() || q.End().Before(o.From)
		})...)
	}
	checkOwnRequests(s, r, undisturbed)
}

// felt reports whether a probe, or a request that had worked, failed in the outage.
func (j outages) felt(o *record.Outage) bool {
	return o.Pod.Attempts.Since(o.From).Any(record.Attempt.NotPassed) ||
		o.Pod.Requests.Since(o.From).Any(func(q traffic.Record) bool { return q.Failed() && j.all.Working(o).Any(q.Same) })
}

// untried says how the outages gave no evidence, for each dependency for which that is so.
func (j outages) untried() (reasons []string) {
	warm := slices.DeleteFunc(slices.Clone(j.all.Each), func(o *record.Outage) bool { return o.Loss.Cold })
	for _, o := range warm {
		if len(o.Loss.Dependencies) == 0 && !j.felt(o) { // those connections do not pass through Sonde
			reasons = append(reasons, "no probe and no request failed after --outage-begin")
		}
	}
	env := j.subject.Env
	// With no other dependency, an app that uses none of these has not been tried at all.
	hasDirect := slices.ContainsFunc(env.Dependencies, func(name string) bool {
		return !slices.Contains(env.Indirect, name)
	})
	for _, name := range env.Dependencies {
		of := slices.DeleteFunc(slices.Clone(warm),
			func(o *record.Outage) bool { return !slices.Contains(o.Loss.Dependencies, name) })
		shown := slices.ContainsFunc(of, func(o *record.Outage) bool {
			// An app with a resolver of its own goes around the proxy in a cluster.
			unseen := o.Loss.Removed && len(o.Loss.Dependencies) == 1 && o.Before(name).Total() == 0 && j.felt(o)
			return unseen || (o.Before(name).Total() > 0 && o.UsedAgain(name))
		})
		silent := slices.IndexFunc(of, func(o *record.Outage) bool { return o.MustUseAgain(name) && !o.UsedAgain(name) })
		switch {
		case len(of) == 0, shown && silent < 0:
		case silent >= 0 && of[silent].Before(name).Open > 0:
			reasons = append(reasons, fmt.Sprintf("the app held a connection to %q, "+
				"and did not use it again after the outage (%s), "+
				"so it may be a consumer that died quietly, or an idle pool", name, of[silent].Loss))
		case silent >= 0 || of[0].Before(name).Total() > 0:
			reasons = append(reasons, fmt.Sprintf("the app used %q before the outage, and not after it", name))
		case !hasDirect || !slices.Contains(env.Indirect, name):
			reasons = append(reasons, fmt.Sprintf("the app never used %q", name))
		}
	}
	return reasons
}

// servesWhileUnready tells of a pod that left its Service although all its requests still worked.
func (j outages) servesWhileUnready(o *record.Outage) {
	unready := o.Pod.Events.Since(o.From).First("", pod.NotReady)
	if unready == nil {
		return
	}
	tried := o.Pod.Requests.Since(unready.Time).Where(func(q traffic.Record) bool {
		return q.IsWork() &&
			q.Began.Before(o.To)
	})
	broken := func(q traffic.Record) bool { return !q.Worked() || q.End().After(o.To.Add(time.Second)) }
	if len(tried) > 0 && !tried.Any(broken) && o.Loss.Fault.Kind == node.FaultDown {
		j.result.Hintf("%s, every pod leaves its Service, although the requests that were tried still work; "+
			"if the app is of use without that dependency, take it out of the readiness probe", o.Loss)
	}
}

// blame fails the result, unless the harm fell on another container or is not the outage's doing.
func (j outages) blame(o *record.Outage) {
	s, c, r := j.subject, j.container, j.result
	harm, end, last := j.all.Harm(s, o), o.Pod.Events.Since(o.From).End(), o.FailedLiveness().Last()
	culprit := cmp.Or(o.Pod.Attempts.Where(record.Attempt.NotPassed).Last().Probe.Container, s.Server().Name)
	if harm != record.NoRecovery {
		if culprit = last.Probe.Container; end != nil {
			culprit = end.Container
		}
	}
	switch unwell := unwellAlone(s, j.all.Control, harm); {
	case j.all.Later != nil && failsToo(j.all.Later, j.all.Working(o)):
		r.Conclude(drill.Unjudged, drill.DependencyUnwell, "after %s came back, a new pod of the app does not work either",
			text.QuotedList(o.Loss.Dependencies))
		r.Hint("a dependency that has no claim comes back without its data: give it one, or try only --fault NAME=hang")
		return
	case unwell != "":
		r.Conclude(drill.Unjudged, drill.FailsUndisturbed, "the pod also fails without an outage: %s", unwell)
		return
	case !owns(s, c, culprit):
		r.Conclude(drill.Unjudged, drill.OtherContainer, "the outage ended early, because of container %q", culprit)
		return
	case harm == record.Crash:
		r.Fail(drill.CrashedInOutage, "%s, %s", o.Loss, end.Describe(end.Time.Sub(o.From)))
		r.Hint("the app ends when it loses the dependency, and every replica with it: handle the error, and reconnect")
		r.Output = o.Pod.Containers[culprit].Output
	case harm == record.NoRecovery:
		r.Fail(drill.NoRecovery, "the app does not recover from an outage (%s): %s after its end, %s",
			o.Loss, text.Seconds(o.Pod.Until.Sub(o.Restored).Round(time.Second)), o.Unrecovered(s, j.all.Working(o)))
		moved := slices.DeleteFunc(slices.Clone(s.Env.Headless), func(name string) bool {
			stays := o.Loss.Fault.Kind != node.FaultDown || (s.Env.Cluster && !o.Loss.Removed)
			return stays || !slices.Contains(o.Loss.Dependencies, name)
		})
		if r.Output = o.Pod.Containers[culprit].Output; len(moved) > 0 {
			r.Hintf("%s came back on a new address, as a pod behind a headless Service does: make the app look the name up "+
				"again when it reconnects, or use a Service that has a cluster IP", text.QuotedList(moved))
		} else if o.Loss.Cold {
			r.Hint("the app never tries again if a dependency is down when it starts: " +
				"make it keep trying, or exit, so that it is restarted")
		} else {
			r.Hint("the app never reconnects, and only a restart would cure it: make it reconnect by itself; " +
				"if it only needs longer, raise --recover-limit")
		}
	case last.Errored():
		r.Fail(drill.ProbeMisconfigured, "%s, %s errors: %s", o.Loss, last.Probe, last.Message)
		r.Computed = "the kubelet discards an error, so the probe detects nothing during the outage"
	default:
		if end != nil {
			r.Fail(drill.RestartedInOutage, "%s, the liveness probe restarts container %q: %s", o.Loss, culprit, last.Message)
		} else {
			r.Fail(drill.RestartedInOutage, "%s, %s keeps failing, so a longer outage restarts it: %s", o.Loss, last.Probe,
				last.Message)
		}
		r.Time("killAfter", c.Forecast.KillAfter.Min)
		r.Computed = fmt.Sprintf("the kubelet kills the container %s after liveness begins to fail, "+
			"and every replica with it",
			text.Span(*c.Forecast.KillAfter))
		r.Hint(livenessCause(s, j.all, c))
	}
	r.Hint(j.whichDependency())
	excuse(r, o.Pod)
}

// failsToo reports whether the pod did not turn Ready, or never served one of the requests that had worked.
func failsToo(p *record.Pod, working traffic.Records) bool {
	return p.Unsteady != "" || working.Any(func(before traffic.Record) bool {
		return before.Worked() && before.Request.Kind != traffic.Load &&
			!p.Requests.Where(before.Same).Any(traffic.Record.Worked)
	})
}

// unwellAlone says how the pod that had no outage came to the same harm, or returns "".
func unwellAlone(s *drill.Subject, control *record.Pod, harm record.Harm) string {
	if control == nil {
		return ""
	}
	if end := control.Events.End(); end != nil {
		return end.String()
	}
	for _, p := range s.PeriodicProbes() {
		streak := control.Failures(s, p)
		if len(streak) >= 2 && (harm == record.NoRecovery || p.ID.Kind == health.Liveness) {
			return fmt.Sprintf("%s failed %d times in a row: %s", p.ID, len(streak), streak.Last().Message)
		}
	}
	return ""
}

// livenessCause says why the container's liveness probe failed in an outage, or returns "".
func livenessCause(s *drill.Subject, all *record.Outages, c *drill.Container) string {
	var failed record.Attempts
	for _, o := range all.Each {
		if all.Harm(s, o) == record.LivenessFails {
			failed = append(failed, o.FailedLiveness().Of(drill.ProbeID{Container: c.Name, Kind: health.Liveness})...)
		}
	}
	switch {
	case len(failed) == 0:
		return ""
	case failed.Any(func(a record.Attempt) bool { return !a.TimedOut() }):
		return asksDependency
	case all.Idle == nil || all.Idle.From.IsZero():
		return "either " + asksDependency + "; or " + blocksWorkers
	case all.Idle.FailedLiveness() != nil:
		return asksDependency
	}
	return blocksWorkers
}

func (j outages) whichDependency() string {
	var guilty, harmless []string
	for _, o := range j.all.Singles {
		if j.all.Harm(j.subject, o) != record.NoHarm {
			guilty = append(guilty, o.Loss.Dependencies[0])
		} else if o.Pod.Unsteady == "" {
			harmless = append(harmless, o.Loss.Dependencies[0])
		}
	}
	switch {
	case len(harmless) > 0 && len(harmless) == len(j.all.Singles):
		return "tried one at a time, the loss of no single dependency did this"
	case len(guilty) == 0:
		return ""
	case len(harmless) == 0:
		return "tried one at a time, the loss of each of " + text.QuotedList(guilty) + " is enough"
	}
	return fmt.Sprintf("tried one at a time, it is the loss of %s that does this, and not of %s",
		text.QuotedList(guilty), text.QuotedList(harmless))
}

// describe adds one outage to the evidence.
func (j outages) describe(o *record.Outage) {
	r, length := j.result, o.To.Sub(o.From)
	timeline := drill.Timeline{Title: o.Loss.String(), Bands: []drill.Band{{To: length, Label: "outage"}}}
	draw(&timeline, j.container, o.From, o.Pod)
	r.Timelines = append(r.Timelines, timeline)
	// The measurements are those of the first outage that did harm, or else of the first.
	note := func(key string, d time.Duration) {
		if o == cmp.Or(j.all.Harmed(j.subject), j.all.Each[0]) {
			r.Time(key, d)
		}
	}
	note("outage", length)
	var parts []string
	switch ready := o.Pod.Events.Last("", pod.Ready); {
	case !o.Loss.Cold:
	case j.all.Harm(j.subject, o) != record.NoHarm || ready == nil:
		parts = []string{"the pod did not recover"}
	case ready.Time.After(o.To):
		parts = []string{"the pod was Ready " + text.Seconds(ready.Time.Sub(o.To)) + " after the outage"}
	default:
		parts = []string{"the pod became Ready during the outage"}
	}
	for _, p := range slices.DeleteFunc(j.container.PeriodicProbes(), func(*drill.Probe) bool { return o.Loss.Cold }) {
		kind := p.ID.Kind.String()
		made := o.Pod.Attempts.Of(p.ID).Where(func(a record.Attempt) bool { return !a.End().Before(o.From) })
		bad := made.Where(record.Attempt.NotPassed)
		if len(bad) == 0 && !j.subject.Env.Attempts {
			parts = append(parts, kind+" did not fail")
			continue
		} else if len(bad) == 0 {
			parts = append(parts, fmt.Sprintf("%s passed %s", kind, text.Count(len(made), "time")))
			continue
		}
		r.LivenessFailed = r.LivenessFailed || (p.ID.Kind == health.Liveness && bad.Any(record.Attempt.Failed))
		after := max(bad[0].Began.Sub(o.From), 0)
		note(kind+"Failed", after)
		times := text.Count(len(bad), "time")
		if j.subject.Env.Attempts {
			times = fmt.Sprintf("%d of %s", len(bad), text.Count(len(made), "time"))
		}
		part := fmt.Sprintf("%s failed %s, first after %s", kind, times, text.Seconds(after))
		if back := made.Streak(record.Attempt.Passed); len(back) > 0 && back[0].End().After(o.To) {
			note(kind+"Recovery", back[0].End().Sub(o.To))
			part += fmt.Sprintf(" (back %s after the outage)", text.Seconds(back[0].End().Sub(o.To)))
		}
		parts = append(parts, part)
	}
	r.Measure("%s for %s, %s", o.Loss, text.Seconds(length.Round(time.Second/10)),
		cmp.Or(text.List(parts), "with no probe"))
}
