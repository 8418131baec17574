package judge

import (
	"fmt"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

func attemptLane(label string, origin time.Time, attempts record.Attempts) drill.Lane {
	lane := drill.Lane{Label: label}
	for _, a := range attempts {
		shown := drill.Attempt{At: max(a.Began.Sub(origin), 0), Elapsed: a.Elapsed, Outcome: a.Outcome, Message: a.Message}
		lane.Attempts = append(lane.Attempts, shown)
	}
	return lane
}

func requestLane(label string, origin time.Time, requests traffic.Records) drill.Lane {
	lane := drill.Lane{Label: label}
	for _, r := range requests {
		shown := drill.Attempt{At: max(r.Began.Sub(origin), 0), Elapsed: r.Elapsed, Outcome: probe.Success}
		if !r.Worked() || r.Failed() {
			shown.Outcome, shown.Message = probe.Error, r.Request.Label+": "+r.Ending()
		}
		if r.Failed() {
			shown.Outcome = probe.Failure
		}
		if r.GotAnswer() || r.Failed() {
			lane.Attempts = append(lane.Attempts, shown)
		}
	}
	return lane
}

func drawStarts(starts record.Starts, c *drill.Container) (t drill.Timeline) {
	for i, start := range starts {
		name := fmt.Sprint("start ", i+1)
		if start.AfterKill {
			name = "after kill"
		}
		for _, p := range c.Probes {
			if poll := start.Poll(p.ID); len(poll.Attempts) > 0 {
				t.Lanes = append(t.Lanes, attemptLane(fmt.Sprintf("%s, %s", p.ID.Kind, name), poll.Started, poll.Attempts))
			}
		}
	}
	if budget := c.Forecast.StartBudget; budget != nil {
		t.Marks = []drill.Mark{
			{At: budget.Min, Label: "earliest kill", Computed: true}, {At: budget.Max, Label: "latest kill", Computed: true},
		}
	}
	return t
}

// draw adds a container's attempts and ends, and the pod's readiness and requests.
func draw(t *drill.Timeline, c *drill.Container, origin time.Time, seen *record.Pod) {
	const maxMarks = 8
	for _, p := range c.PeriodicProbes() {
		attempts := seen.Attempts.Of(p.ID).Where(func(a record.Attempt) bool { return !a.End().Before(origin) })
		if len(attempts) > 0 {
			t.Lanes = append(t.Lanes, attemptLane(p.ID.Kind.String(), origin, attempts))
		}
	}
	if requests := seen.Requests.Since(origin); len(requests) > 0 {
		t.Lanes = append(t.Lanes, requestLane("requests", origin, requests))
	}
	for _, e := range seen.Events.Since(origin) {
		var label string
		switch {
		case e.Reason == pod.Ready, e.Reason == pod.NotReady:
			label = string(e.Reason)
		case e.Container != c.Name:
		case e.Reason == pod.Killing && e.Cause != 0:
			label = "killed by " + e.Cause.String()
		case e.Reason == pod.Signalled:
			label = "stop signal"
		case e.Reason == pod.Killed:
			label = "SIGKILL"
		case e.Reason == pod.Exited:
			label = fmt.Sprint("exit ", e.Code)
		}
		if label != "" && len(t.Marks) < maxMarks {
			t.Marks = append(t.Marks, drill.Mark{At: e.Time.Sub(origin), Label: label})
		}
	}
}
