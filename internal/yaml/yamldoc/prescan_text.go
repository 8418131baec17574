package yamldoc

import "strings"

// These methods skip text that is not structure, such as names and scalars.

func (s *prescan) lineBreak(i int) int {
	if c := s.text[i]; c > '\r' && c < 0xC2 {
		return 0
	}
	return breakLen(s.text[i:])
}

func (s *prescan) blank(i int) bool {
	return i >= len(s.text) || s.text[i] == ' ' || s.text[i] == '\t' || s.lineBreak(i) > 0
}

// name reads what follows & or *.
func (s *prescan) name() []byte {
	start := s.at + 1
	for s.at = start; !s.blank(s.at) && strings.IndexByte(",:[]{}", s.text[s.at]) < 0; {
		s.at++
	}
	return s.text[start:s.at]
}

// skipPlain stops at the end of the line, except in brackets.
func (s *prescan) skipPlain() {
	for s.at++; s.at < len(s.text); s.at++ {
		switch c := s.text[s.at]; c {
		case ':':
			if s.blank(s.at + 1) {
				return
			}
		case '#':
			if before := s.text[s.at-1]; before <= ' ' || before >= 0x80 {
				return
			}
		case ',', '[', ']', '{', '}', '?':
			if s.flow > 0 {
				return
			}
		default:
			if s.flow == 0 && s.lineBreak(s.at) > 0 {
				return
			}
		}
	}
}

// skipIndented goes from the end of a line to the end of the last one that can
// belong to the same scalar.
func (s *prescan) skipIndented() {
	for s.at < len(s.text) {
		_, start := lineEnd(s.text, s.at)
		first := start
		for first < len(s.text) && (s.text[first] == ' ' || s.text[first] == '\t') {
			first++
		}
		if !s.blank(first) && first-start <= s.indent() {
			return
		}
		s.at, _ = lineEnd(s.text, first)
	}
}
