package inject

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/relay"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/manifest"
)

// A site is one probe or hook.
type site struct {
	path      manifest.Path
	route     string
	container *corev1.Container
	hook      bool
	timeout   int32

	// written is the handler in the text now, without defaults. original is the
	// one that it stands for, and differs if routed.
	written, original corev1.ProbeHandler
	routed            bool
}

func (s *site) name() string { return s.path[len(s.path)-1].Key }

// sites returns the probes and hooks of every container but the relay, in the order of the text.
func (p *pod) sites(old *sidecar) (sites []*site) {
	add := func(s *site) {
		if json.Unmarshal(p.get(s.path), &s.written) == nil && handlerKey(s.written) != "" {
			s.original = s.written
			sites = append(sites, s)
		}
	}
	p.eachContainer(func(at manifest.Path, c *corev1.Container) {
		if old != nil && c.Name == containerName {
			return
		}
		for _, kind := range health.Kinds() {
			if probe := manifest.ProbeOf(c, kind); probe != nil {
				add(&site{path: at.Key(kind.String() + "Probe"), route: relay.ProbeRoute(c.Name, kind), container: c, timeout: probe.TimeoutSeconds})
			}
		}
		for _, hook := range []string{"postStart", "preStop"} {
			if c.Lifecycle != nil {
				add(&site{path: at.Key("lifecycle", hook), route: relay.HookRoute(c.Name, hook), container: c, hook: true})
			}
		}
	})
	p.inTextOrder(sites)
	for _, s := range sites {
		if old != nil && s.written.HTTPGet != nil {
			p.trace(s, old)
		}
	}
	return sites
}

func (p *pod) eachContainer(visit func(manifest.Path, *corev1.Container)) {
	for i := range p.Pod.Spec.InitContainers {
		visit(initContainers.Index(i), &p.Pod.Spec.InitContainers[i])
	}
	for i := range p.Pod.Spec.Containers {
		visit(manifest.Path{}.Key("containers").Index(i), &p.Pod.Spec.Containers[i])
	}
}

// trace finds the handler that a rewritten one stands for. Whatever has been
// edited since wins over what is stored.
func (p *pod) trace(s *site, old *sidecar) {
	now := s.written.HTTPGet
	route, toRelay := now.Path, now.Port == intstr.FromInt(old.port)
	entry, samePath := old.config[route]
	switch {
	case samePath:
	case !toRelay || route == relay.LivePath || route == relay.ReadyPath:
		return
	default:
		route = s.route
		if entry = old.config[route]; entry.HTTPGet == nil || relay.IsRoute(now.Path) {
			p.refuse(s.path, "write the probe as the app needs it, with the app's own port", "%s goes to the relay, which has no route for its path", s.name())
			return
		}
	}
	port := now.Port
	if name := old.record.PortNames[route]; toRelay && name != "" {
		port = intstr.FromString(name)
	} else if toRelay {
		port = intstr.FromInt(entry.Port())
	}

	s.routed, s.original = true, corev1.ProbeHandler{}
	switch {
	case entry.TCPSocket != nil:
		s.original.TCPSocket = &corev1.TCPSocketAction{Port: port, Host: now.Host}
	case entry.GRPC != nil:
		s.original.GRPC = &corev1.GRPCAction{Port: int32(p.resolve(s, port)), Service: entry.GRPC.Service, Mode: optional[corev1.GRPCProbeMode](entry.GRPC.Mode)}
	default:
		get := *now
		get.Port, get.Protocol = port, cmp.Or(now.Protocol, optional[corev1.HTTPProtocol](entry.HTTPGet.Protocol))
		if samePath {
			get.Path = entry.HTTPGet.Path
		}
		if now.Scheme == corev1.URISchemeHTTPS {
			get.Protocol = now.Protocol
		} else if entry.HTTPGet.Scheme == string(corev1.URISchemeHTTPS) && !isH2C(&get) {
			get.Scheme = corev1.URISchemeHTTPS
		}
		s.original.HTTPGet = &get
	}
}

func optional[T ~string](s string) *T {
	if s == "" {
		return nil
	}
	return new(T(s))
}

func valueOf[T ~string](s *T) string { return string(*cmp.Or(s, new(T))) }

func isH2C(get *corev1.HTTPGetAction) bool {
	return get != nil && valueOf(get.Protocol) == string(corev1.HTTPProtocolHTTP2)
}

// needsRelay reports whether a cluster without the alpha gates would run h differently.
func needsRelay(h corev1.ProbeHandler) bool {
	return isH2C(h.HTTPGet) || (h.GRPC != nil && valueOf(h.GRPC.Mode) == string(corev1.GRPCProbeModeTLS))
}

// handlerKey is empty for a handler that dials nothing.
func handlerKey(h corev1.ProbeHandler) string {
	switch {
	case h.HTTPGet != nil:
		return "httpGet"
	case h.TCPSocket != nil:
		return "tcpSocket"
	case h.GRPC != nil:
		return "grpc"
	}
	return ""
}

func target(h corev1.ProbeHandler) (host string, port intstr.IntOrString) {
	switch {
	case h.HTTPGet != nil:
		return h.HTTPGet.Host, h.HTTPGet.Port
	case h.TCPSocket != nil:
		return h.TCPSocket.Host, h.TCPSocket.Port
	}
	return "", intstr.FromInt32(h.GRPC.Port)
}

func (p *pod) resolve(s *site, port intstr.IntOrString) int {
	number, err := manifest.ResolvePort(s.container, port)
	if err == nil {
		return number
	}
	var names []string
	for _, declared := range s.container.Ports {
		if declared.Name != "" {
			names = append(names, declared.Name)
		}
	}
	hint := "give the port's number, or declare the name in this container's ports"
	if len(names) > 0 {
		hint = "it declares " + text.QuotedList(names)
	}
	p.refuse(s.path.Key(handlerKey(s.written), "port"), hint, "%s: container %q has no port named %q", s.name(), s.container.Name, port.StrVal)
	return 0
}

// entry returns what the relay needs to know of the site.
func (p *pod) entry(s *site) relay.Entry {
	_, written := target(s.original)
	port, entry := int32(p.resolve(s, written)), relay.Entry{TimeoutSeconds: s.timeout}
	switch h := s.original; {
	case h.HTTPGet != nil:
		entry.HTTPGet = &relay.HTTPGet{Path: h.HTTPGet.Path, Port: port, Scheme: string(h.HTTPGet.Scheme), Protocol: valueOf(h.HTTPGet.Protocol)}
		for _, header := range h.HTTPGet.HTTPHeaders {
			entry.HTTPGet.HTTPHeaders = append(entry.HTTPGet.HTTPHeaders, relay.Header(header))
		}
	case h.TCPSocket != nil:
		entry.TCPSocket = &relay.TCPSocket{Port: port}
	default:
		entry.GRPC = &relay.GRPC{Port: port, Service: h.GRPC.Service, Mode: valueOf(h.GRPC.Mode)}
	}
	return entry
}

// viaRelay returns the handler that takes the original's place.
func (s *site) viaRelay(port int) corev1.ProbeHandler {
	get := &corev1.HTTPGetAction{Path: s.route, Port: intstr.FromInt(port)}
	if s.routed { // the API server may have filled the scheme in
		get.Scheme, get.HTTPHeaders = s.written.HTTPGet.Scheme, s.written.HTTPGet.HTTPHeaders
	} else if own := s.original.HTTPGet; own != nil {
		get.Scheme, get.HTTPHeaders = own.Scheme, own.HTTPHeaders
	}
	if get.Scheme != "" {
		get.Scheme = corev1.URISchemeHTTP
	}
	return corev1.ProbeHandler{HTTPGet: get}
}

// write turns the site's text into h, one key at a time, so that comments stay.
// It never changes the headers of an httpGet.
func (p *pod) write(s *site, h corev1.ProbeHandler) {
	from, to := handlerKey(s.written), handlerKey(h)
	if p.spelling(s.path.Key(from)) == "" {
		p.edit(s.path, p.file.WriteOut)
	}
	p.edit(s.path.Key(from), p.file.WriteOut)
	if from != to {
		p.edit(s.path.Key(to), p.file.Delete) // it can be there, as null
		p.edit(s.path.Key(from), func(doc int, path edit.Path) error { return p.file.Rename(doc, path, to) })
	}

	type field struct{ key, value, before string }
	fields := []field{{key: "path", before: "port"}, {key: "scheme"}, {key: "protocol"}, {key: "service"}, {key: "mode"}}
	switch {
	case h.HTTPGet != nil:
		fields[0].value, fields[1].value, fields[2].value = h.HTTPGet.Path, string(h.HTTPGet.Scheme), valueOf(h.HTTPGet.Protocol)
	case h.GRPC != nil:
		fields[3].value, fields[4].value = valueOf(h.GRPC.Service), valueOf(h.GRPC.Mode)
		fields = append(fields, field{key: "host"})
		fallthrough
	default:
		fields = append(fields, field{key: "httpHeaders"})
	}
	_, port := target(h)
	p.set(s.path.Key(to, "port"), port, "")
	for _, f := range fields {
		if f.value == "" {
			p.edit(s.path.Key(to, f.key), p.file.Delete)
		} else {
			p.set(s.path.Key(to, f.key), f.value, f.before)
		}
	}
	s.written = h
}

// aboutProbes reports whether a fault in the input bears on what is to be rewritten.
func aboutProbes(problem *manifest.Error, hooks bool) bool {
	return slices.ContainsFunc(problem.Field, func(step manifest.Step) bool {
		return strings.HasSuffix(step.Key, "Probe") || (hooks && step.Key == "lifecycle")
	})
}
