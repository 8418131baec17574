// Package lint finds what is wrong with probes without running anything.
package lint

import (
	"cmp"
	"slices"
	"time"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/owners"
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
	// Suppression is nil unless the finding is suppressed.
	Suppression *Suppression

	// subject tells findings of one rule and field apart, such as by a Service's name.
	subject string
	fix     *fix
	// documentPath leads to the finding's place if that is outside the pod spec.
	documentPath manifest.Path
}

// A Report is the result of a run.
type Report struct {
	Set        *manifest.Set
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
	// shownIn has the scope in which each finding was first reported.
	shownIn map[repeatKey]*manifest.Set
}

// Run applies every rule to every workload.
func Run(set *manifest.Set, options Options) *Report {
	l := &linter{
		Options: options, report: &Report{Set: set}, known: options.Baseline.matcher(),
		indexes: map[*manifest.Set]*objectIndex{}, shownIn: map[repeatKey]*manifest.Set{},
	}
	for _, group := range owners.Groups(set.Workloads) {
		l.checkGroup(group)
	}
	l.report.Stale = l.known.stale(set)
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
		first, firstSuppressed := len(l.report.Findings), len(l.report.Suppressed)
		owner := group.Renamed(member)
		for _, f := range p.findings {
			if len(group.Members) > 1 {
				key := fault{f.Rule, f.Container, f.shortField(), f.subject}
				if foundIn[key] = cmp.Or(foundIn[key], member); foundIn[key] != member {
					continue
				}
			}
			f.Workload = owner
			l.add(f, ignored, p.objects.set)
		}
		slices.SortStableFunc(l.report.Findings[first:], byPosition)
		slices.SortStableFunc(l.report.Suppressed[firstSuppressed:], byPosition)
	}
	for _, n := range probes {
		l.report.Probes += n
		l.report.Containers += min(n, 1)
	}
}

func byPosition(a, b Finding) int {
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
}

// add puts a finding into the report, as the policy and the baseline say.
func (l *linter) add(f Finding, ignored ignoreList, scope *manifest.Set) {
	if severity, ok := l.Policy.Severities[f.Rule]; ok {
		f.Severity = severity
	}
	if f.Severity == Off || slices.Contains(l.Disabled, f.Rule) {
		return
	}
	f.Suppression = l.suppression(&f, ignored)
	hidden := l.HideNotes && (f.Severity == Note || f.Suppression != nil)
	if !hidden {
		f.locate()
	}
	if f.Suppression != nil {
		l.report.Suppressed = append(l.report.Suppressed, f)
		return
	}
	l.report.unsuppressed = append(l.report.unsuppressed, f.baselineEntry())
	switch {
	case l.repeats(&f, scope):
	case hidden:
		l.report.HiddenNotes++
	default:
		l.report.Findings = append(l.report.Findings, f)
	}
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

type repeatKey struct {
	manifest.Position
	rule               *Rule
	container, message string
}

// repeats reports whether another overlay of the same base already has the finding.
func (l *linter) repeats(f *Finding, scope *manifest.Set) bool {
	if scope == l.report.Set {
		return false
	}
	key := repeatKey{f.Position, f.Rule, f.Container, f.Message}
	if f.Severity == Note { // whose own line may not have been looked up
		key.Position = f.Workload.Position(f.Field[:min(len(f.Field), 2)])
	}
	l.shownIn[key] = cmp.Or(l.shownIn[key], scope)
	return l.shownIn[key] != scope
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
