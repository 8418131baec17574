package fix

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// A rendered probe may hold the release's name, a port from another value, or a token
// from --set. Written to a values file, those would be frozen for every release, and the
// token would be committed. So an edit may repeat only what the chart has as literal text.

var (
	errNotLiteral = errors.New("that would copy what the chart computes for this release into the values")
	errParts      = errors.New("the new probe would differ from the one that it copies under other values")
)

// A computed is a rendered scalar that may be another in the next release.
type computed struct {
	key, text string
	// sources are the values that it came from, if those are known.
	sources []manifest.Path
}

// computedFor returns the computed scalars that an edit for the goal might repeat.
func (s *search) computedFor(ctx context.Context, g *goal) (all []computed) {
	w := g.workload
	root := yamldoc.FirstRoot(documentsOf(g.before)[w.Document])
	for _, part := range g.repeats() {
		for below, scalar := range yamldoc.Scalars(yamldoc.At(root, w.Locate(part))) {
			path := w.Locate(part).Join(below)
			if !slices.Equal(part.Join(below), g.path) && !s.output.IsLiteral(ctx, w.Document, path) {
				all = append(all, computed{path.LastKey(), scalar.Value, s.output.Sources(ctx, w.Document, path)})
			}
		}
	}
	return all
}

// repeats returns the parts of the pod spec whose content the wanted part may have.
func (g *goal) repeats() (parts []manifest.Path) {
	switch probe, isNew := g.value.(addedProbe); {
	case !isNew:
		if _, inProbe := probeKindOf(g.part); inProbe {
			parts = append(parts, g.part)
		}
	case probe.copyOf != nil:
		parts = append(parts, probe.copyOf)
	default: // the drill took the handler's port or path from elsewhere in the container
		for _, kind := range probeKinds {
			parts = append(parts, g.part[:2].Key(probeKey(kind)))
		}
		for i := range containerAt(&g.workload.Pod.Spec, g.part).Ports {
			parts = append(parts, g.part[:2].Key("ports").Index(i).Key("containerPort"))
		}
	}
	return parts
}

// repeatsAny reports whether the value, which is written at a key, holds one of the scalars.
func repeatsAny(scalars []computed, key string, value *yaml.Node) bool {
	for below, scalar := range yamldoc.Scalars(value) {
		key := manifest.Path{}.Key(key).Join(below).LastKey()
		// A number that the fix chose may equal a computed one by chance.
		matches := func(c computed) bool {
			return c.text == scalar.Value && (c.key == key || fieldNames[Field(key)] == nil)
		}
		inText := yamldoc.FirstRoot([]byte(scalar.Value)) // some charts take a block as a string
		if slices.ContainsFunc(scalars, matches) || yamldoc.IsMapping(inText) && repeatsAny(scalars, key, inText) {
			return true
		}
	}
	return false
}

// partsInOtherRelease reports whether a probe that should check the same as another
// does not, in a release with another name, no --set, and other values behind the handler.
// That shows a default of the chart's own that is equal only by chance.
func (s *search) partsInOtherRelease(ctx context.Context, g *goal, edited *helm.Release) bool {
	if probe, ok := g.value.(addedProbe); !ok || probe.copyOf == nil {
		return false
	}
	other := *edited.WithValues(edited.Values)
	other.Name = "other"
	var changes []byte
	for _, c := range s.computed {
		changed := toJSON(c.text + "1")
		if n, err := strconv.Atoi(c.text); err == nil {
			changed = json.RawMessage(strconv.Itoa(n + 1))
		}
		if len(c.sources) > 0 {
			changes, _ = setValue(changes, c.sources[0], changed) // an item of a list stays as it is
		}
	}
	withOtherValues := other
	withOtherValues.Set, withOtherValues.Values = nil, append(slices.Clone(other.Values), helm.File{Data: changes})
	for _, release := range []*helm.Release{&withOtherValues, &other} { // the chart may require what --set gives
		if output, err := release.Render(ctx); err == nil {
			return g.partsIn(reread(output.Text, g.workload))
		}
	}
	return false
}

// partsIn reports whether the workload has both the setting's new probe and the
// probe that it copies, and their handlers differ. w may be nil.
func (s setting) partsIn(w *manifest.Workload) bool {
	probe, ok := s.value.(addedProbe)
	if !ok || probe.copyOf == nil || w == nil {
		return false
	}
	c := podspec.Container(&w.Pod.Spec, probe.container)
	if c == nil {
		return false
	}
	kind, _ := probeKindOf(s.path)
	originalKind, _ := probeKindOf(probe.copyOf)
	added, original := manifest.ProbeOf(c, kind), manifest.ProbeOf(c, originalKind)
	return added != nil && original != nil && !reflect.DeepEqual(added.ProbeHandler, original.ProbeHandler)
}
