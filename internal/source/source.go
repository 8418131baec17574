// Package source turns what the user names into manifests: files, Helm charts,
// kustomizations, and what Flux, Argo CD and helmfile deploy from them.
// Every position in the result is in the user's own files.
package source

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/source/gitops"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// Options say how the input is read. Errors and notes name the flags that set them.
type Options struct {
	// Values, Set and Release are passed to helm for every chart in the input.
	Values, Set []string
	Release     string
	// KubeVersion is the cluster's version as the user wrote it, or "".
	KubeVersion string
	// NoRender reads the files of charts and kustomizations as plain manifests.
	NoRender bool
	// Exclude holds globs of the paths to leave out.
	Exclude []string
	// Fetch lets helm download remote charts and dependencies.
	Fetch bool
	// Variants also renders a chart with each values file beside it, unless there are Values.
	Variants bool
	// SkipOther passes over a named file that does not parse and is not Kubernetes, as in a folder.
	SkipOther bool
	// Cluster is set if the input will be installed.
	Cluster *Cluster
}

// A Cluster is where charts are rendered for. Their workloads still show the namespace
// that they would have without it, so that reports and fixes do not depend on one run.
type Cluster struct {
	Namespace string
	// APIVersions are for .Capabilities.APIVersions.
	APIVersions []string
}

// An Input is the manifests that a command works on.
type Input struct {
	*manifest.Set
	// Notes are what the user should know about how the input was read.
	Notes []string
	// Renderings are the charts and kustomizations in the input that nothing deploys.
	Renderings []*Rendering
	Coverage

	outputs     []*output
	files       map[string]*manifest.Set
	placements  map[*manifest.Workload]*placement
	kubeVersion kubeversion.Version
}

// A Rendering is the output of one chart or one kustomization.
type Rendering struct {
	// Exactly one of Chart and Build is set.
	Chart *helm.Output
	Build *kustomize.Build
	// Deployer names the HelmRelease or the like that it was rendered for, or is "". With
	// one, the workloads may differ from the Text of the Chart or the Build.
	Deployer string
}

// Read reads files, folders, charts and kustomizations, or stdin for "-". What
// cannot be read is in Errors, and does not stop the rest. ctx also bounds the
// runs of helm that later find the positions of fields.
func Read(ctx context.Context, paths []string, stdin io.Reader, options Options) *Input {
	in := &Input{Set: &manifest.Set{}, files: map[string]*manifest.Set{}, placements: map[*manifest.Workload]*placement{}}
	in.kubeVersion, _ = kubeversion.Parse(options.KubeVersion) // zero if none was given
	r := reader{
		Input: in, options: options, stdin: stdin, charts: helm.Charts{Fetch: options.Fetch},
		named: map[string]bool{}, found: map[string]bool{}, placed: map[*output]*placement{}, reported: map[string]bool{},
	}
	r.read(ctx, paths)
	return in
}

// Scope returns the part of the input that the workload is deployed with.
func (in *Input) Scope(w *manifest.Workload) *manifest.Set {
	if p := in.placements[w]; p != nil {
		return p.scope
	}
	return in.Set
}

// An Object is a document of any kind.
type Object struct {
	// File declares it.
	File string
	JSON []byte
}

// Objects returns all that the workload is deployed with. Those of its own file or chart come last.
func (in *Input) Objects(w *manifest.Workload) (all []Object) {
	p := in.placements[w]
	others := slices.DeleteFunc(slices.Clone(p.with), func(o *output) bool { return o == p.output })
	for _, o := range append(others, p.output) {
		if o.objects == nil { // a helmfile, or a file that could not be read
			continue
		}
		for _, object := range o.objects() {
			kind := yamldoc.Text(object.Node, "kind")
			isList := strings.HasSuffix(kind, "List") && yamldoc.Get(object.Node, "items") != nil
			// What a deployer deploys is in the input itself, and the cluster's Flux or Argo CD must not do it again.
			if kind != "" && yamldoc.Text(object.Node, "apiVersion") != "" && !isList && gitops.AsDeployer(object) == nil {
				all = append(all, Object{object.File, yamldoc.JSON(object.Node)})
			}
		}
	}
	return all
}

// Environments names the overlays, values files and deployers that the workload was
// rendered for. It returns nil for a plain file, and if the input is one chart or kustomization.
func (in *Input) Environments(w *manifest.Workload) []string {
	if p := in.placements[w]; p != nil && in.Total() > 1 {
		return p.environments
	}
	return nil
}

// KubeVersions returns the versions of Kubernetes that the workload is for.
func (in *Input) KubeVersions(w *manifest.Workload) kubeversion.Range {
	if r := in.RenderingOf(w); r != nil && r.Chart != nil {
		return r.Chart.Release.KubeVersions()
	}
	return kubeversion.Range{Oldest: in.kubeVersion, Newest: in.kubeVersion}
}

// RenderingOf returns the chart or kustomization that the workload came from, or nil.
func (in *Input) RenderingOf(w *manifest.Workload) *Rendering {
	if p := in.placements[w]; p != nil {
		return p.rendering
	}
	return nil
}

// Generated reports whether the workload came from a chart or a kustomization.
// Its Document and its paths then refer to the generated text, not to its File.
func (in *Input) Generated(w *manifest.Workload) bool { return in.RenderingOf(w) != nil }

// Excerpt is like the method of [manifest.Set], but also knows values files,
// templates and patches.
func (in *Input) Excerpt(pos manifest.Position, width int) (before, after string) {
	if pos.Line == 0 {
		return "", ""
	}
	if before, after = cmp.Or(in.files[pos.File], in.Set).Excerpt(pos, width); before+after != "" {
		return before, after
	}
	file, err := yamldoc.Open(in.content(pos.File))
	if err != nil {
		return "", ""
	}
	return file.Excerpt(pos.Line, pos.Column, width)
}

func (in *Input) content(path string) (content []byte) {
	if isFile(path) {
		content, _ = yamlfiles.ReadFile(path) // without it, no line is shown
	}
	for _, o := range in.outputs {
		if content == nil && o.chart != nil { // the file is in a package, or was a pipe
			content = o.chart.Content(path)
		}
	}
	return content
}
