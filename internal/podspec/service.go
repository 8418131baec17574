package podspec

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Selects reports whether the pod is one of the Service's endpoints.
func Selects(service *corev1.Service, pod *corev1.Pod) bool {
	return service.Namespace == pod.Namespace && service.Spec.Type != corev1.ServiceTypeExternalName &&
		len(service.Spec.Selector) > 0 && labels.SelectorFromValidatedSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
}

// Services returns the Services that select the pod. Of several with one name,
// the last counts, as after kubectl apply.
func (s *Spec) Services() (found []*corev1.Service) {
	for _, service := range s.Set.Services {
		if Selects(service, s.Pod) && s.Set.Service(service.Namespace, service.Name) == service {
			found = append(found, service)
		}
	}
	return found
}

// TargetPort returns the pod's port to which a Service sends that port's traffic.
// It returns 0 for a name that no container declares, as FindPort in Kubernetes's
// pkg/api/v1/pod fails for one.
func TargetPort(spec *corev1.PodSpec, port corev1.ServicePort) int {
	if port.TargetPort.Type == intstr.Int {
		return int(cmp.Or(port.TargetPort.IntVal, port.Port))
	}
	if port.TargetPort.StrVal == "" {
		return int(port.Port)
	}
	for _, c := range slices.Concat(spec.Containers, spec.InitContainers) {
		for _, declared := range c.Ports {
			if declared.Name == port.TargetPort.StrVal && cmp.Or(declared.Protocol, corev1.ProtocolTCP) == cmp.Or(port.Protocol, corev1.ProtocolTCP) {
				return int(declared.ContainerPort)
			}
		}
	}
	return 0
}
