// Package edit changes values in YAML and JSON, and keeps every other byte.
//
// Re-encoding a tree loses comments and layout, so an edit splices text at the
// positions of nodes. The result is then parsed again, and the edit is kept only
// if kubectl would read exactly the one change that was asked for.
package edit

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// A Path leads from a document's root to a value.
type Path = yamldoc.Path

// ErrLayout means that the text has a form in which the edit cannot be made safely.
var ErrLayout = errors.New("cannot be edited safely in the form in which it is written")

// A SharedError is an edit to text that serves several places, through an
// anchor, an alias or a merge key.
type SharedError struct {
	Path   Path
	Anchor string // empty for a mapping that is merged in place
}

func (e *SharedError) Error() string {
	if e.Anchor == "" {
		return fmt.Sprintf("%s comes from a merge key (<<)", e.Path)
	}
	return fmt.Sprintf("%s is shared with other places through the anchor &%s", e.Path, e.Anchor)
}

// Advice returns the way out.
func (e *SharedError) Advice() string { return "write the value out in each place that uses it" }

// A File is an input under edit. Places are named by a document's index, as
// [yamldoc.File.Documents] counts them, and a path. An edit that returns an
// error has changed nothing.
//
// Values are whatever encoding/json can marshal, and keep its order of keys.
// They are written in the style of the text around them.
type File struct {
	data      []byte
	source    *yamldoc.File
	documents []yamldoc.Document
	opened    map[int]*document
}

// Open reads data, which it keeps and never changes.
func Open(data []byte) (*File, error) {
	source, err := yamldoc.Open(data)
	if err != nil {
		return nil, err
	}
	return &File{data: data, source: source, documents: slices.Collect(source.Documents()), opened: map[int]*document{}}, nil
}

// Bytes returns the file with its edits, in the encoding that it had.
func (f *File) Bytes() ([]byte, error) {
	var parts []splice
	for _, index := range slices.Sorted(maps.Keys(f.opened)) {
		if err := f.opened[index].join(); err != nil {
			return nil, fmt.Errorf("document %d %w", index+1, err)
		}
		start, end := f.documents[index].Span()
		parts = append(parts, splice{start, end, string(f.opened[index].bytes())})
	}
	text := apply(f.source.Text, parts...)
	if slices.Equal(text, f.source.Text) {
		return f.data, nil
	}
	return f.source.Encode(text)
}

// Documents returns the number of documents, empty ones included.
func (f *File) Documents() int { return len(f.documents) }

// Get returns the value at path as kubectl reads it, or nil if there is none.
func (f *File) Get(doc int, path Path) json.RawMessage {
	p, rest, err := f.piece(doc, path)
	if err != nil {
		return nil
	}
	found, steps := yamldoc.Find(p.root, rest)
	if steps < len(rest) {
		return nil
	}
	return appendJSON(nil, found.Value)
}

// Set puts value at path. An absent key is added at the end of its mapping,
// with any mappings that lead to it. An alias at path itself is replaced.
func (f *File) Set(doc int, path Path, value any) error {
	return f.SetBefore(doc, path, value, "")
}

// SetBefore is Set, but adds an absent key above the key named next, if there is one.
func (f *File) SetBefore(doc int, path Path, value any, next string) error {
	n, err := encode(value)
	if err != nil {
		return err
	}
	return f.edit(doc, path, func(p *piece, path Path) error { return p.set(path, n, next) })
}

// Insert makes value the item at path, and moves later items down. The index
// may be the list's length, and 0 makes a list that is absent or null.
func (f *File) Insert(doc int, path Path, value any) error {
	n, err := encode(value)
	if err != nil {
		return err
	}
	return f.edit(doc, path, func(p *piece, path Path) error { return p.insertItem(path, n) })
}

// Delete removes the key or item at path, if there is one, with the comments on
// its lines. It is the exact inverse of adding one to a collection that has others.
func (f *File) Delete(doc int, path Path) error { return f.edit(doc, path, (*piece).delete) }

// Rename gives the key at path another name.
func (f *File) Rename(doc int, path Path, name string) error {
	return f.edit(doc, path, func(p *piece, path Path) error { return p.rename(path, name) })
}

// WriteOut replaces an alias at path, or a mapping with a merge key, by a copy of
// its content. What lies below it can then be edited.
func (f *File) WriteOut(doc int, path Path) error { return f.edit(doc, path, (*piece).writeOut) }

// Spelling returns the text of the key or item at path: in block style, up to
// the line of whatever follows it. It is empty if the place has no text of its own.
func (f *File) Spelling(doc int, path Path) string {
	p, rest, err := f.piece(doc, path)
	if err != nil {
		return ""
	}
	return p.spelling(rest)
}

// Respell puts back what Spelling returned. It gives ErrLayout if that would
// lose a comment or change a value. A key that is null, "" or [] counts as absent.
func (f *File) Respell(doc int, path Path, spelling string) error {
	err := f.edit(doc, path, func(p *piece, path Path) error { return p.respell(path, spelling) })
	if errors.Is(err, ErrLayout) && strings.Contains(spelling, "*") {
		// It may bring back an alias whose anchor is in another piece.
		if whole, _, wholeErr := f.piece(doc, nil); wholeErr == nil && whole.respell(path, spelling) == nil {
			return nil
		}
	}
	return err
}

// DryRun calls try, which may edit at and below path, and then undoes those edits.
func (f *File) DryRun(doc int, path Path, try func()) {
	if p, _, err := f.piece(doc, path); err == nil {
		defer func(before piece) { *p = before }(*p)
		try()
	}
}

func (f *File) edit(doc int, path Path, change func(*piece, Path) error) error {
	if len(path) == 0 {
		return errors.New("a whole document cannot be edited")
	}
	p, rest, err := f.piece(doc, path)
	if err != nil {
		return err
	}
	err = change(p, rest)
	if shared, ok := errors.AsType[*SharedError](err); ok {
		shared.Path = path
	} else if err != nil {
		return fmt.Errorf("%s %w", path, err)
	}
	return err
}

// piece returns the text that holds path, and the path from its root.
func (f *File) piece(doc int, path Path) (*piece, Path, error) {
	if doc < 0 || doc >= len(f.documents) {
		return nil, nil, fmt.Errorf("there is no document %d", doc+1)
	}
	d := f.opened[doc]
	if d == nil {
		var err error
		if d, err = openDocument(f.source, f.documents[doc]); err != nil {
			return nil, nil, err
		}
		f.opened[doc] = d
	}
	p, rest, err := d.piece(path)
	if err != nil {
		return nil, nil, err
	}
	return p.narrow(rest)
}

// encode returns the tree of value's JSON.
func encode(value any) (*yaml.Node, error) {
	text, err := json.Marshal(map[string]any{"": value})
	if err != nil {
		return nil, err
	}
	p, err := parse(text)
	if err != nil {
		return nil, err
	}
	return p.root.Content[1], nil
}
