package why

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// endpoints is what stands behind a Service. It is worked out from the pods, because
// an EndpointSlice does not say why it is empty.
type endpoints struct {
	ref kube.Ref
	// service is nil if it does not exist.
	service *corev1.Service
	pods    []*corev1.Pod
	// workloads are those that have such pods, or would have if they were scaled up.
	workloads []kube.Ref
	// mismatch is set if the Service's selector or port misses the pods. nearest is the workload that it may mean.
	mismatch *Diagnosis
	nearest  []kube.Ref
	tested   bool
	// optional is whether a healthy workload names a Service that does not exist. It is nil until it is needed.
	optional *bool
}

// endpointsOf returns nil for a Service that does not choose its pods by a selector.
func (in *investigation) endpointsOf(ref kube.Ref) *endpoints {
	if e, ok := in.endpoints[ref]; ok {
		return e
	}
	e := &endpoints{ref: ref, service: in.snapshot.Services[ref]}
	switch {
	case e.service == nil:
	case len(e.service.Spec.Selector) == 0 || e.service.Spec.Type == corev1.ServiceTypeExternalName:
		e = nil
	default:
		e.match(in.index)
	}
	in.endpoints[ref] = e
	return e
}

func (e *endpoints) match(x *index) {
	selector := labels.SelectorFromValidatedSet(e.service.Spec.Selector)
	selected := x.selected(e.ref.Namespace, e.service.Spec.Selector, selector)
	if e.pods, e.workloads = active(selected), x.ownersOf(selected); len(e.pods) > 0 {
		e.checkPorts()
		return
	}
	for _, ref := range x.workloads[e.ref.Namespace] {
		if c := x.snapshot.Controller(ref); c != nil && selector.Matches(labels.Set(c.Spec.Template.Metadata.Labels)) {
			e.workloads = append(e.workloads, top(x.snapshot.ControllerOwners(ref)))
		}
	}
	if e.workloads = sortedSet(e.workloads); len(e.workloads) == 0 {
		e.explainSelector(x)
	}
}

func (e *endpoints) explainSelector(x *index) {
	selector := e.service.Spec.Selector
	e.mismatch = &Diagnosis{
		Cause: NoEndpoints, Message: fmt.Sprintf("its selector %s matches no pod", labels.Set(selector)),
		Hint: "deploy the workload that it is for, correct its selector, or delete it",
	}
	// A distance as long as the values themselves means that they have nothing in common.
	best := len(strings.Join(slices.Collect(maps.Values(selector)), ""))/2 + 1
	hasControllers := false
	for _, ref := range x.workloads[e.ref.Namespace] {
		hasControllers = hasControllers || x.snapshot.Controller(ref) != nil
		d := labelDistance(selector, x.podLabels(ref))
		if ref.Name == e.ref.Name {
			d = min(d, 1)
		}
		if d < best {
			best, e.nearest = d, []kube.Ref{ref}
		}
	}
	if !hasControllers {
		e.mismatch.addCaveat("Sonde sees no Deployment or StatefulSet here, so its workload may only be scaled to zero")
	}
	if e.nearest != nil {
		shown := maps.Clone(x.podLabels(e.nearest[0]))
		maps.DeleteFunc(shown, func(key, _ string) bool { return strings.HasSuffix(key, "-hash") })
		e.mismatch.addEvidence("the nearest match is %s, whose pods have the labels %s", title(e.nearest[0]), shown)
		e.mismatch.Hint = "make its selector and the pods' labels agree"
	}
}

// labelDistance is the number of characters to change until the labels match the selector.
// The right value under another key counts as one.
func labelDistance(selector, have map[string]string) (distance int) {
	for key, want := range selector {
		if _, ok := have[key]; !ok && slices.Contains(slices.Collect(maps.Values(have)), want) {
			distance++
		} else {
			distance += levenshtein.ComputeDistance(want, have[key])
		}
	}
	return distance
}

// checkPorts finds a targetPort that the pods lack. For a name that is certain. A number
// need not be declared, so it counts only if the pods declare other ports, and none of the Service's.
func (e *endpoints) checkPorts() {
	if podspec.Headless(e.service) { // its clients choose the port
		return
	}
	var declared []string
	for _, c := range podspec.Containers(&e.pods[0].Spec) {
		for _, port := range c.Ports {
			declared = append(declared,
				strings.TrimSuffix(fmt.Sprintf("%d (%s)", port.ContainerPort, port.Name), " ()"))
		}
	}
	fail := func(format string, args ...any) {
		e.mismatch = wrongTargetPort(fmt.Sprintf(format, args...))
		if declared != nil {
			e.mismatch.addEvidence("pod %s declares only port %s", e.pods[0].Name, text.List(declared))
		}
	}
	for _, port := range e.service.Spec.Ports {
		resolves := func(pod *corev1.Pod) bool { return podspec.TargetPort(&pod.Spec, port) != 0 }
		// Charts often keep the port of an exporter that is switched off.
		optional := len(e.service.Spec.Ports) > 1 && containsAny(port.Name, "metrics", "prom", "monitor")
		if !optional && !slices.ContainsFunc(e.pods, resolves) {
			fail("its port %d goes to the port named %q, which none of its pods has", port.Port, port.TargetPort.StrVal)
			return
		}
	}
	if port := e.unknownTargetPort(); port != 0 && declared != nil {
		fail("it sends requests to port %d, and its pods seem to listen elsewhere", port)
		e.mismatch.addCaveat("that is inferred: an app can listen on a port that it does not declare; --probe tests it")
	}
}

func wrongTargetPort(message string) *Diagnosis {
	const hint = "set its targetPort to the port on which the app listens"
	return &Diagnosis{Cause: NoEndpoints, Message: message, Hint: hint}
}

// unknownTargetPort returns the first TCP target port, if no pod's spec names any of them. Otherwise it returns 0.
func (e *endpoints) unknownTargetPort() (first int) {
	for _, port := range slices.Backward(podspec.TCPPorts(e.service)) {
		for _, pod := range e.pods {
			if first = podspec.TargetPort(&pod.Spec, port); first == 0 || namesPort(pod, first) {
				return 0
			}
		}
	}
	return first
}

func namesPort(pod *corev1.Pod, port int) bool {
	return slices.ContainsFunc(podspec.Containers(&pod.Spec), func(spec *corev1.Container) bool {
		c := &container{pod: pod, spec: spec}
		probes := func(kind health.Kind) bool { return c.port(kind) == port }
		return slices.Contains(podspec.DeclaredPorts(spec), port) || slices.ContainsFunc(kinds(), probes) ||
			c.mentions(port)
	})
}

// testPort replaces the guess about a target port with one attempt, if --probe allows that.
func (in *investigation) testPort(ctx context.Context, e *endpoints) {
	i := slices.IndexFunc(e.pods, isReady)
	if !in.Probe || e.tested || i < 0 || podspec.Headless(e.service) || e.unknownTargetPort() == 0 {
		return
	}
	e.tested = true
	ctx, cancel := context.WithTimeout(ctx, routeLimit)
	defer cancel()
	port := e.unknownTargetPort()
	refused, err := in.Cluster.ProxyRefused(ctx, e.pods[i], port, "/")
	switch {
	case err != nil && e.mismatch != nil:
		in.couldNot(e.mismatch, "test the port", err)
	case refused:
		tested := wrongTargetPort(fmt.Sprintf("it sends requests to port %d, which refuses connections", port))
		if e.mismatch != nil {
			tested.Evidence = e.mismatch.Evidence
		}
		tested.addEvidence("--probe: port %d of pod %s refuses connections", port, e.pods[i].Name)
		e.mismatch = tested
	case err == nil:
		e.mismatch = nil
	}
}

func (e *endpoints) serves(pod *corev1.Pod) bool {
	running := func(s corev1.ContainerStatus) bool { return s.State.Running != nil }
	return isReady(pod) ||
		(e.service.Spec.PublishNotReadyAddresses && slices.ContainsFunc(pod.Status.ContainerStatuses, running))
}

func (e *endpoints) down() bool { return e.mismatch != nil || !slices.ContainsFunc(e.pods, e.serves) }

// upSince returns when the first of the pods that are ready now became so.
func (e *endpoints) upSince() (since time.Time) {
	for _, pod := range e.pods {
		at := condition(pod, corev1.PodReady).LastTransitionTime.Time
		if isReady(pod) && (since.IsZero() || at.Before(since)) {
			since = at
		}
	}
	return since
}

// wasDownAt reports whether a Service that is up now had no ready endpoint at that time. Its pods
// became ready later, and no earlier pod lasted until then, as one does in a rolling update.
func (e *endpoints) wasDownAt(at time.Time, x *index) bool {
	const eventTimeToLive = time.Hour
	stoppedLater := func(workload kube.Ref) bool {
		return slices.ContainsFunc(x.stops[workload], at.Add(clockSlack).Before)
	}
	return x.snapshot.Time.Sub(at) < eventTimeToLive && !e.upSince().Before(at) &&
		!slices.ContainsFunc(e.workloads, stoppedLater)
}

// downSince returns the earliest time at which a Service that is down can have gone down, or
// zero if that is unknown. A pod that restarts may have been ready for moments in between.
func (e *endpoints) downSince(x *index) time.Time {
	var times []time.Time
	for _, workload := range e.workloads {
		times = append(times, x.stops[workload]...)
	}
	for _, pod := range e.pods {
		restarted := func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 }
		if slices.ContainsFunc(pod.Status.ContainerStatuses, restarted) {
			return time.Time{}
		}
		// A pod that has never been ready does not show that the Service was ever up.
		at := condition(pod, corev1.PodReady).LastTransitionTime.Time
		if pod.Status.Phase == corev1.PodRunning && at.Sub(pod.CreationTimestamp.Time) > leastStartTime {
			times = append(times, at)
		}
	}
	if len(times) == 0 || e.mismatch != nil {
		return time.Time{}
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// checkServices reports the Services that miss their pods, and that no outage covers.
func (in *investigation) checkServices(ctx context.Context, outages []*outage) {
	var all []*endpoints
	for ref, service := range in.snapshot.Services {
		e := in.endpointsOf(ref)
		if e == nil || !in.index.inScope(slices.Concat([]kube.Ref{ref}, e.workloads, e.nearest)...) ||
			slices.ContainsFunc(outages, func(o *outage) bool { return o.endpoints == e }) {
			continue
		}
		// An operator keeps Services for roles that no pod may have, such as a database's read replicas.
		if len(e.pods) > 0 || metav1.GetControllerOfNoCopy(service) == nil || in.snapshot.Named(ref) {
			all = append(all, e)
		}
	}
	inParallel(all, func(e *endpoints) {
		if in.testPort(ctx, e); e.mismatch != nil {
			in.add(&Finding{Workload: e.ref, State: Failing, Diagnosis: *e.mismatch})
		}
	})
}

// title names an object in a sentence.
func title(ref kube.Ref) string { return ref.Kind + " " + ref.Name }
