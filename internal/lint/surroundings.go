package lint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/manifest"
)

// surroundings index the objects around the pods, so that a whole cluster does
// not take pods times Services.
type surroundings struct {
	namespaces map[string]*corev1.Namespace
	services   map[selector][]*corev1.Service // by one label of their selector
}

type selector struct{ namespace, key, value string }

func newSurroundings(set *manifest.Set) *surroundings {
	s := &surroundings{namespaces: map[string]*corev1.Namespace{}, services: map[selector][]*corev1.Service{}}
	for _, n := range set.Namespaces {
		s.namespaces[n.Name] = n
	}
	for _, service := range set.Services {
		var keys []selector
		for _, key := range slices.Sorted(maps.Keys(service.Spec.Selector)) {
			keys = append(keys, selector{service.Namespace, key, service.Spec.Selector[key]})
		}
		if keys != nil {
			rarest := slices.MinFunc(keys, func(a, b selector) int { return cmp.Compare(len(s.services[a]), len(s.services[b])) })
			s.services[rarest] = append(s.services[rarest], service)
		}
	}
	return s
}

func (p *pod) services() (found []*corev1.Service) {
	for _, key := range slices.Sorted(maps.Keys(p.Pod.Labels)) {
		for _, service := range p.around.services[selector{p.Namespace, key, p.Pod.Labels[key]}] {
			if labels.SelectorFromValidatedSet(service.Spec.Selector).Matches(labels.Set(p.Pod.Labels)) {
				found = append(found, service)
			}
		}
	}
	return found
}

// checkCoverage looks at what the pod's probes leave out.
func (p *pod) checkCoverage() {
	var first *subject
	probed := map[int]bool{}
	for _, c := range p.containers {
		for _, kind := range kinds {
			s := c.probes[kind]
			if s == nil {
				continue
			}
			e, ok := s.endpoint()
			number, err := manifest.ResolvePort(c.Container, e.port)
			if !ok || err != nil || p.rejected(s.at) {
				return // there is no telling what it touches
			}
			first, probed[number] = cmp.Or(first, s), true
		}
	}
	if first == nil {
		if p.spec.RestartPolicy == corev1.RestartPolicyAlways && len(p.Problems) == 0 && !p.Knative() {
			p.flag(noProbes, manifest.Path{}.Key("containers"), "no container has a probe: the pod gets traffic as soon as it starts, and a hang goes unnoticed",
				"add a readinessProbe if it serves requests")
		}
		return
	}
	for _, service := range p.services() {
		targets := p.targetPorts(service)
		if len(targets) > 0 && !slices.ContainsFunc(targets, func(port int) bool { return probed[port] }) {
			p.flag(unprobedServicePort, first.at, fmt.Sprintf("no probe touches port %d, where Service %q sends traffic; the pod stays Ready if only that port dies", targets[0], service.Name),
				"if the app can serve a health path on that port, point readiness there")
		}
	}
}

func (p *pod) targetPorts(service *corev1.Service) (numbers []int) {
	for _, port := range service.Spec.Ports {
		if cmp.Or(port.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP {
			continue
		}
		for _, c := range p.containers {
			if number, err := manifest.ResolvePort(c.Container, cmp.Or(port.TargetPort, intstr.FromInt32(port.Port))); err == nil && number != 0 {
				numbers = append(numbers, number)
				break
			}
		}
	}
	return numbers
}

// annotation returns the pod's annotation, or else its namespace's.
func (p *pod) annotation(key string) string {
	if value, ok := p.Pod.Annotations[key]; ok || p.around.namespaces[p.Namespace] == nil {
		return value
	}
	return p.around.namespaces[p.Namespace].Annotations[key]
}

func (p *pod) inLinkerd() bool {
	inject := p.annotation("linkerd.io/inject")
	return inject == "enabled" || inject == "ingress"
}

func (p *pod) inIstio() bool {
	const key = "sidecar.istio.io/inject"
	if inject := cmp.Or(p.Pod.Labels[key], p.Pod.Annotations[key]); inject != "" {
		return inject == "true"
	}
	n := p.around.namespaces[p.Namespace]
	return p.Pod.Labels["istio.io/rev"] != "" || (n != nil && (n.Labels["istio-injection"] == "enabled" || n.Labels["istio.io/rev"] != ""))
}

func (s *subject) checkMesh(e endpoint) {
	p := s.container.pod
	number, err := manifest.ResolvePort(s.container.Container, e.port)
	if err != nil || p.spec.HostNetwork { // no mesh injects such a pod
		return
	}
	const rewriteKey = "sidecar.istio.io/rewriteAppHTTPProbers"
	rewrite, err := strconv.ParseBool(p.Pod.Annotations[rewriteKey])
	rewrite = rewrite || err != nil
	// A pod that asks for no rewriting expects Istio, whoever switches it on.
	istio := p.inIstio() || (!rewrite && cmp.Or(p.Pod.Labels["sidecar.istio.io/inject"], p.Pod.Annotations["sidecar.istio.io/inject"]) == "")
	const effect = "'s proxy, which accepts every connection, so it passes with no app listening"
	switch tcp := s.TCPSocket != nil && e.host == ""; {
	case tcp && p.inLinkerd() && !listsPort(p.annotation("config.linkerd.io/skip-inbound-ports"), number):
		s.flag(meshTCP, e.at, "reaches Linkerd"+effect, "use httpGet, grpc or exec")
	case tcp && istio && !rewrite && !listsPort(p.Pod.Annotations["traffic.sidecar.istio.io/excludeInboundPorts"], number):
		s.flag(meshTCP, e.at, "reaches Istio"+effect, "remove the annotation "+rewriteKey+", or use httpGet, grpc or exec")
	case istio && rewrite && e.host != "" && s.TCPSocket != nil:
		s.flag(meshHost, e.at.Key("host"), "is rewritten by Istio, which drops its host and connects to the pod", "remove host, or use an exec probe")
	case istio && rewrite && e.host != "":
		s.flag(meshHost, e.at.Key("host"), "is rewritten by Istio, which keeps its host and changes the port to its own agent's", "remove host, or use an exec probe")
	}
}

// listsPort reads a list such as "25,8000-8010".
func listsPort(list string, port int) bool {
	for entry := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(strings.TrimSpace(entry), "-")
		low, lowErr := strconv.Atoi(from)
		high, highErr := strconv.Atoi(cmp.Or(to, from))
		if lowErr == nil && highErr == nil && low <= port && port <= high {
			return true
		}
	}
	return false
}
