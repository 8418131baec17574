//go:build unix

package drill

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// This file is the part of a rollout that is arithmetic: whether any pod is Ready
// while the controller replaces them.

func (s *session) replicas() int {
	if n := s.spec.Workload.Controller.Replicas; n != nil {
		return max(int(*n), 1)
	}
	return 1
}

// plannedDowntime says why every rollout has a time with no pod, or returns "".
func (s *session) plannedDowntime() string {
	switch w := s.spec.Workload; {
	case w.Controller.Strategy == manifest.Recreate:
		return "the Recreate strategy stops every pod before it starts a new one"
	case w.Kind == "StatefulSet" && s.replicas() == 1:
		return "a StatefulSet of one replica stops its pod before it starts the new one"
	}
	return ""
}

// maxUnavailable follows ResolveFenceposts in the Deployment controller.
func (s *session) maxUnavailable() int {
	c, quarter := s.spec.Workload.Controller, new(intstr.FromString("25%"))
	// A value that does not parse counts as 0. The API server would reject it.
	surge, _ := intstr.GetScaledValueFromIntOrPercent(cmp.Or(c.MaxSurge, quarter), s.replicas(), true)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(cmp.Or(c.MaxUnavailable, quarter), s.replicas(), false)
	if surge == 0 && unavailable == 0 {
		return 1
	}
	return unavailable
}

// judgeStrategy fails the result if the settings alone lose requests.
func (s *session) judgeStrategy(r *Result) {
	w := s.spec.Workload
	switch downtime := s.plannedDowntime(); {
	case downtime != "" && w.Kind == "StatefulSet":
		r.addFailure("%s, so every request in between is lost", downtime)
		r.hint("only a second replica closes that gap")
	case downtime != "":
		r.addFailure("%s, so every request in between is lost", downtime)
		r.hint("if two versions of the app can run at the same time, use the RollingUpdate strategy")
	case w.Kind != "Deployment":
	case s.maxUnavailable() >= s.replicas():
		r.addFailure("the strategy lets %d of %s be unavailable, so no pod may be Ready while the new ones start", s.maxUnavailable(), text.Count(s.replicas(), "replica"))
		r.hint("set maxUnavailable to 0, and maxSurge to at least 1")
	default:
		r.Computed = fmt.Sprintf("the strategy keeps at least %d of %s Ready", s.replicas()-s.maxUnavailable(), text.Count(s.replicas(), "replica"))
	}
	for _, service := range s.spec.Services() {
		// A headless Service publishes such addresses so that peers can find one another.
		if service.Spec.PublishNotReadyAddresses && service.Spec.ClusterIP != corev1.ClusterIPNone {
			r.addFailure("Service %q has publishNotReadyAddresses, so it sends requests to pods that are still starting or have already stopped", service.Name)
			r.hint("remove publishNotReadyAddresses from that Service, and give peers a headless Service of their own")
		}
	}
	for _, undeclared := range s.traffic.Undeclared {
		r.addFailure("%s, so every request to that port is lost", undeclared)
	}
}
