package yamldoc

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	kyaml "sigs.k8s.io/yaml"
)

const strTag = "!!str"

// A Type is one of JSON's types, which are all that the API server sees.
type Type int

// The types of a value.
const (
	Null Type = iota
	Bool
	Number
	String
	List
	Mapping
)

// Value returns a node's type as kubectl reads it, and for a scalar its text:
// a string's content, or else the JSON literal. kubectl reads YAML 1.1, in which
// "on" is true and 010 is 8.
func Value(n *yaml.Node) (Type, string) {
	n = Resolve(n)
	switch {
	case IsNull(n):
		return Null, "null"
	case n.Kind == yaml.MappingNode:
		return Mapping, ""
	case n.Kind == yaml.SequenceNode:
		return List, ""
	case n.Style&yaml.TaggedStyle != 0 && n.Tag != strTag:
		return parseAsKubectl(n.Tag+" "+strconv.Quote(n.Value), n.Value)
	case n.Style != 0 || (n.Tag == strTag && !maybeOldBool(n.Value)):
		return String, n.Value
	case n.Value == "true" || n.Value == "false":
		return Bool, n.Value
	}
	if i, err := strconv.Atoi(n.Value); err == nil && strconv.Itoa(i) == n.Value {
		return Number, n.Value
	}
	return parseAsKubectl(n.Value, n.Value)
}

// maybeOldBool reports whether s is spelt like a boolean that only YAML 1.1 has.
func maybeOldBool(s string) bool {
	return len(s) <= len("yes") && slices.Contains([]string{"y", "yes", "n", "no", "on", "off"}, strings.ToLower(s))
}

// parseAsKubectl asks kubectl's library for the type of a scalar where that is not obvious.
func parseAsKubectl(source, text string) (Type, string) {
	literal, err := kyaml.YAMLToJSON([]byte(source))
	if err != nil {
		return String, text
	}
	switch literal[0] {
	case '"':
		_ = json.Unmarshal(literal, &text) // just written by the same package
		return String, text
	case 't', 'f':
		return Bool, string(literal)
	case 'n', '{', '[':
		return String, text
	}
	return Number, string(literal)
}

// QuotedEnd returns the offset after the string whose opening quote is at i, or
// the length of text if the string is not closed.
func QuotedEnd(text []byte, i int) int {
	quote := text[i]
	for i++; i < len(text); i++ {
		switch c := text[i]; {
		case quote == '"' && c == '\\', quote == '\'' && c == '\'' && i+1 < len(text) && text[i+1] == '\'':
			i++
		case c == quote:
			return i + 1
		}
	}
	return len(text)
}

// JSON returns the node as kubectl would send it, with aliases expanded.
func JSON(n *yaml.Node) []byte {
	data, _ := json.Marshal(jsonValue(n)) // Value gives valid literals
	return data
}

func jsonValue(n *yaml.Node) any {
	switch typ, text := Value(n); typ {
	case Mapping:
		mapping := map[string]any{}
		for _, pair := range Pairs(n) {
			mapping[pair.Name()] = jsonValue(pair.Value)
		}
		return mapping
	case List:
		list := []any{}
		for _, item := range Items(n) {
			list = append(list, jsonValue(item))
		}
		return list
	case String:
		return text
	default:
		return json.RawMessage(text)
	}
}
