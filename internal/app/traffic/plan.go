// Package traffic plays the clients of a pod's Services, and records how each
// request ends.
package traffic

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// DefaultClients is the number of clients on each port.
const DefaultClients = 4

// Options are the user's choices. The zero value gives the default traffic.
type Options struct {
	// None turns traffic off.
	None bool
	// Requests replace GET / on the ports that speak HTTP.
	Requests []Request
	// Clients is the number of clients on each port; 0 means DefaultClients.
	Clients int
	// KeepAlive makes each client reuse its connection.
	KeepAlive bool
}

// A Request is an HTTP request with no body.
type Request struct{ Method, Path string }

func (r Request) String() string { return r.Method + " " + r.Path }

// idempotent follows section 9.2.2 of RFC 9110. A health call changes nothing either.
func (r Request) idempotent() bool {
	return r.Path == grpcHealthCheck || slices.Contains([]string{"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"}, r.Method)
}

var methodName = regexp.MustCompile(`^[A-Za-z]+$`)

// ParseRequest reads "METHOD PATH".
func ParseRequest(s string) (Request, error) {
	words := strings.Fields(s)
	if len(words) != 2 || !methodName.MatchString(words[0]) || !strings.HasPrefix(words[1], "/") {
		return Request{}, errors.New("want a method, a space, and a path that begins with /")
	}
	if _, err := url.ParseRequestURI(words[1]); err != nil {
		return Request{}, errors.New("the path is not valid in a URL")
	}
	return Request{strings.ToUpper(words[0]), words[1]}, nil
}

// A Port is a port of the pod that gets traffic.
type Port struct {
	Number int
	// Service sends traffic to the port. It is nil if only --request does.
	Service *corev1.Service

	protocol protocol
	// likelyHTTP is true if the port's name or number suggests HTTP.
	likelyHTTP bool
}

// A Plan is the traffic that one pod gets.
type Plan struct {
	Options
	Ports []Port
	// Undeclared describes each Service port whose targetPort is a name that no
	// container declares. Such a port has no endpoints.
	Undeclared []string
}

// NewPlan finds the ports to which the Services in the input send traffic. With
// requests and no Service, it takes the pod's main port.
func NewPlan(spec *podspec.Spec, options Options) Plan {
	p := Plan{Options: options}
	p.Clients = cmp.Or(p.Clients, DefaultClients)
	if p.None {
		return p
	}
	running := runningPorts(spec)
	for _, service := range spec.Services() {
		for _, port := range service.Spec.Ports {
			if cmp.Or(port.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP {
				continue
			}
			target := podspec.TargetPort(&spec.Workload.Pod.Spec, port)
			if target == 0 {
				p.Undeclared = append(p.Undeclared, fmt.Sprintf("Service %q sends port %d to a port named %q, which no container declares", service.Name, port.Port, port.TargetPort.StrVal))
			} else if number := running(target); number != 0 {
				p.add(&spec.Pod.Spec, Port{Number: number, Service: service}, port)
			}
		}
	}
	if main := MainPort(&spec.Pod.Spec); len(p.Ports) == 0 && len(p.Requests) > 0 && main != 0 {
		p.add(&spec.Pod.Spec, Port{Number: main, likelyHTTP: true}, corev1.ServicePort{})
	}
	return p
}

func (p *Plan) add(pod *corev1.PodSpec, port Port, servicePort corev1.ServicePort) {
	if slices.ContainsFunc(p.Ports, func(known Port) bool { return known.Number == port.Number }) {
		return
	}
	port.identify(pod, servicePort)
	p.Ports = append(p.Ports, port)
}

// runningPorts returns a function from a port in the manifest to the port in the
// pod that runs: --port may have changed it. The function returns 0 for a port
// that may belong to a container that was left out.
func runningPorts(spec *podspec.Spec) func(int) int {
	known, skipped := map[int]int{}, false
	for _, original := range podspec.Containers(&spec.Workload.Pod.Spec) {
		running := podspec.Container(&spec.Pod.Spec, original.Name)
		if running == nil {
			skipped = skipped || slices.ContainsFunc(spec.Workload.Pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == original.Name }) || original.RestartPolicy != nil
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

// Active reports whether there is any traffic.
func (p Plan) Active() bool { return len(p.Ports) > 0 }

// EachAnswered reports whether every kind of request has had an answer that is no server error.
func (p Plan) EachAnswered(records Records) bool {
	for _, port := range p.Ports {
		kinds := map[Request]bool{}
		for _, r := range records.To(port.Number).With(Answered) {
			kinds[r.Request] = true
		}
		if len(kinds) == 0 || (!kinds[Request{}] && slices.ContainsFunc(p.Requests, func(r Request) bool { return !kinds[r] })) {
			return false
		}
	}
	return true
}

// String describes the traffic: "4 clients on port 8080, each up to 5 requests a second".
func (p Plan) String() string {
	if !p.Active() {
		return "no traffic"
	}
	var numbers []string
	for _, port := range p.Ports {
		numbers = append(numbers, strconv.Itoa(port.Number))
	}
	where := "port "
	if len(numbers) > 1 {
		where = "each of ports "
	}
	s := fmt.Sprintf("%s on %s%s, each up to %d requests a second", text.Count(p.Clients, "client"), where, text.List(numbers), requestsPerSecond)
	if p.KeepAlive {
		s += ", with keep-alive"
	}
	return s
}
