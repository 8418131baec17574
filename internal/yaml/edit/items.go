package edit

import (
	"maps"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"
)

// minSplitItems is the length from which a list is edited item by item. Each edit
// parses its piece again, so an edit to every container of a pod would otherwise
// take quadratic time.
const minSplitItems = 4

// A splitList is a list in a piece whose items are edited as pieces of their own.
// Their text goes back into the piece before anything else in it is read or edited.
type splitList struct {
	path    Path
	node    *yaml.Node
	entries []entry
	items   map[int]*splitItem
	aliases aliasCounts // of the whole outer piece
}

type splitItem struct {
	*piece
	from, to int // its range in the text of the outer piece
	prefix   int // bytes put before that text, so that it parses
}

// narrow returns the smallest piece that holds path, and the path from its root.
func (p *piece) narrow(path Path) (*piece, Path, error) {
	for i := 1; i < len(path)-1; i++ {
		if !path[i].InList {
			continue
		}
		if p.split == nil || !slices.Equal(p.split.path, path[:i]) {
			at, rest, err := p.walk(path[:i])
			if err != nil || len(rest) > 0 || at.node.Kind != yaml.SequenceNode || len(at.node.Content) < minSplitItems || at.hasAnchor() {
				continue
			}
			if err := p.join(); err != nil {
				return nil, nil, err
			}
			// The nodes are new if join changed the text.
			if at, rest, err = p.walk(path[:i]); err != nil || len(rest) > 0 {
				break
			}
			p.split = &splitList{path: slices.Clone(path[:i]), node: at.node, entries: p.entries(at.node), items: map[int]*splitItem{}, aliases: countAliases(p.root)}
		}
		if item := p.item(path[i].Index); item != nil && isBlock(p.split.node) {
			return item.piece, Path{}.Index(len(item.root.Content) - 1).Join(path[i+1:]), nil // the text includes the dash
		} else if item != nil {
			return item.piece, path[i+1:], nil
		}
		break
	}
	return p, path, p.join()
}

// item returns nil if the item cannot be edited by itself.
func (p *piece) item(i int) *splitItem {
	list := p.split
	if item := list.items[i]; item != nil || i < 0 || i >= len(list.entries) {
		return item
	}
	node := list.node.Content[i]
	outer, ok := outerAnchors(node, list.aliases)
	if node.Kind != yaml.MappingNode || !ok || (len(outer) > 0 && !isBlock(list.node)) {
		return nil
	}
	e := list.entries[i]
	from, to, prefix := e.start, e.end, p.margin(e.start)
	if len(outer) > 0 {
		prefix += outer.placeholders() + p.newlineAfter(from) + prefix
	}
	if isBlock(list.node) {
		// The comments and blank lines below an item belong to its last key.
		if to = p.nextToken(e.end); p.startsLine(to) {
			to = p.lineStart(to)
		}
	}
	parsed, err := parse(append([]byte(prefix), p.text[from:to]...))
	if err != nil {
		return nil
	}
	parsed.layout, parsed.json, parsed.outer = p.layout, p.json, outer
	outer.link(parsed.root)
	list.items[i] = &splitItem{parsed, from, to, len(prefix)}
	return list.items[i]
}

// hasAnchor reports whether the node, or one that holds it, has an anchor.
func (at *place) hasAnchor() bool {
	return at != nil && (at.node.Anchor != "" || at.parent.hasAnchor())
}

// join puts the edited items back, and checks that each reads as it did by itself.
func (p *piece) join() error {
	list := p.split
	if list == nil {
		return nil
	}
	var splices []splice
	values := map[int]*yaml.Node{}
	for _, i := range slices.Sorted(maps.Keys(list.items)) {
		if item := list.items[i]; !slices.Equal(item.text[item.prefix:], p.text[item.from:item.to]) {
			splices, values[i] = append(splices, splice{item.from, item.to, string(item.text[item.prefix:])}), item.root
			if isBlock(list.node) {
				values[i] = item.root.Content[len(item.root.Content)-1]
			}
		}
	}
	if len(splices) > 0 {
		want := p.with(list.path, func(old any) any {
			for i, value := range values {
				asList(old)[i] = expand(value)
			}
			return old
		})
		if !p.try(splices, func(got any) bool { return reflect.DeepEqual(got, want) }) {
			return ErrLayout
		}
	}
	p.split = nil
	return nil
}
