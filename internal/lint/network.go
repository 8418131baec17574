package lint

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// checkNetwork looks at an httpGet, tcpSocket or grpc probe.
func (h *handler) checkNetwork() {
	action := h.Action()
	if action == "" || action == "exec" {
		return
	}
	at := h.at.Key(action)
	if !h.container.pod.rejected(at.Key("port")) {
		h.checkPort(at.Key("port"))
		h.checkMesh(at)
	}
	if h.Host() != "" && h.checkHostAllowed() {
		h.checkHost(at.Key("host"))
	}
	if h.HTTPGet != nil {
		h.checkPath(at.Key("path"))
		h.checkHeaders(at.Key("httpHeaders"))
	}
	if h.TCPSocket != nil && h.kind == health.Liveness {
		h.report(tcpLiveness, at, "passes while the process is frozen, because the kernel accepts connections for it",
			"if the app can answer a request, probe that with httpGet, grpc or exec")
	}
}

func (h *handler) checkPort(at manifest.Path) {
	c, name, number := h.container, h.UnknownPortName(h.container.Container), h.Port(h.container.Container)
	if name != "" {
		f := h.report(unknownPort, at, fmt.Sprintf("names port %q, which container %q does not declare; every attempt is discarded, so %s",
			name, c.Name, h.effectOfErrors()), c.portsHint(name))
		if c.pod.operated() {
			f.Severity, f.Hint = Warning, f.Hint+", unless the operator adds that port"
		} else if c.pod.Kind == "Job" || c.pod.Kind == "CronJob" { // it runs to its end all the same
			f.Severity = Warning
		}
		return
	}
	h.checkPortProtocol(number)
	h.checkLoopbackBind(number)
	declares := func(protocol corev1.Protocol) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool {
			return int(p.ContainerPort) == number && (protocol == "" || p.Protocol == protocol)
		})
	}
	switch owner := c.pod.portOwners[number]; {
	case h.WrittenPort().Type == intstr.String && (declares(corev1.ProtocolUDP) || declares(corev1.ProtocolSCTP)) && !declares(corev1.ProtocolTCP):
		h.report(nonTCPPort, at, fmt.Sprintf("connects over TCP to port %q, which is not a TCP port; unless the app listens on both, %s", h.WrittenPort().StrVal, h.effectOfFailures()),
			"probe a TCP port, or use an exec probe that speaks the port's protocol")
	case declares("") || h.Host() != "" || c.pod.Knative() || c.pod.rejected(c.at.Key("ports")):
	case owner != "":
		h.report(siblingPort, at, fmt.Sprintf("uses port %d of container %q; if that container dies, %s", number, owner, h.effectOfFailures()),
			fmt.Sprintf("if that is intended, give %q a liveness probe that acts sooner than this probe", owner))
	default:
		h.report(undeclaredPort, at, fmt.Sprintf("uses port %d, which is not in the container's ports; that works if the app listens there", number),
			"check the number; there is no need to declare it")
	}
}

func (c *container) portsHint(wanted string) string {
	if c.pod.Knative() {
		return "write the port's number: Knative renames the port, and does not rewrite this probe"
	}
	var names []string
	for _, port := range c.Ports {
		if port.Name != "" {
			names = append(names, port.Name)
		}
	}
	for _, other := range c.pod.running {
		if number, err := manifest.ResolvePort(other.Container, intstr.FromString(wanted)); err == nil {
			return fmt.Sprintf("container %q declares that name, and containers do not share port names: write %d", other.Name, number)
		}
	}
	return quirk.UnknownPortFix(names)
}

func (h *handler) checkHost(at manifest.Path) {
	host := h.Host()
	_, notIP := netip.ParseAddr(host)
	switch {
	case hasVariable(host):
		h.report(literalVariable, at, "has a variable in its host, where the kubelet expands none; the name cannot resolve", "remove host: the default is the pod's IP")
	case notIP != nil && strings.ContainsAny(host, ":/[ "):
		h.report(unsendableRequest, at, fmt.Sprintf("can never connect: its host %q is neither a name nor a bare IP address", redact.Tail(host)),
			"remove host, since the default is the pod's IP; scheme, port and path have their own fields")
	case !manifest.IsLoopback(host):
		hint := "remove host: the default is the pod's IP"
		if h.HTTPGet != nil {
			hint = fmt.Sprintf("for the Host header, remove host and write httpHeaders: [{name: Host, value: %s}]", host)
		}
		h.report(foreignHost, at, fmt.Sprintf("connects from the node to %q and not to this pod, so it checks another machine's health", host), hint)
	case !h.container.pod.spec.HostNetwork && !h.usesHostPort():
		h.report(nodeLoopback, at, fmt.Sprintf("connects to %s on the node, since the pod has no hostNetwork; unless the node itself listens there, %s", host, h.effectOfFailures()),
			"remove host, and make the app listen on 0.0.0.0")
	}
}

// usesHostPort reports whether the node forwards the handler's port to the container.
func (h *handler) usesHostPort() bool {
	number := h.Port(h.container.Container)
	return number != 0 && slices.ContainsFunc(h.container.Ports, func(p corev1.ContainerPort) bool { return int(p.HostPort) == number })
}

func hasVariable(s string) bool { return strings.Contains(s, "$(") || strings.Contains(s, "${") }

func (h *handler) checkPath(at manifest.Path) {
	path := h.HTTPGet.Path
	target := (&probe.HTTP{Host: "pod", Port: 80, Path: path}).URL()
	request, err := http.NewRequest(http.MethodGet, target.String(), nil)
	if err != nil || request.URL.Host == "" {
		h.report(unsendableRequest, at, fmt.Sprintf("has a path that the kubelet reads as a URL with no host; it is never sent, so %s", h.effectOfFailures()),
			"write the path alone, starting with /")
		return
	}
	switch mistake, found := quirk.Path(path); {
	case hasVariable(path):
		h.report(literalVariable, at, "has a variable in its path, where the kubelet expands none; it is sent as written", "write the value itself, or fill it in when rendering")
	case found:
		f := h.report(misreadPath, at, fmt.Sprintf("requests %q: %s", redact.Tail(request.URL.RequestURI()), mistake.Why), mistake.Fix)
		// A browser does not send a fragment either, so the request is likely the intended one.
		if rest, _, _ := strings.Cut(path, "#"); target.Fragment != "" && !isMisread(rest) {
			f.Severity, f.fix = Note, h.fixPath(at, cmp.Or(rest, "/"))
		}
	case !strings.HasPrefix(path, "/"):
		h.report(relativePath, at, "has a path with no leading slash; the kubelet adds one, but some meshes do not", "start the path with /").fix = h.fixPath(at, "/"+path)
	}
}

func isMisread(path string) bool {
	_, found := quirk.Path(path)
	return found
}

// fixPath returns a fix that leaves the request as it is. A path that is stored
// in the relay's configuration has none.
func (h *handler) fixPath(at manifest.Path, path string) *fix {
	if h.relayed() {
		return nil
	}
	return replaceText(h.container.pod.Locate(at), func(old string) any {
		if old != h.HTTPGet.Path { // a Template's parameter
			return nil
		}
		return path
	})
}

func (h *handler) checkHeaders(at manifest.Path) {
	for i, header := range h.HTTPGet.HTTPHeaders {
		at, name := at.Index(i).Key("value"), header.Name
		if !httpguts.ValidHeaderFieldName(name) {
			continue // the API server rejects it, and the name may hold a secret value
		}
		if !httpguts.ValidHeaderFieldValue(header.Value) {
			h.report(unsendableRequest, at, fmt.Sprintf("has a line break or control character in its %s header; it is never sent, so %s", name, h.effectOfFailures()),
				"write the value on one line; a block that starts with | or > ends in a line break, and one with |- does not")
		} else if hasVariable(header.Value) {
			h.report(literalVariable, at, fmt.Sprintf("has a variable in its %s header, where the kubelet expands none; it is sent as written", name),
				"exempt the health endpoint from that header, or use an exec probe with a shell")
		}
	}
}
