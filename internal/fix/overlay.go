package fix

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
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
}

// writeOverlay edits the files that set the fields if they are the kustomization's
// own, and adds a patch for the other fields.
func (e *Editor) writeOverlay(r *source.Rendering, f *Fix) (written Written, err error) {
	build, err := e.editOverlay(r, f)
	for _, s := range f.settings() {
		if err != nil {
			break
		}
		overlay := e.overlayThatParts(r, build, s)
		if other, delay, ok := f.withLivenessDelay(s); ok && overlay != "" {
			written.Note = delayNote(fmt.Sprintf(
				"%s changes the livenessProbe of container %q, and would not change a startupProbe",
				overlay, containerAt(&f.spec.Workload.Pod.Spec, s.path).Name), delay)
			f, written.Spec = other, other.Spec()
			build, err = e.editOverlay(r, f)
		}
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
	if err := replaceAll(changes); err != nil {
		return Written{}, err
	}
	e.builds[r] = build
	for _, change := range slices.Backward(changes) {
		if !slices.Contains(e.edited[f.spec.Workload], change.file.name) {
			e.edited[f.spec.Workload] = append(e.edited[f.spec.Workload], change.file.name)
		}
	}
	written.Files = e.edited[f.spec.Workload]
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
	for _, other := range e.input.Renderings {
		// Naming a base along with its overlays is asking for the base to be fixed.
		if other != r && other.Build != nil && !buildsOn(other, r) {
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
		if err := o.addPatch(rest); err != nil {
			return nil, err
		}
	}
	return o.build, nil
}

// overlayThatParts returns an overlay of the input in which the probe that the setting
// adds to its base would check something else than the probe that it copies, or "".
func (e *Editor) overlayThatParts(base *source.Rendering, edited *kustomize.Build, s setting) string {
	for _, r := range e.input.Renderings {
		if !buildsOn(r, base) {
			continue
		}
		before := e.currentBuild(r)
		after, err := before.With(edited.Files...)
		if err != nil {
			continue // the overlay's own test reports it
		}
		for _, w := range manifest.Parse(r.Build.Dir, after.Text).Workloads {
			if s.partsIn(w) && !s.partsIn(reread(before.Text, w)) {
				return r.Build.Dir
			}
		}
	}
	return ""
}

// owns reports whether the place may be edited.
func (o *overlay) owns(place kustomize.Place) bool {
	rel, err := filepath.Rel(kustomize.RealPath(o.build.Dir), place.File)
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
	doc, at := o.workload.Document, o.workload.Locate(s.path)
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

// addPatch puts the settings in a new patch file, and names it in the kustomization.
func (o *overlay) addPatch(settings []setting) error {
	own := o.build.Files[0]
	root := yamldoc.FirstRoot(own.Data)
	// Patches apply before the overlay's own prefix, suffix and namespace.
	w := *reread(o.build.Text, o.workload)
	w.Name = strings.TrimSuffix(strings.TrimPrefix(w.Name, yamldoc.Text(root, "namePrefix")), yamldoc.Text(root, "nameSuffix"))
	w.Namespace = ""
	patch := kustomize.File{Path: o.unusedName(filepath.Dir(own.Path), w.Name), Data: []byte(patchFor(&w, settings).Text)}

	entry := object{{"path", filepath.Base(patch.Path)}, {"target", object{{"kind", w.Kind}, {"name", w.Name}}}}
	var err error
	own.Data, err = editFile(own.Data, func(file *edit.File) error {
		return file.Insert(0, manifest.Path{}.Key("patches").Index(len(yamldoc.Items(yamldoc.Get(root, "patches")))), entry)
	})
	if err != nil {
		return fmt.Errorf("%s: %w", o.build.Name(own.Path), err)
	}
	build, err := o.build.With(own, patch)
	if err != nil {
		return fmt.Errorf("the kustomization does not build with the patch: %w", err)
	}
	want, wantPod, err := withSettings(o.build.Text, o.workload, settings...)
	if err != nil {
		return err
	}
	for _, d := range differences(want, build.Text) {
		if got := reread(build.Text, o.workload); d.document != o.workload.Document || got == nil || !equality.Semantic.DeepEqual(got.Pod, wantPod.Pod) {
			return text.Hint(errors.New("a patch in the kustomization would not give exactly the fix: it differs in "+d.String()),
				"a later patch or a replacement may set the field; make the change there")
		}
	}
	o.build = build
	return nil
}

var unsafeInName = regexp.MustCompile(`[^a-zA-Z0-9-]+`)

func (o *overlay) unusedName(dir, workload string) string {
	stem := filepath.Join(dir, unsafeInName.ReplaceAllString(workload, "-")+"-probes")
	name := stem + ".yaml"
	for n := 2; ; n++ {
		if _, err := os.Lstat(name); err != nil {
			return name
		}
		name = fmt.Sprintf("%s-%d.yaml", stem, n)
	}
}
