package inject

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/internal/relay"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/manifest"
)

// A handler is one probe or lifecycle hook.
type handler struct {
	path      manifest.Path
	route     string // its path on the relay
	container *corev1.Container
	probe     *corev1.Probe // nil for a hook

	// written is the action that the manifest has now. If relayed is set, written
	// points at the relay, and original is the action that it stands for.
	// Otherwise the two are equal.
	written, original corev1.ProbeHandler
	relayed           bool
	// beforeIstio is the request that Istio's proxy has stored for this route, or nil.
	beforeIstio *relay.HTTPGet
}

func (h *handler) name() string { return h.path[len(h.path)-1].Key }
func (h *handler) isHook() bool { return h.probe == nil }

// host returns the host that the original action names, or "" for the pod.
func (h *handler) host() string { return podspec.Handler{ProbeHandler: h.original}.Host() }

// port returns the number of the original action's port, or 0 for an unknown name.
func (h *handler) port() int { return podspec.Handler{ProbeHandler: h.original}.Port(h.container) }

// setInPod replaces the action in the parsed pod. It does not change the text.
func (h *handler) setInPod(action corev1.ProbeHandler) {
	if !h.isHook() {
		h.probe.ProbeHandler = action
		return
	}
	hook := h.container.Lifecycle.PreStop
	if h.name() == "postStart" {
		hook = h.container.Lifecycle.PostStart
	}
	hook.HTTPGet, hook.TCPSocket = action.HTTPGet, action.TCPSocket
}

// handlers returns the probes and hooks of every container except the relay.
func handlers(spec *corev1.PodSpec) (all []*handler) {
	istio := istioRoutes(spec)
	for i, c := range podspec.Containers(spec) {
		if IsRelay(c) {
			continue
		}
		for _, each := range podspec.Handlers(c) {
			h := &handler{
				path: containerPath(spec, i).Key(each.Field...), route: relay.HookRoute(c.Name, each.Name()),
				container: c, written: each.ProbeHandler, original: each.ProbeHandler,
			}
			if !each.Hook {
				h.probe, h.route = manifest.ProbeOf(c, each.Kind), relay.ProbeRoute(c.Name, each.Kind)
			}
			if get := each.HTTPGet; get != nil {
				h.beforeIstio = istio[get.Path].HTTPGet
			}
			all = append(all, h)
		}
	}
	return all
}

// containerPath takes an index into podspec.Containers. A name would not do,
// because the input may have two containers with the same name.
func containerPath(spec *corev1.PodSpec, i int) manifest.Path {
	if i < len(spec.InitContainers) {
		return initContainers.Index(i)
	}
	return manifest.Path{}.Key("containers").Index(i - len(spec.InitContainers))
}

// networkHandlers returns the HTTP, TCP and gRPC handlers in the order of the
// text. It reads them from the text, so that they have no defaults filled in.
func (p *pod) networkHandlers() (found []*handler) {
	for _, h := range handlers(&p.Pod.Spec) {
		h.written = corev1.ProbeHandler{}
		if json.Unmarshal(p.get(h.path), &h.written) != nil || actionKey(h.written) == "" || h.written.Exec != nil {
			continue
		}
		h.original = h.written
		found = append(found, h)
		if p.existing == nil {
			continue
		}
		switch action, err := p.existing.original(h); {
		case p.existing.behindIstio(h):
			p.refuseRewrittenByIstio(h)
		case errors.Is(err, errNoRoute):
			p.refuse(h.path, "write the probe as the app needs it, with the app's own port", "%s %v", h.name(), err)
		case err != nil:
			p.refuseUnknownPort(h, h.written.HTTPGet.Port.StrVal)
		case action != nil:
			h.original, h.relayed = *action, true
		}
	}
	slices.SortStableFunc(found, func(a, b *handler) int {
		at, bt := p.Position(a.path), p.Position(b.path)
		return cmp.Or(at.Line-bt.Line, at.Column-bt.Column)
	})
	return found
}

func isH2C(get *corev1.HTTPGetAction) bool {
	return get != nil && valueOf(get.Protocol) == string(corev1.HTTPProtocolHTTP2)
}

func actionKey(h corev1.ProbeHandler) string { return podspec.Handler{ProbeHandler: h}.Action() }

func portField(h corev1.ProbeHandler) intstr.IntOrString {
	return podspec.Handler{ProbeHandler: h}.WrittenPort()
}

// checkPort refuses a port that the relay could not dial. With such a port in
// its configuration, the relay would exit at start.
func (p *pod) checkPort(h *handler) {
	written := portField(h.original)
	number, err := manifest.ResolvePort(h.container, written)
	switch {
	case err != nil:
		p.refuseUnknownPort(h, written.StrVal)
	case number >= 1 && number <= 65535:
	case written.Type == intstr.String:
		at := h.path[:2].Key("ports").Index(slices.IndexFunc(h.container.Ports, func(declared corev1.ContainerPort) bool { return declared.Name == written.StrVal }))
		p.refuse(at.Key("containerPort"), "the relay stores the port's number, so fill it in before you run inject",
			"%s of container %q uses the port %q, whose containerPort is not a number between 1 and 65535", h.name(), h.container.Name, written.StrVal)
	default:
		p.refuse(h.path.Key(actionKey(h.written), "port"), "give the port that the app listens on", "%s: port %d is not between 1 and 65535", h.name(), number)
	}
}

func (p *pod) refuseUnknownPort(h *handler, name string) {
	var names []string
	for _, declared := range h.container.Ports {
		if declared.Name != "" {
			names = append(names, declared.Name)
		}
	}
	p.refuse(h.path.Key(actionKey(h.written), "port"), quirk.UnknownPortFix(names), "%s: container %q has no port named %q", h.name(), h.container.Name, name)
}

// entry returns the relay's configuration for the handler.
func (h *handler) entry() relay.Entry {
	var entry relay.Entry
	if !h.isHook() {
		entry.TimeoutSeconds = h.probe.TimeoutSeconds
	}
	switch port, action := int32(h.port()), h.original; {
	case action.HTTPGet != nil:
		get := action.HTTPGet
		entry.HTTPGet = &relay.HTTPGet{Path: get.Path, Port: port, Scheme: string(get.Scheme), Protocol: valueOf(get.Protocol)}
		for _, header := range get.HTTPHeaders {
			entry.HTTPGet.HTTPHeaders = append(entry.HTTPGet.HTTPHeaders, relay.Header(header))
		}
	case action.TCPSocket != nil:
		entry.TCPSocket = &relay.TCPSocket{Port: port}
	default:
		entry.GRPC = &relay.GRPC{Port: port, Service: action.GRPC.Service, Mode: valueOf(action.GRPC.Mode)}
	}
	return entry
}

// viaRelay returns the action that replaces the original one.
func (h *handler) viaRelay(port int) corev1.ProbeHandler {
	get := &corev1.HTTPGetAction{Path: h.route, Port: intstr.FromInt(port)}
	if h.relayed { // the API server may have filled the scheme in
		get.Scheme, get.HTTPHeaders = h.written.HTTPGet.Scheme, h.written.HTTPGet.HTTPHeaders
	} else if own := h.original.HTTPGet; own != nil {
		get.Scheme, get.HTTPHeaders = own.Scheme, own.HTTPHeaders
	}
	if get.Scheme != "" {
		get.Scheme = corev1.URISchemeHTTP
	}
	return corev1.ProbeHandler{HTTPGet: get}
}

// write changes the handler's text to action, one key at a time, so that comments stay.
// It never changes the headers of an httpGet.
func (p *pod) write(h *handler, action corev1.ProbeHandler) {
	from, to := actionKey(h.written), actionKey(action)
	if p.spelling(h.path.Key(from)) == "" {
		p.edit(h.path, p.file.WriteOut)
	}
	p.edit(h.path.Key(from), p.file.WriteOut)
	if from != to {
		p.edit(h.path.Key(to), p.file.Delete) // the key may exist with a null value
		p.edit(h.path.Key(from), func(doc int, path edit.Path) error { return p.file.Rename(doc, path, to) })
	}

	type field struct{ key, value, before string }
	fields := []field{{key: "path", before: "port"}, {key: "scheme"}, {key: "protocol"}, {key: "service"}, {key: "mode"}}
	switch {
	case action.HTTPGet != nil:
		fields[0].value, fields[1].value, fields[2].value = action.HTTPGet.Path, string(action.HTTPGet.Scheme), valueOf(action.HTTPGet.Protocol)
	case action.GRPC != nil:
		fields[3].value, fields[4].value = valueOf(action.GRPC.Service), valueOf(action.GRPC.Mode)
		fields = append(fields, field{key: "host"})
		fallthrough
	default:
		fields = append(fields, field{key: "httpHeaders"})
	}
	p.set(h.path.Key(to, "port"), portField(action), "")
	for _, f := range fields {
		if f.value == "" {
			p.edit(h.path.Key(to, f.key), p.file.Delete)
		} else {
			p.set(h.path.Key(to, f.key), f.value, f.before)
		}
	}
	h.written = action
}

// aboutProbes reports whether a problem is in a probe, or in a hook if hooks is set.
func aboutProbes(problem *manifest.Error, hooks bool) bool {
	return slices.ContainsFunc(problem.Field, func(step manifest.Step) bool {
		return strings.HasSuffix(step.Key, "Probe") || (hooks && step.Key == "lifecycle")
	})
}
