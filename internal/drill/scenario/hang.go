//go:build unix

package scenario

import (
	"cmp"
	"context"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/wait"
)

const (
	// takeEffect is how long a signal is given to reach every process.
	takeEffect = 100 * time.Millisecond
	// frozenInARow is how many like outcomes in a row show how a frozen app answers.
	frozenInARow = 2
)

// Hang freezes each container in a pod of its own, and follows its liveness probe.
func (r *Recorder) Hang(ctx context.Context, containers []*drill.Container) error {
	var work []func(context.Context) error
	for _, c := range containers {
		liveness := c.Probe(health.Liveness)
		work = append(work, func(ctx context.Context) error {
			f, err := repeat(ctx, r, script[*record.Freeze]{
				drill: drill.Hang, pod: variants.safeStart,
				deployment: Deployment{Traffic: r.traffic, Freezable: c.Name},
				act:        func(ctx context.Context, t *trial) *record.Freeze { return t.freeze(ctx, liveness) },
				suspects: func(f *record.Freeze) record.Doubts {
					// A command may ask through a broker, where another pod answers for the frozen one.
					shared := liveness.IsExec() && len(r.subject.Env.Dependencies) > 0
					return record.Crowded.If(shared && f.Attempts.Last().Passed())
				},
			})
			r.mu.Lock()
			defer r.mu.Unlock()
			if err == nil {
				r.Records.Freezes[c.Name] = f
			}
			return err
		})
	}
	return r.Together(ctx, work...)
}

func (t *trial) freeze(ctx context.Context, liveness *drill.Probe) *record.Freeze {
	f, check := &record.Freeze{Pod: t.seen}, liveness.Check
	// A probe that fails anyway would seem to notice the freeze.
	if !t.awaitSteady(ctx, liveness) {
		return f
	}
	defer t.startLoad(ctx)()
	t.step("container %q is frozen", liveness.ID.Container)
	if err := t.pod.Freeze(ctx, liveness.ID.Container); err != nil {
		f.Error = err.Error()
		t.refresh()
		return f
	}
	f.From = time.Now()
	made := func() record.Attempts { return t.seen.Attempts.Of(liveness.ID).Since(f.From.Add(takeEffect)) }
	// The kernel accepts connections for a frozen process, however long it waits.
	tcp := liveness.Spec.TCPSocket != nil
	certain := func() bool {
		inARow := func(like func(record.Attempt) bool) bool { return len(made().Streak(like)) >= frozenInARow }
		return t.crashed() || inARow(record.Attempt.Failed) || inARow(record.Attempt.Errored) ||
			(tcp && inARow(record.Attempt.Passed))
	}
	limit := cmp.Or(t.subject.Options.HangFor, max(drill.DefaultHangFor, liveness.HeartbeatAge+check.Period))
	timeout := min(check.Timeout, max(limit, time.Second))
	if !t.subject.Env.Attempts {
		if tcp {
			limit = min(limit, frozenInARow*check.Period+check.Timeout)
		}
		// The kubelet reports no pass, and drops most failures once a pod has had 25.
		if t.await(ctx, limit, certain); len(made()) == 0 && !t.crashed() {
			f.BySonde = true
			t.tryOnce(ctx, liveness, timeout)
		}
	} else if f.BySonde = !t.seen.Runs(liveness.ID) || check.Period > limit; f.BySonde {
		passes := wait.For(ctx, 2*takeEffect) && t.tryOnce(ctx, liveness, timeout).Passed()
		if passes && !tcp && wait.For(ctx, limit-time.Since(f.From)) {
			t.tryOnce(ctx, liveness, timeout)
		}
	} else if !t.await(ctx, limit, certain) && t.subject.Options.HangFor == 0 {
		// The last attempt must begin after the whole time.
		late := time.Now()
		t.await(ctx, frozenInARow*(check.Period+check.Timeout), func() bool {
			return certain() || made().Since(late).Last().Passed()
		})
	}
	f.Attempts = made()
	return f
}
