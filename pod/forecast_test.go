package pod

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
)

var seed = flag.Uint64("seed", 20260101, "seed of the forecast property")

// The forecast is held against the running engine. A container starts at a
// random phase of the tickers, turns healthy, and later turns bad.
func TestForecastHoldsForTheEngine(t *testing.T) {
	random := rand.New(rand.NewPCG(*seed, 0))
	between := func(low, high int) int { return low + random.IntN(high-low+1) }
	// Off the millisecond, so that nothing ties with a tick.
	moment := func(limit time.Duration) time.Duration {
		return time.Duration(random.Int64N(int64(limit))).Truncate(time.Millisecond) + time.Duration(between(1, 300))*time.Microsecond
	}
	for i := range 150 {
		settings := func(name string, successes int) string {
			return fmt.Sprintf("%sProbe: {exec: {command: [check]}, initialDelaySeconds: %d, periodSeconds: %d, timeoutSeconds: %d, successThreshold: %d, failureThreshold: %d}, ",
				name, between(0, 2)*between(0, 10), between(1, 12), between(1, 15), successes, between(1, 4))
		}
		var startup string
		if between(0, 1) == 0 {
			startup = settings("startup", 1)
		}
		liveness, readiness := settings("liveness", 1), settings("readiness", between(1, 3))
		grace := between(1, 20)
		preStop := [...]string{"", fmt.Sprintf("lifecycle: {preStop: {sleep: {seconds: %d}}}", between(1, grace)), "lifecycle: {preStop: {exec: {command: [sleep, '99']}}}"}[between(0, 2)]
		phase, hangs, linger := moment(12*s), between(0, 1) == 0, [...]time.Duration{0, never}[between(0, 1)]
		const settled = 200 * s
		turn := settled + moment(12*s)

		// run starts a pod whose app is healthy from one age to another.
		run := func(t *testing.T, probes string, from, to time.Duration, hangs bool) (*rig, health.Forecast) {
			a := app{linger: linger, hangs: hangs, healthy: func(p *process) bool { return p.age() >= from && p.age() < to }}
			r := newRig(t, fmt.Sprintf("terminationGracePeriodSeconds: %d, containers: [{name: a, %s%s}]", grace, probes, preStop), map[string]app{"a": a})
			r.startup = phase
			r.run().at(2 * settled)
			return r, manifest.Plan(&r.Pod.Spec, &r.Pod.Spec.Containers[0]).Forecast()
		}
		holds := func(t *testing.T, what string, got time.Duration, want *health.Range) {
			if got < want.Min || got > want.Max {
				t.Errorf("%s is %v, outside %v\n%s%s%s%s grace %d, phase %v, turn %v", what, got, *want, startup, liveness, readiness, preStop, grace, phase, turn)
			}
		}
		virtual(t, fmt.Sprint(i), func(t *testing.T) {
			r, f := run(t, startup+liveness+readiness, never, never, false)
			holds(t, "startBudget", first(r, Killing)-phase, f.StartBudget)

			r, f = run(t, startup+liveness+readiness, 0, never, false)
			for _, kind := range health.Kinds() {
				var times []time.Duration
				for _, e := range r.with(Probed) {
					if e.Attempt.Kind == kind {
						times = append(times, e.Attempt.Began.Sub(r.began)-phase)
					}
				}
				if want, ok := f.FirstProbe[kind]; ok {
					holds(t, "the first "+kind.String()+" probe", times[0], &want)
				}
				if last := len(times) - 1; kind != health.Startup && float64(time.Hour)/float64(times[last]-times[last-1]) != f.AttemptsPerHour[kind] {
					t.Errorf("%s runs every %v, and the forecast has %v an hour", kind, times[last]-times[last-1], f.AttemptsPerHour[kind])
				}
			}

			r, f = run(t, startup+liveness, 0, turn, hangs)
			holds(t, "killAfter", first(r, Killing)-phase-turn, f.KillAfter)
			holds(t, "restartAfter", r.with(Created)[1].Time.Sub(r.began)-phase-turn, f.RestartAfter)

			r, f = run(t, startup+readiness, 0, turn, hangs)
			holds(t, "unreadyAfter", first(r, NotReady)-phase-turn, f.UnreadyAfter)

			r, f = run(t, strings.Replace(startup, "failureThreshold: ", "failureThreshold: 99", 1)+readiness, turn, never, false)
			holds(t, "readyAfter", first(r, Ready)-phase-turn, f.ReadyAfter)
		})
	}
}
