package why

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sonde/sonde/internal/kube"
)

// An index finds pods and workloads without a pass over the whole snapshot.
type index struct {
	snapshot *kube.Snapshot
	// pods holds the pods of each top owner, and owner is its reverse.
	pods  map[kube.Ref][]*corev1.Pod
	owner map[kube.Ref]kube.Ref
	// byLabel also has all the pods of a namespace, under an empty label.
	byLabel map[label][]*corev1.Pod
	// workloads holds the controllers and top owners of each namespace, in order.
	workloads map[string][]kube.Ref
	// stops holds the times at which pods of a top owner were stopped because they were deleted.
	stops map[kube.Ref][]time.Time
	nodes int
}

type label struct{ namespace, key, value string }

func newIndex(s *kube.Snapshot) *index {
	x := &index{
		snapshot: s, pods: map[kube.Ref][]*corev1.Pod{}, owner: map[kube.Ref]kube.Ref{},
		byLabel: map[label][]*corev1.Pod{}, workloads: map[string][]kube.Ref{}, stops: map[kube.Ref][]time.Time{},
	}
	nodes := map[string]bool{"": true}
	workloads := slices.DeleteFunc(s.Controllers(), func(ref kube.Ref) bool { return ref.Kind == "ReplicaSet" })
	for _, pod := range s.Pods {
		workload, all := top(s.Owners(pod)), label{namespace: pod.Namespace}
		x.pods[workload], x.owner[kube.PodRef(pod)] = append(x.pods[workload], pod), workload
		x.byLabel[all] = append(x.byLabel[all], pod)
		for key, value := range pod.Labels {
			l := label{pod.Namespace, key, value}
			x.byLabel[l] = append(x.byLabel[l], pod)
		}
		workloads, nodes[pod.Spec.NodeName] = append(workloads, workload), true
	}
	x.nodes = len(nodes) - 1
	for _, ref := range sortedSet(workloads) {
		x.workloads[ref.Namespace] = append(x.workloads[ref.Namespace], ref)
	}
	for pod, e := range s.PodEvents() {
		if e.Reason != "Killing" || !strings.HasPrefix(e.Message, "Stopping container") {
			continue
		}
		if workload, ok := x.workloadOf(pod); ok {
			x.stops[workload] = append(x.stops[workload], e.Last)
		}
	}
	return x
}

func sortedSet(refs []kube.Ref) []kube.Ref {
	slices.SortFunc(refs, kube.Ref.Compare)
	return slices.Compact(refs)
}

// selected returns the pods that the selector matches. They have all the required labels.
func (x *index) selected(namespace string, required map[string]string, selector labels.Selector) (pods []*corev1.Pod) {
	fewest := x.byLabel[label{namespace: namespace}]
	for key, value := range required {
		if some := x.byLabel[label{namespace, key, value}]; len(some) < len(fewest) {
			fewest = some
		}
	}
	for _, pod := range fewest {
		if selector.Matches(labels.Set(pod.Labels)) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// ownersOf returns the top owners of the pods, each once.
func (x *index) ownersOf(pods []*corev1.Pod) (owners []kube.Ref) {
	for _, pod := range pods {
		owners = append(owners, x.owner[kube.PodRef(pod)])
	}
	return sortedSet(owners)
}

// workloadOf returns the top owner of a pod that may be gone. Then only its name is left:
// NAME-HASH-SUFFIX under a Deployment, and NAME-SUFFIX under the other controllers.
func (x *index) workloadOf(pod kube.Ref) (kube.Ref, bool) {
	if owner, ok := x.owner[pod]; ok {
		return owner, true
	}
	parts := strings.Split(pod.Name, "-")
	for _, kind := range []string{"StatefulSet", "DaemonSet", "Deployment"} {
		name := strings.Join(parts[:max(len(parts)-1-oneIf(kind == "Deployment"), 0)], "-")
		ref := kube.Ref{Group: "apps", Kind: kind, Namespace: pod.Namespace, Name: name}
		if x.snapshot.Controller(ref) != nil || x.pods[ref] != nil {
			return top(x.snapshot.ControllerOwners(ref)), true
		}
	}
	return kube.Ref{}, false
}

// podLabels returns the labels that the workload gives its pods.
func (x *index) podLabels(workload kube.Ref) labels.Set {
	if pods := x.pods[workload]; len(pods) > 0 {
		return pods[0].Labels
	}
	return x.snapshot.Controller(workload).Spec.Template.Metadata.Labels
}

// inScope reports whether the user asks about one of the objects, or about one of their pods.
func (x *index) inScope(objects ...kube.Ref) bool {
	return slices.ContainsFunc(objects, func(ref kube.Ref) bool {
		return x.snapshot.InScope(ref) || slices.ContainsFunc(x.pods[ref], x.snapshot.PodInScope)
	})
}

func isReady(pod *corev1.Pod) bool {
	return condition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// active returns the pods that have not ended, and are not being deleted.
func active(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded ||
			pod.Status.Phase == corev1.PodFailed
	})
}
