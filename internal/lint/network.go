package lint

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// An endpoint is where a network handler connects.
type endpoint struct {
	at   manifest.Path // of the handler
	host string
	port intstr.IntOrString
}

func (s *subject) endpoint() (endpoint, bool) {
	switch {
	case s.Exec != nil:
	case s.HTTPGet != nil:
		return endpoint{s.at.Key("httpGet"), s.HTTPGet.Host, s.HTTPGet.Port}, true
	case s.TCPSocket != nil:
		return endpoint{s.at.Key("tcpSocket"), s.TCPSocket.Host, s.TCPSocket.Port}, true
	case s.GRPC != nil:
		return endpoint{at: s.at.Key("grpc"), port: intstr.FromInt32(s.GRPC.Port)}, true
	}
	return endpoint{}, false
}

func (s *subject) checkHandler() {
	p := s.container.pod
	if s.Exec != nil && !p.rejected(s.at.Key("exec")) {
		s.checkExec()
	}
	e, ok := s.endpoint()
	if !ok {
		return
	}
	s.checkDroppedFields()
	if !p.rejected(e.at.Key("port")) {
		s.checkPort(e)
		s.checkMesh(e)
	}
	if e.host != "" {
		s.checkHost(e)
	}
	if s.HTTPGet != nil {
		s.checkPath(e.at.Key("path"))
		s.checkHeaders(e.at.Key("httpHeaders"))
	}
	if s.TCPSocket != nil && s.kind == health.Liveness {
		s.flag(tcpLiveness, e.at, "passes while the process is frozen, because the kernel accepts connections for it",
			"if the app can answer a request, probe that with httpGet, grpc or exec")
	}
}

func (s *subject) checkPort(e endpoint) {
	c, at := s.container, e.at.Key("port")
	number, err := manifest.ResolvePort(c.Container, e.port)
	if err != nil {
		s.flag(unknownPort, at, fmt.Sprintf("names port %q, which container %q does not declare; every attempt is discarded, so %s",
			e.port.StrVal, c.Name, s.whenItErrs()), c.portsHint(e.port.StrVal))
		return
	}
	declares := func(protocol corev1.Protocol) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool {
			return int(p.ContainerPort) == number && (protocol == "" || p.Protocol == protocol)
		})
	}
	switch owner := c.pod.portOwners[number]; {
	case e.port.Type == intstr.String && (declares(corev1.ProtocolUDP) || declares(corev1.ProtocolSCTP)) && !declares(corev1.ProtocolTCP):
		s.flag(nonTCPPort, at, fmt.Sprintf("connects over TCP to port %q, which is not a TCP port; unless the app listens on both, %s", e.port.StrVal, s.whenItFails()),
			"probe a TCP port, or use an exec probe that speaks the port's protocol")
	case declares("") || e.host != "" || c.pod.Knative() || c.pod.rejected(c.at.Key("ports")):
	case owner != "":
		s.flag(siblingPort, at, fmt.Sprintf("uses port %d of container %q; if that one dies, %s", number, owner, s.whenItFails()),
			fmt.Sprintf("if that is meant, give %q a liveness probe that acts sooner than this probe", owner))
	default:
		s.flag(undeclaredPort, at, fmt.Sprintf("uses port %d, which is not in the container's ports; that works if the app listens there", number),
			"check the number; there is no need to declare it")
	}
}

func (c *container) portsHint(wanted string) string {
	var names []string
	for _, port := range c.Ports {
		if port.Name != "" {
			names = append(names, port.Name)
		}
	}
	hint := "it names no ports: use the number, or name a port under ports"
	if names != nil {
		hint = "it declares " + text.QuotedList(names) + ": use one of its names, or the number"
	}
	for _, other := range c.pod.containers {
		if number, err := manifest.ResolvePort(other.Container, intstr.FromString(wanted)); err == nil {
			return fmt.Sprintf("that name is container %q's, and names are not shared: write %d", other.Name, number)
		}
	}
	if c.Image == "" {
		hint += "; " + patchHint
	}
	return hint
}

func (s *subject) checkHost(e endpoint) {
	at, spec := e.at.Key("host"), s.container.pod.spec
	_, notIP := netip.ParseAddr(e.host)
	switch {
	case hasVariable(e.host):
		s.flag(literalVariable, at, "has a variable in its host, where the kubelet expands none; the name cannot resolve", "remove host: the default is the pod's IP")
	case notIP != nil && strings.ContainsAny(e.host, ":/[ "):
		s.flag(unsendableRequest, at, fmt.Sprintf("can never connect: its host %q is neither a name nor a bare IP address", redact.Tail(e.host)),
			"remove host, since the default is the pod's IP; scheme, port and path have their own fields")
	case !manifest.IsLoopback(e.host):
		hint := "remove host: the default is the pod's IP"
		if s.HTTPGet != nil {
			hint = fmt.Sprintf("for the Host header, remove host and write httpHeaders: [{name: Host, value: %s}]", e.host)
		}
		s.flag(foreignHost, at, fmt.Sprintf("connects from the node to %q and not to this pod, so another machine's health decides this container's fate", e.host), hint)
	case !spec.HostNetwork && !s.container.publishes(e.port):
		s.flag(nodeLoopback, at, fmt.Sprintf("connects to %s on the node, since the pod has no hostNetwork; unless the node itself listens there, %s", e.host, s.whenItFails()),
			"remove host, and make the app listen on 0.0.0.0")
	}
}

// publishes reports whether the node forwards that port to the container.
func (c *container) publishes(port intstr.IntOrString) bool {
	number, err := manifest.ResolvePort(c.Container, port)
	return err == nil && slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return int(p.HostPort) == number })
}

func hasVariable(s string) bool { return strings.Contains(s, "$(") || strings.Contains(s, "${") }

func (s *subject) checkPath(at manifest.Path) {
	path := s.HTTPGet.Path
	target := (&probe.HTTP{Host: "pod", Port: 80, Path: path}).URL()
	request, err := http.NewRequest(http.MethodGet, target.String(), nil)
	if err != nil || request.URL.Host == "" {
		s.flag(unsendableRequest, at, fmt.Sprintf("has a path that the kubelet reads as a URL with no host; it is never sent, so %s", s.whenItFails()),
			"write the path alone, starting with /")
		return
	}
	misread := func(why, hint string) {
		s.flag(misreadPath, at, fmt.Sprintf("requests %q: %s", redact.Tail(request.URL.RequestURI()), why), hint)
	}
	switch written, err := url.Parse(path); {
	case hasVariable(path):
		s.flag(literalVariable, at, "has a variable in its path, where the kubelet expands none; it is sent as written", "write the value out, or fill it in when rendering")
	case err != nil:
		misread("the path is not a valid URL, so the kubelet escapes all of it", "write % as %25, and remove control characters")
	case written.Scheme != "":
		misread("the kubelet drops the scheme, host and port of a URL in path, and asks the pod", "write the path alone, and use the scheme and port fields")
	case written.Host != "" || written.User != nil:
		misread("the kubelet takes what follows // for a host, and drops it", "start the path with one slash")
	case written.Fragment != "":
		misread("the kubelet drops what follows #", "write # as %23, or put a space before a comment")
	case strings.Contains(written.RawQuery, " "):
		misread("the space in the query goes out raw, which servers answer with 400", "write it as %20")
	case strings.TrimSpace(path) != path:
		misread("the space around the path is part of it", "remove the space")
	case !strings.HasPrefix(path, "/"):
		s.flag(relativePath, at, "has a path with no leading slash; the kubelet adds one, but some meshes have not", "start the path with /")
	}
}

func (s *subject) checkHeaders(at manifest.Path) {
	for i, header := range s.HTTPGet.HTTPHeaders {
		at, name := at.Index(i).Key("value"), header.Name
		if !httpguts.ValidHeaderFieldName(name) {
			continue // rejected already, and it may hold the value
		}
		if !httpguts.ValidHeaderFieldValue(header.Value) {
			s.flag(unsendableRequest, at, fmt.Sprintf("has a line break or control character in its %s header; it is never sent, so %s", name, s.whenItFails()),
				"write the value on one line; a block that starts with | or > ends in a line break, and one with |- does not")
		} else if hasVariable(header.Value) {
			s.flag(literalVariable, at, fmt.Sprintf("has a variable in its %s header, where the kubelet expands none; it is sent as written", name),
				"exempt the health endpoint from that header, or use an exec probe with a shell")
		}
	}
}

func (s *subject) checkDroppedFields() {
	const hint = "sonde inject rewrites it to work on any cluster; or probe a port that speaks "
	const dropped = "which clusters drop or refuse unless they have the alpha gate "
	if get := s.HTTPGet; get != nil && get.Protocol != nil && *get.Protocol == corev1.HTTPProtocolHTTP2 {
		s.flag(droppedField, s.at.Key("httpGet", "protocol"), "asks for h2c, "+dropped+"H2CContainerProbe; once dropped, it speaks HTTP/1.1", hint+"HTTP/1.1")
	}
	if g := s.GRPC; g != nil && g.Mode != nil && *g.Mode == corev1.GRPCProbeModeTLS {
		s.flag(droppedField, s.at.Key("grpc", "mode"), "asks for TLS, "+dropped+"GRPCContainerProbeTLS; once dropped, it speaks plain text and fails", hint+"plain-text gRPC")
	}
}
