//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"
)

// A plantedFault is a Deployment of two pods, and the cause that sonde why --probe must give.
type plantedFault struct{ name, cause, container string }

// Timeouts are long where they are not the fault, because the machine may be busy.
var plantedFaults = []plantedFault{
	{"slow-start", "slow-start",
		`args: [serve, -http, "8080", -bind, 0.0.0.0, -delay, 20s], livenessProbe: {httpGet: {port: 8080}, periodSeconds: 2, timeoutSeconds: 10}`},
	{"timeout", "timeout", `args: [serve, -http, "8080"], readinessProbe: {httpGet: {port: 8080, path: /sleep/3s}}`},
	{"http-status", "http-status", `args: [serve, -http, "8080"], readinessProbe: {httpGet: {port: 8080, path: /status/503}, timeoutSeconds: 10}`},
	{"not-serving", "not-serving", `args: [serve, -grpc, "8080"], readinessProbe: {grpc: {port: 8080, service: not-serving}, timeoutSeconds: 10}`},
	{"exec-failed", "exec-failed", `readinessProbe: {exec: {command: [puppet, exec, -code, "1", -echo, "no database"]}, timeoutSeconds: 20}`},
	// The address is in a variable, so that only --probe can find it.
	{"loopback-only", "loopback-only", `args: [serve, -http, "8080", -bind, $(A)], env: [{name: A, value: 127.0.0.1}], readinessProbe: {httpGet: {port: 8080}, timeoutSeconds: 10}`},
	{"wrong-port", "wrong-port", `args: [serve, -http, "8080"], readinessProbe: {tcpSocket: {port: 9090}, timeoutSeconds: 10}`},
	{"protocol-mismatch", "protocol-mismatch", `args: [serve, -h2c, "8080"], readinessProbe: {httpGet: {port: 8080}, timeoutSeconds: 10}`},
	{"unknown-port", "unknown-port", `args: [serve, -http, "8080"], livenessProbe: {httpGet: {port: web}}`},
	{"exec-error", "exec-error", `livenessProbe: {exec: {command: [no-such-program]}, timeoutSeconds: 20}`},
	{"crash", "crash", `command: [sh, -c, "echo 'cannot log in with password=hunter2'; exit 3"], livenessProbe: {httpGet: {port: 8080}}`},
	// The runtime misses a kill for memory that comes at the very start.
	{"oom", "oom", `command: [sh, -c, "sleep 5; exec tail /dev/zero"], resources: {limits: {memory: 32Mi}}`},
	{"not-started", "not-started", `envFrom: [{configMapRef: {name: missing}}]`},
	{"unknown", "unknown", `args: [serve, -http, "8080"], readinessProbe: {httpGet: {port: 8080, path: "/raw?bytes="}, timeoutSeconds: 10}`},
}

func puppetDeployment(name, container string) string {
	return fmt.Sprintf(`---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: 2
  selector: {matchLabels: {app: %[1]s}}
  strategy: {rollingUpdate: {maxSurge: 2}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      terminationGracePeriodSeconds: 2
      containers: [{name: app, image: "puppet:1", %[2]s}]
`, name, container)
}

// soundContainer refuses connections for as long as delay, within its start budget.
func soundContainer(delay string) string {
	return `args: [serve, -http, "8080", -delay, ` + delay + `], startupProbe: {httpGet: {port: 8080}, periodSeconds: 3, timeoutSeconds: 30, failureThreshold: 600},
        livenessProbe: {httpGet: {port: 8080}, timeoutSeconds: 30}, readinessProbe: {httpGet: {port: 8080}, timeoutSeconds: 30}`
}

type whyFinding struct {
	Kind, Workload, Container, Cause string
	Pods, Log                        []string
	Suggestion                       struct{ Command string }
}

type whyResult struct {
	exit           int
	stdout, stderr string
	Findings       []whyFinding
	Starting       []struct{ Workload string }
}

func (n *namespace) why(stdin string, args ...string) (r whyResult) {
	n.t.Helper()
	var stdout, stderr strings.Builder
	cmd := n.cluster.onNode(append([]string{sondeBinary(n.t), "why", "-n", n.name, "-o", "json"}, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		n.t.Fatal(err)
	}
	r.exit, r.stdout, r.stderr = cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()
	if err := json.Unmarshal([]byte(r.stdout), &r); err != nil {
		n.t.Fatalf("exit %d: %v\n%s%s", r.exit, err, r.stdout, r.stderr)
	}
	return r
}

// causes returns each workload's causes, as long as a finding has both of its pods.
func (r whyResult) causes() map[string]string {
	causes := map[string]string{}
	for _, f := range r.Findings {
		causes[f.Workload] += f.Cause
		if f.Kind != "Deployment" || f.Container != "app" || len(f.Pods) != 2 {
			causes[f.Workload] += fmt.Sprintf(" (%s, container %q, %d pods)", f.Kind, f.Container, len(f.Pods))
		}
	}
	return causes
}

func (r whyResult) finding(workload string) whyFinding {
	for _, f := range r.Findings {
		if f.Workload == workload {
			return f
		}
	}
	return whyFinding{}
}

// awaitWhy runs sonde why until done accepts the result. No run may blame a sound workload.
func (n *namespace) awaitWhy(what string, done func(whyResult) bool, args ...string) whyResult {
	n.t.Helper()
	return n.awaitResult(what, done, func() whyResult { return n.why("", args...) })
}

func (n *namespace) awaitResult(what string, done func(whyResult) bool, run func() whyResult) (r whyResult) {
	n.t.Helper()
	// The pods can take long to start on a busy machine, and must then run for 30 s.
	for deadline := time.Now().Add(2 * patience); ; time.Sleep(3 * time.Second) {
		r = run()
		if r.finding("sound").Cause != "" || r.finding("rolling").Cause != "" {
			n.t.Fatalf("a sound workload has a finding:\n%s", r.stdout)
		}
		if done(r) {
			return r
		}
		if time.Now().After(deadline) {
			n.t.Fatalf("gave up waiting for %s: %v\n%s%s", what, r.causes(), r.stdout, r.stderr)
		}
	}
}

// kubeconfigWith returns a kubeconfig for a new user who has only these rules.
func (n *namespace) kubeconfigWith(user string, rules []any) string {
	n.t.Helper()
	role, err := json.Marshal(map[string]any{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": map[string]string{"name": user}, "rules": rules})
	if err != nil {
		n.t.Fatal(err)
	}
	n.apply(string(role))
	n.kubectl("", "create", "rolebinding", user, "--role", user, "--user", user)
	admin := n.kubectl("", "config", "view", "--raw")
	return tempFile(n.t, "kubeconfig", strings.Replace(admin, "    token:", "    as: "+user+"\n    token:", 1))
}

// documentedRules returns the rules of the Role in that page of the manual.
func documentedRules(t *testing.T, page string) []any {
	t.Helper()
	_, block, _ := strings.Cut(readFile(t, "../docs/"+page), "```yaml\napiVersion: rbac")
	block, _, _ = strings.Cut(block, "```")
	var role struct{ Rules []any }
	if err := yaml.Unmarshal([]byte("apiVersion: rbac"+block), &role); err != nil || len(role.Rules) == 0 {
		t.Fatalf("%s has no Role: %v", page, err)
	}
	return role.Rules
}

func TestWhyFindsEachCauseInACluster(t *testing.T) {
	t.Parallel()
	sondeBinary(t)
	n := theCluster(t).createNamespace(t, "why")
	manifests, want := puppetDeployment("sound", soundContainer("3s"))+puppetDeployment("rolling", soundContainer("0s")), map[string]string{}
	// The patch is tried on a copy, so that the fault itself stays.
	manifests += puppetDeployment("patched", plantedFaults[0].container)
	for _, fault := range plantedFaults {
		manifests += puppetDeployment(fault.name, fault.container)
		want[fault.name] = fault.cause
	}
	n.apply(manifests)
	documented := n.kubeconfigWith("documented", documentedRules(t, "why.md"))
	podsOnly := n.kubeconfigWith("pods-only", []any{map[string][]string{"apiGroups": {""}, "resources": {"pods", "events"}, "verbs": {"list"}}})

	n.awaitRollout("deployment/rolling")
	n.apply(puppetDeployment("rolling", soundContainer("20m")))

	slow := n.awaitWhy("the slow start", func(r whyResult) bool { return r.finding("patched").Cause == "slow-start" }, "deploy/patched")
	n.cluster.run(t, "", n.cluster.onNode("bash", "-c", slow.finding("patched").Suggestion.Command))
	n.awaitRollout("deployment/patched")

	// Without --probe the causes of these two cannot be known, and must not be guessed.
	passive := maps.Clone(want)
	passive["loopback-only"], passive["protocol-mismatch"] = "unknown", "unknown"
	r := n.awaitWhy("each cause without --probe", func(r whyResult) bool { return maps.Equal(r.causes(), passive) })
	if r.exit != 1 || r.stderr != "" {
		t.Errorf("exit %d, want 1; stderr: %s", r.exit, r.stderr)
	}
	if !slices.ContainsFunc(r.Starting, func(s struct{ Workload string }) bool { return s.Workload == "rolling" }) {
		t.Errorf("the rollout is not under way: starting is %v", r.Starting)
	}
	if restarts := n.kubectl("", "get", "pods", "-l", "app=patched", "-o", "jsonpath={.items[*].status.containerStatuses[?(@.ready==true)].restartCount}"); !strings.Contains(restarts, "0 0") {
		t.Errorf("the patched pods have restarted: %s", restarts)
	}

	r = n.awaitWhy("each cause with --probe, under the documented Role", func(r whyResult) bool { return maps.Equal(r.causes(), want) }, "--probe", "--kubeconfig", documented)
	if r.stderr != "" || strings.Contains(r.stdout, "hunter2") {
		t.Errorf("a permission is missing, or a password is shown:\n%s%s", r.stdout, r.stderr)
	}
	n.awaitWhy("the log of the crash", func(r whyResult) bool {
		return slices.Equal(r.finding("crash").Log, []string{"cannot log in with password=[hidden]"})
	}, "deploy/crash", "--kubeconfig", documented)

	r = n.awaitWhy("each cause without most permissions", func(r whyResult) bool { return maps.Equal(r.causes(), passive) }, "--probe", "--kubeconfig", podsOnly)
	for _, permission := range []string{"list services", "list deployments.apps", "get replicasets.apps",
		"get pods/log", "get pods/portforward"} {
		if !strings.Contains(r.stderr, "you may not "+permission+` in namespace "why"`) {
			t.Errorf("no warning names %q:\n%s", permission, r.stderr)
		}
	}

	n.awaitResult("each cause from a saved list", func(r whyResult) bool { return maps.Equal(r.causes(), passive) },
		func() whyResult { return n.why(n.kubectl("", "get", "pods,events,deploy,rs", "-o", "yaml"), "-") })

	audit := start(t, n.cluster.onNode(sondeBinary(t), "lint", "--cluster", "-n", n.name, "--kubeconfig", documented))
	audit.wantExit(1)
	if out := audit.stdout.String(); strings.Count(out, "[unknown-port]") != 1 || !strings.Contains(out, "Deployment why/unknown-port") || audit.stderr.String() != "" {
		t.Error("the audit does not report the unknown port once, at its Deployment")
	}

	if r = n.why("", "deploy/sound", "deploy/patched", "deploy/rolling"); r.exit != 0 {
		t.Errorf("exit %d for the sound workloads:\n%s%s", r.exit, r.stdout, r.stderr)
	}
}

func TestWhyFindsCausesAboveThePod(t *testing.T) {
	t.Parallel()
	sondeBinary(t)
	n := theCluster(t).createNamespace(t, "why-above")
	const server = `args: [serve, -http, "8080"]`
	n.apply(`{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {selector: {app: db}, ports: [{port: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: lost}, spec: {selector: {app: hookd}, ports: [{port: 8080}]}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: tight},
 spec: {maxUnavailable: 0, selector: {matchLabels: {app: hooked}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: cart}, data: {check: "wget -qO- http://$DB_SERVICE_HOST:8080/"}}`)
	gate := strings.NewReplacer("  replicas: 2", "  progressDeadlineSeconds: 1",
		"      containers:", "      schedulingGates: [{name: example.com/wait}]\n      containers:")
	n.apply(puppetDeployment("db", server) + gate.Replace(puppetDeployment("gated", server)) +
		puppetDeployment("hooked", server+`, lifecycle: {preStop: {exec: {command: [missing]}}}`) +
		puppetDeployment("cart", `envFrom: [{configMapRef: {name: cart}}],
        readinessProbe: {exec: {command: [sh, -c, 'eval $check']}, periodSeconds: 2, timeoutSeconds: 5}`))
	documented := n.kubeconfigWith("documented", documentedRules(t, "why.md"))
	n.awaitRollout("deployment/cart")
	n.awaitRollout("deployment/hooked")
	n.kubectl("", "scale", "deployment/db", "--replicas=0")
	n.kubectl("", "scale", "deployment/hooked", "--replicas=1")

	want := []string{"db dependency-down", "gated stuck-rollout", "hooked hook-failed", "lost no-endpoints",
		"tight blocks-drain"}
	allFound := func(r whyResult) bool {
		var got []string
		for _, f := range r.Findings {
			got = append(got, f.Workload+" "+f.Cause)
		}
		slices.Sort(got)
		return slices.Equal(got, want)
	}
	if r := n.awaitWhy("each cause", allFound, "--kubeconfig", documented); r.stderr != "" {
		t.Errorf("a permission is missing: %s", r.stderr)
	}
	n.awaitResult("each cause from a saved list", allFound,
		func() whyResult {
			return n.why(n.kubectl("", "get", "pods,events,deploy,rs,svc,pdb,cm", "-o", "yaml"), "-")
		})
}
