//go:build unix

package scenario

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/wait"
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

// A poller polls one probe of a container that has just started.
type poller struct {
	trial *trial
	probe *drill.Probe
	poll  *record.Poll
	// delay is the container's age at the first attempt, and limit its age at the last.
	delay, limit time.Duration
	paced        bool
	// diagnosed is when a cause was last looked for, and known when it was found.
	diagnosed, known time.Time
}

func (t *trial) newPoller(probe *drill.Probe, delays *variants) *poller {
	p := &poller{trial: t, probe: probe, poll: &record.Poll{Probe: probe.ID}, paced: t.avoid.Has(record.Polled)}
	p.limit = t.subject.StartLimit(t.subject.Container(probe.ID.Container))
	switch {
	case delays != nil:
		p.delay = delays.delay(probe)
		p.limit += p.delay
	case p.paced || probe.IsExec():
		p.delay = probe.Check.InitialDelay
		p.limit = max(p.limit, p.delay*3/2+min(p.delay, confirmFor))
	}
	return p
}

func (p *poller) age() time.Duration { return time.Since(p.poll.Started) }

func (p *poller) try(ctx context.Context, timeout time.Duration) record.Attempt {
	return p.trial.pod.Probe(ctx, p.probe.ID, timeout)
}

// untilPass returns when the probe passes, there is no use in going on, or ctx ends.
func (p *poller) untilPass(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, p.limit-p.age())
	defer cancel()
	poll := p.poll
	defer func() { poll.Waited = p.age() }()
	for timeouts := 0; ; {
		a := p.try(ctx, p.probe.Check.Timeout)
		if ctx.Err() != nil {
			return
		}
		poll.Attempts, poll.State = append(poll.Attempts, a), record.Failing
		if a.TimedOut() {
			timeouts++
		}
		switch {
		case a.Passed():
			poll.State, poll.After = record.Passed, max(a.Began.Sub(poll.Started), time.Nanosecond)
			poll.After += p.queuedFor(ctx, a)
			poll.Cause = diagnose.Finding{}
			return
		case a.Errored() && p.errorsLast():
			poll.State = record.Erroring
			p.diagnose(ctx)
			return
		case a.TimedOut() && timeouts%2 == 0 && p.onlySlow(ctx):
			p.diagnose(ctx)
			return
		}
		p.trial.recorder.Tell(drill.Progress{Drill: p.trial.drill, News: fmt.Sprintf("%s: %s", a.Probe.Kind, a.Message)})
		if p.cannotPass(ctx) || !wait.For(ctx, p.pause(a)) {
			return
		}
	}
}

// queuedFor returns how long a slow first pass waited in the listen queue for the app
// to start. A second attempt shows that.
func (p *poller) queuedFor(ctx context.Context, first record.Attempt) time.Duration {
	if first.Elapsed > 100*time.Millisecond && !p.paced {
		if second := p.try(ctx, p.probe.Check.Timeout); second.Passed() {
			return max(first.Elapsed-second.Elapsed, 0)
		}
	}
	return 0
}

// pause is the time to the next attempt. A closed port costs the app nothing, so
// it is polled every 1% of the elapsed time, which is then the error of the measured
// start. An app that answers is asked less often. A command runs within the
// container's CPU limit, so it gets a small part of the time.
func (p *poller) pause(last record.Attempt) time.Duration {
	pause := min(max(200*time.Millisecond, p.age()/40), time.Second)
	switch period := p.probe.Check.Period; {
	case p.paced || last.Code == http.StatusTooManyRequests:
		return period - time.Since(last.Began)
	case last.Fault == record.Refused:
		return min(max(50*time.Millisecond, p.age()/100), 500*time.Millisecond)
	case p.probe.IsExec():
		return max(pause, min(5*last.Elapsed, period-last.Elapsed))
	}
	return pause
}

// errorsLast reports whether the latest errors are ones that the kubelet would see too.
func (p *poller) errorsLast() bool {
	errors := p.poll.Attempts.Streak(record.Attempt.Errored)
	return len(errors) >= errorsInARow &&
		(p.age() >= p.probe.Check.InitialDelay || time.Since(errors[0].Began) >= confirmFor)
}

// onlySlow tells a slow probe from an app that does not answer yet. A new app is
// often slow, so this counts only once the kubelet would have given up on it.
func (p *poller) onlySlow(ctx context.Context) bool {
	check := p.probe.Check
	if p.age() < min(max(slowAtFirst, check.InitialDelay), 3*slowAtFirst) {
		return false
	}
	for range 2 {
		a := p.try(ctx, max(longTimeout/2, 2*check.Timeout))
		if a.Fault == record.OutputHeld {
			p.poll.Attempts, p.poll.State = append(p.poll.Attempts, a), record.Holding
			return true
		}
		if !a.Passed() || a.Elapsed <= check.Timeout {
			return false
		}
		p.poll.Takes = a.Elapsed
	}
	p.poll.State = record.TooSlow
	return true
}

// cannotPass looks for the cause of the failures, and reports whether that cause
// makes further waiting useless.
func (p *poller) cannotPass(ctx context.Context) bool {
	if p.age() >= time.Second && time.Since(p.diagnosed) >= diagnoseEvery {
		p.diagnose(ctx)
	}
	if p.poll.Cause.Hint == "" || time.Since(p.known) < confirmFor {
		return false
	}
	// The kubelet kills a container whose probes all fail at this age at the latest. Where
	// no probe kills, it is the age for a liveness probe with the defaults.
	killAge := p.probe.Check.InitialDelay + 30*time.Second
	if budget := p.trial.subject.Container(p.probe.ID.Container).Forecast.StartBudget; budget != nil {
		killAge = max(budget.Max, p.probe.Check.InitialDelay)
	}
	class := p.poll.Cause.Class
	return class == diagnose.Permanent || (class == diagnose.PermanentOnceStarted && p.age() >= killAge)
}

func (p *poller) diagnose(ctx context.Context) {
	found := p.trial.local.Diagnose(ctx, p.poll.Attempts.Last())
	p.diagnosed = time.Now()
	if ctx.Err() != nil || found == p.poll.Cause {
		return
	}
	// Any other cause may yet pass, as a 404 does while the app loads its routes.
	if p.poll.Cause, p.known = found, p.diagnosed; found.Class == diagnose.Permanent {
		p.trial.recorder.Tell(drill.Progress{Drill: p.trial.drill, Note: found.Hint})
	}
}
