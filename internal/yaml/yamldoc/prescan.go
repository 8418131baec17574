package yamldoc

import "bytes"

// prescanFrom is the size from which a file is prescanned. Parsing a smaller one
// is quick enough.
const prescanFrom = 256 << 10

// A prescan checks a long file against the limits before any of it is parsed.
// The parser must build a whole document's tree first, at twenty times the size of
// the text, so a refusal would take long. A prescan knows only enough YAML to tell
// structure from text. Where it is unsure it counts too little, and Document.check
// finds the rest.
type prescan struct {
	text               []byte
	maxDepth, maxAdded int

	at, lineStart int
	open          []collection
	flow          int // how many of those are in brackets
	nodes, added  int
	sizes         map[string]int // of the anchored nodes that have ended
	anchor        []byte         // that was read, while its node has not begun
	keyColumn     int            // where the properties before a possible key began, or -1
}

type collection struct {
	column int
	isList bool
	anchor []byte
	nodes  int // the count when it opened
}

// prescan returns an error if the text is certainly past a limit.
func (f *File) prescan(maxDepth, maxAdded int) *Error {
	for d := range f.sections() {
		s := prescan{text: f.Text[:d.end], at: d.start.offset, lineStart: d.start.offset, maxDepth: maxDepth, maxAdded: maxAdded}
		if breach := s.run(); breach != nil {
			d.start.advance(f.Text, s.at)
			return breach(d.start.line, d.start.column)
		}
		maxAdded -= s.added
	}
	return nil
}

func (s *prescan) run() func(line, column int) *Error {
	s.keyColumn = -1
	for s.at < len(s.text) {
		start := s.at
		switch s.token(); {
		case len(s.open) > s.maxDepth:
			s.at = start
			return tooDeep
		case s.added > s.maxAdded:
			s.at = start
			return tooManyAliases
		}
	}
	return nil
}

func (s *prescan) token() {
	column := s.at - s.lineStart
	switch c := s.text[s.at]; {
	case c == ' ' || c == '\t':
		s.at++
	case s.lineBreak(s.at) > 0:
		s.at += s.lineBreak(s.at)
		s.lineStart, s.keyColumn = s.at, -1
	case c == '#':
		s.at, _ = lineEnd(s.text, s.at)
	case c == '[' || c == '{':
		s.push(s.indent(), false)
		s.flow++
		s.at++
	case s.flow > 0 && bytes.IndexByte([]byte("]},:?"), c) >= 0:
		if s.anchor = nil; c == ']' || c == '}' {
			s.pop()
			s.flow--
		}
		s.at++
	case s.flow == 0 && (c == '-' || c == '?' || c == ':') && s.blank(s.at+1):
		if c == '-' || s.indent() < column && len(bytes.TrimSpace(s.text[s.lineStart:s.at])) == 0 {
			s.enter(column, c == '-')
		}
		s.anchor, s.keyColumn = nil, -1
		s.at++
	case c == '&' || c == '!':
		s.property(column)
	case s.flow == 0 && (c == '|' || c == '>'):
		s.at, _ = lineEnd(s.text, s.at)
		s.skipIndented()
		s.leaf(1)
	default:
		s.scalar(column)
	}
}

func (s *prescan) property(column int) {
	if s.keyColumn < 0 {
		s.keyColumn = column
	}
	if s.text[s.at] == '&' {
		s.anchor = s.name()
		// The latest anchor of a name wins, even over one that is around it.
		delete(s.sizes, string(s.anchor))
		for i := range s.open {
			if bytes.Equal(s.open[i].anchor, s.anchor) {
				s.open[i].anchor = nil
			}
		}
		return
	}
	for !s.blank(s.at) {
		s.at++
	}
}

// scalar reads an alias, or a quoted or plain scalar, and what makes it a key.
func (s *prescan) scalar(column int) {
	size, plain := 1, false
	switch s.text[s.at] {
	case '*':
		size = max(s.sizes[string(s.name())], 1)
		s.added += size
	case '"', '\'':
		s.at = QuotedEnd(s.text, s.at)
	default:
		s.skipPlain()
		plain = true
	}
	for s.at < len(s.text) && (s.text[s.at] == ' ' || s.text[s.at] == '\t') {
		s.at++
	}
	switch {
	case s.flow > 0:
	case s.at < len(s.text) && s.text[s.at] == ':' && s.blank(s.at+1):
		if s.keyColumn >= 0 {
			column, s.anchor = s.keyColumn, nil // it is the key's, and not the mapping's
		}
		s.enter(column, false)
		s.at++
	case plain:
		s.at, _ = lineEnd(s.text, s.at)
		s.skipIndented()
	}
	s.leaf(size)
}

func (s *prescan) leaf(size int) {
	s.nodes, s.anchor, s.keyColumn = s.nodes+size, nil, -1
}

// indent returns the column of the innermost block collection, or -1.
func (s *prescan) indent() int {
	if len(s.open) == 0 {
		return -1
	}
	return s.open[len(s.open)-1].column
}

// enter begins an entry of the block collection at that column. A list may stand
// at the column of the mapping that holds it.
func (s *prescan) enter(column int, isList bool) {
	inList := func() bool { return s.open[len(s.open)-1].isList }
	for s.indent() > column || (s.indent() == column && inList() && !isList) {
		s.pop()
		s.anchor = nil
	}
	if s.indent() < column || inList() != isList {
		s.push(column, isList)
	}
}

func (s *prescan) push(column int, isList bool) {
	s.open = append(s.open, collection{column, isList, s.anchor, s.nodes})
	s.leaf(1)
}

func (s *prescan) pop() {
	c := s.open[len(s.open)-1]
	s.open = s.open[:len(s.open)-1]
	if c.anchor != nil {
		if s.sizes == nil {
			s.sizes = map[string]int{}
		}
		s.sizes[string(c.anchor)] = s.nodes - c.nodes
	}
}
