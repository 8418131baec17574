package judge

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/workload"
)

// This file is the part of a rollout that is arithmetic: whether any pod is Ready
// while the controller replaces them.

// judgeStrategy fails the result if the settings alone lose requests. life is nil if no pod got traffic.
func judgeStrategy(s *drill.Subject, life *record.Rollout, r *drill.Result) {
	switch kind, downtime := s.Spec.Workload.Kind, s.PlannedDowntime(); {
	case len(s.Traffic.Ports) == 0: // jobs wait in their queue
	case downtime != "" && kind == "StatefulSet":
		r.Fail(drill.NoPodReady, "%s, so every request in between is lost", downtime)
		r.Hint("only a second replica closes that gap")
	case downtime != "":
		r.Fail(drill.NoPodReady, "%s, so every request in between is lost", downtime)
		r.Hint("if two versions of the app can run at the same time, use the RollingUpdate strategy")
	case kind == "Deployment":
		judgeDeployment(s, life, r)
	case kind == "StatefulSet":
		judgeStatefulSet(s, r)
	case kind == "DaemonSet":
		judgeDaemonSet(s, r)
	}
}

// judgeServices fails the result if a Service sends requests where they cannot be served.
func judgeServices(s *drill.Subject, r *drill.Result) {
	for _, other := range s.Spec.Set.Workloads {
		if service, server := workload.StrayService(s.Spec.Set, other); server == s.Spec.Workload {
			r.Fail(drill.UnreadyEndpoints, "Service %q also selects the pods of %s %q, which do not serve its requests",
				service.Name, other.Kind, other.Name)
			r.Hint("give those pods other labels, or add a label to the Service's selector that only the servers have")
		}
	}
	for _, service := range s.Spec.Services() {
		// A headless Service publishes such addresses so that peers can find one another.
		if service.Spec.PublishNotReadyAddresses && !podspec.Headless(service) {
			r.Fail(drill.UnreadyEndpoints, "Service %q has publishNotReadyAddresses, "+
				"so it sends requests to pods that are still starting or have already stopped", service.Name)
			r.Hint("remove publishNotReadyAddresses from that Service, and give peers a headless Service of their own")
		}
	}
	for _, undeclared := range s.Traffic.Undeclared {
		r.Fail(drill.PortUndeclared, "%s, so every request to that port is lost", undeclared)
	}
}

func judgeDeployment(s *drill.Subject, life *record.Rollout, r *drill.Result) {
	count := text.Count(s.Replicas(), "replica")
	surge, unavailable := workload.RollingLimits(s.Spec.Controller(), s.Replicas())
	if unavailable < s.Replicas() {
		r.Computed = fmt.Sprintf("the strategy keeps at least %d of %s Ready", s.Replicas()-unavailable, count)
		return
	}
	const cure = "set maxUnavailable to 0, and maxSurge to at least 1"
	// If no pod is Ready, CategorizeEndpoints in kube-proxy uses those that are terminating and still serve.
	if life != nil && !life.DeletedAt.IsZero() {
		const scheduling = 2 * time.Second
		ready := life.ReadyAt.Sub(life.Pod.Began) + scheduling + *s.Options.EndpointLag
		if after := s.Server().Forecast.ReadyAfter; after != nil {
			ready += after.Max - after.Min
		}
		if serves := workload.PreStopSleep(s.Server().Spec); serves >= ready {
			r.Computed = fmt.Sprintf("the strategy may leave no pod Ready, but kube-proxy then uses the old pods, "+
				"which serve for %s, and a new one takes over within %s", text.Seconds(serves), text.Seconds(ready))
			r.Hint("an image that must be pulled, or a load balancer that ignores terminating pods, still leaves a gap: " +
				cure)
			return
		}
	}
	r.Fail(drill.NoPodReady, "the strategy lets %d of %s be unavailable, so no pod may be Ready while the new ones start",
		unavailable, count)
	suggestSurge(s, r, surge, cure)
}

// suggestSurge lets the new pod start before the old one is deleted. If the two may not be
// able to run together, the rollout could then never end, so that stays the user's choice.
func suggestSurge(s *drill.Subject, r *drill.Result, surge int, cure string) {
	if why := s.Spec.Exclusive(); why != "" {
		r.Hintf("if a new pod can run beside the old one, although %s, %s", why, cure)
		return
	}
	suggestion := &fix.Suggestion{
		Summary: "set maxUnavailable to 0", Rolling: &fix.Rolling{},
		Evidence: "an old pod is then deleted only when a new one is Ready; the cluster needs room for the extra pod",
	}
	if surge == 0 {
		suggestion.Summary, suggestion.Rolling.MaxSurge = "set maxSurge to 1 and maxUnavailable to 0", 1
	}
	if r.Suggestion == nil || r.Suggestion.Rolling == nil {
		r.Suggest(suggestion)
	}
}

// judgeStatefulSet follows getStatefulSetMaxUnavailable in the StatefulSet controller.
func judgeStatefulSet(s *drill.Subject, r *drill.Result) {
	c, unavailable := s.Spec.Controller(), 1
	const gateOn = 37 // MaxUnavailableStatefulSet
	if c.MaxUnavailable != nil && s.Spec.Versions.Newest.Minor() >= gateOn {
		// the API server rejects a bad value
		n, _ := intstr.GetScaledValueFromIntOrPercent(c.MaxUnavailable, s.Replicas(), false)
		unavailable = max(n, 1)
	}
	if count := text.Count(s.Replicas(), "replica"); unavailable >= s.Replicas() {
		r.Fail(drill.NoPodReady, "the strategy deletes all %s at once, "+
			"and starts each new pod only when the old one is gone", count)
		r.Suggest(&fix.Suggestion{
			Summary: "set maxUnavailable to 1", Rolling: &fix.Rolling{MaxUnavailable: 1},
			Evidence: "the other replicas then serve while one is replaced",
		})
	} else {
		r.Computed = fmt.Sprintf("the strategy keeps at least %d of %s Ready", s.Replicas()-unavailable, count)
	}
}

func daemonSetSurge(s *drill.Subject) int {
	const nodes = 100
	given := cmp.Or(s.Spec.Controller().MaxSurge, &intstr.IntOrString{})
	surge, _ := intstr.GetScaledValueFromIntOrPercent(given, nodes, true) // the API server rejects a bad value
	return surge
}

func judgeDaemonSet(s *drill.Subject, r *drill.Result) {
	const cure = "set maxSurge to 1 and maxUnavailable to 0, so that the new pod starts first"
	c, surge := s.Spec.Controller(), daemonSetSurge(s)
	if surge > 0 {
		r.Computed = "on each node, the new pod is Ready before the old one is deleted"
		return
	}
	r.Computed = "on each node, the old pod is gone before the new one starts, " +
		"and the pods of other nodes serve meanwhile"
	if c.MaxUnavailable != nil && c.MaxUnavailable.StrVal == "100%" {
		r.Fail(drill.NoPodReady, "the strategy deletes the pods of all nodes at once")
		suggestSurge(s, r, surge, cure)
	}
	for _, service := range s.Spec.Services() {
		if policy := service.Spec.InternalTrafficPolicy; policy != nil &&
			*policy == corev1.ServiceInternalTrafficPolicyLocal {
			r.Computed = "on each node, the old pod is gone before the new one starts"
			r.Fail(drill.NoPodReady, "Service %q has the internalTrafficPolicy Local, so each node loses its requests "+
				"while its pod is replaced", service.Name)
			suggestSurge(s, r, surge, cure)
		} else if service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
			r.Hintf("Service %q has the externalTrafficPolicy Local, so the old pod must serve until the load balancer's "+
				"health check has failed; give that time with --endpoint-lag", service.Name)
		}
	}
}
