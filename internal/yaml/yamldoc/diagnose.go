package yamldoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	kyaml "sigs.k8s.io/yaml"
)

const noDocumentStart = "did not find expected <document start>"

var (
	parserMessage = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	// The parser numbers lines from 0 in these messages, and from 1 in the others.
	countsFromZero = regexp.MustCompile(`^did not find expected (key|node content|'-'|',' or|<)|^found (undefined tag|duplicate %|incompatible)`)
	// These are noticed far below their cause, which is the start of the token.
	noticedLate   = regexp.MustCompile(`^found unexpected (end of stream|document indicator)|^could not find expected ':'`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)

	// A template action that stands where YAML expects a key, a value or an item.
	// Braces in quotes or in the middle of a value are ordinary text.
	templateAction = regexp.MustCompile(`^(?:[ \t]*(?:- +)*|[^#"']*?[:,\[] +|[^#"']*\[)(\{\{|\{%|\{#)`)
	goTemplate     = regexp.MustCompile(`\{\{-?\s*(?:[.$]|/\*|(?:include|template|define|range|with|if|end|toYaml|tpl)\s|[^{}]*[\s(]\.[A-Z])`)

	// Text that copying or merging leaves in a file. The parser may fail only on a later line.
	strayTexts = []struct {
		pattern    *regexp.Regexp
		what, hint string
	}{
		{regexp.MustCompile(`^<{7}( |$)`), "an unresolved merge conflict", "keep one side, and delete the <<<<<<<, ======= and >>>>>>> lines"},
		{regexp.MustCompile("^```"), "a Markdown code fence", "delete the lines that start with ```"},
		{regexp.MustCompile(`^ *(-|[\w./ -]+:)?\x{A0}`), "a no-break space", "replace it with an ordinary space; it comes with text copied from a web page"},
		{regexp.MustCompile(`^(//|/\*)`), "a comment in another language's style", "delete it; YAML's comments start with #, and JSON has none"},
	}
)

// diagnose turns the parser's error into a place, a cause and a way out.
func (d Document) diagnose(cause error) *Error {
	line, problem := d.locate(cause)
	if strings.HasPrefix(problem, "exceeded max depth") {
		return tooDeep(line, 1)
	}
	if err := d.template(line); err != nil {
		return err
	}
	if err := d.jsonError(); err != nil {
		return err
	}
	if strings.Contains(problem, "control characters") {
		if at, ok := d.find(controlCharacter); ok {
			r, _ := utf8.DecodeRune(d.file.Text[at.offset:])
			return at.fault(fmt.Sprintf("not valid YAML: control character %U", r), "delete it; if this is a terminal's output, save it without colour")
		}
	}
	if m := unknownAnchor.FindStringSubmatch(problem); m != nil {
		alias := regexp.MustCompile(`\*` + regexp.QuoteMeta(m[1]) + `(?:[^\w-]|$)`)
		if at, ok := d.find(alias.FindIndex); ok {
			// The name is left out: it may be a password that starts with a star.
			return at.fault("not valid YAML: an alias with no anchor", "define the &anchor earlier in the same document, or quote a value that starts with *")
		}
	}
	return d.syntaxError(line, problem)
}

func (d Document) syntaxError(line int, problem string) *Error {
	text := d.file.Line(line)
	indent := text[:len(text)-len(bytes.TrimLeftFunc(text, unicode.IsSpace))]
	at := cursor{line: line, column: utf8.RuneCount(indent) + 1}
	if i := bytes.IndexByte(indent, '\t'); i >= 0 {
		at.column = utf8.RuneCount(indent[:i]) + 1
		return at.fault("not valid YAML: a tab in the indentation", "indent with spaces; YAML does not allow tabs there")
	}
	for _, stray := range strayTexts {
		if at, ok := d.find(stray.pattern.FindIndex); ok && at.line <= line {
			return at.fault("not valid YAML: "+stray.what, stray.hint)
		}
	}
	hint := "check the indentation and the quotes of this line and the one above"
	switch {
	case problem == noDocumentStart:
		problem, hint = "text after the end of the document", "indent it like the document's first line, or put --- between documents"
	case strings.HasPrefix(problem, "found unexpected"):
		hint = "close the quote that opens here"
	case strings.HasPrefix(problem, "did not find expected ',' or"):
		hint = "look for a missing comma or closing bracket, here or above"
	case strings.HasPrefix(problem, "mapping values are not allowed"):
		hint = `check the indentation, and that the line above has a space after its colon; quote a value that holds ": "`
	case strings.Contains(problem, "escape"):
		hint = "double the backslash, or use single quotes"
	}
	return at.fault("not valid YAML: "+problem, hint)
}

// locate returns the line of the file that a parser error is about. The tree
// parser names the line where the enclosing block began; kubectl's names the
// line where it went wrong.
func (d Document) locate(cause error) (line int, problem string) {
	line, problem = splitMessage(cause)
	if !noticedLate.MatchString(problem) && !strings.HasPrefix(problem, "exceeded max depth") {
		if _, err := kyaml.YAMLToJSON(validUTF8(d.text())); err != nil {
			if l, p := splitMessage(err); p == problem {
				line = l
			}
		}
	}
	if countsFromZero.MatchString(problem) {
		line++
	}
	last := d.start
	last.advance(d.file.Text, d.start.offset+len(bytes.TrimSpace(d.text())))
	return min(d.start.line+max(line, 1)-1, last.line), problem
}

func splitMessage(err error) (line int, problem string) {
	m := parserMessage.FindStringSubmatch(err.Error())
	if m == nil {
		return 0, err.Error()
	}
	line, _ = strconv.Atoi(m[1]) // no line means the first
	return line, m[2]
}

// template returns an error if the fault on a line comes from a template action.
func (d Document) template(line int) *Error {
	inText := -1 // the indentation of the key whose block scalar this is
	at, ok := d.find(func(text []byte) []int {
		indent := len(text) - len(bytes.TrimLeft(text, " "))
		if inText >= 0 && (indent > inText || isBlank(text)) {
			return nil
		}
		inText = -1
		if m := templateAction.FindSubmatchIndex(text); m != nil {
			return m[2:]
		}
		if blockScalar.Match(text) {
			inText = indent
		}
		return nil
	})
	if !ok || at.line > line {
		// Quotes inside an action break even a quoted value: "{{ default "a" .b }}".
		text := d.file.Line(line)
		m := goTemplate.FindIndex(text)
		if m == nil {
			return nil
		}
		at = cursor{line: line, column: utf8.RuneCount(text[:m[0]]) + 1}
	}
	err := at.fault("an unrendered Jinja template, not YAML", "render it first, as with jinja2 FILE VALUES, and pass the output")
	if goTemplate.Match(d.text()) {
		err = at.fault("an unrendered Helm template, not YAML", "name the chart's folder, or pass the output of helm template")
	}
	err.WholeFile = true
	return err
}

var blockScalar = regexp.MustCompile(`[:-] +[|>][-+0-9]* *(#.*)?$`)

// jsonError returns the JSON parser's error for a document that was meant as JSON.
func (d Document) jsonError() *Error {
	text, i := d.file.Text[:d.end], d.start.offset
	if !jsonStart.Match(text[i:]) {
		return nil
	}
	dec := json.NewDecoder(bytes.NewReader(text[i:]))
	for {
		var value json.RawMessage
		before := i + int(dec.InputOffset())
		err := dec.Decode(&value)
		at := d.start
		if err == nil {
			continue
		}
		var syntax *json.SyntaxError
		if errors.As(err, &syntax) && errors.As(json.Unmarshal(text[before:], &value), &syntax) {
			at.advance(text, before+int(syntax.Offset)-1)
			return at.fault("not valid JSON: "+syntax.Error(), "look for a missing comma, quote or bracket, here or just before")
		}
		at.advance(text, len(bytes.TrimRight(text, " \t\r\n")))
		return at.fault("not valid JSON: it ends too early", "close every bracket and quote; was the file cut short?")
	}
}

var jsonStart = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)

// find returns the first place in the document where match, given each line in
// turn, returns a range.
func (d Document) find(match func(line []byte) []int) (cursor, bool) {
	text := d.file.Text[:d.end]
	for at := d.start; at.offset < len(text); {
		end, next := lineEnd(text, at.offset)
		if m := match(text[at.offset:end]); m != nil {
			at.advance(text, at.offset+m[0])
			return at, true
		}
		at = cursor{next, at.line + 1, 1}
	}
	return cursor{}, false
}

var controlCharacter = regexp.MustCompile(`[\x00-\x08\x0B\x0C\x0E-\x1F\x7F-\x{84}\x{86}-\x{9F}\x{FFFE}\x{FFFF}]`).FindIndex

func (c cursor) fault(message, hint string) *Error {
	return &Error{Line: c.line, Column: c.column, Message: message, Hint: hint}
}
