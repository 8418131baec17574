package podspec

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/manifest"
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
// It returns 0 for a name that no regular container or sidecar declares, as FindPort
// in k8s.io/endpointslice fails for one.
func TargetPort(spec *corev1.PodSpec, port corev1.ServicePort) int {
	if port.TargetPort.Type == intstr.Int {
		return int(cmp.Or(port.TargetPort.IntVal, port.Port))
	}
	if port.TargetPort.StrVal == "" {
		return int(port.Port)
	}
	for i, c := range slices.Concat(spec.Containers, spec.InitContainers) {
		if i >= len(spec.Containers) && !manifest.IsSidecar(&c) {
			continue
		}
		for _, declared := range c.Ports {
			if declared.Name == port.TargetPort.StrVal && cmp.Or(declared.Protocol, corev1.ProtocolTCP) == cmp.Or(port.Protocol, corev1.ProtocolTCP) {
				return int(declared.ContainerPort)
			}
		}
	}
	return 0
}

// ClusterDomain is the end of a Service's full name.
const ClusterDomain = "cluster.local"

// Headless reports whether the Service's name resolves to its pods' own addresses.
// Clients then connect to the pods' ports, and not to the Service's.
func Headless(service *corev1.Service) bool { return service.Spec.ClusterIP == corev1.ClusterIPNone }

// TCPPorts returns the Service's TCP ports.
func TCPPorts(service *corev1.Service) []corev1.ServicePort {
	return slices.DeleteFunc(slices.Clone(service.Spec.Ports), func(p corev1.ServicePort) bool {
		return cmp.Or(p.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP
	})
}

// DNSNames returns the names under which a pod in the namespace from finds name,
// which is a Service, or a pod of one such as db-0.db.
func DNSNames(name, namespace, from string) []string {
	qualified := name + "." + namespace
	names := []string{qualified, qualified + ".svc", qualified + ".svc." + ClusterDomain}
	if from == namespace {
		return append([]string{name}, names...)
	}
	return names
}

// VariablePrefix returns the start of the names of a Service's variables.
func VariablePrefix(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }

// ServiceVariables returns the variables that the kubelet's envvars.FromServices
// sets for a Service. address gives the address of a port.
func ServiceVariables(service *corev1.Service, address func(port int) netip.AddrPort) (all []manifest.Variable) {
	if Headless(service) || service.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	add := func(suffix, value string) {
		all = append(all, manifest.Variable{Name: VariablePrefix(service.Name) + suffix, Value: value})
	}
	for i, p := range service.Spec.Ports {
		to, protocol := address(int(p.Port)), strings.ToLower(string(cmp.Or(p.Protocol, corev1.ProtocolTCP)))
		host, port, url := to.Addr().String(), strconv.Itoa(int(to.Port())), protocol+"://"+to.String()
		if i == 0 {
			add("_SERVICE_HOST", host)
			add("_SERVICE_PORT", port)
			add("_PORT", url)
		}
		if p.Name != "" {
			add("_SERVICE_PORT_"+VariablePrefix(p.Name), port)
		}
		link := fmt.Sprintf("_PORT_%d_%s", p.Port, strings.ToUpper(protocol))
		add(link, url)
		add(link+"_PROTO", protocol)
		add(link+"_PORT", port)
		add(link+"_ADDR", host)
	}
	return all
}

// IsOwnName reports whether the pod's /etc/hosts maps the name to its own address.
func (s *Spec) IsOwnName(host string) bool {
	pod := s.Pod
	hostname := cmp.Or(pod.Spec.Hostname, pod.Name)
	return host == hostname || host == strings.Join([]string{hostname, pod.Spec.Subdomain, pod.Namespace, "svc", ClusterDomain}, ".")
}
