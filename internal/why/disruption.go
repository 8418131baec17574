package why

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// This file holds the faults that do no harm until a pod is evicted or deleted.

// checkBudgets reports the budgets that allow no eviction although all their pods are ready.
func (in *investigation) checkBudgets() {
	first := map[*corev1.Pod]kube.Ref{} // the first budget that covers the pod
	for _, ref := range slices.SortedFunc(maps.Keys(in.snapshot.Budgets), kube.Ref.Compare) {
		budget := in.snapshot.Budgets[ref]
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil || budget.Spec.Selector == nil { // it covers no pod
			continue
		}
		pods := active(in.index.selected(ref.Namespace, budget.Spec.Selector.MatchLabels, selector))
		d := blocksEviction(budget, pods)
		for _, pod := range pods {
			if other, covered := first[pod]; !covered {
				first[pod] = ref
			} else if d == nil {
				d = &Diagnosis{
					Message: fmt.Sprintf("budget %s covers pod %s too, and a pod with two budgets cannot be evicted",
						other.Name, pod.Name),
					Hint: "change the selectors, so that each pod has one budget",
				}
			}
		}
		workloads := in.index.ownersOf(pods)
		muted := func(pod *corev1.Pod) bool { return in.mutes(in.index.owner[kube.PodRef(pod)], pod, "", BlocksDrain) }
		switch {
		case d == nil || !in.index.inScope(append(workloads, ref)...):
		case slices.ContainsFunc(pods, muted):
			in.report.Muted++
		default:
			d.Cause = BlocksDrain
			var titles []string
			for _, workload := range workloads {
				titles = append(titles, title(workload))
			}
			d.addEvidence("it covers %s", text.ShortList(titles, 3))
			in.add(&Finding{Workload: ref, State: Latent, Diagnosis: *d})
		}
	}
}

func blocksEviction(budget *policyv1.PodDisruptionBudget, pods []*corev1.Pod) *Diagnosis {
	status := &budget.Status
	allReady := len(pods) > 0 && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !isReady(pod) })
	if status.DisruptionsAllowed > 0 || !allReady {
		return nil
	}
	d := &Diagnosis{Message: fmt.Sprintf("it allows no eviction with %s ready, which is all of them, "+
		"so a node's drain never ends", text.Count(len(pods), "pod"))}
	c := meta.FindStatusCondition(status.Conditions, policyv1.DisruptionAllowedCondition)
	if c != nil && c.Reason == policyv1.SyncFailedReason {
		d.Hint = "use minAvailable with a number: the other forms need a controller that can be scaled"
		d.addEvidence("its controller says: %s", c.Message)
		return d
	}
	// Otherwise its status lags behind the pods, or a pod is being replaced.
	if status.ObservedGeneration < budget.Generation || int(status.CurrentHealthy) != len(pods) ||
		status.CurrentHealthy < status.ExpectedPods {
		return nil
	}
	d.Hint = "set maxUnavailable: 1, or run more replicas than minAvailable"
	if budget.Spec.MinAvailable != nil {
		d.addEvidence("minAvailable is %s", budget.Spec.MinAvailable)
	} else if budget.Spec.MaxUnavailable != nil {
		d.addEvidence("maxUnavailable is %s", budget.Spec.MaxUnavailable)
	}
	return d
}

// A containerEvents is the events with one reason in one container of a workload.
type containerEvents struct {
	workload  kube.Ref
	container string
	pods      []string
	// latest has the count of them all.
	latest kube.Event
}

// eventsByContainer returns the events since the cutoff, also those of pods that are gone.
func (in *investigation) eventsByContainer(reason string) map[groupKey]*containerEvents {
	all := map[groupKey]*containerEvents{}
	for pod, e := range in.snapshot.PodEvents() {
		if e.Reason != reason || e.Last.Before(in.cutoff()) {
			continue
		}
		workload, ok := in.index.workloadOf(pod)
		if !ok || !in.index.inScope(workload) {
			continue
		}
		key := groupKey{workload, e.Container, true}
		if all[key] == nil {
			all[key] = &containerEvents{workload: workload, container: e.Container}
		}
		found := all[key]
		count := found.latest.Count + e.Count
		if !e.Last.Before(found.latest.Last) {
			found.latest = e
		}
		found.latest.Count, found.pods = count, append(found.pods, pod.Name)
	}
	return all
}

// checkHooks reports the preStop hooks that failed. Their pods are usually gone.
func (in *investigation) checkHooks() {
	for key, found := range in.eventsByContainer("FailedPreStopHook") {
		pods := active(in.index.pods[key.workload])
		hasHook := func(pod *corev1.Pod) bool {
			c := podspec.Container(&pod.Spec, key.container)
			return c != nil && c.Lifecycle != nil && c.Lifecycle.PreStop != nil
		}
		// A hook that calls a broken app fails because of that.
		isBroken := func(g *group) bool { return g.groupKey == key && (g.explained || len(g.troubles) > 0) }
		// If a pod has stopped since then without that event, the hook has been mended.
		mended := func(stop time.Time) bool { return stop.After(found.latest.Last.Add(killDelay)) }
		i := slices.IndexFunc(pods, hasHook)
		if i < 0 || slices.ContainsFunc(in.groups, isBroken) ||
			slices.ContainsFunc(in.index.stops[key.workload], mended) {
			continue
		}
		slices.Sort(found.pods)
		f := &Finding{
			Workload: key.workload, Container: key.container, State: Latent,
			Pods: slices.Compact(found.pods), pod: pods[i],
			Test: in.commands.test(holder(in.snapshot.Owners(pods[i])), "shutdown"),
			Diagnosis: Diagnosis{
				Cause:   HookFailed,
				Message: "its preStop hook fails, so it is stopped at once, and a deploy can lose requests",
				Hint:    "run the hook's command or request in the image, and see why it fails",
			},
		}
		f.cite(found.latest, in.snapshot.Time)
		f.quote(in.redactor(pods[i]), nil)
		in.add(f)
	}
}
