//go:build unix

package drill

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

const (
	// errorsInARow is how many the kubelet's prober sees before it discards a run.
	errorsInARow = 3
	// confirmFor is how long a fault that waiting cannot cure must last to count.
	confirmFor = 5 * time.Second
	// slowAtFirst is the least time for which a new app may answer slowly.
	slowAtFirst = 10 * time.Second
	// diagnoseEvery is the time between looks for a cause.
	diagnoseEvery = 3 * time.Second
)

// A probeState is how far a probe got while its container started.
type probeState uint8

const (
	notTried   probeState = iota
	failing               // until Sonde gave up
	erroring              // its attempts are errors, which the kubelet discards
	outputHeld            // it exits with 0, and a child holds its output
	tooSlow               // it passes, but not within its timeout
	passed
)

// A probeProgress records a probe's attempts from container start to its first pass.
type probeProgress struct {
	state    probeState
	attempts attempts
	// after is when it first passed, from the container's start.
	after time.Duration
	// takes is how long a tooSlow probe took.
	takes time.Duration
	// waited is how long a probe that never passed was tried.
	waited time.Duration
	cause  diagnose.Finding
}

// A poller polls one probe of one instance.
type poller struct {
	*probeProgress
	c     *containerRun
	inst  *instance
	kind  health.Kind
	check health.Check
	// diagnosed is when a cause was last looked for, and known when it was found.
	diagnosed, known time.Time
}

func (p *poller) age() time.Duration { return time.Since(p.inst.startedAt) }

// pollUntilPass returns when the probe passes, there is no use in going on, or ctx ends.
func (p *poller) pollUntilPass(ctx context.Context) {
	defer func() { p.waited = p.age() }()
	for timeouts := 0; ; {
		a, ok := p.dialFirst(ctx)
		if !ok {
			return
		}
		p.attempts, p.state = append(p.attempts, a), failing
		p.c.run.diagnoser.Record(pod.Event{Time: time.Now(), Container: p.c.spec.Name, Reason: pod.Probed, Attempt: &a.Attempt})
		switch {
		case a.passed():
			p.state, p.after = passed, max(a.Began.Sub(p.inst.startedAt), time.Nanosecond)
			if a.Elapsed > 100*time.Millisecond {
				p.datePass(ctx, a)
			}
			return
		case a.errored() && p.errorsLast():
			p.state = erroring
			p.diagnose(ctx)
			return
		case a.failed() && a.timedOut():
			if timeouts++; timeouts%2 == 0 && p.onlySlow(ctx) {
				p.diagnose(ctx)
				return
			}
		}
		p.c.run.tell(Progress{Drill: p.c.run.options.drill, News: fmt.Sprintf("%s: %s", p.kind, p.c.run.quote(a))})
		if p.hopeless(ctx) || !wait.For(ctx, p.pause(a)) {
			return
		}
	}
}

// datePass corrects the time of a first pass that was slow. It may have waited in
// the listen queue for the app to start, and a second attempt shows for how long.
func (p *poller) datePass(ctx context.Context, first attempt) {
	if second, ok := p.c.try(ctx, p.kind, p.check.Prober, p.check.Timeout); ok && second.passed() {
		p.after += max(first.Elapsed-second.Elapsed, 0)
	}
}

// dialFirst makes an attempt that returns at once from a closed port. A gRPC
// attempt would wait there, and retry too seldom to time a start with.
func (p *poller) dialFirst(ctx context.Context) (attempt, bool) {
	if grpc, ok := p.check.Prober.(*probe.GRPC); ok {
		if a, ok := p.c.try(ctx, p.kind, &probe.TCP{Host: grpc.Host, Port: grpc.Port, Dial: grpc.Dial}, p.check.Timeout); !a.passed() {
			return a, ok
		}
	}
	return p.c.try(ctx, p.kind, p.check.Prober, p.check.Timeout)
}

// pause is the time to the next attempt. A closed port costs the app nothing, so
// it is polled every 1% of the elapsed time, which is then the error of the
// measured start. An app that answers is asked less often.
func (p *poller) pause(last attempt) time.Duration {
	switch {
	case last.Result.Code == http.StatusTooManyRequests:
		return p.check.Period
	case last.refused():
		return min(max(50*time.Millisecond, p.age()/100), 500*time.Millisecond)
	}
	return min(max(200*time.Millisecond, p.age()/40), time.Second)
}

// errorsLast reports whether the latest errors are ones that the kubelet would see too.
func (p *poller) errorsLast() bool {
	errors := p.attempts.streak(attempt.errored)
	return len(errors) >= errorsInARow && (p.age() >= p.check.InitialDelay || time.Since(errors[0].Began) >= confirmFor)
}

// onlySlow tells a slow probe from an app that does not answer yet. A new app is
// often slow, so this counts only once the kubelet would have given up on it.
func (p *poller) onlySlow(ctx context.Context) bool {
	if p.age() < min(max(slowAtFirst, p.check.InitialDelay), 3*slowAtFirst) {
		return false
	}
	for range 2 {
		a, ok := p.c.try(ctx, p.kind, p.check.Prober, max(leastPatience/2, 2*p.check.Timeout))
		if ok && a.held() {
			p.attempts, p.state = append(p.attempts, a), outputHeld
			return true
		}
		if !ok || !a.passed() || a.Elapsed <= p.check.Timeout {
			return false
		}
		p.takes = a.Elapsed
	}
	p.state = tooSlow
	return true
}

// hopeless looks for the cause of the failures, and reports whether that cause
// makes further waiting useless.
func (p *poller) hopeless(ctx context.Context) bool {
	if p.age() >= time.Second && time.Since(p.diagnosed) >= diagnoseEvery {
		p.diagnose(ctx)
	}
	if p.cause.Hint == "" || time.Since(p.known) < confirmFor {
		return false
	}
	switch p.cause.Class {
	case diagnose.Permanent:
		return true
	case diagnose.PermanentOnceStarted:
		return p.age() >= p.deadline()
	default:
		return false
	}
}

// deadline is the latest age at which the kubelet kills a container whose probes
// all fail. Where no probe kills, it is that of a liveness probe with the defaults.
func (p *poller) deadline() time.Duration {
	if budget := p.c.run.plan(p.c.spec).Forecast().StartBudget; budget != nil {
		return max(budget.Max, p.check.InitialDelay)
	}
	return p.check.InitialDelay + 30*time.Second
}

func (p *poller) diagnose(ctx context.Context) {
	found := p.c.diagnoseAttempt(ctx, p.attempts.last())
	p.diagnosed = time.Now()
	if ctx.Err() != nil || found == p.cause {
		return
	}
	p.cause, p.known = found, p.diagnosed
	if found.Hint != "" && found.Class != diagnose.Unknown {
		p.c.run.tell(Progress{Drill: p.c.run.options.drill, Cause: found.Hint})
	}
}

// trouble says why the probe does not pass, or returns "".
func (s *session) trouble(container string, kind health.Kind, p *probeProgress) string {
	subject := fmt.Sprintf("the %s probe of container %q", kind, container)
	switch {
	case p.state == passed:
		return ""
	case p.state == tooSlow:
		return fmt.Sprintf("%s takes %s, past its timeout of %s", subject, text.Seconds(p.takes), text.Seconds(s.check(s.container(container), kind).Timeout))
	case p.state == outputHeld:
		return fmt.Sprintf("%s gives no verdict: %s", subject, s.quote(p.attempts.last()))
	case p.state == erroring:
		return fmt.Sprintf("%s errors: %s", subject, s.quote(p.attempts.last()))
	case len(p.attempts) > 0:
		return fmt.Sprintf("%s never passed in %s: %s", subject, text.Seconds(p.waited.Round(time.Second/2)), s.quote(p.attempts.last()))
	case p.waited > 0:
		return fmt.Sprintf("%s had not answered after %s", subject, text.Seconds(p.waited.Round(time.Second/2)))
	}
	return ""
}

// quote gives the kubelet's words for an attempt that did not pass.
func (s *session) quote(a attempt) string {
	message := text.Shorten(strings.TrimSpace(s.redactor.String(a.Result.Message)), 200)
	return cmp.Or(message, fmt.Sprintf("the command exited with code %d, and printed nothing", a.Result.Code))
}
