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

	"go.yaml.in/yaml/v3"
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
	if place := kustomize.RealPath(e.place); e.place != "" && kustomize.IsFileName(filepath.Base(place)) {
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

// addPatch puts the settings in a new patch file, and names it in the kustomization.
func (o *overlay) addPatch(settings []setting) error {
	own := o.build.Files[o.home]
	root := yamldoc.FirstRoot(own.Data)
	// Patches apply before the overlay's own prefix, suffix and namespace.
	w := *reread(o.build.Text, o.workload)
	w.Name = strings.TrimSuffix(strings.TrimPrefix(w.Name, yamldoc.Text(root, "namePrefix")), yamldoc.Text(root, "nameSuffix"))
	w.Namespace = ""
	patch := kustomize.File{Path: o.unusedName(filepath.Dir(own.Path), w.Name), Data: []byte(patchFor(&w, settings).Text)}

	var first error
	for _, target := range o.targets(w.Name) {
		err := o.tryPatch(patch, target, settings)
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}

// targets returns ways to select the workload, the simplest first. A target matches an object
// by its name in a base too, and in any namespace, so kind and name may select several.
func (o *overlay) targets(name string) []object {
	w := reread(o.build.Text, o.workload)
	plain := object{{"kind", w.Kind}, {"name", name}}
	with := func(key, value string) object { return append(slices.Clone(plain), member{key, value}) }
	all := []object{plain, with("namespace", w.Namespace)}
	labelsOf := func(w *manifest.Workload) *yaml.Node {
		return yamldoc.Get(yamldoc.FirstRoot(documentsOf(o.build.Text)[w.Document]), "metadata", "labels")
	}
	for _, other := range manifest.Parse(w.File, o.build.Text).Workloads {
		for _, label := range yamldoc.Pairs(labelsOf(other)) {
			if value := yamldoc.Text(label.Value); other.Kind == w.Kind && strings.Contains(other.Name, name) &&
				value != yamldoc.Text(labelsOf(w), label.Name()) {
				all = append(all, with("labelSelector", label.Name()+"!="+value))
			}
		}
	}
	// While it builds, kustomize marks each object that got a suffix or a prefix. Nothing else tells such twins apart.
	const renamed = "!internal.config.kubernetes.io/"
	return append(all, with("annotationSelector", renamed+"suffixes"), with("annotationSelector", renamed+"prefixes"))
}

// tryPatch keeps the patch if it gives exactly the settings.
func (o *overlay) tryPatch(patch kustomize.File, target object, settings []setting) (err error) {
	own := o.build.Files[o.home]
	end := manifest.Path{}.Key("patches").Index(len(yamldoc.Items(yamldoc.Get(yamldoc.FirstRoot(own.Data), "patches"))))
	own.Data, err = editFile(own.Data, func(file *edit.File) error {
		return file.Insert(0, end, object{{"path", filepath.Base(patch.Path)}, {"target", target}})
	})
	if err != nil {
		return fmt.Errorf("%s: %w", o.build.Name(own.Path), err)
	}
	build, err := o.build.With(own, patch)
	if err != nil {
		return fmt.Errorf("the kustomization does not build with the patch: %w", err)
	}
	want, wanted, err := withSettings(o.build.Text, o.workload, settings...)
	if err != nil {
		return err
	}
	got := reread(build.Text, o.workload)
	for _, d := range differences(want, build.Text) {
		if d.document != o.workload.Document {
			return text.Hint(errors.New("a patch in the kustomization would also change "+d.String()),
				"give the two objects labels that tell them apart, or choose another place with --fix-in")
		}
		if got == nil || !equality.Semantic.DeepEqual(got.Pod, wanted.Pod) ||
			!equality.Semantic.DeepEqual(got.Controller, wanted.Controller) {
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
