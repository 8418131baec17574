package source

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// A reader fills an Input.
type reader struct {
	*Input
	options Options

	// charts and kustomizations are the paths that the walk found.
	charts, kustomizations []string
	// named holds the absolute form of each path on the command line.
	named map[string]bool
	// pointers say how to use the Compose files and Dockerfiles in the input.
	pointers []string
}

func (r *reader) read(ctx context.Context, paths []string, stdin io.Reader) {
	for _, pattern := range r.options.Exclude {
		if !doublestar.ValidatePattern(filepath.ToSlash(pattern)) {
			r.fail("", text.Hint(fmt.Errorf("--exclude %q is not a valid glob", pattern), "close each [ and {, as in: **/testdata/*.{yaml,json}"))
			return
		}
	}
	finder := yamlfiles.Finder{Skip: r.takes}
	r.named = map[string]bool{}
	for _, path := range paths {
		if name := filepath.Base(path); !r.options.NoRender && (name == helm.ChartFile || kustomize.IsFileName(name)) && isFile(path) {
			path = filepath.Dir(path)
		}
		r.named[yamlfiles.Abs(path)] = true
		finder.Find(path)
	}
	for _, folder := range finder.Empty {
		r.Skipped = append(r.Skipped, manifest.Skipped{Position: manifest.Position{File: folder}, Reason: yamlfiles.EmptyFolder})
		if file := filepath.Join(folder, "Dockerfile"); isFile(file) {
			r.pointToInit(file, nil)
		}
	}

	builds, used := r.buildKustomizations()
	plain := slices.DeleteFunc(finder.Files, func(file yamlfiles.File) bool {
		return len(used) > 0 && !r.named[yamlfiles.Abs(file.Path)] && used[kustomize.RealPath(file.Path)]
	})
	for file := range yamlfiles.Read(plain, stdin) {
		r.addFile(ctx, file)
	}
	shared := *r.Set
	for _, build := range builds {
		r.addBuild(build, &shared)
	}
	for _, output := range r.renderCharts(ctx) {
		r.addChart(ctx, output, &shared)
	}
	if len(r.Workloads) == 0 {
		r.Notes = append(r.Notes, r.pointers...)
	}
}

// takes is called for each file and folder of the walk. It notes charts and
// kustomizations, and reports whether the walk should leave the path alone.
func (r *reader) takes(path string, isDir bool) bool {
	switch {
	case r.excludes(path):
		return true
	case !isDir && isDockerfileName(path) && isFile(path):
		r.Skipped = append(r.Skipped, manifest.Skipped{Position: manifest.Position{File: path}, Reason: "a Dockerfile"})
		r.pointToInit(path, nil)
		return true
	case r.options.NoRender:
	case (isDir && helm.IsChart(path)) || (!isDir && helm.IsPackageName(path) && isFile(path)):
		r.charts = appendPath(r.charts, path)
		return true
	case isDir && kustomize.FileIn(path) != "":
		r.kustomizations = appendPath(r.kustomizations, path)
	}
	return false
}

// appendPath adds path unless the list has it in some spelling.
func appendPath(paths []string, path string) []string {
	abs := yamlfiles.Abs(path)
	if slices.ContainsFunc(paths, func(other string) bool {
		return filepath.Base(other) == filepath.Base(path) && yamlfiles.Abs(other) == abs
	}) {
		return paths
	}
	return append(paths, path)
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

func (r *reader) addFile(ctx context.Context, file yamlfiles.File) {
	if file.Err != nil {
		r.fail(file.Path, file.Err)
		return
	}
	workloads, skipped := len(r.Workloads), len(r.Skipped)
	r.Add(file.Path, file.Data)
	if len(r.Workloads) == workloads && len(r.Skipped) == skipped+1 && r.Skipped[skipped].Kind == "" {
		if services := composeServices(file.Data); len(services) > 0 {
			r.Skipped[skipped].Reason = "a Compose file"
			r.pointToInit(file.Path, services)
		}
	}
	if !file.Piped || r.options.NoRender {
		return
	}
	if output := helm.Piped(file.Data); output != nil {
		r.piped = append(r.piped, output)
		for _, w := range r.Workloads[workloads:] {
			if output.HasSource(w.Document) {
				setOrigin(w, func(doc int, path manifest.Path) manifest.Position { return output.Position(ctx, doc, path) })
			}
		}
	}
}

// fail records that a file, a chart or a flag's value cannot be used.
func (r *reader) fail(path string, err error) {
	e := yamlfiles.Unreadable(err)
	hint := text.HintOf(err)
	if hint == "" {
		hint = e.Hint
	}
	r.Errors = append(r.Errors, &manifest.Error{
		Position: manifest.Position{File: path, Line: e.Line, Column: e.Column},
		Message:  e.Message, Hint: hint, Cause: manifest.Unreadable,
	})
}

func (r *reader) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}
