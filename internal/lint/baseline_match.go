package lint

import (
	"slices"

	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/manifest"
)

// A baselineMatcher lets each entry of a baseline suppress one finding. A nil
// matcher suppresses nothing.
type baselineMatcher struct {
	files relativeNames
	left  map[identity][]Severity // sorted
	gaps  map[gap]int
	// taken has the findings that have used up an entry.
	taken map[identity][]Finding
}

func (b *Baseline) matcher() *baselineMatcher {
	if b == nil {
		return nil
	}
	m := &baselineMatcher{
		files: relativeNames{b.dir, map[string]string{}},
		left:  map[identity][]Severity{}, gaps: map[gap]int{}, taken: map[identity][]Finding{},
	}
	for _, g := range b.gaps {
		m.gaps[g]++
	}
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
		m.left[id], m.taken[id] = slices.Delete(m.left[id], i, i+1), append(m.taken[id], *f)
		return true
	}
	// A further environment that has a known finding, from the same line, needs no entry.
	return f.Environments != nil && slices.ContainsFunc(m.taken[id], func(known Finding) bool {
		known.locate()
		f.locate()
		return known.scope != f.scope && known.Position == f.Position && known.Severity >= f.Severity
	})
}

// stale counts the unused entries of the files that were linted.
func (m *baselineMatcher) stale(set *manifest.Set, judged []string) (n int) {
	if m == nil {
		return 0
	}
	linted := map[string]bool{}
	for _, w := range set.Workloads {
		linted[m.files.of(w.File)] = true
	}
	for _, file := range judged {
		linted[m.files.of(file)] = true
	}
	for id, left := range m.left {
		if linted[id.file] {
			n += len(left)
		}
	}
	for g, left := range m.gaps {
		if linted[g.file] {
			n += left
		}
	}
	return n
}

// takeGap uses up the entry for something that was not judged.
func (m *baselineMatcher) takeGap(u source.Unjudged) bool {
	if m == nil {
		return false
	}
	key := gap{m.files.of(u.File), u.Name}
	if m.gaps[key] == 0 {
		return false
	}
	m.gaps[key]--
	return true
}
