package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// A DependencyKind says what runs a dependency.
type DependencyKind uint8

// The kinds of dependency.
const (
	// Workload is one unchanged pod of a workload in the input.
	Workload DependencyKind = iota
	// Job is a Workload that runs once, to its end, before the app starts.
	Job
	// Peer is one of the plan's Specs, when they run together.
	Peer
	// Composed is a service of the Compose file.
	Composed
	// External already runs, at addresses that the user gave.
	External
)

// A Dependency is something that a pod needs.
type Dependency struct {
	Kind DependencyKind
	// Name is the name that the user sees: the Service that the app names, if any.
	Name string
	// Spec is the pod of a Workload, Job or Peer.
	Spec *podspec.Spec
	// ComposeService names the service of a Composed dependency.
	ComposeService string
	Routes         []*Route
	// UsedPorts are its own ports to which the pods' settings lead, where they give one.
	UsedPorts []int
	// Reason says why it was chosen, such as "web names it in DATABASE_URL".
	Reason string
	// Asked is true if the user named it.
	Asked bool
	// Implied is true if only depends_on in the Compose file names it. It may have no port.
	Implied bool
	// After lists the dependencies that must be ready before it starts. These
	// lists form no cycle.
	After []*Dependency
	// Err is why it cannot run, if the input already shows that.
	Err error

	// workload is set with Spec, and also when the input has errors that prevent one.
	workload     *manifest.Workload
	composedOnce bool
}

// Title returns what runs, such as "StatefulSet/postgres".
func (d *Dependency) Title() string {
	switch {
	case d.workload != nil:
		return d.workload.Kind + "/" + d.workload.Name
	case d.Kind == Composed:
		return "Compose service " + d.ComposeService
	default:
		return d.Name
	}
}

// RunsOnce reports whether the dependency is done when it has succeeded, and
// not when it is Ready.
func (d *Dependency) RunsOnce() bool {
	return d.composedOnce || d.workload != nil && runsOnce(d.workload)
}

// HasName reports whether name is that of the dependency, its workload or one of its Services.
func (d *Dependency) HasName(name string) bool {
	return name == d.Name || (d.workload != nil && hasName(d.workload, name)) || slices.ContainsFunc(d.Routes, func(r *Route) bool {
		return name == r.Name || name == r.ID() || name == r.Namespace+"/"+r.Name || name == "Service/"+r.Name || name == "service/"+r.Name
	})
}

// A Route is one name of a dependency, and the ports that work under that name.
type Route struct {
	// Name is a Service, a pod of one such as db-0.db, or a host outside the input.
	Name string
	// Namespace is empty for a host outside the input.
	Namespace string
	// Service is nil unless Name is a Service of the input.
	Service *corev1.Service
	// Ports maps the ports that clients connect to.
	Ports map[int]Target
	// AlwaysOpen is true if the route also leads to a pod that is not ready.
	AlwaysOpen bool

	// origin is the Service that gives a workload this name.
	origin *corev1.Service
	// direct is true if the name resolves to the pod's own address, where every port works.
	direct bool
	// aliases are further names that pods use, such as one with another cluster domain.
	aliases []string
}

// A Target is where a Route sends one port.
type Target struct {
	// Host is empty, except for an External dependency.
	Host string
	Port int
}

// ID tells the route from all others of the plan.
func (r *Route) ID() string {
	if r.Namespace == "" {
		return r.Name
	}
	return r.Name + "." + r.Namespace
}

func (r *Route) visibleTo(spec *podspec.Spec) bool {
	return r.origin == nil || sees(spec.Set, r.origin)
}

func (r *Route) hosts(from string) []string {
	if r.Namespace == "" {
		return append([]string{r.Name}, r.aliases...)
	}
	return append(podspec.DNSNames(r.Name, r.Namespace, from), r.aliases...)
}

// Hosts returns the names under which the pod finds the route. It leaves out a
// name that --add-host or the pod's hostAliases supply, because those win.
func (p *Plan) Hosts(spec *podspec.Spec, r *Route) []string {
	return slices.DeleteFunc(r.hosts(spec.Pod.Namespace), func(host string) bool { return p.supplied(spec, host) })
}

func (p *Plan) supplied(spec *podspec.Spec, host string) bool {
	return slices.Contains(p.options.AddedHosts, host) || p.Mode == Images &&
		slices.ContainsFunc(spec.Pod.Spec.HostAliases, func(a corev1.HostAlias) bool { return slices.Contains(a.Hostnames, host) })
}

// Links are what one pod connects to.
type Links struct {
	// Dependencies are those that the pod reaches, directly or through another.
	Dependencies []*Dependency
	// After lists those of them that must be ready before the pod starts.
	After []*Dependency
	// Own are the pod's own Services, if it names one of them.
	Own []*Route
	// StartHint says what was not started that the pod may need, or is empty.
	StartHint string
}

// Links returns those of one of the plan's Specs, of a copy of one, or of a
// dependency's Spec.
func (p *Plan) Links(spec *podspec.Spec) Links {
	return p.links[podKey{spec.Workload, spec.Dependency}]
}

// A podKey tells a workload under test from its copy that serves as a dependency.
type podKey struct {
	workload   *manifest.Workload
	dependency bool
}
