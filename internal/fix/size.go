package fix

import (
	"fmt"
	"math"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
)

const (
	// leastStartBudget covers what a node adds to any start, however short.
	leastStartBudget = 10 * time.Second
	// timeoutMargin leaves room to pass the latency drill, which asks for 2.
	timeoutMargin = 3
	// leastTimeout is above the default, which a busy node alone can use up.
	leastTimeout = 2 * time.Second
)

// StartTarget returns the start budget to ask for. A start time that is only a
// lower bound gets a wider margin.
func StartTarget(slowest time.Duration, lowerBound bool) time.Duration {
	if lowerBound {
		return max(3*slowest, leastStartBudget)
	}
	return max(2*slowest, leastStartBudget)
}

// LongerStart raises the startup probe's threshold, or adds a startup probe, so
// that the container may take target to start. It also returns the new least
// start budget. The caller fills in Container and Evidence.
func LongerStart(checks health.Checks, target time.Duration) (*Suggestion, time.Duration) {
	if checks.Startup != nil {
		c := *checks.Startup
		was := int32(c.FailureThreshold)
		change := Change{Probe: health.Startup, Field: FailureThreshold, From: was, To: max(stepsToCover(target-c.InitialDelay, c.Period)+1, was)}
		c.FailureThreshold = int(change.To)
		return raising(change), leastBudget(c)
	}
	// A short period keeps the new probe from holding up readiness.
	c := health.Check{Period: min(max((target/30).Truncate(time.Second), time.Second), 5*time.Second)}
	period, threshold := WholeSeconds(c.Period), stepsToCover(target, c.Period)+1
	c.FailureThreshold = int(threshold)
	s := &Suggestion{
		Summary:    fmt.Sprintf("add a startupProbe like the livenessProbe, with %s %d and %s %d", Period, period, FailureThreshold, threshold),
		NewStartup: true,
		Changes:    []Change{{Probe: health.Startup, Field: Period, To: period}, {Probe: health.Startup, Field: FailureThreshold, To: threshold}},
	}
	if timeout := checks.Liveness.Timeout; timeout > time.Second {
		s.Changes = append(s.Changes, Change{Probe: health.Startup, Field: Timeout, To: WholeSeconds(timeout)})
	}
	return s, leastBudget(c)
}

// LaterLiveness is like [LongerStart], for an app that passes its startup probe
// before it can pass its liveness probe.
func LaterLiveness(liveness health.Check, target time.Duration) (*Suggestion, time.Duration) {
	change := Change{Probe: health.Liveness, Field: InitialDelay, From: WholeSeconds(liveness.InitialDelay), To: WholeSeconds(max(liveness.InitialDelay, target))}
	liveness.InitialDelay = time.Duration(change.To) * time.Second
	return raising(change), leastBudget(liveness)
}

// LongerTimeout raises a probe's timeout to fit its slowest attempt. The caller
// fills in Container.
func LongerTimeout(kind health.Kind, timeout, slowest time.Duration) *Suggestion {
	to := WholeSeconds(max(timeoutMargin*slowest, leastTimeout, timeout))
	s := raising(Change{Probe: kind, Field: Timeout, From: WholeSeconds(timeout), To: to})
	s.Evidence = fmt.Sprintf("%d s is %.1f times the slowest %s attempt of %s", to, float64(to)/max(slowest, time.Millisecond).Seconds(), kind, text.Seconds(slowest))
	return s
}

func raising(c Change) *Suggestion {
	return &Suggestion{Summary: fmt.Sprintf("raise %sProbe.%s from %d to %d", c.Probe, c.Field, c.From, c.To), Changes: []Change{c}}
}

func leastBudget(c health.Check) time.Duration {
	return health.Plan{Checks: health.Checks{Startup: &c}}.Forecast().StartBudget.Min
}

func stepsToCover(d, step time.Duration) int32 {
	return int32(min(math.Ceil(float64(d)/float64(step)), math.MaxInt32-1))
}

// WholeSeconds rounds up to a value that a manifest's field can hold.
func WholeSeconds(d time.Duration) int32 { return stepsToCover(d, time.Second) }
