package inject

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/relay"
	"github.com/sonde/sonde/manifest"
)

func (p *pod) inject(o Options) {
	for _, problem := range p.Problems {
		if aboutProbes(problem, o.Hooks) {
			p.errs = append(p.errs, problem)
		}
	}
	next := &sidecar{port: cmp.Or(o.Port, relay.DefaultPort), config: relay.Config{}, undo: newUndoRecord()}
	if p.existing != nil {
		next.port = cmp.Or(o.Port, p.existing.port)
	}
	all := p.networkHandlers()
	var chosen, restored []*handler
	for _, h := range all {
		if p.shouldRelay(h, o) {
			chosen = append(chosen, h)
		} else if h.relayed {
			restored = append(restored, h)
		}
	}
	if len(chosen) == 0 {
		if p.existing != nil {
			p.removeSidecar(all)
		}
		return
	}
	p.hasRelay = true
	p.checkConflicts(all, next.port)
	resources := p.relayResources(o.Resources)
	for _, h := range slices.Backward(chosen) {
		p.pointAtRelay(h, next)
	}
	for _, h := range restored {
		p.write(h, h.original)
	}
	if p.existing == nil {
		p.addSidecar(next, o.Image, resources)
		return
	}
	if o.Resources != nil {
		p.set(initContainers.Index(p.existing.index).Key("resources"), resources, "")
	}
	p.updateSidecar(next, o.Image, chosen)
}

// shouldRelay reports whether the handler is to go through the relay.
func (p *pod) shouldRelay(h *handler, o Options) bool {
	_, gated := podspec.GatedProbeField(h.original)
	needed := gated && !h.isHook()
	requested := (h.isHook() && o.Hooks) || (!h.isHook() && o.All)
	switch reason := p.whyUnsupported(h); {
	case !needed && !requested && !h.relayed:
	case needed && !h.relayed && h.beforeIstio != nil: // Istio's proxy does not answer h2c
		p.refuseRewrittenByIstio(h)
	case reason != "" && needed:
		p.refuse(h.path, "use an exec probe that runs sondelet check", "%s needs the relay, but %s", h.name(), reason)
	case reason != "":
		p.warn(h.path, "", "%s is left as it is: %s", h.name(), reason)
	case h.host() != "":
		p.warn(h.path, "the relay dials only the pod's own address", "%s is left as it is: it has the host %q", h.name(), h.host())
	default:
		return h.relayed || !p.checksRelayItself(h)
	}
	return false
}

// checksRelayItself reports whether h requests one of the relay's own endpoints, such as /healthz/ready.
func (p *pod) checksRelayItself(h *handler) bool {
	get := h.original.HTTPGet
	return p.existing != nil && get != nil && get.Port == intstr.FromInt(p.existing.port) && !relay.IsRoute(get.Path)
}

// whyUnsupported returns the reason why the handler cannot be relayed, or "".
func (p *pod) whyUnsupported(h *handler) string {
	switch {
	case p.Knative():
		return "Knative rewrites probes itself, for its own proxy"
	case !slices.Equal(p.Locate(h.path), p.Path.Join(h.path)):
		return "this " + p.Kind + " keeps its containers outside a pod spec"
	case p.Pod.Spec.OS != nil && p.Pod.Spec.OS.Name == corev1.Windows:
		return "the relay runs only on Linux"
	}
	return ""
}

// checkConflicts refuses a pod that already uses the relay's name or port, or in
// which two containers would get the same route.
func (p *pod) checkConflicts(all []*handler, port int) {
	const hint = "give the relay another port with --relay-port"
	seen := map[string]bool{}
	for i, c := range podspec.Containers(&p.Pod.Spec) {
		at := containerPath(&p.Pod.Spec, i)
		switch {
		case seen[c.Name]:
			p.refuse(at, "give each container its own name", "two containers are named %q", c.Name)
		case c.Name == containerName && p.existing != nil:
			seen[c.Name] = true
			continue
		case c.Name == containerName:
			p.refuse(at, "rename the container", "the relay needs the name %q, and this container is not a relay", c.Name)
		case !relay.IsRoute(relay.HookRoute(c.Name, "preStop")) || string(p.get(at.Key("name"))) != `"`+c.Name+`"`:
			p.refuse(at, "give the container a name of letters, digits and hyphens", "the container's name is missing, or cannot be used in a URL path")
		}
		seen[c.Name] = true
		for j, declared := range c.Ports {
			if int(declared.ContainerPort) == port && declared.Protocol == corev1.ProtocolTCP {
				p.refuse(at.Key("ports").Index(j), hint, "container %q has port %d, on which the relay would listen", c.Name, port)
			}
		}
	}
	for _, h := range all {
		if h.host() == "" && h.port() == port && len(p.errs) == 0 && !p.checksRelayItself(h) {
			p.refuse(h.path, hint, "%s has port %d, on which the relay would listen", h.name(), port)
		}
	}
	if p.Pod.Spec.HostNetwork {
		p.warn(manifest.Path{}.Key("hostNetwork"), "give each such workload on a node its own --relay-port",
			"with hostNetwork the relay takes port %d of the node, where the node's network can reach it", port)
	}
}

// pointAtRelay rewrites the handler, and stores in next how to serve and undo it.
func (p *pod) pointAtRelay(h *handler, next *sidecar) {
	if !slices.ContainsFunc(p.Problems, func(problem *manifest.Error) bool { return problem.Field.HasPrefix(h.path) }) {
		p.checkPort(h)
	}
	next.config[h.route] = h.entry()
	if port := portField(h.original); port.Type == intstr.String {
		next.undo.PortNames[h.route] = port.StrVal
	}
	action := h.viaRelay(next.port)
	if h.relayed {
		next.undo.saveSpelling(h.route, p.existing.undo.Spellings[h.route])
		if !reflect.DeepEqual(h.written, action) {
			p.write(h, action)
		}
		return
	}
	// Try the undo now. If it does not give the same text back, store the original text.
	before := p.spelling(h.path)
	p.write(h, action)
	p.file.DryRun(p.Document, p.Locate(h.path), func() {
		if p.write(new(*h), h.original); p.spelling(h.path) != before {
			next.undo.saveSpelling(h.route, before)
		}
	})
}

// respell restores the original text of a value. That fails if the user has edited
// the value since, and then the edited text is the one to keep.
func (p *pod) respell(at manifest.Path, spelling string) {
	if spelling != "" {
		_ = p.file.Respell(p.Document, p.Locate(at), spelling)
	}
}

func (p *pod) undo() {
	if p.existing != nil {
		p.hasRelay = true
		p.removeSidecar(p.networkHandlers())
	}
}

func (p *pod) removeSidecar(all []*handler) {
	spellings := p.existing.undo.Spellings
	for _, h := range all {
		if p.checksRelayItself(h) {
			p.refuse(h.path, "point the probe at the app first", "%s checks the relay itself, and the relay would be removed", h.name())
		}
		if h.relayed {
			p.write(h, h.original)
			p.respell(h.path, spellings[h.route])
		}
	}
	spelling := spellings[initContainers.String()]
	if len(p.Pod.Spec.InitContainers) == 1 && spelling == "" {
		p.edit(initContainers, p.file.Delete)
		return
	}
	p.edit(initContainers.Index(p.existing.index), p.file.Delete)
	p.respell(initContainers, spelling)
}

// addSidecar makes the relay the first init container, so that it has started
// before the probes and hooks of any other sidecar run.
func (p *pod) addSidecar(next *sidecar, image string, resources corev1.ResourceRequirements) {
	if p.get(initContainers) == nil {
		p.set(initContainers, []container{next.container(image, resources)}, "containers")
		return
	}
	if len(p.Pod.Spec.InitContainers) == 0 {
		next.undo.saveSpelling(initContainers.String(), p.spelling(initContainers))
	}
	p.insert(initContainers.Index(0), next.container(image, resources))
}

// updateSidecar changes only the fields that differ, so the user's other edits to
// the relay's container stay.
func (p *pod) updateSidecar(next *sidecar, image string, relayed []*handler) {
	old, at := p.existing, initContainers.Index(p.existing.index)
	current := &p.Pod.Spec.InitContainers[old.index]
	next.undo.saveSpelling(initContainers.String(), old.undo.Spellings[initContainers.String()])
	p.set(at.Key("image"), image, "")
	if next.port != old.port {
		c := next.container(image, current.Resources)
		p.set(at.Key("args"), c.Args, "")
		p.set(at.Key("ports"), c.Ports, "")
	}
	if next.port != old.port || hasStartupProbeOfV1(current) {
		p.edit(at.Key("startupProbe"), p.file.Delete)
		p.set(at.Key("livenessProbe"), livenessProbe(next.port), "")
	}
	if !reflect.DeepEqual(old.config, next.config) {
		p.setEnv(relay.EnvProbers, next.config.String())
	}
	if !reflect.DeepEqual(old.undo, next.undo) {
		p.setEnv(envUndo, next.undo.String())
	}
	// The relay cannot start before a sidecar above it has started. If that sidecar
	// needs the relay for its startup probe or postStart hook, neither ever does.
	if slices.ContainsFunc(relayed, func(h *handler) bool { return h.path.HasPrefix(initContainers) && h.path[1].Index < old.index }) {
		moved := json.RawMessage(p.get(at))
		p.edit(at, p.file.Delete)
		p.insert(initContainers.Index(0), moved)
	}
}

// setEnv sets a variable of the existing relay. An empty value deletes it.
func (p *pod) setEnv(name, value string) {
	env := p.Pod.Spec.InitContainers[p.existing.index].Env
	at := initContainers.Index(p.existing.index).Key("env")
	switch i := slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.Name == name }); {
	case i < 0:
		p.insert(at.Index(len(env)), literal(name, value))
	case value == "":
		p.edit(at.Index(i), p.file.Delete)
	default:
		p.set(at.Index(i).Key("value"), literal(name, value).Value, "")
	}
}
