//go:build unix

package drill

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

func (s *session) lane(label string, origin time.Time, seen attempts) Lane {
	lane := Lane{Label: label}
	for _, a := range seen {
		shown := Attempt{At: max(a.Began.Sub(origin), 0), Elapsed: a.Elapsed, Outcome: a.Result.Outcome}
		if !a.passed() {
			shown.Message = s.quote(a)
		}
		lane.Attempts = append(lane.Attempts, shown)
	}
	return lane
}

func requestLane(label string, origin time.Time, records traffic.Records) Lane {
	lane := Lane{Label: label}
	for _, r := range records {
		shown := Attempt{At: max(r.Began.Sub(origin), 0), Elapsed: r.Elapsed, Outcome: probe.Success}
		if r.Failed() {
			shown.Outcome, shown.Message = probe.Failure, fmt.Sprintf("port %d: %s", r.Port, r.Outcome)
		}
		if r.Outcome != traffic.InFlight {
			lane.Attempts = append(lane.Attempts, shown)
		}
	}
	return lane
}

func (s *session) drawStarts(r *Result, c *corev1.Container) {
	for i, t := range s.starts {
		name := fmt.Sprint("start ", i+1)
		if t.afterKill {
			name = "after kill"
		}
		for _, kind := range kindsOf(c) {
			if seen := t.probe(c, kind).attempts; len(seen) > 0 {
				r.Timeline.Lanes = append(r.Timeline.Lanes, s.lane(fmt.Sprintf("%s, %s", kind, name), t.containers[c.Name].startedAt, seen))
			}
		}
	}
	if budget := s.plan(c).Forecast().StartBudget; budget != nil {
		r.Timeline.Marks = append(r.Timeline.Marks, Mark{budget.Min, "earliest kill", true}, Mark{budget.Max, "latest kill", true})
	}
}

// draw adds a container's attempts, its ends, and the pod's readiness and requests.
func (s *session) draw(t *Timeline, c *corev1.Container, origin time.Time, seen events, requests traffic.Records) {
	const maxMarks = 8
	seen = seen.since(origin)
	for _, kind := range periodicKinds(c) {
		if attempts := seen.attempts(c.Name, kind); len(attempts) > 0 {
			t.Lanes = append(t.Lanes, s.lane(kind.String(), origin, attempts))
		}
	}
	if requests = requests.Since(origin); len(requests) > 0 {
		t.Lanes = append(t.Lanes, requestLane("requests", origin, requests))
	}
	for _, e := range seen {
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
			label = fmt.Sprint("exit ", e.Exit.Code)
		}
		if label != "" && len(t.Marks) < maxMarks {
			t.Marks = append(t.Marks, Mark{At: e.Time.Sub(origin), Label: label})
		}
	}
}
