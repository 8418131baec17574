package why

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/kube"
)

var testNow = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func ago(seconds int) time.Time { return testNow.Add(-time.Duration(seconds) * time.Second) }

// A testPod is a pod of the Deployment web, unless meta gives another owner. Its
// fields are parts of YAML mappings, in which @30 is the time 30 s ago.
type testPod struct {
	name, revision, meta string
	// app makes it the pod APP-0 of the StatefulSet of that name, with the label app.
	app string
	// container and state are the spec and the status of the container app.
	container, state string
	// init makes app an init container.
	init            bool
	spec, status    string
	phase           string
	readySince      int // positive if the pod is ready
	unreadySince    int
	extraConditions string
}

func or(s, fallback string) string {
	if s == "" {
		return fallback
	}
	return s
}

func (p testPod) String() string {
	revision, ready := or(p.revision, "aaa"), fmt.Sprintf(`status: "True", lastTransitionTime: @%d`, p.readySince)
	if p.readySince == 0 {
		ready = `status: "False", lastTransitionTime: @` + or(strings.TrimPrefix(strconv.Itoa(p.unreadySince), "0"), "90000")
	}
	containers, statuses := "containers", "containerStatuses"
	if p.init {
		containers, statuses = "containers: [{name: main}], initContainers", "containerStatuses: [{name: main, state: {waiting: {reason: PodInitializing}}}], initContainerStatuses"
	}
	if p.app != "" {
		p.name, p.meta = or(p.name, p.app+"-0"),
			fmt.Sprintf("labels: {app: %s}, %s, %s", p.app, ownedBy("apps/v1", "StatefulSet", p.app), p.meta)
	}
	meta := or(p.meta, fmt.Sprintf("labels: {pod-template-hash: %s}, %s", revision, ownedBy("apps/v1", "ReplicaSet", "web-"+revision)))
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: %s, uid: u1, creationTimestamp: @90000, %s},
 spec: {%s: [{name: app, image: i, %s}], %s},
 status: {phase: %s, podIP: 10.0.0.1, conditions: [{type: Ready, %[7]s}, {type: ContainersReady, %[7]s}, %s], %s: [{name: app, %s}], %s}}`,
		or(p.name, "p"), meta, containers, p.container, p.spec, or(p.phase, "Running"), ready, p.extraConditions, statuses, p.state, p.status)
}

func ownedBy(apiVersion, kind, name string) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, controller: true}]", apiVersion, kind, name)
}

func running(since int) string {
	return fmt.Sprintf("started: true, state: {running: {startedAt: @%d}}", since)
}

func ready(since int) string { return "ready: true, " + running(since) }

func instanceEnd(from, to, code int, reason string) string {
	return fmt.Sprintf("{terminated: {startedAt: @%d, finishedAt: @%d, exitCode: %d, reason: %s}}", from, to, code, reason)
}

func restarted(from, to, code int) string {
	return "restartCount: 4, lastState: " + instanceEnd(from, to, code, "Error")
}

// backOff is the state after an instance that ended 33 s ago.
func backOff(from, code int) string {
	return "state: {waiting: {reason: CrashLoopBackOff}}, " + restarted(from, 33, code)
}

// event is about the container app of the pod p.
func event(reason, message string, count, first, last int) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Event, reason: %s, message: %q, count: %d, firstTimestamp: @%d, lastTimestamp: @%d,
 involvedObject: {apiVersion: v1, kind: Pod, namespace: shop, name: p, uid: u1, fieldPath: "spec.containers{app}"}}`, reason, message, count, first, last)
}

// about makes an event that of another pod.
func about(pod, event string) string { return strings.Replace(event, "name: p,", "name: "+pod+",", 1) }

func failed(probe, output string, count, first, last int) string {
	return event("Unhealthy", probe+" probe failed: "+output, count, first, last)
}

func killedBy(probe string, count, first, last int) string {
	return event("Killing", "Container app failed "+probe+" probe, will be restarted", count, first, last)
}

// These are the kubelet's messages.
const (
	refusedOutput = `Get "http://10.0.0.1:8080/": dial tcp 10.0.0.1:8080: connect: connection refused`
	timeoutOutput = `Get "http://10.0.0.1:8080/": context deadline exceeded (Client.Timeout exceeded while awaiting headers)`
	resetOutput   = `Get "http://10.0.0.1:8080/": read tcp 10.0.0.254:44634->10.0.0.1:8080: read: connection reset by peer`
	status503     = "HTTP probe failed with statuscode: 503"
)

const (
	liveness  = "livenessProbe: {httpGet: {port: 8080}}"
	readiness = "readinessProbe: {httpGet: {port: 8080}}"
	// bound rules out a loopback bind and a wrong port.
	bound = ", args: ['--bind=0.0.0.0:8080']"
)

var relativeTime = regexp.MustCompile(`@(\d+)\b`)

func investigate(t *testing.T, options Options, objects ...any) *Report {
	t.Helper()
	var dump strings.Builder
	for _, object := range objects {
		fmt.Fprintf(&dump, "---\n%s\n", object)
	}
	content := relativeTime.ReplaceAllStringFunc(dump.String(), func(at string) string {
		seconds, _ := strconv.Atoi(at[1:])
		return strconv.Quote(ago(seconds).Format(time.RFC3339))
	})
	snapshot, err := kube.ReadDumps([]string{"-"}, strings.NewReader(content), kube.Scope{})
	if err != nil {
		t.Fatalf("%v\n%s", err, content)
	}
	snapshot.Time, options.Since = testNow, time.Hour
	return Investigate(t.Context(), snapshot, options)
}

// wantFinding checks that there is one finding with that cause, or none for "", and
// that its text holds each of the phrases.
func wantFinding(t *testing.T, r *Report, cause Cause, phrases ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		got = append(got, fmt.Sprintf("%+v", *f))
		if f.Suggestion != nil {
			got = append(got, f.Suggestion.Summary, f.Suggestion.Evidence, f.Suggestion.Command)
		}
	}
	all := strings.Join(got, "\n")
	if cause == "" && len(got) == 0 {
		return
	}
	if len(r.Findings) != 1 || r.Findings[0].Cause != cause {
		t.Fatalf("want one finding with cause %q, got:\n%s", cause, all)
	}
	for _, phrase := range phrases {
		if absent, negated := strings.CutPrefix(phrase, "!"); strings.Contains(all, absent) == negated {
			t.Errorf("want %q in:\n%s", phrase, all)
		}
	}
}

// A fakeCluster has one log, and pods whose ports are those of this machine's loopback.
type fakeCluster struct {
	log []kube.LogLine
	// ports maps a pod's open ports to addresses.
	ports        map[int]string
	loopbackOnly bool
	// These count from testNow. No port is open before opensAt.
	elapsed, restartsAt, opensAt time.Duration
}

// silent is the address of a port that is open and sends nothing. It needs no socket, so it works in virtual time.
const silent = "silent"

func (*fakeCluster) ReadOwners(context.Context, *kube.Snapshot, []*corev1.Pod) []error { return nil }

func (*fakeCluster) ReadConfigMaps(context.Context, *kube.Snapshot, []*corev1.Pod) []error {
	return nil
}

func (*fakeCluster) ReadNamespace(context.Context, *kube.Snapshot, string) error { return nil }

// Pod lets a second pass at each call, and starts the container again at restartsAt.
func (c *fakeCluster) Pod(_ context.Context, old *corev1.Pod) (*corev1.Pod, time.Time, error) {
	c.elapsed += time.Second
	pod, now := old.DeepCopy(), testNow.Add(c.elapsed)
	if c.elapsed == c.restartsAt {
		pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now)}}
	}
	return pod, now, nil
}

func (c *fakeCluster) Log(context.Context, *corev1.Pod, string, bool) ([]kube.LogLine, error) {
	return c.log, nil
}

func (c *fakeCluster) Forward(_ context.Context, _ *corev1.Pod, port int) (net.Conn, error) {
	near, _ := net.Pipe()
	switch address, open := c.ports[port]; {
	case !open || c.elapsed < c.opensAt:
		return refusingConn{near}, nil
	case address == silent:
		return near, nil
	default:
		return net.Dial("tcp", address)
	}
}

func (c *fakeCluster) ProxyRefused(_ context.Context, _ *corev1.Pod, port int, _ string) (bool, error) {
	return c.loopbackOnly || c.ports[port] == "", nil
}

// A refusingConn is a forward to a closed port.
type refusingConn struct{ net.Conn }

func (refusingConn) Read([]byte) (int, error)  { return 0, syscall.ECONNREFUSED }
func (refusingConn) Write([]byte) (int, error) { return 0, syscall.ECONNREFUSED }
