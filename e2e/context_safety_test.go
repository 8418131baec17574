//go:build e2e

package e2e

import (
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

const clusterRole = `---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NAME}, rules: []}
`

func (c *cluster) hasClusterRole(t *testing.T, name string) bool {
	return c.kubectl(t, "", "get", "clusterrole", name, "--ignore-not-found", "-o", "name") != ""
}

func testInterruptedInCluster(t *testing.T) {
	c := theCluster(t)
	c.kubectl(t, "", "create", "clusterrole", "older", "--verb", "get", "--resource", "pods")
	app := webApp{replicas: 1, objects: strings.Replace(clusterRole, "NAME", "older", 1) + strings.Replace(clusterRole, "NAME", "newer", 1)}
	for step, drill := range map[string]string{
		"start: setting up": "start", "start: waiting until": "start", "rollout: rollout 1": "rollout", "is frozen": "hang",
	} {
		run := app.test(t, "--drills", drill, "--allow-cluster-objects")
		run.awaitStep(step)
		if code := run.interrupt(); code != 2 || run.namespace().exists() {
			t.Errorf("at %q: the exit code is %d, or the namespace is left", step, code)
		}
	}
	if err := poll("the new ClusterRole to go", func() bool { return !c.hasClusterRole(t, "newer") }); err != nil {
		t.Error(err)
	}
	if verbs := c.kubectl(t, "", "get", "clusterrole", "older", "-o", "jsonpath={.rules[0].verbs[0]}"); verbs != "get" {
		t.Errorf("the ClusterRole that was there before now has the verb %q", verbs)
	}
}

func testKilledInCluster(t *testing.T) {
	app, own := webApp{replicas: 1, grace: 3, preStop: " "}, theCluster(t).createNamespace(t, "killed")
	// That stands for a quarter of an hour.
	passDeadline := func(n *namespace) {
		n.kubectl("", "patch", "job", "sonde-deadline", "--patch", `{"spec": {"activeDeadlineSeconds": 1}}`)
	}
	kill := func(run clusterRun, step string) clusterRun {
		run.awaitStep(step)
		run.signal(syscall.SIGKILL)
		run.wait()
		return run
	}
	frozen := kill(app.test(t, "--drills", "hang"), "is frozen").namespace()
	oldEnough := time.Now().Add(45 * time.Second) // a younger namespace may be that of a run which has only begun
	passDeadline(frozen)

	kill(app.test(t, "--namespace", own.name), "start: installing")
	app.test(t, "--namespace", own.name).wantError("another run of Sonde uses the namespace")
	passDeadline(own)
	own.awaitOnly("")

	time.Sleep(time.Until(oldEnough))
	frozen.kubectl("", "wait", "--for=delete", "pods", "--selector", "app=web", "--timeout", patience.String())
	next := app.test(t, "--drills", "start", "--keep")
	next.want(0, "StaysReady")
	if err := poll("the next run to remove the namespace", func() bool { return !frozen.exists() }); err != nil {
		t.Error(err)
	}
	kept := &namespace{t, own.cluster, regexp.MustCompile(`the namespace (\S+) is kept`).FindStringSubmatch(next.stderr.String())[1]}
	kept.awaitRollout("deployment/web")
	passDeadline(kept)
	kept.kubectl("", "wait", "--for=delete", "deployment/web", "--timeout", patience.String())
}

func testRefusalsInCluster(t *testing.T) {
	c := theCluster(t)
	// This cluster enforces no NetworkPolicy. The name is reserved, and never resolves.
	outside := webApp{more: `env: [{name: DATABASE_URL, value: "postgres://db.example.invalid:5432/shop"}]`}.test(t)

	used := c.createNamespace(t, "used")
	used.kubectl("", "create", "deployment", "other", "--image", "puppet:1", "--replicas", "0")
	webApp{}.test(t, "--namespace", used.name).wantError(`has workloads, such as Deployment "other"`)
	used.kubectl("", "delete", "deployment", "other", "--cascade=foreground")
	used.kubectl("", "create", "service", "clusterip", "web", "--tcp", "80")
	webApp{}.test(t, "--namespace", used.name).wantError(`the Service "web", which would send its requests`)
	used.awaitOnly("service/web")

	small := c.createNamespace(t, "small")
	small.kubectl("", "create", "quota", "small", "--hard", "services=0")
	webApp{}.test(t, "--namespace", small.name).wantError("exceeded quota")
	small.awaitOnly("")

	guarded := c.createNamespace(t, "guarded")
	guarded.apply(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: guard},
 webhooks: [{name: guard.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "https://127.0.0.1:1/"},
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: guarded}},
  rules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments]}]}]}`)
	webApp{}.test(t, "--namespace", guarded.name).wantError(`failed calling webhook "guard.example.com"`)
	guarded.awaitOnly("")

	outside.wantError("the input names 1 host outside the namespace: db.example.invalid")
}

func testConnectionToCluster(t *testing.T) {
	c := theCluster(t)
	admin := c.kubectl(t, "", "config", "view", "--raw")
	app := webApp{replicas: 1}

	n := c.createNamespace(t, "expired")
	n.kubectl("", "create", "serviceaccount", "tester")
	n.kubectl("", "create", "rolebinding", "tester", "--clusterrole", "cluster-admin", "--serviceaccount", n.name+":tester")
	account := regexp.MustCompile(`token: .*`).ReplaceAllString(admin, "token: "+n.kubectl("", "create", "token", "tester"))
	expired := app.test(t, "--watch", "10m", "--namespace", n.name, "--kubeconfig", tempFile(t, "kubeconfig", account))

	const address = "127.0.0.24" // of this run alone
	cut := app.test(t, "--watch", "10m", "--kubeconfig", tempFile(t, "kubeconfig", strings.Replace(admin, "127.0.0.1", address, 1)))

	expired.awaitStep("start: watching")
	n.kubectl("", "delete", "serviceaccount", "tester")
	cut.awaitStep("start: watching")
	c.run(t, "", c.onNode("iptables", "--wait", "--append", "INPUT", "--destination", address, "--protocol", "tcp",
		"--jump", "REJECT", "--reject-with", "tcp-reset"))
	expired.wantError("does not accept your credentials")
	cut.wantError("the connection to the cluster is lost")
	c.kubectl(t, "", "delete", "namespace", cut.namespace().name, "--wait=false")
}
