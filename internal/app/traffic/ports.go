package traffic

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// A Port is a port of the pod that gets traffic.
type Port struct {
	Number int
	// Services send traffic to the port. There is none if only --request does.
	Services []*corev1.Service
	// Routes are the rules of Ingresses and the like that lead to the port.
	Routes []manifest.Route
	// Internal is true if the port carries only metrics, or the traffic between peers.
	Internal bool

	// names holds the port's names and numbers in the Services and the container, and its appProtocol.
	names    []string
	protocol protocol
	// likelyHTTP is true if the port's name or number suggests HTTP.
	likelyHTTP bool
	// hosts are the values of the Host header that may work, the likeliest first.
	hosts []string
	// probePaths are those of the HTTP probes.
	probePaths []string
	// requests are the user's, and found are those that Discover chose.
	requests, found []Request
}

var (
	internalNames = []string{
		"metrics", "prometheus", "prom", "exporter", "monitoring", "telemetry", "pprof", "jmx",
		"peer", "peers", "cluster", "gossip", "raft", "memberlist", "transport", "election", "follower", "epmd", "dist",
	}
	grpcNames      = []string{"grpc"}
	webSocketNames = []string{"kubernetes.io/ws", "kubernetes.io/wss"}
)

// findPorts returns the ports to which the Services in the input send traffic. It also
// describes each Service port whose targetPort is a name that no container declares.
func findPorts(spec *podspec.Spec) (ports []Port, undeclared []string) {
	running := runningPorts(spec)
	for _, service := range spec.Services() {
		for _, exposed := range podspec.TCPPorts(service) {
			target := podspec.TargetPort(&spec.Workload.Pod.Spec, exposed)
			if target == 0 {
				undeclared = append(undeclared,
					fmt.Sprintf("Service %q sends port %d to a port named %q, which no container declares",
						service.Name, exposed.Port, exposed.TargetPort.StrVal))
			}
			if target == 0 || running(target) == 0 {
				continue
			}
			i := slices.IndexFunc(ports, func(known Port) bool { return known.Number == running(target) })
			if i < 0 {
				i, ports = len(ports), append(ports, Port{Number: running(target), Internal: true})
			}
			ports[i].addService(spec, service, exposed)
		}
	}
	for i := range ports {
		ports[i].identify(&spec.Pod.Spec)
	}
	// The port that matters most comes first.
	slices.SortStableFunc(ports, func(a, b Port) int { return cmp.Compare(a.rank(), b.rank()) })
	return ports, undeclared
}

func (p *Port) rank() int {
	return rankBy(p.Routes != nil, !p.Internal)
}

// rankBy returns 0 for what is best, 1 for what is only good, and otherwise 2.
func rankBy(best, good bool) int {
	switch {
	case best:
		return 0
	case good:
		return 1
	}
	return 2
}

func (p *Port) addService(spec *podspec.Spec, service *corev1.Service, exposed corev1.ServicePort) {
	names := []string{exposed.Name, exposed.TargetPort.StrVal, strconv.Itoa(int(exposed.Port))}
	if exposed.AppProtocol != nil {
		names = append(names, *exposed.AppProtocol)
	}
	p.Services, p.names = append(p.Services, service), append(p.names, names...)
	for _, route := range spec.Set.Routes {
		if route.Namespace == service.Namespace && route.Service == service.Name &&
			slices.Contains(append(names, ""), route.Port) {
			p.Routes = append(p.Routes, route)
		}
	}
	words := strings.FieldsFunc(strings.ToLower(exposed.Name), func(r rune) bool { return r == '-' })
	// A StatefulSet's own headless Service gives each pod a name. Its clients call one pod, or try the next.
	forPeers := podspec.Headless(service) &&
		(service.Spec.PublishNotReadyAddresses || service.Name == spec.Workload.Controller.ServiceName)
	forMetrics := strings.HasSuffix(service.Name, "exporter") || strings.HasSuffix(service.Name, "metrics")
	named := slices.ContainsFunc(words, func(word string) bool { return slices.Contains(internalNames, word) })
	p.Internal = p.Internal && (named || forPeers || forMetrics) && p.Routes == nil
}

// named reports whether one of the port's names is among the words. By Istio's
// convention, a name such as http-admin begins with the protocol.
func (p *Port) named(words []string) bool {
	return slices.ContainsFunc(p.names, func(name string) bool {
		prefix, _, _ := strings.Cut(strings.ToLower(name), "-")
		return slices.Contains(words, prefix)
	})
}

// runningPorts returns a function from a port in the manifest to the port in the
// pod that runs: --port may have changed it. The function returns 0 for a port
// that may belong to a container that was left out.
func runningPorts(spec *podspec.Spec) func(int) int {
	known, skipped := map[int]int{}, false
	for _, original := range podspec.Containers(&spec.Workload.Pod.Spec) {
		running := podspec.Container(&spec.Pod.Spec, original.Name)
		if running == nil {
			skipped = skipped || slices.ContainsFunc(spec.Workload.Pod.Spec.Containers,
				func(c corev1.Container) bool { return c.Name == original.Name }) || original.RestartPolicy != nil
			continue
		}
		for i, declared := range original.Ports[:min(len(original.Ports), len(running.Ports))] {
			known[int(declared.ContainerPort)] = int(running.Ports[i].ContainerPort)
		}
		for _, before := range podspec.Handlers(original) {
			for _, after := range podspec.Handlers(running) {
				if before.Name() == after.Name() && before.Port(original) != 0 && after.Port(running) != 0 {
					known[before.Port(original)] = after.Port(running)
				}
			}
		}
	}
	return func(port int) int {
		if number, ok := known[port]; ok || skipped {
			return number
		}
		return port
	}
}

// MainPort returns the first port that the pod declares or probes, or 0. The
// ports of sidecars come last.
func MainPort(spec *corev1.PodSpec) int {
	for _, c := range slices.Concat(spec.Containers, spec.InitContainers) {
		if declared := podspec.DeclaredPorts(&c); len(declared) > 0 {
			return declared[0]
		}
		for _, h := range podspec.Handlers(&c) {
			if port := h.Port(&c); port != 0 {
				return port
			}
		}
	}
	return 0
}
