//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// A webApp is a Deployment named web and its Service. It is sound, and passes Pod Security restricted.
type webApp struct {
	// args follow "puppet app", and more are further fields of the container.
	args, more string
	// These replace a default.
	image, liveness, readiness, preStop string
	replicas, grace                     int
	// objects are further documents.
	objects string
}

const restrictedContainer = `securityContext: {runAsNonRoot: true, runAsUser: 1000, allowPrivilegeEscalation: false,
          capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}`

func (a webApp) String() string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: %d
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: %d
      containers:
      - name: app
        image: %s
        args: [app, -db-timeout=3s, %s]
        livenessProbe: {%s}
        readinessProbe: {%s}
        lifecycle: {%s}
        %s
        %s
---
{apiVersion: v1, kind: Service, metadata: {name: web},
 spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}
%s`, cmp.Or(a.replicas, 2), cmp.Or(a.grace, 30), cmp.Or(a.image, "puppet:1"), a.args,
		cmp.Or(a.liveness, "httpGet: {path: /livez, port: 8080}, periodSeconds: 3, timeoutSeconds: 5"),
		cmp.Or(a.readiness, "httpGet: {path: /readyz, port: 8080}, periodSeconds: 2, timeoutSeconds: 5"),
		cmp.Or(a.preStop, "preStop: {sleep: {seconds: 8}}"), restrictedContainer, a.more, a.objects)
}

const database = `---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers:
      - name: db
        image: puppet:1
        args: [serve, -http, "5432"]
        ` + restrictedContainer + `
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {selector: {app: db}, ports: [{port: 5432}]}}
`

func budget(minAvailable int) string {
	return fmt.Sprintf(`---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web},
 spec: {minAvailable: %d, selector: {matchLabels: {app: web}}}}
`, minAvailable)
}

// A clusterRun is sonde test --context.
type clusterRun struct {
	*process
	cluster *cluster
}

func testInCluster(t *testing.T, input string, flags ...string) clusterRun {
	t.Helper()
	c := theCluster(t)
	return clusterRun{start(t, c.onNode(append([]string{
		sondeBinary(t), "test", input, "--context", "e2e", "-o", "json", "--watch", "3s", "--clients", "2",
	}, flags...)...)), c}
}

func (a webApp) test(t *testing.T, flags ...string) clusterRun {
	t.Helper()
	return testInCluster(t, tempFile(t, "web.yaml", a.String()), flags...)
}

// end is wait for a run that takes longer than other processes.
func (r clusterRun) end() int {
	r.t.Helper()
	select {
	case <-r.ended:
	case <-time.After(2 * patience):
	}
	return r.wait()
}

// want checks the exit code, the reason of each result, and texts in the report.
func (r clusterRun) want(code int, reasons string, texts ...string) {
	r.t.Helper()
	exit := r.end()
	var report struct{ Drills []struct{ Reason string } }
	if err := json.Unmarshal([]byte(r.stdout.String()), &report); err != nil {
		r.t.Fatal(err)
	}
	var got []string
	for _, d := range report.Drills {
		got = append(got, d.Reason)
	}
	if exit != code || strings.Join(got, " ") != reasons {
		r.t.Errorf("exit code %d and %v, want %d and %s", exit, got, code, reasons)
	}
	for _, text := range texts {
		if !strings.Contains(r.stdout.String(), text) {
			r.t.Errorf("the report lacks %q", text)
		}
	}
}

func (r clusterRun) wantError(text string) {
	r.t.Helper()
	if exit := r.end(); exit != 2 || !strings.Contains(r.stderr.String(), text) {
		r.t.Errorf("exit code %d, want 2 and an error with %q", exit, text)
	}
}

func (r clusterRun) awaitStep(text string) {
	r.t.Helper()
	r.until(text, func() bool { return strings.Contains(r.stderr.String(), text) })
}

var ownNamespace = regexp.MustCompile(`sonde-[a-z0-9]{8}\b`)

// namespace returns the one that the run has created.
func (r clusterRun) namespace() *namespace {
	r.t.Helper()
	r.until("the namespace's name", func() bool { return ownNamespace.MatchString(r.stderr.String()) })
	return &namespace{r.t, r.cluster, ownNamespace.FindString(r.stderr.String())}
}

func (n *namespace) exists() bool {
	return n.kubectl("", "get", "namespace", n.name, "--ignore-not-found", "-o", "name") != ""
}

const installedKinds = "all,configmaps,secrets,persistentvolumeclaims,poddisruptionbudgets,networkpolicies,ingresses"

// awaitOnly waits until the namespace has only these objects, since the garbage collector takes a moment.
func (n *namespace) awaitOnly(want string) {
	n.t.Helper()
	var got string
	if err := poll("the clean-up", func() bool {
		if got = n.kubectl("", "get", installedKinds, "-o", "name"); got != want {
			time.Sleep(time.Second)
		}
		return got == want
	}); err != nil {
		n.t.Errorf("%v; %s has:\n%s", err, n.name, got)
	}
}

func TestDrillsInACluster(t *testing.T) {
	runTogether(t, map[string]func(*testing.T){
		"a sound app, with the least rights, beside its twin": testSoundAppInCluster,
		"after SIGKILL":          testKilledInCluster,
		"an upgrade":             testUpgradeInCluster,
		"bad deploy":             testLossyRolloutInCluster,
		"bad liveness and hook":  testLivenessInCluster,
		"bad outage":             testOutageInCluster,
		"Ctrl-C":                 testInterruptedInCluster,
		"members of a quorum":    testQuorumInCluster,
		"slow probe, wrong port": testProbesInCluster,
		"the cluster says no":    testRefusalsInCluster,
		"the connection ends":    testConnectionToCluster,
		"what the cluster lacks": testObstaclesInCluster,
	})
}

// The input names the namespace in which the real app runs, with the same names and labels.
func testSoundAppInCluster(t *testing.T) {
	c := theCluster(t)
	app := webApp{more: `env: [{name: DB, value: "db.shop.svc.cluster.local:5432"}]`, objects: database + budget(1) + `---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {rules: [{host: shop.example.com, http: {
 paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}}
`}
	manifests := regexp.MustCompile(`metadata: \{name: (\w+)\}`).ReplaceAllString(app.String(), "metadata: {name: $1, namespace: shop}")
	bystander := c.createNamespace(t, "shop")
	bystander.apply(manifests)
	bystander.awaitRollout("deployment/web")
	state := func() string {
		return bystander.kubectl("", "get", "pods,services,deployments,ingresses", "-o",
			`jsonpath={range .items[*]}{.metadata.uid} {.metadata.generation} {.status.containerStatuses[*].containerID}{"\n"}{end}`)
	}
	before := state()

	n := c.createNamespace(t, "restricted")
	n.kubectl("", "label", "namespace", n.name, "pod-security.kubernetes.io/enforce=restricted")
	n.kubectl("", "create", "configmap", "mine")
	run := testInCluster(t, tempFile(t, "web.yaml", manifests), "--namespace", n.name, "--outage-for", "10s",
		"--kubeconfig", n.kubeconfigWith("tester", documentedRules(t, "cluster.md")))
	run.awaitStep("start: watching")
	if got := n.kubectl("", "get", "services,ingresses", "-o", "jsonpath={.items[*].spec.type}"); got != "ClusterIP ClusterIP" {
		t.Errorf("the Services and Ingresses have the types %q", got)
	}
	// If the app had used the real database, the outage would not have failed its readiness.
	run.want(0, "StaysReady NoTimeouts HangNoticed Recovers ExitsInTime NoLoss NoLoss", "readiness failed", "rollouts of 2 replicas")
	n.awaitOnly("configmap/mine")
	if after := state(); after != before {
		t.Errorf("the bystander was\n%s\nand is\n%s", before, after)
	}
}

func testLossyRolloutInCluster(t *testing.T) {
	// The server's drain ends after a second, so these requests are cut off however fast kube-proxy is.
	run := webApp{args: "-cache=0s, -refresh=3s, -workers=100", preStop: " ", objects: budget(2)}.test(t,
		"--drills", "rollout,drain", "--request", "GET /readyz")
	run.want(1, "RequestsLost EvictionBlocked", "add a preStop sleep")
	if run.namespace().exists() {
		t.Error("the namespace is left")
	}
}

func testLivenessInCluster(t *testing.T) {
	webApp{replicas: 1, liveness: "tcpSocket: {port: 8080}, periodSeconds: 2", preStop: "preStop: {exec: {command: [missing]}}"}.
		test(t, "--drills", "hang,shutdown", "--hang-for", "8s").want(1, "HangUnnoticed HookFailed")
}

func testOutageInCluster(t *testing.T) {
	webApp{replicas: 1, args: "-live-db", more: `env: [{name: DB, value: "db:5432"}]`, preStop: " ", objects: database}.
		test(t, "--drills", "outage", "--fault", "db=down").want(1, "RestartedInOutage")
}

func testProbesInCluster(t *testing.T) {
	webApp{replicas: 1, args: "-slow=0s-1h", liveness: "httpGet: {path: /livez, port: 8080}, periodSeconds: 2, failureThreshold: 20"}.
		test(t, "--drills", "latency").want(1, "SlowProbe")
	webApp{replicas: 1, readiness: "httpGet: {path: /readyz, port: 9999}, periodSeconds: 2"}.
		test(t, "--drills", "start,rollout", "--start-limit", "20s").want(1, "ProbeMisconfigured NotStarted", "listens on port 8080")
}

// A member is Ready once it reaches another by name. As PID 1, the shell ignores SIGTERM.
func testQuorumInCluster(t *testing.T) {
	testInCluster(t, tempFile(t, "bus.yaml", `apiVersion: apps/v1
kind: StatefulSet
metadata: {name: bus}
spec:
  replicas: 2
  serviceName: bus
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: bus}}
  template:
    metadata: {labels: {app: bus}}
    spec:
      terminationGracePeriodSeconds: 2
      containers:
      - name: bus
        image: puppet:1
        command: [sh, -c, 'puppet serve -http 7000; true']
        readinessProbe:
          exec: {command: [sh, -c, 'wget -qO /dev/null http://bus-$((1 - ${HOSTNAME#bus-})).bus:7000/ && touch /tmp/met; test -e /tmp/met']}
          periodSeconds: 2
          timeoutSeconds: 10
---
{apiVersion: v1, kind: Service, metadata: {name: bus},
 spec: {clusterIP: None, publishNotReadyAddresses: true, selector: {app: bus}, ports: [{name: peers, port: 7000}]}}
`), "--drills", "start,shutdown,rollout,drain", "--request", "none").want(1, "StaysReady NeedsSIGKILL PodsReplaced PodsReplaced")
}

// Each hook checks that it runs at its own time: before the Service exists, or while the old version serves.
func testUpgradeInCluster(t *testing.T) {
	hook := func(name, event, script string) string {
		return fmt.Sprintf(`---
{apiVersion: batch/v1, kind: Job, metadata: {name: %s, annotations: {helm.sh/hook: %s}}, spec: {backoffLimit: 0, template: {spec: {
  restartPolicy: Never, containers: [{name: hook, image: "puppet:1", command: [sh, -c, %q]}] } } } }
`, name, event, script)
	}
	repository := t.TempDir()
	write := func(name, content string) {
		path := filepath.Join(repository, "chart", name)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	setUp := hook("set-up", "pre-install", `test -z "$WEB_SERVICE_HOST"`)
	write("Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
	write("templates/web.yaml", webApp{replicas: 1, objects: setUp}.String())
	for _, args := range []string{"init", "add .", "-c user.name=test -c user.email=test@example.com commit -m first"} {
		if _, err := output(exec.Command("git", append([]string{"-C", repository}, strings.Fields(args)...)...)); err != nil {
			t.Fatal(err)
		}
	}
	migration := hook("migrate", "pre-upgrade", "wget -qO- http://web/ && echo the old version still reads that column; exit 1")
	write("templates/web.yaml", webApp{replicas: 1, objects: setUp + migration}.String())
	testInCluster(t, filepath.Join(repository, "chart"), "--drills", "rollout", "--upgrade-from", "HEAD").
		want(1, "HookFailed", "the old version still reads that column")
}

func testObstaclesInCluster(t *testing.T) {
	n := theCluster(t).createNamespace(t, "no-storage")
	noImage := webApp{image: "missing:1", more: "imagePullPolicy: Never"}.test(t, "--drills", "start")
	noRoom := webApp{more: "resources: {requests: {cpu: 1000}}"}.test(t, "--drills", "start")
	noStorage := testInCluster(t, tempFile(t, "store.yaml", `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: store}, spec: {
  selector: {matchLabels: {app: store}}, template: {metadata: {labels: {app: store}}, spec: {containers: [{name: app, image: "puppet:1"}]}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}`),
		"--drills", "shutdown", "--namespace", n.name)
	noImage.want(2, "NoImage", "kind load docker-image missing:1")
	noRoom.want(2, "NoRoom", "Insufficient cpu")
	noStorage.want(2, "NoStorage")
	n.awaitOnly("")
}
