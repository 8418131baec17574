package manifest

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/probe"
)

// A Target says how to reach a running container.
type Target struct {
	// IP is the pod's address.
	IP string
	// HostNetwork is true if the pod shares the node's network.
	HostNetwork bool
	Dial        probe.DialFunc
	Exec        probe.ExecFunc
}

// ProbeOf returns the container's probe of that kind, or nil.
func ProbeOf(c *corev1.Container, kind health.Kind) *corev1.Probe {
	return [...]*corev1.Probe{health.Startup: c.StartupProbe, health.Liveness: c.LivenessProbe, health.Readiness: c.ReadinessProbe}[kind]
}

// Checks returns the container's probes for the target t, with their defaults.
func Checks(c *corev1.Container, t Target) health.Checks {
	check := func(p *corev1.Probe) *health.Check {
		if p == nil {
			return nil
		}
		return new(health.Check{
			Prober:           Prober(c, p.ProbeHandler, t),
			InitialDelay:     seconds(p.InitialDelaySeconds),
			Period:           seconds(p.PeriodSeconds),
			Timeout:          seconds(p.TimeoutSeconds),
			SuccessThreshold: int(p.SuccessThreshold),
			FailureThreshold: int(p.FailureThreshold),
		}.WithDefaults())
	}
	return health.Checks{Startup: check(c.StartupProbe), Liveness: check(c.LivenessProbe), Readiness: check(c.ReadinessProbe)}
}

// Prober returns the prober for one of the container's handlers: a [*probe.HTTP],
// [*probe.TCP], [*probe.GRPC] or [*probe.Exec]. For a handler that the kubelet
// cannot run, such as one with an unknown port name, every attempt is an error.
// Knative's readiness probe goes to the pod's own 127.0.0.1 if t has a Dial.
func Prober(c *corev1.Container, h corev1.ProbeHandler, t Target) probe.Prober {
	if t.Dial != nil && probedByQueueProxy(c, h) {
		t.IP = "127.0.0.1"
	}
	switch {
	case h.Exec != nil:
		return &probe.Exec{Command: probeCommand(c, h.Exec.Command), Start: t.Exec}
	case h.HTTPGet != nil:
		return httpProber(c, h.HTTPGet, t)
	case h.TCPSocket != nil:
		port, err := ResolvePort(c, h.TCPSocket.Port)
		if err != nil {
			return alwaysErrors(err)
		}
		host, dial := t.hostAndDialer(h.TCPSocket.Host)
		return &probe.TCP{Host: host, Port: port, Dial: dial}
	case h.GRPC != nil:
		p := &probe.GRPC{Host: t.IP, Port: int(h.GRPC.Port), Dial: t.Dial}
		if h.GRPC.Service != nil {
			p.Service = *h.GRPC.Service
		}
		p.UseTLS = h.GRPC.Mode != nil && *h.GRPC.Mode == corev1.GRPCProbeModeTLS
		return p
	}
	return alwaysErrors(errors.New("missing probe handler"))
}

func httpProber(c *corev1.Container, get *corev1.HTTPGetAction, t Target) probe.Prober {
	port, err := ResolvePort(c, get.Port)
	if err != nil {
		return alwaysErrors(err)
	}
	p := &probe.HTTP{Port: port, Path: get.Path, Header: http.Header{}}
	p.Host, p.Dial = t.hostAndDialer(get.Host)
	for _, header := range get.HTTPHeaders {
		p.Header.Add(header.Name, header.Value)
	}
	switch {
	case strings.EqualFold(string(get.Scheme), string(corev1.URISchemeHTTPS)):
		p.Scheme = probe.HTTPS
	case get.Protocol != nil && *get.Protocol == corev1.HTTPProtocolHTTP2:
		p.Scheme = probe.H2C
	}
	return p
}

func alwaysErrors(err error) probe.Prober {
	return probe.Func(func(context.Context, time.Duration) probe.Result {
		return probe.Result{Outcome: probe.Error, Message: err.Error(), Err: err}
	})
}

// hostAndDialer applies a handler's host. The kubelet dials from the node, so
// loopback means the node. The pod listens there only if it has hostNetwork.
func (t Target) hostAndDialer(host string) (string, probe.DialFunc) {
	switch {
	case host == "":
		return t.IP, t.Dial
	case IsLoopback(host) && !t.HostNetwork:
		return host, refuse
	}
	return host, t.Dial
}

func refuse(_ context.Context, network, address string) (net.Conn, error) {
	err := &net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	if addr, parseErr := netip.ParseAddrPort(strings.Replace(strings.ToLower(address), "localhost", "127.0.0.1", 1)); parseErr == nil {
		err.Addr = net.TCPAddrFromAddrPort(addr)
	}
	return nil, err
}

// IsLoopback reports whether a handler's host names the machine that dials it.
func IsLoopback(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.IsLoopback() || addr.IsUnspecified()
	}
	return strings.EqualFold(host, "localhost")
}

// ResolvePort returns the number of a handler's port. As in the kubelet's
// ResolveContainerPort, a name is looked up only in this container's ports. An
// unknown name is then parsed as a number, so the error is strconv's.
func ResolvePort(c *corev1.Container, port intstr.IntOrString) (int, error) {
	if port.Type == intstr.Int {
		return int(port.IntVal), nil
	}
	for _, declared := range c.Ports {
		if declared.Name == port.StrVal {
			return int(declared.ContainerPort), nil
		}
	}
	return strconv.Atoi(port.StrVal)
}

// probeCommand expands $(NAME) from literal values alone, and those are not
// expanded first. So a variable with valueFrom becomes empty, and one from
// envFrom stays as written, as in the kubelet's ExpandContainerCommandOnlyStatic.
func probeCommand(c *corev1.Container, command []string) []string {
	literal := make(map[string]string, len(c.Env))
	for _, variable := range c.Env {
		literal[variable.Name] = variable.Value
	}
	// References can multiply a long value. No system starts a command of this size.
	room := maxPodText
	expanded := make([]string, len(command))
	for i, arg := range command {
		expanded[i] = Expand(arg, func(name string) (string, bool) {
			value, ok := literal[name]
			room -= len(value)
			return value, ok && room >= 0
		})
	}
	return expanded
}

// seconds returns at most a century, because a grace period can be any 64-bit number.
func seconds[N int32 | int64](n N) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60
	return time.Duration(min(int64(n), century)) * time.Second
}
