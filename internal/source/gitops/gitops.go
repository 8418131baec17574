// Package gitops says what Flux, Argo CD and helmfile would render for one of their
// objects. It renders nothing itself, and runs no command.
package gitops

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// A Deployer is an object that deploys other manifests, such as a HelmRelease.
type Deployer struct {
	Object
	Kind, Name string

	sources func(Object, Checkout) ([]Source, error)
}

// Sources returns what to render. If only some are known, it returns those and an error.
func (d *Deployer) Sources(c Checkout) ([]Source, error) { return d.sources(d.Object, c) }

// ReadsVariables reports whether Sources looks for variables in other objects.
func (d *Deployer) ReadsVariables() bool { return d.has("spec", "postBuild", "substituteFrom") }

// Position returns the place of the deployer's name.
func (d *Deployer) Position() manifest.Position { return d.at("metadata", "name").position() }

// ID is the same for two copies of one deployer, even if a patch has changed one of them.
func (d *Deployer) ID() string {
	spec := d.at("spec")
	id := []string{d.Kind, d.Name, spec.text("path"), spec.text("source", "path")}
	for _, source := range spec.Items("sources") {
		id = append(id, source.text("path"))
	}
	return strings.Join(id, "\n")
}

// A Tool says how a Source is rendered.
type Tool int

// The tools.
const (
	Plain     Tool = iota // Files are manifests
	Helm                  // Path or Remote is a chart
	Kustomize             // Path is a folder
	Helmfile              // Files are helmfiles
	Generated             // Objects are ready
)

// A Source is one thing to render. Two sources with the same JSON have the same output.
type Source struct {
	Tool Tool
	Path string
	// Checkout is the top of the repository that has Path.
	Checkout string
	Files    []string
	Objects  []Object `json:"-"`
	// Namespace is for the objects that have none.
	Namespace string

	Remote   helm.Remote
	Settings helm.Settings
	// Edits has at most one change to a kustomization, or the post-renderers of a chart.
	Edits []kustomize.Edit
	// Variables are substituted in the output, unless it is nil.
	Variables *Variables
	// KeepsReplicas is true if a sync leaves the number of replicas as it is in the cluster.
	KeepsReplicas bool
}

// deployers are keyed by API group and kind.
var deployers = map[string]func(Object, Checkout) ([]Source, error){
	"kustomize.toolkit.fluxcd.io/Kustomization": fluxKustomization,
	"helm.toolkit.fluxcd.io/HelmRelease":        helmRelease,
	"argoproj.io/Application":                   application,
	"argoproj.io/ApplicationSet":                applicationSet,

	"helm.cattle.io/HelmChart":           unsupported,
	"fleet.cattle.io/GitRepo":            unsupported,
	"helm.fluxcd.io/HelmRelease":         unsupported,
	"fluxcd.controlplane.io/ResourceSet": unsupported,
	"helm.crossplane.io/Release":         unsupported,
	"kappctrl.k14s.io/App":               unsupported,
}

// IsKind reports whether an object of that kind may be a deployer.
func IsKind(kind string) bool {
	for key := range deployers {
		if _, own, _ := strings.Cut(key, "/"); own == kind {
			return true
		}
	}
	return false
}

// AsDeployer returns nil if the object is no deployer, or is only a patch for one.
func AsDeployer(o Object) *Deployer {
	group, _, _ := strings.Cut(o.text("apiVersion"), "/")
	d, spec := &Deployer{Object: o, Kind: o.text("kind"), Name: o.text("metadata", "name")}, o.at("spec")
	switch d.sources = deployers[group+"/"+d.Kind]; {
	case d.sources == nil:
		return nil
	case d.Kind == "HelmRelease" && !spec.has("chart") && !spec.has("chartRef"),
		d.Kind == "Kustomization" && !spec.has("sourceRef") && !spec.has("path"),
		d.Kind == "Application" && len(sourcesOf(spec)) == 0:
		return nil
	}
	return d
}

const pipeHint = "render it, and pipe the result into sonde lint -"

func unsupported(Object, Checkout) ([]Source, error) { //nolint:unparam // the table needs this type
	return nil, text.Hint(errors.New("this kind is not one that Sonde renders"), pipeHint)
}

func notSupported(what string) error {
	return text.Hint(fmt.Errorf("it uses %s, which Sonde does not render", what), pipeHint)
}
