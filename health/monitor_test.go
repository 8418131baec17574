package health

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sonde/sonde/probe"
)

const s = time.Second

// script answers in turn as the letters say, and repeats the last: p passes, w
// warns, f fails and e errors.
func script(letters string) probe.Prober {
	outcomes := map[byte]probe.Outcome{'p': probe.Success, 'w': probe.Warning, 'f': probe.Failure, 'e': probe.Error}
	return probe.Func(func(context.Context, time.Duration) probe.Result {
		next := letters[0]
		if len(letters) > 1 {
			letters = letters[1:]
		}
		return probe.Result{Outcome: outcomes[next]}
	})
}

func taking(d time.Duration, p probe.Prober) probe.Prober {
	return probe.Func(func(ctx context.Context, timeout time.Duration) probe.Result {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return p.Probe(ctx, timeout)
	})
}

// A transcript has a line for each attempt and each change, led by its second.
type transcript struct {
	mu    sync.Mutex
	lines []string
}

func follow(m *Monitor) *transcript {
	var t transcript
	began := time.Now()
	add := func(at time.Time, line string) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.lines = append(t.lines, fmt.Sprintf("%g %s", at.Sub(began).Seconds(), line))
	}
	m.OnAttempt = func(a Attempt) {
		add(a.Began, fmt.Sprintf("%.1s:%.1s%d", strings.ToUpper(a.Kind.String()), a.Result.Outcome, a.Streak))
	}
	m.OnChange = func(status Status) { add(time.Now(), describe(status)) }
	return &t
}

func describe(status Status) string {
	switch {
	case status.Failed != 0:
		return "kill"
	case status.Ready:
		return "ready"
	case status.Started:
		return "unready"
	}
	return "down"
}

func TestSchedules(t *testing.T) {
	type step struct {
		at time.Duration
		do func(*Monitor)
	}
	up := func(m *Monitor) { m.Up(time.Now()) }
	restart := func(m *Monitor) { m.Down(); up(m) }
	const half = s / 2
	for name, tc := range map[string]struct {
		checks Checks
		steps  []step
		until  time.Duration
		want   string
	}{
		"no probes": {Checks{}, []step{{half, up}, {2 * s, (*Monitor).Down}}, 3 * s, "0.5 ready, 2 down"},
		"ticks belong to the pod, the delay to the container, and a kill holds the worker": {
			Checks{Liveness: &Check{Prober: script("f"), InitialDelay: 15 * s}}, []step{{2 * s, up}}, 90 * s,
			"2 ready, 20 L:f1, 30 L:f2, 40 L:f3, 40 kill",
		},
		"a pass or a warning breaks a streak": {
			Checks{Liveness: &Check{Prober: script("ffwffpf"), Period: s}}, []step{{half, up}}, 7*s + half,
			"0.5 ready, 1 L:f1, 2 L:f2, 3 L:w1, 4 L:f1, 5 L:f2, 6 L:s1, 7 L:f1",
		},
		"an error is tried three times and breaks no streak": {
			Checks{Liveness: &Check{Prober: script("f" + "eee" + "eef" + "f"), Period: s}}, []step{{half, up}}, 9 * s,
			"0.5 ready, 1 L:f1, 2 L:e0, 3 L:f2, 4 L:f3, 4 kill",
		},
		"a streak survives a crash": {
			Checks{Liveness: &Check{Prober: script("f"), Period: s}}, []step{{half, up}, {2*s + half, restart}}, 9 * s,
			"0.5 ready, 1 L:f1, 2 L:f2, 2.5 down, 2.5 ready, 3 L:f3, 3 kill",
		},
		"but not a kill": {
			Checks{Liveness: &Check{Prober: script("f"), Period: s, FailureThreshold: 2}}, []step{{half, up}, {4*s + half, restart}}, 9 * s,
			"0.5 ready, 1 L:f1, 2 L:f2, 2 kill, 4.5 down, 4.5 ready, 5 L:f1, 6 L:f2, 6 kill",
		},
		"a slow run is followed at once, and missed ticks are dropped": {
			Checks{Liveness: &Check{Prober: taking(2500*time.Millisecond, script("p")), Period: s}}, []step{{half, up}}, 9 * s,
			"0.5 ready, 1 L:s1, 3.5 L:s2, 6 L:s3",
		},
		"the result for a dead instance is dropped": {
			Checks{Liveness: &Check{Prober: taking(s, script("f")), FailureThreshold: 1}}, []step{{half, up}, {10*s + half, restart}}, 15 * s,
			"0.5 ready, 10.5 down, 10.5 ready",
		},
		"startup holds the others off, nudges readiness, and runs again after a restart": {
			Checks{
				Startup:   &Check{Prober: script("ffp"), Period: 2 * s},
				Liveness:  &Check{Prober: script("p"), Period: 3500 * time.Millisecond},
				Readiness: &Check{Prober: script("p"), Period: time.Hour},
			},
			[]step{{half, up}, {9 * s, restart}}, 11 * s,
			"2 S:f1, 4 S:f2, 6 S:s1, 6 unready, 6 R:s1, 6 ready, 7 L:s1, 9 down, 10 S:s1, 10 unready, 10 R:s2, 10 ready, 10.5 L:s2",
		},
		"the liveness delay does not wait for startup": {
			Checks{Startup: &Check{Prober: script("p"), InitialDelay: 5 * s, Period: 7 * s}, Liveness: &Check{Prober: script("p"), InitialDelay: 6 * s, Period: 4 * s}},
			[]step{{half, up}}, 9 * s, "7 S:s1, 7 ready, 8 L:s1",
		},
		"readiness gets a look after a second and on turning unready, and never stops": {
			Checks{Readiness: &Check{Prober: script("pffffp")}}, []step{{half, up}}, 55 * s,
			"0.5 unready, 1.5 R:s1, 1.5 ready, 11.5 R:f1, 21.5 R:f2, 31.5 R:f3, 31.5 unready, 31.5 R:f4, 41.5 R:s1, 41.5 ready, 51.5 R:s2",
		},
		"the look obeys the delay, and resets the ticker all the same": {
			Checks{Readiness: &Check{Prober: script("p"), InitialDelay: 5 * s, Period: 120 * s}}, []step{{half, up}}, 130 * s,
			"0.5 unready, 121.5 R:s1, 121.5 ready",
		},
		"the success threshold applies from the start": {
			Checks{Readiness: &Check{Prober: script("pfp"), SuccessThreshold: 2}}, []step{{half, up}}, 35 * s,
			"0.5 unready, 1.5 R:s1, 11.5 R:f1, 21.5 R:s1, 31.5 R:s2, 31.5 ready",
		},
		"deletion stops liveness, and not readiness": {
			Checks{Liveness: &Check{Prober: script("f"), Period: 2 * s}, Readiness: &Check{Prober: script("p"), Period: 3 * s}},
			[]step{{half, up}, {3 * s, (*Monitor).Terminating}}, 8 * s,
			"0.5 unready, 1.5 R:s1, 1.5 ready, 2 L:f1, 4.5 R:s2, 7.5 R:s3",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := &Monitor{Checks: tc.checks}
				got, began := follow(m), time.Now()
				stop := m.Start(t.Context())
				for _, step := range tc.steps {
					time.Sleep(step.at - time.Since(began))
					step.do(m)
				}
				time.Sleep(tc.until - time.Since(began))
				stop()
				if got := strings.Join(got.lines, ", "); got != tc.want {
					t.Errorf("\ngot  %s\nwant %s", got, tc.want)
				}
			})
		})
	}
}

func TestPhasesSpreadMonitorsOverAPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var firsts []string
		for _, phase := range []float64{0.0001, 0.25, 0.5001} {
			m := &Monitor{Checks: Checks{Readiness: &Check{Prober: script("p")}}, Phase: phase}
			got, stop := follow(m), m.Start(t.Context())
			m.Up(time.Now())
			time.Sleep(10 * s)
			stop()
			firsts = append(firsts, strings.Join(got.lines, ", "))
		}
		want := []string{"0 unready, 0.01 R:s1, 0.01 ready", "0 unready, 2.5 R:s1, 2.5 ready", "0 unready, 5.01 R:s1, 5.01 ready"}
		if !slices.Equal(firsts, want) {
			t.Errorf("got %q, want %q", firsts, want)
		}
	})
}
