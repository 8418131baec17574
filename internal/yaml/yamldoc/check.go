package yamldoc

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// extent is the size of a tree once its aliases are expanded.
type extent struct{ nodes, depth int }

// A checker measures a tree without expanding it.
type checker struct {
	doc      Document
	anchored map[*yaml.Node]extent
	added    int
	allowed  int
}

// check applies the limits to a tree, and refuses what kubectl cannot turn into JSON.
func (d Document) check(root *yaml.Node) *Error {
	f := d.file
	others := f.aliasNodes - f.aliasNodesAt[d.start.offset]
	c := checker{doc: d, anchored: map[*yaml.Node]extent{}, allowed: MaxAliasNodes - others}
	if _, err := c.measure(root, d.depth); err != nil {
		return err
	}
	if c.added > 0 {
		f.aliasNodes, f.aliasNodesAt[d.start.offset] = others+c.added, c.added
	}
	return nil
}

// measure returns the extent of n. depth is the number of collections around it.
func (c *checker) measure(n *yaml.Node, depth int) (extent, *Error) {
	if n.Kind == yaml.AliasNode {
		return c.alias(n, depth)
	}
	size := extent{nodes: 1}
	if n.Kind != yaml.ScalarNode {
		if depth++; depth > MaxDepth {
			return size, tooDeep(n.Line, n.Column)
		}
		size.depth = 1
	}
	for i, child := range n.Content {
		sub, err := c.measure(child, depth)
		if err == nil && n.Kind == yaml.MappingNode && i%2 == 1 {
			err = c.pair(n.Content[i-1], child)
		}
		if err != nil {
			return size, err
		}
		size = extent{size.nodes + sub.nodes, max(size.depth, sub.depth+1)}
	}
	if n.Anchor != "" {
		c.anchored[n] = size
	}
	return size, nil
}

func (c *checker) alias(n *yaml.Node, depth int) (extent, *Error) {
	size, closed := c.anchored[n.Alias]
	c.added += size.nodes
	switch {
	case !closed:
		return size, &Error{
			Line: n.Line, Column: n.Column,
			Message: fmt.Sprintf("the alias *%s is inside its own anchor", n.Value),
			Hint:    "a value cannot contain itself; write it out",
		}
	case c.added > c.allowed:
		return size, tooManyAliases(n.Line, n.Column)
	case depth+size.depth > MaxDepth:
		return size, tooDeep(n.Line, n.Column)
	}
	return size, nil
}

func (c *checker) pair(key, value *yaml.Node) *Error {
	if Resolve(key).Kind != yaml.ScalarNode {
		// "{{ .Values.x }}" is well-formed YAML: a mapping whose key is a mapping.
		if err := c.doc.template(key.Line); err != nil {
			return err
		}
		return &Error{Line: key.Line, Column: key.Column, Message: "not valid YAML: a key must be text, not a list or a mapping", Hint: "put the text in quotes"}
	}
	if !IsMerge(key) {
		return nil
	}
	for _, source := range mergeSources(value) {
		if Resolve(source).Kind != yaml.MappingNode {
			return &Error{Line: source.Line, Column: source.Column, Message: "not valid YAML: only mappings can be merged with <<", Hint: "write <<: *anchor or <<: [*first, *second]"}
		}
	}
	return nil
}

func tooDeep(line, column int) *Error {
	return &Error{
		Line: line, Column: column,
		Message:   fmt.Sprintf("nested deeper than the limit of %d levels", MaxDepth),
		Hint:      "look for brackets that are never closed",
		WholeFile: true,
		PastLimit: true,
	}
}

func tooManyAliases(line, column int) *Error {
	return &Error{
		Line: line, Column: column,
		Message:   "aliases add more than the limit of 1,000,000 nodes",
		Hint:      "look for anchors that repeat other aliases, which multiplies them",
		WholeFile: true,
		PastLimit: true,
	}
}
