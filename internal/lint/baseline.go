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

	"github.com/sonde/sonde/internal/podspec/shell"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// baselineVersion is the format that this release writes. Users store baselines,
// so every later release must read version 1, and match its entries as this one does.
const baselineVersion = 1

// A Baseline is a list of known findings.
type Baseline struct {
	dir     string // that the entries' files are relative to
	entries []baselineEntry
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

// EncodeBaseline returns a baseline of the unsuppressed findings, to be stored under
// that name, and their number. It has one on each line, sorted, so that diffs are small.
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
		item := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
		for _, k := range append(e.keys(), keyedText{"severity", new(e.severity.String())}) {
			if *k.text != "" {
				item.Content = append(item.Content, textNode(k.key), textNode(*k.text))
			}
		}
		list.Content = append(list.Content, item)
	}
	out := bytes.NewBufferString("# Known findings of sonde lint, written by --write-baseline.\n")
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	err = encoder.Encode(struct {
		Version  int        `yaml:"version"`
		Findings *yaml.Node `yaml:"findings"`
	}{baselineVersion, list})
	return out.Bytes(), len(entries), err
}

func textNode(s string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s} }

// ReadBaseline reads a file that EncodeBaseline made.
func ReadBaseline(name string) (*Baseline, error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return nil, text.Hint(fmt.Errorf("cannot read the baseline: %w", err),
			"create it with sonde lint --write-baseline %s", shell.Quote(name))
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
		return nil, fail(yamldoc.Get(root, "version"), "upgrade Sonde", "the baseline has version %d, and this release reads version %d", version, baselineVersion)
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

// A baselineMatcher lets each entry of a baseline suppress one finding. A nil
// matcher suppresses nothing.
type baselineMatcher struct {
	files relativeNames
	left  map[identity][]Severity // sorted
}

func (b *Baseline) matcher() *baselineMatcher {
	if b == nil {
		return nil
	}
	m := &baselineMatcher{relativeNames{b.dir, map[string]string{}}, map[identity][]Severity{}}
	for _, e := range b.entries {
		m.left[e.identity] = append(m.left[e.identity], e.severity)
		slices.Sort(m.left[e.identity])
	}
	return m
}

// take uses up the finding's entry. A finding that has become more severe is new.
func (m *baselineMatcher) take(f *Finding) bool {
	if m == nil {
		return false
	}
	id := f.baselineEntry().identity
	id.file = m.files.of(id.file)
	i := slices.IndexFunc(m.left[id], func(known Severity) bool { return known >= f.Severity })
	if i >= 0 {
		m.left[id] = slices.Delete(m.left[id], i, i+1)
	}
	return i >= 0
}

// stale counts the unused entries of the files that were linted.
func (m *baselineMatcher) stale(set *manifest.Set) (n int) {
	if m == nil {
		return 0
	}
	linted := map[string]bool{}
	for _, w := range set.Workloads {
		linted[m.files.of(w.File)] = true
	}
	for id, left := range m.left {
		if linted[id.file] {
			n += len(left)
		}
	}
	return n
}
