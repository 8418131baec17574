package helm

import (
	"encoding/json"
	"iter"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// A Value is a node of the values that a chart is rendered with: those of its
// subcharts, its own and those of each values file, merged as Helm merges them.
// What --set gives is not included.
type Value struct {
	// Path leads from the root of the values to this node.
	Path yamldoc.Path
	// Node is the value in the last file that gives it.
	Node *yaml.Node
	// Below holds a mapping's entries or a list's items.
	Below []*Value

	position manifest.Position
	locate   func(yamldoc.Path) manifest.Position // that of its File
	packed   bool                                 // the file is in an archive
}

// Merged returns the root of the release's values.
func (r *Release) Merged() *Value {
	root := &Value{Node: &yaml.Node{Kind: yaml.MappingNode}}
	r.chart.each(nil, func(c *chart, prefix yamldoc.Path) {
		data := c.files[valuesFile]
		if c == r.chart {
			data = r.ownValues()
		}
		v := root
		for _, step := range prefix {
			v = v.entry(step.Key)
		}
		v.mergeFile(File{Path: c.path(valuesFile), Data: data}, c.packed)
	})
	for _, file := range r.Values {
		root.mergeFile(file, false)
	}
	return root
}

func (v *Value) mergeFile(file File, packed bool) {
	for _, root := range yamldoc.Roots(file.Data) {
		if yamldoc.IsMapping(root) {
			v.merge(yamldoc.Pair{Value: root}, file, packed)
		}
	}
}

// merge merges two mappings key by key. Any other value replaces the old one.
func (v *Value) merge(entry yamldoc.Pair, file File, packed bool) {
	if !yamldoc.IsMapping(v.Node) || !yamldoc.IsMapping(entry.Value) {
		v.Below = nil
	}
	v.Node, v.packed, v.locate = yamldoc.Resolve(entry.Value), packed, file.Locate
	v.position = manifest.Position{File: file.Path, Line: entry.Start().Line, Column: entry.Start().Column}
	for _, pair := range yamldoc.Pairs(v.Node) {
		v.entry(pair.Name()).merge(pair, file, packed)
	}
	for i, item := range yamldoc.Items(v.Node) {
		v.Below = append(v.Below, &Value{Path: v.Path.Index(i)})
		v.Below[i].merge(yamldoc.Pair{Value: item}, file, packed)
	}
}

func (v *Value) place() manifest.Position {
	if v.locate != nil {
		return v.locate(v.Path)
	}
	return v.position
}

// entry returns the value of a key, which it adds as an empty mapping if needed.
func (v *Value) entry(key string) *Value {
	below := v.At(yamldoc.Path{{Key: key}})
	if below == nil {
		below = &Value{Path: v.Path.Key(key), Node: &yaml.Node{Kind: yaml.MappingNode}}
		v.Below = append(v.Below, below)
	}
	return below
}

// At returns the value at a path from v, or nil.
func (v *Value) At(path yamldoc.Path) *Value {
	if v == nil || len(path) == 0 {
		return v
	}
	i := slices.IndexFunc(v.Below, func(below *Value) bool { return below.Path[len(v.Path)] == path[0] })
	if i < 0 {
		return nil
	}
	return v.Below[i].At(path[1:])
}

// All yields every value below v, parents first.
func (v *Value) All() iter.Seq[*Value] {
	return func(yield func(*Value) bool) { v.each(yield) }
}

func (v *Value) each(yield func(*Value) bool) bool {
	for _, below := range v.Below {
		if !yield(below) || !below.each(yield) {
			return false
		}
	}
	return true
}

// marked returns the JSON form of v, with markers in place of some scalars. With
// whole false, it leaves out the keys that hold no marker. A list is always
// whole, because Helm does not merge lists.
func (v *Value) marked(markers map[*Value]*yaml.Node, whole bool) (value any, hasMarker bool) {
	node := v.Node
	if marker := markers[v]; marker != nil {
		node, hasMarker = marker, true
	}
	switch typ, text := yamldoc.Value(node); typ {
	case yamldoc.Mapping:
		mapping := map[string]any{}
		for _, below := range v.Below {
			if entry, has := below.marked(markers, whole); has || whole {
				mapping[below.Path.LastKey()], hasMarker = entry, hasMarker || has
			}
		}
		return mapping, hasMarker
	case yamldoc.List:
		list := []any{}
		for _, below := range v.Below {
			item, has := below.marked(markers, true)
			list, hasMarker = append(list, item), hasMarker || has
		}
		return list, hasMarker
	case yamldoc.String:
		return text, hasMarker
	default:
		return json.RawMessage(text), hasMarker
	}
}
