package fix

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// An overlay is a kustomization under edit. An edit is kept only if the build then
// gives the wanted pod, and nothing else has changed.
type overlay struct {
	workload *manifest.Workload
	// build has the edits that were kept so far.
	build *kustomize.Build
	// shared holds the files that other kustomizations of the input read.
	shared map[string]bool
	// home is the index, in the build's Files, of the kustomization that gets the fix.
	home int
	// only, if not "", is the one file that may be edited.
	only string
}

// writeOverlay edits the files that set the fields if they are the kustomization's
// own, and adds a patch for the other fields.
func (e *Editor) writeOverlay(r *source.Rendering, f *Fix) (written Written, err error) {
	build, err := e.editOverlay(r, f)
	others := e.otherBuilds(r)
	for _, s := range f.settings() {
		if err != nil {
			break
		}
		overlay := overlayThatParts(others, build, s)
		if other, delay, ok := f.withLivenessDelay(s); ok && overlay != "" {
			written.Note = delayNote(fmt.Sprintf(
				"%s changes the livenessProbe of container %q, and would not change a startupProbe",
				overlay, containerAt(&f.spec.Workload.Pod.Spec, s.path).Name), delay)
			f, written.Spec, e.written[f.spec.Workload] = other, other.Spec(), other
			build, err = e.editOverlay(r, f)
		}
	}
	if err == nil {
		err = checkStillValid(others, build)
	}
	if err != nil {
		return Written{}, err
	}
	before := e.currentBuild(r)
	// The new patch is written before the kustomization that names it.
	var changes []fileChange
	for _, file := range slices.Backward(build.Files) {
		if old := before.Content(file.Path); !bytes.Equal(old, file.Data) {
			changes = append(changes, fileChange{e.file(before.Name(file.Path), old), file.Data})
		}
	}
	if written.Files, err = e.save(f, changes); err != nil {
		return Written{}, err
	}
	e.builds[r] = build
	return written, nil
}

func (e *Editor) currentBuild(r *source.Rendering) *kustomize.Build {
	return cmp.Or(e.builds[r], r.Build)
}

// buildsOn reports whether a kustomization has the other as a base.
func buildsOn(r, base *source.Rendering) bool {
	return r != base && r.Build != nil && r.Build.Content(base.Build.Files[0].Path) != nil
}

// editOverlay returns the build with the fix. It writes nothing.
func (e *Editor) editOverlay(r *source.Rendering, f *Fix) (*kustomize.Build, error) {
	o := &overlay{workload: f.spec.Workload, build: e.currentBuild(r), shared: map[string]bool{}}
	if place := yamlfiles.RealPath(e.place); e.place != "" && kustomize.IsFileName(filepath.Base(place)) {
		o.home = slices.IndexFunc(o.build.Files, func(file kustomize.File) bool { return file.Path == place })
	} else if e.place != "" {
		o.only = place
	}
	for _, other := range e.input.Renderings {
		// Naming a base along with its overlays is asking for the base to be fixed.
		if other != r && other.Build != nil && e.place == "" && !buildsOn(other, r) {
			for _, file := range other.Build.Files {
				o.shared[file.Path] = true
			}
		}
	}
	settings := f.settings()
	if _, _, err := withSettings(o.build.Text, o.workload, settings...); err != nil {
		return nil, err
	}
	if rest := slices.DeleteFunc(graceFirst(settings), o.editInPlace); len(rest) > 0 {
		if o.only != "" {
			return nil, text.Hint(fmt.Errorf("%s cannot set %s", e.place, rest[0].path.LastKey()),
				"it does not describe that container, or a later patch sets the field; choose another place")
		}
		if err := o.addPatch(rest); err != nil {
			return nil, err
		}
	}
	return o.build, nil
}

// otherBuilds returns the input's other kustomizations, and those beside this one.
func (e *Editor) otherBuilds(own *source.Rendering) (others []*kustomize.Build) {
	for _, r := range e.input.Renderings {
		if r != own && r.Build != nil {
			others = append(others, e.currentBuild(r))
		}
	}
	return append(others, siblingBuilds(e.currentBuild(own))...)
}

// checkStillValid refuses an edit to a shared file that another overlay's patch turns
// into something invalid, such as a hook with two actions.
func checkStillValid(others []*kustomize.Build, edited *kustomize.Build) error {
	for _, before := range others {
		after, err := before.With(edited.Files...)
		if err != nil {
			return fmt.Errorf("%s would no longer build with the fix: %w", before.Dir, err)
		}
		for _, w := range manifest.Parse(before.Dir, after.Text).Workloads {
			if old := reread(before.Text, w); old != nil && addedFault(old.Problems, w.Problems) != nil {
				return text.Hint(fmt.Errorf("with the fix, the cluster would reject %s %s of %s", w.Kind, w.Name, before.Dir),
					"fix each overlay by itself")
			}
		}
	}
	return nil
}

// overlayThatParts returns another kustomization in which the probe that the setting
// adds to a shared file would check something else than the probe that it copies, or "".
func overlayThatParts(others []*kustomize.Build, edited *kustomize.Build, s setting) string {
	if probe, ok := s.value.(addedProbe); !ok || probe.copyOf == nil {
		return ""
	}
	for _, before := range others {
		after, err := before.With(edited.Files...)
		if err != nil {
			continue // checkStillValid reports it
		}
		for _, w := range manifest.Parse(before.Dir, after.Text).Workloads {
			if s.partsIn(w) && !s.partsIn(reread(before.Text, w)) {
				return before.Dir
			}
		}
	}
	return ""
}

// owns reports whether the place may be edited.
func (o *overlay) owns(place kustomize.Place) bool {
	if o.only != "" {
		return place.File == o.only && !place.Inline
	}
	rel, err := filepath.Rel(filepath.Dir(o.build.Files[o.home].Path), place.File)
	return err == nil && filepath.IsLocal(rel) && !place.Inline && !o.shared[place.File]
}

// editInPlace makes the setting in one of the kustomization's own files, and
// reports whether it could.
func (o *overlay) editInPlace(s setting) bool {
	g, err := newGoal(o.build.Text, o.workload, s)
	if err != nil || g.metBy(o.build.Text) {
		return err == nil
	}
	values := []json.RawMessage{g.wanted()}
	if len(s.path) > len(g.part) {
		values[0] = g.wanted(s.path.LastKey())
	}
	if hook, ok := s.value.(*corev1.LifecycleHandler); ok { // in a patch, the base's hook must be removed too
		values = append(values, toJSON(replacingHook(containerAt(&o.workload.Pod.Spec, s.path), hook)))
	}
	// The file that sets the field comes first, then those that set what is around it.
	doc, at := o.workload.Document, locate(o.workload, s.path)
	for n := len(at); n >= len(at)-len(s.path); n-- {
		for _, place := range slices.Concat(o.build.Sources(doc, at[:n]), o.build.Declarations(doc, at[:n])) {
			place.Path = place.Path.Join(at[n:])
			if o.owns(place) && slices.ContainsFunc(values, func(value json.RawMessage) bool { return o.try(g, place, value) }) {
				return true
			}
		}
	}
	return false
}

// try puts the value in the place, and keeps the edit if it meets the goal.
func (o *overlay) try(g *goal, place kustomize.Place, value json.RawMessage) bool {
	data, err := editFile(o.build.Content(place.File), func(file *edit.File) error {
		return file.SetBefore(place.Document, place.Path, value, g.nextKey())
	})
	if err != nil {
		return false
	}
	build, err := o.build.With(kustomize.File{Path: place.File, Data: data})
	if err != nil || len(g.sideEffects(build.Text)) > 0 || !g.metBy(build.Text) {
		return false
	}
	o.build = build
	return true
}

func editFile(data []byte, change func(*edit.File) error) ([]byte, error) {
	file, err := edit.Open(data)
	if err == nil {
		err = change(file)
	}
	if err != nil {
		return nil, err
	}
	return file.Bytes()
}
