package kustomize

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// A Locator finds the place in the user's files that set a field of a generated document.
type Locator func(doc int, path yamldoc.Path) manifest.Position

// An Edit is what Flux or Argo CD changes in a folder's kustomization before it builds it.
type Edit struct {
	// Kustomization holds the changes. If it has Resources, the folder has no
	// kustomization of its own.
	types.Kustomization
	// Locate finds a place in the text of a patch.
	Locate func(patch int, path yamldoc.Path) manifest.Position `json:"-"`
}

func patchName(i int) string { return fmt.Sprintf("sonde-patch-%d.yaml", i) }

// apply changes the kustomization. Its patches become files, so that they can be traced.
func (e *Edit) apply(k *types.Kustomization) {
	k.Namespace = cmp.Or(e.Namespace, k.Namespace)
	k.NamePrefix, k.NameSuffix = cmp.Or(e.NamePrefix, k.NamePrefix), cmp.Or(e.NameSuffix, k.NameSuffix)
	k.Resources, k.Components = slices.Concat(k.Resources, e.Resources), slices.Concat(k.Components, e.Components)
	k.Images, k.Replicas = slices.Concat(k.Images, e.Images), slices.Concat(k.Replicas, e.Replicas)
	k.Labels = slices.Concat(k.Labels, e.Labels)
	for i, patch := range e.Patches {
		if patch.Patch != "" {
			patch.Path, patch.Patch = patchName(i), ""
		}
		k.Patches = append(k.Patches, patch)
	}
}

// files returns those that the edit adds to the folder.
func (e *Edit) files(dir string) (files []File) {
	for i, patch := range e.Patches {
		locate := func(_ int, path yamldoc.Path) manifest.Position { return e.Locate(i, path) }
		files = append(files, File{Path: filepath.Join(dir, patchName(i)), Data: []byte(patch.Patch), Locate: locate})
	}
	if e.Resources != nil {
		path := filepath.Join(dir, konfig.DefaultKustomizationFileName())
		files = append(files, File{Path: path, Data: []byte("resources: []")})
	}
	return files
}

// PostRender applies an edit to the output of a chart.
func PostRender(text []byte, locate Locator, edit Edit) (*Build, error) {
	const dir, name = "post-renderer", "rendered.yaml" // neither has to exist
	edit.Resources = []string{name}
	input := File{Path: filepath.Join(yamlfiles.RealPath(dir), name), Data: text, Locate: locate}
	return run(dir, Options{Edit: &edit}, []File{input})
}

// Declared returns the index, in the chart's output, of a document of a post-renderer's Text.
func (b *Build) Declared(doc int) int {
	if places := b.Declarations(doc, nil); len(places) > 0 {
		return places[0].Document
	}
	return 0
}
