package fix

import (
	"regexp"
	"slices"
	"strings"
)

// A template is the text of a Helm template, by lines. It is not YAML, so it is read by
// its indentation. An edit to it is only a proposal, which a render must then confirm.
type template []string

func parseTemplate(data []byte) template { return slices.Collect(strings.Lines(string(data))) }

var (
	keyLine      = regexp.MustCompile(`^([ -]*)(\w+):(\s|$)`)
	opensAction  = regexp.MustCompile(`\{\{-?\s*(if|with|range|define|block)\b`)
	closesAction = regexp.MustCompile(`\{\{-?\s*end\b`)
	defineLine   = regexp.MustCompile(`\{\{-?\s*define\b`)
	commentLine  = regexp.MustCompile(`^\s*#`)
	actionLine   = regexp.MustCompile(`^\s*\{\{`)
	blankLine    = regexp.MustCompile(`^\s*$`)
)

func (t template) column(line int) int { return len(t[line]) - len(strings.TrimLeft(t[line], " -")) }

func (t template) isYAML(line int) bool {
	return !actionLine.MatchString(t[line]) && !commentLine.MatchString(t[line]) && !blankLine.MatchString(t[line])
}

// A section is the lines that write one mapping.
type section struct {
	text   string
	column int
	// keys are those above which a key can be added: there it is under no condition of its own.
	keys []sectionKey
}

type sectionKey struct {
	name string
	// line is the first of the key's lines, with its comments and its condition.
	line int
}

// opening returns the line that opens the mapping of the key on that line: its
// list item, the key above it, or its definition. It returns -1 if there is none.
func (t template) opening(line int) int {
	column := t.column(line)
	for ; line >= 0; line-- {
		if defineLine.MatchString(t[line]) || t.isYAML(line) && (t.column(line) < column || t.opensItem(line, column)) {
			break
		}
	}
	return line
}

func (t template) opensItem(line, column int) bool {
	return t.column(line) == column && strings.Contains(t[line][:column], "-")
}

// section returns the mapping that opens on that line, and has its keys in that column.
func (t template) section(line, column int) section {
	s, depth, start, end := section{column: column}, 0, line+1, line+1
	for ; end < len(t) && depth >= 0; end++ {
		if t.isYAML(end) {
			if t.column(end) < column || t.opensItem(end, column) {
				break
			}
			m := keyLine.FindStringSubmatch(t[end])
			if m != nil && m[1] == strings.Repeat(" ", column) && start >= 0 {
				s.keys = append(s.keys, sectionKey{m[2], start})
			}
			start = -1
		}
		depth += len(opensAction.FindAllString(t[end], -1)) - len(closesAction.FindAllString(t[end], -1))
		if depth == 0 && !commentLine.MatchString(t[end]) {
			start = end + 1
		}
	}
	s.text = strings.Join(t[line:end], "")
	return s
}

// lineFor returns the line above which a new key goes: that of the key named next, or else of the last.
func (s section) lineFor(next string) (line int, ok bool) {
	for _, key := range s.keys {
		if line = key.line; key.name == next {
			break
		}
	}
	return line, len(s.keys) > 0
}

// literalEnd returns the line after the key on that line and its value. ok is false if they hold an action.
func (t template) literalEnd(line int) (end int, ok bool) {
	for end = line + 1; end < len(t) && t.isYAML(end) && t.column(end) > t.column(line); {
		end++
	}
	continues := end < len(t) && actionLine.MatchString(t[end]) && t.column(end) > t.column(line)
	return end, !continues && !strings.Contains(strings.Join(t[line:end], ""), "{{")
}

// replace returns the text with other lines, indented to that column, in place of those from start to end.
func (t template) replace(start, end, column int, lines string) []byte {
	var added []string
	for line := range strings.Lines(lines) {
		if strings.HasSuffix(t[0], "\r\n") {
			line = strings.TrimSuffix(line, "\n") + "\r\n"
		}
		added = append(added, strings.Repeat(" ", column)+line)
	}
	return []byte(strings.Join(slices.Concat(t[:start], added, t[end:]), ""))
}
