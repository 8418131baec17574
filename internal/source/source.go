// Package source turns what the user names into manifests: files, Helm charts and
// kustomizations. Every position in the result is in the user's own files.
package source

import (
	"context"
	"io"
	"slices"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// Options say how the input is read. Errors and notes name the flags that set them.
type Options struct {
	// Values, Set and Release are passed to helm for every chart.
	Values, Set []string
	Release     string
	// KubeVersion is the cluster's version as the user wrote it, or "".
	KubeVersion string
	// NoRender reads the files of charts and kustomizations as plain manifests.
	NoRender bool
	// Exclude holds globs of the paths to leave out.
	Exclude []string
}

// An Input is the manifests that a command works on.
type Input struct {
	*manifest.Set
	// Notes are what the user should know about how the input was read.
	Notes []string
	// Renderings are the charts and kustomizations in the input.
	Renderings []*Rendering

	renderingOf map[*manifest.Workload]*Rendering
	piped       []*helm.Output
	kubeVersion kubeversion.Version
}

// A Rendering is the output of one chart or one kustomization.
type Rendering struct {
	// Exactly one of Chart and Build is set.
	Chart *helm.Output
	Build *kustomize.Build

	// scope holds the output's objects and those of the plain files.
	scope *manifest.Set
}

// Read reads files, folders, charts and kustomizations, or stdin for "-". What
// cannot be read is in Errors, and does not stop the rest. ctx also bounds the
// runs of helm that later find the positions of fields.
func Read(ctx context.Context, paths []string, stdin io.Reader, options Options) *Input {
	r := reader{Input: &Input{Set: &manifest.Set{}, renderingOf: map[*manifest.Workload]*Rendering{}}, options: options}
	r.kubeVersion, _ = kubeversion.Parse(options.KubeVersion) // zero if none was given
	r.read(ctx, paths, stdin)
	return r.Input
}

// Scope returns the part of the input that the workload is deployed with. For a
// chart or a kustomization, that is its own output and the plain files. A workload
// in a plain file sees everything.
func (in *Input) Scope(w *manifest.Workload) *manifest.Set {
	if r := in.renderingOf[w]; r != nil {
		return r.scope
	}
	return in.Set
}

// KubeVersions returns the versions of Kubernetes that the workload is for.
func (in *Input) KubeVersions(w *manifest.Workload) kubeversion.Range {
	if r := in.renderingOf[w]; r != nil && r.Chart != nil {
		return r.Chart.Release.KubeVersions()
	}
	return kubeversion.Range{Oldest: in.kubeVersion, Newest: in.kubeVersion}
}

// RenderingOf returns the chart or kustomization that the workload came from, or nil.
func (in *Input) RenderingOf(w *manifest.Workload) *Rendering { return in.renderingOf[w] }

// Generated reports whether the workload came from a chart or a kustomization.
// Its Document and its paths then refer to the generated text, not to its File.
func (in *Input) Generated(w *manifest.Workload) bool { return in.renderingOf[w] != nil }

// Excerpt is like the method of [manifest.Set], but also knows values files,
// templates and patches.
func (in *Input) Excerpt(pos manifest.Position, width int) (before, after string) {
	if before, after = in.Set.Excerpt(pos, width); before+after != "" || pos.Line == 0 {
		return before, after
	}
	file, err := yamldoc.Open(in.content(pos.File))
	if err != nil {
		return "", ""
	}
	return file.Excerpt(pos.Line, pos.Column, width)
}

func (in *Input) content(path string) (content []byte) {
	charts := slices.Clone(in.piped)
	for _, r := range in.Renderings {
		if r.Chart != nil {
			charts = append(charts, r.Chart)
		} else if content = r.Build.Content(path); content != nil {
			return content
		}
	}
	for _, chart := range charts {
		if content = chart.Content(path); content != nil {
			break
		}
	}
	return content
}
