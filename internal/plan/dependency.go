package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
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

// Links are what one pod connects to.
type Links struct {
	// Dependencies are those that the pod reaches, directly or through another.
	Dependencies []*Dependency
	// Named lists those of them that the pod itself names, or the user. It is set for a pod under test.
	Named []*Dependency
	// After lists those of them that must be ready before the pod starts.
	After []*Dependency
	// Own are the pod's own Services.
	Own []*Route
	// StartHint says what was not started that the pod may need, or is empty.
	StartHint string
	// Outside are the hosts outside the run that the pod or its dependencies name.
	Outside []OutsideHost
	// Incomplete is true if the user chose not to start something that the pod may call.
	Incomplete bool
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

// CannotRun words the reason why the dependency does not run, and keeps its hint.
func (d *Dependency) CannotRun(reason error) error {
	first, _, _ := strings.Cut(reason.Error(), "\n")
	err := fmt.Errorf("dependency %s cannot run here: %s", d.Name, first)
	if hint := text.HintOf(reason); hint != "" && (d.Spec == nil || d.Kind == Composed) {
		return text.Hint(err, "%s", hint)
	}
	hint := fmt.Sprintf("if it already runs somewhere, add --dependency %s=HOST:PORT", d.Name)
	if !d.Asked {
		hint += "; to judge the app without it, add --without " + d.Name
	}
	if d.Kind == Job {
		hint = "to see why, run it alone: sonde run FILE --workload " + d.Title()
		if !d.Asked {
			hint += "; if the app does not need its work, add --without " + d.Name
		}
	}
	if e, ok := errors.AsType[*manifest.Error](reason); ok && strings.Contains(e.Message, "is not in the input") {
		hint = "pass the missing object's file too; " + hint
	}
	return text.Hint(err, "%s", hint)
}

// dependencySpec returns the workload's pod as a new installation has it: a claim
// is bound to an empty volume.
func (p *Plan) dependencySpec(w *manifest.Workload) *podspec.Spec {
	spec := p.newSpec(w)
	spec.Dependency = true
	for i, v := range spec.Pod.Spec.Volumes {
		if v.PersistentVolumeClaim != nil {
			spec.Pod.Spec.Volumes[i].VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		}
	}
	return spec
}

// shareVariables gives a pod that is not under test those of the user's variables that it lacks.
// The app and its database often share a Secret that is not in the input.
func (p *Plan) shareVariables(spec *podspec.Spec) {
	lacking := lackingVariables(spec)
	for _, v := range p.options.Overrides {
		if _, ok := lacking[v.Name]; ok {
			spec.Overrides = append(spec.Overrides, v)
		}
	}
}

// prepareDependency returns the reason why the dependency's pod cannot run, if
// the input shows one.
func (p *Plan) prepareDependency(d *Dependency) error {
	w := d.workload
	if scaledToZero(w) && !d.Asked {
		return fmt.Errorf("%s has replicas: 0", d.Title())
	}
	p.skipNodeTuning(d.Spec)
	p.shareVariables(d.Spec)
	errs := []error{text.Join(w.Problems)}
	for _, c := range podspec.Containers(&d.Spec.Pod.Spec) {
		_, err := p.applyGates(d.Spec, c)
		errs = append(errs, err, p.guard(d.Spec, c))
	}
	return errors.Join(errs...)
}
