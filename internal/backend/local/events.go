//go:build unix

package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// observe turns an event of the runner into a part of the record.
func (p *runningPod) observe(e pod.Event) {
	if e.Attempt != nil && p.container(e.Container).checks.Get(e.Attempt.Kind) == nil {
		return // a scenario gave the runner a startup probe that the manifest does not have
	}
	p.diagnoser.Record(e)
	defer p.deployment.OnChange()
	p.mu.Lock()
	defer p.mu.Unlock()
	switch e.Reason {
	case pod.Unhealthy, pod.ProbeWarning: // the same attempt comes as Probed
	case pod.Probed:
		if err := e.Attempt.Result.Err; errors.Is(err, probe.ErrLocal) {
			p.err = cmp.Or(p.err, err)
		}
		p.seen.Attempts, p.raw = append(p.seen.Attempts, p.attemptOf(e.Container, *e.Attempt)), append(p.raw, e)
	case pod.Ready, pod.NotReady:
		if !p.deployment.ManualEndpoint {
			p.clients.SetEndpoint(e.Reason == pod.Ready)
		}
		fallthrough
	default:
		p.seen.Events = append(p.seen.Events, p.eventLocked(e))
	}
}

func (p *runningPod) eventLocked(e pod.Event) record.Event {
	event := record.Event{Time: time.Now(), Container: e.Container, Reason: e.Reason, Cause: e.Cause, Delay: e.Delay}
	if e.Err != nil {
		event.Error, event.Refused = p.quote(e.Err.Error()), diagnose.Refused(e.Err)
	}
	if e.Container == "" {
		return event
	}
	c := p.container(e.Container)
	switch e.Reason {
	case pod.Started:
		c.stopping, c.completed = false, false
	case pod.Killing:
		c.stopping, event.Unplanned = true, e.Cause != 0
	case pod.Exited:
		event.Code, event.OOMKilled = e.Exit.Code, e.Exit.OOMKilled
		c.completed = !c.stopping && e.Exit.Code == 0 && podspec.MayComplete(&p.backend.spec.Pod.Spec, c.spec)
		event.Unplanned = !c.stopping && !c.completed
	case pod.Failed, pod.FailedPostStartHook:
		event.Unplanned = true
	default:
	}
	if started := p.seen.Events.Last(e.Container, pod.Started); started != nil && event.Unplanned {
		event.Age = event.Time.Sub(started.Time)
	}
	return event
}

func (p *runningPod) attemptOf(container string, a health.Attempt) record.Attempt {
	r := a.Result
	attempt := record.Attempt{
		Probe: drill.ProbeID{Container: container, Kind: a.Kind},
		Began: a.Began, Elapsed: a.Elapsed, Outcome: r.Outcome, Code: r.Code,
	}
	switch {
	case errors.Is(r.Err, probe.ErrOutputHeld):
		// In a cluster a pass would come no sooner than the timeout, and perhaps never.
		if attempt.Fault = record.OutputHeld; r.Outcome.Passed() {
			attempt.Outcome = probe.Failure
			r.Message = "the command exited with 0, but a child still held its output after " + text.Seconds(a.Elapsed)
		}
	case diagnose.Refused(r.Err):
		attempt.Fault = record.Refused
	case errors.Is(r.Err, context.DeadlineExceeded):
		attempt.Fault = record.TimedOut
	}
	if !attempt.Passed() {
		attempt.Message = cmp.Or(p.quote(r.Message),
			fmt.Sprintf("the command exited with code %d, and printed nothing", r.Code))
	}
	return attempt
}

func (p *runningPod) quote(message string) string {
	return text.Shorten(strings.TrimSpace(p.backend.redactor.String(message)), 200)
}

func (p *runningPod) Probe(ctx context.Context, id drill.ProbeID, timeout time.Duration) record.Attempt {
	c, began := p.container(id.Container), time.Now()
	if c.running() == nil {
		return record.Attempt{}
	}
	prober := c.checks.Get(id.Kind).Prober
	result := probe.Result{Outcome: probe.Success}
	if grpc, ok := prober.(*probe.GRPC); ok {
		// A gRPC attempt would wait at a closed port, and retry too seldom to time a start with.
		result = (&probe.TCP{Host: grpc.Host, Port: grpc.Port, Dial: grpc.Dial}).Probe(ctx, timeout)
	}
	if result.Outcome.Passed() {
		result = prober.Probe(ctx, timeout)
	}
	a := health.Attempt{Kind: id.Kind, Result: result, Began: began, Elapsed: time.Since(began)}
	if ctx.Err() == nil {
		p.observe(pod.Event{Time: time.Now(), Container: id.Container, Reason: pod.Probed, Attempt: &a})
	}
	return p.attemptOf(id.Container, a)
}

func (p *runningPod) Diagnose(ctx context.Context, a record.Attempt) diagnose.Finding {
	p.mu.Lock()
	i, raw := slices.Index(p.seen.Attempts, a), p.raw
	p.mu.Unlock()
	if i < 0 || ctx.Err() != nil {
		return diagnose.Finding{}
	}
	found := p.diagnoser.Attempt(ctx, a.Probe.Container, raw[i].Attempt)
	found.Cause, found.Hint = p.backend.redactor.String(found.Cause), p.backend.redactor.String(found.Hint)
	return found
}
