package fix

import (
	"cmp"
	"context"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/workload"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// Lacking returns the overlays and the values files, beside those that a fix was written for, in
// which the same workload does not have it. Shared is the file that would give it to all, or "".
func (e *Editor) Lacking(ctx context.Context, f *Fix) (siblings []string, shared string) {
	w := f.spec.Workload
	f = cmp.Or(e.written[w], f)
	switch r := e.input.RenderingOf(w); {
	case r == nil || r.Deployer != "":
	case r.Chart != nil:
		output := cmp.Or(e.charts[r], r.Chart)
		for _, release := range siblingReleases(output.Release) {
			if f.lacksIn(counterpart(ctx, release, output, w)) {
				file, _ := release.Editable()
				siblings = append(siblings, file.Path)
			}
		}
		if !output.Release.EditsDefaults() && len(output.Release.Templates()) > 0 {
			shared = filepath.Join(output.Release.Path, "values.yaml")
		}
	default:
		build := e.currentBuild(r)
		resource := yamlfiles.RealPath(build.Resource(w.Document))
		for _, sibling := range siblingBuilds(build) {
			if slices.ContainsFunc(manifest.Parse(sibling.Dir, sibling.Text).Workloads, func(other *manifest.Workload) bool {
				return other.Kind == w.Kind && yamlfiles.RealPath(sibling.Resource(other.Document)) == resource &&
					f.lacksIn(other)
			}) {
				siblings, shared = append(siblings, sibling.Dir), build.Name(resource)
			}
		}
	}
	return siblings, shared
}

// siblingBuilds builds the kustomizations in the folders beside this one's, other than its bases.
func siblingBuilds(build *kustomize.Build) (all []*kustomize.Build) {
	for _, dir := range inSiblingFolders(build.Dir, "") {
		if file := kustomize.FileIn(dir); file != "" && build.Content(yamlfiles.RealPath(file)) == nil {
			if sibling, err := build.Beside(dir); err == nil { // sonde lint reports one that does not build
				all = append(all, sibling)
			}
		}
	}
	return all
}

// inSiblingFolders returns the path of name in dir, and in each folder beside it.
func inSiblingFolders(dir, name string) (paths []string) {
	entries, _ := os.ReadDir(filepath.Join(dir, "..")) // a folder that cannot be read shows no sibling
	for _, entry := range entries {
		if entry.IsDir() {
			paths = append(paths, filepath.Join(dir, "..", entry.Name(), name))
		}
	}
	return paths
}

// siblingReleases returns the release with each other environment's values file in place of its last.
func siblingReleases(release *helm.Release) (all []*helm.Release) {
	paths, kept := helm.Variants(release.Path), release.Values
	if n := len(kept); n > 0 {
		dir, name := filepath.Split(kept[n-1].Path)
		beside, _ := filepath.Glob(filepath.Join(dir, "*.y*ml")) // an odd folder name matches nothing
		if paths, kept = append(paths, beside...), kept[:n-1]; dir != "" {
			paths = append(paths, inSiblingFolders(dir, name)...)
		}
	}
	seen := map[string]bool{yamlfiles.RealPath(filepath.Join(release.Path, "values.yaml")): true}
	for _, file := range release.Values {
		seen[yamlfiles.RealPath(file.Path)] = true
	}
	values := release.Merged()
	for _, path := range paths {
		if seen[yamlfiles.RealPath(path)] || helm.IsChart(filepath.Dir(path)) && !sameFolder(path, release.Path) {
			continue
		}
		seen[yamlfiles.RealPath(path)] = true
		file := readUserFile(path)
		root := yamldoc.FirstRoot(file.content)
		setsValue := func(p yamldoc.Pair) bool { return values.At(manifest.Path{}.Key(p.Name())) != nil }
		if yamldoc.Get(root, "apiVersion") == nil && slices.ContainsFunc(yamldoc.Pairs(root), setsValue) {
			all = append(all, release.WithValues(append(slices.Clone(kept), helm.File{Path: path, Data: file.content})))
		}
	}
	return all
}

func sameFolder(file, dir string) bool {
	return yamlfiles.RealPath(filepath.Dir(file)) == yamlfiles.RealPath(dir)
}

// counterpart returns the workload of another release that stands for w in the output, or nil.
func counterpart(
	ctx context.Context, release *helm.Release, output *helm.Output, w *manifest.Workload,
) *manifest.Workload {
	other, err := release.Render(ctx)
	if err != nil { // sonde lint reports it
		return nil
	}
	var found *manifest.Workload
	for _, candidate := range manifest.Parse(w.File, other.Text).Workloads {
		if candidate.Kind == w.Kind && other.Template(candidate.Document) == output.Template(w.Document) &&
			(candidate.Name == w.Name || found == nil) {
			found = candidate
		}
	}
	return found
}

// lacksIn reports whether another environment's workload, which may be nil, lacks a part of the fix.
func (f *Fix) lacksIn(w *manifest.Workload) bool {
	if w == nil {
		return false
	}
	grace := w.Pod.Spec.TerminationGracePeriodSeconds
	if f.podGrace > 0 && (grace == nil || *grace < int64(f.podGrace)) {
		return true
	}
	// Other limits may suit the other environment's number of replicas.
	if old := f.spec.Controller(); f.rolling != nil && reflect.DeepEqual(w.Controller.MaxSurge, old.MaxSurge) &&
		reflect.DeepEqual(w.Controller.MaxUnavailable, old.MaxUnavailable) {
		return true
	}
	return slices.ContainsFunc(f.containers, func(cf *containerFix) bool {
		c := podspec.Container(&w.Pod.Spec, cf.name)
		return c != nil && cf.lacksIn(c)
	})
}

func (cf *containerFix) lacksIn(c *corev1.Container) bool {
	for kind, handler := range cf.newProbes {
		if p := manifest.ProbeOf(c, kind); handler != nil && p == nil {
			return true
		}
	}
	for _, change := range cf.changes {
		if p := manifest.ProbeOf(c, change.Probe); p != nil && valueOf(p, change.Field) < change.To {
			return true
		}
	}
	if p := c.LivenessProbe; cf.liveness != nil && p != nil &&
		(p.TCPSocket != nil || p.Exec != nil && podspec.OnlyLooks(p.Exec.Command)) {
		return true
	}
	return workload.PreStopSleep(c) < time.Duration(cf.preStopSleep)*time.Second
}

func valueOf(p *corev1.Probe, field Field) int32 {
	var grace int32
	if p.TerminationGracePeriodSeconds != nil {
		grace = int32(min(*p.TerminationGracePeriodSeconds, math.MaxInt32))
	}
	return map[Field]int32{
		InitialDelay: p.InitialDelaySeconds, Timeout: p.TimeoutSeconds, Period: p.PeriodSeconds,
		FailureThreshold: p.FailureThreshold, Grace: grace,
	}[field]
}
