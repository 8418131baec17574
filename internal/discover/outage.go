package discover

import (
	"context"
	"errors"
	"time"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
)

const (
	// outageAttempts are made under each fault, a second apart. That finds a check
	// that asks a dependency directly. The outage drill finds a slower effect.
	outageAttempts = 3
	recoveryLimit  = 30 * time.Second
)

// tryOutages finds the best liveness check that passes without the dependencies.
// It tries one check at a time, because a check that waits for a dependency can
// occupy the workers that another needs.
func (r *run) tryOutages(ctx context.Context, f *Findings) (err error) {
	if len(r.Dependencies) == 0 {
		return nil
	}
	f.Dependencies = r.Dependencies
	r.progress("trying the checks without %s", text.List(r.Dependencies))
	for _, c := range f.livenessCandidates() {
		if err := r.tryOutage(ctx, c); err != nil {
			return err
		}
		if c.Outage == Survived {
			break
		}
	}
	if c := f.Readiness(); c.Outage == NotTried && !c.neverPassed() {
		return r.tryOutage(ctx, c)
	}
	return nil
}

// tryOutage sets the Outage of one check.
func (r *run) tryOutage(ctx context.Context, c *Check) error {
	passes := func() bool { return r.prober(c).Probe(ctx, c.Timeout()).Outcome.Passed() }
	for giveUp := time.Now().Add(recoveryLimit); !passes(); {
		if !wait.For(ctx, retryPause) || time.Now().After(giveUp) {
			c.Outage = Failed // it passed before the earlier outage
			return ctx.Err()
		}
	}
	outcome := Survived
	for _, fault := range []node.FaultKind{node.FaultDown, node.FaultHang} {
		if err := r.SetFault(fault); err != nil {
			return err
		}
		for i := 0; i < outageAttempts && outcome == Survived && wait.For(ctx, retryPause); i++ {
			if !passes() {
				outcome = Failed
			}
		}
	}
	if ctx.Err() == nil {
		c.Outage = outcome
	}
	return errors.Join(r.SetFault(node.FaultNone), ctx.Err())
}
