package edit

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// A layout is how a document's author indents, quotes and ends lines.
type layout struct {
	newline  string
	step     string // from a key to the keys below it
	listStep string // from a key to the dashes below it
	space    string // after a colon or comma in flow style
	// kyaml is for a document in flow style throughout, whose strings are quoted.
	kyaml, trailingComma bool
}

// detectLayout takes each part of the layout from the first place that shows it.
func (p *piece) detectLayout(wholeFile []byte) layout {
	h := layout{newline: cmp.Or(firstLineEnd(p.text), firstLineEnd(wholeFile), "\n"), step: "  ", space: " "}
	if entries := p.entries(p.root); p.root.Style&yaml.FlowStyle != 0 && len(entries) > 0 {
		first := entries[0]
		h.kyaml, h.trailingComma = true, p.at(p.nextToken(entries[len(entries)-1].end)) == ','
		if p.startsLine(first.start) {
			h.step = strings.TrimPrefix(p.margin(first.start), p.margin(p.content(p.root)))
		} else if p.json && p.at(first.lead) != ' ' {
			h.space = ""
		}
		return h
	}
	if step, ok := p.firstIndent(p.root, yaml.MappingNode); ok {
		h.step = step
	}
	h.listStep, _ = p.firstIndent(p.root, yaml.SequenceNode)
	return h
}

func firstLineEnd(text []byte) string {
	i := bytes.IndexAny(text, "\r\n")
	switch {
	case i < 0:
		return ""
	case bytes.HasPrefix(text[i:], []byte("\r\n")):
		return "\r\n"
	}
	return string(text[i : i+1])
}

// newlineAfter returns the end of the line that holds i. A file can mix line ends.
func (p *piece) newlineAfter(i int) string { return cmp.Or(firstLineEnd(p.text[i:]), p.layout.newline) }

// firstIndent returns how far the first block collection of a kind is indented from its key.
func (p *piece) firstIndent(n *yaml.Node, kind yaml.Kind) (string, bool) {
	for i, child := range n.Content {
		if !isBlock(child) {
			continue
		}
		if n.Kind == yaml.MappingNode && child.Kind == kind && i > 0 {
			return strings.Repeat(" ", max(p.column(p.content(child))-p.column(p.start(n.Content[i-1])), 0)), true
		}
		if indent, ok := p.firstIndent(child, kind); ok {
			return indent, true
		}
	}
	return "", false
}

// A style writes new text for one collection.
type style struct {
	layout
	inFlow, multiline, quoteKeys bool
}

func (p *piece) style(at *place) style {
	s := style{layout: p.layout, inFlow: at.isFlow(), quoteKeys: p.json}
	if at != nil {
		s.newline = p.newlineAfter(p.start(at.node))
	}
	if s.inFlow {
		s.multiline = p.spansLines(p.content(at.node), p.end(at.node))
		if at.node.Kind == yaml.MappingNode && len(at.node.Content) > 0 && at.node.Content[0].Style == yaml.DoubleQuotedStyle && !s.kyaml {
			s.quoteKeys = true
		}
	}
	return s
}

// block writes a collection's entries. The first is not indented.
func (s style) block(n *yaml.Node, indent string) string {
	var lines []string
	for _, item := range yamldoc.Items(n) {
		lines = append(lines, "-"+s.blockItem(item, indent))
	}
	for _, pair := range yamldoc.Pairs(n) {
		lines = append(lines, s.key(pair.Name())+":"+s.blockValue(pair.Value, indent))
	}
	return strings.Join(lines, s.newline+indent)
}

// blockValue writes what follows the colon of a key at indent.
func (s style) blockValue(n *yaml.Node, indent string) string {
	switch n = yamldoc.Resolve(n); {
	case len(n.Content) == 0:
		return " " + s.scalar(n)
	case n.Kind == yaml.SequenceNode:
		indent += s.listStep
	default:
		indent += s.step
	}
	return s.newline + indent + s.block(n, indent)
}

// blockItem writes what follows a dash at indent.
func (s style) blockItem(n *yaml.Node, indent string) string {
	if n = yamldoc.Resolve(n); len(n.Content) == 0 {
		return " " + s.scalar(n)
	}
	return " " + s.block(n, indent+"  ")
}

// flow writes a value that starts on a line with that indent.
func (s style) flow(n *yaml.Node, indent string) string {
	if n = yamldoc.Resolve(n); len(n.Content) == 0 {
		return s.scalar(n)
	}
	open, closer := "{", "}"
	if n.Kind == yaml.SequenceNode {
		open, closer = "[", "]"
	}
	// KYAML puts the brackets of a list of mappings side by side: [{ … }, { … }].
	cuddle := s.trailingComma && n.Kind == yaml.SequenceNode && n.Content[0].Kind == yaml.MappingNode
	if !s.multiline || cuddle {
		return open + strings.Join(s.flowEntries(n, indent), ","+s.space) + closer
	}
	line := s.newline + indent + s.step
	text := open + line + strings.Join(s.flowEntries(n, indent+s.step), ","+line)
	if s.trailingComma {
		text += ","
	}
	return text + s.newline + indent + closer
}

func (s style) flowEntries(n *yaml.Node, indent string) (entries []string) {
	for _, item := range yamldoc.Items(n) {
		entries = append(entries, s.flow(item, indent))
	}
	for _, pair := range yamldoc.Pairs(n) {
		entries = append(entries, s.key(pair.Name())+":"+s.space+s.flow(pair.Value, indent))
	}
	return entries
}

func (s style) key(name string) string {
	if s.quoteKeys || !s.isPlain(name) {
		return doubleQuoted(name)
	}
	return name
}

// scalar also writes an empty collection.
func (s style) scalar(n *yaml.Node) string {
	switch typ, text := yamldoc.Value(n); {
	case typ == yamldoc.Mapping:
		return "{}"
	case typ == yamldoc.List:
		return "[]"
	case typ != yamldoc.String:
		return text
	case s.kyaml || s.quoteKeys:
		return doubleQuoted(text)
	case s.isPlain(text):
		return text
	case strings.ContainsAny(text, `"\`):
		return singleQuoted(text)
	default:
		return doubleQuoted(text)
	}
}

// like writes a scalar with the same quotes as old.
func (s style) like(old, n *yaml.Node) string {
	typ, text := yamldoc.Value(n)
	switch oldType, _ := yamldoc.Value(old); {
	case typ != yamldoc.String || oldType != yamldoc.String:
		return s.scalar(n)
	case old.Style == yaml.DoubleQuotedStyle:
		return doubleQuoted(text)
	case old.Style == yaml.SingleQuotedStyle:
		return singleQuoted(text)
	case s.isPlain(text):
		return text
	}
	return s.scalar(n)
}

// isPlain reports whether text without quotes is that string, in YAML 1.1 and 1.2 alike.
func (s style) isPlain(text string) bool {
	marks := "/._-@=+:"
	if s.inFlow {
		marks = "/._-@=+"
	}
	isWord := func(r rune) bool { return r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) }
	first := strings.TrimPrefix(text, "--")
	if first == "" || (first[0] != '/' && !isWord(rune(first[0]))) || strings.HasSuffix(text, ":") ||
		strings.ContainsFunc(text, func(r rune) bool { return !isWord(r) && !strings.ContainsRune(marks, r) }) {
		return false
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Value: text}
	n.Tag = n.ShortTag()
	typ, _ := yamldoc.Value(n)
	sexagesimal := strings.Contains(text, ":") && unicode.IsDigit(rune(text[0]))
	return n.Tag == "!!str" && typ == yamldoc.String && !sexagesimal
}

func singleQuoted(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return doubleQuoted(text)
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// doubleQuoted uses only the escapes that YAML and JSON share.
func doubleQuoted(text string) string {
	var b strings.Builder
	for _, r := range text {
		switch i := slices.Index([]rune("\"\\\n\r\t"), r); {
		case i >= 0:
			b.WriteString(`\` + `"\nrt`[i:i+1])
		case unicode.IsPrint(r) || utf16.RuneLen(r) == 2:
			b.WriteRune(r)
		default:
			fmt.Fprintf(&b, `\u%04x`, r)
		}
	}
	return `"` + b.String() + `"`
}
