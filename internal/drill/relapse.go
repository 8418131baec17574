//go:build unix

package drill

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
)

// sizeRelapse queues a look at whether a liveness probe that failed soon after the
// start would have recovered, which a longer initial delay can cover.
func (s *session) sizeRelapse(r *Result, w *watch, last attempt) {
	if w.end.Cause != health.Liveness || last.timedOut() || r.Container != w.end.Container {
		return
	}
	c := s.container(r.Container)
	s.later(Start, func(ctx context.Context) error {
		until, err := measure(ctx, s, Start, func(ctx context.Context) (time.Duration, error) { return s.timeRelapse(ctx, c, w.end.age) })
		if err == nil && until > 0 && r.Outcome == Fail {
			r.addMeasured("left alone, liveness passes again after %s", text.Seconds(until))
			r.suggestLaterLiveness(s.check(c, health.Liveness), until)
		}
		return err
	})
}

// timeRelapse returns the age at which liveness passes again after it has failed,
// or 0 if it does not.
func (s *session) timeRelapse(ctx context.Context, spec *corev1.Container, killedAt time.Duration) (time.Duration, error) {
	r, err := s.newRun(ctx, runOptions{drill: Start, pod: s.podWithoutProbes()})
	if err != nil {
		return 0, err
	}
	defer r.close()
	s.tell(Progress{Drill: Start, Step: "seeing whether liveness recovers if the app is left alone"})
	c, check := r.containerRun(spec.Name), s.check(spec, health.Liveness)
	if !r.await(ctx, r.readyLimit(), c.isRunning) {
		return 0, r.err(ctx)
	}
	inst := c.current.Load()
	age := func() time.Duration { return time.Since(inst.startedAt) }
	wait.For(ctx, killedAt-check.Period-age())
	for failed := false; age() < killedAt+max(killedAt, 30*time.Second) && inst.alive.Err() == nil; {
		began := age()
		a := c.tryOnce(ctx, health.Liveness, check.Timeout)
		if a.passed() && failed {
			return began, r.err(ctx)
		}
		if failed = a.failed(); !wait.For(ctx, min(check.Period, 2*time.Second)) {
			break
		}
	}
	return 0, r.err(ctx)
}
