package why

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sonde/sonde/internal/kube"
)

func service(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: %s}, spec: {%s}}", name, spec)
}

func serviceOf(app string) string {
	return service(app, "clusterIP: 10.96.0.9, selector: {app: "+app+"}, ports: [{port: 8080}]")
}

func workload(kind, name, spec, status string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {namespace: shop, name: %s},
 spec: {template: {metadata: {labels: {app: %[2]s}}}, %s}, status: {%s}}`, kind, name, spec, status)
}

func needs(address string) string { return fmt.Sprintf("env: [{name: DB, value: %q}], ", address) }

// unreadyClient has answered 503 since 100 s ago.
func unreadyClient(app, container string) []any {
	return in(testPod{app: app, container: container + readiness, state: running(9000), unreadySince: 80},
		about(app+"-0", failed("Readiness", status503, 10, 100, 5)))
}

func stopped(pod string, at int) string {
	return about(pod, event("Killing", "Stopping container app", 1, at, at))
}

func healthy(app string, since int, container string) testPod {
	return testPod{app: app, container: container, state: ready(since), readySince: since}
}

func causes(r *Report) (all []string) {
	for _, f := range r.Findings {
		all = append(all, fmt.Sprint(f.Workload.Name, " ", f.Cause))
	}
	return all
}

func TestDependencies(t *testing.T) {
	gone := in(serviceOf("db"), workload("StatefulSet", "db", "replicas: 0", ""), stopped("db-0", 102))
	search := unreadyClient("search", needs("db:8080"))
	cart := in(testPod{container: needs("postgres://u@db.shop.svc/x") + liveness, state: backOff(60, 0),
		unreadySince: 33},
		killedBy("liveness", 2, 70, 35), failed("Liveness", status503, 6, 90, 35))
	crashes := func(container string) testPod {
		return testPod{app: "billing", container: container, state: backOff(35, 1), unreadySince: 33}
	}
	waits := testPod{init: true, phase: "Pending",
		container: `command: [sh, -c, "until nc -z db 8080; do sleep 1; done"]`, state: running(40),
		unreadySince: 41}
	all := slices.Concat[[]any]
	runScenarios(t, []scenario{
		{"scaled to zero", all(gone, search, cart, in(crashes(needs("db")))), DependencyDown,
			says("Workload:service/db", "scaled to zero",
				"deployment/web Container:app Pods:[p] Restarts:4 Effect:killed-by-liveness", "Effect:exits",
				"Effect:unready", "deployment/web --drills outage", "!startupProbe")},
		{"and nothing needs it", all(gone, in(healthy("search", 9000, needs("db:8080")))), "", nil},
		{"out of memory", all(search, in(serviceOf("db"),
			testPod{app: "db", state: "restartCount: 3, state: " + instanceEnd(60, 33, 137, "OOMKilled")})),
			DependencyDown, says("Underlying:oom", "Pods:[db-0]")},
		{"its selector is wrong", all(search, in(service("db", "selector: {app: dbb}"), healthy("db", 9000, ""))),
			DependencyDown, says("Underlying:no-endpoints", "StatefulSet db")},
		{"a chain", all(gone, search, in(serviceOf("search")), unreadyClient("front", needs("http://search"))),
			DependencyDown, says("service/db", "statefulset/front", "Service search, which is down because of it")},
		{"named in a ConfigMap", all(gone, unreadyClient("search", "envFrom: [{configMapRef: {name: c}}], "),
			in("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: shop, name: c}, data: {URL: 'x://u:hunter2@db/'}}")), DependencyDown, says("in URL", "!hunter2")},
		{"behind two Services", all(gone, search, in(service("peers", "selector: {app: db}"), crashes(needs("peers")))),
			DependencyDown, says("search", "billing")},
		{"an init container waits", all(gone, in(waits)), DependencyDown, nil},
		{"it has never been up", in(serviceOf("db"), testPod{app: "db", phase: "Pending", unreadySince: 20,
			state: "state: {waiting: {reason: ErrImagePull}}"},
			testPod{container: needs("db") + readiness, state: running(900)},
			failed("Readiness", status503, 80, 890, 5)), DependencyDown, says("Underlying:not-started")},
		{"for one that is starting",
			in(serviceOf("db"), testPod{app: "db", container: readiness, state: running(20)}, waits), "", nil},
		{"it is back", all(search, in(serviceOf("db"), stopped("db-0", 102), healthy("db", 30, ""))), DependencyDown,
			says("had no ready endpoint", "State:failing")},
		{"and all is well", in(serviceOf("db"), healthy("db", 400, ""),
			testPod{container: needs("db"), state: ready(390) + ", " + restarted(421, 420, 1), readySince: 390}),
			DependencyDown, says("State:recovered")},

		{"it was rolled over without a gap",
			all(search, in(serviceOf("db"), stopped("db-1", 28), healthy("db", 30, ""))), HTTPStatus, nil},
		{"a crash since it is back", in(serviceOf("db"), healthy("db", 400, ""), crashes(needs("db"))), Crash, nil},
		{"trouble that is older",
			all(gone, in(testPod{container: needs("db") + readiness, state: running(9000), unreadySince: 3000},
				failed("Readiness", status503, 300, 3020, 5))), HTTPStatus, nil},
		{"trouble of another kind", all(gone, in(testPod{container: needs("db"),
			state: "state: " + instanceEnd(60, 33, 137, "OOMKilled")})), OOM, nil},
		{"a user of that name", all(gone, in(crashes("args: [db], env: [{name: DB_USER, value: db}]"))), Crash, nil},

		{"no such Service, for one", in(serviceOf("other"), healthy("other", 900, ""), crashes(needs("kafka:9092"))),
			Crash, says("no Service has that name")},
		{"for several", all(search, cart, in(serviceOf("other"), healthy("other", 900, ""))), DependencyDown,
			says("no such Service", "service/db")},
	})

	for name, tt := range map[string]struct {
		objects []any
		want    []string
	}{
		"a cycle": {all(in(serviceOf("a"), serviceOf("b")), unreadyClient("a", needs("b")),
			unreadyClient("b", needs("a"))), says("a http-status", "b http-status")},
		"a healthy workload names the missing host too": {all(search,
			in(crashes(needs("db:1")), serviceOf("other"), healthy("other", 900, needs("db:1")))),
			says("billing crash", "search http-status")},
	} {
		if got := causes(investigate(t, Options{}, tt.objects...)); !slices.Equal(got, tt.want) {
			t.Errorf("%s: got %q, want %q", name, got, tt.want)
		}
	}

	for _, line := range says("exiting with status:500", "unknown flag --verbose") {
		cluster := &fakeCluster{log: []kube.LogLine{{Text: line}}}
		second := crashes(needs("http://tracer"))
		second.app = "second"
		r := investigate(t, Options{Cluster: cluster}, append(gone, crashes(needs("http://tracer")), second)...)
		if got := causes(r); !slices.Equal(got, says("billing crash", "second crash")) {
			t.Errorf("with the log %q: got %q", line, got)
		}
	}

	// The address is in a Secret, so only the log has it.
	for line, phrase := range map[string]string{
		"dial tcp 10.96.0.9:8080: connect: connection refused":          "scaled to zero",
		"dial tcp: lookup kafka on 10.96.0.10:53: no such host":         "kafka does not resolve",
		`could not translate host name "pg": Name or service not known`: "pg does not resolve",
	} {
		cluster := &fakeCluster{log: []kube.LogLine{{Text: line}}}
		wantFinding(t, investigate(t, Options{Cluster: cluster}, append(gone, crashes(""))...), DependencyDown, phrase,
			"in the log")
	}
}

func TestServices(t *testing.T) {
	web := healthy("web", 900, "ports: [{name: http, containerPort: 8080}]")
	to := func(ports string) string { return service("web", "selector: {app: web}, ports: ["+ports+"]") }
	runScenarios(t, []scenario{
		{"a selector", in(web, healthy("api", 900, ""), service("front", "selector: {app: wed}")), NoEndpoints,
			says("nearest match is StatefulSet web")},
		{"a label's key", in(web, service("front", "selector: {name: web}")), NoEndpoints, says("nearest match")},
		{"nothing is near", in(web, service("front", "selector: {app: billing}")), NoEndpoints, says("!nearest match")},
		{"a port's name", in(web, to("{port: 80, targetPort: web}")), NoEndpoints, says(`"web"`, "8080 (http)")},
		{"a port's number", in(web, to("{port: 80}")), NoEndpoints, says("inferred")},
		{"a port that the pod does not declare", in(healthy("web", 900, ""), to("{port: 80}")), "", nil},
		{"an exporter that is off", in(web,
			to("{port: 80, targetPort: http}, {name: metrics, port: 90, targetPort: metrics}")), "", nil},
		{"no selector", in(web, service("front", "ports: [{port: 80}]")), "", nil},
	})
	cluster := &fakeCluster{ports: map[int]string{80: silent}}
	wantFinding(t, investigate(t, Options{Cluster: cluster, Probe: true}, web, to("{port: 80}")), "")
	wantFinding(t, investigate(t, Options{Cluster: cluster, Probe: true}, web, to("{port: 81}")), NoEndpoints,
		"refuses", "!inferred")
}
