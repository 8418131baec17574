//go:build unix

package runner_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

const s = time.Second

var missing = &record.Missing{Reason: drill.DependencyMissing, Need: record.Likely, Cause: "db was left out"}

func TestStart(t *testing.T) {
	const (
		sidecar = "initContainers: [{name: proxy, image: x, command: [puppet, serve, -http=9090, -delay=%s], " +
			"restartPolicy: Always, startupProbe: {tcpSocket: {port: 9090}}}]"
		migrate = "initContainers: [{name: migrate, image: x, command: [puppet, serve, -http=0, %s]}]"
		logs    = "{name: logs, image: x, command: [puppet, serve, -http=0, %s]}"
		hooked  = bothProbes + ", lifecycle: {postStart: {exec: {command: [%s]}}}"
	)
	diagnosing := drill.Options{Diagnose: true}
	runCases(t, map[string]testCase{
		"sound": {fields: bothProbes, service: toPort8080, want: "pass",
			says: "3 liveness attempts and 4 readiness attempts), under 4 clients on port 8080", within: 40 * s},
		"no probe": {want: "pass", says: "has no probe that could kill it"},
		"long budgets": {fields: "startupProbe: {LIVE, failureThreshold: 30}, livenessProbe: {LIVE, initialDelaySeconds: " +
			"600, periodSeconds: 60}", want: "pass", says: "1 liveness attempt after a quiet gap", within: 40 * s},
		"slow start": {flags: "-delay=25s", fields: bothProbes, want: "fail:SlowStart",
			says: "add a startupProbe like the livenessProbe, with periodSeconds 1", fixable: true},

		"one slow start of three": {flags: "-delay=25s -slow-start=2", fields: bothProbes, want: "fail:SlowStart",
			says: "can kill it after 20 s", fixable: true},
		"far past the budget": {flags: "-delay=50s", fields: "startupProbe: {LIVE, periodSeconds: 1}",
			want: "fail:SlowStart", says: "raise startupProbe.failureThreshold from 3 to 10", fixable: true},
		"slow only after a SIGKILL": {flags: "-recovery=25s", fields: bothProbes, want: "fail:SlowStart",
			fixable: true},
		"never starts after a SIGKILL": {flags: "-recovery=1h", fields: bothProbes, want: "fail:ProbeNeverPasses"},
		"startup passes too soon": {flags: "-bad=0s-35s", fields: "startupProbe: {READY}, " + bothProbes,
			want: "fail:EarlyStartupProbe", says: "raise livenessProbe.initialDelaySeconds from 0 to", fixable: true},
		"liveness fails for good": {flags: "-bad=25s-1h", fields: bothProbes, want: "fail:KilledByProbe",
			says: "was killed by its liveness probe after 50 s"},
		"a long threshold is computed": {flags: "-bad=15s-1h", fields: "livenessProbe: {LIVE, failureThreshold: 100}",
			want: "fail:ProbeKeepsFailing", says: "the kubelet acts on 100 failures", within: 3 * time.Minute},
		"a rare probe goes bad": {flags: "-bad=5s-1h", fields: "livenessProbe: {LIVE, periodSeconds: 300}",
			want: "fail:ProbeKeepsFailing", says: "then failed 2 times in a row", within: time.Minute},
		"one failure has no effect": {flags: "-bad=5s-15s", fields: bothProbes, want: "pass",
			says: "1 of 3 liveness attempts did not pass"},
		"bad only within a long delay": {flags: "-bad=10s-90s", fields: "livenessProbe: {LIVE, initialDelaySeconds: 120}",
			want: "pass"},
		"turns unready": {flags: "-unready=5s-1m", fields: bothProbes, want: "fail:TurnedUnready",
			says: `container "app" turned unready 30 s after`},
		"slow to be ready": {flags: "-unready=0s-45s", fields: bothProbes, want: "pass"},
		"never ready": {flags: "-unready=0s-1h", fields: bothProbes, want: "fail:ProbeNeverPasses",
			says: `the readiness probe of container "app" never passed in 60 s`},
		"never listens": {flags: "-delay=1h -says=waiting", fields: bothProbes,
			want: "fail:ProbeNeverPasses", says: "[waiting]", within: 65 * s},
		"crashes": {flags: "-delay=1h -crash-after=2s -exit-code=3 -says=oops", fields: bothProbes,
			want: "fail:Crashed", says: "exited with code 3 after 2 s", within: 5 * s},
		"crashes without a probe": {flags: "-crash-after=10s", want: "fail:Crashed",
			says: "exited with code 1 after 10 s"},
		"past the progress deadline": {flags: "-delay=8s", fields: bothProbes, controller: "progressDeadlineSeconds: 5",
			want: "fail:ProgressDeadlineExceeded", says: "past the progressDeadlineSeconds of 5"},
		"a child holds a probe's output": {fields: "livenessProbe: {exec: {command: [holds]}}",
			want: "fail:ProbeMisconfigured", within: 30 * s},
		"probes leave zombies": {flags: "-zombies", fields: "livenessProbe: {exec: {command: ['true']}}",
			want: "fail:Zombies", says: "leave zombies behind: 3 in 3 attempts"},

		"a missing program ends it early": {fields: "livenessProbe: {exec: {command: [missing]}}", options: diagnosing,
			want: "fail:ProbeMisconfigured", within: 15 * s},
		"a 404 ends it at the kill": {fields: "livenessProbe: {httpGet: {port: 8080, path: /status/404}}",
			options: diagnosing, want: "fail:ProbeMisconfigured", says: "never passed in 30", omits: "--start-limit"},
		"another port ends it then too": {flags: "-http=9090", fields: bothProbes, options: diagnosing,
			want: "fail:ProbeNeverPasses", says: "9090", omits: "--start-limit", within: 35 * s},

		"a dead serving port": {flags: "-dead-port=9090", fields: bothProbes,
			service: "ports: [{port: 80, targetPort: 9090}]", want: "fail:PortUnserved",
			says: "requests to port 9090 get no answer: 4 unanswered"},
		"a closed serving port": {fields: bothProbes, service: "ports: [{port: 80, targetPort: 9090}]",
			want: "fail:PortUnserved", says: "nothing listens on port 9090, and the app listens on 8080"},
		"with no traffic": {fields: bothProbes, service: "ports: [{port: 80, targetPort: 9090}]",
			options: drill.Options{Traffic: traffic.Options{None: true}}, want: "pass", says: "with no traffic"},
		"an undeclared port name": {fields: bothProbes, service: "ports: [{port: 80, targetPort: web}]",
			want: "fail:PortUndeclared"},
		"early losses are rollout's": {flags: "-delay=4s", fields: "livenessProbe: {LIVE}", service: toPort8080,
			want: "pass"},
		"IPv4 behind an IPv6 Service": {fields: bothProbes, service: toPort8080 + ", ipFamilies: [IPv6]",
			want: "fail:PortUnserved", says: "IPv4 only"},
		"IPv6 behind an IPv6 Service": {flags: "-ipv6", fields: bothProbes, service: toPort8080 + ", ipFamilies: [IPv6]",
			want: "pass"},

		"postStart never ends": {fields: fmt.Sprintf(hooked, "sleep, '9999'"), want: "fail:StartStuck",
			says: "still in its postStart hook after 60 s", within: 65 * s},
		"postStart is slow": {fields: fmt.Sprintf(hooked, "sleep, '40'"), want: "pass"},
		"postStart fails":   {fields: fmt.Sprintf(hooked, "'false'"), want: "fail:HookFailed"},

		"a container without probes crashes": {fields: bothProbes, others: fmt.Sprintf(logs,
			"-crash-after=15s, -says=token"), want: "fail:Crashed", says: "leave it out with --skip logs] [token]"},
		"it exits with 0": {fields: bothProbes,
			others: fmt.Sprintf(logs, "-crash-after=250ms, -exit-code=0"), want: "fail:Crashed"},
		"slow sidecar": {fields: bothProbes, pod: fmt.Sprintf(sidecar, "25s"),
			want: "fail:SlowStart pass", fixable: true},
		"sidecar never up": {fields: bothProbes, pod: fmt.Sprintf(sidecar, "1h"),
			want: "fail:ProbeNeverPasses unjudged:OtherContainer", within: 65 * s},
		"init container fails": {fields: bothProbes,
			pod: fmt.Sprintf(migrate, "-crash-after=1s, -says=table"), want: "fail:Crashed", says: "[table]", within: 5 * s},
		"init container hangs": {fields: bothProbes, pod: fmt.Sprintf(migrate, "-says=x"),
			want: "fail:StartStuck"},
		"two containers behind a slow init container": {fields: "livenessProbe: {LIVE}",
			pod: fmt.Sprintf(migrate, "-crash-after=130s, -exit-code=0"), others: "{name: b, image: x, command: [puppet, " +
				"serve, -http=9090], startupProbe: {httpGet: {port: 9090}, failureThreshold: 30}}", want: "pass pass",
			says: "startup after"},

		"it needs the API server": {flags: "-delay=1h -crash-after=1s " +
			"-says=ENOENT:/var/run/secrets/kubernetes.io/serviceaccount/token", fields: bothProbes, want: "unjudged:NeedsAPI"},
		"and its pod has no token": {flags: "-delay=1h -crash-after=1s " +
			"-says=ENOENT:/var/run/secrets/kubernetes.io/serviceaccount/token", fields: bothProbes,
			pod: "automountServiceAccountToken: false", want: "fail:Crashed"},
		"it runs without the API that it needs": {flags: "-says=/var/run/secrets/kubernetes.io/serviceaccount/token:ENOENT",
			fields: bothProbes, want: "unjudged:NeedsAPI", within: 10 * s},
		"it only looks for its namespace": {flags: "-says=/var/run/secrets/kubernetes.io/serviceaccount/namespace:ENOENT",
			fields: bothProbes, want: "pass"},
		"it waits for its peers": {flags: "-delay=1h", fields: "readinessProbe: {READY}", want: "unjudged:NeedsPeers",
			node: &fakeNode{missing: &record.Missing{Reason: drill.NeedsPeers}}, within: 50 * s},
		"the engine drops the CPU limit, so the fix has a wider margin": {flags: "-delay=25s", fields: bothProbes,
			node: &fakeNode{noCPULimit: true}, want: "fail:SlowStart", says: "3.0 times the slowest", fixable: true},
		"a dependency could not run": {flags: "-delay=1h", fields: bothProbes, node: &fakeNode{missing: missing},
			want: "unjudged:DependencyMissing"},
	}, drill.Start)
}

func TestLatency(t *testing.T) {
	runCases(t, map[string]testCase{
		"over half of the timeout": {flags: "-takes=700ms", fields: bothProbes, want: "pass fail:SlowProbe",
			says: "readinessProbe.timeoutSeconds from 1 to 3", fixable: true},
		"past the timeout": {flags: "-takes=1500ms", fields: bothProbes,
			want: "unjudged:SlowProbe fail:SlowProbe", says: "from 1 to 5", fixable: true},
		"past it, start only": {flags: "-takes=1500ms", fields: bothProbes,
			options: drill.Options{Drills: []drill.Name{drill.Start}}, want: "fail:SlowProbe", fixable: true},
		"slow start, slow probe": {flags: "-delay=25s -takes=700ms", fields: bothProbes,
			want: "fail:SlowStart fail:SlowProbe", fixable: true},
		"a cache that has always expired": {flags: "-cache=5s -refresh=1500ms", fields: bothProbes,
			want: "fail:KilledByProbe fail:SlowProbe", says: "takes up to 1.5 s, past its timeout", fixable: true},
		"slow in one run only": {flags: "-slow-start=5 -slow=15s-25s", fields: "livenessProbe: {LIVE}",
			want: "pass pass", says: "in a second run of 6 attempts, none did"},
		"probes queue behind requests": {flags: "-workers=1", fields: "readinessProbe: {READY, timeoutSeconds: 2, " +
			"periodSeconds: 5}", request: "GET /job/3s", want: "fail:TurnedUnready fail:SlowProbe",
			says: "latency fail the probes queue behind requests, so the app needs more workers", fixable: true},
		"never up, latency only": {flags: "-delay=1h", fields: bothProbes,
			options: drill.Options{Drills: []drill.Name{drill.Latency}}, want: "fail:ProbeNeverPasses"},
		"a crash, latency only": {flags: "-crash-after=15s", fields: bothProbes,
			options: drill.Options{Drills: []drill.Name{drill.Latency}}, want: "fail:Crashed"},
	}, drill.Start, drill.Latency)
}

func TestKnativesProxyIsStricterThanTheKubelet(t *testing.T) {
	const exec = `readinessProbe: {exec: {command: ["true"]}}`
	runCases(t, map[string]testCase{
		"a quick probe": {kind: "Service", flags: "-takes=80ms", fields: "readinessProbe: {READY}", want: "pass"},
		"a slow probe": {kind: "Service", flags: "-takes=300ms", fields: "readinessProbe: {READY}",
			want: "fail:KnativeNotReady", says: "Knative allows it 100 ms", fixable: true},
		"slow, with a period": {kind: "Service", flags: "-takes=300ms",
			fields: "readinessProbe: {READY, periodSeconds: 5}", want: "pass"},
		"slow, without Knative": {flags: "-takes=300ms", fields: "readinessProbe: {READY}", want: "pass"},
		"slow until it is cached": {kind: "Service", flags: "-cache=5s -refresh=300ms", fields: "readinessProbe: {READY}",
			want: "pass"},
		"exec, and an open port": {kind: "Service", fields: exec, want: "pass"},
		"exec, and a closed port": {kind: "Service", fields: exec + ", ports: [{containerPort: 81}]",
			want: "fail:KnativeNotReady"},
	}, drill.Start)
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
				tc := testCase{
					flags: fmt.Sprint("-delay=", startAfter),
					fields: fmt.Sprintf("%s: {LIVE, initialDelaySeconds: %d, periodSeconds: %d, failureThreshold: %d}", kind,
						timing[0], timing[1], timing[2]),
				}
				synctest.Test(t, func(t *testing.T) {
					spec := specOf(t, tc.manifests())
					results := runDrills(t.Context(), t, spec, &fakeNode{traits: inImage},
						drill.Options{Drills: []drill.Name{drill.Start}, Starts: 1})
					if killed := killedAtSomePhase(t.Context(), spec, startAfter); killed != (results[0].Outcome == drill.Fail) {
						t.Errorf("%s, start of %v: killed is %t, but %s", tc.fields, startAfter, killed, allText(results))
					}
					if suggestion := results[0].Suggestion; suggestion != nil {
						f := fix.New(spec)
						if f.Add(suggestion); killedAtSomePhase(t.Context(), f.Spec(), 2*startAfter) {
							t.Errorf("%s: the fix does not cover twice a start of %v", tc.fields, startAfter)
						}
					}
				})
			}
		}
	}
}
