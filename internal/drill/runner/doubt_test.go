//go:build unix

package runner_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/backend/local"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/drill/runner"
)

func only(names ...drill.Name) drill.Options { return drill.Options{Drills: names} }

func TestOnlyTheAppsOwnFaultsFail(t *testing.T) {
	const (
		rejected = "livenessProbe: {httpGet: {port: 8080, path: /status/404}}"
		byExec   = "livenessProbe: {exec: {command: [up]}, %s}"
		oom      = "-crash-after=5s -exit-code=137"
		limited  = bothProbes + ", resources: {limits: {memory: 1Gi}}"
	)
	outside := &fakeNode{missing: &record.Missing{Reason: drill.OutsideHost}}
	busy, db := &fakeNode{others: 1.9}, &fakeNode{dependencies: []string{"db"}}
	runCases(t, map[string]testCase{
		"a log line does not excuse a 404": {flags: "-says=ENOENT:/var/run/secrets/kubernetes.io/serviceaccount",
			fields: rejected,
			want:   "fail:ProbeMisconfigured"},
		"nor does a mention excuse a crash": {flags: "-crash-after=1s " +
			"-says=/var/run/secrets/kubernetes.io/serviceaccount", want: "fail:Crashed"},
		"a missing dependency does not excuse a targetPort": {fields: bothProbes,
			service: "ports: [{port: 80, targetPort: web}]", node: &fakeNode{missing: missing}, want: "fail:PortUndeclared"},
		"an outside host excuses a start that never ends": {flags: "-delay=1h", fields: bothProbes, node: outside,
			want: "unjudged:OutsideHost"},
		"but not a slow one, unless the app tried that host": {flags: "-delay=25s", fields: bothProbes, node: outside,
			want: "fail:SlowStart", fixable: true},

		"polling slows the start": {flags: "-delay=5s -exec-cost=1s", fields: fmt.Sprintf(byExec, "periodSeconds: 8"),
			want: "pass", says: "its own period"},
		"slow at the kubelet's pace too": {flags: "-delay=25s", fields: fmt.Sprintf(byExec, "periodSeconds: 8"),
			want: "fail:SlowStart", fixable: true},

		"slow on a busy machine": {flags: "-delay=25s -computes", fields: bothProbes, node: busy,
			want: "unjudged:MachineBusy"},
		"slow on a quiet one": {flags: "-delay=25s -computes", fields: bothProbes, want: "fail:SlowStart",
			fixable: true},
		"a busy machine does not slow a sleep": {flags: "-delay=25s", fields: bothProbes, node: busy, want: "fail:SlowStart",
			fixable: true},
		"a slow command on a busy machine": {fields: "livenessProbe: {exec: {command: [sleep, '0.7']}}", node: busy,
			options: only(drill.Latency), want: "unjudged:MachineBusy"},
		"a slow exit on a busy machine": {flags: "-linger=1h -computes", fields: bothProbes, node: busy,
			options: only(drill.Shutdown), want: "unjudged:MachineBusy"},
		"an exit that only waits": {flags: "-linger=1h", fields: bothProbes, node: busy,
			options: only(drill.Shutdown), want: "fail:NeedsSIGKILL"},
		"past its memory limit": {flags: oom, fields: limited, node: &fakeNode{freeMemory: 2 << 30},
			want: "fail:OutOfMemory"},
		"the machine lacks the memory": {flags: oom, fields: limited, node: &fakeNode{freeMemory: 1 << 29},
			want: "unjudged:MachineOutOfMemory"},

		"slow only beside other pods": {flags: "-slow-if-crowded", fields: bothProbes,
			others:  "{name: logs, image: x, command: [puppet, serve, -http=0, -ignore-term]}",
			options: only(drill.Shutdown, drill.Start), want: "pass pass fail:NeedsSIGKILL"},
		"no exec probe before its delay": {flags: "-no-exec-before=59s",
			fields: fmt.Sprintf(byExec, "initialDelaySeconds: 60"), node: db,
			options: only(drill.Start, drill.Outage, drill.Shutdown), want: "pass unjudged:DependencyUnused pass"},
		"another pod answers for the frozen one": {fields: "livenessProbe: {exec: {command: [ping]}}", node: db,
			options: drill.Options{Drills: []drill.Name{drill.Hang, drill.Outage}, HangFor: 25 * s},
			want:    "pass unjudged:DependencyUnused"},
		"a worker that loads first": {flags: "-http=0 -handler-after=15s", options: only(drill.Shutdown),
			want: "pass"},
		"and for long": {flags: "-http=0 -handler-after=40s", options: only(drill.Shutdown),
			want: "pass"},
		"and never has a handler": {flags: "-http=0 -handler-after=1h", options: only(drill.Shutdown),
			want: "fail:NeedsSIGKILL", within: time.Minute},
	}, drill.Start)
}

func TestJobsChangeNoVerdict(t *testing.T) {
	const (
		slowInit = "initContainers: [{name: prepare, image: x, command: [puppet, serve, -http=0, -crash-after=50s, " +
			"-exit-code=0]}]"
		patient = "startupProbe: {LIVE, failureThreshold: 30}, "
	)
	db, cases := &fakeNode{dependencies: []string{"db"}}, map[string]testCase{}
	for name, tc := range map[string]testCase{
		"liveness goes bad by itself": {flags: "-bad=25s-1h", fields: bothProbes,
			want: "unjudged:FailsUndisturbed"},
		"readiness goes bad by itself": {flags: "-unready=25s-1h", fields: bothProbes,
			want: "unjudged:FailsUndisturbed"},
		"gives up behind a slow init container": {flags: "-db-at-start=give-up", fields: bothProbes, pod: slowInit,
			want: "fail:NoRecovery"},
		"gives up, starts slowly, and is Ready": {flags: "-delay=60s -db-at-start=give-up -ready-db=false",
			fields: patient + bothProbes, service: toPort8080, want: "fail:NoRecovery"},
	} {
		for _, jobs := range []int{1, 2, 8} {
			tc.node, tc.options = db, drill.Options{Jobs: jobs}
			cases[fmt.Sprint(name, " with ", jobs)] = tc
		}
	}
	runCases(t, cases, drill.Outage)
}

func TestRolloutCountsWhatAClusterWould(t *testing.T) {
	const autoscaler = `---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web},
 spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, minReplicas: 3, maxReplicas: 9}}`
	fields := "readinessProbe: {READY}" + sleeps
	runCases(t, map[string]testCase{
		"the autoscaler's replicas": {flags: "-drain", fields: fields, service: toPort8080, objects: autoscaler,
			controller: "strategy: {rollingUpdate: {maxUnavailable: 1}}", want: "pass", says: "at least 2 of 3 replicas"},
		"a POST that is cut off at once": {fields: fields, service: toPort8080, request: "POST /job/45ms",
			options: drill.Options{Traffic: traffic.Options{KeepAlive: new(true), Clients: 20}}, want: "fail:RequestsLost"},
	}, drill.Rollout)
}

// This test takes real time, because in virtual time no time can pass unseen.
func TestAPauseOfSondeRepeatsTheScenario(t *testing.T) {
	var steps []string
	options := drill.Options{Drills: []drill.Name{drill.Shutdown}, Jobs: 1, Progress: func(p drill.Progress) {
		if steps = append(steps, p.Step); len(steps) == 1 {
			pause := fmt.Sprintf("kill -STOP %d; sleep 1.5; kill -CONT %[1]d", os.Getpid())
			if err := exec.Command("sh", "-c", pause).Run(); err != nil {
				t.Error(err)
			}
		}
	}}
	spec := specOf(t, testCase{fields: bothProbes}.manifests())
	backend := local.New(spec, &fakeNode{traits: inImage, starts: map[string]int{}}, false)
	results, err := runner.Run(t.Context(), spec, backend, options)
	repeated := slices.ContainsFunc(steps, func(step string) bool { return strings.Contains(step, "paused") })
	if err != nil || !repeated || outcomes(results) != "pass" {
		t.Errorf("%v after the steps %q: %s", err, steps, allText(results))
	}
}
