// Package judge turns records into results. Each judge is a pure function that gives
// one drill's result for one container. It starts nothing, reads no clock, and changes
// no other result. While a record that it needs is missing, its result stays open.
package judge

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// owns reports whether c's result tells of what the other container did: it is that
// container, or that has no result of its own and c is the first.
func owns(s *drill.Subject, c *drill.Container, other string) bool {
	if slices.Contains(s.Probed(), s.Container(other)) {
		return c.Name == other
	}
	return c == s.Probed()[0]
}

// startTrouble says what kept the pod from starting, other than a probe. The reason is "" if nothing did.
func startTrouble(s *drill.Subject, start *record.Start) (reason drill.Reason, message, hint string) {
	switch {
	case start.Hook != nil:
		return drill.HookFailed, start.Hook.Message, "helm install stops at a hook that fails; " +
			"if it only needs longer, raise --start-limit, and if the app does not need it, leave it out with --without"
	case start.End != nil:
		return endReason(start.End), start.End.String(), endHint(s, start.Pod, start.End)
	case start.Stuck == "":
		return "", "", ""
	}
	c, what := s.Container(start.Stuck), "was still in its postStart hook"
	if c.Role == drill.Init {
		what = "had not finished"
	} else if s.Env.Cluster {
		what = "had not made the pod Ready"
	}
	waited := min(s.StartLimit(c), start.Took.Round(time.Second))
	return drill.StartStuck, fmt.Sprintf("container %q %s after %s", c.Name, what, text.Seconds(waited)),
		cmp.Or(start.Pod.Containers[c.Name].HookHint, "if it only needs longer, raise --start-limit")
}

func endReason(end *record.Event) drill.Reason {
	switch {
	case end.OOMKilled:
		return drill.OutOfMemory
	case end.Reason == pod.FailedPostStartHook:
		return drill.HookFailed
	case end.Reason == pod.Killing:
		return drill.KilledByProbe
	}
	return drill.Crashed
}

func endHint(s *drill.Subject, p *record.Pod, end *record.Event) string {
	if s.Options.Diagnose && end.Reason == pod.Exited && end.Code == 0 {
		return "a container ends with its main process, so a server must stay in the foreground"
	}
	return p.Containers[end.Container].ExitHint
}

// pollTrouble says why the probe did not pass in a timed start. The reason is "" if it did, or was not tried.
func pollTrouble(s *drill.Subject, p *record.Poll) (drill.Reason, string) {
	last, waited := p.Attempts.Last(), text.Seconds(p.Waited.Round(time.Second/2))
	switch p.State {
	case record.TooSlow:
		return drill.SlowProbe, fmt.Sprintf("%s takes %s, past its timeout of %s",
			p.Probe, text.Seconds(p.Takes), text.Seconds(s.Probe(p.Probe).Check.Timeout))
	case record.Holding:
		return drill.ProbeMisconfigured, fmt.Sprintf("%s gives no verdict: %s", p.Probe, last.Message)
	case record.Erroring:
		return drill.ProbeMisconfigured, fmt.Sprintf("%s errors: %s", p.Probe, last.Message)
	case record.Failing:
		// An app that lacks something answers with a 5xx, or not at all.
		rejected := !s.Probe(p.Probe).IsExec() && last.Code/100 == 4 && last.Code != http.StatusTooManyRequests
		reason := drill.ProbeNeverPasses
		if rejected || p.Cause.Class == diagnose.Permanent {
			reason = drill.ProbeMisconfigured
		}
		return reason, fmt.Sprintf("%s never passed in %s: %s", p.Probe, waited, last.Message)
	case record.NotTried:
		if p.Waited > 0 {
			return drill.ProbeNeverPasses, fmt.Sprintf("%s had not answered after %s", p.Probe, waited)
		}
	case record.Passed:
	}
	return "", ""
}

// started reports whether the pod starts, and these probes of the result's container
// pass. If they do not, it concludes the result.
func started(s *drill.Subject, starts record.Starts, r *drill.Result, kinds ...health.Kind) bool {
	if starts == nil {
		return false
	}
	start := starts[0]
	reason, message, hint := startTrouble(s, start)
	culprit := start.Culprit()
	for _, p := range start.Polls {
		own := p.Probe.Container == r.Container
		holdsUp := p.Probe.Kind == health.Startup && p.State < record.TooSlow &&
			(own || s.Container(p.Probe.Container).Role == drill.Sidecar)
		holdsUp = holdsUp || s.Env.Cluster // there, each drill begins with replicas that are Ready
		if (holdsUp || (own && slices.Contains(kinds, p.Probe.Kind))) && reason == "" && !start.Pod.Completed {
			reason, message = pollTrouble(s, p)
			hint, culprit = p.Cause.Hint, p.Probe.Container
		}
	}
	switch {
	case reason == "" && start.Pod.Completed && !start.Passed():
		r.Conclude(drill.Skipped, drill.Completed, "the pod completed its work before its probes passed")
	case reason == "":
		return true
	case s.Options.Selects(drill.Start) && start.Culprit() != "":
		r.Conclude(drill.Unjudged, drill.NotStarted, "the pod did not start: see the start drill")
	case s.Options.Selects(drill.Start):
		r.Conclude(drill.Unjudged, drill.NotStarted,
			"a probe of container %q does not pass to begin with: see the start drill", culprit)
	case r.Drill == drill.Latency && start.Culprit() == "": // no other drill would tell of it
		r.Fail(reason, "%s", message)
	default:
		r.Conclude(drill.Unjudged, drill.NotStarted, "%s", message)
	}
	if !s.Options.Selects(drill.Start) && reason != "" {
		r.Hint(hint)
		r.Output = start.Pod.Containers[culprit].Output
	}
	return false
}

// steady reports whether the pod was well when its drill began. If not, it concludes the result.
func steady(p *record.Pod, r *drill.Result) bool {
	switch end := p.Events.End(); {
	case p.Unsteady == "":
		return true
	case p.Completed:
		r.Conclude(drill.Skipped, drill.Completed,
			"the pod completed its work after %s, before this drill could begin", text.Seconds(p.Until.Sub(p.Began)))
	case p.Obstacle != nil:
		r.Conclude(drill.Unjudged, p.Obstacle.Reason, "%s", p.Obstacle.Cause)
		r.Hint(p.Obstacle.Hint)
	case end != nil:
		r.Conclude(drill.Unjudged, drill.NotSteady, "%s, before this drill could begin", end)
		r.Output = p.Containers[end.Container].Output
	default:
		r.Conclude(drill.Unjudged, drill.NotSteady, "this drill could not begin, because %s", p.Unsteady)
	}
	return false
}

// skipUnprobed skips the result, and reports true, if the container has no probe.
func skipUnprobed(r *drill.Result, c *drill.Container) bool {
	if c.Probes == nil {
		r.Conclude(drill.Skipped, drill.NoProbe, "container %q has no probe", c.Name)
	}
	return c.Probes == nil
}

func isJob(s *drill.Subject) bool {
	return s.Spec.Workload.Kind == "Job" || s.Spec.Workload.Kind == "CronJob"
}
