package drill

import (
	"fmt"
	"math"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
)

// A Field is a setting of a probe, as a manifest spells it.
type Field string

// The fields that suggestions set.
const (
	InitialDelay     Field = "initialDelaySeconds"
	Timeout          Field = "timeoutSeconds"
	Period           Field = "periodSeconds"
	FailureThreshold Field = "failureThreshold"
	Grace            Field = "terminationGracePeriodSeconds"
)

// A Change gives one field of one probe a value.
type Change struct {
	Probe health.Kind
	Field Field
	// From is the value in force before, or 0 if there was none.
	From, To int32
}

// A Suggestion is a change to a container's probes. None makes a probe fail sooner.
type Suggestion struct {
	Summary string
	// Evidence gives the measurement behind the values, and the margin on it.
	Evidence string
	// NewStartup adds a startup probe that has the liveness probe's handler.
	NewStartup bool
	Changes    []Change
}

const (
	// leastStartBudget covers what a node adds to any start, however short.
	leastStartBudget = 10 * time.Second
	// timeoutMargin leaves room to pass the latency drill, which asks for 2.
	timeoutMargin = 3
	// leastTimeout is above the default, which a busy node alone can use up.
	leastTimeout = 2 * time.Second
	// leastGrace is the default, since an idle app drains sooner than a busy one.
	leastGrace = 30 * time.Second
)

// steps returns how many of step it takes to cover d.
func steps(d, step time.Duration) int32 {
	return int32(min(math.Ceil(float64(d)/float64(step)), math.MaxInt32-1))
}

func seconds(d time.Duration) int32 { return steps(d, time.Second) }

// startTarget is the start budget to ask for. A start that was timed without the
// container's limits gets a wider margin.
func startTarget(slowest time.Duration, lowerBound bool) time.Duration {
	if lowerBound {
		return max(3*slowest, leastStartBudget)
	}
	return max(2*slowest, leastStartBudget)
}

func startEvidence(budget, slowest time.Duration) string {
	return fmt.Sprintf("that allows at least %s, %s the slowest start of %s", text.Seconds(budget), ratio(budget, slowest), text.Seconds(slowest))
}

func ratio(a, b time.Duration) string {
	return fmt.Sprintf("%.1f times", float64(a)/float64(max(b, time.Millisecond)))
}

func leastBudget(c health.Check) time.Duration {
	return health.Plan{Checks: health.Checks{Startup: &c}}.Forecast().StartBudget.Min
}

// longerStart raises the startup probe's threshold, or adds such a probe.
func longerStart(checks health.Checks, slowest, target time.Duration) *Suggestion {
	if checks.Startup != nil {
		c := *checks.Startup
		was := int32(c.FailureThreshold)
		threshold := max(steps(target-c.InitialDelay, c.Period)+1, was)
		c.FailureThreshold = int(threshold)
		return &Suggestion{
			Summary:  fmt.Sprintf("raise startupProbe.%s from %d to %d", FailureThreshold, was, threshold),
			Evidence: startEvidence(leastBudget(c), slowest),
			Changes:  []Change{{health.Startup, FailureThreshold, was, threshold}},
		}
	}
	// A short period keeps the new probe from holding up readiness.
	c := health.Check{Period: min(max((target/30).Truncate(time.Second), time.Second), 5*time.Second)}
	threshold := steps(target, c.Period) + 1
	c.FailureThreshold = int(threshold)
	s := &Suggestion{
		Summary:    fmt.Sprintf("add a startupProbe like the livenessProbe, with %s %d and %s %d", Period, seconds(c.Period), FailureThreshold, threshold),
		Evidence:   startEvidence(leastBudget(c), slowest),
		NewStartup: true,
		Changes:    []Change{{health.Startup, Period, 0, seconds(c.Period)}, {health.Startup, FailureThreshold, 0, threshold}},
	}
	if timeout := checks.Liveness.Timeout; timeout > time.Second {
		s.Changes = append(s.Changes, Change{health.Startup, Timeout, 0, seconds(timeout)})
	}
	return s
}

// laterLiveness is for an app that no startup probe can shield, since it passes one too soon.
func laterLiveness(liveness *health.Check, slowest, target time.Duration) *Suggestion {
	c := *liveness
	c.InitialDelay = max(c.InitialDelay, time.Duration(seconds(target))*time.Second)
	change := Change{health.Liveness, InitialDelay, seconds(liveness.InitialDelay), seconds(c.InitialDelay)}
	return &Suggestion{Summary: change.raise(), Evidence: startEvidence(leastBudget(c), slowest), Changes: []Change{change}}
}

func longerTimeout(kind health.Kind, timeout, slowest time.Duration) *Suggestion {
	change := Change{kind, Timeout, seconds(timeout), seconds(max(timeoutMargin*slowest, leastTimeout, timeout))}
	return &Suggestion{
		Summary: change.raise(),
		Evidence: fmt.Sprintf("%d s is %s the slowest %s attempt of %s",
			change.To, ratio(time.Duration(change.To)*time.Second, slowest), kind, text.Seconds(slowest)),
		Changes: []Change{change},
	}
}

// ownGrace keeps a long drain period from delaying the restart of a hung app.
// It returns nil where there is little to gain. A shutdown of 0 was not measured.
func ownGrace(plan health.Plan, shutdown time.Duration) *Suggestion {
	grace := max(leastGrace+plan.PreStop.Min, 2*shutdown)
	if plan.NoRestart || plan.Grace < 2*grace {
		return nil
	}
	s := &Suggestion{
		Summary:  fmt.Sprintf("set livenessProbe.%s to %d", Grace, seconds(grace)),
		Evidence: fmt.Sprintf("a hung app sits out the pod's %s before it is restarted, and deletion keeps that time", text.Seconds(plan.Grace)),
		Changes:  []Change{{health.Liveness, Grace, 0, seconds(grace)}},
	}
	if shutdown > 0 {
		s.Evidence += fmt.Sprintf("; shutdown took %s, which leaves %s to spare", text.Seconds(shutdown), text.Seconds(grace-shutdown))
	}
	return s
}

func (c Change) raise() string {
	return fmt.Sprintf("raise %sProbe.%s from %d to %d", c.Probe, c.Field, c.From, c.To)
}

func (r *Result) suggest(s *Suggestion) {
	if r.Suggestion == nil {
		r.Suggestion = s
		return
	}
	r.Suggestion.Summary += "; " + s.Summary
	r.Suggestion.Evidence += "; " + s.Evidence
	r.Suggestion.NewStartup = r.Suggestion.NewStartup || s.NewStartup
	r.Suggestion.Changes = append(r.Suggestion.Changes, s.Changes...)
}
