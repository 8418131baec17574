package health

import (
	"context"
	"flag"
	"os"
	"slices"

	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sonde/sonde/probe"
)

// TestMain seeds the property tests. -rapid.seed on the command line wins.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "20260101", "rapid.checks": "500", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func drawCheck(t *rapid.T, kind Kind) *Check {
	seconds := func(name string, low, high int) time.Duration {
		return time.Duration(rapid.IntRange(low, high).Draw(t, kind.String()+" "+name)) * s
	}
	c := &Check{
		InitialDelay: seconds("delay", 0, 12), Period: seconds("period", 1, 7), Timeout: seconds("timeout", 1, 9),
		SuccessThreshold: 1, FailureThreshold: rapid.IntRange(1, 4).Draw(t, "failures"),
	}
	if kind == Readiness {
		c.SuccessThreshold = rapid.IntRange(1, 3).Draw(t, "successes")
	}
	return c
}

const step = 100 * time.Millisecond

// A model is the kubelet's worker as a plain loop over time, with one probe, and
// attempts that take no time.
type model struct {
	kind     Kind
	check    Check
	outcomes []probe.Outcome // what the target answers, by the second

	tick, startedAt  time.Duration
	passing, holding bool
	streak           int
	status           Status
	attempts         []Attempt
}

func (m *model) run(starts []time.Duration, end time.Duration) {
	m.tick = m.check.Period
	for now := time.Duration(0); now < end; now += step {
		if m.kind == Readiness && now == m.startedAt+s && !m.status.Ready {
			m.tick = now
		}
		for m.tick == now {
			m.tick += m.check.Period
			m.turn(now)
		}
		if slices.Contains(starts, now) {
			m.startedAt, m.holding = now, false
			m.status = Status{Started: m.kind != Startup, Ready: m.kind == Liveness}
		}
	}
}

func (m *model) turn(now time.Duration) {
	if m.holding || now-m.startedAt < m.check.InitialDelay {
		return
	}
	outcome := m.outcomes[now/s]
	attempt := Attempt{Kind: m.kind, Result: probe.Result{Outcome: outcome}, Elapsed: now}
	if outcome != probe.Error {
		if outcome.Passed() != m.passing {
			m.passing, m.streak = outcome.Passed(), 0
		}
		m.streak++
		attempt.Streak, attempt.Threshold = m.streak, m.check.FailureThreshold
		if m.passing {
			attempt.Threshold = m.check.SuccessThreshold
		}
	}
	m.attempts = append(m.attempts, attempt)
	switch {
	case outcome == probe.Error || attempt.Streak < attempt.Threshold:
	case m.kind == Readiness:
		if m.status.Ready && !m.passing {
			m.tick = now
		}
		m.status.Ready = m.passing
	case !m.passing:
		m.status.Failed, m.holding, m.streak = m.kind, true, 0
	case m.kind == Startup:
		m.status, m.holding, m.streak = Status{Started: true, Ready: true}, true, 0
	}
}

func only(kind Kind, c *Check) (checks Checks) {
	*map[Kind]**Check{Startup: &checks.Startup, Liveness: &checks.Liveness, Readiness: &checks.Readiness}[kind] = c
	return checks
}

func TestWorkerFollowsTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const seconds = 60
		kind := rapid.SampledFrom([]Kind{Startup, Liveness, Readiness}).Draw(t, "kind")
		check := drawCheck(t, kind)
		answer := rapid.SampledFrom([]probe.Outcome{probe.Success, probe.Failure, probe.Failure, probe.Error, probe.Warning})
		outcomes := rapid.SliceOfN(answer, seconds, seconds).Draw(t, "outcomes")
		// Each start has a part of the second to itself, so that none ties with a tick.
		starts := []time.Duration{step}
		for i, second := range rapid.SliceOfN(rapid.IntRange(1, seconds-1), 0, 5).Draw(t, "restarts") {
			starts = append(starts, time.Duration(second)*s+time.Duration(i+2)*step)
		}
		slices.Sort(starts)
		const end = seconds*s - step/2
		want := &model{kind: kind, check: *check, outcomes: outcomes}
		want.run(starts, end)

		rapid.SyncTest(t, func(t *rapid.T) {
			began := time.Now()
			check.Prober = probe.Func(func(context.Context, time.Duration) probe.Result {
				return probe.Result{Outcome: outcomes[time.Since(began)/s]}
			})
			var got []Attempt
			m := &Monitor{Checks: only(kind, check), OnAttempt: func(a Attempt) {
				a.Began, a.Elapsed = time.Time{}, a.Began.Sub(began) // the model keeps the time there
				got = append(got, a)
			}}
			stop := m.Start(t.Context())
			for _, start := range starts {
				time.Sleep(start - time.Since(began))
				m.Down()
				m.Up(time.Now())
			}
			time.Sleep(end - time.Since(began))
			stop()
			same := func(a, b Attempt) bool {
				return a.Elapsed == b.Elapsed && a.Result.Outcome == b.Result.Outcome && a.Streak == b.Streak && a.Threshold == b.Threshold
			}
			if !slices.EqualFunc(got, want.attempts, same) || m.Status() != want.status {
				t.Fatalf("got  %+v %v\nwant %+v %v", m.Status(), got, want.status, want.attempts)
			}
		})
	})
}
