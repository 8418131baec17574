package helm

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// A TemplateFile is a file that may have written a part of a document.
type TemplateFile struct {
	File
	// Own is false for a file of a subchart or a package, and for a link that leaves the chart.
	Own bool
}

// Writers returns the document's template, and then the files of definitions
// in its chart and in the library charts, since it may include any of those.
func (o *Output) Writers(doc int) []TemplateFile {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.writers(doc)
}

func (o *Output) writers(doc int) []TemplateFile {
	t := o.template(doc)
	own := func(c *chart, path string) bool {
		return c == o.Release.chart && !c.packed &&
			strings.HasPrefix(yamlfiles.RealPath(path), yamlfiles.RealPath(c.dir)+string(filepath.Separator))
	}
	all := []TemplateFile{{File{Path: t.path, Data: t.text}, own(t.chart, t.path)}}
	var visit func(c *chart)
	visit = func(c *chart) {
		for _, name := range slices.Sorted(maps.Keys(c.files)) {
			path, text := c.path(name), c.files[name]
			if (c == t.chart || c.isLibrary()) && path != t.path && bytes.Contains(text, []byte(`define "`)) {
				all = append(all, TemplateFile{File{Path: path, Data: text}, own(c, path)})
			}
		}
		for _, alias := range slices.Sorted(maps.Keys(c.subcharts)) {
			visit(c.subcharts[alias])
		}
	}
	visit(o.Release.chart)
	return all
}

var indentation = regexp.MustCompile(`(?m)^ +`)

// Origin returns the file and the line, from 0, that spell out the key or the list item at path.
func (o *Output) Origin(doc int, path yamldoc.Path) (file TemplateFile, line int, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	root := o.root(doc)
	found, steps := yamldoc.Find(root, path)
	if steps < len(path) {
		return file, 0, false
	}
	_, end := o.documents[doc].Span()
	rendered, most := o.file.Text[o.file.Offset(root.Line, 1):end], 0
	for i, writer := range o.writers(doc) {
		text := writer.Data
		if i == 1 {
			rendered = indentation.ReplaceAll(rendered, nil) // a definition is included at any depth
		}
		if i > 0 {
			text = indentation.ReplaceAll(text, nil)
		}
		matches := matchLines(rendered, text)
		if at, matched := matches[found.Start().Line-root.Line]; matched && len(matches) > most {
			file, line, most = writer, at, len(matches)
		}
		if i == 0 && most > 0 {
			break
		}
	}
	return file, line, most > 0
}

// A Block is a mapping of the values whose keys a template passes on, as toYaml does.
type Block struct {
	Value yamldoc.Path
	// Rendered leads to the mapping of the document that gets the keys.
	Rendered yamldoc.Path
}

// Blocks finds which of the values are blocks of the document. It adds a key to
// each, renders the chart, and looks where those keys are.
func (o *Output) Blocks(ctx context.Context, doc int, values []yamldoc.Path) (all []Block) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// A template may fail on such a key. Halving the group leaves most of it tried.
	groups := [][]yamldoc.Path{values}
	for i := 0; i < min(len(groups), 2*maxTraceRenders) && len(values) > 0; i++ {
		group := groups[i]
		if found, ok := o.blocksIn(ctx, doc, group); ok {
			all = append(all, found...)
		} else if len(group) > 1 {
			groups = append(groups, group[:len(group)/2], group[len(group)/2:])
		}
	}
	return all
}

func (o *Output) blocksIn(ctx context.Context, doc int, values []yamldoc.Path) (found []Block, ok bool) {
	release, byKey := *o.Release, map[string]yamldoc.Path{}
	release.Values = slices.Clone(release.Values)
	for i, path := range values {
		key := fmt.Sprint("sondeMarker", i)
		text := fmt.Sprintf("{%s: marker}", key)
		for _, step := range slices.Backward(path) {
			text = fmt.Sprintf("{%q: %s}", step.Key, text)
		}
		byKey[key] = path
		release.Values = append(release.Values, File{Data: []byte(text)})
	}
	marked, err := release.render(ctx, release.hasSchema(anySchema))
	if err != nil || len(marked.documents) != len(o.documents) {
		return nil, false
	}
	root := marked.root(doc)
	for path := range yamldoc.Scalars(root) {
		if value := byKey[path.LastKey()]; value != nil {
			found = append(found, Block{value, slices.Clone(path[:len(path)-1])})
		}
	}
	return found, true
}
