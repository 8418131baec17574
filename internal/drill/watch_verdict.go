//go:build unix

package drill

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

func (s *session) judgeWatch(w *watch) {
	if s.runs(Start) {
		s.judgeStartOfWatch(w)
		s.excuseDependencyTrouble(s.applying[Start], w.run.began)
	}
	s.judgeLatency(w)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.findings.failsUndisturbed = s.runs(Start) && w.failed()
}

// startResultFor returns the result that tells of a container: its own, or else the first.
func (s *session) startResultFor(container string) *Result {
	return cmp.Or(s.result(Start, container), s.applying[Start][0])
}

func (s *session) judgeStartOfWatch(w *watch) {
	culprit := s.blameWatch(w)
	if culprit == nil && !w.completed {
		s.judgePorts(w)
	}
	for _, port := range s.traffic.Ports {
		if requests := w.requests.To(port.Number); culprit != nil && len(requests) > 0 && requests[0].Outcome == traffic.Refused {
			culprit.hint(fmt.Sprintf("the pod was Ready before its Service's port %d opened", port.Number))
		}
	}
	for _, r := range s.applying[Start] {
		c := s.container(r.Container)
		if started := w.seen.first(c.Name, pod.Started); started != nil {
			s.draw(&r.Timeline, c, started.Time, w.seen, w.requests)
		}
		s.describeWatch(r, c, w)
		s.judgeInspection(r, c, w)
		switch budget := s.plan(c).Forecast().StartBudget; {
		case !r.open():
		case culprit != nil:
			r.block("the watch ended early, because of container %q", culprit.Container)
		case w.completed:
			r.pass("container %q starts, and completes its work after %s", c.Name, text.Seconds(w.until.Sub(w.run.began)))
		case budget == nil:
			r.pass("container %q starts and stays Ready, and has no probe that could kill it", c.Name)
		default:
			r.pass("container %q starts in %s, within its budget of %s, and stays Ready", c.Name, text.Seconds(s.slowestStart(c, budgetKind(c))), text.Seconds(budget.Min))
		}
	}
}

// blameWatch fails the result that the watch's failure falls on, and returns it.
func (s *session) blameWatch(w *watch) *Result {
	if !w.failed() {
		return nil
	}
	if end := w.end; end != nil {
		r := s.startResultFor(end.Container)
		if end.Reason != pod.Killing {
			r.addFailure("%s", end)
			r.hint(w.run.endHint(end))
		} else {
			last := w.seen.attempts(end.Container, end.Cause).where(attempt.failed).last()
			r.addFailure("%s: %s", end, s.quote(last))
			s.sizeRelapse(r, w, last)
		}
		r.Output = s.lastLines(&w.run.containerRun(end.Container).output)
		s.offerSkip(r, end.Container)
		return r
	}
	id := cmp.Or(w.failing, w.unreadyProbe())
	r := s.startResultFor(id.container.Name)
	streak := w.seen.attempts(id.container.Name, id.kind).streak(func(a attempt) bool { return !a.passed() })
	last := w.seen.attempts(id.container.Name, id.kind).where(func(a attempt) bool { return !a.passed() }).last()
	switch {
	case last.Kind == 0:
		r.addFailure("the pod was not Ready after %s under its own probes", text.Seconds(w.until.Sub(w.run.began)))
	case w.readyAt.IsZero():
		r.addFailure("at its own period, the %s probe of container %q did not pass in %s: %s", id.kind, id.container.Name, text.Seconds(w.until.Sub(w.run.began)), s.quote(last))
	case w.unready != nil:
		r.addFailure("container %q turned unready %s after the pod was Ready: %s", id.container.Name, text.Seconds(w.unready.Time.Sub(w.readyAt)), s.quote(last))
	default:
		r.addFailure("the %s probe of container %q passed at first, and then failed %d times in a row: %s", id.kind, id.container.Name, len(streak), s.quote(last))
		r.Computed = fmt.Sprintf("the kubelet acts on %d failures in a row", s.check(id.container, id.kind).FailureThreshold)
	}
	r.Output = s.lastLines(&w.run.containerRun(id.container.Name).output)
	return r
}

// unreadyProbe returns the readiness or startup probe that failed last.
func (w *watch) unreadyProbe() *probeID {
	for _, e := range slices.Backward(w.seen) {
		if e.Reason == pod.Probed && e.Attempt.Kind != health.Liveness && !e.Attempt.Result.Outcome.Passed() {
			return &probeID{w.run.container(e.Container), e.Attempt.Kind}
		}
	}
	return &probeID{w.run.server(), health.Readiness}
}

// describeWatch states the evidence, and tells of failures that had no effect.
func (s *session) describeWatch(r *Result, c *corev1.Container, w *watch) {
	if w.readyAt.IsZero() {
		return
	}
	var counts []string
	for _, kind := range periodicKinds(c) {
		made := w.seen.attempts(c.Name, kind)
		count := text.Count(len(made), kind.String()+" attempt")
		if s.tooRare(c, kind) {
			count += fmt.Sprintf(" after a quiet gap, since its period is %s", text.Seconds(s.check(c, kind).Period))
		}
		counts = append(counts, count)
		if bad := made.begunSince(w.readyAt).where(func(a attempt) bool { return !a.passed() && !a.timedOut() }); len(bad) > 0 && !w.failed() {
			r.hint(fmt.Sprintf("%d of %s did not pass, though too few in a row to have an effect: %s", len(bad), text.Count(len(made), kind.String()+" attempt"), s.quote(bad[0])))
		}
	}
	r.time("watched", w.until.Sub(w.readyAt))
	r.addMeasured("watched for %s after Ready", text.Seconds(w.until.Sub(w.readyAt).Round(time.Second/10)))
	if len(counts) > 0 {
		r.Measured += " (" + text.List(counts) + ")"
	}
	r.Measured += ", " + s.underWhat()
	if s.traffic.Active() {
		r.Measurements["requests"] = float64(len(w.requests))
	}
}
