package lint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sonde/sonde/manifest"
)

// IgnoreAnnotation lists the rules to suppress, on an object or its pod
// template. An entry is RULE, or CONTAINER/RULE for one container.
const IgnoreAnnotation = "sonde/ignore"

// A Suppression says why a finding does not count.
type Suppression struct {
	By     Suppressor
	Reason string // only an exception has one
}

// A Suppressor is a way to suppress a finding.
type Suppressor string

// The suppressors, in the order in which they are tried.
const (
	ByAnnotation Suppressor = "annotation"
	ByException  Suppressor = "exception"
	ByBaseline   Suppressor = "baseline"
)

// An ignoreList holds the entries of ignore annotations, sorted.
type ignoreList []string

// with returns the list together with the workload's entries.
func (list ignoreList) with(w *manifest.Workload) ignoreList {
	written := w.Annotations[IgnoreAnnotation] + "," + w.Pod.Annotations[IgnoreAnnotation]
	list = slices.Concat(list, strings.Fields(strings.ReplaceAll(written, ",", " ")))
	slices.Sort(list)
	return slices.Compact(list)
}

func (list ignoreList) covers(f *Finding) bool {
	has := func(entry string) bool { _, found := slices.BinarySearch(list, entry); return found }
	return len(list) > 0 && (has(f.Rule.Name) || has(f.Container+"/"+f.Rule.Name))
}

func (p *pod) checkIgnoreAnnotation() {
	for _, entry := range (ignoreList{}).with(p.Workload) {
		if _, err := RuleNamed(entry[strings.LastIndexByte(entry, '/')+1:]); err != nil {
			p.report(unknownRule, nil, fmt.Sprintf("the annotation %s has no effect: %v", IgnoreAnnotation, err), RulesHint).subject = entry
		}
	}
}

func (l *linter) suppression(f *Finding, ignored ignoreList) *Suppression {
	if ignored.covers(f) {
		if f.Severity < Error || !l.Policy.ForbidIgnoringErrors {
			return &Suppression{By: ByAnnotation}
		}
		f.Hint += "; the policy does not let " + IgnoreAnnotation + " suppress an error"
	}
	var expired *Exception
	for i := range l.Policy.Exceptions {
		switch e := &l.Policy.Exceptions[i]; {
		case !e.matches(f):
		case e.expired(l.Now):
			expired = e
		default:
			return &Suppression{By: ByException, Reason: e.Reason}
		}
	}
	if expired != nil && !slices.Contains(l.report.Expired, expired) {
		l.report.Expired = append(l.report.Expired, expired)
	}
	if l.known.take(f) {
		return &Suppression{By: ByBaseline}
	}
	return nil
}
