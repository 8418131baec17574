//go:build unix

package runner_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/node"
)

const sleeps = ", lifecycle: {preStop: {sleep: {seconds: 5}}}"

func TestAllDrills(t *testing.T) {
	db := []string{"db"}
	runCases(t, map[string]testCase{
		"a sound app takes under 90 s": {flags: "-drain", fields: bothProbes + sleeps,
			service: toPort8080, want: "pass pass pass skipped:NoDependency pass pass", within: 45 * s},
		"and with a dependency under 70 s": {flags: "-drain", fields: bothProbes + sleeps,
			service: toPort8080, node: &fakeNode{dependencies: db}, want: "pass pass pass pass pass pass", within: 65 * s},
		"one at a time": {flags: "-drain", fields: bothProbes + sleeps,
			service: toPort8080, node: &fakeNode{traits: onHost, dependencies: db}, want: "pass pass pass pass pass pass"},
		"a slow start hides no other fault": {flags: "-delay=25s -live-db -pid1=npm",
			fields: bothProbes, service: toPort8080, node: &fakeNode{dependencies: db},
			want: "fail:SlowStart pass pass fail:RestartedInOutage fail:ServerAbandoned fail:RequestsLost",
			says: "this copies a handler that needs a dependency", fixable: true, staysUnsettled: true},
		"an app that never starts fails one drill": {flags: "-delay=1h", fields: bothProbes,
			service: toPort8080, want: "fail:ProbeNeverPasses unjudged:NotStarted unjudged:NotStarted skipped:NoDependency " +
				"unjudged:NotStarted unjudged:NotStarted", within: 65 * s},
		"an app that is unwell alone is not blamed in the outage": {flags: "-bad=25s-1h", fields: bothProbes,
			node: &fakeNode{dependencies: db},
			want: "fail:KilledByProbe pass pass unjudged:FailsUndisturbed pass skipped:NoTraffic"},
		"a Job": {kind: "Job", flags: "-crash-after=1200ms -exit-code=0", fields: bothProbes, pod: "restartPolicy: Never",
			service: toPort8080, want: "pass pass skipped:Completed skipped:NoDependency skipped:NotRolledOut " +
				"skipped:NotRolledOut"},
	})
}

func TestHang(t *testing.T) {
	const heartbeat = "livenessProbe: {exec: {command: [check-age, /beat, %s]}, initialDelaySeconds: 2}"
	runCases(t, map[string]testCase{
		"noticed": {fields: bothProbes, want: "pass", says: "restarts it within 61 s",
			within: 40 * s},
		"no liveness": {fields: "readinessProbe: {READY}", want: "skipped:NoProbe"},
		"tcpSocket": {fields: "livenessProbe: {tcpSocket: {port: 8080}}", want: "fail:HangUnnoticed",
			says: "the kernel accepts connections", within: 40 * s},
		"tcpSocket, and a handler at hand": {fields: "livenessProbe: {tcpSocket: {port: 8080}}, readinessProbe: {READY}",
			want: "fail:HangUnnoticed", fixable: true},
		"but it may need a dependency": {fields: "livenessProbe: {tcpSocket: {port: 8080}}, readinessProbe: {READY}",
			node: &fakeNode{dependencies: []string{"db"}}, want: "fail:HangUnnoticed", says: "is no fix unless"},
		"a blind command": {fields: "livenessProbe: {exec: {command: ['true']}}", want: "fail:HangUnnoticed",
			says: "still passed 48 s after SIGSTOP"},
		"a heartbeat": {flags: "-heartbeat=x", fields: fmt.Sprintf(heartbeat, "35s"), want: "pass",
			says: "from 38 s on"},
		"a slow heartbeat": {flags: "-heartbeat=x", fields: fmt.Sprintf(heartbeat, "2m"), want: "pass"},
		"a heartbeat of six minutes": {flags: "-heartbeat=x", fields: fmt.Sprintf(heartbeat, "6m"),
			want: "unjudged:LimitReached"},
		"and the user's limit": {flags: "-heartbeat=x", fields: fmt.Sprintf(heartbeat, "6m"),
			options: drill.Options{HangFor: time.Minute}, want: "fail:HangUnnoticed"},
		"only errors": {fields: "livenessProbe: {exec: {command: [missing]}}",
			want: "fail:ProbeMisconfigured"},
		"a long period": {fields: "livenessProbe: {LIVE, periodSeconds: 300}", want: "pass",
			says: "Sonde made these attempts itself", within: 10 * s},
		"a long period, blind": {fields: "livenessProbe: {exec: {command: ['true']}, periodSeconds: 300}",
			want: "fail:HangUnnoticed"},
		"the flag bounds a long timeout": {fields: "livenessProbe: {LIVE, periodSeconds: 1, timeoutSeconds: 20}",
			options: drill.Options{HangFor: 2 * s}, want: "pass", within: 8 * s},
		"failing before the freeze": {flags: "-bad=2s-1h", fields: bothProbes, want: "unjudged:NotSteady"},
		"a long grace period": {flags: "-linger=20s", fields: bothProbes,
			pod: "terminationGracePeriodSeconds: 600", options: drill.Options{Drills: []drill.Name{drill.Hang, drill.Shutdown}},
			want: "pass pass", says: "set livenessProbe.terminationGracePeriodSeconds to 40", fixable: true},
	}, drill.Hang)
}

func TestOutage(t *testing.T) {
	db, two := &fakeNode{dependencies: []string{"db"}}, &fakeNode{dependencies: []string{"cache", "db"}}
	slow := drill.Options{Faults: []drill.Fault{{Dependency: "db",
		Fault: node.Fault{Kind: node.FaultSlow, Delay: 2 * s}}}}
	runCases(t, map[string]testCase{
		"no dependency":   {fields: bothProbes, want: "skipped:NoDependency"},
		"readiness alone": {fields: bothProbes, node: db, want: "pass", says: "Ready again afterwards"},
		"nothing notices": {flags: "-ready-db=false", fields: bothProbes, node: db, want: "unjudged:DependencyUnused"},
		"a dependency of the dependency": {fields: bothProbes, want: "pass",
			node: &fakeNode{dependencies: []string{"db", "disk"}, indirect: []string{"disk"}}},
		"only a dependency of a Job": {flags: "-ready-db=false", fields: bothProbes, want: "unjudged:DependencyUnused",
			node: &fakeNode{dependencies: []string{"db"}, indirect: []string{"db"}}},
		"only requests do": {flags: "-ready-db=false", fields: bothProbes, service: toPort8080, node: db,
			want: "pass", says: "the pod stays Ready"},
		"liveness asks": {flags: "-live-db", fields: bothProbes, node: db, want: "fail:RestartedInOutage",
			says: "the liveness probe needs the dependency"},
		"which one": {flags: "-live-db", fields: bothProbes, node: two, want: "fail:RestartedInOutage",
			says: `it is the loss of "db" that does this, and not of "cache"`},
		"a long threshold": {flags: "-live-db", fields: "livenessProbe: {LIVE, failureThreshold: 60}", node: db,
			want: "fail:RestartedInOutage", within: 2 * time.Minute},
		"a long period": {flags: "-live-db", fields: "livenessProbe: {LIVE, periodSeconds: 300}", node: db,
			want: "fail:RestartedInOutage", says: "600 to", within: 2 * time.Minute},
		"a slow heartbeat": {flags: "-live-db -heartbeat=x",
			fields: "livenessProbe: {exec: {command: [check-age, /beat, 2m]}}", node: db, want: "fail:RestartedInOutage"},
		"blocked workers": {flags: "-workers=2 -db-timeout=0 -ready-db=false", fields: bothProbes,
			service: toPort8080, node: db, want: "fail:RestartedInOutage", says: "wait for it in every worker"},
		"liveness waits": {flags: "-live-db -db-timeout=0", fields: bothProbes, node: db, options: slow,
			want: "fail:RestartedInOutage", says: "the liveness probe needs the dependency"},
		"slow, and harmless": {flags: "-db-timeout=0", fields: bothProbes, node: db, options: slow, want: "pass",
			says: `"db" is slower by 2 s`},
		"never reconnects": {flags: "-no-reconnect", fields: bothProbes, node: db, want: "fail:NoRecovery",
			says: "never reconnects"},
		"nor says so": {flags: "-no-reconnect -ready-db=false", fields: bothProbes, service: toPort8080,
			node: db, want: "fail:NoRecovery"},
		"exits": {flags: "-exit-on-db", fields: bothProbes, node: db, want: "fail:CrashedInOutage",
			says: "handle the error"},
		"gives up, and is Ready": {flags: "-db-at-start=give-up -ready-db=false", fields: bothProbes,
			service: toPort8080, node: db, want: "fail:NoRecovery"},
		"a request that always fails": {flags: "-ready-db=false", fields: bothProbes, request: "GET /status/500", node: db,
			want: "unjudged:DependencyUnused"},
		"gives up at start": {flags: "-db-at-start=give-up", fields: bothProbes, node: db, want: "fail:NoRecovery",
			says: "never tries again"},
		"exits at start": {flags: "-db-at-start=exit", fields: bothProbes, node: db, want: "pass",
			says: "it recovered, but"},
		"starts slowly": {flags: "-delay=40s", fields: bothProbes, node: db, want: "pass"},
		"the dependency fails": {flags: "-live-db", fields: bothProbes, node: &fakeNode{dependencies: []string{"db"},
			trouble: errors.New("db restarted")}, want: "unjudged:DependencyUnwell"},
	}, drill.Outage)
}

func TestShutdown(t *testing.T) {
	const hook = bothProbes + ", lifecycle: {preStop: {%s}}"
	runCases(t, map[string]testCase{
		"drains in time": {flags: "-linger=29s", fields: bothProbes, want: "pass"},
		"ignores the signal": {flags: "-ignore-term", fields: bothProbes, want: "fail:NeedsSIGKILL",
			says: "still running 30 s after"},
		"so does a container without probes": {fields: bothProbes, others: "{name: logs, image: x, command: [puppet, " +
			"serve, -http=0, -ignore-term]}", want: "pass fail:NeedsSIGKILL", says: "takes the whole grace period"},
		"drains past the limit": {flags: "-ignore-term", fields: bothProbes,
			pod: "terminationGracePeriodSeconds: 3600", want: "unjudged:LimitReached", says: "--shutdown-limit"},
		"a shell": {flags: "-pid1=sh", fields: bothProbes, want: "fail:NeedsSIGKILL",
			says: "a shell (sh), which swallows SIGTERM"},
		"a shell, and long grace": {flags: "-pid1=sh", fields: bothProbes,
			pod: "terminationGracePeriodSeconds: 3600", want: "fail:NeedsSIGKILL", within: 15 * s},
		"an init": {flags: "-pid1=tini -linger=10s", fields: bothProbes, want: "pass"},
		"a launcher": {flags: "-pid1=npm", fields: bothProbes, want: "fail:ServerAbandoned",
			says: "(npm) exits, and the server below it (server) never got SIGTERM"},
		"preStop takes the grace": {flags: "-linger=10s", fields: fmt.Sprintf(hook, "sleep: {seconds: 25}"),
			want: "fail:NeedsSIGKILL", says: "only 5 s after the signal"},
		"preStop is cut off": {fields: fmt.Sprintf(hook, "exec: {command: [sleep, '60']}"),
			want: "fail:HookFailed"},
		"an HTTP hook is cut off": {fields: fmt.Sprintf(hook, "httpGet: {port: 8080, path: /job/1m}"),
			want: "fail:HookFailed"},
		"preStop has no program": {fields: fmt.Sprintf(hook, "exec: {command: [missing]}"),
			want: "fail:HookFailed"},
		"preStop has no port": {fields: fmt.Sprintf(hook, "httpGet: {port: 9}"), want: "fail:HookFailed"},
		"preStop runs, and fails": {fields: fmt.Sprintf(hook, "exec: {command: ['false']}"), want: "pass",
			says: "the preStop hook failed"},
	}, drill.Shutdown)
}

func TestRollout(t *testing.T) {
	const ready = "readinessProbe: {READY}"
	unnamed := func(tc testCase) testCase {
		tc.service, tc.flags, tc.fields = toPort8080, "-drain", ready+sleeps
		return tc
	}
	runCases(t, map[string]testCase{
		"no Service":                {fields: ready, want: "skipped:NoTraffic"},
		"a request with no Service": {flags: "-drain", fields: ready + sleeps, request: "GET /", want: "pass"},
		"no preStop": {flags: "-drain", fields: ready, service: toPort8080, want: "fail:RequestsLost",
			says: "add a preStop sleep of 5 s", fixable: true},
		"no endpoint lag": {flags: "-drain", fields: ready, service: toPort8080,
			options: drill.Options{EndpointLag: new(time.Duration)}, want: "pass"},
		"a lag past the sleep": {flags: "-drain", fields: ready + sleeps, service: toPort8080,
			options: drill.Options{EndpointLag: new(40 * s)}, want: "fail:RequestsLost", says: "from 30 to 49", fixable: true},
		"a hook with no program": {flags: "-drain", fields: ready + ", lifecycle: {preStop: {exec: {command: " +
			"[missing]}}}", service: toPort8080, want: "fail:RequestsLost", says: "replace the preStop hook", fixable: true},
		"a hook that works is kept": {flags: "-drain", fields: ready + ", lifecycle: {preStop: {exec: {command: ['true']}}}",
			service: toPort8080, want: "fail:RequestsLost", says: "make the preStop hook wait 5 s"},
		"slow requests, no drain": {fields: ready + sleeps, service: toPort8080, request: "POST /job/8s",
			options: drill.Options{Traffic: traffic.Options{KeepAlive: new(false)}},
			want:    "fail:RequestsLost", says: "exits with requests in flight", fixable: true},
		"a request outlasts grace": {flags: "-drain", fields: ready + sleeps, pod: "terminationGracePeriodSeconds: 7",
			service: toPort8080, request: "POST /job/12s", want: "fail:RequestsLost", says: "from 7 to 29", fixable: true},
		"keep-alive, no drain": {fields: ready + sleeps, service: toPort8080, request: "POST /job/300ms",
			options: drill.Options{Traffic: traffic.Options{KeepAlive: new(true)}}, want: "fail:RequestsLost",
			says: "no sleep moves those"},
		"keep-alive and a drain": {flags: "-drain", fields: ready + sleeps, service: toPort8080,
			request: "POST /job/300ms", options: drill.Options{Traffic: traffic.Options{KeepAlive: new(true)}}, want: "pass"},
		"PID 1 ignores the signal": {flags: "-ignore-term", fields: ready, service: toPort8080, want: "pass"},

		"no readiness, closed port": {flags: "-drain -delay=4s", fields: "imagePullPolicy: Never" + sleeps,
			service: toPort8080, want: "fail:RequestsLost", says: "tries a connection to port 8080", fixable: true},
		"no readiness, warming up": {flags: "-drain -warm=4s", fields: "imagePullPolicy: Never" + sleeps,
			service: toPort8080, want: "fail:RequestsLost", says: "tries GET / on port 8080", fixable: true},
		"Ready before the port": {flags: "-drain -delay=4s", fields: "readinessProbe: {exec: {command: ['true']}}" +
			sleeps, service: toPort8080, want: "fail:RequestsLost", says: "Ready before its Service's port 8080 opened"},
		"a long warm-up": {flags: "-drain -warm=40s",
			fields: "readinessProbe: {tcpSocket: {port: 8080}}" + sleeps, service: toPort8080, want: "fail:RequestsLost"},
		"a delay covers it": {flags: "-drain -warm=40s", fields: "readinessProbe: {tcpSocket: {port: 8080}, " +
			"initialDelaySeconds: 90}" + sleeps, service: toPort8080, want: "pass"},
		"so does successThreshold": {flags: "-drain -warm=15s", fields: "readinessProbe: {tcpSocket: {port: 8080}, " +
			"successThreshold: 3}" + sleeps, service: toPort8080, want: "pass"},
		"a usual 500 is no loss": {flags: "-drain", fields: ready + sleeps, request: "GET /status/500",
			want: "unjudged:NoWorkingRequest"},

		"Recreate": {flags: "-drain", fields: ready + sleeps, service: toPort8080,
			controller: "strategy: {type: Recreate}", want: "fail:NoPodReady"},
		"a StatefulSet of two": {kind: "StatefulSet", flags: "-drain", fields: ready + sleeps, service: toPort8080,
			controller: "replicas: 2", want: "pass"},
		"all may be unavailable": {flags: "-drain", fields: ready + sleeps, service: toPort8080,
			controller: "replicas: 2, strategy: {rollingUpdate: {maxUnavailable: 100%}}", want: "fail:NoPodReady",
			says: "2 of 2 replicas", fixable: true},
		"one replica, no surge": {flags: "-drain", fields: ready + sleeps, service: toPort8080,
			controller: "strategy: {rollingUpdate: {maxSurge: 0}}", want: "fail:NoPodReady", fixable: true},
		"unready addresses": {flags: "-drain", fields: ready + sleeps,
			service: toPort8080 + ", publishNotReadyAddresses: true", want: "fail:UnreadyEndpoints"},
		"and in a headless Service": {flags: "-drain", fields: ready + sleeps,
			service: toPort8080 + ", publishNotReadyAddresses: true, clusterIP: None", want: "pass"},
	}, drill.Rollout)
	runCases(t, map[string]testCase{
		"Recreate, not named": unnamed(testCase{controller: "strategy: {type: Recreate}",
			want: "pass pass skipped:NoProbe skipped:NoDependency pass skipped:PlannedDowntime"}),
		"a StatefulSet of one, not named": unnamed(testCase{kind: "StatefulSet",
			want: "pass pass skipped:NoProbe skipped:NoDependency pass skipped:PlannedDowntime"}),
	})
}

func TestRolloutOfSeveralContainers(t *testing.T) {
	const ready, back = "readinessProbe: {READY}",
		"{name: back, image: x, command: [puppet, serve, -drain, -http=9000], ports: [{containerPort: 9000}]"
	const bothPorts = "ports: [{name: a, port: 80, targetPort: 8080}, {name: b, port: 90, targetPort: 9000}]"
	runCases(t, map[string]testCase{
		"the backend stops first": {flags: "-drain -backend=9000", fields: ready + sleeps, others: back + "}",
			service: toPort8080, want: "fail:RequestsLost", says: `give container "back" a preStop sleep of 5 s`,
			omits: "must keep serving", fixable: true},
		"the backend starts late": {flags: "-drain -backend=9000", fields: ready + sleeps,
			others: strings.Replace(back, "-drain", "-drain, -delay=90s", 1) + sleeps + "}", service: toPort8080,
			want: "fail:RequestsLost", says: "Ready before it could serve requests"},
		"there is no backend": {flags: "-drain -backend=9000", fields: ready + sleeps, service: toPort8080,
			want: "unjudged:NoWorkingRequest"},
		"both sleep": {flags: "-drain -backend=9000", fields: ready + sleeps,
			others: back + sleeps + "}", service: toPort8080, want: "pass"},
		"the backend has a hook": {flags: "-drain -backend=9000", fields: ready + sleeps,
			others: back + ", lifecycle: {preStop: {exec: {command: ['true']}}}}", service: toPort8080,
			want: "fail:RequestsLost", says: `container "back" stops while new requests still arrive`},
		"a container that is not needed": {flags: "-drain", fields: ready, others: back + "}", service: toPort8080,
			want: "fail:RequestsLost", omits: `"back"`, fixable: true},
		"each serves a port": {flags: "-drain", fields: ready, others: back + "}", service: bothPorts,
			want: "fail:RequestsLost", says: `give container "back"`, fixable: true},
	}, drill.Rollout)
}

func TestInterruptionLeavesNothingAndPassesNothingUnproved(t *testing.T) {
	tc := testCase{flags: "-delay=1s -ignore-term",
		fields: "livenessProbe: {exec: {command: ['true']}, initialDelaySeconds: 2}", service: toPort8080}
	for place, traits := range places {
		for after := 130 * time.Millisecond; after < 50*s; after += 2700 * time.Millisecond {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), after)
				defer cancel()
				began := time.Now()
				results := runDrills(ctx, t, specOf(t, tc.manifests()), &fakeNode{traits: traits, dependencies: []string{"db"}},
					drill.Options{})
				if got := outcomes(results); results[2].Outcome != drill.Unjudged || results[3].Outcome != drill.Unjudged ||
					results[4].Outcome == drill.Pass {
					t.Errorf("%s, interrupted after %v: %s", place, after, got)
				}
				if took := time.Since(began) - time.Minute - after; took > 3*s {
					t.Errorf("%s, interrupted after %v, it went on for %v", place, after, took)
				}
			})
		}
	}
}

func TestSecretsAreHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tc := testCase{flags: "-crash-after=100ms -says=password:hunter2", fields: bothProbes}
		spec := specOf(t, tc.manifests()+"---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: "+
			"{password: hunter2}}")
		if got := allText(runDrills(t.Context(), t, spec, &fakeNode{traits: inImage},
			drill.Options{})); !strings.Contains(got, "password:[hidden]") {
			t.Error(got)
		}
	})
}
