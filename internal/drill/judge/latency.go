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
	"github.com/sonde/sonde/pod"
)

const queueHint = "the probes are quick while the app is idle, and wait for a free worker under traffic; " +
	"first give the app more workers or threads, or answer probes on a thread of their own, " +
	"since a longer timeout only covers this much traffic"

// Latency judges whether each probe answers within half of its timeout.
func Latency(s *drill.Subject, all *record.Set, c *drill.Container) *drill.Result {
	r := drill.NewResult(drill.Latency, c)
	if skipUnprobed(r, c) || all.Starts == nil {
		return r
	}
	r.LowerBound = !s.Env.Image || all.Starts[0].Pod.NoCPULimit
	defer excuseMissing(all, r)
	for _, p := range c.Probes {
		if poll := all.Starts[0].Poll(p.ID); poll.State == record.TooSlow {
			reason, message := pollTrouble(s, poll)
			r.Fail(reason, "%s", message)
			r.Time(p.ID.Kind.String()+"Slowest", poll.Takes)
			r.Suggest(fix.LongerTimeout(p.ID.Kind, p.Check.Timeout, poll.Takes))
		}
	}
	w := all.Watch
	if !r.Open() || !started(s, all.Starts, r, health.Liveness, health.Readiness) || w == nil {
		excuse(r, all.Starts[0].Pod)
		return r
	}
	defer underTraffic(r, w.Pod)
	count := describeLatency(s, all, c, r)
	for _, p := range c.PeriodicProbes() {
		first := all.Starts.Settled(w.Pod, p.ID)
		switch slow := confirmSlow(s, all, p); {
		case len(first.Slow(p)) == 0:
		case all.Retiming == nil:
			return r
		case slow == nil:
			r.Hintf("%d of %s took over half of the timeout; in a second run of %s, none did", len(first.Slow(p)),
				text.Count(len(first), p.ID.Kind.String()+" attempt"),
				text.Count(len(all.Starts.Settled(all.Retiming.Pod, p.ID)), "attempt"))
		default:
			slow.blame(r)
		}
	}
	switch trouble := watchTrouble(s, w); {
	case !r.Open():
		if excuse(r, all.Retiming.Pod); w.Pod.LoadFailure != nil {
			r.Hint(w.Pod.LoadFailure.Error())
		}
	case w.Pod.LoadFailure != nil:
		r.Conclude(drill.Unjudged, drill.CommandFailed, "%s", w.Pod.LoadFailure)
		r.Output = w.Pod.LoadFailure.Output
	case trouble != nil && !s.Options.Selects(drill.Start): // no other drill would tell of it
		r.Fail(trouble.reason, "while its probes were timed, %s", trouble.message)
		excuse(r, w.Pod)
	case count == 0 && w.Pod.Completed:
		r.Conclude(drill.Skipped, drill.Completed, "the pod completed its work before a probe ran")
	case count == 0:
		r.Conclude(drill.Unjudged, drill.NotSteady, "no probe of container %q passed in the watch: see the start drill",
			c.Name)
	default:
		r.Conclude(drill.Pass, drill.AnswersInTime, "each probe of container %q answers within half of its timeout", c.Name)
	}
	return r
}

// describeLatency states the evidence, and returns the number of attempts in it.
func describeLatency(s *drill.Subject, all *record.Set, c *drill.Container, r *drill.Result) (count int) {
	var figures []string
	var timeline drill.Timeline
	var worst time.Duration
	for _, p := range c.Probes {
		kind, made := p.ID.Kind.String(), all.Starts.Settled(all.Watch.Pod, p.ID)
		if p.ID.Kind == health.Startup {
			// The kubelet needs one pass of it, so one slow attempt does no harm.
			made = all.Starts[0].Poll(p.ID).Attempts.Where(record.Attempt.Passed)
		} else {
			lane := attemptLane(kind, all.Watch.Pod.Began, all.Watch.Pod.Attempts.Of(p.ID))
			lane.Timeout = p.Check.Timeout
			timeline.Lanes = append(timeline.Lanes, lane)
		}
		if len(made) == 0 {
			continue
		}
		count, worst = count+len(made), max(worst, made.Slowest())
		r.Time(kind+"Slowest", made.Slowest())
		r.Time(kind+"Timeout", p.Check.Timeout)
		if made.Any(record.Attempt.TimedOut) {
			figures = append(figures, kind+" timed out after "+text.Seconds(p.Check.Timeout))
		} else {
			figures = append(figures, kind+" "+text.Seconds(made.Slowest()))
		}
	}
	r.Time("slowest", worst)
	if r.Measurements["attempts"], r.Timelines = float64(count), []drill.Timeline{timeline}; count > 0 {
		r.Measure("slowest of %s %s: %s", text.Count(count, "attempt"), s.Under(), strings.Join(figures, ", "))
	}
	return count
}

// A slowProbe is one that was slow in the watch, and again in its second run.
type slowProbe struct {
	probe *drill.Probe
	// slowest is its slowest pass. unanswered has the kubelet's words if even a long timeout was not enough.
	slowest          time.Duration
	unanswered, hint string
	// queues is true if it is quick on an idle app, and slow beside slow requests.
	queues bool
}

// confirmSlow returns nil unless the probe was slow twice.
func confirmSlow(s *drill.Subject, all *record.Set, p *drill.Probe) *slowProbe {
	first := all.Starts.Settled(all.Watch.Pod, p.ID)
	if all.Retiming == nil || len(first.Slow(p)) == 0 {
		return nil
	}
	again := all.Retiming.Pod
	second := all.Starts.Settled(again, p.ID)
	slow, ready := second.Slow(p), again.Events.First("", pod.Ready)
	onlyAtFirst := len(slow) == 1 && ready != nil && slow[0].Began.Before(ready.Time)
	if len(second) > 0 && (len(slow) == 0 || onlyAtFirst) {
		return nil
	}
	both := slices.Concat(first, second)
	found := &slowProbe{probe: p, slowest: both.Where(record.Attempt.Passed).Slowest(),
		hint: all.Retiming.Hints[p.ID.String()]}
	if len(second) == 0 || slow.Last().TimedOut() {
		found.unanswered = both.Slow(p).Last().Message
	}
	quickWhenIdle := slices.ContainsFunc(all.Starts, func(start *record.Start) bool {
		idle := start.Poll(p.ID).Attempts
		return idle.Last().Passed() && idle.Last().Elapsed < max(found.slowest, p.Check.Timeout)/4 &&
			!idle.Any(record.Attempt.TimedOut)
	})
	found.queues = quickWhenIdle && (s.Options.Load != "" || again.Requests.Slowest() >= p.Check.Timeout/2)
	return found
}

func (p *slowProbe) blame(r *drill.Result) {
	id, timeout := p.probe.ID, p.probe.Check.Timeout
	message := fmt.Sprintf("%s gets no answer in time: %s", id, p.unanswered)
	if p.unanswered == "" {
		how := "over half of"
		if p.slowest > timeout {
			how = "past"
		}
		message = fmt.Sprintf("%s takes up to %s, %s its timeout of %s", id, text.Seconds(p.slowest), how,
			text.Seconds(timeout))
		r.Time(id.Kind.String()+"Slowest", p.slowest)
		r.Measurements["slowestSeconds"] = max(r.Measurements["slowestSeconds"],
			r.Measurements[id.Kind.String()+"SlowestSeconds"])
	}
	if r.Fail(drill.SlowProbe, "%s", message); p.queues && !slices.Contains(r.Hints, queueHint) {
		r.Message = "the probes queue behind requests, so the app needs more workers: " + r.Message
	}
	p.advise(r)
}

func (p *slowProbe) advise(r *drill.Result) {
	if p.queues {
		r.Hint(queueHint)
	} else {
		r.Hint(p.hint)
	}
	if timeout := p.probe.Check.Timeout; p.slowest > timeout/2 {
		r.Suggest(fix.LongerTimeout(p.probe.ID.Kind, timeout, p.slowest))
	}
}
