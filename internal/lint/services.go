package lint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// An objectIndex finds the objects that belong to a pod, so that the time for a
// whole cluster does not grow with pods times Services.
type objectIndex struct {
	set        *manifest.Set
	namespaces map[string]*corev1.Namespace
	services   map[label][]*corev1.Service // each under one label of its selector
	// served has the Service ports that lead to at least one pod. It is filled on first use.
	served map[servicePort]bool
}

type label struct{ namespace, key, value string }

type servicePort struct {
	service *corev1.Service
	index   int
}

func newObjectIndex(set *manifest.Set) *objectIndex {
	x := &objectIndex{set: set, namespaces: map[string]*corev1.Namespace{}, services: map[label][]*corev1.Service{}}
	for _, n := range set.Namespaces {
		x.namespaces[n.Name] = n
	}
	for _, service := range set.Services {
		if keys := labelsOf(service.Namespace, service.Spec.Selector); keys != nil {
			rarest := slices.MinFunc(keys, func(a, b label) int { return cmp.Compare(len(x.services[a]), len(x.services[b])) })
			x.services[rarest] = append(x.services[rarest], service)
		}
	}
	return x
}

func labelsOf(namespace string, values map[string]string) (labels []label) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		labels = append(labels, label{namespace, key, values[key]})
	}
	return labels
}

// servicesOf returns the Services that select the pod, sorted by name. Of several
// with one name, as in a folder of environments, it prefers the first.
func (x *objectIndex) servicesOf(pod *corev1.Pod) []*corev1.Service {
	found := x.allServicesOf(pod)
	slices.SortStableFunc(found, func(a, b *corev1.Service) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(found, func(a, b *corev1.Service) bool { return a.Name == b.Name })
}

func (x *objectIndex) allServicesOf(pod *corev1.Pod) (found []*corev1.Service) {
	for _, key := range labelsOf(pod.Namespace, pod.Labels) {
		for _, service := range x.services[key] {
			if podspec.Selects(service, pod) {
				found = append(found, service)
			}
		}
	}
	return found
}

// isServed reports whether any pod that the Service selects has the port's target.
func (x *objectIndex) isServed(port servicePort) bool {
	if x.served == nil {
		x.served = map[servicePort]bool{}
		for _, w := range x.set.Workloads {
			for _, service := range x.allServicesOf(w.Pod) {
				for i, p := range service.Spec.Ports {
					if podspec.TargetPort(&w.Pod.Spec, p) != 0 {
						x.served[servicePort{service, i}] = true
					}
				}
			}
		}
	}
	return x.served[port]
}

// namespace returns the pod's Namespace, which is empty if the input does not have it.
func (p *pod) namespace() *corev1.Namespace {
	if n := p.objects.namespaces[p.Namespace]; n != nil {
		return n
	}
	return &corev1.Namespace{}
}

// checkCoverage looks at what the probes and hooks of a long-running pod leave out.
func (p *pod) checkCoverage() {
	if len(p.spec.Containers) == 0 || p.spec.RestartPolicy != corev1.RestartPolicyAlways || p.Knative() ||
		slices.ContainsFunc(p.all, func(c *container) bool { return c.partial || p.rejected(c.at.Key("ports")) }) {
		return
	}
	services := p.objects.servicesOf(p.Pod)
	for _, service := range services {
		p.checkTargetPorts(service)
	}
	first := p.all[len(p.spec.InitContainers)]
	switch {
	case len(p.Problems) > 0: // a probe may be misspelt
	case !slices.ContainsFunc(p.running, func(c *container) bool { return len(c.probes) > 0 }):
		p.report(noProbes, first.at, "no container has a probe: the pod gets traffic as soon as it starts, and a hang goes unnoticed",
			"add a readinessProbe if the pod serves requests")
	default:
		p.checkReadiness(first, services)
		p.checkProbedPorts(services)
	}
	p.checkPreStop(first, services)
}

// sidecarPortsSince is when FindPort in k8s.io/endpointslice began to look at sidecars.
const sidecarPortsSince = 33

func (p *pod) checkTargetPorts(service *corev1.Service) {
	for i, port := range service.Spec.Ports {
		name := port.TargetPort.StrVal
		onSidecar := podspec.TargetPort(p.spec, port) != 0 &&
			podspec.TargetPort(&corev1.PodSpec{Containers: p.spec.Containers}, port) == 0
		if onSidecar && p.version.Minor() < sidecarPortsSince {
			p.report(unknownTargetPort, p.all[0].at,
				fmt.Sprintf("Service %q sends port %d to %q, which only a sidecar declares; Kubernetes finds such a name "+
					"only from 1.%d", service.Name, port.Port, name, sidecarPortsSince),
				"give the Service's targetPort as a number").subject = service.Name + ":" + name
		}
		placeholder := strings.ContainsAny(name, "${")
		if name == "" || placeholder ||
			podspec.TargetPort(p.spec, port) != 0 || p.objects.isServed(servicePort{service, i}) {
			continue
		}
		f := p.report(unknownTargetPort, p.all[len(p.spec.InitContainers)].at,
			fmt.Sprintf("Service %q sends port %d to the %s port named %q, which no container declares; connections to that port of the Service fail",
				service.Name, port.Port, cmp.Or(port.Protocol, corev1.ProtocolTCP), name),
			"declare the name in a container's ports, or correct or remove that port of the Service")
		f.subject = service.Name + ":" + name
		// Clients of a headless Service connect to the pod themselves. An operator may add the port.
		if podspec.Headless(service) || p.operated() {
			f.Severity = Note
			f.Message = fmt.Sprintf("Service %q has the targetPort %q, which no container declares; that port gets no endpoints", service.Name, name)
		}
	}
}

func (p *pod) checkReadiness(first *container, services []*corev1.Service) {
	i := slices.IndexFunc(p.running, func(c *container) bool { return c.ReadinessProbe != nil })
	if i >= 0 {
		p.checkOrderedReady(p.running[i].probes[health.Readiness])
		return
	}
	const hint = "add a readinessProbe"
	if len(services) > 0 {
		p.report(noReadiness, first.at, fmt.Sprintf("no container has a readiness probe, so Service %q sends traffic to the pod while it cannot serve", services[0].Name), hint)
	} else if len(first.Ports) > 0 {
		p.report(noReadiness, first.at, "the pod declares a port and has no readiness probe, so it counts as Ready while it cannot serve", hint)
	}
}

func (p *pod) checkOrderedReady(readiness *handler) {
	if replicas := p.Controller.Replicas; p.Kind == "StatefulSet" && !p.Controller.Parallel && replicas != nil && *replicas > 1 {
		readiness.report(orderedReady, readiness.at,
			fmt.Sprintf("must pass before the StatefulSet starts the next of its %d pods; if it waits for a quorum, they never all start", *replicas),
			"if readiness needs the other pods, set podManagementPolicy: Parallel, and publishNotReadyAddresses on the headless Service")
	}
}

func (p *pod) checkProbedPorts(services []*corev1.Service) {
	var first *handler
	probed := map[int]bool{}
	for _, c := range p.running {
		for _, h := range c.orderedProbes() {
			port := h.Port(c.Container)
			if port == 0 { // an exec probe may check any port
				return
			}
			first, probed[port] = cmp.Or(first, h), true
		}
	}
	for _, service := range services {
		targets := p.targetPorts(service)
		if len(targets) > 0 && !slices.ContainsFunc(targets, func(port int) bool { return probed[port] }) {
			p.report(unprobedServicePort, first.at,
				fmt.Sprintf("no probe checks port %d, where Service %q sends traffic; the pod stays Ready if only that port stops answering", targets[0], service.Name),
				"if the app can serve a health path on that port, point readiness at it").subject = service.Name
		}
	}
}

func (p *pod) targetPorts(service *corev1.Service) (numbers []int) {
	for _, port := range podspec.TCPPorts(service) {
		if number := podspec.TargetPort(p.spec, port); number != 0 {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func (p *pod) checkPreStop(first *container, services []*corev1.Service) {
	i := slices.IndexFunc(services, func(s *corev1.Service) bool { return !podspec.Headless(s) })
	if i < 0 || p.Kind == "Pod" && p.Owner == nil || slices.ContainsFunc(p.running, func(c *container) bool { return c.Lifecycle != nil && c.Lifecycle.PreStop != nil }) {
		return
	}
	action := "sleep: {seconds: 5}"
	if !p.version.Enables(kubeversion.SleepHooks) {
		action = `exec: {command: [sleep, "5"]}`
	}
	p.report(noPreStop, first.at,
		fmt.Sprintf("no container has a preStop hook, so the app gets its stop signal while Service %q still sends it requests", services[i].Name),
		"unless the app keeps serving for a few seconds after the signal, add lifecycle: {preStop: {"+action+"}}; sonde test shows whether requests are lost")
}
