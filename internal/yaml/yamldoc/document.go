package yamldoc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// A Document is one YAML document or one value of a JSON stream. It holds no
// tree, so it costs nothing to keep.
type Document struct {
	Index int  // from 0; empty documents count
	JSON  bool // strict JSON, and not YAML in flow style

	file  *File
	start cursor
	end   int
	depth int // collections around the text, for an item of a split list
	// blockItem marks one "- …" entry of a split list.
	blockItem bool
}

// Span returns the document's bounds in the file's Text, without a bare "---" line.
func (d Document) Span() (start, end int) { return d.start.offset, d.end }

// Line returns the line on which the document starts.
func (d Document) Line() int { return d.start.line }

func (d Document) text() []byte { return d.file.Text[d.start.offset:d.end] }

// Documents yields the file's documents without parsing them. Like kubectl it
// cuts at "---" lines first, so a broken document does not hide the next.
func (f *File) Documents() iter.Seq[Document] {
	return func(yield func(Document) bool) {
		index := 0
		for section := range f.sections() {
			for _, d := range section.values() {
				d.Index = index
				index++
				if !yield(d) {
					return
				}
			}
		}
	}
}

// sections yields the stretches of text between "---" lines.
func (f *File) sections() iter.Seq[Document] {
	return func(yield func(Document) bool) {
		start, begun := cursor{skipBOM(f.Text, 0), 1, 1}, false
		for i, line := 0, 1; i < len(f.Text); line++ {
			end, next := lineEnd(f.Text, i)
			from := skipBOM(f.Text, i)
			rest, dashes := bytes.CutPrefix(f.Text[from:end], []byte("---"))
			switch {
			case dashes && (len(rest) == 0 || rest[0] == ' ' || rest[0] == '\t' || rest[0] == '#'):
				if begun && !yield(Document{file: f, start: start, end: i}) {
					return
				}
				start, begun = cursor{from, line, 1}, true
				if isBlank(rest) {
					start = cursor{skipBOM(f.Text, next), line + 1, 1}
				}
			case !begun:
				// Comments and directives above the first "---" are no document.
				begun = !isBlank(f.Text[from:end]) && f.Text[from] != '%'
			}
			i = next
		}
		if begun {
			yield(Document{file: f, start: start, end: len(f.Text)})
		}
	}
}

// isBlank reports whether a line holds nothing but a comment.
func isBlank(line []byte) bool {
	line = bytes.TrimLeft(line, " \t")
	return len(line) == 0 || line[0] == '#'
}

// Root parses the document again on each call. Lines and columns in the tree
// are the file's. An empty document gives nil. Errors are of type *Error.
//
// The tree is within the limits, its aliases form no cycle, its keys are
// scalars and its merge keys hold mappings.
func (d Document) Root() (*yaml.Node, error) {
	root, err := d.parse()
	if err == nil && root != nil {
		err = d.check(root)
	}
	if err != nil {
		return nil, err
	}
	if d.blockItem && root != nil && len(root.Content) == 1 {
		root = root.Content[0]
	}
	if IsNull(root) {
		return nil, nil //nolint:nilnil // an empty document has no root and is no error
	}
	return root, nil
}

func (d Document) parse() (*yaml.Node, *Error) {
	if d.JSON {
		return d.parseJSON()
	}
	dec := yaml.NewDecoder(bytes.NewReader(validUTF8(d.text())))
	var doc, extra yaml.Node
	err := dec.Decode(&doc)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err == nil {
		// The parser stops at the end of the root, and text after it would be lost.
		if err = dec.Decode(&extra); errors.Is(err, io.EOF) {
			d.shift(doc.Content[0])
			return doc.Content[0], nil
		} else if err == nil {
			err = fmt.Errorf("yaml: line %d: %s", extra.Line-1, noDocumentStart)
		}
	}
	return nil, d.diagnose(err)
}

// validUTF8 replaces each stray byte, such as a Latin-1 letter in a comment, as
// kubectl's decoder does. Columns stay as they were.
func validUTF8(text []byte) []byte {
	if utf8.Valid(text) {
		return text
	}
	return bytes.Map(func(r rune) rune { return r }, text)
}

// shift turns positions in the document into positions in the file.
func (d Document) shift(n *yaml.Node) {
	if n.Line == 1 {
		n.Column += d.start.column - 1
	}
	n.Line += d.start.line - 1
	for _, child := range n.Content {
		d.shift(child)
	}
}
