//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// sondeletBinary is built as a release builds it.
var sondeletBinary = shared(func() (string, error) {
	path := filepath.Join(scratch, "bin", "sondelet")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-tags", "grpcnotrace", "-ldflags", "-s -w", "-o", path, module+"/cmd/sondelet")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	_, err := output(cmd)
	return path, err
})

// newProtocolsPod has two apps that speak only what the kubelet cannot, and a
// sidecar whose startup probe needs the relay to have started first.
const newProtocolsPod = `apiVersion: v1
kind: Pod
metadata:
  name: %s
spec:
  terminationGracePeriodSeconds: 2
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  %s
  containers:
  - name: h2c
    image: puppet:1
    command: [sh, -c, "puppet serve -h2c 8080 & wait"]
    securityContext: &restricted {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    ports: [{name: web, containerPort: 8080}]
    readinessProbe: &h2c
      httpGet: {path: "/status/200?$(POD_NAME)", port: web, protocol: HTTP2}
      periodSeconds: 1
      timeoutSeconds: 2
    %s
  - name: grpcs
    image: puppet:1
    command: [sh, -c, "puppet serve -grpcs 9000 & wait"]
    securityContext: *restricted
    readinessProbe: &grpcs
      grpc: {port: 9000, mode: TLS}
      periodSeconds: 1
      timeoutSeconds: 2
    %s
`

func injectRelay(t *testing.T, manifest string, flags ...string) string {
	t.Helper()
	cmd := sonde(t, append([]string{"inject", "-", "--relay-image", "sondelet:1"}, flags...)...)
	cmd.Stdin = strings.NewReader(manifest)
	injected, err := output(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return injected
}

func TestRelayOnARealKubelet(t *testing.T) {
	c := theCluster(t)
	c.loadImage(t, "sondelet:1", sondeletBinary(t))

	t.Run("unready as written", func(t *testing.T) {
		t.Parallel()
		// This API server knows neither field, and drops both.
		pod := c.applyPod(t, fmt.Sprintf(newProtocolsPod, "as-written", "", "", ""), "--validate=false")
		pod.awaitEvent("Unhealthy", `failed to connect service`)
		pod.poll("a failure of the h2c app that is no refusal", func() bool {
			return slices.ContainsFunc(pod.events(), func(e corev1.Event) bool {
				return strings.Contains(e.Message, ":8080/status/200") && !strings.Contains(e.Message, "refused")
			})
		})
		for _, status := range pod.get().Status.ContainerStatuses {
			if status.Ready {
				t.Errorf("container %s is ready", status.Name)
			}
		}
	})

	t.Run("ready once injected, and restarted when bad", func(t *testing.T) {
		t.Parallel()
		const sidecar = `initContainers:
  - name: sidecar
    image: puppet:1
    args: [serve, -grpcs, "9001"]
    restartPolicy: Always
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    startupProbe: {grpc: {port: 9001, mode: TLS}, periodSeconds: 1, failureThreshold: 60}`
		const guarded = "livenessProbe: *%s\n    startupProbe: {<<: *%[1]s, failureThreshold: 60}"
		manifest := injectRelay(t, fmt.Sprintf(newProtocolsPod, "injected", sidecar, fmt.Sprintf(guarded, "h2c"), fmt.Sprintf(guarded, "grpcs")))

		c.kubectl(t, `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"restricted","labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`, "apply", "-f", "-")
		c.kubectl(t, manifest, "create", "--namespace=restricted", "--dry-run=server", "--validate=strict", "-f", "-")

		pod := c.applyPod(t, manifest, "--validate=strict")
		ready := pod.await("readiness", podIsReady)
		if n := podRestarts(ready, "h2c") + podRestarts(ready, "grpcs"); n > 0 {
			t.Fatalf("%d restarts of healthy apps", n)
		}
		relay := "http://" + ready.Status.PodIP + ":15099"
		c.run(t, "", c.onNode(sondeletBinary(t), "check", "--wait=1m", relay+"/healthz/ready"))
		if metrics := c.run(t, "", c.onNode("busybox", "wget", "-Y", "off", "-qO-", relay+"/metrics")); !strings.Contains(metrics, `pod="injected",pod_uid="`+string(ready.UID)) {
			t.Errorf("the metrics do not name the pod:\n%s", metrics)
		}

		// A frozen server keeps its container running, so only a probe can end it.
		for _, container := range []string{"h2c", "grpcs"} {
			c.kubectl(t, "", "exec", pod.name, "-c", container, "--", "sh", "-c", "kill -STOP $(cat /proc/1/task/1/children)")
		}
		pod.awaitEvent("Killing", "Container h2c failed liveness probe")
		pod.awaitEvent("Killing", "Container grpcs failed liveness probe")
		after := pod.await("a restart of both, and readiness", func(p *corev1.Pod) bool {
			return podRestarts(p, "h2c") > 0 && podRestarts(p, "grpcs") > 0 && podIsReady(p)
		})
		if n := podRestarts(after, "sonde-relay"); n > 0 {
			t.Errorf("the relay was restarted %d times", n)
		}
		// The kubelet's expansion has left the path as it was written.
		if env := c.kubectl(t, "", "exec", pod.name, "-c", "sonde-relay", "--", "env"); !strings.Contains(env, `{"path":"/status/200?$(POD_NAME)","port":8080`) {
			t.Errorf("the relay got %s", env)
		}
	})

	t.Run("warnings, errors and hooks stay what they are", func(t *testing.T) {
		t.Parallel()
		// Probes are sparse, since the kubelet drops a pod's warnings after the first 25.
		pod := c.applyPod(t, injectRelay(t, `apiVersion: v1
kind: Pod
metadata: {name: outcomes}
spec:
  containers:
  - name: app
    image: puppet:1
    args: [serve, -h2c, "8080"]
    startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, failureThreshold: 60}
    livenessProbe: {httpGet: {path: /stall, port: 8080, protocol: HTTP2}, periodSeconds: 1, timeoutSeconds: 2}
    readinessProbe: {httpGet: {path: "/redirect?to=http://localhost:1/", port: 8080, protocol: HTTP2}, periodSeconds: 10}
    lifecycle:
      preStop: {httpGet: {port: 8081}}
`, "--all", "--hooks"))
		pod.awaitEvent("ProbeWarning", "Readiness probe warning: Probe terminated redirects")
		pod.awaitEvent("Unhealthy", "Liveness probe errored")
		if n := podRestarts(pod.await("readiness", podIsReady), "app"); n > 0 {
			t.Errorf("%d restarts for a body that stalls", n)
		}
		c.kubectl(t, "", "delete", "pod", pod.name, "--wait=false")
		pod.awaitEvent("FailedPreStopHook", "")
	})
}
