//go:build unix

package runner_test

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
)

const (
	served    = bothProbes + sleeps + ", env: [{name: API_TOKEN, value: sesame}]"
	withToken = "{path: /api, headers: {Authorization: Bearer $(API_TOKEN)}}"
	ingress   = `---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {rules: [{http: {paths: [
  {path: /, backend: {service: {name: web, port: {number: 81}}}}]}}]}}`
	twoPorts = "ports: [{name: web, port: 80, targetPort: 8080}, {name: admin, port: 81, targetPort: 9090}]"
)

func TestNoPassWithoutEvidence(t *testing.T) {
	db := &fakeNode{dependencies: []string{"db"}}
	both := only(drill.Outage, drill.Rollout)
	runCases(t, map[string]testCase{
		"only 404s": {flags: "-drain -token -ready-db=false", fields: served, service: toPort8080,
			node: db, want: "unjudged:DependencyUnused unjudged:NoWorkingRequest",
			says: "headers: {Authorization: Bearer $(API_TOKEN)}"},
		"a first use a while after Ready": {flags: "-db-after=7s -ready-db=false", fields: served, service: toPort8080,
			node: db, options: only(drill.Outage), want: "pass"},
		"one request of two always gets 500": {flags: "-drain", fields: served, request: "GET /orders\nGET /status/500",
			node: db, want: "unjudged:NoWorkingRequest unjudged:NoWorkingRequest", says: "GET /status/500: "},
		"or always 409": {flags: "-drain", fields: served, request: "GET /orders\nGET /status/409",
			node: db, want: "pass pass", says: "GET /status/409 never did what it should"},
		"only a stream works": {flags: "-drain -ends-streams", fields: served, options: only(drill.Rollout),
			request: "GET /status/401\n{path: /events, stream: true}", want: "unjudged:NoWorkingRequest"},
		"only 401s": {flags: "-drain -token", fields: served, request: "GET /api",
			options: only(drill.Rollout), want: "unjudged:NoWorkingRequest", says: "× 401"},
		"a loss among 404s": {flags: "-drain -token", fields: bothProbes, service: toPort8080,
			options: only(drill.Rollout), want: "fail:RequestsLost", fixable: true, staysUnsettled: true},
		"with the token": {flags: "-drain -token -ready-db=false", fields: served, request: withToken,
			node: db, want: "pass pass", omits: "sesame"},
		"an expected status": {flags: "-drain", fields: served, request: "{path: /status/404, expect: 404}",
			options: only(drill.Rollout), want: "pass"},
		"from the OpenAPI document": {flags: "-drain -token -openapi -ready-db=false", fields: served,
			service: toPort8080, node: db, want: "pass pass", says: "GET /orders: "},
		"one request of two stays broken": {flags: "-no-reconnect -ready-db=false", fields: served,
			request: "GET /status/200\nGET /orders", node: db, options: only(drill.Outage), want: "fail:NoRecovery"},
		"a port that nothing needs": {flags: "-drain", fields: served, service: twoPorts,
			options: only(drill.Start, drill.Rollout), want: "pass pass"},
		"and one that a route names": {flags: "-drain", fields: served, service: twoPorts, objects: ingress,
			options: only(drill.Start, drill.Rollout), want: "fail:PortUnserved fail:RequestsLost"},
		"unready, and able to serve": {flags: "-work-db=false", fields: served, service: toPort8080, node: db,
			options: only(drill.Outage), want: "pass", says: "take it out of the readiness probe"},
		"unready for a reason": {fields: served, service: toPort8080, node: db, options: only(drill.Outage),
			want: "pass", omits: "take it out"},
	}, both.Drills...)
}

func TestClientsBehaveAsRealOnes(t *testing.T) {
	const stream = "{path: /events, stream: true}"
	db, never := &fakeNode{dependencies: []string{"db"}}, drill.Options{Traffic: traffic.Options{KeepAlive: new(false)}}
	runCases(t, map[string]testCase{
		"some reuse connections": {fields: served, request: "GET /job/500ms", want: "pass fail:RequestsLost",
			says: "no sleep moves those"},
		"unless none may": {fields: served, request: "GET /job/500ms", options: never, want: "pass pass"},
		"a quick query is in flight": {flags: "-drain -pool-first", fields: served, service: toPort8080, node: db,
			want: "pass fail:RequestsLost", says: "only then close its database pool"},
		"the delay itself is no loss": {flags: "-drain -db-timeout=100ms -ready-db=false", fields: served,
			service: toPort8080, node: db, want: "pass pass"},
		"an endless stream": {flags: "-drain", fields: served, request: stream,
			want: "fail:NeedsSIGKILL fail:RequestsLost", says: "end each stream on SIGTERM"},
		"a stream, and no stop at all": {flags: "-ignore-term", fields: served, request: stream,
			want: "fail:NeedsSIGKILL fail:RequestsLost", says: "seems not to act on the stop signal"},
		"that was not called one": {flags: "-drain", fields: served, request: "GET /events",
			want: "fail:NeedsSIGKILL fail:RequestsLost", says: "end each stream on SIGTERM"},
		"a stream that is ended": {flags: "-drain -ends-streams", fields: served, request: stream,
			want: "pass pass"},
		"a stream that an exit cuts off": {flags: "-linger=1s", fields: served, request: stream, want: "pass pass"},
	}, drill.Shutdown, drill.Rollout)
}

func TestWorkers(t *testing.T) {
	const job = "{exec: [puppet, serve, -submit]}"
	db := &fakeNode{dependencies: []string{"db"}}
	runCases(t, map[string]testCase{
		"with no job": {flags: "-job=10s", options: only(drill.Shutdown), want: "pass",
			says: "work in hand was not tried"},
		"drops its job": {flags: "-job=10s", request: job, want: "fail:WorkLost fail:RequestsLost", says: "hand it back"},
		"hands it back": {flags: "-job=10s -hands-back", request: job, want: "pass pass"},
		"on the host too": {flags: "-job=10s -hands-back", request: job, node: &fakeNode{traits: onHost},
			want: "pass pass"},
		"no job ever ends": {flags: "-http=0", request: job, want: "unjudged:NoWorkingRequest unjudged:NoWorkingRequest"},
		"keeps polling":    {flags: "-job=1s", node: db, options: only(drill.Outage), want: "pass"},
		"dies quietly": {flags: "-job=1s -consumer-dies", node: db, options: only(drill.Outage),
			want: "unjudged:DependencyUnused", says: "a consumer that died quietly"},
		"dies, with jobs": {flags: "-job=1s -consumer-dies", request: job, node: db, options: only(drill.Outage),
			want: "fail:NoRecovery"},
	}, drill.Shutdown, drill.Rollout)
}

func TestTheWholeWorkload(t *testing.T) {
	const (
		ready = "readinessProbe: {READY}"
		noPod = "strategy: {rollingUpdate: {maxUnavailable: 1}}"
		local = toPort8080 + ", internalTrafficPolicy: Local"
		claim = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"
		mode  = "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [%s]}}"
		job   = `---
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {template: {metadata: {labels: {app: web}},
  spec: {restartPolicy: Never, containers: [{name: m, image: x}]}}}}`
	)
	cases := map[string]testCase{
		"a DaemonSet":              {kind: "DaemonSet", service: toPort8080, want: "pass"},
		"that serves its own node": {kind: "DaemonSet", service: local, want: "fail:NoPodReady", fixable: true},
		"and surges": {kind: "DaemonSet", service: local,
			controller: "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}", want: "pass"},
		"a StatefulSet, all at once": {kind: "StatefulSet", service: toPort8080,
			controller: "replicas: 3, updateStrategy: {rollingUpdate: {maxUnavailable: 100%}}", want: "fail:NoPodReady",
			fixable: true},
		"a terminating pod fills the gap": {fields: ready + ", lifecycle: {preStop: {sleep: {seconds: 20}}}",
			service: toPort8080, controller: noPod, want: "pass"},
		"but not with a short sleep": {service: toPort8080, controller: noPod, want: "fail:NoPodReady", fixable: true},
		"a claim for one pod": {service: toPort8080, pod: claim, objects: fmt.Sprintf(mode, "ReadWriteOncePod"),
			want: "fail:ClaimHeld"},
		"a claim for one node": {service: toPort8080, pod: claim, objects: fmt.Sprintf(mode, "ReadWriteOnce"),
			want: "pass"},
		"a Job's pods are selected": {service: toPort8080, objects: job, want: "fail:UnreadyEndpoints"},
	}
	for name, tc := range cases {
		tc.flags, tc.fields = "-drain", cmp.Or(tc.fields, ready+sleeps)
		cases[name] = tc
	}
	runCases(t, cases, drill.Rollout)
	runCases(t, map[string]testCase{
		"only metrics": {fields: ready, service: "ports: [{name: http-metrics, port: 8080}]",
			want: "pass pass skipped:NoProbe skipped:NoDependency pass skipped:OnlyInternalTraffic"},
	})
}
