package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sonde/sonde/internal/source/gitops"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/source/once"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/shellword"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// A reader fills an Input.
type reader struct {
	*Input
	options Options
	stdin   io.Reader
	// values are the files of --values.
	values []helm.File

	// named holds the absolute form of each path on the command line. Some are folders.
	named   map[string]bool
	folders []string
	roots   []*root
	// found holds the real paths of the charts and kustomizations among the roots.
	found map[string]bool
	// pointers say how to use the Compose files and Dockerfiles in the input.
	pointers []string

	charts    helm.Charts
	rendered  once.Map[[sha256.Size]byte, []*output]
	deployers int

	placed   map[*output]*placement
	reported map[string]bool
	// needsHelm is the first chart that could not be rendered for lack of helm.
	needsHelm string
}

func (r *reader) read(ctx context.Context, paths []string) {
	if !r.checkOptions() {
		return
	}
	paths = slices.Clone(paths)
	for i, path := range paths {
		name := filepath.Base(path)
		if !r.options.NoRender && (name == helm.ChartFile || kustomize.IsFileName(name)) && isFile(path) {
			paths[i] = filepath.Dir(path)
		}
		if r.named[yamlfiles.Abs(paths[i])] = true; isFolder(paths[i]) {
			r.folders = append(r.folders, filepath.Clean(paths[i]))
		}
	}
	finder := yamlfiles.Finder{Skip: r.takes}
	for _, path := range paths {
		finder.Find(path)
	}
	for _, folder := range finder.Empty {
		r.skip(folder, yamlfiles.EmptyFolder)
		if file := filepath.Join(folder, "Dockerfile"); isFile(file) {
			r.pointToInit(file, nil)
		}
	}
	if o := r.options; len(o.Values)+len(o.Set)+len(o.Release) > 0 && !slices.ContainsFunc(r.roots, isChart) {
		r.note("--values, --set and --release have no effect: no chart was rendered")
	}
	for _, file := range finder.Files {
		r.addRoot(file.Path, "", file.Path, &unit{stage: files, file: &file})
	}
	units := r.renderAll(ctx)
	r.assemble(units)
	for _, u := range units {
		if u.file != nil && len(r.Workloads) == 0 && composeServices(u.file.Data) != nil {
			r.pointToInit(u.file.Path, composeServices(u.file.Data))
		}
	}
	if len(r.Workloads) == 0 {
		r.Notes = append(r.Notes, r.pointers...)
	}
}

func isChart(r *root) bool { return r.units[0].source.Tool == gitops.Helm }

// releaseName is Helm's rule, in chartutil.ValidateReleaseName.
var releaseName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9.]{0,51}[a-z0-9])?$`)

// checkOptions also reads the values files.
func (r *reader) checkOptions() bool {
	fail := func(path string, err error, hint string) {
		r.Errors = append(r.Errors, unreadable(path, text.Hint(err, "%s", hint)))
	}
	for _, pattern := range r.options.Exclude {
		if !doublestar.ValidatePattern(filepath.ToSlash(pattern)) {
			fail("", fmt.Errorf("--exclude %q is not a valid glob", pattern),
				"close each [ and {, as in: **/testdata/*.{yaml,json}")
		}
	}
	if name := r.options.Release; name != "" && !releaseName.MatchString(name) {
		fail("", fmt.Errorf("--release %q is not a name that Helm accepts", name),
			"use at most 53 lower-case letters, digits, dashes and dots")
	}
	for _, path := range r.options.Values {
		data, err := yamlfiles.ReadFile(path)
		if err != nil {
			fail(path, err, "--values takes a file of Helm values")
		}
		r.values = append(r.values, helm.File{Path: path, Data: data})
	}
	return len(r.Errors) == 0
}

// testFolder matches the input of a program's tests, which is often wrong on purpose.
var testFolder = regexp.MustCompile(`(^|/)(tests?[-_/]?data|fixtures|__fixtures__|__snapshots__)$`)

// takes is called for each file and folder of the walk. It notes charts and
// kustomizations, and reports whether the walk should leave the path alone.
func (r *reader) takes(path string, isDir bool) bool {
	switch {
	case r.excludes(path):
		return true
	case isDir && testFolder.MatchString(filepath.ToSlash(path)) && !r.named[yamlfiles.Abs(path)]:
		r.skip(path, "test data; name the folder to read it")
		return true
	case !isDir && isDockerfileName(path) && isFile(path):
		r.skip(path, "a Dockerfile")
		r.pointToInit(path, nil)
		return true
	case r.options.NoRender:
	case !isDir && kustomize.IsFileName(filepath.Base(path)) && isFile(path): // its folder is a root
		return true
	case (isDir && helm.IsChart(path)) || (!isDir && helm.IsPackageName(path) && isFile(path)):
		r.addChart(path)
		return true
	case isDir && kustomize.FileIn(path) != "" && !kustomize.IsComponent(path):
		source := &gitops.Source{Tool: gitops.Kustomize, Path: path, Checkout: r.tops(path)[0]}
		r.addRoot(path, path, kustomize.FileIn(path), &unit{stage: kustomizations, source: source})
	}
	return false
}

var makesDeployers = regexp.MustCompile(`kind: *["']?(Application|HelmRelease|Kustomization)`)

func (r *reader) addChart(path string) {
	u := unit{stage: charts, source: &gitops.Source{Tool: gitops.Helm, Path: path}}
	if helm.Mentions(path, makesDeployers) {
		u.stage = chartsOfDeployers
	}
	units := []*unit{&u}
	switch variants := slices.DeleteFunc(helm.Variants(path), r.excludes); {
	case len(r.values) > 0 || len(variants) == 0:
	case r.options.Variants:
		for _, name := range variants {
			source := *u.source
			variant := &unit{stage: u.stage, source: &source, environment: name}
			data, err := yamlfiles.ReadFile(name)
			source.Settings.Values, variant.err, variant.done = []helm.File{{Path: name, Data: data}}, err, err != nil
			units = append(units, variant)
		}
	case r.named[yamlfiles.Abs(path)]:
		r.note("%s is rendered with its defaults; for an environment, add -f %s", path, shellword.Quote(variants[0]))
	}
	r.addRoot(path, path, filepath.Join(path, helm.ChartFile), units...)
}

// addRoot adds a root that a deployer would use by its folder, and anything else by its file.
// If the user named it, only a deployer can take its place.
func (r *reader) addRoot(path, folder, file string, units ...*unit) {
	added := &root{path: path, units: units}
	if folder != "" {
		key := yamlfiles.RealPath(folder)
		if r.found[key] {
			return
		}
		added.keys, r.found[key] = []string{key}, true
	}
	if !r.named[yamlfiles.Abs(path)] {
		added.keys = append(added.keys, yamlfiles.RealPath(file))
	}
	for _, u := range units {
		u.root, u.environment = added, cmp.Or(u.environment, path)
	}
	r.roots = append(r.roots, added)
}

// tops returns the folders that may be the top of the repository that has the path: that
// of Git, the working folder, and the folder that the user named.
func (r *reader) tops(path string) (tops []string) {
	dir := path
	if !isFolder(path) {
		dir = filepath.Dir(path)
	}
	if top := yamlfiles.RepositoryRoot(dir); isFolder(filepath.Join(top, ".git")) ||
		isFile(filepath.Join(top, ".git")) {
		tops = append(tops, top)
	}
	for _, top := range slices.Concat([]string{"."}, r.folders) {
		if yamlfiles.Within(yamlfiles.Abs(top), yamlfiles.Abs(dir)) {
			tops = append(tops, top)
		}
	}
	if tops == nil {
		return []string{dir}
	}
	return slices.Compact(tops)
}

// excludes reports whether an --exclude glob matches the path or a folder above it.
func (r *reader) excludes(path string) bool {
	return slices.ContainsFunc(r.options.Exclude, func(pattern string) bool {
		name := filepath.Clean(path)
		if filepath.IsAbs(pattern) {
			name = yamlfiles.Abs(path)
		} else if rel, err := filepath.Rel(yamlfiles.Abs("."), name); err == nil && filepath.IsLocal(rel) {
			name = rel
		}
		return doublestar.MatchUnvalidated(strings.TrimSuffix(filepath.ToSlash(filepath.Clean(pattern)), "/**")+"/**", filepath.ToSlash(name))
	})
}

func (r *reader) skip(path, reason string) {
	r.Skipped = append(r.Skipped, manifest.Skipped{Position: manifest.Position{File: path}, Reason: reason})
}

func (r *reader) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}
