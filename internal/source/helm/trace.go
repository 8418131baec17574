package helm

import (
	"bytes"
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/source/trace"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// maxTraceRenders bounds the search in a chart whose templates reject markers.
const maxTraceRenders = 8

// A field is a place in an Output.
type field struct {
	document int
	path     string
}

// Sources returns the paths of the values that the field at path was made from,
// the likeliest first. For a mapping or a list, these are the values that hold
// the sources of its scalars in the same layout.
func (o *Output) Sources(ctx context.Context, doc int, path yamldoc.Path) (paths []yamldoc.Path) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, v := range o.sources(ctx, doc, path) {
		paths = append(paths, v.Path)
	}
	return paths
}

func (o *Output) sources(ctx context.Context, doc int, path yamldoc.Path) (found []*Value) {
	if o.origins == nil {
		o.trace(ctx)
	}
	votes := map[*Value]int{}
	for below := range yamldoc.Scalars(yamldoc.At(o.root(doc), path)) {
		origin := o.origins[field{doc, path.Join(below).String()}]
		if origin == nil {
			continue
		}
		keep := len(origin.Path) - len(below)
		if keep <= 0 || !slices.Equal(origin.Path[keep:], below) {
			continue
		}
		v := o.values.At(origin.Path[:keep])
		// service.port fills httpGet.port, but service does not fill httpGet.
		if len(below) > 0 && !aboutProbes(v.Path) {
			continue
		}
		if votes[v]++; votes[v] == 1 {
			found = append(found, v)
		}
	}
	slices.SortStableFunc(found, func(a, b *Value) int { return votes[b] - votes[a] })
	return found
}

var probeWords = regexp.MustCompile(`(?i)probe|live|readi|ready|startup|health|check|lifecycle|prestop|poststart|grace|httpGet|tcpSocket`)

func aboutProbes(path yamldoc.Path) bool { return probeWords.MatchString(path.String()) }

// trace finds the value behind each scalar of the probes, hooks and grace periods.
func (o *Output) trace(ctx context.Context) {
	o.origins = map[field]*Value{}
	rendered := map[string]bool{}
	for doc := range o.documents {
		for _, scalar := range o.traced(doc) {
			rendered[scalar.Value] = true
		}
	}
	// Only a value that equals a rendered scalar can be its source.
	var named, others []*Value
	for v := range o.merged().All() {
		switch {
		case v.Node.Kind != yaml.ScalarNode || !rendered[v.Node.Value] || trace.Marker(0, v.Node) == nil:
		case aboutProbes(v.Path):
			named = append(named, v)
		case isDistinctive(v.Node.Value):
			others = append(others, v)
		}
	}
	// A template may reject a marker. Halving the group leaves most of it traced.
	groups := [][]*Value{slices.Concat(named, others)}
	for i := 0; i < min(len(groups), maxTraceRenders); i++ {
		group := groups[i]
		if len(group) == 0 || o.traceGroup(ctx, group) || len(group) == 1 {
			continue
		}
		cut := len(group) / 2
		if i == 0 && len(named) > 0 && len(others) > 0 {
			cut = len(named)
		}
		groups = append(groups, group[:cut], group[cut:])
	}
}

func (o *Output) merged() *Value {
	if o.values == nil {
		o.values = o.Release.Merged()
	}
	return o.values
}

// isDistinctive reports whether a scalar is unlikely to be in a probe by chance.
// It keeps markers out of counts of replicas, over which templates loop.
func isDistinctive(scalar string) bool {
	n, err := strconv.Atoi(scalar)
	return (err == nil && n >= 10) || strings.HasPrefix(scalar, "/")
}

// traced returns the scalars of a document's traced fields, by their paths.
func (o *Output) traced(doc int) map[string]*yaml.Node {
	scalars := map[string]*yaml.Node{}
	// Definitions of custom resources are large, and most documents have no container.
	if !hasImage.Match(o.text(doc)) {
		return scalars
	}
	for path, scalar := range yamldoc.Scalars(o.root(doc)) {
		if trace.Covers(path) {
			scalars[path.String()] = scalar
		}
	}
	return scalars
}

var hasImage = regexp.MustCompile(`image"?: *\S`)

// traceGroup renders the chart with markers in the group's values, and records
// where they appear. It reports whether the chart could be rendered.
func (o *Output) traceGroup(ctx context.Context, group []*Value) bool {
	m := o.mark(ctx, group)
	if m == nil {
		return false
	}
	for doc, root := range m.documents {
		before := o.traced(doc)
		for path, scalar := range yamldoc.Scalars(root) {
			v := m.byMarker[scalar.Value]
			if v != nil && before[path.String()] != nil && before[path.String()].Value == v.Node.Value {
				o.origins[field{doc, path.String()}] = v
			}
		}
	}
	return true
}

// A marking is a render with markers in place of some values.
type marking struct {
	byMarker map[string]*Value
	// documents are those that changed, by their index in the output without markers.
	documents map[int]*yaml.Node
}

// mark returns nil if the chart cannot be rendered with markers in the group's values.
func (o *Output) mark(ctx context.Context, group []*Value) *marking {
	m := &marking{map[string]*Value{}, map[int]*yaml.Node{}}
	markers := map[*Value]*yaml.Node{}
	for i, v := range group {
		markers[v] = trace.Marker(i, v.Node)
		m.byMarker[markers[v].Value] = v
	}
	overrides, _ := o.values.marked(markers, false)
	data, err := json.Marshal(overrides)
	if err != nil {
		return nil
	}
	release := *o.Release
	release.Values = append(slices.Clone(release.Values), File{Data: data})
	marked, err := release.render(ctx, release.hasSchema(anySchema))
	if err != nil {
		return nil
	}
	// A marker may add or remove documents, so they are paired within each template.
	bySource := map[string][]int{}
	for doc := range marked.documents {
		bySource[marked.source(doc)] = append(bySource[marked.source(doc)], doc)
	}
	for doc := range o.documents {
		if same := bySource[o.source(doc)]; len(same) > 0 {
			bySource[o.source(doc)] = same[1:]
			if !bytes.Equal(o.text(doc), marked.text(same[0])) {
				m.documents[doc] = marked.root(same[0])
			}
		}
	}
	return m
}

func (o *Output) text(doc int) []byte {
	start, end := o.documents[doc].Span()
	return o.file.Text[start:end]
}
