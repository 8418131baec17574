package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/source/gitops"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/shellword"
	"github.com/sonde/sonde/internal/workload"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// renderUnit may return outputs along with an error. They are then a part of the whole.
func (r *reader) renderUnit(ctx context.Context, u *unit, objects func() objectIndex) ([]*output, error) {
	switch {
	case u.file != nil:
		o, err := r.parseFile(ctx, *u.file)
		return []*output{o}, err
	case u.source != nil:
		return r.render(ctx, *u.source, nil)
	}
	sources, failure := u.deployer.Sources(gitops.Checkout{
		Tops: r.tops(u.root.path),
		Find: func(kind, namespace, name string) gitops.Object { return objects().find(u, kind, namespace, name) },
	})
	var all []*output
	for _, s := range sources {
		if s.Path != "" && r.excludes(s.Path) {
			continue
		}
		outputs, err := r.renderOnce(ctx, s, u.deployer)
		all, failure = append(all, outputs...), cmp.Or(failure, err)
	}
	return all, failure
}

// renderOnce shares the work between environments in which a deployer is the same.
func (r *reader) renderOnce(ctx context.Context, s gitops.Source, by *gitops.Deployer) ([]*output, error) {
	key, err := json.Marshal(s)
	if err != nil || s.Tool == gitops.Generated {
		return r.render(ctx, s, by)
	}
	sum := sha256.Sum256(fmt.Append(key, by.ID(), by.File))
	return r.rendered.Get(sum, func() ([]*output, error) { return r.render(ctx, s, by) })
}

// render renders a source. by is nil for that of a root.
func (r *reader) render(ctx context.Context, s gitops.Source, by *gitops.Deployer) (outputs []*output, err error) {
	o := &output{rendering: &Rendering{}}
	if by != nil {
		o.rendering.Deployer = by.Kind + " " + by.Name
	}
	switch outputs = []*output{o}; s.Tool {
	case gitops.Helm:
		err = r.renderChart(ctx, o, s, by)
	case gitops.Kustomize:
		err = build(o, s)
	case gitops.Generated:
		for _, object := range s.Objects {
			if d := gitops.AsDeployer(object); d != nil {
				o.deployers = append(o.deployers, d)
			}
		}
	case gitops.Plain, gitops.Helmfile:
		outputs, err = r.readListed(ctx, s)
	}
	if by != nil && s.Path != "" && s.Tool != gitops.Plain {
		o.used = append(o.used, yamlfiles.RealPath(s.Path))
	}
	o.takeDeployers()
	for _, o := range outputs {
		if cluster := r.options.Cluster; cluster != nil && s.Tool == gitops.Helm {
			o.move(cluster.Namespace, metav1.NamespaceDefault)
		}
		o.move(metav1.NamespaceDefault, s.Namespace)
		o.Workloads = slices.DeleteFunc(o.Workloads, func(w *manifest.Workload) bool { return r.excludes(w.File) })
		for _, w := range o.Workloads {
			if s.KeepsReplicas && workload.Autoscaler(&o.Set, w) != nil {
				w.Controller.Replicas = nil
			}
		}
	}
	return outputs, err
}

func (r *reader) readListed(ctx context.Context, s gitops.Source) (outputs []*output, failure error) {
	for _, path := range slices.DeleteFunc(slices.Clone(s.Files), r.excludes) {
		o := &output{}
		data, err := yamlfiles.ReadFile(path)
		if err == nil && s.Tool == gitops.Helmfile {
			o.deployers, err = gitops.HelmfileReleases(path, data)
		} else if err == nil {
			o, err = r.parseFile(ctx, yamlfiles.File{Path: path, Data: data})
		}
		o.used = []string{yamlfiles.RealPath(path)}
		outputs, failure = append(outputs, o), cmp.Or(failure, err)
	}
	return outputs, failure
}

func (r *reader) renderChart(ctx context.Context, o *output, s gitops.Source, by *gitops.Deployer) (err error) {
	path := s.Path
	if path == "" {
		if path, err = r.charts.Pull(ctx, s.Remote); err != nil {
			return err
		}
	}
	for _, file := range s.Settings.Values {
		if file.Path != "" {
			o.used = append(o.used, yamlfiles.RealPath(file.Path))
		}
	}
	release, err := r.charts.Open(ctx, path, r.settingsFor(s))
	if err != nil {
		return err
	}
	if release.IsLibrary() {
		o.Skipped = []manifest.Skipped{{Position: manifest.Position{File: path}, Reason: libraryChart}}
		return nil
	}
	if o.chart, err = release.Render(ctx); err != nil {
		return err
	}
	for _, dir := range o.chart.Subcharts() {
		o.used = append(o.used, yamlfiles.RealPath(filepath.Join(dir, helm.ChartFile)))
	}
	text, from := o.chart.Text, chartOrigin(ctx, o.chart)
	if s.Path == "" {
		from = outsideCache(from, path, by)
	}
	for _, edit := range s.Edits {
		b, err := kustomize.PostRender(text, from.locate, edit)
		if err != nil {
			return fmt.Errorf("its post-renderer fails: %w", err)
		}
		before := from
		file := func(doc int) string { return before.file(b.Declared(doc)) }
		text, from = b.Text, &origin{file: file, locate: b.Position}
	}
	o.rendering.Chart = o.chart
	o.parse(path, text, from)
	if len(release.Values) == 0 {
		o.refuseTemplates(isReplaceMe)
	}
	return o.chart.Missing()
}

const libraryChart = "a library chart"

// settingsFor adds the flags to a source's settings, if its chart is in the input.
func (r *reader) settingsFor(s gitops.Source) helm.Settings {
	settings := s.Settings
	settings.Namespace = cmp.Or(settings.Namespace, s.Namespace, metav1.NamespaceDefault)
	settings.KubeVersion = cmp.Or(r.options.KubeVersion, settings.KubeVersion)
	if cluster := r.options.Cluster; cluster != nil {
		settings.Namespace, settings.APIVersions, settings.WithCRDs = cluster.Namespace, cluster.APIVersions, true
	}
	if s.Path != "" && r.found[yamlfiles.RealPath(s.Path)] {
		settings.Values = slices.Concat(settings.Values, r.values)
		settings.Set = slices.Concat(settings.Set, r.options.Set)
		settings.Name = cmp.Or(r.options.Release, settings.Name)
	}
	return settings
}

func chartOrigin(ctx context.Context, chart *helm.Output) *origin {
	return &origin{
		file:   chart.Template,
		locate: func(doc int, path manifest.Path) manifest.Position { return chart.Position(ctx, doc, path) },
	}
}

// outsideCache points at the deployer in place of the files of a fetched chart, which
// the user cannot edit.
func outsideCache(from *origin, cached string, by *gitops.Deployer) *origin {
	return &origin{
		file: func(int) string { return by.File },
		locate: func(doc int, path manifest.Path) manifest.Position {
			if at := from.locate(doc, path); !yamlfiles.Within(cached, at.File) {
				return at
			}
			return by.Position()
		},
	}
}

func build(o *output, s gitops.Source) error {
	options := kustomize.Options{Checkout: s.Checkout}
	if len(s.Edits) > 0 {
		options.Edit = &s.Edits[0]
	}
	b, err := kustomize.Run(s.Path, options)
	for _, file := range b.Files {
		// The bases of an overlay that does not build are still judged by themselves.
		if err == nil || !kustomize.IsFileName(filepath.Base(file.Path)) {
			o.used = append(o.used, file.Path)
		}
	}
	if err != nil {
		return text.Hint(fmt.Errorf("the kustomization cannot be built: %w", err),
			"mend it, or run: kustomize build %s | sonde lint -", shellword.Quote(s.Path))
	}
	built := b.Text
	if s.Variables != nil {
		built = s.Variables.Substitute(built)
	}
	o.rendering.Build = b
	o.parse(s.Path, built, &origin{b.Resource, b.Position, b.FileWith})
	if s.Variables == nil || !s.Variables.Complete {
		o.refuseTemplates(isPlaceholder)
	}
	return nil
}
