//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/kube/kubetest"
)

// failingWorkloads each have two pods that their liveness probe kills.
const failingWorkloads = 20

// A whyRun is what one run of sonde why -A took.
type whyRun struct {
	wall, cpu time.Duration
	peakMiB   float64
	// pages are the requests for a list, and others all the rest.
	pages, others int
}

func (l *lab) whyAtScale() error {
	heading("sonde why -A, with %d failing workloads, against a mock API server (pods of %d KB, "+
		"and a Deployment, a Service and a budget for each two)", failingWorkloads, len(benchPod(0, false))/1000)
	var runs []whyRun
	for _, pods := range []int{1000, 10000} {
		run, err := l.runWhy(pods)
		if err != nil {
			return err
		}
		row(fmt.Sprint(pods, " pods"), "%.1f s, %.1f s of CPU, %.0f MiB, %d pages and %d other requests", run.wall.Seconds(), run.cpu.Seconds(), run.peakMiB, run.pages, run.others)
		runs = append(runs, run)
	}
	l.target(runs[1].wall <= 5*time.Second && runs[1].peakMiB > 0 && runs[1].peakMiB <= 250,
		"10,000 pods in at most 5 s and 250 MiB")
	l.target(runs[1].others == runs[0].others, "healthy pods cost no request but the pages of their list")
	return nil
}

func (l *lab) runWhy(pods int) (run whyRun, err error) {
	server := kubetest.New()
	defer server.Close()
	for i := range pods {
		failing := i < 2*failingWorkloads
		err = errors.Join(err, server.Add(benchPod(i, failing)),
			server.Add(benchEvent(i, "Normal", "Scheduled", "Successfully assigned")))
		if i%2 == 0 {
			for _, object := range benchWorkload(i, failing) {
				err = errors.Join(err, server.Add(object))
			}
		}
		if failing {
			err = errors.Join(err, server.Add(benchEvent(i, "Normal", "Killing", "Container app failed liveness probe, will be restarted")),
				server.Add(benchEvent(i, "Warning", "Unhealthy", `Liveness probe failed: dial tcp 10.0.0.1:8080: connect: connection refused`)))
		}
	}
	if err := errors.Join(err, os.WriteFile(l.path("kubeconfig"), kubetest.Kubeconfig(server.URL), 0o600)); err != nil {
		return run, err
	}
	cmd := exec.CommandContext(l.ctx, l.path("sonde"), "why", "-A", "-o", "json", "--kubeconfig", l.path("kubeconfig"))
	var out bytes.Buffer
	cmd.Stdout = &out
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return run, err
	}
	run.peakMiB = peakUntilExit(cmd.Process.Pid)
	err = cmd.Wait()
	run.wall = time.Since(began)
	var report struct{ Findings []struct{ Cause string } }
	if json.Unmarshal(out.Bytes(), &report) != nil || len(report.Findings) != failingWorkloads ||
		slices.ContainsFunc(report.Findings, func(f struct{ Cause string }) bool { return f.Cause != "slow-start" }) {
		return run, fmt.Errorf("sonde why ended with %w, and did not find the slow starts: %.500s", err, &out)
	}
	run.cpu = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	for _, request := range server.Requests() {
		if strings.Contains(request, "limit=") {
			run.pages++
		} else {
			run.others++
		}
	}
	return run, nil
}

// peakUntilExit follows a child's peak memory in MiB. The figure that wait4 gives would
// start at the size of this process, which holds the whole mock cluster.
func peakUntilExit(pid int) float64 {
	for kiB := 0; ; time.Sleep(5 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // an error ends the loop too
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		if _, err := fmt.Sscan(rest, &kiB); err != nil {
			return float64(kiB) / 1024
		}
	}
}

func ago(seconds int) string {
	return time.Now().Add(-time.Duration(seconds) * time.Second).UTC().Format(time.RFC3339)
}

// benchPod has the size of a usual pod, of which the managed fields are a large part.
func benchPod(i int, failing bool) string {
	var env, managed []string
	env = append(env, `{"name":"BIND","value":"0.0.0.0:8080"}`)
	for n := range 30 {
		env = append(env, fmt.Sprintf(`{"name":"SETTING_%d","value":"value-of-setting-%d-of-pod-%d"}`, n, n, i))
		managed = append(managed, fmt.Sprintf(`"k:{\"name\":\"SETTING_%d\"}":{".":{},"f:name":{},"f:value":{}}`, n))
	}
	fields := fmt.Sprintf(`{"manager":"kube-controller-manager","operation":"Update","fieldsType":"FieldsV1","fieldsV1":{"f:spec":{"f:env":{%s}}}}`, strings.Join(managed, ","))
	state := fmt.Sprintf(`"ready":true,"started":true,"state":{"running":{"startedAt":%q}}`, ago(3000))
	if failing {
		state = fmt.Sprintf(`"restartCount":5,"state":{"waiting":{"reason":"CrashLoopBackOff"}},"lastState":{"terminated":{"exitCode":143,"startedAt":%q,"finishedAt":%q}}`, ago(90), ago(60))
	}
	var conditions []string
	for _, kind := range []string{"PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"} {
		holds := map[bool]string{true: "False", false: "True"}[failing && strings.HasSuffix(kind, "Ready")]
		conditions = append(conditions, fmt.Sprintf(`{"type":%q,"status":%q,"lastProbeTime":null,"lastTransitionTime":%q}`, kind, holds, ago(3000)))
	}
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"pod-%[1]d","namespace":"team-%[2]d","creationTimestamp":%[4]q,
"labels":{"app":"app-%[3]d","pod-template-hash":"5f75b6c968"},"managedFields":[%[5]s,%[5]s],
"ownerReferences":[{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"app-%[3]d-5f75b6c968","controller":true}]},
"spec":{"nodeName":"node","restartPolicy":"Always","containers":[{"name":"app","image":"example.com/app:1","env":[%[6]s],
"ports":[{"name":"http","containerPort":8080,"protocol":"TCP"}],"resources":{"limits":{"memory":"256Mi"},"requests":{"cpu":"100m","memory":"256Mi"}},
"livenessProbe":{"tcpSocket":{"port":"http"}},"readinessProbe":{"httpGet":{"path":"/ready","port":"http"}}}]},
"status":{"phase":"Running","podIP":"10.0.0.1","conditions":[%[7]s],"containerStatuses":[{"name":"app",%[8]s}]}}`,
		i, i/200, i/2, ago(3000), fields, strings.Join(env, ","), strings.Join(conditions, ","), state)
}

// benchWorkload returns the Deployment, the Service and the budget of a pod. Each is padded
// to a usual size with the annotation that kubectl apply writes.
func benchWorkload(i int, failing bool) []string {
	meta := func(padding int) string {
		return fmt.Sprintf(`"metadata":{"name":"app-%d","namespace":"team-%d",
"annotations":{"kubectl.kubernetes.io/last-applied-configuration":%q}}`,
			i/2, i/200, strings.Repeat("x", padding))
	}
	labels, healthy := fmt.Sprintf(`{"app":"app-%d"}`, i/2), 2
	if failing {
		healthy = 0
	}
	return []string{
		fmt.Sprintf(`{"apiVersion":"apps/v1","kind":"Deployment",%s,
"spec":{"replicas":2,"template":{"metadata":{"labels":%s},
"spec":{"containers":[{"name":"app","livenessProbe":{"tcpSocket":{"port":"http"}},
"readinessProbe":{"tcpSocket":{"port":"http"}}}]}}},
"status":{"replicas":2,"updatedReplicas":2,
"conditions":[{"type":"Progressing","status":"True","reason":"NewReplicaSetAvailable"}]}}`, meta(7000), labels),
		fmt.Sprintf(`{"kind":"Service",%s,"spec":{"selector":%s,"ports":[{"port":80,"targetPort":"http"}]}}`,
			meta(1000), labels),
		fmt.Sprintf(`{"kind":"PodDisruptionBudget",%s,"spec":{"minAvailable":1,"selector":{"matchLabels":%s}},
"status":{"currentHealthy":%d,"expectedPods":2,"disruptionsAllowed":%d}}`, meta(1000), labels, healthy, healthy/2),
	}
}

func benchEvent(i int, kind, reason, message string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Event","metadata":{"namespace":"team-%[2]d"},"type":%[3]q,"reason":%[4]q,"message":%[5]q,"count":6,
"firstTimestamp":%[6]q,"lastTimestamp":%[7]q,"involvedObject":{"apiVersion":"v1","kind":"Pod","namespace":"team-%[2]d","name":"pod-%[1]d","fieldPath":"spec.containers{app}"}}`,
		i, i/200, kind, reason, message, ago(2900), ago(65))
}
