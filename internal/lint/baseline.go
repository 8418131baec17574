package lint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/shellword"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// baselineVersion is the newest format. Version 2 adds the list unjudged, and is written
// only with it. Users store baselines, so every later release must read both versions,
// and match their entries as this one does.
const baselineVersion = 2

// A Baseline is a list of known findings, and of what is known not to be judged.
type Baseline struct {
	dir     string // that the entries' files are relative to
	entries []baselineEntry
	gaps    []gap
}

// An identity names a finding without its line or its message, so that it stays
// the same when lines move and messages are reworded.
type identity struct {
	file, namespace, workload, container, field, subject, rule string
}

type baselineEntry struct {
	identity
	severity Severity
}

func (f *Finding) baselineEntry() baselineEntry {
	w := f.Workload
	return baselineEntry{identity{w.File, w.Namespace, w.Kind + "/" + w.Name, f.Container, f.shortField(), f.subject, f.Rule.Name}, f.Severity}
}

// Fingerprint returns a hash of what a baseline knows the finding by. Two findings
// can have the same one, as for two headers of one probe.
func (f *Finding) Fingerprint() string {
	id := f.baselineEntry().identity
	id.file = relativeTo(".", id.file)
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", id.values()))
	return fmt.Sprintf("%x", sum[:8])
}

type keyedText struct {
	key  string
	text *string
}

// keys returns the fields as the file spells and orders them.
func (id *identity) keys() []keyedText {
	return []keyedText{
		{"file", &id.file}, {"namespace", &id.namespace}, {"workload", &id.workload}, {"container", &id.container},
		{"field", &id.field}, {"subject", &id.subject}, {"rule", &id.rule},
	}
}

func (id *identity) values() (values []string) {
	for _, k := range id.keys() {
		values = append(values, *k.text)
	}
	return values
}

// EncodeBaseline returns a baseline of the unsuppressed findings, and of what was not
// judged, to be stored under that name. count is the number of findings. It has one
// entry on each line, sorted, so that diffs are small.
func (r *Report) EncodeBaseline(name string) (data []byte, count int, err error) {
	entries, files := slices.Clone(r.unsuppressed), relativeNames{dir: filepath.Dir(name), names: map[string]string{}}
	for i := range entries {
		entries[i].file = files.of(entries[i].file)
	}
	slices.SortFunc(entries, func(a, b baselineEntry) int {
		return cmp.Or(slices.Compare(a.values(), b.values()), cmp.Compare(a.severity, b.severity))
	})
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, e := range entries {
		list.Content = append(list.Content, lineNode(append(e.keys(), keyedText{"severity", new(e.severity.String())})))
	}
	file := struct {
		Version  int          `yaml:"version"`
		Findings *yaml.Node   `yaml:"findings"`
		Unjudged []*yaml.Node `yaml:"unjudged,omitempty"`
	}{Version: 1, Findings: list}
	var gaps []gap
	for _, u := range r.Coverage.Unjudged {
		gaps = append(gaps, gap{files.of(u.File), u.Name})
	}
	slices.SortFunc(gaps, func(a, b gap) int { return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.name, b.name)) })
	for _, g := range gaps {
		file.Version = baselineVersion
		file.Unjudged = append(file.Unjudged, lineNode([]keyedText{{"file", &g.file}, {"name", &g.name}}))
	}
	out := bytes.NewBufferString("# Known findings of sonde lint, written by --write-baseline.\n")
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	err = encoder.Encode(file)
	return out.Bytes(), len(entries), err
}

func lineNode(keys []keyedText) *yaml.Node {
	line := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	for _, k := range keys {
		if *k.text != "" {
			line.Content = append(line.Content, textNode(k.key), textNode(*k.text))
		}
	}
	return line
}

func textNode(s string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s} }

// ReadBaseline reads a file that EncodeBaseline made.
func ReadBaseline(name string) (*Baseline, error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return nil, text.Hint(fmt.Errorf("cannot read the baseline: %w", err),
			"create it with sonde lint --write-baseline %s", shellword.Quote(name))
	}
	return decodeBaseline(name, data)
}

func decodeBaseline(name string, data []byte) (*Baseline, error) {
	fail := func(at *yaml.Node, hint, format string, args ...any) error {
		e := &manifest.Error{Position: manifest.Position{File: name}, Message: fmt.Sprintf(format, args...), Hint: hint}
		if at != nil {
			e.Line, e.Column = at.Line, at.Column
		}
		return e
	}
	const rewrite = "restore the file, or write it again with sonde lint --write-baseline"
	root, err := onlyDocument(data)
	if err != nil {
		return nil, fail(nil, rewrite, "cannot read the baseline: %v", err)
	}
	version, _ := strconv.Atoi(yamldoc.Text(root, "version"))
	findings := yamldoc.Get(root, "findings")
	switch typ, _ := yamldoc.Value(findings); {
	case version > baselineVersion:
		return nil, fail(yamldoc.Get(root, "version"), "upgrade Sonde",
			"the baseline has version %d, and this release reads up to version %d", version, baselineVersion)
	case version < 1 || findings == nil || (typ != yamldoc.List && typ != yamldoc.Null):
		return nil, fail(root, rewrite, "not a baseline: it needs a version and a list of findings")
	}
	b := &Baseline{dir: filepath.Dir(name)}
	for _, item := range yamldoc.Items(findings) {
		var e baselineEntry
		for _, k := range e.keys() {
			*k.text = yamldoc.Text(item, k.key)
		}
		var ok bool
		if e.severity, ok = SeverityNamed(yamldoc.Text(item, "severity")); !ok || e.file == "" || e.workload == "" || e.rule == "" {
			return nil, fail(item, rewrite, "the entry needs a file, a workload, a rule and a severity")
		}
		b.entries = append(b.entries, e)
	}
	for _, item := range yamldoc.Items(yamldoc.Get(root, "unjudged")) {
		b.gaps = append(b.gaps, gap{yamldoc.Text(item, "file"), yamldoc.Text(item, "name")})
	}
	return b, nil
}

func onlyDocument(data []byte) (root *yaml.Node, err error) {
	file, err := yamldoc.Open(data)
	if err != nil {
		return nil, err
	}
	for doc := range file.Documents() {
		switch n, err := doc.Root(); {
		case err != nil:
			return nil, err
		case yamldoc.IsNull(n):
		case root != nil:
			return nil, fmt.Errorf("a second document starts at line %d", n.Line)
		default:
			root = n
		}
	}
	return root, nil
}

// relativeNames remembers what relativeTo returned for each file.
type relativeNames struct {
	dir   string
	names map[string]string
}

func (r relativeNames) of(file string) string {
	if _, ok := r.names[file]; !ok {
		r.names[file] = relativeTo(r.dir, file)
	}
	return r.names[file]
}
