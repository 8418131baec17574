package manifest

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// An outline holds the positions in a small part of a tree. A workload keeps one
// for its probes, because parsing the document again would double lint's time.
type outline struct {
	key          string
	line, column int32
	list         bool
	below        []outline
}

func outlineOf(key, value *yaml.Node, keep func(key string) bool) outline {
	o := outline{line: int32(value.Line), column: int32(value.Column)}
	if key != nil {
		o = outline{key: yamldoc.Resolve(key).Value, line: int32(key.Line), column: int32(key.Column)}
	}
	for _, item := range yamldoc.Items(value) {
		o.list, o.below = true, append(o.below, outlineOf(nil, item, nil))
	}
	for _, pair := range yamldoc.Pairs(value) {
		if keep == nil || keep(pair.Name()) {
			o.below = append(o.below, outlineOf(pair.Key, pair.Value, nil))
		}
	}
	o.below = slices.Clone(o.below) // without spare capacity
	return o
}

// find returns the outline at p, or its nearest ancestor.
func (o outline) find(p Path) outline {
	for _, step := range p {
		i := step.Index
		if !step.InList {
			i = slices.IndexFunc(o.below, func(b outline) bool { return b.key == step.Key })
		}
		if step.InList != o.list || i < 0 || i >= len(o.below) {
			break
		}
		o = o.below[i]
	}
	return o
}

func isProbeKey(key string) bool { return slices.Contains(probeKeys, key) }

func (b *builder) keepOutlines() {
	for i := range b.Pod.Spec.Containers {
		n := b.find(b.fromObject(Path{}.Key(keyContainers).Index(i)))
		b.outlines = append(b.outlines, outlineOf(nil, n, isProbeKey))
	}
}

// outlined returns the position of a regular container, or of a place in its probes.
func (w *Workload) outlined(p Path) (Position, bool) {
	if len(p) < 2 || p[0].Key != keyContainers || !p[1].InList || p[1].Index < 0 || p[1].Index >= len(w.outlines) ||
		(len(p) > 2 && !isProbeKey(p[2].Key)) {
		return Position{}, false
	}
	o := w.outlines[p[1].Index].find(p[2:])
	return Position{w.File, int(o.line), int(o.column)}, true
}
