package yamldoc

import (
	"cmp"
	"iter"
	"slices"

	"go.yaml.in/yaml/v3"
)

// A Pair is an entry of a mapping. Value may be an alias.
type Pair struct{ Key, Value *yaml.Node }

// Name returns the key's text.
func (p Pair) Name() string { return Resolve(p.Key).Value }

// Resolve returns the node that an alias stands for, and any other node itself.
func Resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// IsNull reports whether n is absent or null, which mean the same to Kubernetes.
func IsNull(n *yaml.Node) bool {
	n = Resolve(n)
	return n == nil || (n.Kind == yaml.ScalarNode && n.Tag == "!!null")
}

// IsMapping reports whether n is a mapping or an alias of one.
func IsMapping(n *yaml.Node) bool { return n != nil && Resolve(n).Kind == yaml.MappingNode }

// IsMerge reports whether key is the merge key, <<.
func IsMerge(key *yaml.Node) bool { return key.Tag == "!!merge" && key.Value == "<<" }

// Items returns the items of a list, and nil for any other node.
func Items(n *yaml.Node) []*yaml.Node {
	if n = Resolve(n); n == nil || n.Kind != yaml.SequenceNode {
		return nil
	}
	return n.Content
}

// Get returns the value below the given keys, with aliases resolved, or nil.
func Get(n *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		n = lookup(n, key).Value
	}
	return Resolve(n)
}

// Text returns the scalar below the given keys as it was written, or "".
func Text(n *yaml.Node, keys ...string) string {
	if n = Get(n, keys...); IsNull(n) {
		return ""
	}
	return n.Value
}

// Start returns the node at which the entry's text begins: its key, or the value
// itself for a list's item.
func (p Pair) Start() *yaml.Node { return cmp.Or(p.Key, p.Value) }

// Scalars yields every scalar below n that is not null, with its path from n.
func Scalars(n *yaml.Node) iter.Seq2[Path, *yaml.Node] {
	return func(yield func(Path, *yaml.Node) bool) { eachScalar(n, nil, yield) }
}

func eachScalar(n *yaml.Node, path Path, yield func(Path, *yaml.Node) bool) bool {
	for i, item := range Items(n) {
		if !eachScalar(item, path.Index(i), yield) {
			return false
		}
	}
	for _, pair := range Pairs(n) {
		if !eachScalar(pair.Value, path.Key(pair.Name()), yield) {
			return false
		}
	}
	return IsNull(n) || Resolve(n).Kind != yaml.ScalarNode || yield(path, Resolve(n))
}

// At returns the value at path, with aliases resolved, or nil.
func At(root *yaml.Node, path Path) *yaml.Node {
	if found, steps := Find(root, path); steps == len(path) {
		return Resolve(found.Value)
	}
	return nil
}

func lookup(n *yaml.Node, key string) (found Pair) {
	eachPair(n, func(p Pair) {
		if p.Name() == key {
			found = p
		}
	})
	return found
}

// Pairs returns the entries of a mapping that take effect, merged ones included,
// and nil for any other node.
func Pairs(n *yaml.Node) []Pair {
	if !IsMapping(n) {
		return nil
	}
	pairs := make([]Pair, 0, len(Resolve(n).Content)/2)
	index := map[string]int{}
	eachPair(n, func(p Pair) {
		if i, seen := index[p.Name()]; seen {
			pairs[i] = p
			return
		}
		index[p.Name()] = len(pairs)
		pairs = append(pairs, p)
	})
	return pairs
}

// Repeated returns the keys that a mapping spells out a second time, and whose
// earlier value is therefore lost.
func Repeated(n *yaml.Node) (keys []*yaml.Node) {
	if !IsMapping(n) {
		return nil
	}
	seen := map[string]bool{}
	for entry := range slices.Chunk(Resolve(n).Content, 2) {
		name := Resolve(entry[0]).Value
		if seen[name] && !IsMerge(entry[0]) {
			keys = append(keys, entry[0])
		}
		seen[name] = true
	}
	return keys
}

// eachPair visits entries so that the last of a name wins. That is kubectl's
// rule (go.yaml.in/yaml/v2): against the YAML specification, a merge key also
// overrides the keys written above it.
func eachPair(n *yaml.Node, visit func(Pair)) {
	if !IsMapping(n) {
		return
	}
	content := Resolve(n).Content
	for i := 0; i+1 < len(content); i += 2 {
		if !IsMerge(content[i]) {
			visit(Pair{content[i], content[i+1]})
			continue
		}
		for _, source := range slices.Backward(mergeSources(content[i+1])) {
			eachPair(source, visit)
		}
	}
}

func mergeSources(value *yaml.Node) []*yaml.Node {
	if value.Kind == yaml.SequenceNode {
		return value.Content
	}
	return []*yaml.Node{value}
}
