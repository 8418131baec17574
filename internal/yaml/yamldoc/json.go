package yamldoc

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// values returns the values of a section that is a stream of JSON objects or
// arrays, and otherwise the section itself.
func (d Document) values() []Document {
	text := d.file.Text[:d.end]
	var values []Document
	for at := d.start; ; {
		i := skipSpace(text, at.offset)
		if i == len(text) && values != nil {
			return values
		}
		if i == len(text) || (text[i] != '{' && text[i] != '[') {
			return []Document{d}
		}
		end, ok := flowEnd(text, i)
		if !ok || !json.Valid(text[i:end]) {
			return []Document{d}
		}
		at.advance(text, i)
		values = append(values, Document{JSON: true, file: d.file, start: at, end: end})
		at.advance(text, end)
	}
}

func skipSpace(text []byte, i int) int {
	for i < len(text) && (text[i] == ' ' || text[i] == '\n' || text[i] == '\r' || text[i] == '\t') {
		i++
	}
	return i
}

// flowEnd returns the end of the bracketed value at i. It knows JSON's and
// KYAML's double quotes, and gives up on comments and single quotes.
func flowEnd(text []byte, i int) (end int, ok bool) {
	for depth := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = QuotedEnd(text, i) - 1
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth == 0 {
				return i + 1, true
			}
		case '#', '\'':
			return 0, false
		}
	}
	return 0, false
}

// A jsonParser builds the tree of text that is known to be valid JSON. The YAML
// parser would refuse some of it: surrogate pairs, "\/" and long keys.
type jsonParser struct {
	text []byte
	at   cursor
}

func (d Document) parseJSON() (*yaml.Node, *Error) {
	p := jsonParser{d.file.Text[:d.end], d.start}
	return p.value(d.depth)
}

// next moves to the next value or closing bracket, and returns its first byte.
func (p *jsonParser) next() byte {
	i := skipSpace(p.text, p.at.offset)
	if p.text[i] == ',' || p.text[i] == ':' {
		i = skipSpace(p.text, i+1)
	}
	p.at.advance(p.text, i)
	return p.text[i]
}

func (p *jsonParser) value(depth int) (*yaml.Node, *Error) {
	first := p.next()
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: p.at.line, Column: p.at.column}
	start := p.at.offset
	var end int
	switch first {
	case '{':
		n.Kind, n.Tag, n.Style = yaml.MappingNode, "!!map", yaml.FlowStyle
		return n, p.children(n, '}', depth+1)
	case '[':
		n.Kind, n.Tag, n.Style = yaml.SequenceNode, "!!seq", yaml.FlowStyle
		return n, p.children(n, ']', depth+1)
	case '"':
		end = QuotedEnd(p.text, start)
		n.Tag, n.Style, n.Value = strTag, yaml.DoubleQuotedStyle, unquote(p.text[start:end])
	default:
		end = start + bytes.IndexAny(p.text[start:], ",]} \t\r\n")
		n.Value = string(p.text[start:end])
		n.Tag = n.ShortTag()
	}
	p.at.advance(p.text, end)
	return n, nil
}

func (p *jsonParser) children(n *yaml.Node, closer byte, depth int) *Error {
	if depth > MaxDepth {
		return tooDeep(n.Line, n.Column)
	}
	p.at.advance(p.text, p.at.offset+1)
	for p.next() != closer {
		child, err := p.value(depth)
		if err != nil {
			return err
		}
		n.Content = append(n.Content, child)
	}
	p.at.advance(p.text, p.at.offset+1)
	return nil
}

func unquote(quoted []byte) string {
	if bytes.IndexByte(quoted, '\\') < 0 && utf8.Valid(quoted) {
		return string(quoted[1 : len(quoted)-1])
	}
	var s string
	_ = json.Unmarshal(quoted, &s) // the text is valid
	return s
}
