//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"
)

// sondeletBinary is built as a release builds it.
var sondeletBinary = shared(func() (string, error) {
	path := filepath.Join(scratch, "bin", "sondelet")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-tags", "grpcnotrace", "-ldflags", "-s -w", "-o", path, module+"/cmd/sondelet")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	_, err := output(cmd)
	return path, err
})

// newProtocolsPod has two apps that speak only protocols that the kubelet does not, and a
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

// h2cPod takes a name and a readiness path. Its memory limit gives the relay one too.
const h2cPod = `apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: puppet:1
    args: [serve, -h2c, "8080"]
    resources: {limits: {memory: 128Mi}}
    livenessProbe: {httpGet: {port: 8080, protocol: HTTP2}, timeoutSeconds: 10}
    readinessProbe: {httpGet: {path: %s, port: 8080, protocol: HTTP2}, periodSeconds: 1, timeoutSeconds: 10}
`

// floodScript holds 900 calls open on the readiness route. Most have thousands of
// header lines, which cost the relay far more memory than their bytes.
const floodScript = `trap '' PIPE
start=$'GET /app-health/app/readyz HTTP/1.1\r\nHost: x\r\n'
lines=$(printf '%x:\n' {1..6000})
for i in {1..900}; do
  exec {fd}<>/dev/tcp/$1/15099 || continue
  if ((i % 3)); then echo "$start$lines"; else echo "$start"; fi >&$fd 2>/dev/null
done
sleep 1`

// withIstioProxy changes the pod as Istio's patchRewriteProbe does: every HTTP probe,
// of init containers too, goes through a proxy that is a regular container. A
// second relay stands in for Istio's agent, whose configuration it reads.
func withIstioProxy(t *testing.T, manifest string) string {
	t.Helper()
	var pod corev1.Pod
	if err := yaml.Unmarshal([]byte(manifest), &pod); err != nil {
		t.Fatal(err)
	}
	probers := map[string]corev1.ProbeHandler{}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for name, probe := range map[string]*corev1.Probe{"startupz": c.StartupProbe, "livez": c.LivenessProbe, "readyz": c.ReadinessProbe} {
			if probe != nil && probe.HTTPGet != nil {
				path := "/app-health/" + c.Name + "/" + name
				probers[path] = probe.ProbeHandler
				probe.HTTPGet = &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt(15020)}
			}
		}
	}
	config, err := json.Marshal(probers)
	if err != nil {
		t.Fatal(err)
	}
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
		Name: "istio-proxy", Image: "sondelet:1", Args: []string{"relay", "--listen=:15020"},
		Env: []corev1.EnvVar{{Name: "ISTIO_KUBE_APP_PROBERS", Value: string(config)}, {Name: "INSTANCE_IP", Value: "127.0.0.1"}},
	})
	changed, err := yaml.Marshal(pod)
	if err != nil {
		t.Fatal(err)
	}
	return string(changed)
}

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

	t.Run("as injected by the first release", func(t *testing.T) {
		t.Parallel()
		manifest, err := os.ReadFile("testdata/relay-v1.yaml")
		if err != nil {
			t.Fatal(err)
		}
		c.applyPod(t, string(manifest)).await("readiness", podIsReady)
	})

	t.Run("beside an Istio proxy that is a regular container", func(t *testing.T) {
		t.Parallel()
		pod := c.applyPod(t, withIstioProxy(t, injectRelay(t, fmt.Sprintf(h2cPod, "istio", "/"))))
		pod.await("readiness", podIsReady)
	})

	t.Run("within a LimitRange", func(t *testing.T) {
		t.Parallel()
		const limitRange = `{"apiVersion":"v1","kind":"LimitRange","metadata":{"name":"bounds"},"spec":{"limits":[
			{"type":"Container","min":{"cpu":"50m","memory":"32Mi"},"max":{"cpu":"80m"},"maxLimitRequestRatio":{"memory":"1.5"}}]}}`
		namespace := c.createNamespace(t, "relay-limits")
		namespace.apply(limitRange)
		manifest := injectRelay(t, limitRange+"\n---\n"+fmt.Sprintf(h2cPod, "limited", "/"))
		_, pod, _ := strings.Cut(manifest, "\n---\n")
		namespace.kubectl(pod, "create", "--dry-run=server", "-f", "-")
	})

	t.Run("under a flood of callers", func(t *testing.T) {
		t.Parallel()
		pod := c.applyPod(t, injectRelay(t, fmt.Sprintf(h2cPod, "flooded", "/sleep/100s")))
		ip := pod.await("an address", func(p *corev1.Pod) bool { return p.Status.PodIP != "" }).Status.PodIP
		c.run(t, "", c.onNode(sondeletBinary(t), "check", "--wait=1m", "http://"+ip+":15099/app-health/app/livez"))
		c.run(t, "", c.onNode("bash", "-c", floodScript, "flood", ip))
		c.run(t, "", c.onNode(sondeletBinary(t), "check", "--wait=1m", "http://"+ip+":15099/app-health/app/livez"))
		// A relay that was killed and restarted would not have these calls in its log.
		if log := c.kubectl(t, "", "logs", pod.name, "-c", "sonde-relay"); !strings.Contains(log, "too many attempts") || podRestarts(pod.get(), "sonde-relay") > 0 {
			t.Errorf("the relay did not survive:\n%s", log)
		}
	})

	t.Run("warnings, errors and hooks stay what they are", func(t *testing.T) {
		t.Parallel()
		// The periods are long, because the kubelet drops a pod's warnings after the first 25.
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
