package why

import (
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/kube"
)

type scenario struct {
	name    string
	objects []any
	cause   Cause
	// phrases must be in the finding, or must not if they start with "!".
	phrases []string
}

func in(objects ...any) []any { return objects }

func says(phrases ...string) []string { return phrases }

func runScenarios(t *testing.T, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) { wantFinding(t, investigate(t, Options{}, s.objects...), s.cause, s.phrases...) })
	}
}

func TestRestarts(t *testing.T) {
	killedEarly := testPod{container: liveness + bound, state: backOff(60, 143)}
	killedLate := testPod{container: liveness, state: backOff(3000, 143)}
	kill := killedBy("liveness", 5, 600, 35)
	runScenarios(t, []scenario{
		{"killed before the port opens", in(killedEarly, kill, failed("Liveness", refusedOutput, 15, 620, 35)),
			SlowStart, says("kills it after 25 s", "failureThreshold 61", "kubectl patch deployment/web -n shop")},
		{"and nothing shows where it listens", in(testPod{container: liveness, state: backOff(60, 143)}, kill,
			failed("Liveness", refusedOutput, 15, 620, 35)),
			Unknown, says("a slow start, a loopback bind and a wrong port", "!kubectl patch")},
		{"and another pod has come up", in(testPod{container: liveness, state: backOff(60, 143)}, kill,
			failed("Liveness", refusedOutput, 15, 620, 35),
			testPod{name: "q", container: liveness, state: ready(900), readySince: 880}), SlowStart,
			says("pod q", "kubectl patch")},
		{"too slow from its start", in(killedEarly, kill, failed("Liveness", timeoutOutput, 15, 620, 35)), Timeout,
			says("timeoutSeconds from 1 to 3", "start,latency")},
		{"frozen soon after its start", in(testPod{container: liveness, state: backOff(68, 137)}, kill,
			failed("Liveness", timeoutOutput, 15, 620, 35)), Timeout, says("frozen", "!kubectl patch")},
		{"by the startup probe",
			in(testPod{container: "startupProbe: {httpGet: {port: 8080}}" + bound, state: backOff(60, 143)},
				killedBy("startup", 5, 600, 35), failed("Startup", refusedOutput, 15, 620, 35)),
			SlowStart, says("raise startupProbe.failureThreshold from 3 to 31")},
		{"after a startup probe on another port",
			in(testPod{container: liveness + bound + ", startupProbe: {tcpSocket: {port: 9090}}",
				state: backOff(60, 143)}, kill, failed("Liveness", refusedOutput, 15, 620, 35)),
			SlowStart, says("livenessProbe.initialDelaySeconds from 0 to 75")},
		{"still in its first grace period", in(testPod{container: liveness + bound, state: ready(40), readySince: 40},
			killedBy("liveness", 1, 15, 15), failed("Liveness", refusedOutput, 3, 35, 15)), SlowStart, nil},
		{"a hang-up as it stops is not the cause", in(killedEarly, kill, failed("Liveness", refusedOutput, 14, 620, 45), failed("Liveness", resetOutput, 1, 35, 35)), SlowStart, nil},
		{"refusals as it starts are not the cause", in(killedEarly, kill, failed("Liveness", refusedOutput, 10, 620, 45), failed("Liveness", status503, 5, 600, 35)),
			HTTPStatus, says("add a startupProbe", "!kubectl patch")},
		{"nor are those of the next instance", in(testPod{container: liveness, state: running(30) + ", " + restarted(3000, 33, 143)}, kill,
			failed("Liveness", timeoutOutput, 3, 55, 35), failed("Liveness", refusedOutput, 4, 2990, 20)), Timeout,
			says("frozen", "!kubectl patch")},
		{"a port that closes later", in(killedLate, kill, failed("Liveness", refusedOutput, 3, 55, 35)), Unknown, says("was open")},
		{"a port that closes after two attempts", in(testPod{container: "livenessProbe: {httpGet: {port: 8080}, timeoutSeconds: 5}", state: backOff(81, 137)}, kill,
			failed("Liveness", refusedOutput, 15, 620, 35)), Unknown, says("was open")},
		{"the kill's event was dropped", in(killedEarly, killedBy("liveness", 6, 3000, 900), failed("Liveness", refusedOutput, 20, 3020, 900)),
			SlowStart, says("no event records this kill")},
		{"the events have expired", in(killedEarly), Unknown, says("cannot tell", "!not the cause")},
		{"and new ones have come", in(testPod{container: liveness, state: backOff(60, 0)},
			event("BackOff", "Back-off", 3, 600, 5)), Unknown, says("!by itself")},
		{"a late end with code 0, and no events", in(testPod{container: liveness, state: backOff(3000, 0)}), Unknown,
			says("!by itself")},
		{"and with all events", in(testPod{container: liveness, state: backOff(3000, 0)},
			event("Scheduled", "", 1, 3010, 3010)), Crash, says("by itself")},
		{"a back-off with no last state", in(testPod{state: "state: {waiting: {reason: CrashLoopBackOff}}"}), Unknown, nil},
		{"a resize", in(testPod{state: ready(30) + ", " + restarted(900, 31, 0), readySince: 30},
			event("Killing", "Container app resize requires restart", 1, 32, 32)), "", nil},
		{"and its event has expired",
			in(testPod{container: "resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]",
				state: ready(30) + ", " + restarted(900, 31, 0), readySince: 30}), Unknown, says("resize")},
		{"a restart rule", in(testPod{state: ready(30) + ", lastState: " + instanceEnd(900, 31, 137, byRestartRule),
			readySince: 30}), "", nil},
		{"that keeps firing", in(testPod{state: "restartCount: 9, lastState: " + instanceEnd(35, 31, 137,
			byRestartRule)}), Unknown, says("restart rule", "!memory")},
		{"an exit that a rule expects",
			in(testPod{container: "restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]",
				state: ready(30) + ", " + restarted(900, 31, 42), readySince: 30}), "", nil},
		{"and it has a postStart hook", in(testPod{container: "lifecycle: {postStart: {exec: {command: [x]}}}", state: backOff(36, 137)}), Unknown, says("postStart")},
		{"a crash before any probe could kill", in(testPod{container: liveness, state: backOff(45, 0)}, failed("Liveness", refusedOutput, 9, 620, 35)), Crash, says("even with 0", notProbes)},
		{"a crash while the port is closed", in(testPod{container: liveness, state: backOff(60, 1)}, failed("Liveness", refusedOutput, 9, 620, 35)), Crash, says("code 1", notProbes)},
		{"a crash after an earlier kill", in(testPod{container: liveness, state: backOff(60, 2)}, killedBy("liveness", 1, 900, 900), failed("Liveness", status503, 3, 920, 900)), Crash, nil},
		{"a crash without events", in(testPod{container: liveness, state: backOff(60, 1)}), Crash, says("cannot be ruled out", "!"+notProbes)},
		{"the events of an earlier pod of that name", in(testPod{container: liveness, state: backOff(60, 1)}, strings.ReplaceAll(kill, "u1", "u0")), Crash, nil},
		{"memory, although the probe fails too", in(testPod{container: liveness + ", resources: {limits: {memory: 64Mi}}", state: "state: " + instanceEnd(60, 33, 137, "OOMKilled")},
			kill, failed("Liveness", timeoutOutput, 15, 620, 35)), OOM, says("64Mi")},
		{"a node that restarted", in(testPod{container: liveness, state: ready(30) + ", restartCount: 1, lastState: " + instanceEnd(9000, 33, 255, "Unknown"), readySince: 30}), Unknown, says("node")},
		{"a failing postStart hook", in(testPod{state: backOff(35, 137)}, event("FailedPostStartHook", "PostStartHook failed", 4, 600, 34)), NotStarted, says("postStart")},
		{"a recent restart", in(testPod{state: ready(1800) + ", " + restarted(1810, 1801, 1), readySince: 1800}), Crash, says("ready again")},
		{"an old restart", in(testPod{state: ready(7200) + ", " + restarted(7210, 7201, 1), readySince: 7200}), "", nil},
		{"an old crash, and now unready", in(testPod{container: readiness, state: running(900) + ", " + restarted(910, 901, 1)}, failed("Readiness", status503, 80, 890, 5)), HTTPStatus, nil},
		{"a failing init container", in(testPod{init: true, phase: "Pending", state: backOff(35, 1)}), Crash, says("sonde test - --workload deployment/web --drills start")},
		{"an init container that passed at last", in(testPod{init: true, readySince: 20, state: "ready: true, state: " + instanceEnd(25, 24, 0, "Completed") + ", " + restarted(35, 33, 1)}), "", nil},
		{"a sidecar that is killed",
			in(testPod{init: true, phase: "Pending",
				container: "restartPolicy: Always, startupProbe: {httpGet: {port: 8080}}" + bound,
				state:     backOff(60, 143)},
				event("Killing", "Init container app failed startup probe", 5, 600, 35), failed("Startup", refusedOutput, 15, 620, 35)), SlowStart, says(`"initContainers"`)},
		{"a sidecar that stops with its pod", in(testPod{init: true, phase: "Succeeded", container: "restartPolicy: Always", state: "state: " + instanceEnd(60, 33, 137, "Error")}), "", nil},
	})
}

func TestUnready(t *testing.T) {
	stuck := testPod{container: readiness, state: running(100)}
	refusing := failed("Readiness", refusedOutput, 9, 95, 5)
	oldPod := testPod{name: "old", revision: "old", container: readiness, state: ready(5000), readySince: 4990}
	slowOldPod := testPod{name: "old", revision: "old", container: readiness, state: ready(5000), readySince: 4800}
	with := func(container string) testPod { return testPod{container: container, state: running(100)} }
	runScenarios(t, []scenario{
		{"the latest failure counts", in(stuck, failed("Readiness", refusedOutput, 7, 95, 35), failed("Readiness", "HTTP probe failed with statuscode: 404", 3, 25, 5)), HTTPStatus, says("no path")},
		{"it has just started", in(testPod{container: readiness, state: running(20)}, refusing), "", nil},
		{"within its initial delay", in(with("readinessProbe: {httpGet: {port: 8080}, initialDelaySeconds: 120}")), "", nil},
		{"within its start budget", in(testPod{container: "startupProbe: {httpGet: {port: 8080}, failureThreshold: 60}", state: "state: {running: {startedAt: @400}}"}, failed("Startup", refusedOutput, 25, 395, 150)), "", nil},
		{"just past its startup probe", in(with(readiness+", startupProbe: {tcpSocket: {port: 8080}, failureThreshold: 60}"), failed("Startup", refusedOutput, 8, 95, 20), failed("Readiness", status503, 1, 5, 5)), "", nil},
		{"in a rollout", in(stuck, refusing, oldPod), "", nil},
		{"in the rollout of a slow app", in(testPod{container: readiness, state: running(300)}, refusing, slowOldPod), "", nil},
		{"in a rollout that is stuck", in(testPod{container: readiness, state: running(300)}, refusing, oldPod), Unknown, says("Pods:[p]")},
		{"another protocol shows at once", in(testPod{container: readiness, state: running(5)}, failed("Readiness", `Get "https://10.0.0.1:8080/": http: server gave HTTP response to HTTPS client`, 1, 2, 2), oldPod),
			ProtocolMismatch, says("scheme: HTTP")},
		{"it was ready", in(testPod{container: readiness, state: running(25), unreadySince: 5}, failed("Readiness", status503, 3, 9, 5)), HTTPStatus, says("was ready")},
		{"failures below the threshold", in(testPod{container: readiness, state: ready(100), readySince: 90}, failed("Readiness", timeoutOutput, 2, 50, 5)), "", nil},
		{"no attempt yet", in(stuck), "", nil},
		{"no events", in(testPod{container: readiness, state: running(9000)}), Unknown, says("events expire")},
		{"dropped events", in(testPod{container: readiness, state: running(600)}, failed("Readiness", status503, 25, 590, 280)), HTTPStatus, says("dropped the events")},
		{"a rewritten probe", in(with("readinessProbe: {httpGet: {port: 15020, path: /app-health/app/readyz}}"), failed("Readiness", "HTTP probe failed with statuscode: 500", 9, 95, 5)), Unknown, says("sidecar")},
		{"an unknown gRPC service", in(with("readinessProbe: {grpc: {port: 8080, service: shop}}"), failed("Readiness", "error: health rpc probe failed: rpc error: code = NotFound desc = unknown service", 9, 95, 5)),
			NotServing, says(`"shop" is not registered`)},
		{"a shell lacks a program", in(with("readinessProbe: {exec: {command: [sh, -c, curl]}}"), failed("Readiness", "sh: 1: curl: not found\n", 9, 95, 5)), ExecError, says("exit 127")},

		{"HTTP to a database", in(with("readinessProbe: {httpGet: {port: 6379}}"), failed("Readiness", `Get "http://10.0.0.1:6379/": EOF`, 9, 95, 5)), ProtocolMismatch, says("Redis")},

		{"a refusal alone", in(stuck, refusing), Unknown, says("refuses connections")},
		{"a loopback flag", in(with(readiness+`, command: [sh, -c, "gunicorn -w 2 -b 127.0.0.1:8080 app"]`), refusing), LoopbackOnly, says("-b 127.0.0.1:8080", "inferred")},
		{"a flag for all addresses", in(with(readiness+bound), refusing), Unknown, nil},
		{"a loopback variable", in(with(readiness+", env: [{name: HOST, value: localhost}]"), refusing), LoopbackOnly, nil},
		{"a database on loopback", in(with(readiness+`, args: [--db-host, 127.0.0.1, "--metrics-bind-address=127.0.0.1:9090"], env: [{name: DB_HOST, value: localhost}]`), refusing), Unknown, nil},
		{"an undeclared port", in(with(readiness+", ports: [{containerPort: 3000}]"), refusing), WrongPort, says("port 3000", "inferred")},
		{"an undeclared port that a flag names", in(with(readiness+", args: ['--health=:8080'], ports: [{containerPort: 3000}]"), refusing), Unknown, nil},
		{"the first of two declared ports", in(with(readiness+", args: [--port, '3000'], ports: [{containerPort: 3000}, {containerPort: 8080}]"), refusing), Unknown, nil},
		{"a peer passes on that port", in(with(readiness+", ports: [{containerPort: 3000}]"), refusing, testPod{name: "q", container: readiness, state: ready(100), readySince: 90}), Unknown, says("pod q")},
		{"the probe's host is the node", in(with("readinessProbe: {httpGet: {port: 8080, host: 127.0.0.1}}"), refusing), WrongPort, says("remove host")},
	})
}

func TestProbesThatCannotRun(t *testing.T) {
	longReady := func(container string) testPod {
		return testPod{container: container, state: ready(9000), readySince: 9000}
	}
	errored := func(output string, count, last int) string {
		return event("Unhealthy", "Liveness probe errored and resulted in unknown state: "+output, count, 3000, last)
	}
	const exec = "livenessProbe: {exec: {command: [curl]}}"
	const missing = `rpc error: code = Unknown desc = failed to exec in container: exec: "curl": executable file not found in $PATH: unknown`
	runScenarios(t, []scenario{
		{"a port name, without events",
			in(longReady("livenessProbe: {httpGet: {port: web}}, ports: [{name: http, containerPort: 80}]")),
			UnknownPort, says("never restart", `"http"`)},
		{"a missing program", in(longReady(exec), errored(missing, 300, 280)), ExecError,
			says("never restart", `"curl"`)},
		{"a program that has since been installed", in(longReady(exec), errored(missing, 2, 2900)), "", nil},
		{"an exec in a container that was stopping",
			in(longReady(exec),
				errored("rpc error: code = Unknown desc = failed to exec in container: container is in CONTAINER_EXITED state", 5, 3)), "", nil},
		{"a body that stalls", in(longReady(liveness),
			errored("context deadline exceeded (Client.Timeout or context cancellation while reading body)", 30,
				3)), Timeout, says("never restart", "!kubectl patch")},
		{"a body that stalled once",
			in(longReady(liveness),
				errored("context deadline exceeded (Client.Timeout or context cancellation while reading body)", 1,
					3)), "", nil},
	})
}

func TestPodsThatDoNotRun(t *testing.T) {
	creating := "state: {waiting: {reason: ContainerCreating}}"
	job := func(name, phase string, code int) testPod {
		return testPod{name: name, meta: ownedBy("batch/v1", "Job", "j"), spec: "restartPolicy: Never", container: liveness, phase: phase, state: "state: " + instanceEnd(60, 33, code, "Error")}
	}
	const quota = `{apiVersion: v1, kind: Event, reason: FailedCreate, message: exceeded quota, lastTimestamp: @5, involvedObject: {apiVersion: apps/v1, kind: StatefulSet, namespace: shop, name: db}}`
	statefulSet := func(pods string) string {
		return `{apiVersion: apps/v1, kind: StatefulSet, metadata: {namespace: shop, name: db}, spec: {replicas: 1}, status: {replicas: ` + pods + `}}`
	}
	runScenarios(t, []scenario{
		{"an image", in(testPod{phase: "Pending", state: "state: {waiting: {reason: ImagePullBackOff}}"}), NotStarted, says("image", notProbes)},
		{"no node", in(testPod{phase: "Pending", extraConditions: `{type: PodScheduled, status: "False", reason: Unschedulable, message: Insufficient cpu}`}), NotStarted, says("Insufficient cpu")},
		{"a volume", in(testPod{phase: "Pending", state: creating}, event("FailedMount", `secret "tls" not found`, 8, 90, 5)), NotStarted, says(`"tls"`)},
		{"a command", in(testPod{state: "state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {reason: StartError, exitCode: 128, message: no such file}}"}), NotStarted, says("no such file")},
		{"a short init container", in(testPod{init: true, phase: "Pending", state: running(60)}), "", nil},
		{"a stuck init container", in(testPod{init: true, phase: "Pending", state: running(600)}), NotStarted, says("10 min")},
		{"a quota", in(statefulSet("0"), quota), NotStarted, says("exceeded quota", "statefulset/db")},
		{"a quota that was raised", in(statefulSet("1"), quota), "", nil},
		{"an eviction", in(testPod{phase: "Failed", unreadySince: 60, status: "reason: Evicted, message: 'The node was low on resource: memory.'", state: "state: " + instanceEnd(900, 60, 137, "Error")}), OOM, says("evicted")},
		{"an old eviction", in(testPod{phase: "Failed", status: "reason: Evicted"}), "", nil},
		{"a pod that is being deleted", in(testPod{meta: "deletionTimestamp: @0", container: readiness, state: running(900), unreadySince: 5}, failed("Readiness", refusedOutput, 3, 9, 5)), "", nil},
		{"one that never goes", in(testPod{meta: "deletionTimestamp: @900, finalizers: [example.com/keep]"}), Unknown, says("example.com/keep")},
		{"a Job that is done", in(job("p", "Succeeded", 0)), "", nil},
		{"a Job that fails", in(job("p", "Failed", 1)), Crash, says("get job,deploy")},
		{"a Job that passed at its second try", in(job("p", "Failed", 1), job("q", "Succeeded", 0)), "", nil},
		{"a Job that its probe cut short", in(job("p", "Succeeded", 0), failed("Liveness", status503, 3, 55, 35)), HTTPStatus, nil},
	})
}

func TestLogsTellWhereTheAppListens(t *testing.T) {
	for _, tt := range []struct {
		line  string
		ago   int
		cause Cause
	}{
		{"[INFO] Listening at: http://127.0.0.1:8080 (7)", 55, LoopbackOnly},
		{"Uvicorn running on \x1b[1mhttp://127.0.0.1:8080\x1b[0m (Press CTRL+C to quit)", 55, LoopbackOnly},
		{"Listening at: http://127.0.0.1:8080", 34, Unknown}, // only after the kill
		{" * Running on all addresses (0.0.0.0)\n * Running on http://127.0.0.1:8080", 55, SlowStart},
		{"Tomcat started on port 3000 (http)", 55, WrongPort},
		{`{"msg":"listening","addr":"[::]:3000"}`, 55, WrongPort},
		{"listening on port 8080", 55, Unknown},
		{"serving metrics on :9090", 55, Unknown},
		{"Listening for transport dt_socket at address: 5005", 55, Unknown},
		{"started waiting for the database at 127.0.0.1:5432", 55, Unknown},
		{"started with the cache on localhost:6379", 55, Unknown},
		{"listening on 0.0.0.0:8080", 34, SlowStart},
		{"starting on 0.0.0.0:8080\nlookup kafka.example.com: no such host", 34, Unknown},
		{"migration started at 12:30:45", 55, Unknown},
	} {
		t.Run(tt.line, func(t *testing.T) {
			cluster := &fakeCluster{}
			for line := range strings.Lines(tt.line) {
				cluster.log = append(cluster.log, kube.LogLine{Time: ago(tt.ago), Text: line})
			}
			wantFinding(t, investigate(t, Options{Cluster: cluster}, testPod{container: liveness, state: backOff(60, 143)},
				killedBy("liveness", 5, 600, 35), failed("Liveness", refusedOutput, 15, 620, 35)), tt.cause)
		})
	}
}

func TestSecretsAreHidden(t *testing.T) {
	cluster := &fakeCluster{log: []kube.LogLine{{Text: "got hunter1 and hunter2; dialling postgres://app:hunter3@db"}}}
	pod := testPod{state: backOff(60, 143),
		container: `env: [{name: DB_PASSWORD, value: hunter1}], args: ["--bind=0.0.0.0:8080"],
 livenessProbe: {httpGet: {port: 8080, path: "/?k=hunter4", httpHeaders: [{name: X-Key, value: hunter2}]}}`}
	r := investigate(t, Options{Cluster: cluster}, pod, killedBy("liveness", 5, 600, 35), failed("Liveness", strings.Replace(refusedOutput, `/"`, `/?k=hunter4"`, 1), 15, 620, 35))
	wantFinding(t, r, SlowStart, "!hunter", "got [hidden]", "connection refused", "--type json")

	pod = testPod{container: "readinessProbe: {exec: {command: [redis-cli, -a, hunter5, ping]}}", state: running(100)}
	r = investigate(t, Options{}, pod, failed("Readiness", `command timed out: "redis-cli -a hunter5 ping" timed out after 1s`, 9, 95, 5))
	wantFinding(t, r, Timeout, "!hunter", "timed out after 1s")
}

func TestPatchesGoToTheTopOwner(t *testing.T) {
	events := in(killedBy("liveness", 5, 600, 35), failed("Liveness", refusedOutput, 15, 620, 35))
	pod := func(meta string) testPod {
		return testPod{meta: meta, container: liveness + bound, state: backOff(60, 143)}
	}
	controller := func(kind, name, meta, container string) string {
		return "{apiVersion: apps/v1, kind: " + kind + ", metadata: {namespace: shop, name: " + name + ", " + meta + "}, spec: {template: {spec: {containers: [{name: first}, {name: app, " + container + "}]}}}}"
	}
	ofDB := pod(ownedBy("apps/v1", "StatefulSet", "db"))
	runScenarios(t, []scenario{
		{"the template keeps its order", append(in(pod(""), controller("Deployment", "web", "", liveness)), events...), SlowStart, says(`[{"name":"first"},{"name":"app"`)},
		{"the template has been fixed", append(in(pod(""), controller("Deployment", "web", "", liveness+", startupProbe: {tcpSocket: {port: 1}}")), events...), SlowStart, says("no patch", "!kubectl patch")},
		{"a StatefulSet", append(in(ofDB), events...), SlowStart, says("patch statefulset/db", "delete the failing pods")},
		{"an operator", append(in(ofDB, controller("StatefulSet", "db", ownedBy("example.com/v1", "Database", "main"), liveness)), events...),
			SlowStart, says("Workload:database/main", "!kubectl patch", "--workload statefulset/db")},
		{"a bare pod", append(in(pod("labels: {}")), events...), SlowStart, says("create it again", "!kubectl patch", "test - --workload pod/p")},
		{"a name that a shell would run", append(in(pod(ownedBy("apps/v1", "StatefulSet", `"a;b"`))), events...), SlowStart, says("patch 'statefulset/a;b'")},
	})
}

func TestOldFailuresAreCounted(t *testing.T) {
	r := investigate(t, Options{},
		testPod{name: "a", state: ready(7200) + ", " + restarted(7210, 7201, 1), readySince: 7200},
		testPod{name: "b", meta: ownedBy("batch/v1", "Job", "j"), phase: "Failed", state: "state: " + instanceEnd(7210, 7201, 1, "Error")},
		testPod{name: "c", state: ready(100), readySince: 100})
	if wantFinding(t, r, ""); r.OldFailures != 2 {
		t.Errorf("%d old failures, want 2", r.OldFailures)
	}
}

func TestOneFindingForAWorkload(t *testing.T) {
	r := investigate(t, Options{},
		testPod{name: "a", state: "restartCount: 1, state: " + instanceEnd(60, 33, 137, "OOMKilled")},
		testPod{name: "b", state: backOff(35, 1)}, testPod{name: "c", revision: "bbb", state: backOff(35, 1)},
		testPod{name: "d", state: ready(100), readySince: 100})
	wantFinding(t, r, Crash, "Workload:deployment/web", "Pods:[b c a]", "Restarts:9", "pod/a")
}
