package kustomize

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/source/trace"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// A tree is a document of a file, or a patch that is written inside a kustomization.
type tree struct {
	file     string
	document int
	root     *yaml.Node
	// inline is the string that holds such a patch, or nil.
	inline *yaml.Node
}

// A Place is a node in one of a build's files.
type Place struct {
	// File is in the form that yamlfiles.RealPath gives.
	File     string
	Document int
	Path     yamldoc.Path
	// Inline is true in a patch that is written inside a kustomization. Path then
	// starts at the patch.
	Inline bool

	tree int // the index in the build's inputs
}

// A field is a place in a build's Text.
type field struct {
	document int
	path     string
}

// parse returns the trees of the files, in the order in which they apply.
func parse(files []File) (trees []tree) {
	var kustomizations []tree
	for _, file := range files {
		for doc, root := range yamldoc.Roots(file.Data) {
			t := tree{file: file.Path, document: doc, root: root}
			if !IsFileName(filepath.Base(file.Path)) {
				trees = append(trees, t)
				continue
			}
			own := []tree{t}
			for path, scalar := range yamldoc.Scalars(root) {
				if path.LastKey() == "patch" || (len(path) == 2 && path[0].Key == "patchesStrategicMerge") {
					if roots := yamldoc.Roots([]byte(scalar.Value)); len(roots) == 1 && roots[0] != nil && roots[0].Kind != yaml.ScalarNode {
						own = append(own, tree{file.Path, doc, roots[0], scalar})
					}
				}
			}
			// An overlay's kustomization is read before that of its base, but applies after it.
			kustomizations = append(own, kustomizations...)
		}
	}
	return append(trees, kustomizations...)
}

func (b *Build) parseOnce() {
	if b.inputs == nil {
		b.inputs, b.outputs = parse(b.Files), yamldoc.Roots(b.Text)
	}
}

func (b *Build) place(tree int, path yamldoc.Path) Place {
	t := b.inputs[tree]
	return Place{t.file, t.document, path, t.inline != nil, tree}
}

// trace finds the place that set each scalar of the probes, hooks and grace periods.
func (b *Build) trace() {
	b.origins = map[field]Place{}
	trees, byMarker := parse(b.Files), map[string]Place{}
	marked := map[string]bool{}
	for i, t := range trees {
		for path, scalar := range yamldoc.Scalars(t.root) {
			isMarker := scalar.Line == 0 // an alias leads to a node a second time
			if marker := trace.Marker(len(byMarker), scalar); marker != nil && !isMarker && setsTracedField(t.root, path) {
				marker.Anchor = scalar.Anchor
				*scalar, byMarker[marker.Value], marked[t.file] = *marker, b.place(i, path), true
			}
		}
		if t.inline != nil {
			t.inline.Value = string(encode(t.root))
		}
	}
	var files []File
	for file := range marked {
		var documents [][]byte
		for _, t := range trees {
			if t.file == file && t.inline == nil && t.root != nil {
				documents = append(documents, encode(t.root))
			}
		}
		files = append(files, File{Path: file, Data: bytes.Join(documents, []byte("---\n"))})
	}
	traced, err := b.With(files...)
	if err != nil { // a JSON patch may test a value; fields are then found by their container
		return
	}
	for doc, root := range yamldoc.Roots(traced.Text) {
		for path, scalar := range yamldoc.Scalars(root) {
			if place, ok := byMarker[scalar.Value]; ok && isTraced(path) {
				b.origins[field{doc, path.String()}] = place
			}
		}
	}
}

// setsTracedField reports whether the scalar at path is in a traced field, or is
// what an operation of a JSON patch puts there.
func setsTracedField(root *yaml.Node, path yamldoc.Path) bool {
	if len(path) >= 2 && path[0].InList {
		pointer := strings.Split(yamldoc.Text(yamldoc.At(root, path[:1]), "path"), "/")
		return path[1].Key == "value" && isTraced(yamldoc.Path{}.Key(pointer...).Join(path[2:]))
	}
	return isTraced(path) && !strings.HasPrefix(path.LastKey(), "$") // as in $patch: replace
}

func isTraced(path yamldoc.Path) bool { return trace.Covers(path) || trace.Passes(path) }

func encode(root *yaml.Node) []byte {
	data, _ := yaml.Marshal(root) // a tree that was parsed can be written
	return data
}

// Sources returns the places that set the field at path in a document of Text.
// A mapping may have several. The one that applies last comes first.
func (b *Build) Sources(doc int, path yamldoc.Path) []Place {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.parseOnce()
	return b.sources(doc, path)
}

func (b *Build) sources(doc int, path yamldoc.Path) (places []Place) {
	if !isTraced(path) {
		return nil
	}
	if b.origins == nil {
		b.trace()
	}
	for below := range yamldoc.Scalars(yamldoc.At(b.outputs[doc], path)) {
		place, ok := b.origins[field{doc, path.Join(below).String()}]
		keep := len(place.Path) - len(below)
		if !ok || keep <= 0 || !slices.Equal(place.Path[keep:], below) {
			continue
		}
		if !slices.ContainsFunc(places, func(p Place) bool { return p.tree == place.tree }) {
			places = append(places, b.place(place.tree, place.Path[:keep]))
		}
	}
	slices.SortStableFunc(places, func(a, b Place) int { return b.tree - a.tree })
	return places
}

// Declarations returns the mappings, in resources and in patches, that describe
// the pod spec or the container at path. The resource's own comes first.
func (b *Build) Declarations(doc int, path yamldoc.Path) []Place {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.parseOnce()
	return b.declarations(doc, path)
}

func (b *Build) declarations(doc int, path yamldoc.Path) (places []Place) {
	output := b.outputs[doc]
	name := func(i int) string { return yamldoc.Text(b.inputs[i].root, "metadata", "name") }
	for i, t := range b.inputs {
		// Overlays add prefixes and suffixes to the name.
		if yamldoc.Text(t.root, "kind") != yamldoc.Text(output, "kind") || !strings.Contains(yamldoc.Text(output, "metadata", "name"), name(i)) {
			continue
		}
		if same := samePlace(output, t.root, path); len(same) == len(path) {
			places = append(places, b.place(i, same))
		}
	}
	rank := func(p Place) int {
		if p.File == b.resources[doc] {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(places, func(x, y Place) int {
		return cmp.Or(rank(x)-rank(y), len(name(y.tree))-len(name(x.tree)))
	})
	return places
}

// samePlace follows a path of the output in another tree as far as it exists
// there. It pairs the items of lists by their names, since patches reorder them.
func samePlace(output, root *yaml.Node, path yamldoc.Path) (same yamldoc.Path) {
	for i, step := range path {
		if name := yamldoc.Text(yamldoc.At(output, path[:i+1]), "name"); step.InList && name != "" {
			step.Index = slices.IndexFunc(yamldoc.Items(root), func(item *yaml.Node) bool { return yamldoc.Text(item, "name") == name })
		}
		if root = yamldoc.At(root, yamldoc.Path{step}); root == nil {
			break
		}
		same = append(same, step)
	}
	return same
}

// Position returns the place in the user's files that set the field at path, or
// the nearest field above it.
func (b *Build) Position(doc int, path yamldoc.Path) manifest.Position {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.parseOnce()
	_, steps := yamldoc.Find(b.outputs[doc], path)
	for ; steps >= 0; steps-- {
		places := b.sources(doc, path[:steps])
		if len(places) == 0 {
			places = b.declarations(doc, path[:steps])
		}
		if len(places) > 0 {
			return b.position(places[0])
		}
	}
	return manifest.Position{File: b.Resource(doc)}
}

func (b *Build) position(p Place) manifest.Position {
	t := b.inputs[p.tree]
	if file := b.Files[slices.IndexFunc(b.Files, func(f File) bool { return f.Path == p.File })]; file.Locate != nil {
		return file.Locate(p.Document, p.Path)
	}
	found, _ := yamldoc.Find(t.root, p.Path)
	at := manifest.Position{File: b.Name(p.File), Line: found.Start().Line, Column: found.Start().Column}
	switch {
	case t.inline == nil:
	case t.inline.Style&yaml.LiteralStyle == 0:
		at.Line, at.Column = t.inline.Line, t.inline.Column
	default:
		// The file's line is the patch's line with more indentation.
		inPatch := lineOf([]byte(t.inline.Value), at.Line)
		at.Line += t.inline.Line
		at.Column += len(lineOf(b.Content(p.File), at.Line)) - len(inPatch)
	}
	return at
}

func lineOf(data []byte, line int) []byte {
	file, err := yamldoc.Open(data)
	if err != nil {
		return nil
	}
	return file.Line(line)
}
