package helm

import (
	"context"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/source/trace"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// passedValue returns the value behind a number of replicas, or behind a value that
// the output passes on to another chart. It returns nil if it finds none.
//
// These are not traced with the probes: they are too many, and templates loop over them.
func (o *Output) passedValue(ctx context.Context, doc int, path yamldoc.Path) *Value {
	for below, scalar := range yamldoc.Scalars(through(o.root(doc), path)) {
		if trace.Marker(0, scalar) == nil {
			continue
		}
		full := path.Join(below)
		m := o.markedLike(ctx, full.LastKey(), scalar.Value)
		if m == nil || m.documents[doc] == nil {
			return nil
		}
		v := m.byMarker[yamldoc.Text(through(m.documents[doc], full))]
		if v == nil || len(v.Path) <= len(below) || !slices.Equal(v.Path[len(v.Path)-len(below):], below) {
			return nil
		}
		return o.merged().At(v.Path[:len(v.Path)-len(below)])
	}
	return nil
}

// markedLike marks the values that have the same text as a scalar, and a similar key.
func (o *Output) markedLike(ctx context.Context, key, text string) *marking {
	stem := strings.TrimSuffix(strings.ToLower(key), "s") // replicas comes from replicaCount
	id := [2]string{stem, text}
	if _, done := o.markings[id]; !done {
		var group []*Value
		for v := range o.merged().All() {
			similar := strings.Contains(strings.ToLower(v.Path.LastKey()), stem)
			if similar && v.Node.Value == text && trace.Marker(0, v.Node) != nil {
				group = append(group, v)
			}
		}
		if o.markings[id] = nil; group != nil {
			o.markings[id] = o.mark(ctx, group)
		}
	}
	return o.markings[id]
}

// through is yamldoc.At, but also follows a path into a string that holds YAML.
func through(root *yaml.Node, path yamldoc.Path) *yaml.Node {
	found, steps := yamldoc.Find(root, path)
	if steps == len(path) {
		return found.Value
	}
	return yamldoc.At(yamldoc.FirstRoot([]byte(yamldoc.Text(found.Value))), path[steps:])
}
