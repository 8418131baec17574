package helm

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// maxComparisons bounds the work of matching a document with its template.
const maxComparisons = 4 << 20

// Reads is what the text of a chart's templates shows of the values that they read.
// It includes values that no file gives.
type Reads struct {
	// Prefix leads from the top chart's values to those of this chart.
	Prefix yamldoc.Path
	// Paths were written in full, as in .Values.server.startupProbe.
	Paths []yamldoc.Path
	// Keys were written relative to something else, as in $server.startupProbe.
	Keys []string
}

var reference = regexp.MustCompile(`(\.Values)?((?:\.\w+)+)|"(\w+)"`)

// Reads looks at the templates of the chart or subchart that a document came from.
func (o *Output) Reads(doc int) Reads {
	o.mu.Lock()
	defer o.mu.Unlock()
	t := o.template(doc)
	reads := Reads{Prefix: t.prefix}
	for _, file := range o.writers(doc) {
		for _, m := range reference.FindAllSubmatch(file.Data, -1) {
			keys := strings.Split(strings.TrimPrefix(string(m[2])+string(m[3]), "."), ".")
			if m[1] == nil {
				reads.Keys = append(reads.Keys, keys...)
				continue
			}
			for n := range keys {
				reads.Paths = append(reads.Paths, t.prefix.Key(keys[:n+1]...))
			}
		}
	}
	slices.Sort(reads.Keys)
	reads.Keys = slices.Compact(reads.Keys)
	return reads
}

// TemplatePosition returns the line of the template that wrote the field at path,
// or the nearest field above it.
func (o *Output) TemplatePosition(doc int, path yamldoc.Path) manifest.Position {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.templatePosition(doc, path)
}

func (o *Output) templatePosition(doc int, path yamldoc.Path) manifest.Position {
	t, root := o.template(doc), o.root(doc)
	at := manifest.Position{File: t.path}
	if t.text == nil || root == nil {
		return at
	}
	at.Line, at.Column = 1, 1
	if o.matches[doc] == nil {
		_, end := o.documents[doc].Span()
		o.matches[doc] = matchLines(o.file.Text[o.file.Offset(root.Line, 1):end], t.text)
	}
	for steps := 1; steps <= len(path); steps++ {
		found, reached := yamldoc.Find(root, path[:steps])
		line, ok := o.matches[doc][found.Start().Line-root.Line]
		if reached < steps || !ok {
			break
		}
		// A column inside a line is lost if an action comes before it.
		if indent := indentOf(string(o.file.Line(found.Start().Line))); at.Line != line+1 {
			at.Line, at.Column = line+1, indent+1
		}
	}
	return at
}

// indentOf counts the spaces and list dashes at the start of a line.
func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " -")) }

// A line is a line of YAML or of a template.
type line struct {
	text string
	// head is the text up to the key's colon, with the indentation. Actions are rare there.
	head string
}

func linesOf(text []byte) (lines []line) {
	for raw := range bytes.Lines(text) {
		l := line{text: strings.TrimRight(string(raw), " \r\n")}
		l.head, _, _ = strings.Cut(l.text, ":")
		lines = append(lines, l)
	}
	return lines
}

// likeness rates how likely it is that a template's line became a rendered line.
func likeness(rendered, template line) int32 {
	switch {
	case rendered.text == "" || rendered.head != template.head:
		return 0
	case rendered.text == template.text:
		return 3
	case strings.Contains(template.text, "{{"):
		return 2
	}
	return 0
}

// matchLines pairs the lines of a rendered document with those of its template,
// in order, so that the sum of their likeness is greatest. Lines count from 0.
func matchLines(document, template []byte) map[int]int {
	a, b := linesOf(document), linesOf(template)
	matches := map[int]int{}
	if len(a)*len(b) > maxComparisons {
		return matches
	}
	// best[i][j] is the greatest sum for a[i:] and b[j:].
	best := make([][]int32, len(a)+1)
	best[len(a)] = make([]int32, len(b)+1)
	for i := len(a) - 1; i >= 0; i-- {
		best[i] = make([]int32, len(b)+1)
		for j := len(b) - 1; j >= 0; j-- {
			best[i][j] = max(best[i+1][j], best[i][j+1], best[i+1][j+1]+likeness(a[i], b[j]))
		}
	}
	for i, j := 0, 0; i < len(a) && j < len(b); {
		switch like := likeness(a[i], b[j]); {
		case like > 0 && best[i][j] == best[i+1][j+1]+like:
			matches[i] = j
			i, j = i+1, j+1
		case best[i][j] == best[i+1][j]:
			i++
		default:
			j++
		}
	}
	return matches
}
