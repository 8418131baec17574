package inject

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/relay"
	"github.com/sonde/sonde/manifest"
)

func (p *pod) inject(o Options) {
	for _, problem := range p.Problems {
		if aboutProbes(problem, o.Hooks) {
			p.faults = append(p.faults, problem)
		}
	}
	old := p.sidecar()
	next := &sidecar{port: cmp.Or(o.Port, relay.DefaultPort), config: relay.Config{}, record: newRecord()}
	if old != nil {
		next.port = cmp.Or(o.Port, old.port)
	}
	sites := p.sites(old)
	chosen := slices.DeleteFunc(slices.Clone(sites), func(s *site) bool { return !p.choose(s, o) })
	if len(chosen) == 0 {
		if old != nil {
			p.remove(old, sites)
		}
		return
	}
	p.relayed = true
	p.checkRoom(sites, old, next.port)
	for _, s := range slices.Backward(chosen) {
		p.route(s, old, next)
	}
	for _, s := range sites {
		if s.routed && !slices.Contains(chosen, s) {
			p.write(s, s.original)
		}
	}
	if old == nil {
		p.add(next, o.Image)
	} else {
		p.update(old, next, o.Image, chosen)
	}
}

// choose reports whether the site is to go through the relay.
func (p *pod) choose(s *site, o Options) bool {
	needed := !s.hook && needsRelay(s.original)
	asked := (s.hook && o.Hooks) || (!s.hook && o.All)
	host, _ := target(s.original)
	switch obstacle := p.obstacle(s); {
	case !needed && !asked && !s.routed:
	case obstacle != "" && needed:
		p.refuse(s.path, "use an exec probe that runs sondelet check", "%s needs the relay, but %s", s.name(), obstacle)
	case obstacle != "":
		p.warn(s.path, "", "%s is left as it is: %s", s.name(), obstacle)
	case host != "":
		p.warn(s.path, "the relay dials only the pod's own address", "%s is left as it is: it has the host %q", s.name(), host)
	default:
		return s.routed || !isRelayEndpoint(s.original, p.sidecarPort())
	}
	return false
}

// isRelayEndpoint reports whether h asks the relay about itself, or about all its readiness routes.
func isRelayEndpoint(h corev1.ProbeHandler, port int) bool {
	return h.HTTPGet != nil && h.HTTPGet.Port == intstr.FromInt(port) && !relay.IsRoute(h.HTTPGet.Path)
}

// obstacle says why the pod cannot have the sidecar, or is empty.
func (p *pod) obstacle(s *site) string {
	switch {
	case p.Knative():
		return "Knative rewrites probes itself, for its own proxy"
	case !slices.Equal(p.Locate(s.path), p.Path.Join(s.path)):
		return "this " + p.Kind + " keeps its containers outside a pod spec"
	case p.Pod.Spec.OS != nil && p.Pod.Spec.OS.Name == corev1.Windows:
		return "the relay runs only on Linux"
	}
	return ""
}

// checkRoom refuses a pod in which the relay's name, port or routes are taken.
func (p *pod) checkRoom(sites []*site, old *sidecar, port int) {
	const move = "give the relay another port with --relay-port"
	seen := map[string]bool{}
	p.eachContainer(func(at manifest.Path, c *corev1.Container) {
		switch {
		case seen[c.Name]:
			p.refuse(at, "give each container a name of its own", "two containers are named %q", c.Name)
		case c.Name == containerName && old != nil:
			seen[c.Name] = true
			return
		case c.Name == containerName:
			p.refuse(at, "rename it", "the name %q is the relay's, and this container is not a relay", c.Name)
		case !relay.IsRoute(relay.HookRoute(c.Name, "preStop")) || string(p.get(at.Key("name"))) != `"`+c.Name+`"`:
			p.refuse(at, "give it a name of letters, digits and hyphens", "the container has no name that a route can hold")
		}
		seen[c.Name] = true
		for i, declared := range c.Ports {
			if int(declared.ContainerPort) == port && declared.Protocol == corev1.ProtocolTCP {
				p.refuse(at.Key("ports").Index(i), move, "container %q has port %d, on which the relay would listen", c.Name, port)
			}
		}
	})
	for _, s := range sites {
		host, aim := target(s.original)
		if host == "" && aim == intstr.FromInt(port) && len(p.faults) == 0 && !isRelayEndpoint(s.original, p.sidecarPort()) {
			p.refuse(s.path, move, "%s has port %d, on which the relay would listen", s.name(), port)
		}
	}
	if p.Pod.Spec.HostNetwork {
		p.warn(manifest.Path{}.Key("hostNetwork"), "give each such workload on a node its own --relay-port",
			"with hostNetwork the relay takes port %d of the node, where the node's network can reach it", port)
	}
}

// route points a site at the relay, and tells next how to serve and to undo it.
func (p *pod) route(s *site, old, next *sidecar) {
	next.config[s.route] = p.entry(s)
	if _, port := target(s.original); port.Type == intstr.String {
		next.record.PortNames[s.route] = port.StrVal
	}
	via := s.viaRelay(next.port)
	if s.routed {
		next.record.keep(s.route, old.record.Spellings[s.route])
		if !reflect.DeepEqual(s.written, via) {
			p.write(s, via)
		}
		return
	}
	// A rehearsal of the undo shows whether it needs to be told how the text was.
	before := p.spelling(s.path)
	p.write(s, via)
	p.file.Rehearse(p.Document, p.Locate(s.path), func() {
		if p.write(new(*s), s.original); p.spelling(s.path) != before {
			next.record.keep(s.route, before)
		}
	})
}

// respell does nothing if the value has been edited since, and then what is there is right.
func (p *pod) respell(at manifest.Path, spelling string) {
	if spelling != "" {
		_ = p.file.Respell(p.Document, p.Locate(at), spelling)
	}
}

func (p *pod) undo() {
	if old := p.sidecar(); old != nil {
		p.relayed = true
		p.remove(old, p.sites(old))
	}
}

func (p *pod) remove(old *sidecar, sites []*site) {
	for _, s := range sites {
		if isRelayEndpoint(s.original, old.port) {
			p.refuse(s.path, "point it at the app first", "%s asks the relay itself, which is to be removed", s.name())
		}
		if s.routed {
			p.write(s, s.original)
			p.respell(s.path, old.record.Spellings[s.route])
		}
	}
	spelling := old.record.Spellings[initContainers.String()]
	if len(p.Pod.Spec.InitContainers) == 1 && spelling == "" {
		p.edit(initContainers, p.file.Delete)
		return
	}
	p.edit(initContainers.Index(old.index), p.file.Delete)
	p.respell(initContainers, spelling)
}

// add makes the relay the first init container, so that it has started before
// the probes and hooks of any other sidecar run.
func (p *pod) add(next *sidecar, image string) {
	if p.get(initContainers) == nil {
		p.set(initContainers, []container{next.container(image, &p.Pod.Spec)}, "containers")
		return
	}
	if len(p.Pod.Spec.InitContainers) == 0 {
		next.record.keep(initContainers.String(), p.spelling(initContainers))
	}
	p.insert(initContainers.Index(0), next.container(image, &p.Pod.Spec))
}

// update leaves alone whatever else has been changed in the relay's container.
func (p *pod) update(old, next *sidecar, image string, routed []*site) {
	at := initContainers.Index(old.index)
	next.record.keep(initContainers.String(), old.record.Spellings[initContainers.String()])
	p.set(at.Key("image"), image, "")
	if next.port != old.port {
		c := next.container(image, &p.Pod.Spec)
		p.set(at.Key("args"), c.Args, "")
		p.set(at.Key("ports"), c.Ports, "")
		p.set(at.Key("startupProbe"), c.StartupProbe, "")
		p.set(at.Key("livenessProbe"), c.LivenessProbe, "")
	}
	if !reflect.DeepEqual(old.config, next.config) {
		p.setEnv(old, relay.EnvProbers, next.config.String())
	}
	if !reflect.DeepEqual(old.record, next.record) {
		p.setEnv(old, envUndo, next.record.String())
	}
	// A sidecar above the relay would wait for ever for its startup probe or postStart hook.
	if slices.ContainsFunc(routed, func(s *site) bool { return s.path.HasPrefix(initContainers) && s.path[1].Index < old.index }) {
		moved := json.RawMessage(p.get(at))
		p.edit(at, p.file.Delete)
		p.insert(initContainers.Index(0), moved)
	}
}

func (p *pod) setEnv(old *sidecar, name, value string) {
	env := p.Pod.Spec.InitContainers[old.index].Env
	at := initContainers.Index(old.index).Key("env")
	switch i := slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.Name == name }); {
	case i < 0:
		p.insert(at.Index(len(env)), literal(name, value))
	case value == "":
		p.edit(at.Index(i), p.file.Delete)
	default:
		p.set(at.Index(i).Key("value"), literal(name, value).Value, "")
	}
}
