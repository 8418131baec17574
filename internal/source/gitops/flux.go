package gitops

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// fluxKustomization follows the Generator of github.com/fluxcd/pkg/kustomize.
func fluxKustomization(o Object, c Checkout) ([]Source, error) {
	spec := o.at("spec")
	s, err := c.locateIn(o, spec.at("sourceRef"), spec.text("path"))
	if err != nil {
		return nil, err
	}
	edit, err := fluxEdit(spec)
	if err != nil {
		return nil, err
	}
	edit.Namespace = spec.text("targetNamespace")
	edit.NamePrefix, edit.NameSuffix = spec.text("namePrefix"), spec.text("nameSuffix")
	if kustomize.FileIn(s.Path) == "" {
		if edit.Resources = resourcesIn(s.Path); edit.Resources == nil {
			return nil, nil
		}
	}
	s.Tool, s.Edits, s.Variables = Kustomize, []kustomize.Edit{edit}, c.variables(o)
	return []Source{s}, nil
}

func fluxEdit(o Object) (edit kustomize.Edit, err error) {
	if o.has("patchesStrategicMerge") || o.has("patchesJson6902") {
		return edit, notSupported("the old forms of patches")
	}
	for _, image := range o.Items("images") {
		edit.Images = append(edit.Images, types.Image{
			Name: image.text("name"), NewName: image.text("newName"),
			NewTag: image.text("newTag"), Digest: image.text("digest"),
		})
	}
	err = readPatches(o, &edit)
	return edit, err
}

var hasKind = regexp.MustCompile(`\bkind"?:`)

// resourcesIn returns what Flux builds in a folder that has no kustomization. It passes
// over charts and other YAML, which a repository must hide from Flux with .sourceignore.
func resourcesIn(dir string) (resources []string) {
	walk(dir, func(name string, isDir bool) bool {
		full := filepath.Join(dir, name)
		if isDir && toolFor(full) != Kustomize {
			return toolFor(full) == Plain
		}
		if !isDir && path.Ext(name) != ".yaml" && path.Ext(name) != ".yml" {
			return false
		}
		if data, err := yamlfiles.ReadFile(full); isDir || err != nil || hasKind.Match(data) {
			resources = append(resources, "./"+name)
		}
		return false
	})
	return resources
}

// referred returns the object that a reference in o names.
func (c Checkout) referred(o, ref Object) Object {
	return c.Find(ref.text("kind"), cmp.Or(ref.text("namespace"), o.text("metadata", "namespace")), ref.text("name"))
}

// locateIn is locate for a path in one of Flux's sources.
func (c Checkout) locateIn(o, ref Object, name string) (Source, error) {
	if ref.text("kind") != "ExternalArtifact" {
		return c.locate(c.referred(o, ref).text("spec", "url"), name)
	}
	// An ArtifactGenerator copies, for example, @repo/apps/** to @artifact/.
	for _, artifact := range c.Find("ArtifactGenerator", "", "").Items("spec", "artifacts") {
		for _, rule := range artifact.Items("copy") {
			_, from, _ := strings.Cut(strings.TrimSuffix(rule.text("from"), "**"), "/")
			to := path.Join("/", strings.TrimPrefix(rule.text("to"), "@artifact"))
			rest, err := filepath.Rel(to, path.Join("/", name))
			if artifact.text("name") == ref.text("name") && err == nil && filepath.IsLocal(rest) {
				return c.locate("", filepath.Join(from, rest))
			}
		}
	}
	return Source{}, notSupported("an ExternalArtifact that no ArtifactGenerator of the input makes")
}

// entries returns the data of the ConfigMap or Secret that a reference names. known is
// false if the object is absent and not optional, or if SOPS has encrypted it.
func (c Checkout) entries(o, ref Object) (entries map[string]entry, known bool) {
	holder := c.referred(o, ref)
	if holder.Node == nil || holder.has("sops") {
		return nil, holder.Node == nil && ref.isTrue("optional")
	}
	entries = map[string]entry{}
	for _, field := range []string{"data", "stringData"} {
		for _, pair := range yamldoc.Pairs(holder.at(field).Node) {
			e := entry{holder.at(field, pair.Name()), yamldoc.Text(pair.Value)}
			if field == "data" && ref.text("kind") == "Secret" {
				decoded, _ := base64.StdEncoding.DecodeString(e.value) // the API server would reject the Secret
				e.value = string(decoded)
			}
			entries[pair.Name()] = e
		}
	}
	return entries, true
}

type entry struct {
	Object
	value string
}

// helmRelease follows ChartValuesFromReferences in github.com/fluxcd/pkg/chartutil.
func helmRelease(o Object, c Checkout) ([]Source, error) {
	spec := o.at("spec")
	s, err := c.chartOf(o)
	if err != nil {
		return nil, err
	}
	name := strings.TrimPrefix(spec.text("targetNamespace")+"-"+o.text("metadata", "name"), "-")
	s.Tool, s.Settings.Name = Helm, cmp.Or(spec.text("releaseName"), shortName(name))
	s.Namespace = cmp.Or(spec.text("targetNamespace"), o.text("metadata", "namespace"))

	var targeted helm.Settings // these win over all other values
	for _, ref := range spec.Items("valuesFrom") {
		entries, known := c.entries(o, ref)
		switch e, found := entries[cmp.Or(ref.text("valuesKey"), "values.yaml")]; {
		case found && ref.has("targetPath"):
			unquoted := strings.Trim(e.value, `"'`)
			targeted.Assign(ref.text("targetPath"), unquoted, unquoted != e.value, e.position)
		case found:
			s.Settings.Values = append(s.Settings.Values, e.valuesIn(e.value))
		case known && ref.isTrue("optional"):
		case ref.has("targetPath") && ref.text("kind") == "Secret": // one password changes no probe
			targeted.Assign(ref.text("targetPath"), "unknown", true, ref.position)
		default:
			return nil, text.Hint(
				fmt.Errorf("its values from %s %s are not in the input, or are encrypted", ref.text("kind"), ref.text("name")),
				"add that object to the input; or take only single secrets from it, with targetPath")
		}
	}
	s.Settings.Values = append(append(s.Settings.Values, spec.at("values").values()), targeted.Values...)
	s.Settings.Set, s.Settings.SetString = targeted.Set, targeted.SetString

	for _, renderer := range spec.Items("postRenderers") {
		edit, err := fluxEdit(renderer.at("kustomize"))
		if err != nil {
			return nil, err
		}
		s.Edits = append(s.Edits, edit)
	}
	return []Source{s}, nil
}

// shortName cuts a release's name to Helm's limit. Flux ends such a name with a hash.
func shortName(name string) string { return strings.TrimRight(name[:min(len(name), 53)], "-.") }

// chartOf returns a source with the HelmRelease's Path or Remote.
func (c Checkout) chartOf(o Object) (s Source, err error) {
	chart, ref := o.at("spec", "chart", "spec"), o.at("spec", "chartRef")
	if ref.text("kind") == "HelmChart" && c.referred(o, ref).Node != nil {
		o = c.referred(o, ref)
		chart = o.at("spec")
	}
	if chart.Node != nil {
		ref = chart.at("sourceRef")
	}
	switch repository, kind := c.referred(o, ref).at("spec"), ref.text("kind"); {
	case kind == "GitRepository" || kind == "Bucket" || kind == "ExternalArtifact":
		s, err = c.locateIn(o, ref, chart.text("chart"))
	case repository.Node == nil:
		err = text.Hint(fmt.Errorf("its chart is remote, and the %s %s is not in the input", kind, ref.text("name")),
			"add that object to the input, and give --fetch")
	case kind == "OCIRepository":
		s.Remote.Repository, s.Remote.Name = path.Split(repository.text("url"))
		s.Remote.Version = cmp.Or(repository.text("ref", "digest"), repository.text("ref", "semver"),
			repository.text("ref", "tag"))
	default:
		s.Remote.Repository = repository.text("url")
		s.Remote.Name, s.Remote.Version = chart.text("chart"), chart.text("version")
	}
	for _, name := range chart.Items("valuesFiles") {
		if err != nil || s.Path == "" {
			return s, cmp.Or(err, notSupported("the values files of a remote chart"))
		}
		file, err := readValues(s.Checkout, filepath.Join(s.Checkout, name.text()))
		if err != nil && !chart.isTrue("ignoreMissingValuesFiles") {
			return s, err
		}
		s.Settings.Values = append(s.Settings.Values, file)
	}
	return s, err
}
