package lint

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// A Policy is what a repository has decided about the rules. The zero Policy
// leaves every rule as it is.
type Policy struct {
	// Severities replace the rules' own. Off switches a rule off.
	Severities map[*Rule]Severity
	Exceptions []Exception
	// ForbidIgnoringErrors stops the ignore annotation from suppressing an error.
	ForbidIgnoringErrors bool
}

// An Exception suppresses the findings that match all of its non-empty fields.
type Exception struct {
	// Position is the exception's place in the policy file.
	manifest.Position
	Rules []*Rule
	// Path is a pattern for a file or one of its folders, from the policy file's folder.
	Path string
	// Namespace, Workload and Container are patterns. Workload is NAME or KIND/NAME.
	Namespace, Workload, Container string
	Reason                         string
	// Expires is the last day, in UTC, on which the exception applies. Zero means no end.
	Expires time.Time
}

func (e *Exception) expired(now time.Time) bool {
	return !e.Expires.IsZero() && !now.Before(e.Expires.AddDate(0, 0, 1))
}

func (e *Exception) matches(f *Finding) bool {
	w := f.Workload
	return (len(e.Rules) == 0 || slices.Contains(e.Rules, f.Rule)) &&
		matches(e.Namespace, w.Namespace) && matches(e.Container, f.Container) &&
		(matches(e.Workload, w.Name) || matches(strings.ToLower(e.Workload), strings.ToLower(w.Kind+"/"+w.Name))) &&
		(e.Path == "" || e.matchesFile(w.File) || e.matchesFile(f.locatedFile()))
}

// locatedFile returns the file that has the finding's line. For a chart, that may
// be the values and not the workload's template.
func (f *Finding) locatedFile() string {
	f.locate()
	return f.File
}

func (e *Exception) matchesFile(file string) bool {
	file = relativeTo(filepath.Dir(e.File), file)
	return matches(e.Path, file) || matches(e.Path+"/**", file)
}

func matches(pattern, name string) bool {
	return pattern == "" || doublestar.MatchUnvalidated(pattern, name)
}

// relativeTo returns the path from dir to file with forward slashes, so that
// the result does not depend on the working directory or the system.
func relativeTo(dir, file string) string {
	// Only the folders are resolved: a linked file keeps its own name.
	realFile := filepath.Join(yamlfiles.RealPath(filepath.Dir(file)), filepath.Base(file))
	relative, err := filepath.Rel(yamlfiles.RealPath(dir), realFile)
	if file == "-" || err != nil {
		relative = file
	}
	return filepath.ToSlash(relative)
}

// PolicyKeys are the keys that DecodePolicy reads.
var PolicyKeys = []string{"rules", "exceptions", "forbid-ignoring-errors"}

// DecodePolicy reads the PolicyKeys of a mapping in the named file, and leaves
// other keys to the caller. The error joins one *manifest.Error for each fault.
func DecodePolicy(file string, section *yaml.Node) (Policy, error) {
	d := policyDecoder{file: file}
	p := Policy{Severities: d.severities(yamldoc.Get(section, "rules"))}
	for _, item := range d.list(yamldoc.Get(section, "exceptions"), "exceptions") {
		p.Exceptions = append(p.Exceptions, d.exception(item))
	}
	if n := yamldoc.Get(section, "forbid-ignoring-errors"); !yamldoc.IsNull(n) {
		typ, value := yamldoc.Value(n)
		if p.ForbidIgnoringErrors = value == "true"; typ != yamldoc.Bool {
			d.fail(n, "write true or false, without quotes", "forbid-ignoring-errors is not true or false")
		}
	}
	return p, text.Join(d.errs)
}

type policyDecoder struct {
	file string
	errs []*manifest.Error
}

func (d *policyDecoder) position(n *yaml.Node) manifest.Position {
	return manifest.Position{File: d.file, Line: n.Line, Column: n.Column}
}

func (d *policyDecoder) fail(n *yaml.Node, hint, format string, args ...any) {
	d.errs = append(d.errs, &manifest.Error{Position: d.position(n), Message: fmt.Sprintf(format, args...), Hint: hint})
}

func (d *policyDecoder) list(n *yaml.Node, key string) []*yaml.Node {
	if typ, _ := yamldoc.Value(n); typ != yamldoc.List && typ != yamldoc.Null {
		d.fail(n, `start each item with "- ", or write [a, b]`, "%s is not a list", key)
	}
	return yamldoc.Items(n)
}

func (d *policyDecoder) pairs(n *yaml.Node, what, example string) []yamldoc.Pair {
	if !yamldoc.IsNull(n) && !yamldoc.IsMapping(n) {
		d.fail(n, "write it like "+example, "%s is not a mapping", what)
	}
	for _, key := range yamldoc.Repeated(n) {
		d.fail(key, "delete one of them", "%s has the key %q twice", what, key.Value)
	}
	return yamldoc.Pairs(n)
}

func (d *policyDecoder) rule(n *yaml.Node) *Rule {
	rule, err := RuleNamed(yamldoc.Text(n))
	if err != nil {
		d.fail(n, RulesHint, "%v", err)
	}
	return rule
}

func (d *policyDecoder) severities(n *yaml.Node) map[*Rule]Severity {
	severities := map[*Rule]Severity{}
	for _, pair := range d.pairs(n, "rules", "{slow-recovery: warning}") {
		severity, ok := SeverityNamed(yamldoc.Text(pair.Value))
		if !ok {
			d.fail(pair.Value, "write error, warning, note or off", "%q is not a severity", yamldoc.Text(pair.Value))
		}
		severities[d.rule(pair.Key)] = severity
	}
	return severities
}

func (d *policyDecoder) exception(n *yaml.Node) Exception {
	e := Exception{Position: d.position(n)}
	patterns := map[string]*string{"path": &e.Path, "namespace": &e.Namespace, "workload": &e.Workload, "container": &e.Container}
	before := len(d.errs)
	for _, pair := range d.pairs(n, "an exception", "{rules: [slow-ready], workload: web, reason: WHY}") {
		switch key, value := pair.Name(), yamldoc.Text(pair.Value); {
		case patterns[key] != nil:
			if *patterns[key] = value; value == "" || !doublestar.ValidatePattern(value) {
				d.fail(pair.Value, "write one name or pattern, such as legacy-*", "%s is not a valid pattern", key)
			}
		case key == "rules":
			for _, item := range d.list(pair.Value, key) {
				e.Rules = append(e.Rules, d.rule(item))
			}
		case key == "reason":
			e.Reason = strings.TrimSpace(value)
		case key == "expires":
			var err error
			if e.Expires, err = time.Parse(time.DateOnly, value); err != nil {
				d.fail(pair.Value, "write it as YYYY-MM-DD", "%q is not a date", value)
			}
		default:
			d.fail(pair.Key, "the keys are rules, path, namespace, workload, container, reason and expires", "an exception has the unknown key %q", key)
		}
	}
	switch {
	case len(d.errs) > before:
	case e.Reason == "":
		d.fail(n, "add a reason, so that a reader knows when it can be removed", "the exception has no reason")
	case e.Path == "" && e.Namespace == "" && e.Workload == "" && e.Container == "":
		d.fail(n, "add path, namespace, workload or container; to switch a rule off everywhere, set it to off under rules", "the exception applies to everything")
	}
	if e.Path != "" {
		e.Path = filepath.ToSlash(filepath.Clean(e.Path))
	}
	return e
}
