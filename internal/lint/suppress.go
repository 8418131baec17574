package lint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/why"
	"github.com/sonde/sonde/manifest"
)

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
	list = slices.Concat(list, podspec.Ignored(w.Annotations), podspec.Ignored(w.Pod.Annotations))
	slices.Sort(list)
	return slices.Compact(list)
}

func (list ignoreList) covers(f *Finding) bool {
	has := func(entry string) bool { _, found := slices.BinarySearch(list, entry); return found }
	return len(list) > 0 && (has(f.Rule.Name) || has(f.Container+"/"+f.Rule.Name))
}

func (p *pod) checkIgnoreAnnotation() {
	for _, entry := range (ignoreList{}).with(p.Workload) {
		name := entry[strings.LastIndexByte(entry, '/')+1:]
		if _, err := RuleNamed(name); err != nil && !slices.Contains(why.Causes, why.Cause(name)) {
			message := fmt.Sprintf("the annotation %s has no effect: %v", podspec.IgnoreAnnotation, err)
			p.report(unknownRule, nil, message, RulesHint).subject = entry
		}
	}
}

func (l *linter) suppression(f *Finding, ignored ignoreList) *Suppression {
	if ignored.covers(f) {
		if f.Severity < Error || !l.Policy.ForbidIgnoringErrors {
			return &Suppression{By: ByAnnotation}
		}
		f.Hint += "; the policy does not let " + podspec.IgnoreAnnotation + " suppress an error"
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
