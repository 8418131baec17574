package drill

import (
	"fmt"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/text"
)

// leastGrace is the default, since an idle app drains sooner than a busy one.
const leastGrace = 30 * time.Second

func (r *Result) suggest(s *fix.Suggestion) {
	if r.Suggestion == nil {
		r.Suggestion = s
	} else {
		r.Suggestion.Merge(s)
	}
}

// suggestLongerStart gives the container time for a start that takes slowest.
func (r *Result) suggestLongerStart(checks health.Checks, slowest time.Duration) {
	s, budget := fix.LongerStart(checks, fix.StartTarget(slowest, r.LowerBound))
	s.Evidence = startEvidence(budget, slowest)
	r.suggest(s)
}

// suggestLaterLiveness is for a liveness probe that fails until that age, although
// the container counts as started.
func (r *Result) suggestLaterLiveness(liveness health.Check, until time.Duration) {
	s, budget := fix.LaterLiveness(liveness, fix.StartTarget(until, r.LowerBound))
	s.Evidence = startEvidence(budget, until)
	r.suggest(s)
}

func startEvidence(budget, slowest time.Duration) string {
	return fmt.Sprintf("that allows at least %s, %.1f times the slowest start of %s",
		text.Seconds(budget), float64(budget)/float64(max(slowest, time.Millisecond)), text.Seconds(slowest))
}

// ownGrace gives the liveness probe a grace period of its own. It returns nil where
// there is little to gain. A shutdown of 0 was not measured.
func ownGrace(plan health.Plan, shutdown time.Duration) *fix.Suggestion {
	grace := max(leastGrace+plan.PreStop.Min, 2*shutdown)
	if plan.NoRestart || plan.Grace < 2*grace {
		return nil
	}
	s := &fix.Suggestion{
		Summary:  fmt.Sprintf("set livenessProbe.%s to %d", fix.Grace, fix.WholeSeconds(grace)),
		Evidence: fmt.Sprintf("a hung app now waits the pod's grace period of %s before it is restarted; pod deletion is not affected", text.Seconds(plan.Grace)),
		Changes:  []fix.Change{{Probe: health.Liveness, Field: fix.Grace, To: fix.WholeSeconds(grace)}},
	}
	if shutdown > 0 {
		s.Evidence += fmt.Sprintf("; shutdown took %s, which leaves %s to spare", text.Seconds(shutdown), text.Seconds(grace-shutdown))
	}
	return s
}
