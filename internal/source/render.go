package source

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sonde/sonde/internal/podspec/shell"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// renderCharts renders the charts side by side, and returns those that succeeded.
func (r *reader) renderCharts(ctx context.Context) []*helm.Output {
	settings, ok := r.helmSettings()
	if !ok {
		return nil
	}
	outputs, errs := make([]*helm.Output, len(r.charts)), make([]error, len(r.charts))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, path := range r.charts {
		group.Go(func() error {
			release, err := helm.Open(path, settings)
			if err == nil && !release.IsLibrary() {
				outputs[i], err = release.Render(ctx)
			}
			errs[i] = err
			return nil
		})
	}
	_ = group.Wait() // each chart's error is in errs

	// A missing helm or a broken values file fails every chart, and is reported once.
	reported := map[string]bool{}
	for i, path := range r.charts {
		err := errs[i]
		broken, inValues := errors.AsType[*helm.ValuesError](err)
		if inValues || errors.Is(err, helm.ErrNoHelm) {
			if reported[err.Error()] {
				continue
			}
			reported[err.Error()] = true
		}
		switch {
		case inValues:
			r.fail(broken.Path, broken.Err)
		case errors.Is(err, helm.ErrNoHelm):
			r.fail(path, text.Hint(errors.New("rendering a chart needs helm, which is not on the PATH"),
				"install Helm 3 or 4, as with: go install helm.sh/helm/v4/cmd/helm@latest (or see https://helm.sh/docs/intro/install)"))
		case err != nil:
			r.fail(path, err)
		case outputs[i] == nil:
			r.Skipped = append(r.Skipped, manifest.Skipped{Position: manifest.Position{File: path}, Reason: "a library chart"})
		}
	}
	return slices.DeleteFunc(outputs, func(o *helm.Output) bool { return o == nil })
}

// releaseName is Helm's rule, in chartutil.ValidateReleaseName.
var releaseName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9.]{0,51}[a-z0-9])?$`)

// helmSettings reads the values files. It reports whether there are charts to render with them.
func (r *reader) helmSettings() (settings helm.Settings, ok bool) {
	o := r.options
	if len(r.charts) == 0 {
		if len(o.Values)+len(o.Set)+len(o.Release) > 0 {
			r.note("--values, --set and --release have no effect: no chart was rendered")
		}
		return settings, false
	}
	settings, ok = helm.Settings{Set: o.Set, Name: o.Release, KubeVersion: o.KubeVersion}, true
	if o.Release != "" && !releaseName.MatchString(o.Release) {
		r.fail("", text.Hint(fmt.Errorf("--release %q is not a name that Helm accepts", o.Release), "use at most 53 lower-case letters, digits, dashes and dots"))
		ok = false
	}
	for _, path := range o.Values {
		data, err := yamlfiles.ReadFile(path)
		if err != nil {
			r.fail(path, text.Hint(err, "--values takes a file of Helm values"))
			ok = false
		}
		settings.Values = append(settings.Values, helm.File{Path: path, Data: data})
	}
	return settings, ok
}

// buildKustomizations returns the builds to judge, and every file that a build read.
// A base is judged only through its overlays, which may add what it lacks.
func (r *reader) buildKustomizations() (builds []*kustomize.Build, used map[string]bool) {
	used = map[string]bool{}
	bases, failures := map[string]bool{}, map[string]error{}
	for _, dir := range r.kustomizations {
		if kustomize.IsComponent(dir) {
			continue
		}
		build, err := kustomize.Run(dir)
		if err != nil {
			failures[dir] = err
			continue
		}
		builds = append(builds, build)
		for i, file := range build.Files {
			used[file.Path] = true
			bases[file.Path] = bases[file.Path] || i > 0 // the first is the kustomization's own file
		}
	}
	for _, dir := range r.kustomizations {
		if err := failures[dir]; err != nil && !used[kustomize.RealPath(kustomize.FileIn(dir))] {
			r.fail(kustomize.FileIn(dir), text.Hint(fmt.Errorf("the kustomization cannot be built: %w", err),
				"mend it, leave it out with --exclude, or run: kustomize build %s | sonde lint -", shell.Quote(dir)))
		}
	}
	return slices.DeleteFunc(builds, func(b *kustomize.Build) bool { return bases[b.Files[0].Path] && !r.named[yamlfiles.Abs(b.Dir)] }), used
}

func (r *reader) addChart(ctx context.Context, output *helm.Output, plain *manifest.Set) {
	set := manifest.Parse(output.Release.Path, output.Text)
	for _, w := range set.Workloads {
		w.File = output.Template(w.Document)
	}
	inTemplate := func(at manifest.Position) manifest.Position {
		if at.Line == 0 {
			return at
		}
		return manifest.Position{File: output.Template(output.DocumentAt(at.Line, at.Column))}
	}
	locate := func(doc int, path manifest.Path) manifest.Position { return output.Position(ctx, doc, path) }
	r.addRendering(&Rendering{Chart: output}, set, plain, inTemplate, locate)
}

func (r *reader) addBuild(build *kustomize.Build, plain *manifest.Set) {
	set := manifest.Parse(build.Dir, build.Text)
	for _, w := range set.Workloads {
		w.File = build.Resource(w.Document)
	}
	inKustomization := func(manifest.Position) manifest.Position { return manifest.Position{File: kustomize.FileIn(build.Dir)} }
	r.addRendering(&Rendering{Build: build}, set, plain, inKustomization, build.Position)
}

// A locator finds the place that set a field of a generated document.
type locator func(doc int, path manifest.Path) manifest.Position

// addRendering adds generated objects to the input. fileOf gives the user's file
// for a position in the generated text.
func (r *reader) addRendering(rendering *Rendering, set, plain *manifest.Set, fileOf func(manifest.Position) manifest.Position, locate locator) {
	set.Workloads = slices.DeleteFunc(set.Workloads, func(w *manifest.Workload) bool { return r.excludes(w.File) })
	for _, w := range set.Workloads {
		r.renderingOf[w] = rendering
		setOrigin(w, locate)
	}
	for i := range set.Skipped {
		set.Skipped[i].Position = fileOf(set.Skipped[i].Position)
	}
	for _, e := range set.Errors {
		e.Position = fileOf(e.Position)
	}
	rendering.scope = &manifest.Set{}
	appendObjects(rendering.scope, plain)
	appendObjects(rendering.scope, set)
	appendObjects(r.Set, set)
	r.Skipped, r.Errors = append(r.Skipped, set.Skipped...), append(r.Errors, set.Errors...)
	r.Renderings = append(r.Renderings, rendering)
}

func appendObjects(to, from *manifest.Set) {
	to.Workloads = append(to.Workloads, from.Workloads...)
	to.ConfigMaps = append(to.ConfigMaps, from.ConfigMaps...)
	to.Secrets = append(to.Secrets, from.Secrets...)
	to.Services = append(to.Services, from.Services...)
	to.Namespaces = append(to.Namespaces, from.Namespaces...)
	to.Claims = append(to.Claims, from.Claims...)
	to.Budgets = append(to.Budgets, from.Budgets...)
	to.Autoscalers = append(to.Autoscalers, from.Autoscalers...)
}

// setOrigin makes the workload's positions point into the user's files.
func setOrigin(w *manifest.Workload, locate locator) {
	w.DocumentOrigin = func(path manifest.Path) manifest.Position { return locate(w.Document, path) }
	w.Origin = func(path manifest.Path) manifest.Position { return w.DocumentOrigin(w.Locate(path)) }
	for _, e := range slices.Concat(w.Problems, w.Warnings) {
		e.Position = w.Origin(e.Field)
	}
}
