package edit

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// The parser says where a node starts, and not where it ends. This file finds
// the ends, in text that is known to parse.

// An entry is a key with its value, or a list's item.
type entry struct {
	start int // of the key, the dash, or a flow list's item
	lead  int // the end of the colon or dash
	end   int
}

func (p *piece) entries(n *yaml.Node) []entry {
	var entries []entry
	if n.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(n.Content, 2) {
			e := entry{start: p.start(pair[0]), lead: p.end(pair[0])}
			if colon := p.nextToken(e.lead); p.at(colon) == ':' {
				e.lead = colon + 1
			}
			entries = append(entries, p.closed(e, pair[1]))
		}
		return entries
	}
	next := p.content(n)
	for _, item := range n.Content {
		e := entry{start: p.start(item), lead: p.start(item)}
		if n.Style&yaml.FlowStyle == 0 {
			e.start, e.lead = next, min(next+1, len(p.text))
		}
		e = p.closed(e, item)
		entries, next = append(entries, e), p.nextToken(e.end)
	}
	return entries
}

func (p *piece) closed(e entry, value *yaml.Node) entry {
	if e.end = e.lead; !isUnwritten(value) {
		e.end = p.end(value)
	}
	return e
}

// isUnwritten reports whether n is the null that has no text, and so no position.
func isUnwritten(n *yaml.Node) bool { return isEmpty(n) && n.Style == 0 && n.Anchor == "" }

func isEmpty(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.Value == "" && n.Style&^yaml.TaggedStyle == 0
}

func isBlock(n *yaml.Node) bool { return len(n.Content) > 0 && n.Style&yaml.FlowStyle == 0 }

// A mark is a position whose offset is known.
type mark struct{ line, column, offset int }

// start returns the offset of a node. It counts from the node of the previous
// call, because a file may be one long line.
func (p *piece) start(n *yaml.Node) int {
	if p.last.line != n.Line || p.last.column-n.Column > n.Column {
		p.last = mark{n.Line, 1, p.file.Offset(n.Line, 1)}
	}
	for ; p.last.column < n.Column; p.last.column++ {
		_, size := utf8.DecodeRune(p.text[p.last.offset:])
		if size == 0 { // a position past the end of the text
			break
		}
		p.last.offset += size
	}
	for ; p.last.column > n.Column; p.last.column-- {
		_, size := utf8.DecodeLastRune(p.text[:p.last.offset])
		p.last.offset -= size
	}
	return p.last.offset
}

// properties returns the end of a node's anchor and tag, or else its start.
func (p *piece) properties(n *yaml.Node) int {
	i := p.start(n)
	for range 2 {
		switch next := p.nextToken(i); {
		case p.at(next) == '&' && n.Anchor != "" && bytes.HasPrefix(p.text[next+1:], []byte(n.Anchor)):
			i = next + 1 + len(n.Anchor)
		case p.at(next) == '!' && n.Style&yaml.TaggedStyle != 0:
			for i = next; i < len(p.text) && !strings.ContainsRune(" \t\r\n,]}", rune(p.text[i])); {
				i++
			}
		}
	}
	return i
}

// content returns the start of a node's own text, after its anchor and tag.
func (p *piece) content(n *yaml.Node) int { return p.nextToken(p.properties(n)) }

func (p *piece) end(n *yaml.Node) int {
	switch i := p.content(n); {
	case n.Kind == yaml.AliasNode:
		return min(i+1+len(n.Value), len(p.text))
	case n.Kind != yaml.ScalarNode:
		return p.collectionEnd(n, i)
	case isEmpty(n):
		return p.properties(n)
	case n.Style&(yaml.DoubleQuotedStyle|yaml.SingleQuotedStyle) != 0:
		return yamldoc.QuotedEnd(p.text, i)
	case n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		end := p.lineEnd(p.skipWords(p.lineEnd(i), n.Value))
		// With "|+", the blank lines below are part of the value.
		for range len(n.Value) - len(strings.TrimRight(n.Value, "\n")) - 1 {
			end = p.lineEnd(p.nextLine(end))
		}
		return end
	default:
		return p.skipWords(i, n.Value)
	}
}

func (p *piece) collectionEnd(n *yaml.Node, open int) int {
	end := open + 1
	if entries := p.entries(n); len(entries) > 0 {
		end = entries[len(entries)-1].end
	}
	if n.Style&yaml.FlowStyle == 0 || (p.at(open) != '{' && p.at(open) != '[') { // as in [key: value]
		return end
	}
	if end = p.nextToken(end); p.at(end) == ',' {
		end = p.nextToken(end + 1)
	}
	return min(end+1, len(p.text))
}

// skipWords steps over the text of a scalar without escapes, which differs
// from its value in white space alone.
func (p *piece) skipWords(i int, value string) int {
	for _, want := range value {
		for found := unicode.IsSpace(want); !found && i < len(p.text); {
			r, size := utf8.DecodeRune(p.text[i:])
			i, found = i+size, !unicode.IsSpace(r)
		}
	}
	return i
}

// at returns the byte at i, or 0 past the end.
func (p *piece) at(i int) byte {
	if i >= len(p.text) {
		return 0
	}
	return p.text[i]
}

// nextToken skips white space and comments.
func (p *piece) nextToken(i int) int {
	for {
		switch p.at(i) {
		case ' ', '\t', '\r', '\n':
			i++
		case '#':
			i = p.lineEnd(i)
		default:
			return i
		}
	}
}

func (p *piece) skipBlanks(i int) int {
	for p.at(i) == ' ' || p.at(i) == '\t' {
		i++
	}
	return i
}

func (p *piece) lineStart(i int) int { return bytes.LastIndexAny(p.text[:i], "\r\n") + 1 }

func (p *piece) lineEnd(i int) int {
	if n := bytes.IndexAny(p.text[i:], "\r\n"); n >= 0 {
		return i + n
	}
	return len(p.text)
}

func (p *piece) nextLine(i int) int {
	if i = p.lineEnd(i); p.at(i) == '\r' && p.at(i+1) == '\n' {
		return i + 2
	}
	return min(i+1, len(p.text))
}

// previousLineEnd returns 0 on the first line.
func (p *piece) previousLineEnd(i int) int {
	if i = p.lineStart(i); bytes.HasSuffix(p.text[:i], []byte("\r\n")) {
		return i - 2
	}
	return max(i-1, 0)
}

func (p *piece) startsLine(i int) bool { return p.skipBlanks(p.lineStart(i)) == i }

// endsLine reports whether nothing but a comment follows i on its line.
func (p *piece) endsLine(i int) bool {
	i = p.skipBlanks(i)
	return i == p.lineEnd(i) || p.at(i) == '#'
}

func (p *piece) spansLines(from, to int) bool { return p.lineEnd(from) < to }

// margin returns the white space at the start of the line that holds i.
func (p *piece) margin(i int) string {
	start := p.lineStart(i)
	return string(p.text[start:p.skipBlanks(start)])
}

// column counts from 0.
func (p *piece) column(i int) int { return utf8.RuneCount(p.text[p.lineStart(i):i]) }

// belowComments returns the end of a block entry's last line, counting the
// comments below it that are indented as its content.
func (p *piece) belowComments(e entry) int {
	end := p.lineEnd(e.end)
	for {
		next := p.skipBlanks(p.nextLine(end))
		if p.at(next) != '#' || p.column(next) <= p.column(e.start) {
			return end
		}
		end = p.lineEnd(next)
	}
}

// aboveComments returns the end of the line above i and the comments that introduce it.
func (p *piece) aboveComments(i int) int {
	i = p.previousLineEnd(i)
	for p.lineStart(i) > 0 && p.at(p.skipBlanks(p.lineStart(i))) == '#' {
		i = p.previousLineEnd(i)
	}
	return i
}
