package lint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/inject"
	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/manifest"
)

// A pod is a workload that the rules are checking.
type pod struct {
	*manifest.Workload
	// spec has the original probes and hooks, if the relay was injected.
	spec *corev1.PodSpec
	// relayed are the paths of the probes and hooks that go through the relay.
	relayed []manifest.Path
	// patch is true if the whole pod spec is merged into another.
	patch   bool
	version kubeversion.Version
	objects *objectIndex
	// all has the init containers and the regular ones. running leaves out the
	// init containers that end before the app starts, and the relay.
	all, running []*container
	// portOwners has the first container to declare each port number.
	portOwners map[int]string
	findings   []Finding
}

type container struct {
	*corev1.Container
	pod *pod
	at  manifest.Path
	// partial is true if the container is merged into another before it runs.
	partial  bool
	plan     health.Plan
	forecast health.Forecast
	probes   map[health.Kind]*handler
	hooks    []*handler
}

// A handler is a probe or a hook of a container.
type handler struct {
	podspec.Handler
	container *container
	at        manifest.Path
	// kind and settings are zero for a hook.
	kind     health.Kind
	settings *corev1.Probe
}

func (l *linter) newPod(w *manifest.Workload) *pod {
	scope := l.report.Set
	if l.Scope != nil {
		scope = l.Scope(w)
	}
	if l.indexes[scope] == nil {
		l.indexes[scope] = newObjectIndex(scope)
	}
	original, relayed := inject.Original(w.Pod)
	p := &pod{Workload: w, spec: &original.Spec, relayed: relayed, version: l.Version, objects: l.indexes[scope], portOwners: map[int]string{}}
	p.patch = slices.ContainsFunc(w.Warnings, isPatchDirective) || (l.IsPatch != nil && l.IsPatch(w.File))
	for i := range p.spec.InitContainers {
		c := &p.spec.InitContainers[i]
		p.addContainer(c, manifest.Path{}.Key("initContainers").Index(i), manifest.IsSidecar(c) && !inject.IsRelay(c))
	}
	for i := range p.spec.Containers {
		p.addContainer(&p.spec.Containers[i], manifest.Path{}.Key("containers").Index(i), true)
	}
	return p
}

func (p *pod) addContainer(spec *corev1.Container, at manifest.Path, running bool) {
	c := &container{Container: spec, pod: p, at: at, partial: p.isPartial(spec), probes: map[health.Kind]*handler{}}
	for _, action := range podspec.Handlers(spec) {
		h := &handler{Handler: action, container: c, at: at.Key(action.Field...), kind: action.Kind}
		if h.Hook {
			c.hooks = append(c.hooks, h)
		} else {
			h.settings, c.probes[h.kind] = manifest.ProbeOf(spec, h.kind), h
		}
	}
	p.all = append(p.all, c)
	if !running {
		return
	}
	c.plan = manifest.Plan(p.spec, spec)
	c.forecast = c.plan.Forecast()
	p.running = append(p.running, c)
	for _, port := range spec.Ports {
		p.portOwners[int(port.ContainerPort)] = cmp.Or(p.portOwners[int(port.ContainerPort)], spec.Name)
	}
}

// orderedProbes returns the container's probes in the order of health.Kinds.
func (c *container) orderedProbes() (probes []*handler) {
	for _, kind := range health.Kinds() {
		if h := c.probes[kind]; h != nil {
			probes = append(probes, h)
		}
	}
	return probes
}

func (p *pod) check() {
	p.checkIgnoreAnnotation()
	p.checkProblems()
	p.checkSysctls()
	p.checkRelay()
	p.checkCoverage()
	p.checkWorkload()
	for _, c := range p.all {
		c.checkVersion()
	}
	for _, c := range p.running {
		for _, h := range c.orderedProbes() {
			h.checkNetwork()
			h.checkExec()
		}
		for _, h := range c.hooks {
			h.checkHook()
		}
		c.checkSwappedPaths()
		c.checkTimings()
	}
	p.softenForPatches()
}

// report records a finding at a path in the pod spec. The result is valid until
// the next call, and the caller may change it.
func (p *pod) report(rule *Rule, at manifest.Path, message, hint string) *Finding {
	f := Finding{Rule: rule, Severity: rule.Severity, Field: at, Message: message, Hint: hint}
	if c := p.containerAt(at); c != nil {
		f.Container = c.Name
	}
	p.findings = append(p.findings, f)
	return &p.findings[len(p.findings)-1]
}

func (p *pod) containerAt(at manifest.Path) *container {
	if len(at) < 2 || !at[1].InList {
		return nil
	}
	switch i := at[1].Index; at[0].Key {
	case "containers":
		return p.all[len(p.spec.InitContainers)+i]
	case "initContainers":
		return p.all[i]
	case "ephemeralContainers":
		return &container{Container: new(corev1.Container(p.spec.EphemeralContainers[i].EphemeralContainerCommon))}
	}
	return nil
}

// report records a finding whose message starts with the handler's name.
func (h *handler) report(rule *Rule, at manifest.Path, message, hint string) *Finding {
	if h.relayed() && at.HasPrefix(h.at.Key(h.Action())) {
		hint += "; this line shows the relay's route, so change the manifest from before sonde inject"
	}
	return h.container.pod.report(rule, at, h.title()+" "+message, hint)
}

// title returns "the liveness probe" or "the preStop hook".
func (h *handler) title() string {
	if h.Hook {
		return fmt.Sprintf("the %s hook", h.Name())
	}
	return fmt.Sprintf("the %s probe", h.kind)
}

func (h *handler) relayed() bool {
	return slices.ContainsFunc(h.container.pod.relayed, func(p manifest.Path) bool { return slices.Equal(p, h.at) })
}

// effectOfErrors says what follows if the handler can never be run. The kubelet
// discards each such attempt of a probe, and counts no failure.
func (h *handler) effectOfErrors() string {
	if h.Hook {
		return h.effectOfFailures()
	}
	return quirk.ErrorEffect(h.kind)
}

// effectOfFailures says what follows if the handler fails every time.
func (h *handler) effectOfFailures() string {
	switch {
	case h.Name() == "preStop":
		return "the container gets its stop signal at once"
	case h.kind == health.Readiness:
		return "the pod is never Ready"
	}
	return "the container is killed after every start"
}

// apiGroup returns the group of the workload's API, or "v1" for the core group.
func (p *pod) apiGroup() string {
	group, _, _ := strings.Cut(p.APIVersion, "/")
	return group
}
