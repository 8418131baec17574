package workload

import (
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/manifest"
)

// Budgets returns the disruption budgets that select the workload's pods. The
// eviction API refuses a pod that has more than one.
func Budgets(set *manifest.Set, w *manifest.Workload) (found []*policyv1.PodDisruptionBudget) {
	for _, b := range set.Budgets {
		if covers(b, w) {
			// Of several with one name, the last counts, as after kubectl apply.
			found = slices.DeleteFunc(found, func(earlier *policyv1.PodDisruptionBudget) bool { return earlier.Name == b.Name })
			found = append(found, b)
		}
	}
	return found
}

func covers(b *policyv1.PodDisruptionBudget, w *manifest.Workload) bool {
	return b.Namespace == w.Namespace && matches(b.Spec.Selector, w.Pod.Labels)
}

func matches(selector *metav1.LabelSelector, podLabels map[string]string) bool {
	if selector == nil {
		return false
	}
	// Most selectors fail here, which is much faster than compiling them.
	if !labels.ValidatedSetSelector(selector.MatchLabels).Matches(labels.Set(podLabels)) {
		return false
	}
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && compiled.Matches(labels.Set(podLabels))
}

// BlockingBudget returns a budget that allows no eviction although every pod is Ready,
// and the number of pods that it selects. It returns nil if there is none.
func BlockingBudget(set *manifest.Set, w *manifest.Workload) (*policyv1.PodDisruptionBudget, int) {
	own := Replicas(set, w)
	if !HasReplicas(w) || own == 0 {
		return nil, 0
	}
	for _, b := range Budgets(set, w) {
		if allowsEviction(b, own) {
			continue
		}
		pods := own
		for _, other := range set.Workloads {
			if HasReplicas(other) && other.Name != w.Name && covers(b, other) {
				pods += Replicas(set, other)
			}
		}
		if !allowsEviction(b, pods) {
			return b, pods
		}
	}
	return nil, 0
}

// allowsEviction follows getExpectedPodCount in the disruption controller, which rounds up.
func allowsEviction(b *policyv1.PodDisruptionBudget, pods int) bool {
	if b.Spec.MaxUnavailable != nil {
		unavailable, err := intstr.GetScaledValueFromIntOrPercent(b.Spec.MaxUnavailable, pods, true)
		return err != nil || unavailable > 0
	}
	available, err := intstr.GetScaledValueFromIntOrPercent(b.Spec.MinAvailable, pods, true)
	return err != nil || available < pods
}
