package fix

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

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
