package edit

import (
	"cmp"
	"errors"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// A piece is text that parses by itself, and is parsed again after each edit.
type piece struct {
	text   []byte
	file   *yamldoc.File
	root   *yaml.Node
	json   bool
	layout layout
	last   mark
	split  *splitList // or nil
	outer  anchors    // those that the text uses, and does not define
}

func parse(text []byte) (*piece, error) {
	file, err := yamldoc.Open(text)
	if err != nil {
		return nil, err
	}
	docs := slices.Collect(file.Documents())
	if len(docs) != 1 || len(file.Text) != len(text) {
		return nil, ErrLayout
	}
	root, err := docs[0].Root()
	if err != nil {
		return nil, err
	}
	if root == nil {
		return nil, errors.New("the document is empty")
	}
	return &piece{text: text, file: file, root: root, json: docs[0].JSON}, nil
}

// A document is edited whole, unless it is a List. Parsing all of that for each
// edit to each item would take quadratic time, so its items are pieces.
type document struct {
	whole *piece
	spans []yamldoc.Document // of the items, in whole.text
	items map[int]*piece
}

func openDocument(source *yamldoc.File, doc yamldoc.Document) (*document, error) {
	start, end := doc.Span()
	whole, err := parse(source.Text[start:end])
	if err != nil {
		// The same fault, with its place in the file.
		if _, placed := doc.Root(); placed != nil {
			err = placed
		}
		return nil, err
	}
	whole.layout = whole.detectLayout(source.Text)
	d := &document{whole: whole, items: map[int]*piece{}}
	for only := range whole.file.Documents() {
		_, d.spans = only.Split()
	}
	// An item that does not parse by itself uses another's anchor.
	dependent := func(item yamldoc.Document) bool {
		_, err := item.Root()
		return err != nil
	}
	if len(d.spans) != len(yamldoc.Items(yamldoc.Get(whole.root, "items"))) || slices.ContainsFunc(d.spans, dependent) {
		d.spans = nil
	}
	return d, nil
}

func (d *document) piece(path Path) (*piece, Path, error) {
	if len(path) > 2 && path[0].Key == "items" && path[1].InList && path[1].Index >= 0 && path[1].Index < len(d.spans) {
		if item := d.item(path[1].Index); item != nil && item.root.Kind == yaml.SequenceNode {
			return item, Path{}.Index(0).Join(path[2:]), nil // it has its dash
		} else if item != nil {
			return item, path[2:], nil
		}
	}
	if len(d.items) > 0 {
		if err := d.join(); err != nil {
			return nil, nil, err
		}
		whole, err := parse(d.bytes())
		if err != nil {
			return nil, nil, err
		}
		whole.layout = d.whole.layout
		d.whole = whole
	}
	d.spans, d.items = nil, nil
	return d.whole, path, nil
}

// item returns nil if the item does not parse by itself.
func (d *document) item(i int) *piece {
	if d.items[i] == nil {
		start, end := d.spans[i].Span()
		item, err := parse(d.whole.text[start:end])
		if err != nil {
			return nil
		}
		item.layout, item.json = d.whole.layout, d.whole.json
		d.items[i] = item
	}
	return d.items[i]
}

// join puts the items of split lists back into their pieces.
func (d *document) join() error {
	err := d.whole.join()
	for _, item := range d.items {
		err = cmp.Or(item.join(), err)
	}
	return err
}

func (d *document) bytes() []byte {
	var parts []splice
	for i, span := range d.spans {
		if item := d.items[i]; item != nil {
			start, end := span.Span()
			parts = append(parts, splice{start, end, string(item.text)})
		}
	}
	return apply(d.whole.text, parts...)
}

// A splice replaces a range of bytes with text.
type splice struct {
	from, to int
	text     string
}

// apply makes the splices, which must be in the order of the text. It returns nil if they overlap.
func apply(text []byte, splices ...splice) []byte {
	out, at := make([]byte, 0, len(text)), 0
	for _, s := range splices {
		if s.from < at || s.to < s.from || s.to > len(text) {
			return nil
		}
		out = append(append(out, text[at:s.from]...), s.text...)
		at = s.to
	}
	return append(out, text[at:]...)
}
