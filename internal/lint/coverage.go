package lint

import (
	"slices"

	"github.com/sonde/sonde/manifest"
)

// A gap is how a baseline names a deployable thing that was not judged.
type gap struct{ file, name string }

// applyCoverage sorts what was not judged into what the baseline lists, and what is new.
func (l *linter) applyCoverage() {
	r := l.report
	r.Coverage = l.Coverage
	accepted := map[string]bool{} // by the text of each error, which several things may share
	for _, u := range l.Coverage.Unjudged {
		known := !u.Local && (l.AcceptUnjudged || l.known.takeGap(u))
		if known {
			r.Accepted = append(r.Accepted, u)
		}
		for _, e := range u.Errors {
			before, seen := accepted[e.Error()]
			accepted[e.Error()] = known && (before || !seen)
		}
	}
	r.Errors = slices.DeleteFunc(slices.Clone(r.Set.Errors), func(e *manifest.Error) bool { return accepted[e.Error()] })
}
