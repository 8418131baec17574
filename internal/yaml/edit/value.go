package edit

import (
	"encoding/json"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// expand returns what kubectl reads, in the types of encoding/json. Each alias
// becomes a copy, so an edit that also changes an alias shows as a difference.
func expand(n *yaml.Node) any {
	switch typ, text := yamldoc.Value(n); typ {
	case yamldoc.Null:
		return nil
	case yamldoc.Mapping:
		mapping := map[string]any{}
		for _, pair := range yamldoc.Pairs(n) {
			mapping[pair.Name()] = expand(pair.Value)
		}
		return mapping
	case yamldoc.List:
		list := []any{}
		for _, item := range yamldoc.Items(n) {
			list = append(list, expand(item))
		}
		return list
	case yamldoc.String:
		return text
	case yamldoc.Bool:
		return text == "true"
	default:
		return json.Number(text)
	}
}

// with returns the piece's value as it would be after a change at a path that exists.
func (p *piece) with(path Path, change func(old any) any) any {
	return changed(expand(p.root), path, change)
}

func changed(value any, path Path, change func(any) any) any {
	if len(path) == 0 {
		return change(value)
	}
	step := path[0]
	if step.InList {
		list := asList(value)
		list[step.Index] = changed(list[step.Index], path[1:], change)
		return list
	}
	return withKey(value, step.Key, changed(asMapping(value)[step.Key], path[1:], change))
}

func asList(value any) []any {
	list, _ := value.([]any)
	return list
}

func asMapping(value any) map[string]any {
	mapping, _ := value.(map[string]any)
	return mapping
}

func withKey(mapping any, key string, value any) any {
	asMapping(mapping)[key] = value
	return mapping
}

func without(collection any, step yamldoc.Step) any {
	if step.InList {
		return slices.Delete(asList(collection), step.Index, step.Index+1)
	}
	delete(asMapping(collection), step.Key)
	return collection
}

// pruned drops the keys whose values mean to Kubernetes that they are unset.
func pruned(value any) any {
	for _, item := range asList(value) {
		pruned(item)
	}
	maps.DeleteFunc(asMapping(value), func(_ string, v any) bool {
		list, isList := pruned(v).([]any)
		return v == nil || v == "" || (isList && len(list) == 0)
	})
	return value
}

// JSON returns the value of a node as kubectl reads it, or nil for a nil node.
func JSON(n *yaml.Node) json.RawMessage {
	if n == nil {
		return nil
	}
	return appendJSON(nil, n)
}

// appendJSON keeps the order of keys, which expand loses.
func appendJSON(out []byte, n *yaml.Node) []byte {
	switch typ, text := yamldoc.Value(n); typ {
	case yamldoc.Mapping:
		out = append(out, '{')
		for i, pair := range yamldoc.Pairs(n) {
			out = appendJSON(append(out, comma(i)+doubleQuoted(pair.Name())+":"...), pair.Value)
		}
		return append(out, '}')
	case yamldoc.List:
		out = append(out, '[')
		for i, item := range yamldoc.Items(n) {
			out = appendJSON(append(out, comma(i)...), item)
		}
		return append(out, ']')
	case yamldoc.String:
		return append(out, doubleQuoted(text)...)
	default:
		return append(out, text...)
	}
}

func comma(index int) string { return ","[:min(index, 1)] }

func stringNode(s string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: s}
}
