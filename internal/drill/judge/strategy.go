package judge

import (
	"fmt"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/workload"
	"github.com/sonde/sonde/manifest"
)

// This file is the part of a rollout that is arithmetic: whether any pod is Ready
// while the controller replaces them.

func replicas(s *drill.Subject) int { return max(workload.Replicas(s.Spec.Set, s.Spec.Workload), 1) }

// plannedDowntime says why every rollout has a time with no pod, or returns "".
func plannedDowntime(s *drill.Subject) string {
	switch w := s.Spec.Workload; {
	case w.Controller.Strategy == manifest.Recreate:
		return "the Recreate strategy stops every pod before it starts a new one"
	case w.Kind == "StatefulSet" && replicas(s) == 1:
		return "a StatefulSet of one replica stops its pod before it starts the new one"
	}
	return ""
}

// judgeStrategy fails the result if the settings alone lose requests.
func judgeStrategy(s *drill.Subject, r *drill.Result) {
	kind, count := s.Spec.Workload.Kind, text.Count(replicas(s), "replica")
	_, unavailable := workload.RollingLimits(s.Spec.Workload.Controller, replicas(s))
	switch downtime := plannedDowntime(s); {
	case downtime != "" && kind == "StatefulSet":
		r.Fail(drill.NoPodReady, "%s, so every request in between is lost", downtime)
		r.Hint("only a second replica closes that gap")
	case downtime != "":
		r.Fail(drill.NoPodReady, "%s, so every request in between is lost", downtime)
		r.Hint("if two versions of the app can run at the same time, use the RollingUpdate strategy")
	case kind != "Deployment":
	case unavailable >= replicas(s):
		r.Fail(drill.NoPodReady, "the strategy lets %d of %s be unavailable, "+
			"so no pod may be Ready while the new ones start",
			unavailable, count)
		r.Hint("set maxUnavailable to 0, and maxSurge to at least 1")
	default:
		r.Computed = fmt.Sprintf("the strategy keeps at least %d of %s Ready", replicas(s)-unavailable, count)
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
