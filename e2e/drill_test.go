//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

var exampleBinary = shared(func() (string, error) { return goBuild("examples/app", "CGO_ENABLED=0") })

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// example returns a copy of a file in examples/, with those old and new strings replaced.
func example(t *testing.T, name string, oldNew ...string) string {
	t.Helper()
	return tempFile(t, filepath.Base(name), strings.NewReplacer(oldNew...).Replace(readFile(t, "../examples/"+name)))
}

// wantDrills checks the exit code and the outcomes of sonde test -o json.
func wantDrills(t *testing.T, cmd *exec.Cmd, want string) *process {
	t.Helper()
	p := start(t, cmd)
	code := p.wait()
	var report struct {
		Drills []struct{ Name, Outcome string }
	}
	if err := json.Unmarshal([]byte(p.stdout.String()), &report); err != nil {
		t.Fatal(err)
	}
	var outcomes []string
	for _, d := range report.Drills {
		if d.Name != "drain" || d.Outcome != "skipped" { // as it is everywhere but in a cluster
			outcomes = append(outcomes, d.Outcome)
		}
	}
	if got := strings.Join(outcomes, " "); got != want || code != min(strings.Count(want, "fail"), 1) {
		t.Fatalf("exit code %d and %s, want %s", code, got, want)
	}
	return p
}

func TestEachFaultFailsItsOwnDrill(t *testing.T) {
	fault := func(manifest, want string, flags ...string) func(*testing.T) {
		return func(t *testing.T) {
			port, backend := freePort(t), tempFile(t, "backend", "")
			cmd := sonde(t, slices.Concat([]string{
				"test", manifest, "-o", "json", "--port", "8080=" + port, "--env", "PORT=" + port, "--starts", "1", "--watch", "3s",
				"--outage-for", "3s", "--recover-limit", "5s", "--outage-begin", `rm "$BACKEND"`, "--outage-end", `touch "$BACKEND"`,
				"--", exampleBinary(t), "-backend", backend,
			}, flags)...)
			cmd.Env = append(cmd.Env, "BACKEND="+backend)
			wantDrills(t, cmd, want)
		}
	}
	const sound, soon = "../examples/sound.yaml", "port: http}\n        periodSeconds: 2"
	tcp := example(t, "tcp-liveness.yaml", "port: http}", soon)
	runTogether(t, map[string]func(*testing.T){
		"sound":           fault(sound, "pass pass pass pass pass skipped"),
		"slow start":      fault(sound, "fail pass pass pass pass skipped", "-start-after=5s"),
		"slow probe":      fault(sound, "pass fail pass pass pass skipped", "-probe-delay=550ms"),
		"tcp liveness":    fault(tcp, "pass pass fail pass pass skipped"),
		"deep liveness":   fault(sound, "pass pass pass fail pass skipped", "-deep-liveness"),
		"never reconnect": fault(sound, "pass pass pass fail pass skipped", "-never-reconnect"),
		"ignore SIGTERM":  fault(sound, "pass pass pass pass fail skipped", "-ignore-term"),
	})
}

func TestDrillsOnRealThings(t *testing.T) {
	runTogether(t, map[string]func(*testing.T){
		"kubelet":       testFixOnKubelet,
		"rollout":       testRolloutOnCluster,
		"PID 1":         testShutdownOnImage,
		"patches":       testPatches,
		"nginx":         testNginxOutage,
		"image":         testDrillsOnImage,
		"chart":         testChartWithRedis,
		"shell wrapper": testShellWrapperImage,
	})
}

func testFixOnKubelet(t *testing.T) {
	c := theCluster(t)
	c.loadImage(t, "sonde-example:1", exampleBinary(t))
	file, port := example(t, "slow-start.yaml", "./app", "app"), freePort(t)
	broken := c.applyPod(t, readFile(t, file))

	cmd := sonde(t, "test", file, "--local", "--fix", "--drills", "start", "--starts", "1", "--watch", "1s", "--port", "8080="+port, "--env", "PORT="+port)
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(exampleBinary(t)))
	p := start(t, cmd)
	if p.wantExit(0); !strings.Contains(p.stdout.String(), "start     FAIL") {
		t.Fatal("the manifest passed before its fix")
	}
	fixed := c.applyPod(t, strings.Replace(readFile(t, file), "name: slow-start", "name: fixed-start", 1))
	fixed.await("readiness", podIsReady)

	broken.awaitEvent("Killing", "failed liveness probe")
	// The BackOff event is lost among the warnings, which the kubelet thins out.
	broken.await("CrashLoopBackOff", func(pod *corev1.Pod) bool {
		waiting := pod.Status.ContainerStatuses[0].State.Waiting
		return waiting != nil && waiting.Reason == "CrashLoopBackOff"
	})
	if pod := fixed.get(); !podIsReady(pod) || podRestarts(pod, "app") != 0 {
		t.Errorf("the pod with the fix: %+v", pod.Status)
	}
}

// testPatches applies each kind of patch with kubectl patch and with kustomize.
func testPatches(t *testing.T) {
	const manifest = `apiVersion: %s
kind: %s
metadata: {name: web, namespace: shop}
spec:
  template:
    spec:
      containers:
      - {name: first, image: web}
      - name: app
        image: web
        livenessProbe: &probe
          httpGet: {port: %s, path: /sleep/550ms, httpHeaders: %s}
          failureThreshold: 1
          periodSeconds: 1
        readinessProbe: *probe
`
	c := theCluster(t)
	for _, tt := range []struct{ apiVersion, kind, headers, patchType string }{
		{"apps/v1", "Deployment", "[]", "strategic"},
		{"apps/v1", "Deployment", "[{name: X-Key, value: hunter2}]", "json"},
		{"argoproj.io/v1alpha1", "Rollout", "[]", "json"},
	} {
		port := freePort(t)
		file := tempFile(t, "web.yaml", fmt.Sprintf(manifest, tt.apiVersion, tt.kind, port, tt.headers))
		p := start(t, sonde(t, "test", file, "--fix", "--drills", "start,latency", "--starts", "1", "--watch", "1s", "-c", "app",
			"--", puppetBinary(t), "serve", "-http", port, "-delay", "600ms"))
		p.wantExit(1)
		dir := filepath.Dir(file)
		for name, content := range map[string]string{
			"patch.yaml":         p.stdout.String(),
			"kustomization.yaml": "resources: [web.yaml]\npatches: [{path: patch.yaml, target: {name: web}}]\n",
		} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		patch := []string{"patch", "--local", "-o", "json", "--type", tt.patchType, "--patch-file", filepath.Join(dir, "patch.yaml"), "-f"}
		wantPatched(t, c.kubectl(t, "", append(patch, file)...))
		wantPatched(t, c.kubectl(t, c.kubectl(t, "", "kustomize", dir), "patch", "--local", "-o", "json", "--type", "merge", "-p", "{}", "-f", "-"))
	}
}

func wantPatched(t *testing.T, workload string) {
	t.Helper()
	var got struct {
		Spec struct{ Template corev1.PodTemplateSpec }
	}
	if err := json.Unmarshal([]byte(workload), &got); err != nil {
		t.Fatal(err)
	}
	app := got.Spec.Template.Spec.Containers[1]
	if app.Image != "web" || app.StartupProbe == nil || app.StartupProbe.HTTPGet.String() != app.LivenessProbe.HTTPGet.String() ||
		app.StartupProbe.TimeoutSeconds < 2 || app.LivenessProbe.TimeoutSeconds < 2 || app.ReadinessProbe.TimeoutSeconds < 2 {
		t.Errorf("after the patch: %s", workload)
	}
}

// testNginxOutage follows docs/outage.md, with a backend that hangs.
func testNginxOutage(t *testing.T) {
	port, backendPort := freePort(t), freePort(t)
	backend := exec.Command(exampleBinary(t))
	backend.Env = []string{"PORT=" + backendPort}
	start(t, backend)
	config := example(t, "nginx/nginx.conf", "8080", port, "8081", backendPort)
	for path, want := range map[string]string{"/livez": "fail", "/nginx-alive": "pass"} {
		wantDrills(t, sonde(t, "test", example(t, "nginx/pod.yaml", "8080", port, "/livez", path,
			"port: http}", "port: http}\n        periodSeconds: 2"), "-o", "json", "--starts", "1", "--watch", "3s", "--outage-for", "3s",
			"--outage-begin", fmt.Sprint("kill -STOP ", backend.Process.Pid), "--outage-end", fmt.Sprint("kill -CONT ", backend.Process.Pid),
			"--", "nginx", "-e", "stderr", "-p", looseDir(t), "-c", config,
		), "pass pass pass "+want+" pass skipped")
	}
}

// testChartWithRedis follows the second example of the README.
func testChartWithRedis(t *testing.T) {
	e := theEngine(t)
	loadRedis(t, e)
	binary, err := goBuild("examples/dependency", "CGO_ENABLED=0")
	context := filepath.Dir(tempFile(t, "Dockerfile", readFile(t, "../examples/dependency/Dockerfile")))
	chart := filepath.Join(t.TempDir(), "visits")
	if err := errors.Join(err, os.Link(binary, filepath.Join(context, "visits")),
		os.WriteFile(filepath.Join(context, ".dockerignore"), []byte(readFile(t, "../.dockerignore")), 0o644),
		os.CopyFS(chart, os.DirFS("../examples/visits"))); err != nil {
		t.Fatal(err)
	}
	e.docker(t, "build", "-t", "sonde-visits:1", context)
	cmd := sonde(t, "test", chart, "--set", "redis.image=redis:1", "--drills", "rollout", "--fix", "-o", "json")
	wantDrills(t, e.out(cmd), "pass")
	if values := readFile(t, filepath.Join(chart, "values.yaml")); !strings.Contains(values, "preStop:") {
		t.Errorf("the values have no fix:\n%s", values)
	}
}

func testDrillsOnImage(t *testing.T) {
	e := theEngine(t)
	context := filepath.Dir(tempFile(t, "Dockerfile", readFile(t, "../examples/app/Dockerfile")))
	if err := os.WriteFile(filepath.Join(context, "app"), []byte(readFile(t, exampleBinary(t))), 0o755); err != nil {
		t.Fatal(err)
	}
	e.docker(t, "build", "-t", "sonde-example:1", context)
	p := wantDrills(t, e.out(sonde(t, "test", "../examples/sound.yaml", "-o", "json", "--starts", "2", "--watch", "3s")), "pass pass pass skipped pass skipped")
	if strings.Contains(p.stdout.String(), `"lowerBound": true`) {
		t.Error("times from an image are called lower bounds")
	}
}

// The grace period is longer than the test's patience, so it must not be sat out.
func testShellWrapperImage(t *testing.T) {
	p := wantDrills(t, theEngine(t).out(sonde(t, "test", "-o", "json", "--drills", "hang,shutdown", "--hang-for", "1s", podFile(t, `
  terminationGracePeriodSeconds: 3600
  containers:
  - name: app
    image: puppet:1
    command: [sh, -c, 'puppet serve -http 80; true']
    livenessProbe: {exec: {command: [ls, /bin/puppet]}, timeoutSeconds: 10}`))), "fail fail")
	if !strings.Contains(p.stdout.String(), "swallows SIGTERM") {
		t.Error("the shell is not named")
	}
}

// testRolloutOnCluster holds both verdicts of the rollout drill against a real Deployment.
func testRolloutOnCluster(t *testing.T) {
	c := theCluster(t)
	c.loadImage(t, "sonde-rollout:1", exampleBinary(t))
	file, port := example(t, "rollout.yaml", "./app", "app", "sonde-example", "sonde-rollout"), freePort(t)
	n := c.createNamespace(t, "rollout")
	n.apply(readFile(t, file))
	// Whether one rollout loses a request depends on when kube-proxy syncs.
	lost := 0
	for try := 0; try < 5 && lost == 0; try++ {
		lost = lostInRollout(t, n)
	}
	if lost == 0 {
		t.Fatal("the cluster lost no request before the fix")
	}

	p := start(t, sonde(t, "test", file, "--fix", "--drills", "rollout", "--port", "8080="+port, "--env", "PORT="+port, "--", exampleBinary(t)))
	if p.wantExit(0); !strings.Contains(p.stdout.String(), "rollout   FAIL") {
		t.Fatal("the manifest passed before its fix")
	}
	n.apply(readFile(t, file))
	if lost := lostInRollout(t, n); lost > 0 {
		t.Errorf("the cluster lost %d requests after the fix", lost)
	}
}

// lostInRollout restarts deployment/web while a client uses its Service.
func lostInRollout(t *testing.T, n *namespace) int {
	const client = `until [ -e "$2" ]; do busybox timeout 5 busybox wget -q -O /dev/null "$1" && echo ok || echo lost; sleep 0.02; done`
	onlyNewPods := func() {
		n.awaitRollout("deployment/web")
		if err := poll("the old pods to end", func() bool {
			return n.kubectl("", "get", "pods", "-o", "jsonpath={.items[*].metadata.deletionTimestamp}") == ""
		}); err != nil {
			t.Fatal(err)
		}
	}
	onlyNewPods()
	ip, stop := n.kubectl("", "get", "service", "web", "-o", "jsonpath={.spec.clusterIP}"), filepath.Join(t.TempDir(), "stop")
	// A request that hung in an earlier rollout leaves a conntrack entry for two minutes. It
	// would send a new request from the same source port to the deleted pod.
	_ = n.cluster.onNode("conntrack", "--delete", "--orig-dst", ip).Run() // exits 1 if there is no entry
	p := start(t, n.cluster.onNode("busybox", "sh", "-c", client, "client", "http://"+ip+"/livez", stop))
	p.until("a run of answers", func() bool { return strings.HasSuffix(p.stdout.String(), strings.Repeat("ok\n", 30)) })
	before := len(p.stdout.String())
	n.kubectl("", "rollout", "restart", "deployment/web")
	onlyNewPods()
	if err := os.WriteFile(stop, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	p.wantExit(0)
	return strings.Count(p.stdout.String()[before:], "lost")
}

// testShutdownOnImage has the faults that only a real PID 1 shows.
func testShutdownOnImage(t *testing.T) {
	p := wantDrills(t, theEngine(t).out(sonde(t, "test", "-o", "json", "--drills", "start,shutdown", "--starts", "1", "--watch", "5s", podFile(t, `
  containers:
  - name: launcher
    image: puppet:1
    command: [sh, -c, 'trap "exit 0" TERM; puppet serve -http 8081 & wait']
    readinessProbe: {httpGet: {port: 8081}, periodSeconds: 1, timeoutSeconds: 10}
  - name: forwarder
    image: puppet:1
    command: [sh, -c, 'puppet serve -http 8082 & trap "kill $!; wait" TERM; wait']
    readinessProbe: {httpGet: {port: 8082}, periodSeconds: 1, timeoutSeconds: 10}
  - name: zombies
    image: puppet:1
    args: [serve, -http, "8083"]
    readinessProbe: {exec: {command: [sh, -c, 'true & exec sleep 0.1']}, periodSeconds: 1, timeoutSeconds: 10}`))), "pass pass fail fail pass pass")
	for _, want := range []string{"never got SIGTERM", "leave zombies behind"} {
		if !strings.Contains(p.stdout.String(), want) {
			t.Errorf("the report lacks %q", want)
		}
	}
}
