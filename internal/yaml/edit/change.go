package edit

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

var (
	errAbsent   = errors.New("does not exist")
	errNotAList = errors.New("is not a place in a list")
)

// A place is a node as it is written, and the way to it.
type place struct {
	node   *yaml.Node
	parent *place // nil for the root
	index  int    // among the parent's entries
}

// walk follows path as far as it exists, and returns the steps that are left.
// It does not follow an alias, because an edit there would change other places too.
func (p *piece) walk(path Path) (*place, Path, error) {
	at := &place{node: p.root}
	for i, step := range path {
		if at.node.Kind == yaml.AliasNode {
			return nil, nil, &SharedError{Anchor: at.node.Value}
		}
		found, steps := yamldoc.Find(at.node, Path{step})
		if steps == 0 {
			return at, path[i:], nil
		}
		index := slices.Index(at.node.Content, found.Value)
		if index < 0 {
			return nil, nil, &SharedError{Anchor: mergedFrom(at.node, step.Key)}
		}
		if !step.InList {
			index /= 2
		}
		at = &place{found.Value, at, index}
	}
	return at, nil, nil
}

// mergedFrom returns the anchor through which a mapping gets a key.
func mergedFrom(mapping *yaml.Node, key string) string {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if !yamldoc.IsMerge(pair[0]) {
			continue
		}
		for _, source := range append([]*yaml.Node{pair[1]}, yamldoc.Items(pair[1])...) {
			if source.Kind == yaml.AliasNode && yamldoc.Get(source, key) != nil {
				return source.Value
			}
		}
	}
	return ""
}

func (p *piece) set(path Path, value *yaml.Node, next string) error {
	if found, steps := yamldoc.Find(p.root, path); steps == len(path) && found.Value.Kind != yaml.AliasNode &&
		reflect.DeepEqual(expand(found.Value), expand(value)) {
		return nil
	}
	at, rest, err := p.walk(path)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(rest, func(s yamldoc.Step) bool { return s.InList }) {
		return errAbsent
	}
	reached := path[:len(path)-len(rest)]
	for _, step := range slices.Backward(rest) {
		value = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{stringNode(step.Key), value}}
	}
	if len(rest) == 0 || yamldoc.IsNull(at.node) {
		return p.commit(at, p.with(reached, func(any) any { return expand(value) }), p.replace(at, value))
	}
	if at.node.Kind != yaml.MappingNode {
		return fmt.Errorf("cannot be set: %s is not a mapping", reached)
	}
	want := p.with(reached, func(old any) any { return withKey(old, rest[0].Key, expand(value.Content[1])) })
	last := len(at.node.Content) / 2
	index := last
	for i := range last {
		if next != "" && at.node.Content[2*i].Value == next {
			index = i
		}
	}
	// Nothing can follow a block scalar that ends the file without a line end.
	return p.commit(at, want, p.insert(at, index, value), p.insert(at, 0, value))
}

func (p *piece) insertItem(path Path, item *yaml.Node) error {
	list, last := path[:len(path)-1], path[len(path)-1]
	at, rest, err := p.walk(list)
	if err != nil {
		return err
	}
	value := &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{item}}
	switch {
	case !last.InList:
		return errNotAList
	case last.Index == 0 && (len(rest) > 0 || yamldoc.IsNull(at.node)):
		return p.set(list, value, "")
	case at.node.Kind == yaml.AliasNode:
		return &SharedError{Anchor: at.node.Value}
	case len(rest) > 0 || at.node.Kind != yaml.SequenceNode || last.Index < 0 || last.Index > len(at.node.Content):
		return errNotAList
	}
	want := p.with(list, func(old any) any { return slices.Insert(asList(old), last.Index, expand(item)) })
	return p.commit(at, want, p.insert(at, last.Index, value))
}

func (p *piece) delete(path Path) error {
	if _, steps := yamldoc.Find(p.root, path); steps < len(path) {
		return nil
	}
	at, _, err := p.walk(path)
	if err != nil {
		return err
	}
	last := path[len(path)-1]
	err = p.commit(at, p.with(path[:len(path)-1], func(old any) any { return without(old, last) }), p.remove(at))
	if anchor := mergedFrom(at.parent.node, last.Key); errors.Is(err, ErrLayout) && !last.InList && anchor != "" {
		return &SharedError{Anchor: anchor} // the merged value would take its place
	}
	return err
}

func (p *piece) rename(path Path, name string) error {
	at, rest, err := p.walk(path)
	last := path[len(path)-1]
	switch {
	case err != nil:
		return err
	case len(rest) > 0 || last.InList:
		return errAbsent
	case yamldoc.Get(at.parent.node, name) != nil:
		return fmt.Errorf("cannot be renamed: %q is taken", name)
	}
	want := p.with(path[:len(path)-1], func(old any) any { return withKey(without(old, last), name, expand(at.node)) })
	key := at.parent.node.Content[2*at.index]
	return p.commit(at.parent, want, []splice{{p.start(key), p.end(key), p.style(at.parent).like(key, stringNode(name))}})
}

func (p *piece) writeOut(path Path) error {
	at, rest, err := p.walk(path)
	if err != nil || len(rest) > 0 || (at.node.Kind != yaml.AliasNode && !slices.ContainsFunc(at.node.Content, yamldoc.IsMerge)) {
		return err
	}
	return p.commit(at, expand(p.root), p.replace(at, yamldoc.Resolve(at.node)))
}

func (p *piece) spelling(path Path) string {
	at, rest, err := p.walk(path)
	if err != nil || len(rest) > 0 || at.parent == nil {
		return ""
	}
	from, to := p.spellingSpan(at)
	// A checkout with other line ends has the same spelling.
	if text, newline := string(p.text[from:to]), p.newlineAfter(from); strings.Count(text, "\n") == strings.Count(text, newline) {
		return strings.ReplaceAll(text, newline, "\n")
	}
	return string(p.text[from:to])
}

// spellingSpan returns the bounds of the text that Spelling gives.
func (p *piece) spellingSpan(at *place) (from, to int) {
	e := p.entries(at.parent.node)[at.index]
	if at.parent.isFlow() {
		return e.start, e.end
	}
	// The span includes the comments and blank lines below the entry. They stay in
	// the file when its last key is removed.
	next := p.nextToken(e.end)
	if p.startsLine(next) {
		next = max(p.previousLineEnd(next), e.end)
	}
	return e.start, next
}

func (p *piece) respell(path Path, spelling string) error {
	at, rest, err := p.walk(path)
	if err != nil {
		return err
	}
	if len(rest) > 0 {
		return errAbsent
	}
	from, to := p.spellingSpan(at)
	for line := range strings.Lines(string(p.text[from:to])) {
		if _, comment, ok := strings.Cut(line, " #"); ok && !strings.Contains(spelling, strings.TrimSpace(comment)) {
			return ErrLayout
		}
	}
	if !strings.Contains(spelling, "\r") {
		spelling = strings.ReplaceAll(spelling, "\n", p.newlineAfter(from))
	}
	want := pruned(expand(p.root))
	if !p.try([]splice{{from, to, spelling}}, func(got any) bool { return reflect.DeepEqual(pruned(got), want) }) {
		return ErrLayout
	}
	return nil
}

// try keeps the spliced text if it parses, and its value is accepted.
func (p *piece) try(splices []splice, accept func(got any) bool) bool {
	next, err := parse(apply(p.text, splices...))
	if err != nil || (p.json && !next.json) {
		return false
	}
	if p.outer.link(next.root); !accept(expand(next.root)) {
		return false
	}
	p.text, p.file, p.root, p.last = next.text, next.file, next.root, mark{}
	return true
}

// commit keeps the first of the attempts whose text reads as want.
func (p *piece) commit(at *place, want any, attempts ...[]splice) error {
	for _, splices := range attempts {
		if p.try(splices, func(got any) bool { return reflect.DeepEqual(got, want) }) {
			return nil
		}
	}
	for above := at; above != nil; above = above.parent {
		if isAliased(p.root, above.node) {
			return &SharedError{Anchor: above.node.Anchor}
		}
	}
	if anchor := usedAnchor(p.root, at.node); anchor != "" {
		return &SharedError{Anchor: anchor}
	}
	return ErrLayout
}

// usedAnchor returns an anchor at or below n that has an alias below root, or "".
func usedAnchor(root, n *yaml.Node) string {
	if isAliased(root, n) {
		return n.Anchor
	}
	for _, child := range n.Content {
		if anchor := usedAnchor(root, child); anchor != "" {
			return anchor
		}
	}
	return ""
}

func isAliased(root, n *yaml.Node) bool {
	return n.Anchor != "" &&
		(root.Alias == n || slices.ContainsFunc(root.Content, func(child *yaml.Node) bool { return isAliased(child, n) }))
}
