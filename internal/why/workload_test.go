package why

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestRollouts(t *testing.T) {
	overdue := workload("Deployment", "web", "replicas: 1",
		`updatedReplicas: 1, conditions: [{type: Progressing, status: "False", reason: ProgressDeadlineExceeded, lastTransitionTime: @30}]`)
	starting := testPod{container: "startupProbe: {httpGet: {port: 8080}, failureThreshold: 90}",
		state: "state: {running: {startedAt: @150}}"}
	notFound := failed("Startup", "HTTP probe failed with statuscode: 404", 15, 145, 5)
	statefulSet := func(strategy string) string {
		return workload("StatefulSet", "db", "replicas: 2, updateStrategy: {"+strategy+"}",
			"updatedReplicas: 1, currentRevision: a, updateRevision: b")
	}
	db := healthy("db", 9000, "")
	runScenarios(t, []scenario{
		{"before the deadline", in(starting, notFound), "", nil},
		{"past it", in(overdue, starting, notFound), HTTPStatus, says("passed its deadline 30 s ago")},
		{"with no exact cause", in(overdue, starting, failed("Startup", refusedOutput, 15, 145, 5)), StuckRollout,
			says("refuses connections")},
		{"with no trouble in any pod", in(overdue, testPod{state: ready(9000), readySince: 9000}), StuckRollout,
			says("no pod shows why")},
		{"a StatefulSet", in(db, statefulSet("type: RollingUpdate")), StuckRollout, says("1 of 2")},
		{"that has just stopped a pod", in(db, statefulSet("type: RollingUpdate"), stopped("db-1", 20)), "", nil},
		{"at its partition", in(db, statefulSet("type: RollingUpdate, rollingUpdate: {partition: 1}")), "", nil},
		{"on delete", in(db, statefulSet("type: OnDelete")), "", nil},
		{"a DaemonSet", in(db, workload("DaemonSet", "agent", "updateStrategy: {type: RollingUpdate}",
			"desiredNumberScheduled: 3, updatedNumberScheduled: 1")), StuckRollout, says("1 of 3")},
	})
}

func TestFlapping(t *testing.T) {
	readyFor := func(seconds int) testPod {
		return testPod{container: readiness, state: ready(3000), readySince: seconds}
	}
	unreadyFor := func(seconds int) testPod {
		return testPod{container: readiness, state: running(3000), unreadySince: seconds}
	}
	often := failed("Readiness", status503, 24, 600, 25)
	runScenarios(t, []scenario{
		{"while it is ready", in(readyFor(15), often), Flapping, says("--watch 5m", "!kubectl patch")},
		{"while it is not", in(unreadyFor(35), often), Flapping, nil},
		{"for timeouts", in(readyFor(15), failed("Readiness", timeoutOutput, 24, 600, 25)), Flapping,
			says("timeoutSeconds from 1 to 3")},
		{"it has stopped", in(readyFor(900), failed("Readiness", status503, 24, 1500, 910)), "", nil},
		{"failures that never reach the threshold", in(readyFor(2995), often), "", nil},
		{"one spell", in(readyFor(15), failed("Readiness", status503, 20, 215, 25)), "", nil},
		{"a slow start, and one spell", in(readyFor(15), failed("Readiness", refusedOutput, 12, 2995, 2885),
			failed("Readiness", status503, 4, 55, 25)), "", nil},
		{"a stray failure, and a spell that goes on", in(unreadyFor(100), failed("Readiness", status503, 14, 400, 5)),
			HTTPStatus, nil},
	})
}

func TestDisruptions(t *testing.T) {
	budget := func(name, status string) string {
		return fmt.Sprintf(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: shop, name: %s},
 spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}, status: {%s}}`, name, status)
	}
	db := healthy("db", 900, "")
	hooked := testPod{container: "lifecycle: {preStop: {exec: {command: [x]}}}", state: ready(50), readySince: 50}
	hook := about("web-old-abcde", event("FailedPreStopHook", "PreStopHook failed", 1, 45, 45))
	runScenarios(t, []scenario{
		{"a budget", in(db, budget("a", "currentHealthy: 1, expectedPods: 1")), BlocksDrain,
			says("State:latent", "StatefulSet db")},
		{"while a pod is replaced", in(db, budget("a", "currentHealthy: 1, expectedPods: 2")), "", nil},
		{"with room", in(db, budget("a", "disruptionsAllowed: 1")), "", nil},
		{"two budgets", in(db, budget("a", "disruptionsAllowed: 1"), budget("b", "disruptionsAllowed: 1")),
			BlocksDrain, says("two budgets")},
		{"the hook of a pod that is gone", in(hooked, hook, stopped("web-old-abcde", 45)), HookFailed,
			says("deployment/web --drills shutdown")},
		{"that has worked since", in(hooked, hook, stopped("web-new-abcde", 20)), "", nil},
		{"that was removed", in(testPod{state: ready(50), readySince: 50}, hook), "", nil},
	})
}

func TestAProbeWarningIsACaveat(t *testing.T) {
	r := investigate(t, Options{}, testPod{container: readiness, state: ready(50), readySince: 50},
		event("ProbeWarning", "Readiness probe warning: Probe terminated redirects, Response body: private", 5, 45, 5))
	if wantFinding(t, r, ""); len(r.Caveats) != 1 || !strings.HasPrefix(r.Caveats[0].Message,
		"its readiness probe passes only") {
		t.Errorf("got %v", r.Caveats)
	}
}

func TestMuting(t *testing.T) {
	standby := func(entry string) testPod {
		return testPod{app: "db", meta: "annotations: {sonde/ignore: '" + entry + "'}", container: readiness,
			state: running(9000)}
	}
	unready := about("db-0", failed("Readiness", status503, 300, 8990, 5))
	runScenarios(t, []scenario{
		{"a standby", in(standby("slow-recovery, http-status"), unready), "", nil},
		{"one container", in(standby("app/http-status"), unready), "", nil},
		{"another cause", in(standby("crash, other/http-status"), unready), HTTPStatus, nil},
		{"another pod's trouble still shows", in(standby("http-status"), unready,
			testPod{app: "db", name: "db-1", state: backOff(35, 1)}), Crash, says("Pods:[db-1]")},
		{"a Service", in(healthy("db", 900, ""), strings.Replace(serviceOf("spare"), "name: spare",
			"name: spare, annotations: {sonde/ignore: no-endpoints}", 1)), "", nil},
	})
}

func TestIncidentsAndOrder(t *testing.T) {
	crash := func(app, node string, code, since int) []any {
		return in(testPod{app: app, spec: "nodeName: " + node, state: backOff(35, code)},
			about(app+"-0", event("BackOff", "Back-off", 3, since, 5)))
	}
	r := investigate(t, Options{}, slices.Concat(
		in(testPod{app: "a", state: ready(1800) + ", " + restarted(1810, 1801, 1), readySince: 1800}),
		crash("b", "n1", 7, 3000), crash("c", "n2", 7, 300), crash("d", "n3", 7, 330),
		crash("e", "n4", 1, 600), crash("f", "n4", 2, 590), crash("g", "n4", 3, 580))...)
	var got []string
	for _, f := range r.Findings {
		got = append(got, fmt.Sprint(f.Workload.Name, f.Width()))
	}
	if want := says("e3", "f3", "g3", "d2", "c2", "b1", "a1"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
