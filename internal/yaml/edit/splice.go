package edit

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

func (at *place) isFlow() bool { return at != nil && at.node.Style&yaml.FlowStyle != 0 }

// replace puts value in the place of the node.
func (p *piece) replace(at *place, value *yaml.Node) []splice {
	return append(p.keepComments(at), p.replaceNode(at, value)...)
}

func (p *piece) replaceNode(at *place, value *yaml.Node) []splice {
	if at.parent == nil {
		return []splice{{p.content(at.node), p.end(at.node), p.style(at).flow(value, p.margin(p.content(at.node)))}}
	}
	e, old := p.entries(at.parent.node)[at.index], at.node
	// An anchor stays, and a tag goes with the value that it describes.
	head, gap := e.lead, " "
	if old.Anchor != "" && old.Style&yaml.TaggedStyle == 0 {
		head = p.properties(old)
	}
	from := head
	if e.end > head {
		from, gap = p.nextToken(head), ""
	}
	stayFlow := at.parent.isFlow() || (at.isFlow() && len(old.Content) > 0)
	switch {
	case len(value.Content) > 0 && stayFlow:
		s := p.style(at.parent)
		if at.isFlow() && len(old.Content) > 0 {
			s = p.style(at)
		}
		return []splice{{from, e.end, gap + s.flow(value, p.margin(e.start))}}
	case len(value.Content) == 0 && !isBlock(old):
		return []splice{{from, e.end, gap + p.style(at.parent).like(old, value)}}
	}
	s, indent := p.style(at.parent), strings.Repeat(" ", p.column(e.start))
	text := s.blockValue(value, indent)
	if at.parent.node.Kind == yaml.SequenceNode && head == e.lead {
		return []splice{{head, e.end, s.blockItem(value, indent)}}
	}
	// The comment on the key's line stays there.
	sameLine, below := min(e.end, p.lineEnd(head)), p.lineEnd(e.end)
	if p.endsLine(head) {
		sameLine = head
	}
	if strings.HasPrefix(text, " ") {
		return []splice{{head, sameLine, text}, {p.lineEnd(head), below, ""}}
	}
	return []splice{{head, sameLine, ""}, {p.lineEnd(head), below, text}}
}

// insert adds the one entry of addition to a collection of the same kind.
func (p *piece) insert(at *place, index int, addition *yaml.Node) []splice {
	entries := p.entries(at.node)
	if len(entries) == 0 {
		return p.replace(at, addition)
	}
	if at.isFlow() {
		return p.insertFlow(at, entries, index, addition)
	}
	s, first := p.style(at), entries[0].start
	indent := strings.Repeat(" ", p.column(first))
	text := s.block(addition, indent)
	switch {
	case index > 0:
		return insertion(p.belowComments(entries[index-1]), s.newline+indent+text)
	case p.startsLine(first) && at.parent != nil:
		return insertion(p.aboveComments(first), s.newline+indent+text)
	}
	return insertion(first, text+s.newline+indent)
}

func (p *piece) insertFlow(at *place, entries []entry, index int, addition *yaml.Node) []splice {
	s, neighbour := p.style(at), entries[max(index-1, 0)]
	indent := p.margin(neighbour.start)
	text, line := s.flowEntries(addition, indent)[0], s.newline+indent
	ownLine, end := p.startsLine(neighbour.start), neighbour.end
	switch {
	case index == 0 && ownLine:
		return insertion(p.aboveComments(neighbour.start), line+text+",")
	case index == 0:
		return insertion(neighbour.start, text+","+s.space)
	case ownLine && p.at(end) == ',' && p.endsLine(end+1):
		return insertion(p.lineEnd(end), line+text+",")
	case ownLine && p.endsLine(end) && p.at(p.nextToken(end)) != ',':
		return append(insertion(end, ","), insertion(p.lineEnd(end), line+text)...)
	}
	return insertion(end, ","+s.space+text)
}

func insertion(at int, text string) []splice { return []splice{{at, at, text}} }

// remove takes an entry out of its collection.
func (p *piece) remove(at *place) []splice {
	entries := p.entries(at.parent.node)
	if len(entries) == 1 {
		return p.replace(at.parent, &yaml.Node{Kind: at.parent.node.Kind})
	}
	e := entries[at.index]
	ownLine := p.startsLine(e.start) && p.lineStart(e.start) > 0
	lines := splice{from: p.previousLineEnd(e.start), to: p.lineEnd(e.end)}
	if !at.parent.isFlow() {
		if ownLine {
			return []splice{lines}
		}
		return []splice{{from: e.start, to: p.skipBlanks(p.nextLine(e.end))}}
	}

	after := p.nextToken(e.end)
	hasComma := p.at(after) == ','
	switch {
	case hasComma && ownLine && after == e.end && p.endsLine(after+1):
		return []splice{lines}
	case hasComma && (at.index == 0 || p.spansLines(entries[at.index-1].end, e.start)):
		return []splice{{from: e.start, to: p.skipBlanks(after + 1)}}
	}
	previous := entries[max(at.index-1, 0)].end
	before := p.nextToken(previous)
	switch {
	case ownLine && p.endsLine(e.end) && before < lines.from:
		return []splice{{from: before, to: before + 1}, lines}
	case p.spansLines(previous, e.start):
		return []splice{{from: before, to: before + 1}, {from: e.start, to: e.end}}
	}
	return []splice{{from: previous, to: e.end}}
}
