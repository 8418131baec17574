// Package yamldoc reads YAML and JSON as people save them, into node trees that
// know their place in the text. It reads values the way kubectl does.
package yamldoc

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// The limits on input.
const (
	MaxBytes      = 256 << 20
	MaxDepth      = 200
	MaxAliasNodes = 1_000_000 // nodes that aliases may add to one file
)

const (
	bom = "\uFEFF"
	// A position is kept for every so many bytes; the others are found by scanning.
	markEvery = 1024
)

// An Error is text that cannot be read. Line and Column count from 1, and are 0
// if the fault is the whole file's.
type Error struct {
	Line, Column  int
	Message, Hint string
	// WholeFile means that the file's later documents are not worth reading:
	// it is a template, or past a limit.
	WholeFile bool
	// PastLimit means that the text is too large or too deep, or has too many aliases.
	PastLimit bool
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Message
	}
	return fmt.Sprintf("%d:%d: %s", e.Line, e.Column, e.Message)
}

// TooLarge returns the error for input of more than MaxBytes.
func TooLarge() *Error {
	return &Error{
		Message:   fmt.Sprintf("the input is over the limit of %d MiB in all", MaxBytes>>20),
		Hint:      "pass fewer files, or one namespace at a time",
		WholeFile: true,
		PastLimit: true,
	}
}

// A File is the text of one input. It is not safe for concurrent use.
type File struct {
	// Text is UTF-8 without a byte order mark. Line ends are as they were saved.
	Text []byte

	encoding encoding.Encoding // nil for UTF-8
	hasBOM   bool
	marks    []cursor
	// Nodes added by aliases, in all and by the offset of each document, so
	// that parsing a document again does not count twice.
	aliasNodes   int
	aliasNodesAt map[int]int
}

// Open decodes data, which it keeps, from UTF-8 or UTF-16. Errors are of type *Error.
func Open(data []byte) (*File, error) {
	if len(data) > MaxBytes {
		return nil, TooLarge()
	}
	f := &File{aliasNodesAt: map[int]int{}}
	f.Text, f.hasBOM = bytes.CutPrefix(data, []byte(bom))
	switch {
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}):
		f.encoding = unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM)
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}):
		f.encoding = unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM)
	}
	if f.encoding != nil {
		text, err := f.encoding.NewDecoder().Bytes(data)
		if err != nil {
			return nil, &Error{Message: "not valid UTF-16", Hint: "save the file as UTF-8", WholeFile: true}
		}
		f.Text = text
	}
	if i := bytes.IndexByte(f.Text, 0); i >= 0 {
		return nil, &Error{
			Line: bytes.Count(f.Text[:i], []byte("\n")) + 1, Column: 1,
			Message:   "not text: it holds a NUL byte",
			Hint:      "manifests are YAML or JSON, in UTF-8, or in UTF-16 with a byte order mark; unpack an archive first",
			WholeFile: true,
		}
	}
	return f, nil
}

// Roots returns the root of each document in data. The root is nil for a
// document that is empty or cannot be read.
func Roots(data []byte) (roots []*yaml.Node) {
	file, err := Open(data)
	if err != nil {
		return nil
	}
	for doc := range file.Documents() {
		root, _ := doc.Root()
		roots = append(roots, root)
	}
	return roots
}

// Check returns the first error in data, of type *Error, or nil.
func Check(data []byte) error {
	file, err := Open(data)
	if err != nil {
		return err
	}
	for doc := range file.Documents() {
		if _, err := doc.Root(); err != nil {
			return err
		}
	}
	return nil
}

// FirstRoot returns the first of Roots, or nil.
func FirstRoot(data []byte) *yaml.Node {
	if roots := Roots(data); len(roots) > 0 {
		return roots[0]
	}
	return nil
}

// Encode returns text in the encoding that the file had, byte order mark included.
func (f *File) Encode(text []byte) ([]byte, error) {
	switch {
	case f.encoding != nil:
		return f.encoding.NewEncoder().Bytes(text)
	case f.hasBOM:
		return append([]byte(bom), text...), nil
	}
	return text, nil
}

// Offset returns the index in Text of a node's line and column. A node with an
// anchor or a tag starts at that anchor or tag.
func (f *File) Offset(line, column int) int {
	if f.marks == nil {
		f.marks = []cursor{{skipBOM(f.Text, 0), 1, 1}}
		for at := f.marks[0]; at.offset+markEvery < len(f.Text); f.marks = append(f.marks, at) {
			at.advance(f.Text, at.offset+markEvery)
		}
	}
	want := cursor{line: line, column: column}
	i, exact := slices.BinarySearchFunc(f.marks, want, cursor.compare)
	if !exact {
		i = max(i-1, 0)
	}
	at := f.marks[i]
	for at.compare(want) < 0 && at.offset < len(f.Text) {
		at.advance(f.Text, at.offset+1)
	}
	return at.offset
}

// Line returns a line of Text without its line end.
func (f *File) Line(line int) []byte {
	start := f.Offset(line, 1)
	end, _ := lineEnd(f.Text, start)
	return f.Text[start:end]
}

// Excerpt returns up to width characters of a line on each side of a column,
// and marks a cut with "…". Its cost does not depend on the line's length.
func (f *File) Excerpt(line, column, width int) (before, after string) {
	at := f.Offset(line, column)
	if before = string(f.Text[f.Offset(line, max(column-width, 1)):at]); column-width > 1 {
		before = "…" + before
	}
	end, _ := lineEnd(f.Text[:min(len(f.Text), at+(width+1)*utf8.UTFMax)], at)
	if runes := bytes.Runes(f.Text[at:end]); len(runes) > width {
		return before, string(runes[:width]) + "…"
	}
	return before, string(f.Text[at:end])
}

// skipBOM steps over the mark that cat leaves at the start of each file it joins.
func skipBOM(text []byte, i int) int {
	if bytes.HasPrefix(text[i:], []byte(bom)) {
		return i + len(bom)
	}
	return i
}

// lineEnd returns the end of the line that holds i, and the start of the next.
func lineEnd(text []byte, i int) (end, next int) {
	for ; i < len(text); i++ {
		if c := text[i]; c > '\r' && c < 0xC2 {
			continue
		}
		if n := breakLen(text[i:]); n > 0 {
			return i, i + n
		}
	}
	return i, i
}

// breakLen returns the length of the line break that text starts with, or 0.
// It knows the breaks that the YAML parser counts, so that both agree on lines.
func breakLen(text []byte) int {
	switch r, size := utf8.DecodeRune(text); r {
	case '\r':
		if len(text) > 1 && text[1] == '\n' {
			return 2
		}
		return 1
	case '\n', '\u0085', '\u2028', '\u2029':
		return size
	}
	return 0
}

// A cursor is a place in the text, which only moves forward.
type cursor struct{ offset, line, column int }

func (c cursor) compare(other cursor) int {
	return cmp.Or(cmp.Compare(c.line, other.line), cmp.Compare(c.column, other.column))
}

// advance moves to an offset, or past it to the end of a character.
func (c *cursor) advance(text []byte, to int) {
	for c.offset < to {
		if b := text[c.offset]; b > '\r' && b < utf8.RuneSelf {
			c.offset++
			c.column++
		} else if n := breakLen(text[c.offset:]); n > 0 {
			*c = cursor{skipBOM(text, c.offset+n), c.line + 1, 1}
		} else {
			_, size := utf8.DecodeRune(text[c.offset:])
			c.offset += size
			c.column++
		}
	}
}
