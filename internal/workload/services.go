package workload

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// StrayService returns a Service of a long-running workload that also sends requests
// to the pods of this Job or CronJob, and that workload. Both are nil if there is none.
func StrayService(set *manifest.Set, job *manifest.Workload) (*corev1.Service, *manifest.Workload) {
	if job.Kind != "Job" && job.Kind != "CronJob" {
		return nil, nil
	}
	for _, service := range set.Services {
		// A pod that lacks a named target port gets no endpoint for it.
		hasEndpoint := func(port corev1.ServicePort) bool { return podspec.TargetPort(&job.Pod.Spec, port) != 0 }
		if !podspec.Selects(service, job.Pod) || !slices.ContainsFunc(service.Spec.Ports, hasEndpoint) {
			continue
		}
		for _, server := range set.Workloads {
			if (HasReplicas(server) || server.Kind == "DaemonSet") && podspec.Selects(service, server.Pod) {
				return service, server
			}
		}
	}
	return nil, nil
}

// PeerHidingService returns the headless Service of a StatefulSet with several pods,
// if it gives a pod its name only once its readiness probe passes. Otherwise it returns nil.
func PeerHidingService(set *manifest.Set, w *manifest.Workload) *corev1.Service {
	probed := func(c corev1.Container) bool { return c.ReadinessProbe != nil }
	if w.Kind != "StatefulSet" || Replicas(set, w) < 2 || !slices.ContainsFunc(w.Pod.Spec.Containers, probed) {
		return nil
	}
	service := set.Service(w.Namespace, w.Controller.ServiceName)
	if service == nil || !podspec.Headless(service) || service.Spec.PublishNotReadyAddresses {
		return nil
	}
	return service
}
