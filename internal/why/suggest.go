package why

import (
	"fmt"
	"reflect"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/text"
)

// unmeasuredStart is the least start budget for an app that has never been seen to
// finish starting. A kill after 9 s says little about how long it needs, and a
// startup probe ends at its first pass, so a long budget delays no healthy start.
const unmeasuredStart = 5 * time.Minute

// suggest returns the settings that should cure the trouble, or nil.
func (a *analysis) suggest() (s *fix.Suggestion) {
	switch a.Cause {
	case SlowStart:
		s = a.longerStart()
	case Timeout, Flapping:
		s = a.longerTimeout()
	default:
	}
	if s != nil {
		s.Container = a.container.spec.Name
	}
	return s
}

func (a *analysis) longerStart() *fix.Suggestion {
	p, checks, slowest := a.probe, a.container.checks(), a.peers.slowestStart()
	target := fix.StartTarget(p.lasted, true)
	grounds := fmt.Sprintf("it needs more than %s, and no pod shows how much more", age(p.lasted))
	if slowest > 0 && a.peers.passing(a.container, p.kind) != nil {
		target = max(target, fix.StartTarget(slowest, false))
		grounds = fmt.Sprintf("it needed more than %s here, and the slowest completed start took %s", age(p.lasted), age(slowest))
	} else {
		target = max(target, unmeasuredStart)
	}
	s, budget := fix.LongerStart(checks, target)
	if p.kind == health.Liveness && checks.Startup != nil {
		// The startup probe passes too soon to shield it. A delay is waited out at
		// every start, so it gets only the usual margin.
		s, budget = fix.LaterLiveness(*checks.Liveness, fix.StartTarget(p.lasted, true))
		a.Hint = "its startup probe passes before this port opens; aim the startup probe at this port, or delay the liveness probe"
	}
	s.Evidence = fmt.Sprintf("that allows at least %s; %s", text.Duration(budget), grounds)
	return s
}

// mayBeSlow reports whether a longer timeout can cure the trouble. An app that answered in
// time and then no longer did is more likely frozen, unless it has been seen to answer again.
func (a *analysis) mayBeSlow() bool {
	c, p, r := a.container, a.probe, a.repeat
	switch {
	case p.effect == flaps:
		return p.symptom == timedOut
	case r != nil && r.failure.symptom == timedOut:
		return r.answeredIn > 0
	case p.effect == kills:
		// A frozen app does not react to the stop signal either.
		end := c.lastEnd()
		return p.neverPassed && p.lasted-clockSlack <= c.budget(p.kind).Max &&
			(end == nil || end.ExitCode != exitSIGKILL)
	}
	return p.effect == neverReady
}

// longerTimeout also covers the container's other probes that make the same request.
func (a *analysis) longerTimeout() (all *fix.Suggestion) {
	c, r := a.container, a.repeat
	timeout := c.check(a.probe.kind).Timeout
	if a.probe.errored || a.probe.symptom == noGRPCConnection || !a.mayBeSlow() {
		return nil
	}
	slowest := timeout
	if r != nil {
		slowest = max(slowest, r.answeredIn)
	}
	for _, kind := range health.Kinds() {
		if c.probe(kind) == nil || !reflect.DeepEqual(c.probe(kind).ProbeHandler, c.probe(a.probe.kind).ProbeHandler) {
			continue
		}
		switch s := fix.LongerTimeout(kind, c.check(kind).Timeout, slowest); {
		case s.Changes[0].To == s.Changes[0].From:
		case all == nil:
			all = s
		default:
			all.Merge(s)
		}
	}
	if all == nil {
		return nil
	}
	all.Evidence = fmt.Sprintf("that is at least three times the measured %s", text.Seconds(slowest))
	if slowest == timeout {
		all.Evidence = fmt.Sprintf("the app needs more than %s, so this is three times that; the real time was not measured", text.Seconds(timeout))
	}
	return all
}
