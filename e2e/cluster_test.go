//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A cluster is a real one-node Kubernetes, which testdata/cluster.sh runs. It has
// the image puppet:1, also as busybox, and no storage.
// Tests share it: use a namespace or a pod name of your own.
type cluster struct{ dir string }

var startCluster = shared(func() (*cluster, error) {
	c := &cluster{dir: filepath.Join(scratch, "k8s")}
	atExit(func() error {
		_, err := output(c.script("down"))
		return err
	})
	_, err := output(c.script("up", filepath.Join(scratch, "bin", "puppet")))
	return c, err
})

// theCluster returns the cluster, and starts it if no test has yet.
func theCluster(t testing.TB) *cluster {
	t.Helper()
	puppetBinary(t)
	return startCluster(t)
}

func (c *cluster) script(args ...string) *exec.Cmd {
	return exec.Command("bash", append([]string{"testdata/cluster.sh", c.dir}, args...)...)
}

// onNode returns a command that runs on the node, from where pods can be reached.
func (c *cluster) onNode(command ...string) *exec.Cmd {
	return c.script(append([]string{"in"}, command...)...)
}

func (c *cluster) run(t testing.TB, stdin string, cmd *exec.Cmd) string {
	t.Helper()
	cmd.Stdin = strings.NewReader(stdin)
	out, err := output(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// kubectl returns the command's output, and fails the test if the command fails.
func (c *cluster) kubectl(t testing.TB, stdin string, args ...string) string {
	t.Helper()
	return c.run(t, stdin, c.onNode(append([]string{"kubectl"}, args...)...))
}

// loadImage makes an image of busybox and these static binaries, in /bin. The
// first is its entry point.
func (c *cluster) loadImage(t testing.TB, tag string, binaries ...string) {
	t.Helper()
	c.run(t, "", c.script(append([]string{"image", tag}, binaries...)...))
}

// A namespace is one that a test has created in the cluster.
type namespace struct {
	t       testing.TB
	cluster *cluster
	name    string
}

// createNamespace creates a namespace, which is deleted at the end of the test.
func (c *cluster) createNamespace(t testing.TB, name string) *namespace {
	t.Helper()
	c.kubectl(t, "", "create", "namespace", name)
	t.Cleanup(func() {
		if t.Failed() {
			state, _ := output(c.onNode("kubectl", "--namespace", name, "get", "pods,events"))
			t.Log(state)
		}
		c.kubectl(t, "", "delete", "namespace", name, "--wait=false")
	})
	return &namespace{t, c, name}
}

// kubectl is [cluster.kubectl] in this namespace.
func (n *namespace) kubectl(stdin string, args ...string) string {
	n.t.Helper()
	return n.cluster.kubectl(n.t, stdin, append([]string{"--namespace", n.name}, args...)...)
}

// apply creates or updates the manifest's objects.
func (n *namespace) apply(manifest string) {
	n.t.Helper()
	n.kubectl(manifest, "apply", "-f", "-")
}

// awaitRollout waits until a workload, such as deployment/web, has rolled out.
func (n *namespace) awaitRollout(workload string) {
	n.t.Helper()
	n.kubectl("", "rollout", "status", workload, "--timeout", patience.String())
}

// A clusterPod is a pod that a test has created.
type clusterPod struct {
	t       testing.TB
	cluster *cluster
	name    string
}

// applyPod creates a manifest's one Pod in the default namespace. The flags are
// for kubectl create, which refuses unknown fields unless told otherwise. The pod
// is deleted at the end of the test.
func (c *cluster) applyPod(t testing.TB, manifest string, flags ...string) *clusterPod {
	t.Helper()
	name := c.kubectl(t, manifest, append([]string{"create", "-f", "-", "-o", "jsonpath={.metadata.name}"}, flags...)...)
	p := &clusterPod{t, c, name}
	t.Cleanup(func() {
		if t.Failed() {
			described, _ := output(c.onNode("kubectl", "describe", "pod", name))
			logs, _ := output(c.onNode("kubectl", "logs", name, "--all-containers", "--prefix", "--tail=20"))
			t.Logf("%s\n%s", described, logs)
		}
		c.kubectl(t, "", "delete", "pod", name, "--ignore-not-found", "--wait=false", "--grace-period=1")
	})
	return p
}

func (p *clusterPod) read(path string, into any) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.cluster.kubectl(p.t, "", "get", "--raw", "/api/v1/namespaces/default/"+path)), into); err != nil {
		p.t.Fatal(err)
	}
}

// get returns the pod as the API server has it now.
func (p *clusterPod) get() *corev1.Pod {
	p.t.Helper()
	var pod corev1.Pod
	p.read("pods/"+p.name, &pod)
	return &pod
}

// events returns the pod's events so far.
func (p *clusterPod) events() []corev1.Event {
	p.t.Helper()
	var list corev1.EventList
	p.read("events?fieldSelector=involvedObject.name="+p.name, &list)
	return list.Items
}

// await waits until done accepts the pod, and returns it.
func (p *clusterPod) await(what string, done func(*corev1.Pod) bool) (pod *corev1.Pod) {
	p.t.Helper()
	p.poll(what, func() bool {
		pod = p.get()
		return done(pod)
	})
	return pod
}

// awaitEvent waits for an event with that reason whose message holds text.
func (p *clusterPod) awaitEvent(reason, text string) {
	p.t.Helper()
	p.poll(fmt.Sprintf("a %s event with %q", reason, text), func() bool {
		return slices.ContainsFunc(p.events(), func(e corev1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, text) })
	})
}

func (p *clusterPod) poll(what string, done func() bool) {
	p.t.Helper()
	err := poll(what+" in pod "+p.name, func() bool {
		if done() {
			return true
		}
		time.Sleep(400 * time.Millisecond) // each look starts kubectl, which would starve the kubelet
		return false
	})
	if err != nil {
		p.t.Fatal(err)
	}
}

func podIsReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// podRestarts returns how often a container, of either kind, has been restarted.
func podRestarts(pod *corev1.Pod, container string) int {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container {
			return int(status.RestartCount)
		}
	}
	return 0
}
