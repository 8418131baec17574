package yamldoc

import (
	"bytes"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Split cuts a document with a top-level "items" list into its items, so that
// a dump of a whole cluster never has to be one tree: a tree takes about twenty
// times the memory of its text. head is the rest of the document, and its
// positions are not valid. Split returns nil if the document has another form.
//
// The cuts are made without parsing. If any item then fails to parse, as when it
// uses another's anchor, discard them all and ask the document for its Root.
func (d Document) Split() (head *yaml.Node, items []Document) {
	text := d.file.Text[:d.end]
	if i := skipSpace(text, d.start.offset); i < len(text) && text[i] == '{' {
		items = d.flowItems(i)
	} else {
		items = d.blockItems()
	}
	if len(items) == 0 {
		return nil, nil
	}
	tail := bytes.TrimPrefix(text[items[len(items)-1].end:], []byte(","))
	rest := &File{Text: slices.Concat(text[d.start.offset:items[0].start.offset], tail), aliasNodesAt: map[int]int{}}
	head, err := Document{JSON: d.JSON, file: rest, start: cursor{0, 1, 1}, end: len(rest.Text)}.Root()
	if err != nil || !onlyEmptyItems(head) {
		return nil, nil
	}
	return head, items
}

// onlyEmptyItems reports whether the list that was cut out is the one that kubectl would use.
func onlyEmptyItems(head *yaml.Node) bool {
	list := Get(head, "items")
	return list != nil && len(list.Content) == 0 && Repeated(head) == nil && !slices.ContainsFunc(head.Content, IsMerge)
}

var (
	blockItemsKey = regexp.MustCompile(`^items: *$`)
	flowItemsKey  = regexp.MustCompile(`^(?:"items"|items)\s*:\s*\[`)
)

func (d Document) blockItems() (items []Document) {
	at, ok := d.find(blockItemsKey.FindIndex)
	if !ok {
		return nil
	}
	text, dash := d.file.Text[:d.end], -1
	_, i := lineEnd(text, at.offset)
	for line := at.line + 1; i < len(text); line++ {
		end, next := lineEnd(text, i)
		content := bytes.TrimLeft(text[i:end], " ")
		indent := end - i - len(content)
		switch {
		case isBlank(content) || (dash >= 0 && indent > dash):
		case (dash < 0 || indent == dash) && content[0] == '-' && (len(content) == 1 || content[1] == ' '):
			dash = indent
			items = append(items, Document{Index: d.Index, file: d.file, start: cursor{i, line, 1}, depth: 1, blockItem: true})
		case indent == 0:
			return items
		default:
			return nil
		}
		if i = next; len(items) > 0 {
			items[len(items)-1].end = next
		}
	}
	return items
}

// flowItems returns the items of a document in flow style, whose opening brace is at i.
func (d Document) flowItems(i int) (items []Document) {
	text := d.file.Text[:d.end]
	i, ok := flowItemsStart(text, i+1)
	for at := d.start; ok; {
		if i = skipSpace(text, i); i < len(text) && text[i] == ']' {
			break
		}
		if i == len(text) || text[i] != '{' {
			return nil
		}
		at.advance(text, i)
		if i, ok = flowEnd(text, i); !ok {
			return nil
		}
		items = append(items, Document{Index: d.Index, JSON: d.JSON, file: d.file, start: at, end: i, depth: 2})
		if i = skipSpace(text, i); i == len(text) || (text[i] != ',' && text[i] != ']') {
			return nil
		}
		if text[i] == ',' {
			i++
		}
	}
	return items
}

// flowItemsStart returns the offset after the "[" of the mapping's items.
func flowItemsStart(text []byte, i int) (start int, ok bool) {
	for ok = true; ok && i < len(text); {
		if c := text[i]; (c == '"' || c == 'i') && bytes.IndexByte([]byte("{, \t\r\n"), text[i-1]) >= 0 {
			if m := flowItemsKey.FindIndex(text[i:min(i+64, len(text))]); m != nil {
				return i + m[1], true
			}
		}
		switch text[i] {
		case '"':
			i = QuotedEnd(text, i)
		case '{', '[':
			i, ok = flowEnd(text, i)
		case '#', '\'':
			ok = false
		default:
			i++
		}
	}
	return 0, false
}
