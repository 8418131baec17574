package drill

import (
	"fmt"
	"math"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/text"
)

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
func longerStart(checks health.Checks, slowest, target time.Duration) *fix.Suggestion {
	if checks.Startup != nil {
		c := *checks.Startup
		was := int32(c.FailureThreshold)
		threshold := max(steps(target-c.InitialDelay, c.Period)+1, was)
		c.FailureThreshold = int(threshold)
		return &fix.Suggestion{
			Summary:  fmt.Sprintf("raise startupProbe.%s from %d to %d", fix.FailureThreshold, was, threshold),
			Evidence: startEvidence(leastBudget(c), slowest),
			Changes:  []fix.Change{{Probe: health.Startup, Field: fix.FailureThreshold, From: was, To: threshold}},
		}
	}
	// A short period keeps the new probe from holding up readiness.
	c := health.Check{Period: min(max((target/30).Truncate(time.Second), time.Second), 5*time.Second)}
	threshold := steps(target, c.Period) + 1
	c.FailureThreshold = int(threshold)
	s := &fix.Suggestion{
		Summary:    fmt.Sprintf("add a startupProbe like the livenessProbe, with %s %d and %s %d", fix.Period, seconds(c.Period), fix.FailureThreshold, threshold),
		Evidence:   startEvidence(leastBudget(c), slowest),
		NewStartup: true,
		Changes:    []fix.Change{{Probe: health.Startup, Field: fix.Period, From: 0, To: seconds(c.Period)}, {Probe: health.Startup, Field: fix.FailureThreshold, From: 0, To: threshold}},
	}
	if timeout := checks.Liveness.Timeout; timeout > time.Second {
		s.Changes = append(s.Changes, fix.Change{Probe: health.Startup, Field: fix.Timeout, From: 0, To: seconds(timeout)})
	}
	return s
}

// laterLiveness is for an app that no startup probe can shield, since it passes one too soon.
func laterLiveness(liveness *health.Check, slowest, target time.Duration) *fix.Suggestion {
	c := *liveness
	c.InitialDelay = max(c.InitialDelay, time.Duration(seconds(target))*time.Second)
	change := fix.Change{Probe: health.Liveness, Field: fix.InitialDelay, From: seconds(liveness.InitialDelay), To: seconds(c.InitialDelay)}
	return &fix.Suggestion{Summary: raise(change), Evidence: startEvidence(leastBudget(c), slowest), Changes: []fix.Change{change}}
}

func longerTimeout(kind health.Kind, timeout, slowest time.Duration) *fix.Suggestion {
	change := fix.Change{Probe: kind, Field: fix.Timeout, From: seconds(timeout), To: seconds(max(timeoutMargin*slowest, leastTimeout, timeout))}
	return &fix.Suggestion{
		Summary: raise(change),
		Evidence: fmt.Sprintf("%d s is %s the slowest %s attempt of %s",
			change.To, ratio(time.Duration(change.To)*time.Second, slowest), kind, text.Seconds(slowest)),
		Changes: []fix.Change{change},
	}
}

// ownGrace keeps a long drain period from delaying the restart of a hung app.
// It returns nil where there is little to gain. A shutdown of 0 was not measured.
func ownGrace(plan health.Plan, shutdown time.Duration) *fix.Suggestion {
	grace := max(leastGrace+plan.PreStop.Min, 2*shutdown)
	if plan.NoRestart || plan.Grace < 2*grace {
		return nil
	}
	s := &fix.Suggestion{
		Summary:  fmt.Sprintf("set livenessProbe.%s to %d", fix.Grace, seconds(grace)),
		Evidence: fmt.Sprintf("a hung app sits out the pod's %s before it is restarted, and deletion keeps that time", text.Seconds(plan.Grace)),
		Changes:  []fix.Change{{Probe: health.Liveness, Field: fix.Grace, From: 0, To: seconds(grace)}},
	}
	if shutdown > 0 {
		s.Evidence += fmt.Sprintf("; shutdown took %s, which leaves %s to spare", text.Seconds(shutdown), text.Seconds(grace-shutdown))
	}
	return s
}

func raise(c fix.Change) string {
	return fmt.Sprintf("raise %sProbe.%s from %d to %d", c.Probe, c.Field, c.From, c.To)
}

func (r *Result) suggest(s *fix.Suggestion) {
	if r.Suggestion == nil {
		r.Suggestion = s
		return
	}
	r.Suggestion.Summary += "; " + s.Summary
	r.Suggestion.Evidence += "; " + s.Evidence
	r.Suggestion.NewStartup = r.Suggestion.NewStartup || s.NewStartup
	r.Suggestion.Changes = append(r.Suggestion.Changes, s.Changes...)
}
