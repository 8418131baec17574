package health

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sonde/sonde/probe"
)

// A crowd is many monitors on one pacer, and the worst of what they saw.
type crowd struct {
	mu              sync.Mutex
	attempts, fails int
	late            time.Duration
}

func (c *crowd) add(t *testing.T, pacer *Pacer, n int, p probe.Prober, from time.Time) {
	for i := range n {
		m := &Monitor{
			Checks: Checks{Liveness: &Check{Prober: p, Period: s, FailureThreshold: 1000}},
			Phase:  float64(i+1) / float64(n), Pacer: pacer,
			OnAttempt: func(a Attempt) {
				c.mu.Lock()
				defer c.mu.Unlock()
				if a.Began.After(from) {
					c.attempts, c.late = c.attempts+1, max(c.late, a.Late)
				}
				if !a.Result.Outcome.Passed() {
					c.fails++
				}
			},
		}
		t.Cleanup(m.Start(t.Context()))
		m.Up(time.Now())
	}
}

func (c *crowd) read() (attempts, fails int, late time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.attempts, c.fails, c.late
}

func TestUnderOverloadAttemptsRunLateAndPass(t *testing.T) {
	for _, paced := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			var pacer *Pacer
			if paced {
				pacer = NewPacer(4, time.Now())
			}
			// A machine that makes 100 attempts a second, asked for 400.
			core := make(chan struct{}, 1)
			busy := probe.Func(func(_ context.Context, timeout time.Duration) probe.Result {
				began := time.Now()
				core <- struct{}{}
				time.Sleep(10 * time.Millisecond)
				<-core
				if time.Since(began) > timeout {
					return probe.Result{Outcome: probe.Failure}
				}
				return probe.Result{Outcome: probe.Success}
			})
			var c crowd
			c.add(t, pacer, 400, busy, time.Now())
			time.Sleep(20 * s)
			attempts, fails, late := c.read()
			if (fails == 0) != paced || attempts < 1900 || (paced && late < 2*s) {
				t.Errorf("paced %v: %d attempts, %d failures, up to %v late", paced, attempts, fails, late)
			}
		})
	}
}

func TestTargetsThatHangDoNotStarveTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer := NewPacer(8, time.Now())
		// After one round, the pacer knows which is which.
		settled := time.Now().Add(10 * s)
		var healthy, hanging crowd
		healthy.add(t, pacer, 100, taking(time.Millisecond, script("p")), settled)
		hanging.add(t, pacer, 400, taking(s, script("f")), settled)
		time.Sleep(30 * s)
		if attempts, fails, late := healthy.read(); attempts < 1990 || fails > 0 || late > 10*time.Millisecond {
			t.Errorf("healthy targets: %d attempts, %d failures, up to %v late", attempts, fails, late)
		}
		if attempts, _, _ := hanging.read(); attempts < 1000 {
			t.Errorf("hanging targets got only %d attempts", attempts)
		}
	})
}

func TestARunThatAStallTookPastItsTimeoutIsMadeAgain(t *testing.T) {
	type try struct {
		takes, stall time.Duration
		outcome      probe.Outcome
	}
	pass, hang, paused := try{0, 0, probe.Success}, try{s, 0, probe.Failure}, try{s, s, probe.Failure}
	for name, tries := range map[string][]try{
		"a healthy target":     {paused, pass},
		"a target that hangs":  {paused, hang},
		"a pass after time":    {{s, s, probe.Success}, hang},
		"no stall":             {hang},
		"jitter":               {{s, 300 * time.Millisecond, probe.Failure}},
		"an answer in time":    {{0, s, probe.Failure}},
		"stalls without a gap": {paused, paused, paused},
	} {
		synctest.Test(t, func(t *testing.T) {
			pacer, made := NewPacer(1, time.Now()), 0
			var unseen atomic.Int64
			pacer.stalls.Now = func() time.Time { return time.Now().Add(time.Duration(unseen.Load())) }
			got := pacer.run(t.Context(), Check{Timeout: s, Prober: probe.Func(func(context.Context, time.Duration) probe.Result {
				next := tries[min(made, len(tries)-1)]
				made++
				time.Sleep(next.takes)
				unseen.Add(int64(next.stall))
				return probe.Result{Outcome: next.outcome}
			})})
			if want := tries[len(tries)-1]; made != len(tries) || got.Result.Outcome != want.outcome || got.Elapsed != want.takes {
				t.Errorf("%s: %v in %v after %d tries, want %v in %v after %d", name, got.Result.Outcome, got.Elapsed, made, want.outcome, want.takes, len(tries))
			}
		})
	}
}
