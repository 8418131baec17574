package edit

import (
	"regexp"
	"strings"
)

// quotedOrComment matches, in flow style, a quoted scalar or else a comment.
var quotedOrComment = regexp.MustCompile(`[\s,:\[{](?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')|\s(#[^\r\n]*)`)

// keepComments moves the comments inside a { } or [ ] that is about to be replaced
// to the lines above its entry.
func (p *piece) keepComments(at *place) []splice {
	if !at.isFlow() || at.parent == nil {
		return nil
	}
	e := p.entries(at.parent.node)[at.index]
	var moved strings.Builder
	for _, m := range quotedOrComment.FindAllSubmatch(p.text[p.content(at.node):e.end], -1) {
		if len(m[1]) > 0 {
			moved.WriteString(string(m[1]) + p.newlineAfter(e.start) + strings.Repeat(" ", p.column(e.start)))
		}
	}
	switch {
	case moved.Len() == 0:
		return nil
	case at.parent.isFlow() && !p.startsLine(e.start):
		return insertion(e.start, " "+moved.String())
	}
	return insertion(e.start, moved.String())
}
