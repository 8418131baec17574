//go:build unix

package drill_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

const (
	s      = time.Second
	both   = "livenessProbe: {LIVE}, readinessProbe: {READY}"
	hooked = ", lifecycle: {postStart: {exec: {command: [setup]}}}"
)

// two is a pod whose second container has no probes, and these fields.
func two(fields string) string {
	return "  containers: [{name: app, image: x, " + both + "}, {name: logs, image: x" + fields + "}]\n"
}

var (
	wrapped   = []proc.Process{{PID: 1, Name: "sh"}, {PID: 2, Parent: 1, Name: "app", Handled: ^uint64(0)}}
	unhandled = []proc.Process{{PID: 1, Name: "python"}}
	underInit = []proc.Process{{PID: 1, Name: "tini"}, {PID: 2, Parent: 1, Name: "app", Handled: ^uint64(0)}}
	local     = &node.Traits{OwnCommand: true}
)

func TestVerdicts(t *testing.T) {
	tests := map[string]struct {
		spec     string
		app      app
		others   map[string]app
		traits   *node.Traits
		drills   []drill.Name
		diagnose bool
		// want has an outcome for each of start, latency, hang, outage and shutdown.
		want, says string
		// mended is true if no drill fails once the suggestions are taken.
		mended bool
		within time.Duration
	}{
		"sound":        {spec: one(both), want: "pass pass pass skipped pass", says: "restarts it within 61 s", within: 15 * s},
		"long budgets": {spec: one("startupProbe: {UP, failureThreshold: 30}, livenessProbe: {LIVE, initialDelaySeconds: 600, periodSeconds: 60}"), want: "pass pass pass skipped pass", says: "budget of 290 s", within: 15 * s},
		"slow start": {spec: one(both), app: app{startAfter: 25 * s}, want: "fail pass pass skipped pass", mended: true,
			says: "add a startupProbe like the livenessProbe, with periodSeconds 1"},
		"one slow start of three": {spec: one(both), app: app{startAfter: 25 * s, slowStart: 2}, want: "fail pass pass skipped pass", says: "can kill it after 20 s", mended: true},
		"start far past the budget": {spec: one("startupProbe: {UP, periodSeconds: 1}"), app: app{startAfter: 50 * s}, want: "fail pass skipped skipped pass",
			says: "raise startupProbe.failureThreshold from 3 to 10", mended: true},
		"startup passes too soon": {spec: one("startupProbe: {UP, failureThreshold: 30}, " + both), want: "fail pass pass skipped pass", mended: true,
			app: app{passes: func(word string, age time.Duration) bool { return word == "up" || age > 25*s }}, says: "raise livenessProbe.initialDelaySeconds from 0 to"},
		"liveness is back in time": {spec: one("startupProbe: {UP}, " + both), want: "pass pass pass skipped pass",
			app: app{passes: func(word string, age time.Duration) bool { return age > 10*s && (word == "up" || age > 28*s) }}},
		"liveness lapses before ready": {spec: one(both), want: "fail pass pass skipped pass", says: "passes at first, and then fails", mended: true,
			app: app{passes: func(word string, age time.Duration) bool { return age > 30*s || (word == "live" && age < s) }}},
		"slow to be ready": {spec: one(both), want: "pass pass pass skipped pass",
			app: app{passes: func(word string, age time.Duration) bool { return word == "live" || age > 45*s }}},
		"never ready": {spec: one(both), want: "fail blocked pass skipped pass", says: "its readiness probe never passed in 60 s",
			app: app{passes: func(word string, _ time.Duration) bool { return word == "live" }}},
		"never up":               {spec: one(both), app: app{startAfter: never, says: "waiting for db"}, want: "fail blocked blocked skipped blocked", says: "waiting for db", within: 65 * s},
		"never up, latency only": {spec: one(both), app: app{startAfter: never}, drills: []drill.Name{drill.Latency}, want: "fail"},
		"crash":                  {spec: one(both), app: app{startAfter: never, exitAfter: 2 * s, exitCode: 3, says: "no config"}, want: "fail blocked blocked skipped blocked", says: "exited with code 3 after 2 s |  |  [] [no config]", within: 5 * s},
		"crash just after start": {spec: one(both), app: app{exitAfter: s / 4, exitCode: 1}, want: "fail blocked blocked skipped blocked"},
		"crash later":            {spec: one(both), app: app{exitAfter: 2 * s, exitCode: 1}, drills: []drill.Name{drill.Latency, drill.Shutdown}, want: "fail pass", says: "while its probes were timed"},
		"liveness errors":        {spec: one("livenessProbe: {exec: {command: [missing]}, initialDelaySeconds: 300}, readinessProbe: {READY}"), want: "fail blocked fail skipped pass", says: "only errors", within: 10 * s},

		"probe over half of its timeout": {spec: one(both), app: app{takes: 700 * time.Millisecond}, want: "pass fail pass skipped pass", says: "readinessProbe.timeoutSeconds from 1 to 3", mended: true},
		"probe past its timeout":         {spec: one(both), app: app{takes: 1500 * time.Millisecond}, want: "blocked fail blocked skipped pass", says: "from 1 to 5", mended: true},
		"probe past it, start only":      {spec: one(both), app: app{takes: 1500 * time.Millisecond}, drills: []drill.Name{drill.Start}, want: "fail", mended: true},
		"slow start and slow probe":      {spec: one(both), app: app{startAfter: 25 * s, takes: 700 * time.Millisecond}, want: "fail fail pass skipped pass", mended: true},
		"flapping readiness": {spec: one(both), want: "pass fail pass skipped pass", says: "readiness attempts did not pass",
			app: app{passes: func(word string, age time.Duration) bool { return word == "live" || age < s || age > 2*s }}},

		"blind liveness": {spec: one("livenessProbe: {exec: {command: [file]}}"), want: "pass pass fail skipped pass", says: "passes while it is frozen"},
		"heartbeat":      {spec: one("livenessProbe: {exec: {command: [file]}}"), app: app{heartbeat: 5 * s}, want: "pass pass pass skipped pass", says: "from 5.1 s on"},
		"sour before the freeze": {spec: one(both), drills: []drill.Name{drill.Hang}, want: "blocked",
			app: app{passes: func(_ string, age time.Duration) bool { return age < s/4 }}},
		"long grace":         {spec: one(both) + "  terminationGracePeriodSeconds: 600", app: app{drain: 20 * s}, want: "pass pass pass skipped pass", says: "set livenessProbe.terminationGracePeriodSeconds to 40", mended: true},
		"grace of its own":   {spec: one("livenessProbe: {LIVE, terminationGracePeriodSeconds: 300}") + "  terminationGracePeriodSeconds: 600", want: "pass pass pass skipped pass"},
		"drains in time":     {spec: one(both), app: app{drain: 29 * s}, want: "pass pass pass skipped pass"},
		"ignores the signal": {spec: one(both), app: app{drain: never}, want: "pass pass pass skipped fail", says: "still running 30 s after"},
		"preStop takes the grace": {spec: one(both + ", lifecycle: {preStop: {sleep: {seconds: 25}}}"), app: app{drain: 10 * s},
			want: "pass pass pass skipped fail", says: "only 5 s after the signal"},
		"preStop never ends": {spec: one(both + ", lifecycle: {preStop: {exec: {command: [quit]}}}"), app: app{hookTakes: never, drain: s}, drills: []drill.Name{drill.Shutdown},
			want: "pass", says: "exits in 31 s: its grace period of 30 s was used up"},
		"drains past the limit": {spec: one("readinessProbe: {READY}") + "  terminationGracePeriodSeconds: 3600", app: app{drain: never}, want: "pass pass skipped skipped blocked"},
		"shell wrapper": {spec: one(both) + "  terminationGracePeriodSeconds: 3600", app: app{drain: never, processes: wrapped},
			want: "pass pass pass skipped fail", says: "a shell (sh), which swallows SIGTERM", within: 15 * s},
		"shell wrapper and a hook": {spec: one(both + ", lifecycle: {preStop: {exec: {command: [quit]}}}"), app: app{drain: 10 * s, processes: wrapped}, want: "pass pass pass skipped pass"},
		"init":                     {spec: one(both), app: app{drain: 10 * s, processes: underInit}, want: "pass pass pass skipped pass"},
		"no handler on the host":   {spec: one(both), app: app{exitCode: 143, processes: unhandled}, traits: local, want: "pass pass pass skipped fail", says: "no handler for SIGTERM"},
		"no handler, not PID 1":    {spec: one(both) + "  shareProcessNamespace: true", app: app{exitCode: 143, processes: unhandled}, traits: local, want: "pass pass pass skipped pass"},
		"no handler in a command":  {spec: one(both), app: app{exitCode: 143, processes: unhandled}, traits: &node.Traits{}, want: "pass pass pass skipped pass", says: "as a container's PID 1 it would need SIGKILL"},

		"postStart never ends": {spec: one(both + hooked), app: app{hookTakes: never, holders: []string{"daemon"}}, diagnose: true,
			want: "fail blocked blocked skipped blocked", says: `still in its postStart hook after 60 s |  |  [the hook's command has ended, but its child "daemon" holds`, within: 65 * s},
		"postStart is slow":       {spec: one(both + hooked), app: app{hookTakes: 40 * s}, want: "pass pass pass skipped pass"},
		"postStart fails at last": {spec: one(both + hooked), app: app{hookTakes: 40 * s, hookCode: 1}, drills: []drill.Name{drill.Start}, want: "fail", says: "postStart hook failed"},
		"another's postStart never ends": {spec: two(hooked), others: map[string]app{"logs": {hookTakes: never}}, drills: []drill.Name{drill.Start},
			want: "fail", says: `never be probed, because container "logs" was still in its postStart hook`},
		"a child holds the output":           {spec: one(both), app: app{takes: never, holds: true}, want: "fail blocked blocked skipped blocked", says: "a child still held its output after 10 s", within: 30 * s},
		"a child holds the output for a bit": {spec: one(both), app: app{takes: 3 * s, holds: true}, want: "blocked fail blocked skipped pass", mended: true},

		"a container without probes crashes": {spec: two(""), others: map[string]app{"logs": {exitAfter: s / 4, exitCode: 1, says: "no token"}},
			want: "fail pass pass skipped pass", says: "leave it out with --skip logs] [no token]"},
		"it crashes later":      {spec: two(""), others: map[string]app{"logs": {exitAfter: 2 * s, exitCode: 1}}, want: "pass fail pass skipped pass", says: `container "logs" exited with code 1`},
		"it exits with 0":       {spec: two(""), others: map[string]app{"logs": {exitAfter: s / 4}}, drills: []drill.Name{drill.Start}, want: "fail"},
		"it completes in a Job": {spec: two("") + "  restartPolicy: Never", others: map[string]app{"logs": {exitAfter: s / 4}}, want: "pass pass pass skipped pass"},
		"the image's user may not bind": {spec: one("readinessProbe: {httpGet: {port: 80}}"), app: app{exitAfter: s, exitCode: 1, says: "bind() failed: Permission denied"},
			diagnose: true, drills: []drill.Name{drill.Start}, want: "fail", says: "port 80 is privileged"},
		"an unmarked kill for memory": {spec: one(both + ", resources: {limits: {memory: 64Mi}}"), app: app{exitAfter: s / 4, exitCode: 137},
			diagnose: true, drills: []drill.Name{drill.Start}, want: "fail", says: "probably went past its memory limit of 64Mi"},

		"slow sidecar": {spec: one(both) + "  initContainers: [{name: proxy, image: x, restartPolicy: Always, startupProbe: {UP}}]",
			others: map[string]app{"proxy": {startAfter: 25 * s}}, want: "fail pass pass pass skipped pass skipped skipped pass pass", mended: true},
		"sidecar never up": {spec: one(both) + "  initContainers: [{name: proxy, image: x, restartPolicy: Always, startupProbe: {UP}}]",
			others: map[string]app{"proxy": {startAfter: never}}, drills: []drill.Name{drill.Start}, want: "fail blocked", says: `waiting for container "proxy"`, within: 65 * s},
		"init container fails": {spec: one(both) + "  initContainers: [{name: migrate, image: x}]",
			others: map[string]app{"migrate": {exitAfter: s, exitCode: 2, says: "no such table"}}, want: "fail blocked blocked skipped blocked", says: "no such table", within: 5 * s},
		"init container hangs behind a sidecar": {spec: one("args: [x]") + "  initContainers: [{name: proxy, image: x, restartPolicy: Always, readinessProbe: {READY}}, {name: wait, image: x}]",
			drills: []drill.Name{drill.Start}, want: "fail", says: `container "wait" had not finished after`},
		"slow init container": {spec: one(both) + "  initContainers: [{name: migrate, image: x}]", others: map[string]app{"migrate": {exitAfter: 50 * s}}, want: "pass pass pass skipped pass"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				newWorld := func() *world {
					w := &world{apps: map[string]app{"app": tt.app}, traits: inImage, diagnose: tt.diagnose}
					for name, other := range tt.others {
						w.apps[name] = other
					}
					if tt.traits != nil {
						w.traits = *tt.traits
					}
					return w
				}
				spec, began := podOf(t, tt.spec), time.Now()
				results := rehearse(t.Context(), t, spec, newWorld(), tt.drills...)
				if got := outcomes(results); got != tt.want || !strings.Contains(story(results), tt.says) {
					t.Fatalf("got %s, want %s and %q:\n%s", got, tt.want, tt.says, story(results))
				}
				if took := time.Since(began); tt.within > 0 && took > tt.within {
					t.Errorf("took %v, want at most %v", took, tt.within)
				}
				f := fix.New(spec)
				if suggested := addAll(f, results); suggested != tt.mended {
					t.Fatalf("a suggestion: %t, want %t:\n%s", suggested, tt.mended, story(results))
				} else if suggested {
					for _, r := range rehearse(t.Context(), t, f.Spec(), newWorld(), tt.drills...) {
						if r.Unsettled() {
							t.Errorf("after the fix: %s", story([]*drill.Result{r}))
						}
					}
				}
			})
		})
	}
}

// killedAtSomePhase runs the kubelet's workers against an app that starts after that long.
func killedAtSomePhase(ctx context.Context, spec *podspec.Spec, startAfter time.Duration) bool {
	for phase := 0.01; phase <= 1; phase += 0.07 {
		born := time.Now()
		m := health.Monitor{Checks: manifest.Checks(&spec.Pod.Spec.Containers[0], manifest.Target{}), Phase: phase}
		for _, kind := range health.Kinds() {
			if check := m.Checks.Get(kind); check != nil {
				check.Prober = probe.Func(func(context.Context, time.Duration) probe.Result {
					if time.Since(born) < startAfter {
						return probe.Result{Outcome: probe.Failure}
					}
					return probe.Result{Outcome: probe.Success}
				})
			}
		}
		var killed atomic.Bool
		m.OnChange = func(status health.Status) { killed.CompareAndSwap(false, status.Failed != 0) }
		stop := m.Start(ctx)
		m.Up(born)
		time.Sleep(startAfter + time.Minute)
		if stop(); killed.Load() {
			return true
		}
	}
	return false
}

func TestStartAgreesWithTheWorkers(t *testing.T) {
	for _, kind := range []string{"startupProbe", "livenessProbe"} {
		for _, timing := range [][3]int{{0, 10, 3}, {7, 3, 4}, {15, 5, 1}, {0, 1, 30}, {2, 2, 2}} {
			least := time.Duration(timing[0]+timing[1]*(timing[2]-1)) * s
			for _, startAfter := range []time.Duration{least - s, least + s} {
				fields := fmt.Sprintf("%s: {LIVE, initialDelaySeconds: %d, periodSeconds: %d, failureThreshold: %d}", kind, timing[0], timing[1], timing[2])
				synctest.Test(t, func(t *testing.T) {
					spec := podOf(t, one(fields))
					results := rehearse(t.Context(), t, spec, &world{apps: map[string]app{"app": {startAfter: startAfter}}, traits: inImage}, drill.Start)
					if killed := killedAtSomePhase(t.Context(), spec, startAfter); killed != (results[0].Outcome == drill.Fail) {
						t.Errorf("%s, start of %v: killed is %t, but %s", fields, startAfter, killed, story(results))
					}
					if f := fix.New(spec); addAll(f, results) && killedAtSomePhase(t.Context(), f.Spec(), 2*startAfter) {
						t.Errorf("%s: the fix does not cover twice a start of %v", fields, startAfter)
					}
				})
			}
		}
	}
}

func TestInterruptionLeavesNothingAndPassesNothing(t *testing.T) {
	for after := 100 * time.Millisecond; after < 40*s; after += 700 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), after)
			defer cancel()
			w := &world{apps: map[string]app{"app": {startAfter: s, drain: never}}, traits: inImage}
			began := time.Now()
			results := rehearse(ctx, t, podOf(t, one("livenessProbe: {exec: {command: [file]}}")), w)
			if got := outcomes(results); !strings.HasSuffix(got, "blocked") || results[2].Outcome == drill.Pass {
				t.Errorf("interrupted after %v: %s", after, got)
			}
			if took := time.Since(began) - after; took > s {
				t.Errorf("interrupted after %v, it went on for %v", after, took)
			}
		})
	}
}

func TestSecretsAreHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spec := podOf(t, one(both)+"---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: hunter2}}")
		w := &world{apps: map[string]app{"app": {startAfter: never, exitAfter: s, exitCode: 1, says: "cannot log in with hunter2"}}, traits: inImage}
		if got := story(rehearse(t.Context(), t, spec, w)); !strings.Contains(got, "cannot log in with [hidden]") {
			t.Error(got)
		}
	})
}

func addAll(f *fix.Fix, results []*drill.Result) (added bool) {
	for _, r := range results {
		if r.Suggestion != nil {
			f.Add(r.Suggestion)
			added = true
		}
	}
	return added
}
