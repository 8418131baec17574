package pods

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/history"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/manifest"
)

// A container is a container's spec, and where it runs. It does not change.
type container struct {
	pod     *corev1.PodSpec
	spec    *corev1.Container
	sandbox node.Sandbox
	place   diagnose.Place
	machine *diagnose.Machine
	// checks are copies of the pod's probes. They tell diagnosis where those connect.
	checks health.Checks
}

func (d *Diagnoser) container(name string) container {
	pod := &d.history.Spec.Pod.Spec
	c := container{pod: pod, spec: podspec.Container(pod, name), sandbox: d.sandbox, place: diagnose.OnHost, machine: d.machine}
	switch {
	case d.history.Attached:
		c.place = diagnose.Elsewhere
	case d.sandbox.Traits().Image:
		c.place = diagnose.InImage
	}
	c.checks = manifest.Checks(c.spec, manifest.Target{IP: d.sandbox.IP(), HostNetwork: pod.HostNetwork, Dial: d.sandbox.Dial})
	return c
}

func (c *container) handler(kind health.Kind) podspec.Handler {
	return podspec.Handler{ProbeHandler: manifest.ProbeOf(c.spec, kind).ProbeHandler}
}

// dialsPod reports whether the handler goes to the pod, and not to another host.
func (c *container) dialsPod(h podspec.Handler) bool {
	return h.Host() == "" || (c.pod.HostNetwork && manifest.IsLoopback(h.Host()))
}

func (c *container) newCase(a *health.Attempt) diagnose.Case {
	check := c.checks.Get(a.Kind)
	attempt := diagnose.Case{Prober: check.Prober, Result: a.Result, Timeout: check.Timeout, Kind: a.Kind, Place: c.place}
	switch {
	case !c.dialsPod(c.handler(a.Kind)):
		attempt.Place = diagnose.Elsewhere
	case c.place == diagnose.Elsewhere:
		attempt.Listeners = c.machine.Listeners
	default:
		port := diagnose.Port(check.Prober)
		attempt.Listeners = func(ctx context.Context, _ netip.Addr) ([]netip.AddrPort, error) { return c.listeners(ctx, port) }
	}
	return attempt
}

// listeners returns the pod's listening addresses. It leaves out the ports of the
// pod's other containers, except the probed port.
func (c *container) listeners(ctx context.Context, probed int) ([]netip.AddrPort, error) {
	var siblings []int
	for _, other := range podspec.Containers(c.pod) {
		if other != c.spec {
			siblings = append(siblings, slices.Concat(c.probedPorts(other), podspec.DeclaredPorts(other))...)
		}
	}
	all, err := c.sandbox.Listeners(ctx)
	return slices.DeleteFunc(slices.Clone(all), func(l netip.AddrPort) bool {
		port := int(l.Port())
		return port != probed && slices.Contains(siblings, port)
	}), err
}

func (c *container) probedPorts(of *corev1.Container) (ports []int) {
	for _, h := range podspec.Handlers(of) {
		if port := h.Port(of); port != 0 && c.dialsPod(h) {
			ports = append(ports, port)
		}
	}
	return ports
}

// openPorts returns a port for each probe that the latest instance has answered.
// That of an exec probe is 0.
func (c *container) openPorts(past *history.Container) (ports []int) {
	for _, kind := range health.Kinds() {
		if past.Probes[kind].Answered {
			ports = append(ports, c.handler(kind).Port(c.spec))
		}
	}
	return ports
}

func (c *container) portNames() (names []string) {
	for _, port := range c.spec.Ports {
		if port.Name != "" {
			names = append(names, port.Name)
		}
	}
	return names
}

// running reports whether the instance still runs. Its Exited event may come later.
func (c *container) running(ctx context.Context) bool {
	if c.place == diagnose.InImage {
		// Listing an image's processes costs more, so try this first.
		if listeners, _ := c.listeners(ctx, 0); len(listeners) > 0 {
			return true
		}
	}
	processes, err := c.sandbox.Processes(ctx, c.spec.Name)
	return len(processes) > 0 || errors.Is(err, errors.ErrUnsupported)
}

// explainFromSpec finds the causes of a failed attempt that only the pod spec shows.
func (c *container) explainFromSpec(a *health.Attempt) diagnose.Finding {
	var notNumber *strconv.NumError
	switch h := c.handler(a.Kind); {
	case a.Result.Outcome.Passed():
	case h.Exec != nil && c.probablyOutOfMemory(a.Result.Code):
		return c.probeOutOfMemory(a.Kind)
	case h.Exec == nil && h.Port(c.spec) == 0 && errors.As(a.Result.Err, &notNumber):
		cause := fmt.Sprintf("the container has no port named %q", notNumber.Num)
		hint := cause + "; " + quirk.UnknownPortFix(c.portNames()) + "; " + quirk.Discarded(a.Kind)
		return diagnose.Finding{Cause: cause, Hint: hint, Class: diagnose.Permanent}
	case !c.pod.HostNetwork && manifest.IsLoopback(h.Host()):
		return diagnose.Finding{
			Cause: fmt.Sprintf("host %s is the node, and not the pod", h.Host()),
			Hint: fmt.Sprintf("the kubelet dials from the node, so without hostNetwork host %s is the node's own loopback; "+
				"remove host, since the default is the pod's IP, and make the app listen on 0.0.0.0", h.Host()),
			Class: diagnose.Permanent,
		}
	}
	return diagnose.Finding{}
}
