package judge

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// Hang judges whether the liveness probe notices that the container is frozen.
func Hang(s *drill.Subject, all *record.Set, c *drill.Container) *drill.Result {
	r, liveness := drill.NewResult(drill.Hang, c), c.Probe(health.Liveness)
	switch {
	case skipUnprobed(r, c):
	case liveness == nil:
		r.Conclude(drill.Skipped, drill.NoProbe,
			"container %q has no liveness probe, so nothing would restart it if it hung", c.Name)
	case all.Starts == nil:
	case all.Starts[0].Poll(liveness.ID).State == record.Erroring && all.Starts[0].Culprit() == "":
		poll := all.Starts[0].Poll(liveness.ID)
		onlyErrors(r, poll.Attempts.Last())
		r.Hint(poll.Cause.Hint)
	case started(s, all.Starts, r, health.Liveness) && all.Freezes[c.Name] != nil && steady(all.Freezes[c.Name].Pod, r):
		judgeFreeze(s, all.Freezes[c.Name], c, r)
		underTraffic(r, all.Freezes[c.Name].Pod)
	}
	if r.Reason == drill.NotSteady && s.Env.Cluster {
		r.Hint("this drill's pod has shareProcessNamespace, so an app that must be PID 1 does not start; " +
			"test its liveness probe without --context")
	}
	if r.Reason == drill.HangUnnoticed && !asksApp(liveness.Spec) {
		suggestHandler(s, all, c, r)
	}
	if r.Outcome == drill.Pass && liveness.Spec.TerminationGracePeriodSeconds == nil {
		suggestProbeGrace(s, all, c, r)
	}
	return r
}

func onlyErrors(r *drill.Result, last record.Attempt) {
	r.Fail(drill.ProbeMisconfigured, "%s only errors, so a frozen app is never restarted: %s", last.Probe, last.Message)
	r.Computed = "the kubelet discards an error, and counts only failures"
}

func judgeFreeze(s *drill.Subject, f *record.Freeze, c *drill.Container, r *drill.Result) {
	p, last, frozen := c.Probe(health.Liveness), f.Attempts.Last(), f.Pod.Until.Sub(f.From)
	switch end := f.Pod.Events.End(); {
	case f.Pod.Completed:
		r.Conclude(drill.Skipped, drill.Completed, "the pod completed its work before it could be frozen")
		return
	case f.Error != "":
		r.Conclude(drill.Unjudged, drill.Error, "container %q could not be frozen: %s", c.Name, f.Error)
		return
	case end != nil && (end.Container != c.Name || end.Cause != health.Liveness) && !last.Failed():
		r.Conclude(drill.Unjudged, drill.NotSteady, "%s, before %s had noticed the freeze", end, p.ID)
		return
	case len(f.Attempts) == 0 && end != nil:
		r.Measure("the kubelet killed it %s after SIGSTOP, %s", text.Seconds(end.Time.Sub(f.From)), s.Under())
		noticed(r, c, "after it hangs")
	case len(f.Attempts) == 0 && s.Env.Attempts &&
		f.Pod.Until.Sub(f.Pod.Attempts.Of(p.ID).Last().Began) > p.Check.Period+time.Second/2:
		r.Measure("an attempt still had no answer when the freeze ended after %s, and would fail at its timeout of %s, %s",
			text.Seconds(frozen), text.Seconds(p.Check.Timeout), s.Under())
		noticed(r, c, "after it hangs")
	case len(f.Attempts) == 0:
		r.Conclude(drill.Unjudged, drill.LimitReached,
			"no liveness attempt ended in the %s for which container %q was frozen", text.Seconds(frozen), c.Name)
		r.Hint("raise --hang-for past the probe's period and timeout")
		r.Settings = []string{"test:", fmt.Sprint("  hang-for: ", 2*(p.Check.Period+p.Check.Timeout))}
	case last.Errored():
		onlyErrors(r, last)
	case last.Failed():
		failures, since := f.Attempts.Streak(record.Attempt.Failed), "after it hangs"
		r.Measure("%s failed after SIGSTOP", text.Count(len(failures), "attempt"))
		if len(failures) < len(f.Attempts) {
			r.Time("blind", failures[0].Began.Sub(f.From))
			r.Measured += ", from " + text.Seconds(failures[0].Began.Sub(f.From)) + " on"
			since = "after the probe begins to fail"
		}
		r.Measured += ", " + s.Under()
		noticed(r, c, since)
	default:
		r.Measure("liveness still passed %s after SIGSTOP, %s", text.Seconds(last.Began.Sub(f.From)), s.Under())
		unnoticed(s, p, last.Began.Sub(f.From), r)
	}
	if f.BySonde && s.Env.Cluster {
		r.Measure("the kubelet reported no failure in %s, so Sonde made this attempt itself", text.Seconds(frozen))
	} else if f.BySonde {
		r.Measure("Sonde made these attempts itself, since the probe's period is %s", text.Seconds(p.Check.Period))
	}
	r.Measurements["attempts"] = float64(len(f.Attempts))
	r.Time("frozen", frozen)
	origin := f.From.Add(-min(f.From.Sub(f.Pod.Began), 2*p.Check.Period))
	r.Timelines = []drill.Timeline{{Bands: []drill.Band{{From: f.From.Sub(origin), To: f.Pod.Until.Sub(origin),
		Label: "frozen"}}}}
	draw(&r.Timelines[0], c, origin, f.Pod)
}

func noticed(r *drill.Result, c *drill.Container, since string) {
	f := c.Forecast
	r.Conclude(drill.Pass, drill.HangNoticed, "the liveness probe of container %q notices when the container is frozen",
		c.Name)
	r.Time("killAfter", f.KillAfter.Max)
	r.Computed = fmt.Sprintf("the kubelet decides to kill the container %s %s", text.Span(*f.KillAfter), since)
	if f.RestartAfter != nil {
		r.Time("restartAfter", f.RestartAfter.Max)
		r.Computed += ", and restarts it within " + text.Duration(f.RestartAfter.Max)
	}
}

// unnoticed judges a probe that still passed that long after the freeze. A command may
// yet fail later, when a heartbeat has gone stale, unless it cannot tell the time.
func unnoticed(s *drill.Subject, p *drill.Probe, after time.Duration, r *drill.Result) {
	const blind = "%s passes while the container is frozen, so a hung app is not restarted"
	switch {
	case p.Spec.TCPSocket != nil:
		r.Fail(drill.HangUnnoticed, blind, p.ID)
		r.Hint("the kernel accepts connections for a frozen process; use httpGet or grpc, which the app itself must answer")
	case !p.IsExec():
		r.Fail(drill.HangUnnoticed, blind, p.ID)
		r.Hint("something other than this container answers the probe; aim it at the container's own port")
	case podspec.OnlyLooks(p.Spec.Exec.Command):
		r.Fail(drill.HangUnnoticed, blind, p.ID)
		r.Hint("a file, a process and a port are still there when the app hangs; make the command ask the app for an answer")
	case s.Options.HangFor > 0:
		r.Fail(drill.HangUnnoticed, blind+" within the %s of --hang-for", p.ID, text.Seconds(s.Options.HangFor))
		r.Hint("make the command ask the app for an answer; if it checks the age of a heartbeat, " +
			"raise --hang-for past that age")
	default:
		r.Conclude(drill.Unjudged, drill.LimitReached,
			"%s did not notice within %s that the container was frozen, and may notice later", p.ID, text.Seconds(after))
		r.Hint("give --hang-for the time within which it must notice; for a heartbeat, " +
			"that is past the age which the command allows")
		r.Settings = []string{"test:", "  hang-for: 10m"}
	}
}

// asksApp reports whether the probe may need an answer from the app.
func asksApp(p *corev1.Probe) bool {
	return p.TCPSocket == nil && (p.Exec == nil || !podspec.OnlyLooks(p.Exec.Command))
}

// suggestHandler gives the liveness probe the handler of another probe, which the app must answer.
// A handler that needs a dependency would restart every pod in an outage, which is worse than
// the fault. So an app with dependencies gets the fix only if that handler passed through their loss.
func suggestHandler(s *drill.Subject, all *record.Set, c *drill.Container, r *drill.Result) {
	for _, kind := range []health.Kind{health.Readiness, health.Startup} {
		p := c.Probe(kind)
		if p == nil || !asksApp(p.Spec) {
			continue
		}
		evidence := "the app itself must answer that; no dependency ran here, so check that it needs none"
		if s.Options.OutageBegin != "" || len(s.Env.Dependencies) > 0 {
			if !passesInOutages(s, all.Outages, p) {
				r.Hintf("the %s probe's handler is no fix unless the outage drill shows that it needs no dependency; "+
					"add an endpoint that checks the app alone", kind)
				continue
			}
			evidence = "the app itself must answer that, and it kept passing in each outage"
		}
		suggestion := &fix.Suggestion{
			Summary:         fmt.Sprintf("give the livenessProbe the handler of the %sProbe", kind),
			Evidence:        evidence,
			LivenessHandler: &p.Spec.ProbeHandler,
		}
		if from, to := c.Probe(health.Liveness).Spec.TimeoutSeconds, p.Spec.TimeoutSeconds; to > from {
			suggestion.Summary += ", and its timeout"
			suggestion.Changes = []fix.Change{{Probe: health.Liveness, Field: fix.Timeout, From: from, To: to}}
		}
		r.Suggest(suggestion)
		return
	}
}

func passesInOutages(s *drill.Subject, all *record.Outages, p *drill.Probe) bool {
	return all != nil && len(all.Each) > 0 && !slices.ContainsFunc(all.Each, func(o *record.Outage) bool {
		attempts := o.Pod.Attempts.Of(p.ID).Since(o.From)
		untried := o.From.IsZero() || (len(attempts) == 0 && s.Env.Attempts)
		return !o.Loss.Cold && (untried || attempts.Any(record.Attempt.NotPassed))
	})
}

// suggestProbeGrace keeps a long grace period from delaying the restart of a hung app,
// by giving the liveness probe one of its own. It does nothing where there is little to gain.
func suggestProbeGrace(s *drill.Subject, all *record.Set, c *drill.Container, r *drill.Result) {
	const leastGrace = 30 * time.Second // the default, since an idle app drains sooner than a busy one
	var shutdown time.Duration
	if d := all.Deletion; d != nil {
		if Shutdown(s, all, c).Outcome != drill.Pass {
			return
		}
		shutdown = d.Pod.Events.Since(d.From).First(c.Name, pod.Exited).Time.Sub(d.From)
	}
	grace := max(leastGrace+c.Plan.PreStop.Min, 2*shutdown)
	if c.Plan.NoRestart || c.Plan.Grace < 2*grace {
		return
	}
	r.Suggest(&fix.Suggestion{
		Summary: fmt.Sprintf("set livenessProbe.%s to %d", fix.Grace, fix.WholeSeconds(grace)),
		Evidence: fmt.Sprintf("a hung app now waits the pod's grace period of %s before it is restarted; "+
			"pod deletion is not affected", text.Seconds(c.Plan.Grace)),
		Changes: []fix.Change{{Probe: health.Liveness, Field: fix.Grace, To: fix.WholeSeconds(grace)}},
	})
	if shutdown > 0 {
		r.Suggestion.Evidence += fmt.Sprintf("; shutdown took %s, which leaves %s to spare",
			text.Seconds(shutdown), text.Seconds(grace-shutdown))
	}
}
