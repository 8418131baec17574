package edit

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// An item with an alias to an anchor outside it does not parse by itself. So its
// piece begins with a line that defines those anchors as empty. After each parse,
// the aliases are pointed back at the real nodes.

// anchors are nodes by the name of their anchor.
type anchors map[string]*yaml.Node

// aliasCounts has the number of aliases to each node.
type aliasCounts map[*yaml.Node]int

func visit(n *yaml.Node, f func(*yaml.Node)) {
	f(n)
	for _, child := range n.Content {
		visit(child, f)
	}
}

func countAliases(root *yaml.Node) aliasCounts {
	counts := aliasCounts{}
	visit(root, func(n *yaml.Node) {
		if n.Kind == yaml.AliasNode {
			counts[n.Alias]++
		}
	})
	return counts
}

// outerAnchors returns the anchors that the item uses and does not define. It gives false
// if the rest of the text uses one that the item defines, since an edit could change that too.
func outerAnchors(item *yaml.Node, all aliasCounts) (outer anchors, ok bool) {
	used, ok := countAliases(item), true
	visit(item, func(n *yaml.Node) {
		ok = ok && used[n] == all[n]
		delete(used, n)
	})
	outer = anchors{}
	for n := range used {
		outer[n.Anchor] = n
	}
	return outer, ok
}

// placeholders returns a list item of one line that defines the anchors.
func (a anchors) placeholders() string {
	return "- [&" + strings.Join(slices.Sorted(maps.Keys(a)), " {}, &") + " {}]"
}

// link replaces the placeholders, which are in the first item of root, in all its aliases.
func (a anchors) link(root *yaml.Node) {
	if len(a) == 0 {
		return
	}
	placeholders := root.Content[0].Content
	visit(root, func(n *yaml.Node) {
		if slices.Contains(placeholders, n.Alias) {
			n.Alias = a[n.Value]
		}
	})
}
