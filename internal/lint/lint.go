// Package lint finds what is wrong with probes without running anything.
package lint

import (
	"cmp"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/owners"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/manifest"
)

// Options change a run. The zero Options apply every rule.
type Options struct {
	Policy   Policy
	Disabled []*Rule
	// Baseline holds the findings that are already known, or is nil.
	Baseline *Baseline
	// Version is the cluster's.
	Version kubeversion.Version
	// Now decides which of the policy's exceptions have expired.
	Now time.Time
	// Scope returns the objects that are deployed with a workload. If it is nil,
	// those are the whole input.
	Scope func(*manifest.Workload) *manifest.Set
	// Environments names those that a workload was rendered for. It may be nil.
	Environments func(*manifest.Workload) []string
	// Coverage is the input's. AcceptUnjudged acts as if the baseline listed all that it can.
	Coverage       source.Coverage
	AcceptUnjudged bool
	// IsPatch reports whether a file is a kustomize patch. It may be nil.
	IsPatch func(file string) bool
	// HideNotes leaves out the lines of notes and suppressed findings, which take
	// time to find. Notes are then only counted.
	HideNotes bool
}

// A Finding is one rule's complaint about one place.
type Finding struct {
	manifest.Position
	// Workload has the kind and name of its top owner.
	Workload      *manifest.Workload
	Container     string        // empty if the finding is about the pod
	Field         manifest.Path // in the pod spec
	Rule          *Rule
	Severity      Severity
	Message, Hint string
	// Environments are those that have the finding. A plain file has none.
	Environments []string
	// Suppression is nil unless the finding is suppressed.
	Suppression *Suppression

	// subject tells findings of one rule and field apart, such as by a Service's name.
	subject string
	fix     *fix
	scope   *manifest.Set
	// documentPath leads to the finding's place if that is outside the pod spec.
	documentPath manifest.Path
}

// A Report is the result of a run.
type Report struct {
	Set      *manifest.Set
	Coverage source.Coverage
	// Accepted were not judged, and are in the baseline. Errors are the Set's, without theirs.
	Accepted   []source.Unjudged
	Errors     []*manifest.Error
	Containers int // that have probes
	Probes     int
	// Findings and Suppressed are sorted by workload, then by line.
	Findings, Suppressed []Finding
	HiddenNotes          int
	// Expired are the policy's exceptions that would have suppressed a finding.
	Expired []*Exception
	// Stale counts the baseline's entries for files of this run that match no finding.
	Stale int

	// unsuppressed is what a new baseline holds: Findings, hidden notes, and the
	// repeats in other overlays.
	unsuppressed []baselineEntry
}

// Count returns the number of findings of one severity, hidden notes included.
func (r *Report) Count(severity Severity) (n int) {
	if severity == Note {
		n = r.HiddenNotes
	}
	for _, f := range r.Findings {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

// Reaches reports whether a finding has that severity or a higher one.
func (r *Report) Reaches(severity Severity) bool {
	return (severity <= Note && r.HiddenNotes > 0) || slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity >= severity })
}

// A linter holds the state of one run.
type linter struct {
	Options
	report  *Report
	indexes map[*manifest.Set]*objectIndex
	// known is what is left of the baseline.
	known *baselineMatcher
	// found has the findings of each workload, before repeats are merged.
	found [][]Finding
}

// Run applies every rule to every workload.
func Run(set *manifest.Set, options Options) *Report {
	l := &linter{
		Options: options, report: &Report{Set: set}, known: options.Baseline.matcher(),
		indexes: map[*manifest.Set]*objectIndex{},
	}
	for _, group := range owners.Groups(set.Workloads) {
		l.checkGroup(group)
	}
	l.locateGenerated()
	l.collect()
	l.applyCoverage()
	l.report.Stale = l.known.stale(set, l.Coverage.Judged)
	return l.report
}

// checkGroup reports each fault of a group once, at the highest member that has it.
func (l *linter) checkGroup(group *owners.Group) {
	type fault struct {
		rule                      *Rule
		container, field, subject string
	}
	foundIn, probes := map[fault]*manifest.Workload{}, map[string]int{}
	var ignored ignoreList
	for _, member := range group.Members {
		p := l.newPod(member)
		ignored = ignored.with(member)
		p.check()
		for _, c := range p.all {
			probes[c.Name] = max(probes[c.Name], len(c.probes))
		}
		var kept []Finding
		owner := group.Renamed(member)
		for _, f := range p.findings {
			if len(group.Members) > 1 {
				key := fault{f.Rule, f.Container, f.shortField(), f.subject}
				if foundIn[key] = cmp.Or(foundIn[key], member); foundIn[key] != member {
					continue
				}
			}
			if f.Workload, f.scope = owner, p.objects.set; l.Environments != nil {
				f.Environments = l.Environments(member)
			}
			if l.applyPolicy(&f, ignored) {
				kept = append(kept, f)
			}
		}
		l.found = append(l.found, kept)
	}
	for _, n := range probes {
		l.report.Probes += n
		l.report.Containers += min(n, 1)
	}
}

func byPosition(a, b Finding) int {
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
}

// applyPolicy sets the finding's severity and suppression. It returns false if its rule is off.
func (l *linter) applyPolicy(f *Finding, ignored ignoreList) bool {
	if severity, ok := l.Policy.Severities[f.Rule]; ok {
		f.Severity = severity
	}
	if f.Severity == Off || slices.Contains(l.Disabled, f.Rule) {
		return false
	}
	if f.Suppression = l.suppression(f, ignored); f.Suppression == nil {
		l.report.unsuppressed = append(l.report.unsuppressed, f.baselineEntry())
	}
	if !l.hides(f) && f.Workload.Origin == nil {
		f.locate() // now, while its document is still parsed
	}
	return true
}

func (l *linter) hides(f *Finding) bool {
	return l.HideNotes && (f.Severity == Note || f.Suppression != nil)
}

// locateGenerated works side by side, because each chart is rendered again to find a value.
func (l *linter) locateGenerated() {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, findings := range l.found {
		group.Go(func() error {
			for i := range findings {
				if !l.hides(&findings[i]) {
					findings[i].locate()
				}
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
}

func (f *Finding) locate() {
	switch {
	case f.File != "":
	case f.documentPath != nil:
		f.Position = f.Workload.DocumentPosition(f.documentPath)
	default:
		f.Position = f.Workload.Position(f.Field)
	}
}

// A repeatKey is the same for a finding in two environments if one line causes both.
type repeatKey struct {
	manifest.Position
	rule               *Rule
	severity           Severity
	suppressed         bool
	container, message string
}

func (f *Finding) repeatKey() repeatKey {
	key := repeatKey{f.Position, f.Rule, f.Severity, f.Suppression != nil, f.Container, f.Message}
	if f.File == "" { // it is hidden, so its line was not looked up
		key.File = f.Workload.File
	}
	return key
}

// collect puts the findings into the report. One that a line causes in several
// environments, or in several workloads of a template, is there once.
func (l *linter) collect() {
	var all []*Finding
	first := map[repeatKey]*Finding{}
	for _, findings := range l.found {
		slices.SortStableFunc(findings, byPosition)
		for i := range findings {
			f := &findings[i]
			if earlier := first[f.repeatKey()]; earlier != nil && earlier.Workload != f.Workload {
				earlier.Environments = slices.Concat(earlier.Environments, f.Environments)
				continue
			}
			if all = append(all, f); f.Environments != nil {
				first[f.repeatKey()] = f
			}
		}
	}
	for _, f := range all {
		f.Environments = slices.Compact(slices.Sorted(slices.Values(f.Environments)))
		switch {
		case f.Suppression != nil:
			l.report.Suppressed = append(l.report.Suppressed, *f)
		case l.hides(f):
			l.report.HiddenNotes++
		default:
			l.report.Findings = append(l.report.Findings, *f)
		}
	}
}

// shortField returns the field from the container, without indexes, which change
// when items are reordered.
func (f *Finding) shortField() string {
	field := f.Field
	if f.Container != "" {
		field = field[2:]
	}
	return slices.DeleteFunc(slices.Clone(field), func(s manifest.Step) bool { return s.InList }).String()
}
