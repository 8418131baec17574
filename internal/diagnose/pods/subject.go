package pods

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// A subject is a container and its surroundings. It does not change.
type subject struct {
	pod       *corev1.PodSpec
	container *corev1.Container
	box       node.Sandbox
	place     diagnose.Place
	machine   *diagnose.Machine
	// checks are like the pod's own, and tell diagnosis where those go.
	checks health.Checks
}

func (d *Doctor) subject(key chartKey, box node.Sandbox) subject {
	place := diagnose.OnHost
	switch {
	case d.attached:
		place = diagnose.Elsewhere
	case box.Traits().Image:
		place = diagnose.InImage
	}
	return newSubject(key.spec, key.container, box, place, &d.machine)
}

func newSubject(spec *podspec.Spec, name string, box node.Sandbox, place diagnose.Place, machine *diagnose.Machine) subject {
	s := subject{pod: &spec.Pod.Spec, container: podspec.Container(&spec.Pod.Spec, name), box: box, place: place, machine: machine}
	s.checks = manifest.Checks(s.container, manifest.Target{IP: box.IP(), HostNetwork: s.pod.HostNetwork, Dial: box.Dial})
	return s
}

func (s *subject) handler(kind health.Kind) podspec.Handler {
	return podspec.Handler{ProbeHandler: manifest.ProbeOf(s.container, kind).ProbeHandler}
}

// dialsPod reports whether the handler goes to the pod, and not to another host.
func (s *subject) dialsPod(h podspec.Handler) bool {
	return h.Host() == "" || (s.pod.HostNetwork && manifest.IsLoopback(h.Host()))
}

func (s *subject) caseOf(a *health.Attempt, strays []string) diagnose.Case {
	check := s.checks.Get(a.Kind)
	c := diagnose.Case{Prober: check.Prober, Result: a.Result, Timeout: check.Timeout, Kind: a.Kind, Place: s.place, Strays: strays}
	switch {
	case !s.dialsPod(s.handler(a.Kind)):
		c.Place = diagnose.Elsewhere
	case s.place == diagnose.Elsewhere:
		c.Listeners = s.machine.Listeners
	default:
		port := diagnose.Port(check.Prober)
		c.Listeners = func(ctx context.Context, _ netip.Addr) ([]netip.AddrPort, error) { return s.listeners(ctx, port) }
	}
	return c
}

// listeners leaves out those on other ports that are known not to be this container's.
func (s *subject) listeners(ctx context.Context, probed int) ([]netip.AddrPort, error) {
	var siblings []int
	for _, c := range podspec.Containers(s.pod) {
		if c != s.container {
			siblings = append(siblings, slices.Concat(s.probedPorts(c), declaredPorts(c))...)
		}
	}
	all, err := s.box.Listeners(ctx)
	return slices.DeleteFunc(slices.Clone(all), func(l netip.AddrPort) bool {
		port := int(l.Port())
		return port != probed && slices.Contains(siblings, port)
	}), err
}

func (s *subject) probedPorts(c *corev1.Container) (ports []int) {
	for _, h := range podspec.Handlers(c) {
		if port := h.Port(c); port != 0 && s.dialsPod(h) {
			ports = append(ports, port)
		}
	}
	return ports
}

func declaredPorts(c *corev1.Container) (ports []int) {
	for _, declared := range c.Ports {
		if cmp.Or(declared.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
			ports = append(ports, int(declared.ContainerPort))
		}
	}
	return ports
}

// alive reports whether the instance still runs. Its Exited event comes later.
func (s *subject) alive(ctx context.Context) bool {
	if s.place == diagnose.InImage {
		// Listing an image's processes starts a helper container, so try this first.
		if listeners, _ := s.listeners(ctx, 0); len(listeners) > 0 {
			return true
		}
	}
	processes, err := s.box.Processes(ctx, s.container.Name)
	return len(processes) > 0 || errors.Is(err, errors.ErrUnsupported)
}

// explainManifest finds the faults that lie in the manifest, whatever the app does.
func (s *subject) explainManifest(a *health.Attempt) diagnose.Finding {
	var notNumber *strconv.NumError
	switch h := s.handler(a.Kind); {
	case h.Exec == nil && h.Port(s.container) == 0 && errors.As(a.Result.Err, &notNumber):
		return s.unknownPort(notNumber.Num, a.Kind)
	case !s.pod.HostNetwork && manifest.IsLoopback(h.Host()):
		return diagnose.Finding{
			Cause: fmt.Sprintf("host %s is the node, and not the pod", h.Host()),
			Hint: fmt.Sprintf("the kubelet dials from the node, so without hostNetwork host %s is the node's own loopback; "+
				"remove host, since the default is the pod's IP, and make the app listen on 0.0.0.0", h.Host()),
			Class: diagnose.Permanent,
		}
	}
	return diagnose.Finding{}
}

// explainKill names the likely cause of a SIGKILL that Sonde did not send. Podman,
// and now and then Docker on cgroup v1, fail to mark a kill for memory.
func (s *subject) explainKill(exit *pod.Exit) diagnose.Finding {
	const killed = 128 + 9
	limit := s.container.Resources.Limits.Memory()
	if limit.IsZero() && s.pod.Resources != nil {
		limit = s.pod.Resources.Limits.Memory()
	}
	if exit.Code != killed || s.place != diagnose.InImage || limit.IsZero() {
		return diagnose.Finding{}
	}
	return diagnose.Finding{
		Cause: "it probably went past its memory limit",
		Hint: fmt.Sprintf("exit 137 is SIGKILL, which Sonde did not send, so it probably went past its memory limit of %s, "+
			"and the engine did not mark that; raise resources.limits.memory, or make the app use less", limit),
	}
}

func (s *subject) unknownPort(name string, kind health.Kind) diagnose.Finding {
	var names []string
	for _, declared := range s.container.Ports {
		if declared.Name != "" {
			names = append(names, declared.Name)
		}
	}
	fix := "it names no ports, so give the number"
	if len(names) > 0 {
		fix = "it declares " + text.QuotedList(names) + ": use a name from there, or the number"
	}
	cause := fmt.Sprintf("the container has no port named %q", name)
	return diagnose.Finding{Cause: cause, Hint: cause + "; " + fix + "; " + diagnose.Discarded(kind), Class: diagnose.Permanent}
}
