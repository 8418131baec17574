package helm

import (
	"bytes"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/source/trace"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

const sourceComment = "# Source: "

// IsOutput reports whether text has the "# Source:" lines of helm template.
func IsOutput(text []byte) bool {
	return bytes.HasPrefix(text, []byte(sourceComment)) ||
		bytes.Contains(text, []byte("---\n"+sourceComment)) || bytes.Contains(text, []byte("---\r\n"+sourceComment))
}

// An Output is what helm template printed. It is safe for concurrent use.
type Output struct {
	Text []byte
	// Release is nil for text that was piped in.
	Release *Release

	mu        sync.Mutex
	file      *yamldoc.File
	documents []yamldoc.Document
	roots     map[int]*yaml.Node
	matches   map[int]map[int]int    // by document: from a line of Text to the line of its template
	nearby    map[string]*chart      // the charts that piped text names, or nil for one that was not found
	origins   map[field]*Value       // nil until the first trace
	values    *Value                 // that origins point into
	markings  map[[2]string]*marking // by the key and the text of the marked values
}

func newOutput(text []byte, r *Release) (*Output, error) {
	file, err := yamldoc.Open(text)
	if err != nil {
		return nil, err
	}
	return &Output{
		Text: text, Release: r, file: file, documents: slices.Collect(file.Documents()),
		roots: map[int]*yaml.Node{}, matches: map[int]map[int]int{}, nearby: map[string]*chart{},
		markings: map[[2]string]*marking{},
	}, nil
}

// Piped returns the Output for text that the user rendered, or nil if it is not Helm's.
func Piped(text []byte) *Output {
	if o, err := newOutput(text, nil); err == nil && IsOutput(o.file.Text) {
		return o
	}
	return nil
}

func (o *Output) root(doc int) *yaml.Node {
	root, parsed := o.roots[doc]
	if !parsed {
		root, _ = o.documents[doc].Root() // package manifest reports the error
		o.roots[doc] = root
	}
	return root
}

// source returns the path in the document's "# Source:" line, or "".
func (o *Output) source(doc int) string {
	line, _, _ := bytes.Cut(o.text(doc), []byte("\n"))
	if path, ok := bytes.CutPrefix(line, []byte(sourceComment)); ok {
		return string(bytes.TrimSpace(path))
	}
	return ""
}

// HasSource reports whether the document says which template it came from.
func (o *Output) HasSource(doc int) bool { return o.source(doc) != "" }

// A template is the file that a document was rendered from.
type template struct {
	path  string
	text  []byte // nil if the file was not found
	chart *chart
	// prefix leads from the top chart's values to those of the template's chart.
	prefix yamldoc.Path
	// dependency is set if the template is in a packed subchart of the user's
	// chart. It is the subchart's entry in Chart.yaml.
	dependency manifest.Position
}

// template resolves a path such as shop/charts/db/templates/db.yaml.
func (o *Output) template(doc int) template {
	name, rest, _ := strings.Cut(o.source(doc), "/")
	c := o.chartNamed(name)
	if c == nil {
		return template{path: o.source(doc)}
	}
	var t template
	for strings.HasPrefix(rest, "charts/") {
		alias, below, _ := strings.Cut(strings.TrimPrefix(rest, "charts/"), "/")
		sub := c.subcharts[alias]
		if sub == nil {
			break
		}
		if sub.packed && !c.packed {
			t.dependency = c.dependencyPosition(alias)
		}
		c, rest, t.prefix = sub, below, t.prefix.Key(alias)
	}
	t.path, t.text, t.chart = c.path(rest), c.files[rest], c
	return t
}

func (c *chart) dependencyPosition(alias string) manifest.Position {
	at := manifest.Position{File: c.path(ChartFile)}
	for _, dependency := range yamldoc.Items(yamldoc.Get(c.metadata, "dependencies")) {
		if aliasOf(dependency) == alias {
			at.Line, at.Column = dependency.Line, dependency.Column
		}
	}
	return at
}

func (o *Output) chartNamed(name string) *chart {
	if o.Release != nil {
		return o.Release.chart
	}
	if _, searched := o.nearby[name]; !searched {
		o.nearby[name] = findNearby(name)
	}
	return o.nearby[name]
}

// findNearby returns the chart of that name that is nearest to the working
// folder, at most three levels down. It returns nil if there is none, or a tie.
func findNearby(name string) *chart {
	for depth := range 4 {
		files, _ := filepath.Glob(strings.Repeat("*/", depth) + ChartFile) // the pattern is valid
		files = slices.DeleteFunc(files, func(file string) bool {
			if !IsChart(filepath.Dir(file)) {
				return true
			}
			data, _ := yamlfiles.ReadFile(file)
			return yamldoc.Text(yamldoc.FirstRoot(data), "name") != name
		})
		if len(files) == 1 {
			c, _ := load(filepath.Dir(files[0])) // without it, the "# Source:" path is shown
			return c
		} else if len(files) > 1 {
			break
		}
	}
	return nil
}

// Template returns the path of the template that a document was rendered from.
func (o *Output) Template(doc int) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.template(doc).path
}

// Position returns the place in the user's files that set the field at path: a
// value, or else a line of the template. The first call for a probe's field runs helm.
func (o *Output) Position(ctx context.Context, doc int, path yamldoc.Path) manifest.Position {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.Release != nil && trace.Passes(path) {
		if v := o.passedValue(ctx, doc, path); v != nil && !v.packed {
			return v.place()
		}
	}
	_, steps := yamldoc.Find(o.root(doc), path)
	path = path[:steps]
	if o.Release != nil && trace.Covers(path) {
		for _, v := range o.sources(ctx, doc, path) {
			if !v.packed || o.Release.chart.packed {
				return v.place()
			}
		}
	}
	if t := o.template(doc); t.dependency.File != "" {
		return t.dependency
	}
	return o.templatePosition(doc, path)
}

// Content returns the text of a file that Position may point into, or nil.
func (o *Output) Content(path string) (content []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	search := func(c *chart, _ yamldoc.Path) {
		if name, err := filepath.Rel(c.dir, path); err == nil && c.files[filepath.ToSlash(name)] != nil {
			content = c.files[filepath.ToSlash(name)]
		}
	}
	for _, c := range o.nearby {
		if c != nil {
			c.each(nil, search)
		}
	}
	if o.Release != nil {
		o.Release.chart.each(nil, search)
		for _, file := range o.Release.Values {
			if file.Path == path {
				content = file.Data
			}
		}
	}
	return content
}
