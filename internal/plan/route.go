package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
)

// A Route is one name of a dependency, and the ports that work under that name.
type Route struct {
	// Name is a Service, a pod of one such as db-0.db, or a host outside the input.
	Name string
	// Namespace is empty for a host outside the input.
	Namespace string
	// Service is nil unless Name is a Service of the input.
	Service *corev1.Service
	// Ports maps the ports that clients connect to.
	Ports map[int]Target
	// AlwaysOpen is true if the route also leads to a pod that is not ready.
	AlwaysOpen bool

	// origin is the Service that gives a workload this name.
	origin *corev1.Service
	// direct is true if the name resolves to the pod's own address, where every port works.
	direct bool
	// aliases are further names that pods use, such as one with another cluster domain.
	aliases []string
}

// A Target is where a Route sends one port.
type Target struct {
	// Host is empty, except for an External dependency.
	Host string
	Port int
}

// ID tells the route from all others of the plan.
func (r *Route) ID() string {
	if r.Namespace == "" {
		return r.Name
	}
	return r.Name + "." + r.Namespace
}

// Direct reports whether the name resolves to the pod's own address.
func (r *Route) Direct() bool { return r.direct }

func (r *Route) visibleTo(spec *podspec.Spec) bool {
	return r.origin == nil || sees(spec.Set, r.origin)
}

func (r *Route) hosts(from string) []string {
	if r.Namespace == "" {
		return append([]string{r.Name}, r.aliases...)
	}
	return append(podspec.DNSNames(r.Name, r.Namespace, from), r.aliases...)
}

// Hosts returns the names under which the pod finds the route. It leaves out a
// name that --add-host or the pod's hostAliases supply, because those win.
func (p *Plan) Hosts(spec *podspec.Spec, r *Route) []string {
	hosts := slices.DeleteFunc(r.hosts(spec.Pod.Namespace), func(host string) bool { return p.supplied(spec, host) })
	for _, host := range hosts {
		// A full name may end in a dot, and the C library then looks for that spelling in /etc/hosts.
		if strings.Contains(host, ".svc.") || r.Namespace == "" && strings.Contains(host, ".") {
			hosts = append(hosts, host+".")
		}
	}
	return hosts
}

func (p *Plan) supplied(spec *podspec.Spec, host string) bool {
	return slices.Contains(p.options.AddedHosts, host) || p.Mode == Images &&
		slices.ContainsFunc(spec.Pod.Spec.HostAliases, func(a corev1.HostAlias) bool { return slices.Contains(a.Hostnames, host) })
}

// serviceName returns db for both db and db-0.db.
func (r *Route) serviceName() string {
	if _, service, isPod := strings.Cut(r.Name, "."); isPod && r.Namespace != "" {
		return service
	}
	return r.Name
}

func serviceRoute(service *corev1.Service, pod *corev1.Pod) *Route {
	r := directRoute(service, pod)
	r.Service = service
	if podspec.Headless(service) {
		return r
	}
	r.direct, r.Ports = false, map[int]Target{}
	for _, port := range podspec.TCPPorts(service) {
		if target := podspec.TargetPort(&pod.Spec, port); target != 0 {
			r.Ports[int(port.Port)] = Target{Port: target}
		}
	}
	return r
}

// directRoute is for a name that resolves to the pod's own address.
func directRoute(service *corev1.Service, pod *corev1.Pod) *Route {
	r := &Route{
		Name: service.Name, Namespace: service.Namespace, Ports: map[int]Target{},
		AlwaysOpen: service.Spec.PublishNotReadyAddresses, direct: true, origin: service,
	}
	r.Open(declaredPorts(&pod.Spec)...)
	for _, port := range podspec.TCPPorts(service) {
		r.Open(podspec.TargetPort(&pod.Spec, port))
	}
	return r
}

// Open maps each of the ports that is not mapped yet to itself.
func (r *Route) Open(ports ...int) {
	for _, port := range ports {
		if _, mapped := r.Ports[port]; !mapped && port != 0 {
			r.Ports[port] = Target{Port: port}
		}
	}
}

func declaredPorts(pod *corev1.PodSpec) (ports []int) {
	for _, c := range podspec.Containers(pod) {
		ports = append(ports, podspec.DeclaredPorts(c)...)
	}
	return ports
}
