package fix

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// An Editor writes fixes to the files that an input was read from: a manifest, a
// chart's values and templates, or the files of a kustomization.
type Editor struct {
	input *source.Input
	// files are keyed by their real paths, because one file may have several names.
	files map[string]*userFile
	// charts and builds hold each rendering's output with the fixes so far.
	charts map[*source.Rendering]*helm.Output
	builds map[*source.Rendering]*kustomize.Build
	// edited holds the files that have each workload's fix.
	edited map[*manifest.Workload][]string
	// written holds a workload's fix if it was written with equivalents.
	written map[*manifest.Workload]*Fix
	// place is the file that the user chose for the fixes, or "".
	place string
}

// NewEditor remembers the input's files as they are now. Call it before the
// drills, so that Write can tell if someone changed a file meanwhile.
func NewEditor(input *source.Input) *Editor {
	e := &Editor{
		written: map[*manifest.Workload]*Fix{},
		input:   input, files: map[string]*userFile{}, edited: map[*manifest.Workload][]string{},
		charts: map[*source.Rendering]*helm.Output{}, builds: map[*source.Rendering]*kustomize.Build{},
	}
	for _, w := range input.Workloads {
		if key := yamlfiles.RealPath(w.File); !input.Generated(w) && e.files[key] == nil {
			e.files[key] = readUserFile(w.File)
		}
	}
	return e
}

// Choose makes the file the place for all fixes. For a kustomization it may also be a folder.
// It returns an error unless the workload is made from that file.
func (e *Editor) Choose(place string, w *manifest.Workload) error {
	e.place = cmp.Or(kustomize.FileIn(place), place)
	var reads bool
	switch r := e.input.RenderingOf(w); {
	case r == nil:
		reads = yamlfiles.RealPath(w.File) == yamlfiles.RealPath(e.place)
	case r.Chart != nil:
		_, reads = r.Chart.Release.EditingIn(e.place)
	default:
		reads = r.Build.Content(yamlfiles.RealPath(e.place)) != nil
	}
	if !reads {
		return text.Hint(fmt.Errorf("%s %s is not made from %s, so a fix there could not be proved", w.Kind, w.Name, place),
			"name the chart's values.yaml, a file that you pass with -f, or a file that the kustomization reads")
	}
	return nil
}

// editing returns the release with the chosen file as the one to edit.
func (e *Editor) editing(release *helm.Release) *helm.Release {
	if e.place != "" {
		release, _ = release.EditingIn(e.place) // Choose has checked it
	}
	return release
}

// save makes the changes, and returns all the files that the workload's fix has changed so far.
func (e *Editor) save(f *Fix, changes []fileChange) ([]string, error) {
	changes = slices.DeleteFunc(changes, func(c fileChange) bool { return bytes.Equal(c.content, c.file.content) })
	if err := replaceAll(changes); err != nil {
		return nil, err
	}
	names := e.edited[f.spec.Workload]
	for _, change := range changes {
		names = append(names, change.file.name)
	}
	e.edited[f.spec.Workload] = slices.Compact(slices.Sorted(slices.Values(names)))
	return e.edited[f.spec.Workload], nil
}

// file returns the file of that name. content is what it held when the input was read.
func (e *Editor) file(name string, content []byte) *userFile {
	key := yamlfiles.RealPath(name)
	if e.files[key] == nil {
		e.files[key] = &userFile{name, content}
	}
	return e.files[key]
}

// Written is the result of a Write.
type Written struct {
	// Files are the files that hold the fix.
	Files []string
	// Note, if not empty, says that an equivalent fix was written, or that the
	// edited file is generated.
	Note string
	// Spec is the pod to prove. It has all of the fix, written or not.
	Spec *podspec.Spec
	// Changes has a line for each part of the fix, in the form in which it was written.
	Changes []string

	missed []miss
}

// A Refusal says why a fix, or a part of it, was not written.
type Refusal struct {
	// Template is the chart's template that no value can change as needed, or "".
	Template string
	// Lines are what to add to Template. Without a template they are the fix's patch.
	Lines string

	reason error
}

func (r *Refusal) Error() string { return r.reason.Error() }
func (r *Refusal) Unwrap() error { return r.reason }

// Advice returns the way out.
func (r *Refusal) Advice() string {
	return cmp.Or(text.HintOf(r.reason), "apply the patch where this manifest is made")
}

// Write writes the fix. It may be called for several workloads, and again for a
// fix that has grown, but not concurrently.
//
// Every error is a *Refusal. A manifest or a kustomization gets all of the fix or
// none. A chart gets the parts that it can take, so Files may be set
// along with a refusal.
func (e *Editor) Write(ctx context.Context, f *Fix) (Written, error) {
	var (
		written Written
		err     error
	)
	switch r := e.input.RenderingOf(f.spec.Workload); {
	case r == nil:
		written, err = e.writeManifest(f)
	case r.Deployer != "":
		err = text.Hint(fmt.Errorf("the pod is rendered for %s, and --fix does not edit what such an object passes on", r.Deployer),
			"apply the patch there, or name the chart with -f and its values file, or the kustomization")
	case r.Chart != nil:
		written, err = e.writeValues(ctx, r, f)
	default:
		written, err = e.writeOverlay(r, f)
	}
	if written.Spec == nil {
		written.Spec = f.Spec()
	}
	for _, s := range cmp.Or(e.written[f.spec.Workload], f).settings() {
		line := s.describe(f.spec.Workload)
		missed := slices.ContainsFunc(written.missed, func(m miss) bool { return slices.Equal(m.path, s.path) })
		if missed && len(written.Files) > 0 {
			line += " (not written)"
		}
		written.Changes = append(written.Changes, line)
	}
	if _, refused := errors.AsType[*Refusal](err); err != nil && !refused {
		err = &Refusal{Lines: f.Patch().Text, reason: err}
	}
	return written, err
}

func (e *Editor) writeManifest(f *Fix) (Written, error) {
	name := f.spec.Workload.File
	file := e.file(name, nil)
	if err := file.check(); err != nil {
		return Written{}, err
	}
	edited, _, err := withSettings(file.content, f.spec.Workload, f.settings()...)
	if err == nil {
		err = file.replace(edited)
	}
	if err != nil {
		return Written{}, err
	}
	written := Written{Files: []string{name}}
	if helm.IsOutput(file.content) {
		written.Note = name + " is the output of helm template, so rendering again will undo the fix; name the chart's folder to fix its values"
	}
	return written, nil
}
